"""What is left of training in a model: its flags, statistics of the batch, and dropout."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from math import floor
from typing import Any

from graphxform.analysis.constants import constant_path
from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.reach import upstream, with_callees
from graphxform.dialect.control_flow import CALL_FORMS, CASE, ENTER, IF, MERGE, SWITCH
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.traits import BATCH_NORMS, PASS_THROUGH, RESHAPING, UNIFORM
from graphxform.dialect.types import element_count
from graphxform.errors import TensorError
from graphxform.inspection.inference import Types
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

PHASE = re.compile(r"train|phase", re.IGNORECASE)
_NOT_TRAINING = re.compile(r"(^|[/_])(not?_?train|test|eval|infer)[^/]*$", re.IGNORECASE)
_KEEP_PROBABILITY = re.compile(r"keep_?prob", re.IGNORECASE)
_SAME_VALUE = (PASS_THROUGH - {"IdentityN"}) | RESHAPING | ENTER | SWITCH | {"Cast"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
}
_KEEPING: dict[str, Callable[..., Any]] = {"Floor": floor, "GreaterEqual": operator.ge, "Greater": operator.gt}
_THRESHOLDS = _KEEPING | {"Less": operator.lt, "LessEqual": operator.le}
_FORMULAS = _ARITHMETIC | _THRESHOLDS
_SAMPLES = 1e-6, 1 - 1e-6
_MAX_STEPS = 10
_MAX_ELEMENTS = 1 << 16  # of a constant that is decoded


def flags(module: Module) -> dict[Node, str]:
    """The placeholders that look like switches between training and inference, each with its value for inference."""
    rates: dict[Node, str] = {}
    for mask, sampler in _masks(module.graph).items():
        fed = [node for node in _near([mask], _operands) if node.op in PLACEHOLDERS and mask.op in _KEEPING]
        rates |= {n: str(rate) for n in fed for rate in (0, 1) if _outcomes(mask, sampler, {n: rate}) == {1}}
    scalars = [n for n in module.graph.with_ops(PLACEHOLDERS) if n.outputs and n.outputs[0].shape in (None, (), (1,))]
    return {node: value for node in scalars if node.is_used and (value := rates.get(node) or _by_look(node))}


def is_certain(flag: Node) -> bool:
    """Whether more speaks for a flag than that it picks a branch."""
    return flag.outputs[0].dtype != DType.bool_ or bool(PHASE.search(flag.name))


def batch_norms(nodes: Iterable[Node], types: Types) -> list[Node]:
    """The fused batch norms that use the statistics of the batch, and the variances of those that are written out."""
    found = []
    for node in nodes:
        if node.op in BATCH_NORMS:
            flag = node.attrs.raw.get("is_training")
            if (flag is None or flag.value is True) and not is_layer_norm(node, types):  # the default is true
                found.append(node)
        elif node.op in ("Rsqrt", "Sqrt"):
            sources = _near([value.node for value in node.inputs], _operands)
            found += [source for source in sources if _is_batch_variance(source, types)][:1]
    return list(dict.fromkeys(found))


def is_layer_norm(node: Node, types: Types) -> bool:
    """Whether a node is a batch norm only as Keras normalizes layers: each row is a channel, and nothing is scaled."""
    if node.op not in BATCH_NORMS or len(node.inputs) < 2:
        return False
    source, scale = node.inputs[:2]
    shape = types[source].shape or ()
    width = 3 if node.attrs.get("data_format") == "NCHW" else 2
    is_rows = shape[0] == shape[width] == 1 if len(shape) == 4 and shape[0] else source.node.op == "Reshape"
    return is_rows and (scale.node.op == "Fill" or set(_elements(scale) or ()) == {1})


def dropouts(nodes: Iterable[Node]) -> list[Node]:
    """The random masks that drop a fixed share of a tensor."""
    return [mask for mask, sampler in _masks(nodes).items() if _outcomes(mask, sampler, {}) == {0, 1}]


def needed_by(module: Module, ends: Iterable[Node]) -> tuple[set[Node], set[Node]]:
    """The nodes that may run for some ends of the main graph, and those of them that no conditional can leave out."""
    functions, main = module.functions, upstream(ends := list(ends))
    called = with_callees(module, (name for node in main for name in node.callees))
    needed = main | {node for name in called if name in functions for node in functions[name].graph}
    flows: dict[Graph, FrameAnalysis] = {}

    def sources(node: Node) -> list[Node]:
        if node.op in SWITCH and not _serves_both_branches(node):
            return []
        is_conditional = CALL_FORMS.get(node.op) in (IF, CASE)
        bodies = [functions[name] for name in node.callees if name in functions and not is_conditional]
        return [*(value.node for value in node.inputs), *(result for body in bodies for result in body.results)]

    def is_dead_at_times(node: Node) -> bool:
        if node.graph not in flows:
            flows[node.graph] = FrameAnalysis(node.graph)
        return flows[node.graph].may_be_dead(node)

    return needed, {node for node in closure(ends, sources) if not (node.is_removed or is_dead_at_times(node))}


def _serves_both_branches(switch: Node) -> bool:
    """TensorFlow 1 gives each branch a Switch of its own."""
    if len(switch.inputs) != 2 or switch.inputs[1].node.op == "LoopCond":
        return True
    twins = (use.node for use in switch.inputs[0].uses if use.node.op in SWITCH)
    ports = set()
    for twin in twins:
        ports |= {value.port for value in twin.outputs if value.is_used}
        if len(ports) > 1:
            return True
    return False


def _by_look(node: Node) -> str | None:
    if node.outputs[0].dtype != DType.bool_:
        return "1" if _KEEP_PROBABILITY.search(node.name) and node.outputs[0].dtype in FLOATS else None
    copies = closure([node], lambda n: [user for user in n.consumers if user.op in ("Identity", "Squeeze")])
    uses = (use for copy in copies for _, use in copy.output_uses())
    branches = any(use.slot == 1 if use.node.op in SWITCH else CALL_FORMS.get(use.node.op) is IF for use in uses)
    if not (branches or PHASE.search(node.name)):
        return None
    return "true" if _NOT_TRAINING.search(node.name) else "false"


def _is_batch_variance(node: Node, types: Types) -> bool:
    """Whether a node averages squares over the batch, for each channel. A layer or instance norm leaves axis 0."""
    is_average = node.op == "Mean" or (node.op == "Sum" and "moments" in node.name)
    if not is_average or len(node.inputs) != 2 or node.inputs[0].node.op not in ("Square", "SquaredDifference"):
        return False
    axes, shape = _elements(node.inputs[1]) or [], types[node.inputs[0]].shape
    return 0 in axes and (shape is None or len(axes) == len(shape) - 1)


def _masks(nodes: Iterable[Node]) -> dict[Node, Node]:
    """The thresholds on a uniform sample that multiply or select, each with its sampler."""

    def readers(node: Node) -> list[Node]:
        return [use.node for _, use in node.output_uses()] if node.op in UNIFORM or _operands(node) else []

    found = {}
    for sampler in (node for node in nodes if node.op in UNIFORM):
        for mask in (node for node in _near([sampler], readers) if node.op in _THRESHOLDS):
            users = _near(mask.consumers, lambda node: node.consumers if node.op in _SAME_VALUE else ())
            if any(user.op in ("Mul", "Select", "SelectV2") for user in users):
                found[mask] = sampler
    return found


def _operands(node: Node) -> list[Node]:
    """The nodes from which a node simply computes its elements."""
    inputs = (
        node.inputs[:1] if node.op in _SAME_VALUE else node.inputs if node.op in _FORMULAS or node.op in MERGE else ()
    )
    return [value.node for value in inputs]


def _near(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Some nodes and the first few that they lead to, the nearest first."""
    found = list(dict.fromkeys(starts))
    for node in found:  # which grows
        if len(found) > 3 * _MAX_STEPS:
            break
        found += [other for other in dict.fromkeys(neighbours(node)) if other not in found[: 3 * _MAX_STEPS]]
    return found


def _outcomes(mask: Node, sampler: Node, given: Mapping[Node, float]) -> set[float | None]:
    """What a mask is for the least and the greatest sample."""
    return {_evaluate(mask, {**given, sampler: sample}, _MAX_STEPS) for sample in _SAMPLES}


def _evaluate(node: Node, given: Mapping[Node, float], steps: int) -> float | None:
    if node in given:
        return given[node]
    if node.op == "Const" and node.outputs and node.outputs[0].dtype in FLOATS:
        return elements[0] if (elements := _elements(node.outputs[0])) and len(elements) == 1 else None
    if not steps or node.op in MERGE:
        return None
    operands: list[Any] = [_evaluate(source, given, steps - 1) for source in _operands(node)]
    with suppress(TypeError, ValueError, OverflowError):  # an operand is missing, unknown or not finite
        return float(_FORMULAS.get(node.op, operator.pos)(*operands))
    return None


def _elements(value: Value) -> list[Any] | None:
    """The elements of a small constant."""
    path = constant_path(value, lambda _: False)
    stated = path[-1].attrs.raw.get("value") if path else None
    for tensor in stated.items("tensor") if stated else ():
        if (element_count(tensor.shape) or 0) <= _MAX_ELEMENTS:
            with suppress(TensorError):
                return list(tensor.numpy().ravel().tolist())
    return None
