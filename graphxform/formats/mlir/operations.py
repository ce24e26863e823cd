"""The name and the attributes that a node has as an MLIR operation."""

from collections.abc import Mapping

from graphxform.dialect.attributes import Attr, FuncRef
from graphxform.dialect.control_flow import (
    CALL_FORMS,
    CASE,
    ENTER,
    EXIT,
    IF,
    MERGE,
    NEXT_ITERATION,
    SWITCH,
    WHILE,
    mlir_op,
)
from graphxform.dialect.mlir.literals import quote, symbol
from graphxform.dialect.mlir.printing import format_attribute
from graphxform.dialect.signatures import Signature
from graphxform.ir.boundary import Dangling
from graphxform.ir.derived import RESULT_SHAPES
from graphxform.ir.node import Node

EXECUTOR_OPS = {
    **dict.fromkeys(SWITCH, "Switch"),
    **dict.fromkeys(MERGE, "Merge"),
    **dict.fromkeys(ENTER, "Enter"),
    **dict.fromkeys(EXIT, "Exit"),
    **dict.fromkeys(NEXT_ITERATION, "NextIteration"),
    **{op: op for op in ("_SwitchN", "LoopCond", "ControlTrigger")},
}


def tf_name(node: Node, *, typed: bool) -> str:
    """The op in the `tf` dialect. Its verifier refuses a known op on unknown dtypes, so that gets another name."""
    if isinstance(node, Dangling):
        return "tf._Dangling"
    name = mlir_op(node.op, node.graph.module.functions)
    return f"tf.{name}" if typed or node.signature is None else f"tf.untyped.{name}"


def _is_legacy_call(node: Node) -> bool:
    return node.op in node.graph.module.functions


def _has_stateless_twin(node: Node) -> bool:
    return CALL_FORMS.get(node.op) in (IF, CASE, WHILE)


def node_attributes(node: Node, *, elide: bool) -> dict[str, str]:
    """The printed attributes, with the defaults that the dialect requires and without those that types imply."""
    signature = node.signature
    specs = signature.attrs.items() if signature else ()
    defaults = {name: spec.default for name, spec in specs if spec.default and name not in node._derived}
    attrs = {**defaults, **node._attrs}
    printed = printed_attributes(attrs, elide=elide)
    if node.device:
        printed["device"] = quote(node.device)
    if _is_legacy_call(node):
        printed["f"] = symbol(node.op)
    elif _has_stateless_twin(node):
        printed["is_stateless"] = format_attribute(node.op.startswith("Stateless"))
        states_shapes = RESULT_SHAPES in node._derived or (RESULT_SHAPES in attrs and attrs[RESULT_SHAPES].value)
        if CALL_FORMS[node.op] is WHILE and states_shapes:
            printed["shape_invariant"] = ""
    elif signature:
        printed |= _segment_sizes(signature, attrs)
    return printed


def printed_attributes(attrs: Mapping[str, Attr], prefix: str = "", *, elide: bool) -> dict[str, str]:
    """Ops take a function as a plain symbol, so what `f` binds stands beside it, as `f.T`."""
    printed = {}
    for name, attr in attrs.items():
        key = prefix + name
        functions: tuple[FuncRef, ...] = attr.items("func")
        if attr.kind == "func" and attr.value.name:
            printed[key] = symbol(attr.value.name)
            printed |= printed_attributes(attr.value.attrs, f"{key}.", elide=elide)
        elif functions and all(function.name and not function.attrs for function in functions):
            printed[key] = f"[{', '.join(symbol(function.name) for function in functions)}]"
        else:
            printed[key] = format_attribute(attr, elide=elide)
    return printed


def _segment_sizes(signature: Signature, attrs: Mapping[str, Attr]) -> dict[str, str]:
    """Where an op has lists of different lengths, MLIR needs to be told where each ends."""
    sizes = {}
    for name, args in (("operandSegmentSizes", signature.inputs), ("resultSegmentSizes", signature.outputs)):
        if len({arg.length_attr for arg in args} - {""}) > 1:
            sizes[name] = f"array<i32: {', '.join(str(len(arg.dtypes(attrs) or ())) for arg in args)}>"
    return sizes
