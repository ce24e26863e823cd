"""Elementwise ops of one operand, activations included."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphxform.dialect.dtypes import COMPLEX, FLOATS, HALVES, DType
from graphxform.dialect.kernels.operands import (
    BOOL,
    INDICES,
    INTEGERS,
    REALS,
    SIGNED,
    WIDE_FLOATS,
    dtype_of,
    flushed,
    normal,
    require,
)
from graphxform.dialect.operation import Array, Operation
from graphxform.dialect.semantics import kernel

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


# Functions that TensorFlow computes in several steps, rounding after each, take only the wide floats.
_UNARY: dict[str, tuple[Callable[[Array], Any], frozenset[DType]]] = {
    "Neg": (np.negative, SIGNED | FLOATS | COMPLEX),
    "Abs": (np.abs, SIGNED | FLOATS),
    "Sign": (np.sign, SIGNED | FLOATS),
    "Square": (np.square, REALS),
    "Sqrt": (np.sqrt, FLOATS),
    "Rsqrt": (lambda x: np.reciprocal(np.sqrt(x)), FLOATS),
    "Reciprocal": (np.reciprocal, FLOATS),
    "Inv": (np.reciprocal, FLOATS),
    "Exp": (np.exp, FLOATS),
    "Expm1": (np.expm1, FLOATS),
    "Log": (np.log, FLOATS),
    "Log1p": (np.log1p, FLOATS),
    "Floor": (np.floor, FLOATS),
    "Ceil": (np.ceil, FLOATS),
    "Rint": (np.rint, WIDE_FLOATS),
    "Round": (lambda x: x if x.dtype.kind == "i" else np.rint(x), INDICES | FLOATS),
    "Sin": (np.sin, FLOATS),
    "Cos": (np.cos, FLOATS),
    "Tan": (np.tan, FLOATS),
    "Asin": (np.arcsin, FLOATS),
    "Acos": (np.arccos, FLOATS),
    "Atan": (np.arctan, FLOATS),
    "Sinh": (np.sinh, FLOATS),
    "Cosh": (np.cosh, FLOATS),
    "Tanh": (np.tanh, FLOATS),
    "Asinh": (np.arcsinh, FLOATS),
    "Acosh": (np.arccosh, FLOATS),
    "Atanh": (np.arctanh, FLOATS),
    "Sigmoid": (_sigmoid, WIDE_FLOATS),
    "Relu": (lambda x: np.maximum(x, x.dtype.type(0)), REALS),
    "Relu6": (lambda x: np.clip(x, x.dtype.type(0), x.dtype.type(6)), REALS),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), WIDE_FLOATS),
    "Selu": (lambda x: _SELU_SCALE * np.where(x < 0, _SELU_ALPHA * np.expm1(x), x), WIDE_FLOATS),
    "Softplus": (lambda x: np.logaddexp(x, x.dtype.type(0)), WIDE_FLOATS),
    "Softsign": (lambda x: x / (np.abs(x) + x.dtype.type(1)), WIDE_FLOATS),
    "IsNan": (np.isnan, FLOATS),
    "IsInf": (np.isinf, FLOATS),
    "IsFinite": (np.isfinite, FLOATS),
    "LogicalNot": (np.logical_not, BOOL),
    "Invert": (np.invert, INTEGERS),
}
_ON_BITS = frozenset({"Neg", "Abs"})
_ALWAYS_FLUSHING = frozenset({"Square", "Sqrt", "Rsqrt"})


@kernel(" ".join(_UNARY))
def _unary(op: Operation, x: Array) -> Array:
    function, dtypes = _UNARY[op.name]
    require(dtype_of(op) in dtypes)
    op.reserve(x.shape)
    if op.name in _ON_BITS:
        return np.asarray(function(x))
    x = flushed(x) if op.name in _ALWAYS_FLUSHING else normal(x)
    return flushed(np.asarray(function(x.astype(np.float32) if dtype_of(op) in HALVES else x)))


@kernel("LeakyRelu")
def _leaky_relu(op: Operation, x: Array) -> Array:
    require(dtype_of(op) in FLOATS)
    op.reserve(x.shape)
    x = normal(x)
    return flushed(np.where(x > 0, x, x * x.dtype.type(op.attr("alpha"))))
