"""Elementwise arithmetic, comparisons and logic."""

import math

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import FLOATS, INDEX_DTYPES, DType
from graphxform.dialect.kernels.operands import UNSIGNED
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.registry import translates
from graphxform.ir.node import Node

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atanh Cos Cosh Exp IsInf Log Neg Sin Sinh Sqrt Tan
    Add Sub Mul Less Greater BitwiseAnd BitwiseOr BitwiseXor"""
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
}
_ROUNDING = {"Ceil": "Ceil", "Floor": "Floor", "Round": "Round", "Rint": "Round"}


@translates(_RENAMED)
def renamed(node: Node, b: Builder, *inputs: Expr) -> Expr:
    if inputs[0].dtype == DType.string:
        raise Unsupported("of string")
    return b.op(_RENAMED[node.op], *inputs)


@translates(_ROUNDING)
def rounding(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply(_ROUNDING[node.op]) if x.dtype in FLOATS else x


def round_half_up(x: Expr) -> Expr:
    """Round to the nearest whole number, and a half upwards."""
    floor = x.apply("Floor")
    return floor + (x - floor >= 0.5).to(x.dtype)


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
    return x + (moves.unsqueeze(bias, range(1, x.rank - 1)) if node.attrs.get("data_format") == "NCHW" else bias)


@translates("Equal NotEqual")
def equality(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    if not node.attrs.get("incompatible_shape_error", True):
        proved = b.facts.shape(node.outputs[0])
        if None in (x.shape, y.shape, proved):
            raise Unsupported("for shapes that may not fit each other", needs_shape=True)
        if proved == () and (x.rank or y.rank):  # the shapes do not broadcast, which makes the tensors unequal
            return b.constant(node.op == "NotEqual", DType.bool_)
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
    """The lowest integer over -1 wraps around in TensorFlow, and would kill a runtime's process."""
    if not _may_overflow(y):
        return x / y
    is_negation = y.equals(-1)
    return is_negation.choose(-x, x) / is_negation.choose(1, y)


def _may_overflow(divisor: Expr) -> bool:
    return divisor.dtype in INDEX_DTYPES and ((known := divisor.known) is None or -1 in known)


def _quotient(node: Node, x: Expr, y: Expr) -> Expr:
    """That of halves is rounded to a half first, which may reach the next whole number."""
    return divide(node, x.builder, x, y).to(node.outputs[0].dtype).to(x.dtype)


@translates("TruncateDiv")
def truncate_div(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    quotient = _quotient(node, x, y)
    return (quotient < 0).choose(quotient.apply("Ceil"), quotient.apply("Floor")) if x.dtype in FLOATS else quotient


@translates("Mod TruncateMod")
def truncate_mod(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    """onnxruntime's fmod takes integers through doubles."""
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
    """Runtimes raise integers through doubles, so those are squared and multiplied, bit by bit."""
    if x.dtype in FLOATS:
        return x.apply("Pow", y)
    largest = np.iinfo(numpy_dtype(y.dtype)).max if y.known is None else y.known.max(initial=1)
    result = b.constant(1, x.dtype)
    for _ in range(int(largest).bit_length()):
        result = (y % 2).equals(0).choose(result, result * x)
        x, y = x * x, y / 2
    return result


@translates("Invert")
def invert(node: Node, b: Builder, x: Expr) -> Expr:
    return b.constant(~np.zeros((), numpy_dtype(x.dtype)), x.dtype) - x
