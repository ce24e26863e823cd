"""Lowerings of the ops that convert between numbers and levels, or from one set of levels to another."""

import numpy as np

from graphxform import DType, Node
from graphxform.passes.quantized.ranges import (
    Range,
    along,
    extreme,
    nonzero,
    ratio,
    rounded,
    truncated,
)
from graphxform.rewriting.terms import Term

_FLOAT_MAX = float(np.finfo(np.float32).max)
_FIXED_ONE = 2**16  # Requantize counts in these parts of a level


def dequantize(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    axis, mode = node.attrs["axis"], node.attrs["mode"]
    given = Range(along(low, x, axis), along(high, x, axis), node.attrs["T"])
    if mode == "MIN_FIRST":
        numbers = given.decode(x.real())
    elif mode == "MIN_COMBINED":
        from_zero = x.real() - given.lowest if given.lowest else x.real()
        numbers = from_zero * (given.span() / given.steps) + given.min
    else:
        step = given.max / given.highest
        if given.lowest:
            step = step.at_least(given.min / (given.lowest + node.attrs["narrow_range"]))
        numbers = x.real() * step
    return [numbers.to(node.attrs["dtype"])]


def quantize(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    dtype, axis, mode = node.attrs["T"], node.attrs["axis"], node.attrs["mode"]
    least_span = Range(low, high, dtype).magnitude().at_least(1) * node.attrs["ensure_minimum_range"]
    low = low.at_most(0)
    high = high.at_least(low + least_span).at_least(0)
    if mode == "SCALED":
        return _quantize_scaled(node, x, Range(low, high, dtype))
    wanted = Range(along(low, x, axis), along(high, x, axis), dtype)
    if mode == "MIN_FIRST":
        return [wanted.encode(x), low, high]
    scale = (wanted.steps / wanted.span().precise()).real()
    from_zero = (x.at_most(wanted.max).at_least(wanted.min) - wanted.min) * scale
    return [rounded(from_zero + wanted.lowest) if wanted.lowest else (from_zero + 0.5).floor(), low, high]


def _quantize_scaled(node: Node, x: Term, wanted: Range) -> list[Term]:
    """Zero is level zero, and the side that needs the larger step decides."""
    lowest, axis = wanted.lowest + node.attrs["narrow_range"], node.attrs["axis"]
    from_min, from_max = (
        (bound * level > 0).choose(level / nonzero(bound), _FLOAT_MAX)
        for bound, level in ((wanted.min, lowest), (wanted.max, wanted.highest))
    )
    scale = from_min.at_most(from_max)
    low, high = lowest / scale, wanted.highest / scale
    levels = x.at_most(along(high, x, axis)).at_least(along(low, x, axis)) * along(scale, x, axis)
    to_even = node.attrs["round_mode"] == "HALF_TO_EVEN"
    return [levels.nearest() if to_even else rounded(levels), low, high]


def requantization_range(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    given, levels = Range(low, high, node.attrs["Tinput"]), x.real()
    return [given.number_at(extreme("Min", levels)).at_most(0), given.number_at(extreme("Max", levels))]


def requantize(node: Node, x: Term, low: Term, high: Term, new_low: Term, new_high: Term) -> list[Term]:
    given, wanted = Range(low, high, node.attrs["Tinput"]), Range(new_low, new_high, node.attrs["out_type"])
    if wanted.dtype != DType.quint8:
        return [wanted.encode(given.decode(x.real())), new_low, new_high]
    span = wanted.span().precise()
    scale = (ratio(given.span(), span) * (wanted.steps * _FIXED_ONE)).floor()
    middle = truncated((low + high) / 2 * ratio(wanted.steps, span).real() * _FIXED_ONE)
    start = rounded(ratio(new_low, span) * (wanted.steps * _FIXED_ONE))
    levels = x.real() * (scale / (2**32 * _FIXED_ONE)) + ((middle - start) / _FIXED_ONE + 0.5)
    return [wanted.clamp(levels.floor()), new_low, new_high]


def shrink_range(node: Node, x: Term, low: Term, high: Term) -> list[Term]:
    return requantize(node, x, low, high, *requantization_range(node, x, low, high))
