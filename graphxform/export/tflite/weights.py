"""Weights in 16 or 8 bits. Each is one DEQUANTIZE of a constant, which XNNPACK computes as it loads the model.

So what follows the Cast of such a constant moves into it: a Transpose, a Reshape, a zero point and a scale.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.export import moves
from graphxform.export.builder import is_small_constant
from graphxform.export.expressions import Expr, Quantization

_UNSIGNED_ZERO = 128  # uint8 is stored as int8, which alone can have a scale for each channel
_ROUNDING = 1e-4  # of a level; an offset in float32 is a whole number of steps only so far


def stored(x: Expr) -> Expr | None:
    """The narrow constant that a tensor of floats is made from, if it is."""
    producer = x.producer
    if producer and producer.op in ("DEQUANTIZE", "CAST") and x.dtype == DType.float32:
        return next((each for each in producer.inputs if each and each.load), None)
    return None


def is_constant(x: Expr) -> bool:
    """Whether a tensor is a constant, however it is stored."""
    base = x.view.base if x.view else x
    return bool(base.load or stored(base))


def widened(narrow: Expr, quantization: Quantization | None = None) -> Expr:
    """A constant as float32. Integers stand for themselves, unless they are given a quantization."""
    b = narrow.builder
    if narrow.dtype in (DType.int8, DType.uint8):
        quantization = quantization or Quantization(np.ones(1, np.float32), np.zeros(1, np.int64))
        if narrow.dtype == DType.uint8:
            narrow, quantization = flipped(narrow), quantization._replace(zero=quantization.zero - _UNSIGNED_ZERO)
        narrow = replace(narrow, quantization=quantization)
    op = "DEQUANTIZE" if quantization or narrow.dtype == DType.float16 else "CAST"
    return b.emit(op, [narrow], [DType.float32], {})[0].shaped(narrow.shape)


def flipped(levels: Expr) -> Expr:
    """A constant of uint8 less 128 as int8, or the converse."""
    dtype = DType.int8 if levels.dtype == DType.uint8 else DType.uint8

    def load() -> Array:
        return (np.asarray(levels.known).view(np.uint8) ^ np.uint8(_UNSIGNED_ZERO)).view(str(dtype))

    return levels.builder.weights(load, dtype, levels.shape, levels.label)


def transposed(x: Expr, order: Sequence[int]) -> Expr | None:
    """Narrow weights with their axes in another order."""
    if not (narrow := stored(x)):
        return None
    given = narrow.quantization
    moved = given._replace(axis=list(order).index(given.axis)) if given and given.scale.size > 1 else given
    return widened(x.builder.transpose(narrow, order), moved)


def reshaped(x: Expr, sizes: Sequence[int]) -> Expr | None:
    """Narrow weights in another shape, unless that splits their channels among axes."""
    if not (narrow := stored(x)) or min(sizes, default=0) < 1:
        return None
    given = narrow.quantization
    if given and given.scale.size > 1:
        step = math.prod(narrow.static(axis) for axis in range(given.axis + 1, narrow.rank))
        steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        fits = [
            at for at, own in enumerate(steps) if step % own == 0 and own * sizes[at] % (step * given.scale.size) == 0
        ]
        if not fits:
            return None
        channels = np.arange(sizes[fits[0]]) * steps[fits[0]] // step % given.scale.size
        given = Quantization(given.scale[channels], given.zero[channels], fits[0])
    return widened(moves.reshape(narrow, sizes), given)


def combined(op: str, x: Expr, y: Expr) -> Expr | None:
    """The sum, the difference or the product of eight-bit weights and a constant that varies along one axis at most."""
    if op != "Sub" and x.load:
        x, y = y, x
    narrow = stored(x)
    if not (narrow and (given := narrow.quantization) and is_small_constant(y)) or y.rank > x.rank:
        return None
    numbers = np.asarray(y.known)
    axes = {axis + x.rank - y.rank for axis, size in enumerate(numbers.shape) if size != 1}
    axes |= {given.axis} if given.scale.size > 1 else set()
    if len(axes) > 1 or any(numbers.size not in (1, x.size(axis)) for axis in axes):
        return None
    scale, zero = given.scale, given.zero
    if op == "Mul":
        scale = scale * numbers.ravel()
        if (scale < 0).any() and not zero.any() and np.asarray(narrow.known).min() > -_UNSIGNED_ZERO:
            signs = np.sign(scale).astype(np.int8).reshape([-1, *[1] * (x.rank - 1 - min(axes, default=0))])
            narrow, scale = _signed(narrow, signs), abs(scale)
    else:
        zero = zero + numbers.ravel().astype(float) / scale * (1 if op == "Sub" else -1)
    is_level = (
        (abs(zero - zero.round()) < _ROUNDING) & (zero.round() >= -_UNSIGNED_ZERO) & (zero.round() < _UNSIGNED_ZERO)
    )
    if not (is_level & (scale >= np.finfo(np.float32).tiny) & np.isfinite(scale)).all():
        return None
    scale, zero = np.broadcast_arrays(scale, zero.round().astype(np.int64))
    return widened(narrow, Quantization(scale, zero, min(axes, default=0)))


def _signed(levels: Expr, signs: Array) -> Expr:
    return levels.builder.weights(lambda: np.asarray(levels.known) * signs, levels.dtype, levels.shape, levels.label)
