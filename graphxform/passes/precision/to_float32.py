"""The rules of convert-precision that lead from half precision to float32."""

from typing import Any

from graphxform import DType, Node, Rewriter, Value
from graphxform.dialect.dtypes import HALVES
from graphxform.dialect.state import has_effects
from graphxform.dialect.traits import READS_BITS
from graphxform.passes.precision.float_constants import converted
from graphxform.rewriting.casting import cast_to, retyped
from graphxform.rewriting.rules import IRREPLACEABLE

_OF_THEIR_OWN = IRREPLACEABLE | READS_BITS | {"Const", "Cast"}


def widen_constant(node: Node, rw: Rewriter) -> tuple[Node, list[Value]] | None:
    """A Const in float32, and a Cast back that its readers then look through."""
    value = node.outputs[0]
    if value.dtype not in HALVES or not (rw.guard.may_replace(node) and any(map(_half_attrs, node.consumers))):
        return None
    new = rw.add("Const", like=node, **_in_float32(value, rw))
    return new, [cast_to(new.outputs[0], value.dtype, rw)]


def widen_cast(node: Node, rw: Rewriter) -> Value | None:
    """A Cast that no longer passes through half precision, or that comes to it from float32."""
    source, dtype = node.inputs[0], node.outputs[0].dtype
    if source.dtype in HALVES and dtype == DType.float32 and rw.analyses.constant(source):
        return rw.op("Const", **_in_float32(source, rw))
    is_detour = _is_narrowed(source, rw)
    if is_detour or (dtype in HALVES and source.dtype.base != DType.float32 and any(map(_half_attrs, node.consumers))):
        return cast_to(_widened(source, DType.float32, rw), dtype, rw)
    return None


def widen_op(node: Node, rw: Rewriter) -> tuple[Node, list[Value]] | None:
    """An op in float32, and its results in the dtypes that they had."""
    if not (names := _half_attrs(node)):
        return None
    new = retyped(node, dict.fromkeys(names, DType.float32), rw, _widened)
    return new, [cast_to(value, old.dtype, rw) for value, old in zip(new.outputs, node.outputs, strict=True)]


def _half_attrs(node: Node) -> list[str]:
    """The attributes that put a node in half precision, if it is one that can leave that by itself."""
    values, signature = (*node.inputs, *node.outputs), node.signature
    if signature is None or node.op in _OF_THEIR_OWN or has_effects(signature) or node.callees:
        return []
    if node.op.startswith("TensorArray") or any(value.dtype.is_handle or value.dtype.is_ref for value in values):
        return []
    names = [name for name in signature.type_attrs if signature.attrs[name].kind == "type"]
    halves = [name for name in names if node.attrs.get(name) in HALVES]
    return halves if all(DType.float32 in (signature.attrs[n].allowed or [DType.float32]) for n in halves) else []


def _in_float32(value: Value, rw: Rewriter) -> dict[str, Any]:
    return {"dtype": DType.float32, "value": converted(rw.constant(value), DType.float32)}


def _is_narrowed(value: Value, rw: Rewriter) -> bool:
    cast = value.node
    is_cast = value.dtype in HALVES and cast.op == "Cast" and rw.guard.may_look_through(cast)
    return is_cast and cast.inputs[0].dtype == DType.float32


def _widened(value: Value, dtype: DType, rw: Rewriter) -> Value:
    if dtype == DType.float32 and _is_narrowed(value, rw):
        return rw.producer(value, "Cast", shared=True).inputs[0]
    return cast_to(value, dtype, rw)
