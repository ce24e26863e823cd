"""flatten-atrous-conv: one convolution in place of the three ops that dilate it."""

import math
from typing import Any

import numpy as np

from graphxform import Node, Rewriter, RulePass, Value, register_pass, rule
from graphxform.dialect.dtypes import FLOATS
from graphxform.passes.legalize.paddings import difference, number_at
from graphxform.rewriting.guard import Guard

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_SPATIAL = (0, 1)  # height and width, as axes of a filter and as rows of paddings
_MAX_ELEMENTS = 1 << 26


@register_pass
class FlattenAtrousConv(RulePass):
    """Turn a dilated convolution that goes through the batch dimension into a plain one with a larger filter.

        before   s = SpaceToBatchND(x, rate, paddings)        after   y = Conv2D(x, w with zeros between its taps)
                 c = Conv2D(s, w)
                 y = BatchToSpaceND(c, rate, crops)

    This is for runtimes that lack the two reshuffling ops. It covers Conv2D and DepthwiseConv2dNative in NHWC with
    constant float weights, and may make the padding EXPLICIT. The new filter takes more room and time, and its zeros
    spread an infinity or a NaN further.

    A convolution stays if it has strides, dilations or other users, is preserved, has crops that may cut more than
    padding, or would get a filter of over 2**26 elements.
    """

    @rule("BatchToSpaceND", counts="convolutions flattened")
    def flatten(self, join: Node, rw: Rewriter) -> Value | None:
        conv = rw.producer(join.inputs[0], *_CONVOLUTIONS)
        split = rw.producer(conv.inputs[0], "SpaceToBatchND", shared=True)
        weights, attrs = rw.constant(conv.inputs[1]), conv.attrs
        is_plain = {*attrs["strides"], *attrs["dilations"]} == {1} and attrs["padding"] != "EXPLICIT"
        if not is_plain or attrs["data_format"] != "NHWC" or weights.ndim != 4 or attrs["T"] not in FLOATS:
            return None
        rates = _rates(split, rw.guard)
        if rates is None or rates != _rates(join, rw.guard):
            rw.decline("its block shapes are not the same two constants")
        reach = [size - 1 for size in weights.shape[:2]]
        shape = (reach[0] * rates[0] + 1, reach[1] * rates[1] + 1, *weights.shape[2:])
        if not weights.size or math.prod(shape) > _MAX_ELEMENTS:
            rw.decline("its filter would be empty or too large")
        padding = _padding(split, conv, join, rates, reach, rw)
        dilated = np.zeros(shape, weights.dtype)
        dilated[:: rates[0], :: rates[1]] = weights
        return rw.op(conv.op, split.inputs[0], rw.op("Const", name="weights", value=dilated), like=conv, **padding)


def _rates(node: Node, guard: Guard) -> list[int] | None:
    block = node.inputs[1]
    rates = [number_at(block, (axis,), guard) or 0 for axis in _SPATIAL]
    return rates if guard.analyses.fact(block).type.shape == (len(_SPATIAL),) and min(rates) > 0 else None


def _padding(split: Node, conv: Node, join: Node, rates: list[int], reach: list[int], rw: Rewriter) -> dict[str, Any]:
    """The attributes that pad the input as the three nodes did together."""
    amounts, same = [], list[int]()
    for axis, rate in zip(_SPATIAL, rates, strict=True):
        same += _halves(reach[axis] * rate)
        for side, own in enumerate(_halves(reach[axis] if conv.attrs["padding"] == "SAME" else 0)):
            net = difference(split.inputs[2], join.inputs[2], (axis, side), rw.guard)
            if net is None or net + own * rate < 0:
                rw.decline("its crops may take more than the padding")
            amounts.append(net + own * rate)
    if any(amounts) and amounts != same:
        return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *amounts, 0, 0]}
    return {"padding": "SAME" if any(amounts) else "VALID"}


def _halves(total: int) -> tuple[int, int]:
    return total // 2, total - total // 2
