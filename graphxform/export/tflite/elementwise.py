"""The elementwise ops in TensorFlow Lite."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported, broadcast
from graphxform.export.tflite import weights

BUILTIN_OF = {
    **{op: op.upper() for op in "Abs Add Cast Ceil Cos Div Elu Equal Exp Floor Greater Less Log".split()},
    **{op: op.upper() for op in "Mul Neg Pow Relu Round Sin Sqrt Sub Tanh".split()},
    "And": "LOGICAL_AND",
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), "BITWISE_XOR"),
    "Clip": "RELU6",  # which is all that it is used for
    "GreaterOrEqual": "GREATER_EQUAL",
    "IsInf": "SQRT",  # for its dtypes
    "IsNaN": "SQRT",
    "LeakyRelu": "LEAKY_RELU",
    "LessOrEqual": "LESS_EQUAL",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Mod": "FLOOR_MOD",
    "Not": "LOGICAL_NOT",
    "Or": "LOGICAL_OR",
    "Sigmoid": "LOGISTIC",
    "Sign": "LESS",
    "Where": "SELECT_V2",
    "Xor": "NOT_EQUAL",
}
# The highest rank at which an op broadcasts. Above it, a kernel aborts the process.
_RANKS = dict.fromkeys("ADD DIV MAXIMUM MINIMUM MUL SUB".split(), 5)
_USUAL_RANK = 4
# XNNPACK's kernels for these are far off for large numbers. It leaves alone what has a higher rank than its own.
_APPROXIMATED, XNNPACK_RANK = frozenset({"Cos", "Log", "Sin"}), 6
_REFINEMENTS = 3  # each gives 22 more bits of a quotient
_LARGEST_STEP = 2.0**63 - 2.0**39  # the last float32 that fits int64


def add(op: str, operands: Sequence[Expr], dtype: DType, attrs: dict[str, Any]) -> Expr:
    """Add an op of `export/elementwise.py`."""
    x = operands[0]
    if op not in BUILTIN_OF:
        raise Unsupported("")
    if op == "Cast" and x.load and dtype == DType.float32:
        return weights.widened(x)
    if op in ("Add", "Sub", "Mul") and (narrow := weights.combined(op, *operands)):
        return narrow
    if op == "Div" and dtype == DType.int64:
        return _long_quotient(*operands)
    if op == "Mod" and attrs:
        rest = abs(x) % abs(operands[1])
        return (x < 0).choose(-rest, rest)
    if op == "IsNaN":
        return builtin("NOT_EQUAL", x, x, dtype=dtype)
    if op == "IsInf":
        return abs(x).equals(math.inf)
    if op == "Abs" and dtype != DType.float32:
        return x.at_least(-x)
    if op in _APPROXIMATED:
        unusual = moves.reshape(x, [*[1] * XNNPACK_RANK, -1])
        return moves.reshape(builtin(BUILTIN_OF[op], unusual, dtype=dtype), moves.shape_of(x))
    if op in ("BitwiseAnd", "BitwiseOr"):
        return _and_or(op, *operands)
    if op == "Sign":
        return (x > 0).to(dtype) - (x < 0).to(dtype)
    if op == "Clip":  # whose bounds are RELU6's own
        operands = [x]
    return builtin(BUILTIN_OF[op], *operands, dtype=dtype, **attrs)


def builtin(op: str, *operands: Expr, dtype: DType, **options: Any) -> Expr:
    """Add a built-in op whose operands broadcast. They have a dtype that it takes."""
    b, shape = operands[0].builder, broadcast([each.shape for each in operands])
    if len(set(operands)) > 1 and (shape is None or len(shape) > _RANKS.get(op, _USUAL_RANK)):
        sizes = _common_shape(b, operands)
        flat = [moves.flatten(moves.expand(each, sizes)) if each.shape != () else each for each in operands]
        return moves.reshape(builtin(op, *flat, dtype=dtype, **options), sizes).shaped(shape)
    return b.emit(op, operands, [dtype], options)[0].shaped(shape)


def broadcast_together(operands: Sequence[Expr]) -> list[Expr]:
    """Operands in their common shape."""
    shapes = {None if each.shape is None else tuple(each.shape) for each in operands}
    if len(shapes) == 1 and None not in (shapes.pop() or ()) and operands[0].shape is not None:
        return list(operands)
    sizes = _common_shape(operands[0].builder, operands)
    return [moves.expand(each, sizes) for each in operands]


def _common_shape(b: Builder, operands: Sequence[Expr]) -> Expr:
    shape = broadcast([each.shape for each in operands])
    if shape is not None and all(isinstance(size, int) for size in shape):
        return b.constant(shape)
    shapes = [moves.shape_of(each) for each in operands if each.shape != ()]
    length = None if shape is None else len(shape)
    return reduce(lambda one, other: one.apply("BROADCAST_ARGS", other).shaped([length]), shapes)


def _and_or(op: str, x: Expr, y: Expr) -> Expr:
    """Of the bitwise ops there is only Xor. But `x + y` is `(x ^ y) + 2 * (x & y)`, here in halves."""

    def half(value: Expr) -> Expr:
        return builtin("FLOOR_DIV", value, value.builder.constant(2, value.dtype), dtype=value.dtype)

    either = x.apply("BitwiseXor", y)
    both = half(x) + half(y) + (x % 2) * (y % 2) - half(either)
    return both if op == "BitwiseAnd" else both + either


def _long_quotient(x: Expr, y: Expr) -> Expr:
    """DIV has no kernel for int64. Less the remainder the quotient is whole, and floats close in on it."""
    rest = x % y
    left = x - (~rest.equals(0) & ((x < 0) ^ (y < 0))).choose(rest - y, rest)
    steps = []
    for _ in range(_REFINEMENTS):
        ratio = (left.to(DType.float32) / y.to(DType.float32)).apply("Round")
        steps.append(ratio.at_most(_LARGEST_STEP).at_least(-_LARGEST_STEP).to(DType.int64))
        left = left - steps[-1] * y
    return sum(steps[1:], steps[0])
