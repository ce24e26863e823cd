"""Conditions that stem from how one converter works."""

import math

from graphxform.analysis.reach import direct_callee, downstream
from graphxform.dialect.axis_attrs import channel_axis, parse_einsum
from graphxform.dialect.control_flow import MUST_COMPILE
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.ir.closure import closure
from graphxform.ir.names import is_local_cpu
from graphxform.ir.node import Node
from graphxform.ir.order import in_order
from graphxform.ir.value import Value
from graphxform.targets.legality import Legality
from graphxform.targets.target import Objection

# For each op, how many of its first inputs must not be negative for the result not to be.
_KEEP_SIGN = {"Add": 2, "AddV2": 2, "Mul": 2, "FloorDiv": 2, "Cast": 1, "Identity": 1, "Prod": 1, "StridedSlice": 1}


def is_placed_elsewhere(node: Node, _: Legality) -> bool:
    """Whether a node asks for a device that a plain process may not have."""
    return not is_local_cpu(node.device)


def stays_a_call(call: Node, _: Legality) -> bool:
    """tf2onnx leaves inlining to Grappler, which respects these marks."""
    owners = filter(None, (call, direct_callee(call)))
    return any(owner.attrs.get(mark) for owner in owners for mark in (MUST_COMPILE, "_noinline"))


def may_be_negative(node: Node, legality: Legality) -> bool:
    """Whether a node has integer operands that are not just sums and products of sizes and of positive constants."""
    if node.outputs[0].dtype in FLOATS:
        return False
    known = legality.is_natural

    def operands(step: Node) -> list[Node]:
        return [value.node for value in step.inputs[: _KEEP_SIGN.get(step.op, 0)]]

    def is_safe(source: Node) -> bool:
        tensor = legality.analyses.constant(source.outputs[0]) if source.op == "Const" else None
        return bool((tensor.numpy() >= 0).all()) if tensor else source.op in ("Shape", "Size", *_KEEP_SIGN)

    sources = [value.node for value in node.inputs]
    for step in in_order(closure(sources, lambda new: [source for source in operands(new) if source not in known])):
        known[step] = is_safe(step) and all(map(known.get, operands(step)))
    return not all(map(known.get, sources))


def early_readers(step: Node) -> list[Node]:
    """The nodes that use a table without waiting for this import into it. A converter would leave it empty for them."""
    readers = [
        use.node for use in step.inputs[0].uses if use.node.op != step.op and step not in use.node.control_inputs
    ]
    later = downstream([step]) if readers else set()
    return [reader for reader in readers if reader not in later]


def is_no_vocabulary(table: Node, _: Legality) -> bool:
    """TFLite's tables lead from strings to int64, or back."""
    return {table.attrs["key_dtype"], table.attrs["value_dtype"]} != {DType.string, DType.int64}


def holds_strings(table: Node, _: Legality) -> bool:
    """OpenVINO needs an extension for such a table."""
    return DType.string in (table.attrs["key_dtype"], table.attrs["value_dtype"])


def has_open_channels(conv: Node, legality: Legality) -> Objection | None:
    """TFLite must know the channels of an image. It infers more than is proved, but not from an input without."""

    def is_open(value: Value) -> bool:
        shape = legality.shape(value)
        return value.dtype in FLOATS and (shape is None or (len(shape) > 2 and not isinstance(shape[-1], int)))

    if is_open(conv.inputs[0]) and any(map(is_open, legality.open_inputs)):
        return Objection(f"{legality.target.name} needs to know the channels of {conv.op}", legality.shape_advice)
    return None


def has_open_length(node: Node, legality: Legality) -> bool:
    """OpenVINO takes the concatenation of such a list for empty."""
    return not isinstance((legality.shape(node.outputs[0]) or [None])[0], int)


def pools_channels(pool: Node, _: Legality) -> bool:
    """The converters would pool the wrong axes, or refuse."""
    return bool(pool.attrs["ksize"][channel_axis(pool.attrs["data_format"])] != 1)


def is_irregular_einsum(node: Node, _: Legality) -> bool:
    """TFLite only takes a product of two operands, in which each label is in two or three of the terms, once."""
    terms = [term.labels for term in parse_einsum(node.attrs["equation"])]
    is_repeated = any(len(set(term)) < len(term) for term in terms)
    return len(terms) != 3 or is_repeated or any("".join(terms).count(label) < 2 for label in "".join(terms))


def is_in_gelu(node: Node, legality: Legality) -> bool:
    """Whether TFLite makes a node part of its GELU op: x/2 * erfc(-x/√2), or x/2 * (1 + erf(x/√2))."""
    if node.op not in ("Erf", "Erfc") or node.outputs[0].dtype != DType.float32:
        return False
    scaled, gate = node.inputs[0].node, _reader(node)
    x = _operand(scaled, "Mul", math.sqrt(0.5), legality) or _operand(scaled, "RealDiv", math.sqrt(2), legality)
    if node.op == "Erfc":
        x = x.node.inputs[0] if x and x.node.op == "Neg" else None
    elif gate and _operand(gate, "AddV2", 1, legality):
        gate = _reader(gate)
    else:
        return False
    return bool(
        x and gate and gate.op == "Mul" and any(_operand(v.node, "Mul", 0.5, legality) is x for v in gate.inputs)
    )


def _reader(node: Node) -> Node | None:
    readers = list(node.consumers)
    return readers[0] if len(readers) == 1 else None


def _operand(node: Node, op: str, number: float, legality: Legality) -> Value | None:
    """The other input of a node of this op that has a number for one, and has a single reader."""
    if node.op != op or not _reader(node):
        return None
    orders = [node.inputs] if op == "RealDiv" else [node.inputs, node.inputs[::-1]]
    return next((value for value, other in orders if legality.is_number(other, number)), None)
