"""Elementwise arithmetic, comparisons and logic."""

import math

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.kernels.operands import UNSIGNED
from graphxform.export.onnx import moves
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr, Unsupported
from graphxform.export.onnx.registry import translates
from graphxform.ir.node import Node

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atanh Cos Cosh Exp Log Neg Sin Sinh Sqrt Tan Add Sub Mul Less Greater"
_RENAMED = {
    **{op: op for op in _SAME_NAME.split()},
    "AddV2": "Add",
    "Maximum": "Max",
    "Minimum": "Min",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "LogicalNot": "Not",
    "IsNan": "IsNaN",
    "IsInf": "IsInf",
}
_ROUNDING = {"Ceil": "Ceil", "Floor": "Floor", "Round": "Round", "Rint": "Round"}
_STEEP = 1e30  # a slope whose angle is a right one in float64
_ERF_RADIUS, _ERF_TERMS = 2, 64  # within which the series is taken, and the terms that either way needs there
_ERFC_END = 28  # beyond this, erfc is zero in float64


@translates(_RENAMED)
def renamed(node: Node, b: Builder, *inputs: Expr) -> Expr:
    if inputs[0].dtype == DType.string:
        raise Unsupported("of string")
    return b.op(_RENAMED[node.op], *inputs)


@translates(_ROUNDING)
def rounding(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply(_ROUNDING[node.op]) if x.dtype in FLOATS else x


@translates("Cast", takes_halves=True)
def cast(node: Node, b: Builder, x: Expr) -> Expr:
    if node.attrs.get("Truncate") and x.dtype in FLOATS and node.outputs[0].dtype in FLOATS:
        raise Unsupported("with Truncate")
    return x


@translates("AddN AccumulateNV2")
def add_all(node: Node, b: Builder, *inputs: Expr) -> Expr:
    return sum(inputs[1:], inputs[0])


@translates("BiasAdd BiasAddV1")
def bias_add(node: Node, b: Builder, x: Expr, bias: Expr) -> Expr:
    is_last = node.attrs.get("data_format") != "NCHW"
    base = x.view.base if x.view else x
    convolution = base.producer
    if convolution and convolution.op in ("Conv", "ConvTranspose") and len(convolution.inputs) == 2 and bias.load:
        on_channels = moves.behind(x, [-1 if is_last else 1])[1] == [1]
        if on_channels and node.inputs[0].node.op.startswith(("Conv", "Depthwise")) and node.inputs[0].only_use:
            biased = b.op(convolution.op, *convolution.inputs, bias, **convolution.attrs).shaped(base.shape)
            return moves.viewed(biased, x.view.order if x.view else None)
    return x + (bias if is_last else moves.unsqueeze(bias, range(1, x.rank - 1)))


@translates("Equal NotEqual")
def equality(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    if not node.attrs.get("incompatible_shape_error", True) and None in (
        x.shape,
        y.shape,
        b.facts.shape(node.outputs[0]),
    ):
        raise Unsupported("for shapes that may not fit each other", needs_shape=True)
    if x.dtype == DType.string:
        b.require(19)
        [same] = b.emit("Equal", [x, y], [DType.bool_], {})
    else:
        same = x.equals(y)
    return same if node.op == "Equal" else ~same


@translates("Select SelectV2")
def select(node: Node, b: Builder, condition: Expr, x: Expr, y: Expr) -> Expr:
    if node.op == "Select" and condition.rank == 1:  # it picks rows
        condition = moves.unsqueeze(condition, range(1, x.rank))
    return condition.choose(x, y)


@translates("Square")
def square(node: Node, b: Builder, x: Expr) -> Expr:
    return x * x


@translates("SquaredDifference")
def squared_difference(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    return square(node, b, x - y)


@translates("Reciprocal Inv")
def reciprocal(node: Node, b: Builder, x: Expr) -> Expr:
    return 1 / x


@translates("Rsqrt")
def rsqrt(node: Node, b: Builder, x: Expr) -> Expr:
    return 1 / x.apply("Sqrt")


@translates("Sign")
def sign(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply("IsNaN").choose(x, x.apply("Sign")) if x.dtype in FLOATS else x.apply("Sign")


@translates("IsFinite")
def is_finite(node: Node, b: Builder, x: Expr) -> Expr:
    return abs(x) < math.inf


@translates("ClipByValue")
def clip(node: Node, b: Builder, x: Expr, low: Expr, high: Expr) -> Expr:
    return x.at_most(high).at_least(low)


@translates("Div RealDiv")
def divide(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    """The lowest integer over -1 wraps around in TensorFlow, and would kill onnxruntime's process."""
    if not _may_overflow(y):
        return x / y
    is_negation = y.equals(-1)
    return is_negation.choose(-x, x) / is_negation.choose(1, y)


def _may_overflow(divisor: Expr) -> bool:
    return divisor.dtype in (DType.int32, DType.int64) and ((known := divisor.known) is None or -1 in known)


def _quotient(node: Node, x: Expr, y: Expr) -> Expr:
    """That of halves is rounded to a half first, which may reach the next whole number."""
    return divide(node, x.builder, x, y).to(node.outputs[0].dtype).to(x.dtype)


@translates("TruncateDiv")
def truncate_div(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    quotient = _quotient(node, x, y)
    return (quotient < 0).choose(quotient.apply("Ceil"), quotient.apply("Floor")) if x.dtype in FLOATS else quotient


@translates("Mod TruncateMod")
def truncate_mod(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    # onnxruntime's fmod takes integers through doubles.
    return x.apply("Mod", y, fmod=1) if x.dtype in FLOATS else x - divide(node, b, x, y) * y


@translates("FloorDiv")
def floor_div(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    quotient = _quotient(node, x, y)
    if x.dtype in FLOATS:
        return quotient.apply("Floor")
    return quotient if x.dtype in UNSIGNED else quotient - _was_rounded_up(x - quotient * y, y).to(x.dtype)


@translates("FloorMod")
def floor_mod(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    if x.dtype not in FLOATS:
        return x % (y.equals(-1).choose(1, y) if _may_overflow(y) else y)
    rest = x.apply("Mod", y, fmod=1)
    return _was_rounded_up(rest, y).choose(rest + y, rest)


def _was_rounded_up(rest: Expr, divisor: Expr) -> Expr:
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


@translates("DivNoNan")
def div_no_nan(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    return y.equals(0).choose(0, x / y)


@translates("MulNoNan")
def mul_no_nan(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    return y.equals(0).choose(0, x * y)


@translates("Xdivy Xlogy")
def unless_zero(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    return x.equals(0).choose(0, x / y if node.op == "Xdivy" else x * y.apply("Log"))


@translates("Pow")
def power(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    """onnxruntime raises integers through doubles, so those are squared and multiplied, bit by bit."""
    if x.dtype in FLOATS:
        return x.apply("Pow", y)
    largest = np.iinfo(numpy_dtype(y.dtype)).max if y.known is None else y.known.max(initial=1)
    result = b.constant(1, x.dtype)
    for _ in range(int(largest).bit_length()):
        result = (y % 2).equals(0).choose(result, result * x)
        x, y = x * x, y / 2
    return result


@translates("Atan")
def atan(node: Node, b: Builder, x: Expr) -> Expr:
    """onnxruntime has it for float32 only. What that leaves of the angle is so small that it equals its tangent."""
    if x.dtype != DType.float64:
        return x.apply("Atan")
    x = x.at_most(_STEEP).at_least(-_STEEP)
    rough = x.to(DType.float32).apply("Atan").to(x.dtype)
    sine, cosine = rough.apply("Sin"), rough.apply("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


@translates("Erf Erfc")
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


@translates("Atan2")
def atan2(node: Node, b: Builder, y: Expr, x: Expr) -> Expr:
    def is_negative(value: Expr) -> Expr:
        return (value < 0) | (1 / value < 0)  # also for -0

    diagonal = abs(x).equals(abs(y))  # where both may be zero or infinite
    ratio = diagonal.choose((~x.equals(0)).to(x.dtype), abs(y / x))
    angle = atan(node, b, ratio)
    angle = is_negative(x).choose(math.pi - angle, angle)
    return angle * (1 - is_negative(y).to(x.dtype) * 2)


@translates("BitwiseAnd BitwiseOr BitwiseXor")
def bitwise(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    b.require(18)
    return x.apply(node.op, y)


@translates("Invert")
def invert(node: Node, b: Builder, x: Expr) -> Expr:
    return b.constant(~np.zeros((), numpy_dtype(x.dtype)), x.dtype) - x


@translates("LeftShift RightShift")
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
