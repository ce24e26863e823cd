"""Running the rows of the table of ops in OpenVINO, for the test of its target and for the table of that."""

import re
import tempfile
from functools import cache
from typing import NamedTuple

import numpy as np
import openvino

import graphxform as gx
from graphxform.analysis.reach import upstream, with_callees
from tests.oracle.export.op_rows import RANDOM
from tests.oracle.export.rows import BF16, Case
from tests.oracle.support import as_graph_def
from tests.oracle.targets.openvino_limits import is_promised, narrowed

_HUGE_RUNS = slice(7, 11)


class NoTranslator(Exception):
    """OpenVINO does not know the ops that are the arguments."""


class Verdict(NamedTuple):
    """On one output of one form of a row's graph."""

    nodes: list  # the op and the plain attributes of each that it is computed by
    fault: str
    needs_huge: bool = False  # whether only huge values show the fault


core = cache(openvino.Core)


def compiled(model):
    """A function that runs an OpenVINO model, from feeds to results, both by the names of nodes."""
    model = core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
    inputs = {name for port in model.inputs for name in port.names}

    def run(feeds):
        results = model({f"{name}:0": value for name, value in feeds.items() if f"{name}:0" in inputs})
        return {name.removesuffix(":0"): value for port, value in results.items() for name in port.names}

    return run


def verdicts(row, dtype, pipeline, numbers=None):
    """A verdict on each output that a pipeline makes legal, for all of a row's settings or those with some numbers."""
    case, found = Case(narrowed(row), [dtype]), []
    runs = case.runs()
    huge, runs = runs[_HUGE_RUNS], [run for run in runs if is_promised(row, run)]
    usual = [run for run in runs if run.has_usual_sizes]
    if not usual:
        return found
    outputs = [name for name in case.outputs if numbers is None or int(re.match(r"y(\d+)", name)[1]) in numbers]
    outputs = [name for name in outputs if np.asarray(usual[0].results[name]).dtype != BF16.as_numpy_dtype]
    forms = [("fixed", case.fixed(usual[0]), usual), ("constants", case.with_constants(usual[0]), usual[:1])]
    if len(usual) < len(runs):
        forms.append(("open", case.open, runs))
    for label, graph, own_runs in forms:
        module, nodes = _legal_part(graph, outputs, pipeline) if graph else (None, {})
        faults = _faults(case, row, module, own_runs, nodes) if nodes else {}
        for name, lines in faults.items():
            needs_huge = all(any(run is each for each in huge) for run, _ in lines)
            found.append(Verdict(nodes[name], f"{label}: {lines[0][1]}" if lines else "", needs_huge))
    return found


def _legal_part(graph, outputs, pipeline):
    """The module for those outputs that are not refused, and the nodes behind each."""
    module = gx.load(as_graph_def(graph))
    refused = gx.transform(module, pipeline, outputs=outputs).passes[-1].skipped
    labels, behind = {label for some in refused.values() for label in some}, {}
    for name in outputs:
        nodes = {node.name: node for node in upstream([module.graph[name]])}
        called = with_callees(module, [callee for node in nodes.values() for callee in node.callees])
        nodes |= {f"{node.name}@{callee}": node for callee in called for node in module.functions[callee].graph}
        if labels.isdisjoint(nodes):
            behind[name] = [(node.op, _plain_attrs(node)) for node in nodes.values()]
    if labels and behind:
        return _legal_part(graph, list(behind), pipeline)
    return module, behind


def _plain_attrs(node):
    signature = node.signature
    kinds = {name: attr.kind for name, attr in signature.attrs.items()} if signature else {}
    values = {name: node.attrs[name] for name, kind in kinds.items() if kind in ("type", "bool", "string")}
    return {name: value if isinstance(value, bool) else str(value) for name, value in values.items()}


def _faults(case, row, module, runs, outputs):
    """For each output, the runs that it is wrong in, each with how."""
    with tempfile.NamedTemporaryFile(suffix=".pb") as file:
        file.write(gx.to_graph_def(module).SerializeToString())
        file.flush()
        try:
            model = core().read_model(file.name)
        except Exception as error:
            if lacking := re.search(r"No conversion rule found for operations: (.*)", str(error)):
                raise NoTranslator(*lacking[1].split(", ")) from error
            raise
    running, found = compiled(model), {name: [] for name in outputs}
    for run in runs:
        results = running(run.feeds)
        for name in outputs:
            if row in RANDOM:
                lines = _unlike(results[name], run.results[name], *RANDOM[row])
            else:
                lines = case.differences(run._replace(results={name: run.results[name]}), results, saturates=True)
            found[name] += [(run, line) for line in lines]
    return found


def _unlike(got, wanted, least, limit):
    is_like = got.shape == wanted.shape and least <= got.min() <= got.max() < limit
    return [] if is_like and np.isclose(got.std(dtype=float), wanted.std(dtype=float), 0.05) else ["drawn otherwise"]
