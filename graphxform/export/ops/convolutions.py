"""Ops that slide a window over an image or a volume."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.builder import Builder, bytes_behind
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.levels import EXACT_LIMIT
from graphxform.export.reducing import limit
from graphxform.export.registry import translates
from graphxform.export.windows import Window
from graphxform.ir.node import Node

_LEAST_WITH_HOLES = 5  # a filter's size, below which it is not read to look for them


def _has_kernel(node: Node, x: Expr) -> bool:
    """Whether a format's own op may do. Runtimes have it for float32, and fail where the result is an empty image."""
    return x.dtype == DType.float32 and 0 not in (x.builder.facts.shape(node.outputs[0]) or ())


@translates("Conv2D Conv3D DepthwiseConv2dNative")
def convolution(node: Node, b: Builder, x: Expr, weights: Expr) -> Expr:
    rank = 5 if node.op == "Conv3D" else 4
    window = Window.of(node, rank, [weights.static(axis) for axis in range(rank - 2)])
    if x.dtype == DType.int32 and (sums := _of_bytes(node, b, x, weights)):
        return sums
    x, taken = window.first(x), weights.static(-2)
    groups = (x.size(1) or taken) // max(taken, 1)
    if node.op == "DepthwiseConv2dNative":
        groups, weights = taken, moves.reshape(weights, [*window.sizes, 1, taken * weights.static(-1)])
    window, weights = _without_holes(window, weights)
    return window.back(_convolved(node, window, x, weights, groups))


def _of_bytes(node: Node, b: Builder, x: Expr, weights: Expr) -> Expr | None:
    """A convolution of eight-bit integers in float32. Where its sums could be rounded, take four bits at a time."""
    image, filters = bytes_behind(x), bytes_behind(weights)
    if not (image and filters):
        return None
    if (levels := filters.known) is None:
        levels = np.broadcast_to(np.uint8(255), [filters.static(axis) for axis in range(filters.rank)])
    reach = np.abs(levels, dtype=np.int16).sum(tuple(range(filters.rank - 1))).max(initial=0)
    image, filters = image.to(DType.float32), filters.to(DType.float32)
    if reach * 255 <= EXACT_LIMIT:
        return convolution(node, b, image, filters).to(x.dtype)
    if reach * 15 > EXACT_LIMIT:
        return None
    upper = (image * (1 / 16)).apply("Floor")
    high, low = (convolution(node, b, each, filters).to(x.dtype) for each in (upper, image - upper * 16))
    return high * 16 + low


def _without_holes(window: Window, weights: Expr) -> tuple[Window, Expr]:
    """A filter into which `flatten-atrous-conv` has put zeros is a smaller one with dilations."""
    if not weights.load or max(window.sizes) < _LEAST_WITH_HOLES or max(*window.dilations, *window.strides) > 1:
        return window, weights
    taps = np.argwhere(weights.load().any(axis=(-2, -1)))
    steps = [math.gcd(size - 1, *taps[:, axis].tolist()) or 1 for axis, size in enumerate(window.sizes)]
    weights = moves.cut(weights, range(len(steps)), [0] * len(steps), window.sizes, steps)
    return replace(window, sizes=[weights.static(axis) for axis in range(len(steps))], dilations=steps), weights


def _convolved(node: Node, window: Window, x: Expr, weights: Expr, groups: int) -> Expr:
    result = x.builder.layers.convolve(window, x, weights, groups) if _has_kernel(node, x) else None
    return (result or _convolution_by_taps(window, x, weights, groups)).shaped([None] * x.rank)


def _convolution_by_taps(window: Window, x: Expr, weights: Expr, groups: int) -> Expr:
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
    window = Window.of(node, rank, [weights.static(axis) for axis in range(rank - 2)])
    x, stated, groups = window.first(x), stated.as_index(), 1
    proved = window.first(b.input(x.dtype, b.facts.shape(node.outputs[0])))
    first = 2 if window.channels == 1 else 1
    if stated.static(0) < rank:  # it has only the spatial sizes
        first = 0
    sizes = [b.constant(proved.size(2 + axis) or moves.item(stated, first + axis)) for axis in range(rank - 2)]
    if node.op.startswith("Depthwise"):
        groups = weights.static(-2)
        weights = moves.reshape(weights, [*window.sizes, 1, groups * weights.static(-1)])
    elif proved.size(1):
        groups = proved.static(1) // weights.static(-2)
    result = b.layers.convolve_back(window, x, weights, groups, sizes)
    return window.back((result or _spread_and_convolved(node, window, x, weights, groups, sizes)).shaped([None] * rank))


def _spread_and_convolved(
    node: Node, window: Window, x: Expr, weights: Expr, groups: int, sizes: Sequence[Expr]
) -> Expr:
    """A transposed convolution is a plain one with mirrored weights, once zeros stand between the pixels."""
    count = len(sizes)
    for axis, stride in enumerate(window.strides, 2):
        if stride > 1:
            spread = [size * stride if at == axis else size for at, size in enumerate(moves.dims(x))]
            x = moves.reshape(moves.pad_axis(moves.unsqueeze(x, [axis + 1]), axis + 1, 0, stride - 1), spread)
    reach, (starts, _) = [extent - 1 for extent in window.extents], window.padding(sizes)
    x = moves.pad(x, [0, 0, *reach], [0, 0, *reach])
    ends = [start + size + extra for start, size, extra in zip(starts, sizes, reach, strict=True)]
    missing = [(end - size).at_least(0) for end, size in zip(ends, moves.dims(x)[2:], strict=True)]
    x = moves.cut(moves.pad(x, [0] * x.rank, [0, 0, *missing]), range(2, x.rank), starts, ends)
    taken, given = weights.static(-2), weights.static(-1) // groups
    mirrored = moves.reverse(weights, range(count))
    by_group = moves.swapped(moves.reshape(mirrored, [*window.sizes, taken, groups, given]), -3, -1)
    plain = replace(window, strides=[1] * count, explicit=[(0, 0)] * count)
    return _convolved(node, plain, x, moves.reshape(by_group, [*window.sizes, given, groups * taken]), groups)


@translates("MaxPool MaxPoolV2 MaxPool3D")
def max_pool(node: Node, b: Builder, x: Expr, sizes: Expr | None = None, strides: Expr | None = None) -> Expr:
    listed = sizes.numbers("a window") if sizes else node.attrs["ksize"]
    window = Window.of(node, len(listed), listed, strides.numbers("strides") if strides else None)
    x = window.first(x)
    if _has_kernel(node, x) and (result := b.layers.pool(window, x, True)):
        return window.back(result.shaped([None] * x.rank))
    return window.back(reduce(Expr.at_least, (tap for _, tap in window.taps(x, limit(x.dtype, lowest=True)))))


@translates("MaxPoolWithArgmax")
def max_pool_with_positions(node: Node, b: Builder, x: Expr) -> list[Expr]:
    x, window = moves.ranked(x, 4), Window.of(node, 4, node.attrs["ksize"])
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
    window = Window.of(node, len(node.attrs["ksize"]), node.attrs["ksize"])
    x = window.first(x)
    if _has_kernel(node, x) and (result := b.layers.pool(window, x, False)):
        return window.back(result.shaped([None] * x.rank))
    ones = moves.fill(b, [1, 1, *moves.dims(x)[2:]], 1, x.dtype)
    total, count = (reduce(Expr.__add__, (tap for _, tap in window.taps(each, 0))) for each in (x, ones))
    return window.back(total / count)


@translates("Dilation2D")
def dilation(node: Node, b: Builder, x: Expr, weights: Expr) -> Expr:
    window = Window.of(node, 4, [weights.static(0), weights.static(1)])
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
    window = Window.of(node, len(node.attrs["ksizes"]), node.attrs["ksizes"])
    return window.back(moves.concat([tap for _, tap in window.taps(window.first(x), 0)], 1))
