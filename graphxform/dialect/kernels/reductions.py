"""Ops that combine elements along axes, matrix products included."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.kernels import symbolic
from graphxform.dialect.kernels.operands import (
    BOOL,
    FIRST,
    INDICES,
    INTEGERS,
    REALS,
    WIDE_FLOATS,
    axis_in,
    broadcast_shape,
    distinct_axes,
    dtype_of,
    flushed,
    is_partial,
    normal,
    require,
    scalar,
    vector,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel

# In half precision, a long sum or product depends on an order of operations that TensorFlow does not fix.
_ACCUMULATING = INTEGERS | WIDE_FLOATS
_MAX_ARG_RANK = 7


class _Reduction(NamedTuple):
    function: np.ufunc
    neutral: float  # an infinity stands for the end of an integer's range
    dtypes: frozenset[DType]
    partly: symbolic.Combine | None = None


_REDUCTIONS = {
    "Sum": _Reduction(np.add, 0, _ACCUMULATING, symbolic.add),
    "Prod": _Reduction(np.multiply, 1, _ACCUMULATING, symbolic.multiply),
    "Max": _Reduction(np.maximum, -math.inf, REALS, symbolic.maximum),
    "Min": _Reduction(np.minimum, math.inf, REALS, symbolic.minimum),
    "All": _Reduction(np.logical_and, True, BOOL),
    "Any": _Reduction(np.logical_or, False, BOOL),
}


def _plan(op: Operation, x: Array, axes: Array) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The axes that a reduction removes, and the shape of its result."""
    require(axes.ndim <= 1)
    removed, keep = distinct_axes(vector(axes.ravel()), x.ndim), op.attr("keep_dims")
    sizes = [1 if axis in removed else size for axis, size in enumerate(x.shape) if keep or axis not in removed]
    return removed, op.reserve(sizes)


@kernel(" ".join(_REDUCTIONS), partial=FIRST)
def _reduce(op: Operation, x: Array, axes: Array) -> Array:
    function, neutral, dtypes, partly = _REDUCTIONS[op.name]
    dtype = dtype_of(op)
    require(dtype in dtypes)
    removed, shape = _plan(op, x, axes)
    if dtype in INTEGERS:
        bounds = np.iinfo(dtype.name)
        neutral = min(max(neutral, bounds.min), bounds.max)
    if partly and is_partial(op, x):
        return symbolic.reduced(partly, int(neutral), dtype, x, removed).reshape(shape)
    return flushed(np.asarray(function.reduce(normal(x), removed, x.dtype, initial=neutral))).reshape(shape)


@kernel("Mean")
def _mean(op: Operation, x: Array, axes: Array) -> Array:
    require(dtype_of(op) in _ACCUMULATING)
    removed, shape = _plan(op, x, axes)
    count = math.prod(x.shape[axis] for axis in removed)
    if dtype_of(op) in FLOATS:
        return flushed(np.asarray(normal(x).sum(removed) / x.dtype.type(count))).reshape(shape)
    require(count)
    total = np.asarray(x.sum(removed, np.int64 if x.dtype.kind == "i" else np.uint64))
    divisor = total.dtype.type(count)
    return np.asarray((total - np.fmod(total, divisor)) // divisor).reshape(shape)


@kernel("ArgMax ArgMin")
def _arg_extreme(op: Operation, x: Array, axis: Array) -> Array:
    require(dtype_of(op) in REALS | BOOL and op.output_dtypes[0] in INDICES and x.ndim <= _MAX_ARG_RANK)
    # TensorFlow starts from the largest finite number, so neither NaN nor a row of infinities has a sure answer.
    require(dtype_of(op) not in FLOATS or np.isfinite(x).all())
    find: Callable[..., Any] = np.argmax if op.name == "ArgMax" else np.argmin
    return np.asarray(find(normal(x), axis_in(scalar(axis), x.ndim)))


@kernel("Cumsum Cumprod")
def _scan(op: Operation, x: Array, axis: Array) -> Array:
    require(dtype_of(op) in _ACCUMULATING)
    function = np.add if op.name == "Cumsum" else np.multiply
    along, order = axis_in(scalar(axis), x.ndim), slice(None, None, -1 if op.attr("reverse") else 1)
    result = np.full(op.reserve(x.shape), function.identity, x.dtype)
    source, target = (np.moveaxis(array, along, 0)[order] for array in (normal(x), result))
    if op.attr("exclusive"):
        source, target = source[:-1], target[1:]
    function.accumulate(source, 0, x.dtype, target)
    return flushed(result)


@kernel("MatMul")
def _mat_mul(op: Operation, a: Array, b: Array) -> Array:
    require(a.ndim == b.ndim == 2)
    return _product(op, a.T if op.attr("transpose_a") else a, b.T if op.attr("transpose_b") else b)


@kernel("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_mat_mul(op: Operation, a: Array, b: Array) -> Array:
    require(min(a.ndim, b.ndim) >= 2 and (op.name != "BatchMatMul" or a.shape[:-2] == b.shape[:-2]))
    return _product(op, a.swapaxes(-1, -2) if op.attr("adj_x") else a, b.swapaxes(-1, -2) if op.attr("adj_y") else b)


def _product(op: Operation, a: Array, b: Array) -> Array:
    require(dtype_of(op) in INDICES | WIDE_FLOATS and dtype_of(op) == dtype_of(op, 1) == op.output_dtypes[0])
    op.reserve([*broadcast_shape(op, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]])
    return flushed(flushed(a) @ flushed(b))
