"""Ops that round floats to a few levels, as in training for quantization."""

from typing import Any

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export.onnx import moves
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr
from graphxform.export.onnx.registry import translates
from graphxform.ir.node import Node


@translates("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(node: Node, b: Builder, x: Expr, *ends: Expr) -> Expr:
    """QuantizeLinear rounds a tie to even, and TensorFlow upwards. So it is given what is rounded already.

    One of the ops divides by the scale and the others multiply by its inverse, which decides a tie.
    """
    low, high = ends or (b.constant(node.attrs[name], x.dtype) for name in ("min", "max"))
    first, last = int(node.attrs["narrow_range"]), 2 ** node.attrs["num_bits"] - 1
    scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero = _nearest(first - low / scale).at_least(first).at_most(last)
    nudged = (first - zero) * scale
    offset = (-nudged * inverse + 0.5).apply("Floor")

    top = (last - zero) * scale
    shifted, divides = x.at_most(top).at_least(nudged) - nudged, node.op == "FakeQuantWithMinMaxVars"
    levels = ((shifted / scale if divides else shifted * inverse) - offset + 0.5).apply("Floor")
    steps = scale.known
    if steps is None or last > 255 or not (steps > 0).all():
        return (low.equals(0) & high.equals(0)).choose(0, levels * scale)
    settings, axis = [scale, zero.to(DType.uint8)], {"axis": x.rank - 1} if scale.rank else {}
    if load := x.load:  # weights, which are stored as their levels
        numbers = [np.asarray(each.known) for each in (nudged, top, scale if divides else inverse, offset, zero)]
        scaled = np.divide if divides else np.multiply
        stored = b.weights(lambda: _levels(load(), scaled, *numbers), DType.uint8, x.shape, x.label)
    else:
        rounded, [at], order = moves.behind(levels * scale, [-1]) if x.shape else (levels * scale, [0], None)
        axis = {"axis": at} if scale.rank else {}
        stored = rounded.apply("QuantizeLinear", *settings, dtype=DType.uint8, **axis)
        return moves.viewed(
            stored.apply("DequantizeLinear", *settings, dtype=x.dtype, **axis).shaped(rounded.shape), order
        )
    return stored.apply("DequantizeLinear", *settings, dtype=x.dtype, **axis)


def _levels(x: Any, scaled: Any, low: Any, high: Any, factor: Any, offset: Any, zero: Any) -> Any:
    return (np.floor(scaled(np.clip(x, low, high) - low, factor) - offset + np.float32(0.5)) + zero).astype(np.uint8)


def _nearest(x: Expr) -> Expr:
    """Round a number that is not negative, with halves upwards."""
    floor = x.apply("Floor")
    return floor + (x - floor >= 0.5).to(x.dtype)


@translates("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def quantize_and_back(node: Node, b: Builder, x: Expr, low: Expr, high: Expr, bits: Expr | None = None) -> Expr:
    [width], axis = bits.numbers("a width") if bits else [node.attrs["num_bits"]], node.attrs["axis"]
    others = [each for each in range(x.rank) if each != axis]
    if not node.attrs["range_given"]:
        low, high = (moves.reduce(x, op, others, keep=True) for op in ("ReduceMin", "ReduceMax"))
    elif axis != -1:
        low, high = (moves.unsqueeze(moves.ranked(each, 1), others) for each in (low, high))
    is_signed = node.attrs["signed_input"]
    first = int(node.attrs["narrow_range"]) - 2 ** (width - 1) if is_signed else 0
    last = 2 ** (width - 1 if is_signed else width) - 1
    largest = np.finfo(str(x.dtype)).max
    from_low, from_high = (
        (end * level > 0).choose(level / end, largest) for level, end in ((first, low), (last, high))
    )
    by_low = from_low < from_high
    scale, step = by_low.choose(from_low, from_high), by_low.choose(low / first, high / last)
    if node.attrs["range_given"]:
        x = x.at_most(by_low.choose(step * last, high)).at_least(by_low.choose(low, step * first))
    scaled = x * scale
    return (
        (scaled + 0.5).apply("Floor") if node.attrs.get("round_mode") == "HALF_UP" else scaled.apply("Round")
    ) * step
