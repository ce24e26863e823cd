"""Ops that work element by element."""

from graphxform.dialect.dims import broadcast, same
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule


@rule("Abs Neg Relu Softsign Tanh")
def _like_first_input(op: Operation) -> RuleResult:
    return op.shape(0)


@rule("Add AddV2 Mul Sub")
def _broadcasting(op: Operation) -> RuleResult:
    return broadcast(op.shape(0), op.shape(1))


@rule("AddN")
def _all_alike(op: Operation) -> RuleResult:
    return same(*(type.shape for type in op.inputs))
