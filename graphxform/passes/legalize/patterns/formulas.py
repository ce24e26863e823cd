"""Making a legalization pattern from a formula on floats, or from a function of whole tensors.

A formula keeps its relative precision over the whole range of a dtype, wherever it runs. So it has these limits:

- It does not undo a sum or a product with a constant, as `(x + 1) - 1` does, since Grappler regroups those.
- A NaN reaches the result without a Minimum or Maximum, which drop it in some runtimes.
- It spells out Log1p and Expm1, which some converters make into `log(1 + x)` and `exp(x) - 1`.
"""

from collections.abc import Callable, Sequence
from functools import wraps

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.dtypes import FLOATS, HALVES
from graphxform.rewriting.rules import Rule
from graphxform.rewriting.terms import Builder, Term

DECOMPOSED = "ops decomposed"


def formula(*ops: str) -> Callable[[Callable[..., Term]], Rule]:
    """Make a rule for floats from a function of the rewriter and the node's inputs. Halves are computed in float32."""

    def decorate(function: Callable[..., Term]) -> Rule:
        @wraps(function)
        def apply(node: Node, rw: Rewriter) -> Value | None:
            if node.inputs[0].dtype not in FLOATS:
                return None
            builder = Builder(rw)
            operands = [_widened(builder.term(value)) for value in node.inputs]
            return builder.value_of(function(rw, *operands).to(node.outputs[0].dtype))

        return rule(*ops, counts=DECOMPOSED)(apply)

    return decorate


def decomposition(*ops: str) -> Callable[[Callable[..., Term | Sequence[Term] | None]], Rule]:
    """Make a rule from a function of the node, the rewriter and a term for each input, which gives the outputs."""

    def decorate(function: Callable[..., Term | Sequence[Term] | None]) -> Rule:
        @wraps(function)
        def apply(node: Node, rw: Rewriter) -> list[Value] | None:
            builder = Builder(rw)
            result = function(node, rw, *map(builder.term, node.inputs))
            if result is None:
                return None
            return list(map(builder.value_of, [result] if isinstance(result, Term) else result))

        return rule(*ops, counts=DECOMPOSED)(apply)

    return decorate


def _widened(term: Term) -> Term:
    return term.to(DType.float32) if term.dtype in HALVES else term
