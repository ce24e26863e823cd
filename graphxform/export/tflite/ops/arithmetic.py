"""The arithmetic that TensorFlow Lite has its own op for."""

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops import arithmetic, reductions
from graphxform.export.reducing import reduce
from graphxform.export.registry import TFLITE
from graphxform.export.tflite import elementwise
from graphxform.ir.node import Node

_BUILTINS = {"Atan2": "ATAN2", "Square": "SQUARE", "SquaredDifference": "SQUARED_DIFFERENCE"}


@TFLITE.translates(_BUILTINS)
def own_op(node: Node, b: Builder, *inputs: Expr) -> Expr:
    if inputs[0].dtype != DType.float32 and node.op.startswith("Square"):
        return arithmetic.square(node, b, inputs[0] if node.op == "Square" else inputs[0] - inputs[1])
    op, (operands, order) = _BUILTINS[node.op], b.unviewed(inputs)
    if op == "ATAN2":  # which does not broadcast
        operands = elementwise.broadcast_together(operands)
    return moves.viewed(elementwise.builtin(op, *operands, dtype=b.kernel_dtype(op, inputs[0].dtype)), order)


@TFLITE.translates("Mean")
def mean(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    """Also over open sizes, at the price that the mean of nothing is not NaN."""
    if x.dtype != DType.float32 or not axes.load or not x.shape or 0 in x.shape:
        return reductions.mean(node, b, x, axes)
    return reduce(x, "Mean", reductions.constant_axes(x, axes), keep=node.attrs["keep_dims"])


@TFLITE.translates("LeftShift RightShift")
def shift(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    """A product with a power of two, which wraps around, or a quotient that is rounded down."""
    bits = 8 * numpy_dtype(x.dtype).itemsize
    amount = y.at_least(0).at_most(bits - 1).to(b.index)
    wide = x.to(b.kernel_dtype("Mul", x.dtype))
    powers = b.constant(np.left_shift(1, np.arange(bits)), wide.dtype)
    if node.op == "LeftShift":
        return wide * moves.gather(powers, amount)
    is_last = amount.equals(8 * numpy_dtype(wide.dtype).itemsize - 1)  # whose power does not fit
    power = moves.gather(powers, is_last.choose(0, amount))
    return is_last.choose((wide < 0).choose(b.constant(-1, wide.dtype), 0), (wide - wide % power) / power)
