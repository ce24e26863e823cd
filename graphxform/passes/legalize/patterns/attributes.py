"""Legalization patterns for any op whose dtype or other attribute the target refuses."""

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.dtypes import HALVES, INDEX_DTYPES
from graphxform.dialect.traits import EQUALITIES, EXTREMA, MOVES_DATA, ORDERINGS, READS_BITS, SELECTS, SHAPE_QUERIES
from graphxform.rewriting.casting import cast_to, retyped
from graphxform.rewriting.rules import IRREPLACEABLE, Rule
from graphxform.targets.legality import Legality

# These only tell a compiler that the op computes a gradient, or ask for a check.
_HINTS = frozenset({"grad_a", "grad_b", "grad_x", "grad_y", "validate_shape"})
# The attributes that type sizes and positions, which fit in either width of integer.
_INDEX_ATTRS = frozenset(
    """Index Taxis Tblock_shape Tcrops Tdim Tidx Tindices Tlen Tmultiples Tnumsegments Tpaddings Tperm Tshape Tshift
    Tk Tsegmentids index_type out_idx output_type shape_type""".split()
)
# The ops that only move or compare elements, so that any type will do which holds them all.
_MOVERS = (MOVES_DATA | ORDERINGS | EQUALITIES | EXTREMA | SELECTS) | frozenset(
    "Fill ZerosLike OnesLike OneHot MaxPool TopKV2".split()
)
_NARROW = (DType.bool_, DType.uint8, DType.int8, DType.int16, DType.uint16)


def rules_for(legality: Legality, ops: frozenset[str]) -> list[Rule]:
    """The rules, for these ops of a target."""
    replaceable = ops - IRREPLACEABLE - {"Const", "Cast", "Bitcast"}

    @rule(*replaceable, counts="attributes removed")
    def drop_hint(node: Node, rw: Rewriter) -> Node | None:
        violation = legality.why_illegal(node)
        if violation is None or violation.attr not in _HINTS or not node.attrs[violation.attr]:
            return None
        new = rw.add(node.op, *node.inputs, like=node)
        for hint in _HINTS.intersection(new.attrs):
            del new.attrs[hint]
        return new

    @rule(*replaceable, counts="ops given another dtype")
    def retype(node: Node, rw: Rewriter) -> list[Value] | None:
        violation, signature = legality.why_illegal(node), node.signature
        if violation is None or signature is None or signature.is_stateful or violation.attr not in signature.attrs:
            return None
        name = violation.attr
        is_unknown, default = name in legality.target.unknown_attrs.get(node.op, ()), signature.attrs[name].default
        allowed = [str(default.value)] if is_unknown and default else legality.target.ops[node.op].get(name, ())
        dtype = next(
            (d for d in _stand_ins(node, name) if str(d) in allowed and d in (signature.attrs[name].allowed or [d])),
            None,
        )
        return None if dtype is None else _in_dtype(node, name, dtype, rw, is_unknown)

    return [drop_hint, retype]


def _stand_ins(node: Node, name: str) -> tuple[DType, ...]:
    """The dtypes in which an op gives the same results as in the one that an attribute names."""
    dtype = node.attrs[name]
    if not isinstance(dtype, DType) or any(value.dtype.is_handle for value in (*node.inputs, *node.outputs)):
        return INDEX_DTYPES if name in ("Tshape", "shape_type") else ()  # a list's items have one dtype everywhere
    # Of other ops than shape queries, `out_type` says how to read bytes or text.
    is_index = name in _INDEX_ATTRS or (node.op in SHAPE_QUERIES and name == "out_type")
    if is_index and dtype in (*INDEX_DTYPES, *_NARROW) and not _is_huge(node, name):
        return INDEX_DTYPES
    if dtype in HALVES and node.op not in READS_BITS:
        return (DType.float32,)
    if node.op in _MOVERS and dtype in _NARROW:
        return (DType.int32, DType.float32)
    return (DType.int64, DType.float64) if node.op in _MOVERS and dtype == DType.int32 else ()


def _is_huge(node: Node, name: str) -> bool:
    """Whether the attribute types a range's own values, or an end that stands for "all the rest"."""
    return node.op in ("Range", "StridedSlice") and node.attrs[name] == DType.int64


def _in_dtype(node: Node, name: str, dtype: DType, rw: Rewriter, is_default: bool) -> list[Value]:
    """The node with another value of one type attribute, between Casts. A default is left unsaid."""
    new = retyped(node, {name: dtype}, rw)
    if is_default:
        del new.attrs[name]
    return [cast_to(value, old.dtype, rw) for value, old in zip(new.outputs, node.outputs, strict=True)]
