"""Every op that a writer takes gives TensorFlow's results in the format's runtime."""

import re
from functools import cache, partial

import numpy as np
import pytest

import graphxform as gx
from graphxform.export.registry import FORMATS
from graphxform.passes.legalize.patterns import RULES
from tests.oracle.export import lite_limits
from tests.oracle.export.op_rows import RANDOM, REFUSED, ROWS, WITHOUT_KERNEL
from tests.oracle.export.rows import F32, Case, Row
from tests.oracle.export.runtimes import written

# These are also written at opset 21, and for inputs of unknown rank.
SAMPLE = {"ReverseSequence", *(row.name for row in ROWS[::7])}
case_of = cache(Case)


each_format = pytest.mark.parametrize("format", FORMATS)


def faults(format, case, graph, runs, folder, **options):
    run, found = written(format, graph, folder, **options), {}
    for each in runs:
        try:
            lines = case.differences(each, run(each.feeds), saturates=format == "tflite")
        except Exception as error:  # the runtimes' have no base of their own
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


@each_format
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_an_op_gives_tensorflows_results(format, row, tmp_path):
    if format == "tflite":
        for dtype in lite_limits.refused(row):
            with pytest.raises(gx.Error, match="tflite has no"):
                written(format, Case(row, [dtype]).open, tmp_path)
        if not (row := lite_limits.narrowed(row)):
            return
    case = case_of(row)
    check = partial(faults, format, case, folder=tmp_path)
    runs = case.runs()
    usual = [run for run in runs if run.has_usual_sizes]
    assert any(np.size(result) for run in usual for result in run.results.values()), "nothing is compared"
    found = [f"fixed: {line}" for line in check(case.fixed(usual[0]), usual)]
    if row.needs_sizes:
        with pytest.raises(gx.Error, match="--input-shape"):
            written(format, case.open, tmp_path)
    elif len(usual) < len(runs):
        found += [f"open: {line}" for line in check(case.open, runs)]
        if row.name in SAMPLE and format == "onnx":
            found += [f"opset 21: {line}" for line in check(case.open, runs, opset=21)]
    if not row.needs_sizes:
        for label, graph, run in variants(case, runs):
            found += [f"{label}: {line}" for line in check(graph, [run])]
    if row.name in SAMPLE:
        graph, run = case.without_ranks(runs[0])
        try:
            found += [f"no ranks: {line}" for line in check(graph, [run])]
        except gx.Error as error:  # many ops need a rank, but none may guess it
            assert f"{format} has no" in str(error)
    assert not found, "\n".join(found)


@each_format
@pytest.mark.parametrize("row", [row for row in ROWS + REFUSED if row.refused], ids=lambda row: row.name)
def test_what_cannot_be_right_is_refused(format, row, tmp_path):
    for dtype in row.refused:
        with pytest.raises(gx.Error, match=f"{format} has no"):
            written(format, Case(row, [dtype]).open, tmp_path)
        assert not list(tmp_path.iterdir())


@each_format
@pytest.mark.parametrize("shape", ["2", "23"], ids=["unfit", "fit"])
@pytest.mark.parametrize("op", ["Equal", "NotEqual"])
def test_an_equality_may_accept_shapes_that_do_not_broadcast(format, op, shape, tmp_path):
    case = Case(Row(op, shape, "3", dtypes=[F32], incompatible_shape_error=False))
    assert (runs := case.runs()) and not faults(format, case, case.open, runs, tmp_path)


@each_format
@pytest.mark.parametrize("row", RANDOM, ids=lambda row: row.name)
def test_a_random_op_keeps_its_distribution(format, row, tmp_path):
    case = case_of(lite_limits.narrowed(row) if format == "tflite" else row)
    run = written(format, case.open, tmp_path)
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


@each_format
def test_every_op_has_a_row(format):
    graphs = [case_of(row).open for row in (*ROWS, *RANDOM)]
    bodies = [function.node_def for graph in graphs for function in graph.library.function]
    covered = {node.op for nodes in (*(graph.node for graph in graphs), *bodies) for node in nodes}
    covered |= {op for op in FORMATS[format].ops() if re.search("Var|Resource|Table", op)}  # with tests of their own
    assert sorted({*FORMATS[format].ops(), *(op for rule in RULES for op in rule.ops)} - covered) == sorted(
        WITHOUT_KERNEL
    )
