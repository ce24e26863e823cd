"""Elementwise ops of two operands: arithmetic, comparison, logic and bits."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.dtypes import FLOATS, HALVES, DType
from graphxform.dialect.kernels import symbolic
from graphxform.dialect.kernels.operands import (
    ALL,
    BOOL,
    INDICES,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    WIDE_FLOATS,
    broadcast_shape,
    dtype_of,
    flushed,
    is_partial,
    normal,
    require,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel


class _Binary(NamedTuple):
    function: Callable[[Array, Array], Any]
    dtypes: frozenset[DType]
    partly: symbolic.Combine | None = None


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def _check_division(x: Array, y: Array) -> None:
    if _is_integer(x):
        require(y.all())
    if x.dtype.kind == "i":  # the one quotient that overflows
        require(not ((x == np.iinfo(x.dtype).min) & (y == -1)).any())


def _truncate_mod(x: Array, y: Array) -> Any:
    _check_division(x, y)
    return np.fmod(x, y)


def _floor_mod(x: Array, y: Array) -> Any:
    rest = _truncate_mod(x, y)
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _truncate_div(x: Array, y: Array) -> Any:
    return (x - _truncate_mod(x, y)) // y if _is_integer(x) else np.trunc(x / y)


def _floor_div(x: Array, y: Array) -> Any:
    _check_division(x, y)
    # numpy floors the exact quotient of floats, and TensorFlow the rounded one: 1 // 0.1 is 9 or 10.
    return x // y if _is_integer(x) else np.floor(flushed(np.asarray(x / y)))


def _div(x: Array, y: Array) -> Any:
    return _truncate_div(x, y) if _is_integer(x) else x / y


def _unless_zero(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    return lambda x, y: np.where(y == 0, np.zeros((), x.dtype), function(x, y))


def _power(x: Array, y: Array) -> Any:
    if _is_integer(x):
        require((y >= 0).all())
        return np.power(x, y)
    # For a lone exponent of 0.5 numpy takes the square root, which differs at these two.
    return np.power(np.where((y == 0.5) & ((x == 0) | (x == -np.inf)), np.abs(x), x), y)


def _shift(function: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda x, y: function(x, np.clip(y, 0, 8 * x.itemsize - 1).astype(x.dtype))


_STRING = frozenset({DType.string})
_ADDABLE = NUMBERS - {DType.uint16, DType.uint32, DType.uint64}

_BINARY = {
    "Add": _Binary(np.add, _ADDABLE, symbolic.add),
    "AddV2": _Binary(np.add, NUMBERS, symbolic.add),
    "Sub": _Binary(np.subtract, NUMBERS, symbolic.subtract),
    "Mul": _Binary(np.multiply, REALS, symbolic.multiply),
    "MulNoNan": _Binary(_unless_zero(np.multiply), FLOATS),
    "Div": _Binary(_div, REALS),
    "RealDiv": _Binary(np.divide, FLOATS),
    "DivNoNan": _Binary(_unless_zero(np.divide), FLOATS),
    "FloorDiv": _Binary(_floor_div, REALS, symbolic.floor_divide),
    "TruncateDiv": _Binary(_truncate_div, REALS),
    "FloorMod": _Binary(_floor_mod, REALS, symbolic.floor_modulo),
    "Mod": _Binary(_truncate_mod, INDICES | WIDE_FLOATS),
    "TruncateMod": _Binary(_truncate_mod, INDICES | WIDE_FLOATS),
    "Pow": _Binary(_power, SIGNED | FLOATS),
    "Maximum": _Binary(np.maximum, REALS, symbolic.maximum),
    "Minimum": _Binary(np.minimum, REALS, symbolic.minimum),
    "SquaredDifference": _Binary(lambda x, y: np.square(x - y), INDICES | FLOATS),
    "Atan2": _Binary(np.arctan2, FLOATS),
    "Equal": _Binary(np.equal, NUMBERS | BOOL | _STRING, symbolic.equal),
    "NotEqual": _Binary(np.not_equal, NUMBERS | BOOL | _STRING, symbolic.not_equal),
    "Less": _Binary(np.less, REALS, symbolic.less),
    "LessEqual": _Binary(np.less_equal, REALS, symbolic.less_equal),
    "Greater": _Binary(np.greater, REALS, lambda x, y: symbolic.less(y, x)),
    "GreaterEqual": _Binary(np.greater_equal, REALS, lambda x, y: symbolic.less_equal(y, x)),
    "LogicalAnd": _Binary(np.logical_and, BOOL),
    "LogicalOr": _Binary(np.logical_or, BOOL),
    "BitwiseAnd": _Binary(np.bitwise_and, INTEGERS),
    "BitwiseOr": _Binary(np.bitwise_or, INTEGERS),
    "BitwiseXor": _Binary(np.bitwise_xor, INTEGERS),
    "LeftShift": _Binary(_shift(np.left_shift), INTEGERS),
    "RightShift": _Binary(_shift(np.right_shift), INTEGERS),
}
_NOT_ALWAYS_FLUSHING = frozenset("FloorMod Mod TruncateMod Pow Maximum Minimum Atan2".split())


@kernel(" ".join(name for name, entry in _BINARY.items() if entry.partly), partial=ALL)
@kernel(" ".join(name for name, entry in _BINARY.items() if not entry.partly))
def _binary(op: Operation, x: Array, y: Array) -> Array:
    return _apply(op, _BINARY[op.name], x, y)


def _apply(op: Operation, entry: _Binary, x: Array, y: Array) -> Array:
    require(dtype_of(op) in entry.dtypes and x.dtype == y.dtype)
    broadcast_shape(op, x.shape, y.shape)
    if entry.partly and is_partial(op, x):
        return symbolic.combined(entry.partly, dtype_of(op), x, y)
    read = normal if op.name in _NOT_ALWAYS_FLUSHING else flushed
    return flushed(np.asarray(entry.function(read(x), read(y))))


@kernel("AddN", partial=ALL)
def _add_n(op: Operation, *terms: Array) -> Array:
    require(len({term.shape for term in terms}) == 1)
    require(len(terms) <= 2 or dtype_of(op) not in HALVES)  # with so few bits, the order of the sum shows
    return reduce(lambda x, y: _apply(op, _BINARY["AddV2"], x, y), terms)


@kernel("BiasAdd BiasAddV1")
def _bias_add(op: Operation, x: Array, bias: Array) -> Array:
    require(x.ndim >= 2)
    axis = channel_axis(op.attr("data_format")) % x.ndim
    require(bias.shape == (x.shape[axis],))
    return _apply(op, _BINARY["AddV2"], x, bias.reshape(bias.size, *[1] * (x.ndim - 1 - axis)))
