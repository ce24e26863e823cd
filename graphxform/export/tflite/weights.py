"""Weights in 16, 8 or 4 bits. Each is one DEQUANTIZE of a constant, which XNNPACK computes as it loads the model.

So what follows the Cast of such a constant moves into it: a Transpose, a Reshape, a zero point and a scale.
Weights that fit four bits are packed last of all. The runtime's own kernel dequantizes those, and XNNPACK has to
lay them out anew in each run.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from graphxform.dialect.dtypes import BYTES, DType
from graphxform.dialect.operation import Array
from graphxform.export import moves
from graphxform.export.expressions import Expr, Operation, Quantization
from graphxform.export.levels import SIGN_BIT, fits_four_bits, flipped

_LEAST_GROUP = 32  # weights; each group takes 12 bytes for its scale and its zero point
_HALF_LOSS = 2.0**-16  # of the largest weight of a channel; bfloat16 itself is rounded by 2**-9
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
    base = base.before("RESHAPE") or base
    return bool(base.load or stored(base))


def widened(narrow: Expr, quantization: Quantization | None = None) -> Expr:
    """A constant as float32. Integers stand for themselves, unless they are given a quantization."""
    b = narrow.builder
    if narrow.dtype in BYTES:
        quantization = quantization or Quantization(np.ones(1, np.float32), np.zeros(1, np.int64))
        if narrow.dtype == DType.uint8:  # only int8 can have a scale for each channel
            narrow, quantization = flipped(narrow), quantization._replace(zero=quantization.zero - SIGN_BIT)
        narrow = replace(narrow, quantization=quantization)
    op = "DEQUANTIZE" if quantization or narrow.dtype == DType.float16 else "CAST"
    return b.emit(op, [narrow], [DType.float32], {})[0].shaped(narrow.shape)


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
    if op == "Mul" and (grouped := _by_groups(x, y) or _by_groups(y, x)):
        return grouped
    if op != "Sub" and not stored(x):
        x, y = y, x
    narrow = stored(x)
    if not (narrow and (given := narrow.quantization)) or (numbers := _numbers(y, x)) is None:
        return None
    axes = {axis + x.rank - numbers.ndim for axis, size in enumerate(numbers.shape) if size != 1}
    if given.scale.size > 1:
        axes.add(given.axis)
    if len(axes) > 1 or any(numbers.size not in (1, x.size(axis)) for axis in axes):
        return None
    scale, zero = given.scale, given.zero
    if op == "Mul":
        scale = scale * numbers.ravel()
        if (scale < 0).any() and not zero.any() and np.asarray(narrow.known).min() > -SIGN_BIT:
            signs = np.sign(scale).astype(np.int8).reshape([-1, *[1] * (x.rank - 1 - min(axes, default=0))])
            narrow, scale = _signed(narrow, signs), abs(scale)
    else:
        zero = zero + numbers.ravel().astype(float) / scale * (1 if op == "Sub" else -1)
    if not _is_valid(scale, zero):
        return None
    scale, zero = np.broadcast_arrays(scale, zero.round().astype(np.int64))
    return widened(narrow, Quantization(scale, zero, min(axes, default=0)))


def _signed(levels: Expr, signs: Array) -> Expr:
    return levels.builder.weights(lambda: np.asarray(levels.known) * signs, levels.dtype, levels.shape, levels.label)


def _is_valid(scale: Array, zero: Array) -> bool:
    is_level = (abs(zero - zero.round()) < _ROUNDING) & (zero.round() >= -SIGN_BIT) & (zero.round() < SIGN_BIT)
    return bool((is_level & (scale >= np.finfo(np.float32).tiny) & np.isfinite(scale)).all())


class _Repetition(NamedTuple):
    """A constant that a GATHER repeats along an axis."""

    table: Array
    picks: Array
    axis: int

    @classmethod
    def of(cls, x: Expr) -> "_Repetition | None":
        gather = (x.before("CAST") or x).producer
        if not gather or gather.op != "GATHER":
            return None
        table, picks = (each.known if each else None for each in gather.inputs)
        if table is None or picks is None or picks.ndim != 1 or not picks.size:
            return None
        axis = gather.attrs["axis"] % table.ndim
        if picks.min() < 0 or picks.max() >= table.shape[axis]:
            return None
        return cls(table.astype(np.float32), picks, axis)


def _numbers(constant: Expr, x: Expr) -> Array | None:
    """The elements of an operand of some weights, in as few as broadcast to the same."""
    if constant.shape is None or constant.rank > x.rank:
        return None
    if (repeated := _Repetition.of(constant)) and repeated.table.shape[repeated.axis] == 1:
        return repeated.table if repeated.picks.size == x.size(repeated.axis - constant.rank) else None
    return constant.known


def _by_groups(x: Expr, factor: Expr) -> Expr | None:
    """The product of a matrix of levels, perhaps less zero points, and a scale for each group of its rows.

    A DEQUANTIZE has one axis of scales, so each group of each column is stored as a row.
    """
    levels, offset = x.producer.inputs if x.producer and x.producer.op == "SUB" else (x, None)
    narrow = stored(levels) if levels else None
    if not (narrow and (given := narrow.quantization)) or given.zero.any() or (given.scale != 1).any():
        return None
    parts = [
        _Repetition.of(each) if narrow.rank == 2 and tuple(each.shape or ()) == tuple(narrow.shape or ()) else None
        for each in filter(None, (factor, offset))
    ]
    repeated = [each for each in parts if each and each.axis == 0 and len(each.table) > 1]
    if len(repeated) < len(parts):
        return None
    rows, columns = narrow.static(0), narrow.static(1)
    size = math.gcd(rows, *(at + 1 for each in repeated for at in np.flatnonzero(np.diff(each.picks)).tolist()))
    if size < _LEAST_GROUP:
        return None
    scale, *zeros = (each.table[each.picks[::size]].T.ravel() for each in repeated)
    if not _is_valid(scale, zero := zeros[0] if zeros else np.zeros(scale.shape)):
        return None
    groups = widened(moves.reshape(moves.swapped(narrow), [-1, size]), Quantization(scale, zero.round()))
    b, shape = x.builder, [columns, rows]
    return moves.swapped(b.emit("RESHAPE", [groups, b.constant(shape)], [x.dtype], {})[0].shaped(shape))


def as_float16(filters: Expr, axis: int) -> Expr | None:
    """A layer's weights of bfloat16 in float16, which XNNPACK takes for constant, if that changes next to nothing."""
    if not (narrow := stored(filters)) or narrow.dtype != DType.bfloat16 or 0 in (narrow.shape or ()):
        return None
    exact = np.asarray(narrow.known, np.float32)
    others = tuple(each for each in range(narrow.rank) if each != axis)
    with np.errstate(all="ignore"):
        if not (abs(exact.astype(np.float16) - exact) <= abs(exact).max(others, keepdims=True) * _HALF_LOSS).all():
            return None

    def load() -> Array:
        return np.asarray(narrow.known, np.float32).astype(np.float16)

    return widened(filters.builder.weights(load, DType.float16, narrow.shape, narrow.label))


def pack(operations: Sequence[Operation]) -> None:
    """Store in four bits the weights that fit."""
    for operation in operations:
        if operation.op == "DEQUANTIZE" and (levels := operation.inputs[0]) and fits_four_bits(levels):
            operation.inputs = [replace(levels, dtype=DType.int4, load=partial(_in_pairs, levels))]


def _in_pairs(levels: Expr) -> Array:
    bits = np.asarray(levels.known).ravel().view(np.uint8) & np.uint8(15)
    pairs = bits[::2].copy()
    pairs[: bits.size // 2] |= bits[1::2] << np.uint8(4)
    return pairs
