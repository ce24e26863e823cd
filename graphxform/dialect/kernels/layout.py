"""Ops that rearrange, join, split or repeat elements without looking at them."""

from itertools import accumulate
from typing import Any

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.kernels.operands import (
    ALL,
    FIRST,
    MAX_KERNEL_RANK,
    axis_in,
    broadcast_shape,
    distinct_axes,
    dtype_of,
    require,
    scalar,
    vector,
    zero,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel
from graphxform.dialect.types import Shape, merge_shapes

_MAX_PAD_RANK = 6


@kernel("Identity Snapshot StopGradient PreventGradient", partial=FIRST)
def _identity(op: Operation, x: Array) -> Array:
    require(op.name != "Snapshot" or dtype_of(op) != DType.string)
    return x


@kernel("EnsureShape", partial=FIRST)
def _ensure_shape(op: Operation, x: Array) -> Array:
    wanted = op.attr("shape")
    require(wanted is None or merge_shapes(Shape(wanted), Shape(x.shape)) is not None)
    return x


@kernel("Reshape", partial=FIRST)
def _reshape(op: Operation, x: Array, shape: Array) -> Array:
    sizes = vector(shape)
    require(min(sizes, default=0) >= -1)
    return x.reshape(sizes)


@kernel("Squeeze", partial=FIRST)
def _squeeze(op: Operation, x: Array) -> Array:
    axes = {axis_in(axis, x.ndim) for axis in op.attr("squeeze_dims")}
    return x.squeeze(tuple(axes) or None)


@kernel("ExpandDims", partial=FIRST)
def _expand_dims(op: Operation, x: Array, axis: Array) -> Array:
    return np.expand_dims(x, axis_in(scalar(axis.reshape(())), x.ndim + 1))


@kernel("Transpose", partial=FIRST)
def _transpose(op: Operation, x: Array, permutation: Array) -> Array:
    axes = vector(permutation)
    require(sorted(axes) == list(range(x.ndim)))
    return x.transpose(axes)


@kernel("ReverseV2", partial=FIRST)
def _reverse(op: Operation, x: Array, axes: Array) -> Array:
    require(x.ndim <= MAX_KERNEL_RANK)
    flipped = distinct_axes(vector(axes), x.ndim)
    return np.flip(x, flipped) if flipped else x


@kernel("Pack", partial=ALL)
def _pack(op: Operation, *items: Array) -> Array:
    op.reserve([len(items), *items[0].shape])
    return np.stack(items, axis_in(op.attr("axis"), items[0].ndim + 1))


@kernel("Unpack", partial=FIRST)
def _unpack(op: Operation, x: Array) -> list[Array]:
    rows = np.moveaxis(x, axis_in(op.attr("axis"), x.ndim), 0)
    require(len(rows) == len(op.output_dtypes))
    return [rows[index, ...] for index in range(len(rows))]


@kernel("Concat", partial=slice(1, None))
def _concat(op: Operation, axis: Array, *parts: Array) -> Array:
    op.reserve([sum(part.size for part in parts)])
    return np.concatenate(parts, axis_in(scalar(axis), parts[0].ndim))


@kernel("ConcatV2", partial=slice(-1))
def _concat_v2(op: Operation, *operands: Array) -> Array:
    return _concat(op, operands[-1], *operands[:-1])


@kernel("Split", partial=slice(1, 2))
def _split(op: Operation, axis: Array, x: Array) -> list[Array]:
    return np.split(x, len(op.output_dtypes), axis_in(scalar(axis), x.ndim))


@kernel("SplitV", partial=FIRST)
def _split_v(op: Operation, x: Array, lengths: Array, axis: Array) -> list[Array]:
    along, sizes = axis_in(scalar(axis), x.ndim), vector(lengths)
    if -1 in sizes and len(sizes) > 1:
        sizes[sizes.index(-1)] = x.shape[along] - (sum(sizes) + 1)
    require(min(sizes) >= 0 and sum(sizes) == x.shape[along])
    return np.split(x, list(accumulate(sizes[:-1])), along)


@kernel("Tile", partial=FIRST)
def _tile(op: Operation, x: Array, multiples: Array) -> Array:
    pairs = list(zip(vector(multiples), x.shape, strict=True))
    require(all(count >= 0 for count, _ in pairs))
    shape = op.reserve([count * size for count, size in pairs])
    if 0 in shape:
        return np.empty(shape, x.dtype)
    # np.tile repeats one axis after another, and copies each time.
    spaced = x.reshape([length for size in x.shape for length in (1, size)])
    return np.broadcast_to(spaced, [length for pair in pairs for length in pair]).reshape(shape)


@kernel("BroadcastTo", partial=FIRST)
def _broadcast_to(op: Operation, x: Array, shape: Array) -> Array:
    sizes = op.reserve(vector(shape))
    require(broadcast_shape(op, x.shape, sizes) == sizes)
    return np.broadcast_to(x, sizes)


@kernel("Pad", partial=FIRST)
def _pad(op: Operation, x: Array, paddings: Array) -> Array:
    return _pad_v2(op, x, paddings, zero(op, x))


@kernel("PadV2", partial=slice(0, 3, 2))
def _pad_v2(op: Operation, x: Array, paddings: Array, filler: Array) -> Array:
    require(x.ndim <= _MAX_PAD_RANK and paddings.shape == (x.ndim, 2) and filler.ndim == 0 and (paddings >= 0).all())
    extents = [(before, size, after) for (before, after), size in zip(paddings.tolist(), x.shape, strict=True)]
    padded = np.full(op.reserve([sum(extent) for extent in extents]), filler, x.dtype)
    inner: list[Any] = [slice(before, before + size) for before, size, _ in extents]
    padded[(*inner, ...)] = x
    return padded
