"""Ops that slide a window over an image or a volume."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

from graphxform.dialect.axis_attrs import channel_axis, is_plain_format, spatial_axes
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export.onnx import moves
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr, Unsupported
from graphxform.export.onnx.ops.reductions import limit
from graphxform.export.onnx.registry import translates
from graphxform.ir.node import Node


@dataclass(frozen=True)
class _Window:
    """How a window slides over the spatial axes of an image that has its channels first."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    explicit: Sequence[tuple[int, int]] | None  # the padding, or None for SAME
    channels: int  # where TensorFlow has them

    @classmethod
    def of(cls, node: Node, rank: int, sizes: Sequence[int], strides: Sequence[int] | None = None) -> "_Window":
        data_format = node.attrs.get("data_format", "NHWC")
        if not is_plain_format(data_format):
            raise Unsupported(f"with data_format={data_format}")
        axes = spatial_axes(data_format, rank)
        strides, dilations = (
            strides or node.attrs["strides"],
            node.attrs.get("dilations") or node.attrs.get("rates") or [1] * rank,
        )
        pads = node.attrs["explicit_paddings"] if node.attrs["padding"] == "EXPLICIT" else [0] * 2 * rank
        others = [axis for axis in range(rank) if axis not in axes]
        if any(each[axis] != 1 for each in (strides, sizes) for axis in others if len(each) == rank):
            raise Unsupported("across examples or channels")
        explicit = None if node.attrs["padding"] == "SAME" else [(pads[2 * axis], pads[2 * axis + 1]) for axis in axes]
        spatial = [
            [each[axis] for axis in axes] if len(each) == rank else list(each) for each in (sizes, strides, dilations)
        ]
        return cls(spatial[0], spatial[1], spatial[2], explicit, channel_axis(data_format))

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def first(self, x: Expr) -> Expr:
        """An image with its channels first."""
        return moves.moved(moves.ranked(x, len(self.sizes) + 2), self.channels, 1)

    def back(self, x: Expr) -> Expr:
        """A result with its channels where TensorFlow has them."""
        return moves.moved(x, 1, self.channels)

    def padding(self, sizes: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        """What is added before and after each spatial axis of these sizes."""
        b, before, after = sizes[0].builder, [], []
        for axis, (size, stride, extent) in enumerate(zip(sizes, self.strides, self.extents, strict=True)):
            if self.explicit:
                pair = [b.constant(each) for each in self.explicit[axis]]
            else:
                added = (
                    b.constant(extent - 1) if 1 in (stride, extent) else (extent - 1 - (size - 1) % stride).at_least(0)
                )
                pair = [added / 2, added - added / 2]
            before.append(pair[0])
            after.append(pair[1])
        return before, after

    def native(self, x: Expr, filler: Any) -> tuple[Expr, dict[str, Any]]:
        """The input and the attributes for one of ONNX's ops. If they cannot say the padding, the input is padded."""
        attrs = {"kernel_shape": self.sizes, "strides": self.strides}
        before, after = self.padding(moves.dims(x)[2:])
        if (pads := moves.vector(x.builder, [*before, *after]).known) is not None:
            return x, attrs | {"pads": pads.tolist()}
        # onnxruntime's own SAME does not dilate, and shifts a window that is smaller than its stride.
        if max(self.dilations) == 1 and all(
            size >= stride for size, stride in zip(self.sizes, self.strides, strict=True)
        ):
            return x, attrs | {"auto_pad": "SAME_UPPER"}
        if filler is None:
            raise Unsupported("for an image of open size", needs_shape=True)
        return moves.pad(x, [0, 0, *before], [0, 0, *after], filler or None), attrs

    def taps(self, x: Expr, filler: Any) -> Iterator[tuple[tuple[int, ...], Expr]]:
        """For each place in the window, the elements that come to lie there. This serves every dtype."""
        before, after = self.padding(moves.dims(x)[2:])
        x = moves.pad(x, [0, 0, *before], [0, 0, *after], filler)
        lasts = [(size - extent + 1).at_least(0) for size, extent in zip(moves.dims(x)[2:], self.extents, strict=True)]
        for place in product(*map(range, self.sizes)):
            starts = [each * dilation for each, dilation in zip(place, self.dilations, strict=True)]
            ends = [last + start for last, start in zip(lasts, starts, strict=True)]
            yield place, moves.cut(x, range(2, x.rank), starts, ends, self.strides)


def _has_kernel(node: Node, x: Expr) -> bool:
    """Whether ONNX's own op will do. onnxruntime has it for float32, and fails where the result is an empty image."""
    return x.dtype == DType.float32 and 0 not in (x.builder.facts.shape(node.outputs[0]) or ())


@translates("Conv2D Conv3D DepthwiseConv2dNative")
def convolution(node: Node, b: Builder, x: Expr, weights: Expr) -> Expr:
    rank = 5 if node.op == "Conv3D" else 4
    window = _Window.of(node, rank, [weights.static(axis) for axis in range(rank - 2)])
    x, taken = window.first(x), weights.static(-2)
    groups = (x.size(1) or taken) // max(taken, 1)
    if node.op == "DepthwiseConv2dNative":
        groups, weights = taken, moves.reshape(weights, [*window.sizes, 1, taken * weights.static(-1)])
    if not _has_kernel(node, x):
        return window.back(_convolution_by_taps(window, x, weights, groups))
    x, attrs = window.native(x, 0)
    weights = b.transpose(weights, [rank - 1, rank - 2, *range(rank - 2)])
    return window.back(
        x.apply("Conv", weights, group=groups, dilations=window.dilations, **attrs).shaped([None] * rank)
    )


def _convolution_by_taps(window: _Window, x: Expr, weights: Expr, groups: int) -> Expr:
    taken, given, products = weights.static(-2), weights.static(-1), []
    for place, tap in window.taps(x, 0):
        matrix = moves.reshape(reduce(moves.item, place, weights), [taken, groups, given // groups])
        batch, _, *sizes = moves.dims(tap)
        columns = moves.reshape(tap, [batch, groups, taken, moves.product(x.builder, sizes)])
        products.append(x.builder.transpose(matrix, [1, 2, 0]) @ columns)
    return moves.reshape(sum(products[1:], products[0]), [batch, given, *sizes])


@translates("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(node: Node, b: Builder, stated: Expr, weights: Expr, x: Expr) -> Expr:
    rank = 5 if "3D" in node.op else 4
    window = _Window.of(node, rank, [weights.static(axis) for axis in range(rank - 2)])
    x, stated, groups = window.first(x), stated.to(DType.int64), 1
    proved = window.first(b.input(x.dtype, b.facts.shape(node.outputs[0])))
    first = 0 if stated.static(0) < rank else 2 if window.channels == 1 else 1
    sizes = [b.constant(proved.size(2 + axis) or moves.item(stated, first + axis)) for axis in range(rank - 2)]
    if node.op.startswith("Depthwise"):
        groups = weights.static(-2)
        weights = moves.reshape(weights, [*window.sizes, 1, groups * weights.static(-1)])
    elif proved.size(1):
        groups = proved.static(1) // weights.static(-2)
    before, _ = window.padding(sizes)
    steps = zip(moves.dims(x)[2:], window.strides, window.extents, before, sizes, strict=True)
    after = [(count - 1) * stride + extent - start - size for count, stride, extent, start, size in steps]
    weights = b.transpose(weights, [rank - 1, rank - 2, *range(rank - 2)])
    attrs = {"kernel_shape": window.sizes, "strides": window.strides, "dilations": window.dilations, "group": groups}
    if (crops := moves.vector(b, [*before, *after]).known) is not None:
        attrs |= {"pads": crops.clip(0).tolist(), "output_padding": (-crops[rank - 2 :]).clip(0).tolist()}
        return window.back(x.apply("ConvTranspose", weights, **attrs).shaped([None] * rank))
    whole = x.apply("ConvTranspose", weights, output_padding=[stride - 1 for stride in window.strides], **attrs)
    ends = [start + size for start, size in zip(before, sizes, strict=True)]
    return window.back(moves.cut(whole.shaped([None] * rank), range(2, rank), before, ends))


@translates("MaxPool MaxPoolV2 MaxPool3D")
def max_pool(node: Node, b: Builder, x: Expr, sizes: Expr | None = None, strides: Expr | None = None) -> Expr:
    listed = sizes.numbers("a window") if sizes else node.attrs["ksize"]
    window = _Window.of(node, len(listed), listed, strides.numbers("strides") if strides else None)
    x, lowest = window.first(x), limit(x.dtype, lowest=True)
    if not _has_kernel(node, x) or any(
        max(pair) >= size for pair, size in zip(window.explicit or (), window.sizes, strict=False)
    ):
        return window.back(reduce(Expr.at_least, (tap for _, tap in window.taps(x, lowest))))
    x, attrs = window.native(x, lowest)
    return window.back(x.apply("MaxPool", **attrs).shaped([None] * x.rank))


@translates("MaxPoolWithArgmax")
def max_pool_with_positions(node: Node, b: Builder, x: Expr) -> list[Expr]:
    x, window = moves.ranked(x, 4), _Window.of(node, 4, node.attrs["ksize"])
    sizes = moves.dims(x)[0 if node.attrs["include_batch_in_index"] else 1 :]
    places = moves.expand(moves.reshape(moves.count_to(b, moves.product(b, sizes)), sizes), moves.dims(x))
    taps = zip(window.taps(window.first(x), 0), window.taps(window.first(places), -1), strict=True)
    (_, best), (_, found) = next(taps)
    for (_, tap), (_, place) in taps:
        wins = (place >= 0) & ((found < 0) | (tap > best))
        best, found = wins.choose(tap, best), wins.choose(place, found)
    return [window.back(best), window.back(found)]


@translates("AvgPool AvgPool3D")
def average_pool(node: Node, b: Builder, x: Expr) -> Expr:
    window = _Window.of(node, len(node.attrs["ksize"]), node.attrs["ksize"])
    x = window.first(x)
    if _has_kernel(node, x):
        with suppress(Unsupported):
            x, attrs = window.native(x, None)
            return window.back(x.apply("AveragePool", **attrs).shaped([None] * x.rank))
    ones = moves.fill(b, [1, 1, *moves.dims(x)[2:]], 1, x.dtype)
    total, count = (reduce(Expr.__add__, (tap for _, tap in window.taps(each, 0))) for each in (x, ones))
    return window.back(total / count)


@translates("Dilation2D")
def dilation(node: Node, b: Builder, x: Expr, weights: Expr) -> Expr:
    window = _Window.of(node, 4, [weights.static(0), weights.static(1)])
    if x.dtype not in FLOATS:
        raise Unsupported(f"of {x.dtype}")
    taps = window.taps(window.first(x), -math.inf)
    sums = (tap + moves.unsqueeze(reduce(moves.item, place, weights), [1, 2]) for place, tap in taps)
    best = b.constant(limit(node.outputs[0].dtype, lowest=True), x.dtype)
    for each in sums:
        best = (each > best).choose(each, best)  # and not Max, since a NaN never wins
    return window.back(best)


@translates("ExtractImagePatches ExtractVolumePatches")
def patches(node: Node, b: Builder, x: Expr) -> Expr:
    window = _Window.of(node, len(node.attrs["ksizes"]), node.attrs["ksizes"])
    return window.back(moves.concat([tap for _, tap in window.taps(window.first(x), 0)], 1))
