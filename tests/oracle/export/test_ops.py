"""Every op that is written as ONNX gives TensorFlow's results in onnxruntime."""

from functools import cache

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import graphxform as gx
from graphxform.export.onnx.registry import translations
from graphxform.passes.legalize.patterns import RULES
from tests.oracle.export.op_rows import RANDOM, REFUSED, ROWS, WITHOUT_KERNEL
from tests.oracle.export.rows import Case
from tests.oracle.support import as_graph_def

SAMPLE = ROWS[::7]  # which is also written at opset 21, and for inputs of unknown rank
CAST = "/float32"
case_of = cache(Case)


def written(graph, folder, opset=None):
    """A function that runs the graph's checked file."""
    path = folder / "model.onnx"
    gx.save(gx.load(as_graph_def(graph)), path, opset=opset)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(_with_bfloat16_as_float32(onnx.load(path)).SerializeToString(), options)
    inputs, outputs = ([each.name for each in ends] for ends in (session.get_inputs(), session.get_outputs()))

    def run(feeds):
        given = {name: _for_onnxruntime(feeds[name.removesuffix(CAST)]) for name in inputs}
        results = zip(outputs, session.run(outputs, given), strict=True)
        return {name.removesuffix(CAST): _from_onnxruntime(name, array) for name, array in results}

    return run


def _with_bfloat16_as_float32(model):
    """onnxruntime's Python cannot pass bfloat16, so such inputs and outputs get exact Casts."""
    graph, single, half = model.graph, onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16
    inputs, outputs = (
        [each for each in ends if each.type.tensor_type.elem_type == half] for ends in (graph.input, graph.output)
    )
    for each in inputs:
        graph.node.insert(0, onnx.helper.make_node("Cast", [each.name + CAST], [each.name], to=half))
    for each in outputs:
        graph.node.append(onnx.helper.make_node("Cast", [each.name], [each.name + CAST], to=single))
    for each in (*inputs, *outputs):
        each.name, each.type.tensor_type.elem_type = each.name + CAST, single
    return model


def _for_onnxruntime(array):
    if array.dtype == object:
        return np.array([each.decode() for each in array.flat], object).reshape(array.shape)
    return array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array


def _from_onnxruntime(name, array):
    if array.dtype == object:
        return np.array([each.encode() for each in array.flat], object).reshape(array.shape)
    return array.astype(ml_dtypes.bfloat16) if name.endswith(CAST) else array


def faults(case, graph, runs, folder, opset=None):
    run, found = written(graph, folder, opset), {}
    for each in runs:
        try:
            lines = case.differences(each, run(each.feeds))
        except Exception as error:  # onnxruntime's have no base of their own
            lines = [f"failed for {[value.shape for value in each.feeds.values()][: len(case.row.inputs)]}: {error}"]
        for line in lines:
            found.setdefault(line.split()[0], line)
    return list(found.values())


def variants(case, runs):
    """Other forms of a row's graph, which take other paths through the writer, each with one run."""
    for run in [run for run in runs if any(not value.size for value in run.feeds.values())][-1:]:
        yield "fixed and empty", case.fixed(run), run
    if graph := case.with_constants(runs[0]):
        yield "constants", graph, runs[0]
    if any(value.ndim > 1 for value in runs[0].feeds.values()):
        yield "transposed", *case.transposed(runs[0])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_an_op_gives_tensorflows_results(row, tmp_path):
    case = case_of(row)
    runs = case.runs()
    usual = [run for run in runs if run.has_usual_sizes]
    assert any(np.size(result) for run in usual for result in run.results.values()), "nothing is compared"
    found = [f"fixed: {line}" for line in faults(case, case.fixed(usual[0]), usual, tmp_path)]
    if row.needs_sizes:
        with pytest.raises(gx.Error, match="--input-shape"):
            written(case.open, tmp_path)
    elif len(usual) < len(runs):
        found += [f"open: {line}" for line in faults(case, case.open, runs, tmp_path)]
        if row in SAMPLE:
            found += [f"opset 21: {line}" for line in faults(case, case.open, runs, tmp_path, 21)]
    if not row.needs_sizes:
        for label, graph, run in variants(case, runs):
            found += [f"{label}: {line}" for line in faults(case, graph, [run], tmp_path)]
    if row in SAMPLE:
        graph, run = case.without_ranks(runs[0])
        try:
            found += [f"no ranks: {line}" for line in faults(case, graph, [run], tmp_path)]
        except gx.Error as error:  # many ops need a rank, but none may guess it
            assert "onnx has no" in str(error)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("row", [row for row in ROWS + REFUSED if row.refused], ids=lambda row: row.name)
def test_what_cannot_be_right_is_refused(row, tmp_path):
    for dtype in row.refused:
        with pytest.raises(gx.Error, match="onnx has no"):
            gx.save(gx.load(Case(row, [dtype]).open), tmp_path / "model.onnx")
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("row", RANDOM, ids=lambda row: row.name)
def test_a_random_op_keeps_its_distribution(row, tmp_path):
    case = case_of(row)
    run = written(case.open, tmp_path)
    for each in case.runs()[:2]:
        for name, got in run(each.feeds).items():
            wanted = each.results[name]
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            got, wanted = got.astype(float).ravel(), wanted.astype(float).ravel()
            if not got.size:
                continue
            least, limit = RANDOM[row]
            assert least <= got.min() <= got.max() < limit
            # With 40,000 draws, each bound is more than seven standard errors.
            assert abs(got.mean() - wanted.mean()) < 0.05 * wanted.std()
            assert got.std() == pytest.approx(wanted.std(), rel=0.05)
            assert abs(np.corrcoef(got[1:], got[:-1])[0, 1]) < 0.05


def test_every_op_has_a_row():
    graphs = [case_of(row).open for row in (*ROWS, *RANDOM)]
    bodies = [function.node_def for graph in graphs for function in graph.library.function]
    covered = {node.op for nodes in (*(graph.node for graph in graphs), *bodies) for node in nodes}
    assert sorted({*translations(), *(op for rule in RULES for op in rule.ops)} - covered) == sorted(WITHOUT_KERNEL)
