"""What is left of training in a model: flags, batch statistics, dropout, and the nodes that train, save and log."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from math import floor
from typing import Any

from graphxform.analysis.constants import small_elements
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.control_flow import CALL_FORMS, ENTER, IF, MERGE, SWITCH
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.state import CHECKPOINT, OPTIMIZER
from graphxform.dialect.traits import BATCH_NORMS, ORDERINGS, PASS_THROUGH, RESHAPING, UNIFORM
from graphxform.dialect.types import Shape
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_MODE = re.compile(
    r"(?<![a-z])(?P<inference>(not?|non|disable)_?(train|dropout)|test|eval|infer|predict|deterministic)"
    r"|train|learning_phase|dropout",
    re.IGNORECASE,
)
_PHASE = re.compile(r"train|phase", re.IGNORECASE)
_BY_OP = re.compile(
    rf"(?P<saver>{'|'.join(sorted(CHECKPOINT))}|ShardedFile(name|spec))"
    rf"|(?P<optimizer>{OPTIMIZER.pattern}\w*)"
    r"|(?P<summary>\w+Summary(V\d)?)"
    r"|(?P<initializer>\w*Is\w*Initialized\w*)"
)
_BY_NAME = re.compile(
    r"(?:^|/)(?:(?P<gradient>(gradients|gradient_tape)(_\d+)?/)"
    r"|(?P<initializer>(Initializer|report_uninitialized_\w+?)(_\d+)?/)"
    r"|(?P<saver>saver_filename$))"
)
_KEEP_PROBABILITY = re.compile(r"keep_?prob", re.IGNORECASE)
_SAME_VALUE = (PASS_THROUGH - {"IdentityN"}) | RESHAPING | ENTER | SWITCH | {"Cast", "PlaceholderWithDefault"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
}
_THRESHOLDS: dict[str, Callable[..., Any]] = {
    "Floor": floor,
    "GreaterEqual": operator.ge,
    "Greater": operator.gt,
    "Less": operator.lt,
    "LessEqual": operator.le,
}
_FORMULAS = _ARITHMETIC | _THRESHOLDS
_SAMPLES = 1e-6, 1 - 1e-6
_MAX_STEPS = 10

ShapeOf = Callable[[Value], Shape | None]


def infrastructure_op(op: str) -> str | None:
    """If an op serves training and not the model, as what: "saver", "optimizer", "summary" or "initializer"."""
    match = _BY_OP.fullmatch(op)
    return match.lastgroup if match else None


def infrastructure_scope(name: str) -> str | None:
    """Likewise for the names that TensorFlow gives such nodes: "gradient", "initializer" or "saver"."""
    match = _BY_NAME.search(name)
    return match.lastgroup if match else None


def flag_for_inference(name: str, dtype: DType) -> bool | None:
    """If an input's name says that it switches between training and inference, its value for inference."""
    mode = _MODE.search(name.rpartition("/")[2])
    if mode and not mode["inference"]:
        return False
    if dtype != DType.bool_:
        return None
    if mode:
        return True
    return False if _PHASE.search(name) else None


def rate_for_inference(value: Value, flow: ValueFlow) -> float | None:
    """If a number is dropout's keep probability or its rate, the value that turns dropout off."""

    def step(state: tuple[Value, bool]) -> Iterator[tuple[Value, bool]]:
        current, is_complement = state
        for use in current.uses:
            if use.node.op == "Sub" and use.slot == 1:
                yield use.node.outputs[0], not is_complement
            elif onward := flow.successors(use):
                yield from ((following, is_complement) for following in onward)
            elif use.node.op in _SAME_VALUE and use.slot == 0:
                yield use.node.outputs[0], is_complement

    for carrier, is_complement in closure([(value, False)], step):
        for node, slot in carrier.uses:
            if len(node.inputs) != 2 or not _is_uniform_sample(node.inputs[1 - slot]):
                continue
            if node.op in ("Add", "AddV2") and any(user.op == "Floor" for user in node.consumers):
                return float(not is_complement)
            if node.op in ORDERINGS:  # what is kept is `sample >= rate` or `sample < keep`
                return float((node.op.startswith("Less") == bool(slot)) ^ is_complement)
    return None


def flags(module: Module) -> dict[Node, str]:
    """The placeholders that look like switches between training and inference, each with its value for inference."""
    flow, found = ValueFlow(CallGraph(module).sites), {}
    for node in module.graph.with_ops(PLACEHOLDERS):
        if node.is_used and node.outputs and node.outputs[0].shape in (None, (), (1,)):
            is_float = node.outputs[0].dtype in FLOATS
            if value := _as_rate(node, flow) if is_float else _as_switch(node):
                found[node] = value
    return found


def is_certain(flag: Node) -> bool:
    """Whether a suspected training flag has evidence besides picking a branch: its name, or a non-bool dtype."""
    return flag.outputs[0].dtype != DType.bool_ or bool(_PHASE.search(flag.name))


def batch_norms(nodes: Iterable[Node], shape_of: ShapeOf) -> list[Node]:
    """The fused batch norms that use the statistics of the batch, and the variances of those that are written out."""
    found = []
    for node in nodes:
        if node.op in BATCH_NORMS:
            flag = node.attrs.raw.get("is_training")
            if (flag is None or flag.value is True) and not is_layer_norm(node, shape_of):  # the default is true
                found.append(node)
        elif node.op in ("Rsqrt", "Sqrt"):
            sources = _near([value.node for value in node.inputs], _operands)
            found += [source for source in sources if _is_batch_variance(source, shape_of)][:1]
    return list(dict.fromkeys(found))


def is_layer_norm(node: Node, shape_of: ShapeOf) -> bool:
    """Whether a batch norm is Keras's form of layer normalization: one channel per row, and a scale of 1."""
    if node.op not in BATCH_NORMS or len(node.inputs) < 2:
        return False
    source, scale = node.inputs[:2]
    shape = shape_of(source) or ()
    width = 3 if node.attrs.get("data_format") == "NCHW" else 2
    is_rows = shape[0] == shape[width] == 1 if len(shape) == 4 and shape[0] else source.node.op == "Reshape"
    return is_rows and (scale.node.op == "Fill" or set(small_elements(scale) or ()) == {1})


def dropouts(nodes: Iterable[Node]) -> list[Node]:
    """The random masks that drop a fixed share of a tensor."""
    return [mask for mask, sampler in _masks(nodes).items() if _outcomes(mask, sampler) == {0, 1}]


def seeded_draws(nodes: Iterable[Node]) -> list[Node]:
    """The stateless random ops whose seeds come from a variable, as those of Keras 3's layers do."""

    def sources(node: Node) -> list[Node]:
        return [value.node for value in node.inputs if value.dtype not in FLOATS and node.op != "Shape"]

    draws = (node for node in nodes if node.op.startswith("Stateless") and not node.callees and "GetKey" not in node.op)
    return [node for node in draws if any(near.op == "ReadVariableOp" for near in _near([node], sources))]


def _as_rate(node: Node, flow: ValueFlow) -> str | None:
    rate = rate_for_inference(node.outputs[0], flow)
    if rate is not None:
        return f"{rate:g}"
    return "1" if _KEEP_PROBABILITY.search(node.name) else None


def _as_switch(node: Node) -> str | None:
    if node.outputs[0].dtype != DType.bool_:
        return None
    copies = closure([node], lambda n: [user for user in n.consumers if user.op in ("Identity", "Squeeze")])
    uses = (use for copy in copies for _, use in copy.output_uses())
    branches = any(use.slot == 1 if use.node.op in SWITCH else CALL_FORMS.get(use.node.op) is IF for use in uses)
    if not (branches or _PHASE.search(node.name)):
        return None
    return "true" if flag_for_inference(node.name, DType.bool_) else "false"


def _is_uniform_sample(value: Value) -> bool:
    """Whether a value is drawn from a uniform distribution, and perhaps scaled."""
    return any(node.op in UNIFORM for node in closure([value.node], lambda node: _operands(node)[:1]))


def _is_batch_variance(node: Node, shape_of: ShapeOf) -> bool:
    """Whether a node averages squares over the batch, for each channel. A layer or instance norm leaves axis 0."""
    is_average = node.op == "Mean" or (node.op == "Sum" and "moments" in node.name)
    if not is_average or len(node.inputs) != 2 or node.inputs[0].node.op not in ("Square", "SquaredDifference"):
        return False
    axes, shape = small_elements(node.inputs[1]) or [], shape_of(node.inputs[0])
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


def _outcomes(mask: Node, sampler: Node) -> set[float | None]:
    """What a mask is for the least and the greatest sample."""
    return {_evaluate(mask, {sampler: sample}, _MAX_STEPS) for sample in _SAMPLES}


def _evaluate(node: Node, given: Mapping[Node, float], steps: int) -> float | None:
    if node in given:
        return given[node]
    if node.op == "Const" and node.outputs and node.outputs[0].dtype in FLOATS:
        return elements[0] if (elements := small_elements(node.outputs[0])) and len(elements) == 1 else None
    if not steps or node.op in MERGE:
        return None
    operands: list[Any] = [_evaluate(source, given, steps - 1) for source in _operands(node)]
    with suppress(TypeError, ValueError, OverflowError):  # an operand is missing, unknown or not finite
        return float(_FORMULAS.get(node.op, operator.pos)(*operands))
    return None
