"""Ops that change the dtype: casts and dequantization."""

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import COMPLEX, FLOATS, HALVES, QUANTIZED, DType
from graphxform.dialect.kernels import symbolic
from graphxform.dialect.kernels.operands import (
    BOOL,
    FIRST,
    INDICES,
    INTEGERS,
    NUMBERS,
    dtype_of,
    flushed,
    is_partial,
    normal,
    require,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel


@kernel("Cast", partial=FIRST)
def _cast(op: Operation, x: Array) -> Array:
    source, target = dtype_of(op), op.output_dtypes[0]
    if source == target:
        return x
    op.reserve(x.shape)
    if is_partial(op, x):
        require(target in INDICES)
        return np.array([symbolic.wrapped(item, target) for item in x.flat], object).reshape(x.shape)
    require({source, target} <= NUMBERS | BOOL and (source not in COMPLEX or target in COMPLEX))
    require(not op.attr("Truncate") or target not in FLOATS | COMPLEX)
    if source in HALVES or target in HALVES:  # TensorFlow goes through float32, and so may round twice
        x = x.astype(np.float32)
    if source in FLOATS and target in INTEGERS and x.size:  # out of range, the result depends on the processor
        bounds = np.iinfo(target.name)
        require(bounds.min <= int(x.min()) and int(x.max()) <= bounds.max)
    return normal(normal(x).astype(numpy_dtype(target)))


@kernel("Bitcast")
def _bitcast(op: Operation, x: Array) -> Array:
    require({dtype_of(op), op.output_dtypes[0]} <= NUMBERS | QUANTIZED)
    target = numpy_dtype(op.output_dtypes[0])
    shape = x.shape
    if x.itemsize > target.itemsize:
        shape = (*shape, x.itemsize // target.itemsize)
    elif x.itemsize < target.itemsize:
        require(shape[-1:] == (target.itemsize // x.itemsize,))
        shape = shape[:-1]
    op.reserve(shape)
    return x.ravel().view(target).reshape(shape)


@kernel("Dequantize")
def _dequantize(op: Operation, x: Array, low: Array, high: Array) -> Array:
    mode, axis = op.attr("mode"), op.attr("axis")
    require(dtype_of(op).is_quantized and mode in _MODES and -1 <= axis < x.ndim)
    require(op.output_dtypes[0] == DType.float32 or mode == "MIN_COMBINED")
    if axis == -1:
        require(low.ndim == high.ndim == 0)
    else:
        require(low.shape == high.shape == (x.shape[axis],) and mode != "MIN_FIRST")
        low, high = (bound.reshape(bound.size, *[1] * (x.ndim - 1 - axis)) for bound in (low, high))
    op.reserve(x.shape)
    bounds = np.iinfo(x.dtype)
    lowest = bounds.min + (mode == "SCALED" and bounds.min < 0 and op.attr("narrow_range"))
    ends = np.array([lowest, bounds.max], np.float32)
    return flushed(np.asarray(_MODES[mode](x.astype(np.float32), flushed(low), flushed(high), *ends)))


# Each mode takes, in float32, the codes, the range that they stand for, and the lowest and highest code.


def _min_combined(codes: Array, low: Array, high: Array, lowest: Array, highest: Array) -> Array:
    values: Array = (codes - lowest) * ((high - low) / (highest - lowest)) + low
    return values


def _min_first(codes: Array, low: Array, high: Array, lowest: Array, highest: Array) -> Array:
    step = (high - low) / (highest - lowest)
    if high != low:  # the range moves by up to half a step, so that some code stands for zero
        steps = np.float64(low / step)
        low = np.float32(np.trunc(steps + np.copysign(0.5, steps))) * step
    values: Array = (low - lowest * step) + codes * step
    return values


def _scaled(codes: Array, low: Array, high: Array, lowest: Array, highest: Array) -> Array:
    values: Array = codes * (np.maximum(low / lowest, high / highest) if lowest else high / highest)
    return values


_MODES = {"MIN_COMBINED": _min_combined, "MIN_FIRST": _min_first, "SCALED": _scaled}
