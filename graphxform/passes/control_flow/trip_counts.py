"""Proving how often a While runs, by evaluating its condition and the variables that it reads."""

from collections.abc import Sequence
from contextlib import suppress

from graphxform import Function, Node, ShapeError, Value
from graphxform.analysis.operations import operation
from graphxform.analysis.reach import condition_and_body
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.evaluation import evaluate
from graphxform.dialect.operation import Fact
from graphxform.dialect.traits import IDENTITIES
from graphxform.passes.control_flow.loop_variables import behind_condition
from graphxform.rewriting.guard import Guard


def trip_count(loop: Node, shapes: Shapes, guard: Guard, limit: int) -> int | None:
    """The number of iterations, or `limit + 1` for any above the limit, or None if it is not proved."""
    deciding = behind_condition(loop)
    condition, body = (_Evaluator(function, deciding, shapes, guard) for function in condition_and_body(loop))
    variables = [shapes[value] for value in loop.inputs]
    for count in range(limit + 1):
        if not (goes_on := condition.results(variables)[0].scalar()):
            return None if goes_on is None else count
        variables = body.results(variables)
    return limit + 1


class _Evaluator:
    """Evaluates a part of a function. Of any other value, it knows what holds in every iteration."""

    def __init__(self, function: Function, part: set[Node], shapes: Shapes, guard: Guard) -> None:
        self._function, self._shapes, self._is_opaque = function, shapes, guard.analyses.is_opaque
        nodes = (node for node in function.graph.topological_order() if node in part and node.inputs)
        self._nodes = [node for node in nodes if guard.may_look_through(node)]

    def results(self, arguments: Sequence[Fact]) -> list[Fact]:
        pairs = zip(self._function.arguments, arguments, strict=True)
        known = {argument.value: fact for argument, fact in pairs if not self._is_opaque(argument)}

        def fact_of(value: Value) -> Fact:
            general = self._shapes[value]
            return general if general.is_constant else known.get(value, general)

        for node in self._nodes:
            facts = list(map(fact_of, node.inputs))
            if node.op in IDENTITIES:
                known.update(zip(node.outputs, facts, strict=True))
            elif node.signature:
                with suppress(ShapeError):
                    known.update(zip(node.outputs, evaluate(operation(node, facts)), strict=True))
        return [_anonymous(fact_of(result.inputs[0])) for result in self._function.results]


def _anonymous(fact: Fact) -> Fact:
    """A fact without names of dimensions, which stand for other sizes in the next iteration."""
    return Fact(fact.type.anonymous(), fact.elements if fact.is_constant else None)
