"""Arithmetic on integers that are only partly known.

An element is an int; the name of a dimension, which is never negative; or None, which may be any number.
"""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.kernels.operands import require
from graphxform.dialect.operation import Array
from graphxform.dialect.types import Dim

Combine = Callable[[Dim, Dim], Dim]


def add(x: Dim, y: Dim) -> Dim:
    """The sum."""
    if isinstance(x, int) and isinstance(y, int):
        return x + y
    return x if y == 0 else y if x == 0 else None


def subtract(x: Dim, y: Dim) -> Dim:
    """The difference."""
    if isinstance(x, int) and isinstance(y, int):
        return x - y
    return x if y == 0 else 0 if x is not None and x == y else None


def multiply(x: Dim, y: Dim) -> Dim:
    """The product."""
    if isinstance(x, int) and isinstance(y, int):
        return x * y
    return 0 if 0 in (x, y) else x if y == 1 else y if x == 1 else None


def floor_divide(x: Dim, y: Dim) -> Dim:
    """The quotient, rounded down. Nothing is said of a division that may fail, such as `batch // batch`."""
    require(y != 0)
    if isinstance(x, int) and isinstance(y, int):
        return x // y
    return x if y == 1 else None


def floor_modulo(x: Dim, y: Dim) -> Dim:
    """The remainder, with the sign of the divisor."""
    require(y != 0)
    if isinstance(x, int) and isinstance(y, int):
        return x % y
    return 0 if y == 1 else None


def maximum(x: Dim, y: Dim) -> Dim:
    """The larger one."""
    return y if _at_most(x, y) else x if _at_most(y, x) else None


def minimum(x: Dim, y: Dim) -> Dim:
    """The smaller one."""
    return x if _at_most(x, y) else y if _at_most(y, x) else None


def less(x: Dim, y: Dim) -> Dim:
    """Whether the first is smaller."""
    if isinstance(x, int) and _at_most(x + 1, y):
        return True
    return False if _at_most(y, x) else None


def less_equal(x: Dim, y: Dim) -> Dim:
    """Whether the first is no larger."""
    return _negated(less(y, x))


def equal(x: Dim, y: Dim) -> Dim:
    """Whether the two are equal."""
    return False if less(x, y) or less(y, x) else True if x is not None and x == y else None


def not_equal(x: Dim, y: Dim) -> Dim:
    """Whether the two differ."""
    return _negated(equal(x, y))


def _negated(truth: Dim) -> Dim:
    return None if truth is None else not truth


def _at_most(x: Dim, y: Dim) -> bool:
    """Whether `x <= y` is certain."""
    if isinstance(x, int):
        return x <= y if isinstance(y, int) else y is not None and x <= 0
    return x is not None and x == y


def wrapped(item: Dim, dtype: DType) -> Dim:
    """An element as int32 or int64 holds it. A dimension is taken to fit either."""
    half = 2**31 if dtype == DType.int32 else 2**63
    return (item + half) % (2 * half) - half if isinstance(item, int) else item


def combined(combine: Combine, dtype: DType, x: Array, y: Array) -> Array:
    """Two arrays combined element by element, with broadcasting."""
    x, y = np.broadcast_arrays(x, y)
    return np.array([wrapped(item, dtype) for item in map(combine, x.flat, y.flat)], object).reshape(x.shape)


def reduced(combine: Combine, neutral: int, dtype: DType, x: Array, axes: tuple[int, ...]) -> Array:
    """The elements of an array combined along some axes, as a vector."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    count, length = (math.prod(x.shape[axis] for axis in group) for group in (kept, axes))
    rows = x.transpose([*kept, *axes]).reshape(count, length).tolist()
    return np.array([wrapped(reduce(combine, row) if row else neutral, dtype) for row in rows], object)
