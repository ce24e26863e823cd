"""Ops that build a tensor from a description of it."""

import math
from itertools import zip_longest

import numpy as np

from graphxform.dialect.kernels.operands import (
    BOOL,
    FIRST,
    INDICES,
    NUMBERS,
    WIDE_FLOATS,
    axis_in,
    dtype_of,
    flushed,
    require,
    scalar,
    vector,
    zero,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel


@kernel("Fill", partial=slice(1, 2))
def _fill(op: Operation, shape: Array, value: Array) -> Array:
    require(value.ndim == 0)
    return np.broadcast_to(value, op.reserve(vector(shape)))


@kernel("ZerosLike", partial=FIRST)
def _zeros_like(op: Operation, x: Array) -> Array:
    return np.broadcast_to(zero(op, x), x.shape)


@kernel("OnesLike", partial=FIRST)
def _ones_like(op: Operation, x: Array) -> Array:
    require(dtype_of(op) in NUMBERS | BOOL)
    return np.broadcast_to(np.ones((), x.dtype), x.shape)


@kernel("Range")
def _range(op: Operation, start: Array, stop: Array, step: Array) -> Array:
    require(dtype_of(op) in INDICES | WIDE_FLOATS and start.ndim == stop.ndim == step.ndim == 0)
    start, stop, step = map(flushed, (start, stop, step))
    require(np.isfinite(step) and (start <= stop if step > 0 else step < 0 and start >= stop))
    if dtype_of(op) in INDICES:
        require(abs(int(stop) - int(start)) <= np.iinfo(start.dtype).max)
        count = len(range(int(start), int(stop), int(step)))
    else:
        count = math.ceil(abs((stop - start) / step))
    op.reserve([count])
    return flushed(start + np.arange(count).astype(start.dtype) * step)


@kernel("OneHot")
def _one_hot(op: Operation, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    require(on.ndim == off.ndim == 0 and op.attr("axis") >= -1)
    axis, classes = axis_in(op.attr("axis"), indices.ndim + 1), scalar(depth)
    shape = op.reserve([*indices.shape[:axis], classes, *indices.shape[axis:]])
    if 0 in shape:
        return np.empty(shape, on.dtype)
    positions = np.arange(classes).reshape(-1, *[1] * (indices.ndim - axis))
    return np.where(np.expand_dims(indices, axis) == positions, on, off)


@kernel("BroadcastArgs")
def _broadcast_args(op: Operation, a: Array, b: Array) -> Array:
    pairs = list(zip_longest(vector(a)[::-1], vector(b)[::-1], fillvalue=1))
    require(all(min(pair) >= 0 and len(set(pair) - {1}) <= 1 for pair in pairs))
    return np.array([y if x == 1 else x for x, y in reversed(pairs)], a.dtype)
