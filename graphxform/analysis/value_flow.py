"""Where a value comes from, through the ops that forward it and through calls, conditionals and loops."""

from graphxform.analysis.reach import CallGraph, bodies_of
from graphxform.dialect.control_flow import CALL_FORMS, FOR, MERGE, WHILE
from graphxform.dialect.traits import FORWARDING
from graphxform.ir.boundary import Argument
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Value


class ValueFlow:
    """Follows values in a module whose calls and function signatures are not edited meanwhile."""

    def __init__(self, calls: CallGraph) -> None:
        self._calls = calls
        self._positions: dict[Node, int] = {}

    def predecessors(self, value: Value) -> list[Value]:
        """The values that this one may be a copy of, one step back. Empty if its node computes it."""
        node, port = value.node, value.port
        if isinstance(node, Argument) and (function := node.graph.function):
            position = self._position(node, function)
            return [source for site in self._calls.sites(function.name) for source in _passed(site, position)]
        if node.op in MERGE:
            return [] if port else list(node.inputs)
        if node.op == "IdentityN":
            return list(node.inputs[port : port + 1])
        if node.op in FORWARDING:
            return list(node.inputs[:1])
        form = CALL_FORMS.get(node.op)
        if form in (WHILE, FOR):
            return _loop_variable(node, port)
        return _returned(node, port) if form or node.op in node.graph.module.functions else []

    def _position(self, argument: Node, function: Function) -> int:
        if argument not in self._positions:
            self._positions.update({each: index for index, each in enumerate(function.arguments)})
        return self._positions[argument]


def _passed(site: Node, position: int) -> list[Value]:
    """What a node passes to one argument of its functions."""
    form = CALL_FORMS.get(site.op)
    if site.is_removed or not (form or site.op in site.graph.module.functions):
        return []
    if form is FOR:  # whose body takes the index first
        return _loop_variable(site, position - 1) if position else []
    if form is WHILE:
        return _loop_variable(site, position)
    slot = position + (form.own_inputs if form else 0)
    return list(site.inputs[slot : slot + 1])


def _loop_variable(loop: Node, index: int) -> list[Value]:
    """The first value of a loop's variable, and the one that an iteration gives it."""
    slot = index + CALL_FORMS[loop.op].own_inputs
    return [*loop.inputs[slot : slot + 1], *_returned(loop, index)]


def _returned(call: Node, port: int) -> list[Value]:
    return [value for body in bodies_of(call) for result in body.results[port : port + 1] for value in result.inputs]
