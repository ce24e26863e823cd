"""The primitives that compute, in ONNX. `export/primitives.py` says what each does."""

import math
from collections.abc import Sequence

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.operation import Array
from graphxform.export import moves, reducing
from graphxform.export.expressions import Expr
from graphxform.export.fusions import TANH_CUBIC, TANH_SLOPE
from graphxform.export.levels import SIGN_BIT, fits_four_bits, flipped
from graphxform.export.onnx.opsets import opset_of
from graphxform.export.primitives import Reduction

_MAX_FACTORS = 8  # of a product that is written out


def reduce(x: Expr, reduction: Reduction, axes: Sequence[int], keep: bool) -> Expr:
    """onnxruntime adds and multiplies integers as doubles, and saturates."""
    if x.dtype not in FLOATS and reduction in ("Sum", "Prod"):
        for axis in axes:
            x = _sum_of_integers(x, axis) if reduction == "Sum" else _product_of_integers(x, axis)
        return x if keep else moves.squeeze(x, axes)
    if reduction == "Sum" or opset_of(x).opset >= 18:
        return x.apply(f"Reduce{reduction}", list(axes), keepdims=int(keep))
    return x.apply(f"Reduce{reduction}", axes=list(axes), keepdims=int(keep))


def _sum_of_integers(x: Expr, axis: int) -> Expr:
    return moves.cut(reducing.running_sum(moves.pad_axis(x, axis, 1, 0), axis), [axis], [-1], [moves.END])


def _product_of_integers(x: Expr, axis: int) -> Expr:
    if 0 < (size := x.size(axis) or 0) <= _MAX_FACTORS:
        return math.prod(moves.split(x, [1] * size, size, axis)[1:], start=moves.cut(x, [axis], [0], [1]))
    return moves.cut(reducing.running_product(moves.pad_axis(x, axis, 1, 0, 1), axis), [axis], [-1], [moves.END])


def running_sum(x: Expr, axis: Expr, exclusive: bool, reverse: bool) -> Expr:
    """The axis has another dtype than the tensor, so that it is not widened along with that."""
    axis = axis.to(DType.int32 if x.dtype == DType.int64 else DType.int64)
    return x.apply("CumSum", axis, exclusive=int(exclusive), reverse=int(reverse))


def position(x: Expr, axis: int, largest: bool) -> Expr:
    return x.apply("ArgMax" if largest else "ArgMin", dtype=DType.int64, axis=axis, keepdims=0)


def top(x: Expr, count: Expr, largest: bool) -> list[Expr]:
    b = x.builder
    return b.ops("TopK", x, moves.vector(b, [count]), dtypes=[None, DType.int64], largest=int(largest))


def unique(x: Expr) -> list[Expr]:
    values, _, positions = x.builder.ops("Unique", x, dtypes=[None, DType.int64, DType.int64], sorted=0)
    return [values, positions]


def find_strings(x: Expr, keys: Array) -> Expr:
    attrs = {"keys_strings": list(keys), "values_int64s": range(len(keys)), "default_int64": len(keys)}
    return x.builder.emit("LabelEncoder", [x], [DType.int64], attrs, "ai.onnx.ml")[0]


def matmul(x: Expr, y: Expr) -> Expr:
    return x.apply("MatMul", y)


def byte_matmul(x: Expr, y: Expr) -> Expr | None:
    """In uint8. With int8 weights onnxruntime's sums saturate on most x86 CPUs, and with int8 inputs it is slow."""
    if not (x.size(-1) or y.size(-2)):  # for a sum of no terms, it writes nothing
        return None
    b = x.builder
    zeros = [b.constant(SIGN_BIT if each.dtype == DType.int8 else 0, DType.uint8) for each in (x, y)]
    return b.emit("MatMulInteger", [_unsigned(x), _unsigned(y), *zeros], [DType.int32], {})[0]


def _unsigned(x: Expr) -> Expr:
    if x.dtype == DType.uint8:
        return x
    if x.load and not fits_four_bits(x):
        return flipped(x)
    return (x.to(DType.float32) + SIGN_BIT).to(DType.uint8)


def softmax(x: Expr, is_log: bool) -> Expr:
    return x.apply("LogSoftmax" if is_log else "Softmax", axis=-1)


def gelu(x: Expr, is_approximate: bool) -> Expr:
    """Before opset 20 there is no such op, and these are the very forms that runtimes fuse."""
    if opset_of(x).opset >= 20:
        return x.apply("Gelu", approximate="tanh" if is_approximate else "none")
    if is_approximate:
        return (x * 0.5) * (((x + x.apply("Pow", 3) * TANH_CUBIC) * TANH_SLOPE).apply("Tanh") + 1)
    return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5


def layer_norm(x: Expr, scale: Expr, offset: Expr, epsilon: float) -> Expr:
    return x.apply("LayerNormalization", scale, offset, axis=-scale.rank, epsilon=epsilon)


def batch_norm(x: Expr, scale: Expr, offset: Expr, mean: Expr, variance: Expr, epsilon: float) -> Expr:
    return x.apply("BatchNormalization", scale, offset, mean, variance, epsilon=epsilon)


def suppress(boxes: Expr, scores: Expr, count: Expr, overlap: Expr, least: Expr) -> Expr:
    b = boxes.builder
    operands = [boxes, moves.unsqueeze(scores, [1]), *map(moves.flatten, (count, overlap, least))]
    kept = b.emit("NonMaxSuppression", operands, [DType.int64], {})[0].shaped([None, 3])
    row, box = (moves.item(kept, column, 1) for column in (0, 2))
    return box if scores.size(0) == 1 else row * moves.dim(scores, 1) + box


def draw(sizes: Expr, dtype: DType, is_normal: bool) -> Expr:
    blank = moves.fill(sizes.builder, sizes, 0, dtype)
    return blank.apply("RandomNormalLike" if is_normal else "RandomUniformLike").shaped(blank.shape)
