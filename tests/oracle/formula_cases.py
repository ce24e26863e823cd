"""A row for each op that legalize-ops replaces by a formula: what it must give, and for which dtypes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import tensorflow as tf

from tests.oracle.support import raw_op

HALVES = (tf.float16, tf.bfloat16)
FLOATS = (*HALVES, tf.float32, tf.float64)
INTEGERS = (tf.int32, tf.int64)


def limits(dtype):
    """The precision, the smallest normal number and the largest number."""
    info = ml_dtypes.finfo(dtype.as_numpy_dtype)
    return float(info.eps), float(info.tiny), float(info.max)


def whole_range(dtype, count):
    """Both signs of: every magnitude, a fine grid where functions bend or overflow, and the values beside 1."""
    if dtype in INTEGERS:
        sizes = np.array([1, 2, 3, 7, 8, 1000, dtype.max // 2, dtype.max // 2 + 1, dtype.max - 1, dtype.max])
        return np.array([dtype.min, 0, *sizes, *-sizes], dtype.as_numpy_dtype)
    eps, tiny, largest = limits(dtype)
    steps, overflow = np.geomspace(eps, 1, count // 4), math.log(largest)
    spread = [np.geomspace(tiny, largest / 2, count), 1 + steps, 1 - steps]
    grids = [np.linspace(0, 1, count), np.linspace(1, 12, count), np.linspace(12, overflow + 1, count)]
    marks = [0.25, 0.5, 1.5, 2.5, 4.5, 6, 1e-7, 2.0**27, overflow + 0.5, largest, np.inf, np.nan]
    sizes = np.concatenate([*spread, *grids, marks])
    sizes = sizes[~((sizes > 0) & (sizes < tiny))]  # TensorFlow takes a subnormal number for zero
    with np.errstate(over="ignore"):
        return np.concatenate([sizes, -sizes]).astype(dtype.as_numpy_dtype)


def singles(dtype):
    return [whole_range(dtype, 2000)]


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(*[whole_range(dtype, 16)] * 2)]


def divisions(dtype):
    x, y = pairs(dtype)
    is_defined = (y != 0) & ((x != dtype.min) | (y != -1))
    return [x[is_defined], y[is_defined]]


def bounded(dtype):
    x, y = pairs(dtype)
    bound = np.abs(np.where(np.isnan(y), np.ones_like(y), y))
    return [x, -bound, bound]


def pixels(dtype):
    """Two channels each."""
    return [np.stack(pairs(dtype), -1).reshape(1, 1, -1, 2)]


class Row(NamedTuple):
    exact: Callable[..., Any] | None  # on long doubles; None if TensorFlow's kernel says where the op overflows
    operands: Callable[..., Any] = singles
    dtypes: tuple = FLOATS
    declined: tuple = ()
    build: Callable[..., Any] | None = None  # for an op that has settings
    is_odd: bool = False  # and so keeps the sign of a zero
    roundings: int = 6  # the error allowed in float32 and float64, in units of their precision


def each(function):
    return lambda x: np.vectorize(function)(x.astype(float))


def elu(x, alpha=1):
    return np.where(x < 0, alpha * np.expm1(x), x)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log1p(np.exp(shifted.min(-1, keepdims=True)))


def each_l2_loss(x):
    return tf.stack([tf.nn.l2_loss(x[:, :, index]) for index in range(0, x.shape[2], 499)])


def batch_norm(op):
    scale, offset, mean, variance = np.float32([[0.5, -3], [0, 0], [0, 1], [4, 1e-12]])
    return Row(
        lambda x: (x - mean) * scale / np.sqrt(variance.astype(x.dtype) + np.float32(1e-3)),
        pixels,
        (tf.float32,),
        build=lambda x: raw_op(op, x, scale, offset, mean, variance, epsilon=1e-3, is_training=False)[0],
    )


FORMULAS = {
    "Erf": Row(each(math.erf), declined=(tf.float64,), is_odd=True),
    "Erfc": Row(each(math.erfc), declined=(tf.float64,)),
    "Elu": Row(elu),
    "Selu": Row(lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    "LeakyRelu": Row(lambda x: np.where(x > 0, x, x * np.float32(0.2)), is_odd=True),
    "Relu6": Row(lambda x: np.clip(x, 0, 6)),
    "Softplus": Row(lambda x: np.logaddexp(0, x)),
    "Softsign": Row(lambda x: x / (1 + abs(x)), is_odd=True),
    "ClipByValue": Row(np.clip, bounded),
    "Expm1": Row(np.expm1, is_odd=True),
    "Log1p": Row(np.log1p, is_odd=True),
    "Sinh": Row(np.sinh, is_odd=True),
    "Cosh": Row(np.cosh),
    "Asinh": Row(np.arcsinh, is_odd=True),
    "Acosh": Row(np.arccosh),
    "Atanh": Row(np.arctanh, is_odd=True),
    "Tan": Row(np.tan, is_odd=True),
    "Atan": Row(np.arctan, is_odd=True),
    "Asin": Row(np.arcsin, is_odd=True),
    "Acos": Row(np.arccos),
    "Reciprocal": Row(np.reciprocal),
    "Inv": Row(np.reciprocal),
    "Rsqrt": Row(lambda x: 1 / np.sqrt(x)),
    "Square": Row(np.square),
    "SquaredDifference": Row(lambda x, y: (x - y) ** 2, pairs),
    "Rint": Row(np.rint),
    "MulNoNan": Row(lambda x, y: np.where(y == 0, 0, x * y), pairs),
    "DivNoNan": Row(lambda x, y: np.where(y == 0, 0, x / y), pairs),
    "Xdivy": Row(lambda x, y: np.where(x == 0, 0, x / y), pairs),
    "Xlogy": Row(lambda x, y: np.where(x == 0, 0, x * np.log(y)), pairs),
    "Xlog1py": Row(lambda x, y: np.where(x == 0, 0, x * np.log1p(y)), pairs),
    "IsNan": Row(np.isnan),
    "IsInf": Row(np.isinf),
    "IsFinite": Row(np.isfinite),
    "FloorDiv": Row(np.floor_divide, divisions, INTEGERS),
    "FloorMod": Row(np.mod, divisions, INTEGERS),
    "EuclideanNorm": Row(None, pixels, build=lambda x: tf.math.reduce_euclidean_norm(x, -1)),
    "L2Loss": Row(None, pixels, build=each_l2_loss),
    "LogSoftmax": Row(log_softmax, pixels, roundings=400),  # Exp magnifies the rounding of a difference
    "LRN": Row(None, pixels, (*HALVES, tf.float32), build=lambda x: tf.nn.lrn(x, 1, 2, 0.5, 0.75), roundings=50),
    **{op: batch_norm(op) for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")},
}
