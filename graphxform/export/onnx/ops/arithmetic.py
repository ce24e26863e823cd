"""Special functions and shifts."""

import math

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.dialect.kernels.operands import UNSIGNED
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.registry import ONNX
from graphxform.ir.node import Node

_STEEP = 1e30  # a slope whose angle is a right one in float64
_ERF_RADIUS, _ERF_TERMS = 2, 64  # within which the series is taken, and the terms that either way needs there
_ERFC_END = 28  # beyond this, erfc is zero in float64


@ONNX.translates("Atan")
def atan(node: Node, b: Builder, x: Expr) -> Expr:
    """onnxruntime has it for float32 only. What that leaves of the angle is so small that it equals its tangent."""
    if x.dtype != DType.float64:
        return x.apply("Atan")
    x = x.at_most(_STEEP).at_least(-_STEEP)
    rough = x.to(DType.float32).apply("Atan").to(x.dtype)
    sine, cosine = rough.apply("Sin"), rough.apply("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


@ONNX.translates("Erf Erfc")
def error_function(node: Node, b: Builder, x: Expr) -> Expr:
    """For float64, a series gives erf near zero, and a continued fraction gives erfc elsewhere."""
    if x.dtype != DType.float64:
        if node.op == "Erfc":
            raise Unsupported("")  # a pattern has a shorter formula
        return x.apply("Erf")
    size = abs(x).at_most(_ERFC_END)
    near, far = size.at_most(_ERF_RADIUS), size.at_least(_ERF_RADIUS)
    ratio = near * near * 2

    def step(iteration: Expr, series: Expr, fraction: Expr) -> tuple[None, list[Expr], list[Expr]]:
        term = (_ERF_TERMS - iteration).to(x.dtype)
        return None, [series * ratio / (term * 2 + 1) + 1, far + term * 0.5 / fraction], []

    series, fraction = b.loop(_ERF_TERMS, None, [near, far], step)
    bell, is_near = (-size * size).apply("Exp") / math.sqrt(math.pi), size < _ERF_RADIUS
    erf, erfc = bell * near * series * 2, bell / fraction
    if node.op == "Erf":
        return is_near.choose(erf, 1 - erfc) * x.apply("Sign")
    tail = is_near.choose(1 - erf, erfc)
    return (x < 0).choose(2 - tail, tail)


@ONNX.translates("Atan2")
def atan2(node: Node, b: Builder, y: Expr, x: Expr) -> Expr:
    def is_negative(value: Expr) -> Expr:
        return (value < 0) | (1 / value < 0)  # also for -0

    diagonal = abs(x).equals(abs(y))  # where both may be zero or infinite
    ratio = diagonal.choose((~x.equals(0)).to(x.dtype), abs(y / x))
    angle = atan(node, b, ratio)
    angle = is_negative(x).choose(math.pi - angle, angle)
    return angle * (1 - is_negative(y).to(x.dtype) * 2)


@ONNX.translates("LeftShift RightShift")
def shift(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    """ONNX shifts only unsigned integers. A negative one is shifted right as its complement."""
    amount = y.at_least(0).at_most(8 * numpy_dtype(x.dtype).itemsize - 1).to(DType.uint64)

    def shifted(value: Expr) -> Expr:
        return (
            value.to(DType.uint64)
            .apply("BitShift", amount, direction=node.op.removesuffix("Shift").upper())
            .to(x.dtype)
        )

    if node.op == "LeftShift" or x.dtype in UNSIGNED:
        return shifted(x)
    return (x < 0).choose(-1 - shifted(-1 - x), shifted(x))
