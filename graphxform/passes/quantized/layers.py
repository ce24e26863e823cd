"""Lowerings of the ops whose results have the dtype of their operands: activations, pools and layout."""

from functools import reduce
from math import prod

from graphxform import DType, Node
from graphxform.passes.quantized.ranges import LARGEST_INT32, Range, truncated
from graphxform.rewriting.terms import Term

_WEIGHT_BITS = {DType.quint8: 7, DType.qint32: 30}  # of an interpolation's fixed-point weights


def relu(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    given = Range(low, high, node.attrs["Tinput"])
    return [x.to(DType.int32).at_least(_threshold(given, 0)), low, high]


def relu6(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    given = Range(low, high, node.attrs["Tinput"])
    return [x.to(DType.int32).at_least(_threshold(given, 0)).at_most(_threshold(given, 6)), low, high]


def _threshold(given: Range, number: float) -> Term:
    level = given.level_of(number)
    clamped = given.clamp(level).to(DType.int32)
    if given.highest <= LARGEST_INT32:
        return clamped
    return clamped + (level > LARGEST_INT32).to(DType.int32) * (given.highest - LARGEST_INT32)


def max_pool(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    return [_pool("MaxPool", node, x), low, high]


def avg_pool(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    """The kernel drops a mean's fraction. The margin saves a whole mean that float32 puts just too low."""
    mean, margin = _pool("AvgPool", node, x), 0.5 / max(prod(node.attrs["ksize"]), 1)
    return [mean.sign() * (abs(mean) + margin).floor(), low, high]


def _pool(op: str, node: Node, x: Term) -> Term:
    return x.real().apply(op, **{name: node.attrs[name] for name in ("ksize", "strides", "padding")})


def reshape(node: Node, x: Term, shape: Term, low: Term, high: Term) -> list[Term]:
    return [x.apply("Reshape", shape), low, high]


def concat(node: Node, axis: Term, *operands: Term) -> list[Term]:
    count, dtype = node.attrs["N"], node.attrs["T"]
    parts, lows, highs = (operands[start : start + count] for start in (0, count, 2 * count))
    joint = Range(reduce(Term.at_most, lows).at_most(0), reduce(Term.at_least, highs), dtype)
    if joint.lowest:
        high = joint.magnitude()
        joint = Range(-high, high, dtype)
    converted = []
    for part, low, high in zip(parts, lows, highs, strict=True):
        moved = joint.encode(Range(low, high, dtype).decode(part.real())).to(DType.int32)
        converted.append((low.equals(joint.min) & high.equals(joint.max)).choose(part.to(DType.int32), moved))
    return [axis.builder.add("ConcatV2", [*converted, axis]), joint.min, joint.max]


def resize_bilinear(node: Node, x: Term, size: Term, low: Term, high: Term) -> list[Term]:
    """The op ResizeBilinear can be several levels off, because the kernel's weights are coarse."""
    if node.attrs["T"] not in _WEIGHT_BITS:
        attrs = {name: node.attrs[name] for name in ("align_corners", "half_pixel_centers")}
        return [x.apply("ResizeBilinear", size, **attrs), low, high]
    one = 2 ** _WEIGHT_BITS[node.attrs["T"]]
    left, right, weight = _neighbours(node, x.real(), size, axis=2)
    rows = left * one + (right - left) * (weight * one).floor()
    top, bottom, weight = _neighbours(node, rows, size, axis=1)
    blend = top + truncated((bottom - top) / one) * (weight * one).floor()
    return [Range(low, high, node.attrs["T"]).clamp(truncated(blend / one + 0.5)), low, high]


def _neighbours(node: Node, image: Term, size: Term, axis: int) -> tuple[Term, Term, Term]:
    """The pixels before and after each new one along an axis, and how far it lies towards the second."""
    integers = image.builder.integers
    count = size.apply("GatherV2", integers(axis - 1), integers(0))
    old, new = image.apply("Shape").apply("GatherV2", integers(axis), integers(0)).real(), count.real()
    scale = (old - 1) / (new - 1).at_least(1) if node.attrs["align_corners"] else old / new
    index = integers(0).apply("Range", count, integers(1)).real()
    position = (index + 0.5) * scale - 0.5 if node.attrs["half_pixel_centers"] else index * scale
    start = position.floor()
    before, after = (
        image.apply("GatherV2", place.at_least(0).at_most(old - 1).to(DType.int32), integers(axis))
        for place in (start, start + 1)
    )
    return before, after, (position - start).reshape([-1] + [1] * (3 - axis))
