"""Activations, normalizations and losses."""

import math

from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.traits import BATCH_NORMS
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.reducing import reduce, total
from graphxform.export.registry import translates
from graphxform.ir.node import Node


@translates("Elu Selu Softplus Softsign Tanh")
def same_name(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply(node.op)


@translates("Relu")
def relu(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply("Relu") if x.dtype in FLOATS else x.at_least(0)


@translates("Relu6")
def relu6(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply("Clip", 0, 6) if x.dtype == DType.float32 else x.at_least(0).at_most(6)


@translates("LeakyRelu")
def leaky_relu(node: Node, b: Builder, x: Expr) -> Expr:
    return x.apply("LeakyRelu", alpha=float(node.attrs["alpha"]))


@translates("Sigmoid")
def sigmoid(node: Node, b: Builder, x: Expr) -> Expr:
    """A kernel may be exact to 1e-7 of 1, and not of its result, which a logarithm or a division would show."""
    if node.outputs[0] in b.facts.sensitive or x.dtype == DType.float64:
        return 1 / ((-x).apply("Exp") + 1)
    return x.apply("Sigmoid")


@translates("Softmax LogSoftmax")
def softmax(node: Node, b: Builder, x: Expr) -> Expr:
    return _softmax(x, is_log=node.op == "LogSoftmax")


def _softmax(x: Expr, *, is_log: bool = False) -> Expr:
    return x.builder.calculations.softmax(x, is_log).shaped(x.shape)


@translates("SoftmaxCrossEntropyWithLogits")
def cross_entropy(node: Node, b: Builder, logits: Expr, labels: Expr) -> list[Expr]:
    logits, labels = moves.ranked(logits, 2), moves.ranked(labels, 2)
    logits = logits + moves.fill(b, moves.dims(labels), 0, logits.dtype)  # either may be broadcast
    return [total(labels * -_softmax(logits, is_log=True), [1]), _softmax(logits) - labels]


@translates("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(node: Node, b: Builder, logits: Expr, labels: Expr) -> list[Expr]:
    logits = moves.ranked(logits, 2)
    is_label = moves.count_to(b, moves.dim(logits, 1)).equals(moves.unsqueeze(labels.as_index(), [1]))
    return [
        -total(is_label.choose(_softmax(logits, is_log=True), 0), [1]),
        _softmax(logits) - is_label.to(logits.dtype),
    ]


@translates(BATCH_NORMS)
def batch_norm(node: Node, b: Builder, x: Expr, scale: Expr, offset: Expr, mean: Expr, variance: Expr) -> list[Expr]:
    data_format, epsilon = node.attrs["data_format"], float(node.attrs["epsilon"])
    axis, x = channel_axis(data_format), moves.ranked(x, len(data_format))
    x = moves.moved(x, axis, 1)
    if not node.attrs["is_training"]:
        y = b.calculations.batch_norm(x, scale, offset, mean, variance, epsilon).shaped(x.shape)
        return [moves.moved(y, 1, axis), mean, variance, mean, variance]
    others = [0, *range(2, x.rank)]
    batch_mean = reduce(x, "Mean", others, keep=True)
    centred = x - batch_mean
    batch_variance = reduce(centred * centred, "Mean", others, keep=True)
    scale, offset = (moves.unsqueeze(moves.ranked(each, 1), others) for each in (scale, offset))
    y = centred * (scale / (batch_variance + epsilon).apply("Sqrt")) + offset
    count = moves.product(b, [moves.dim(x, each) for each in others]).to(x.dtype)
    moments = [moves.flatten(batch_mean), moves.flatten(batch_variance) * (count / (count - 1).at_least(1))]
    moments = [(count > 0).choose(each, math.nan) for each in moments]
    if (factor := node.attrs.get("exponential_avg_factor", 1)) != 1:
        moments = [old * (1 - factor) + new * factor for old, new in zip((mean, variance), moments, strict=True)]
    return [moves.moved(y, 1, axis), *moments, moves.flatten(batch_mean), moves.flatten(batch_variance)]


@translates("LRN")
def local_response(node: Node, b: Builder, x: Expr) -> Expr:
    radius, count = node.attrs["depth_radius"], moves.dim(x, -1)
    squares = moves.pad_axis(moves.ranked(x * x, 4), -1, radius, radius)
    first, *others = (moves.cut(squares, [-1], [start], [count + start]) for start in range(2 * radius + 1))
    divisor: Expr = sum(others, first) * node.attrs["alpha"] + node.attrs["bias"]
    return x * divisor.apply("Pow", -node.attrs["beta"])


@translates("AdjustContrastv2")
def contrast(node: Node, b: Builder, images: Expr, factor: Expr) -> Expr:
    mean = reduce(images, "Mean", [images.rank - 3, images.rank - 2], keep=True)
    return (images - mean) * factor + mean
