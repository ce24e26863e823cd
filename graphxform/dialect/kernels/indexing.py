"""Ops that pick elements by position or by a condition, and ops that find positions."""

import math
from types import EllipsisType
from typing import Any

import numpy as np

from graphxform.dialect.axis_attrs import SliceKind, slice_entries
from graphxform.dialect.dtypes import DType
from graphxform.dialect.kernels.operands import (
    ALL,
    BOOL,
    FIRST,
    INDICES,
    MAX_KERNEL_RANK,
    WIDE_FLOATS,
    axis_in,
    broadcast_shape,
    dtype_of,
    normal,
    require,
    scalar,
    vector,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel

_MASK_BITS = 32
_MAX_INDEX_DEPTH = 7
_MAX_WHERE_RANK = 5


@kernel("Slice", partial=FIRST)
def _slice(op: Operation, x: Array, begin: Array, size: Array) -> Array:
    require(x.ndim <= MAX_KERNEL_RANK)
    index: list[Any] = []
    for start, length, dim in zip(vector(begin), vector(size), x.shape, strict=True):
        stop = dim if length == -1 else start + length
        require(0 <= start <= stop <= dim)
        index.append(slice(start, stop))
    return x[(*index, ...)]


@kernel("StridedSlice", partial=FIRST)
def _strided_slice(op: Operation, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    specs = list(zip(vector(begin), vector(end), vector(strides), strict=True))
    require(x.ndim <= MAX_KERNEL_RANK and len(specs) < _MASK_BITS and op.attr("ellipsis_mask") >> len(specs) == 0)
    index: list[slice | int | EllipsisType | None] = []
    for entry, (start, stop, step) in zip(slice_entries(op.attr, len(specs)), specs, strict=True):
        require(step != 0)
        if entry.kind is SliceKind.RANGE:
            index.append(slice(None if entry.has_open_begin else start, None if entry.has_open_end else stop, step))
        elif entry.kind is SliceKind.INDEX:
            require(step > 0)
            index.append(start)
        else:
            index.append(... if entry.kind is SliceKind.ELLIPSIS else None)
    return x[tuple(index if ... in index else [*index, ...])]


@kernel("Gather", partial=FIRST)
def _gather(op: Operation, x: Array, indices: Array) -> Array:
    return _gather_v2(op, x, indices, np.array(0))


@kernel("GatherV2", partial=FIRST)
def _gather_v2(op: Operation, x: Array, indices: Array, axis: Array) -> Array:
    along, batch = axis_in(scalar(axis), x.ndim), op.attr("batch_dims", 0)
    batch += indices.ndim if batch < 0 else 0
    require(0 <= batch <= min(along, indices.ndim) and x.shape[:batch] == indices.shape[:batch])
    require(_within(indices, x.shape[along]))
    shape = op.reserve(x.shape[:along] + indices.shape[batch:] + x.shape[along + 1 :])
    if 0 in shape:
        return np.empty(shape, x.dtype)
    batches, rows = math.prod(x.shape[:batch]), math.prod(x.shape[batch:along])
    table = x.reshape(batches, rows, x.shape[along], -1)
    picked: Array = table[np.arange(batches)[:, None, None], np.arange(rows)[:, None], indices.reshape(batches, 1, -1)]
    return picked.reshape(shape)


@kernel("GatherNd", partial=FIRST)
def _gather_nd(op: Operation, x: Array, indices: Array) -> Array:
    depth = indices.shape[-1]
    require(x.ndim and depth <= min(x.ndim, _MAX_INDEX_DEPTH) and (x.size or 0 in indices.shape[:-1]))
    columns: list[Any] = [indices[..., axis] for axis in range(depth)]
    require(all(map(_within, columns, x.shape)))
    shape = op.reserve(indices.shape[:-1] + x.shape[depth:])
    return np.broadcast_to(x[(*columns, ...)], shape)


@kernel("TensorScatterUpdate")
def _scatter_update(op: Operation, x: Array, indices: Array, updates: Array) -> Array:
    require(indices.ndim > 1 and x.size and 0 < indices.shape[-1] <= min(x.ndim, _MAX_INDEX_DEPTH))
    rows = indices.reshape(-1, indices.shape[-1])
    require(updates.shape == indices.shape[:-1] + x.shape[rows.shape[1] :] and all(map(_within, rows.T, x.shape)))
    require(len(np.unique(rows, axis=0)) == len(rows))  # or the order of the writes would matter
    op.reserve(x.shape)
    result = x.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def _within(indices: Array, size: int) -> bool:
    require(indices.dtype.kind == "i")
    return not indices.size or (int(indices.min()) >= 0 and int(indices.max()) < size)


@kernel("DynamicStitch", partial=ALL)
def _dynamic_stitch(op: Operation, *operands: Array) -> Array:
    count = len(operands) // 2
    require(all(fact.is_constant for fact in op.facts[:count]))
    pairs = [(where.astype(np.int64), data) for where, data in zip(operands[:count], operands[count:], strict=True)]
    row = pairs[0][1].shape[pairs[0][0].ndim :]
    require(all(data.shape == where.shape + row for where, data in pairs))
    targets = np.concatenate([where.ravel() for where, _ in pairs])
    # The last write to a row wins, and a row that nothing writes is undefined.
    written, from_end = np.unique(targets[::-1], return_index=True)
    require(_within(written, len(written)))
    op.reserve([len(written), *row])
    rows = np.concatenate([data.reshape(where.size, *row) for where, data in pairs])
    stitched: Array = rows[::-1][from_end]
    return stitched


@kernel("Select", partial=slice(1, None))
def _select(op: Operation, condition: Array, x: Array, y: Array) -> Array:
    require(x.shape == y.shape and condition.shape in ((), x.shape[:1], x.shape))
    op.reserve(x.shape)
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@kernel("SelectV2", partial=slice(1, None))
def _select_v2(op: Operation, condition: Array, x: Array, y: Array) -> Array:
    broadcast_shape(op, condition.shape, x.shape, y.shape)
    return np.where(condition, x, y)


@kernel("Where")
def _where(op: Operation, condition: Array) -> Array:
    require(dtype_of(op) in BOOL | INDICES | WIDE_FLOATS and 1 <= condition.ndim <= _MAX_WHERE_RANK)
    op.reserve([int(np.count_nonzero(normal(condition))), condition.ndim])
    return np.argwhere(condition)


@kernel("InvertPermutation")
def _invert_permutation(op: Operation, x: Array) -> Array:
    require(x.ndim == 1)
    inverse = np.argsort(x)
    require(np.array_equal(x[inverse], np.arange(x.size)))
    return inverse


@kernel("ListDiff")
def _list_diff(op: Operation, x: Array, y: Array) -> list[Array]:
    require(x.ndim == y.ndim == 1 and dtype_of(op) in INDICES | WIDE_FLOATS | {DType.string})
    kept = np.flatnonzero(~np.isin(normal(x), normal(y)))
    return [x[kept], kept]
