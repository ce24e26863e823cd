"""Ops that draw random numbers. They keep their distributions, and not their streams."""

from graphxform.dialect.arrays import limits_of
from graphxform.dialect.dtypes import DType
from graphxform.export.onnx import moves
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr
from graphxform.export.onnx.ops.reductions import top
from graphxform.export.onnx.registry import translates
from graphxform.ir.node import Node

_TRUNCATED_AT = 2  # standard deviations
_REDRAWS = 8  # after which one element in 10¹² is still outside, and is clipped


def _drawn(b: Builder, kind: str, sizes: Expr, dtype: DType) -> Expr:
    """Halves are drawn as float32."""
    blank = moves.fill(b, sizes, 0, DType.float64 if dtype == DType.float64 else DType.float32)
    return blank.apply(f"Random{kind}Like").shaped(blank.shape)


@translates("RandomUniform")
def uniform(node: Node, b: Builder, sizes: Expr) -> Expr:
    dtype = node.outputs[0].dtype
    return _drawn(b, "Uniform", sizes, dtype).at_most(1 - float(limits_of(dtype).epsneg))  # never 1


@translates("RandomStandardNormal")
def normal(node: Node, b: Builder, sizes: Expr) -> Expr:
    return _drawn(b, "Normal", sizes, node.outputs[0].dtype)


@translates("TruncatedNormal")
def truncated_normal(node: Node, b: Builder, sizes: Expr) -> Expr:
    result = normal(node, b, sizes)
    for _ in range(_REDRAWS):
        result = (abs(result) < _TRUNCATED_AT).choose(result, normal(node, b, sizes))
    return result.at_least(-_TRUNCATED_AT).at_most(_TRUNCATED_AT)


@translates("RandomUniformInt")
def uniform_integers(node: Node, b: Builder, sizes: Expr, low: Expr, high: Expr) -> Expr:
    span = high.to(DType.float64) - low.to(DType.float64)
    drawn = (_drawn(b, "Uniform", sizes, DType.float64) * span + low.to(DType.float64)).apply("Floor")
    return drawn.to(low.dtype).at_least(low).at_most(high - 1)


@translates("RandomShuffle")
def shuffle(node: Node, b: Builder, x: Expr) -> Expr:
    if not x.rank:
        return x
    count = moves.dim(x, 0)
    return moves.gather(x, top(_drawn(b, "Uniform", moves.vector(b, [count]), DType.float64), count)[1])


@translates("Multinomial")
def multinomial(node: Node, b: Builder, logits: Expr, count: Expr) -> Expr:
    """The class whose logit is highest once Gumbel noise is added."""
    logits = moves.ranked(logits, 2).to(DType.float64)
    sizes = moves.vector(b, [moves.dim(logits, 0), moves.index(count), moves.dim(logits, 1)])
    noise = -(-_drawn(b, "Uniform", sizes, DType.float64).apply("Log")).apply("Log")
    return (moves.unsqueeze(logits, [1]) + noise).apply("ArgMax", dtype=DType.int64, axis=2, keepdims=0)
