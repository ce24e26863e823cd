"""Ops that draw random numbers. They keep their distributions, and not their streams."""

from graphxform.dialect.arrays import limits_of
from graphxform.dialect.dtypes import HALVES, DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.reducing import position, top
from graphxform.export.registry import translates
from graphxform.ir.node import Node

_TRUNCATED_AT = 2  # standard deviations
_REDRAWS = 8  # after which one element in 10¹² is still outside, and is clipped


def _drawn(sizes: Expr, dtype: DType, *, is_normal: bool = False) -> Expr:
    """Halves are drawn as float32."""
    return sizes.builder.calculations.draw(sizes.as_index(), DType.float32 if dtype in HALVES else dtype, is_normal)


@translates("RandomUniform")
def uniform(node: Node, b: Builder, sizes: Expr) -> Expr:
    dtype = node.outputs[0].dtype
    return _drawn(sizes, dtype).at_most(1 - float(limits_of(dtype).epsneg))  # never 1


@translates("RandomStandardNormal")
def normal(node: Node, b: Builder, sizes: Expr) -> Expr:
    return _drawn(sizes, node.outputs[0].dtype, is_normal=True)


@translates("TruncatedNormal")
def truncated_normal(node: Node, b: Builder, sizes: Expr) -> Expr:
    result = normal(node, b, sizes)
    for _ in range(_REDRAWS):
        result = (abs(result) < _TRUNCATED_AT).choose(result, normal(node, b, sizes))
    return result.at_least(-_TRUNCATED_AT).at_most(_TRUNCATED_AT)


@translates("RandomUniformInt")
def uniform_integers(node: Node, b: Builder, sizes: Expr, low: Expr, high: Expr) -> Expr:
    span = high.to(b.widest_float) - low.to(b.widest_float)
    drawn = (_drawn(sizes, b.widest_float) * span + low.to(b.widest_float)).apply("Floor")
    return drawn.to(low.dtype).at_least(low).at_most(high - 1)


@translates("RandomShuffle")
def shuffle(node: Node, b: Builder, x: Expr) -> Expr:
    if not x.rank:
        return x
    count = moves.dim(x, 0)
    return moves.gather(x, top(_drawn(moves.vector(b, [count]), b.widest_float), count)[1])


@translates("Multinomial")
def multinomial(node: Node, b: Builder, logits: Expr, count: Expr) -> Expr:
    """The class whose logit is highest once Gumbel noise is added."""
    logits = moves.ranked(logits, 2).to(b.widest_float)
    sizes = moves.vector(b, [moves.dim(logits, 0), moves.index(count), moves.dim(logits, 1)])
    noise = -(-_drawn(sizes, b.widest_float).apply("Log")).apply("Log")
    return position(moves.unsqueeze(logits, [1]) + noise, 2)
