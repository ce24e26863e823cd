"""Rules for a Cast to the same type, and for one that follows a Cast that loses nothing."""

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.dtypes import FLOATS, FRACTION_BITS
from graphxform.dialect.kernels.operands import SIGNED, UNSIGNED

_INTEGER_BITS = {
    DType.bool_: 1,
    **{dtype: int(str(dtype).removeprefix("uint")) for dtype in UNSIGNED},
    **{dtype: int(str(dtype).removeprefix("int")) - 1 for dtype in SIGNED},
}
# Every runtime casts between these directly. A detour to or from another type may be there for a reason.
_COMMON = frozenset({DType.bool_, DType.uint8, DType.int32, DType.int64, DType.float32})


@rule("Cast", counts="idle ops removed")
def drop_cast(node: Node, rw: Rewriter) -> Value | None:
    """A Cast to the type that its input has."""
    return node.inputs[0] if node.attrs["SrcT"] == node.attrs["DstT"] else None


@rule("Cast", counts="chains shortened")
def join_casts(node: Node, rw: Rewriter) -> Value | None:
    """A Cast through a type that holds every value needs no detour."""
    inner = rw.producer(node.inputs[0], "Cast", shared=True)
    first, middle, last = inner.attrs["SrcT"], inner.attrs["DstT"], node.attrs["DstT"]
    if not _holds(middle, first) or inner.attrs["Truncate"] or node.attrs["Truncate"]:
        return None
    if first == last:
        return inner.inputs[0]
    # Out of an integer's range, a float gives other results than an integer does.
    if {first, last} <= _COMMON and (last == DType.float32 or _holds(last, first)):
        return rw.op("Cast", inner.inputs[0], like=node, SrcT=first, DstT=last)
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether one type has every value of another."""
    if narrow in FLOATS:  # neither half type holds the other
        return wide in (DType.float32, DType.float64) and FRACTION_BITS[wide] >= FRACTION_BITS[narrow]
    if narrow not in _INTEGER_BITS:
        return False
    if wide in FLOATS:
        return FRACTION_BITS[wide] + 1 >= _INTEGER_BITS[narrow]
    return _INTEGER_BITS.get(wide, 0) >= _INTEGER_BITS[narrow] and (wide in SIGNED or narrow not in SIGNED)
