"""Value flow: where a tensor goes unchanged, through the ops that forward it and through calls, conditionals and loops.

Most functions here take one step. A client walks on, and adds the further ops that it looks through.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from graphxform.analysis.effects import is_call
from graphxform.analysis.reach import bodies_of
from graphxform.dialect.control_flow import CALL_FORMS, FOR, MERGE, WHILE
from graphxform.dialect.traits import FORWARDING, IDENTITIES
from graphxform.ir.boundary import Argument, Result
from graphxform.ir.closure import closure
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value


def own_inputs(call: Node) -> int:
    """How many leading inputs of a call do not become arguments, such as the predicate of an If."""
    return CALL_FORMS[call.op].own_inputs if call.op in CALL_FORMS else 0


def is_loop(node: Node) -> bool:
    """Whether a node is a While or a For, whose outputs are its variables."""
    return CALL_FORMS.get(node.op) in (WHILE, FOR)


def passed_as(node: Node, slot: int) -> list[Value]:
    """The arguments that one input of a call, a conditional or a loop becomes."""
    if not is_call(node) or slot < own_inputs(node):
        return []
    functions, position = node.graph.module.functions, slot - own_inputs(node) + _index_arguments(node)
    callees = (functions[name] for name in node.callees if name in functions)
    return [argument.value for callee in callees for argument in callee.arguments[position : position + 1]]


def forwarded_to(use: Use) -> list[Value]:
    """The outputs of a forwarding op or a Merge that are the tensor which it reads here."""
    node, slot = use
    if node.op in MERGE:
        return list(node.outputs[:1])
    if node.op == "IdentityN":
        return list(node.outputs[slot : slot + 1])
    return list(node.outputs) if node.op in FORWARDING and slot == 0 else []


def forwarded_from(value: Value) -> list[Value]:
    """The inputs that this output of a forwarding op or a Merge may be."""
    node, port = value._node, value._port
    if (op := node._op) in MERGE:
        return [] if port else list(node.inputs)
    if op == "IdentityN":
        return list(node.inputs[port : port + 1])
    return list(node.inputs[:1]) if op in FORWARDING else []


def behind(value: Value, ops: Container[str] = IDENTITIES) -> Value:
    """The value before a chain of some ops, each of whose outputs comes from the input in the same place."""
    while value.node.op in ops and value.node.inputs:
        value = value.node.inputs[value.port]
    return value


def copies(node: Node) -> Iterator[tuple[Value, Value]]:
    """Each (source, target) pair of values between which a node copies, into and out of its functions too."""
    for slot, value in enumerate(node.inputs):
        for target in _entering(Use(node, slot)):
            yield value, target
    if is_call(node):
        for body in bodies_of(node):
            for position, result in enumerate(body.results):
                yield from ((value, target) for value in result.inputs for target in _leaving(node, position))


def alias_classes(pairs: Iterable[tuple[Value, Value]], values: Iterable[Value]) -> dict[Value, frozenset[Value]]:
    """Map `values` and their aliases to their connected components, taking `pairs` as undirected edges."""
    neighbours: dict[Value, list[Value]] = {}
    for one, other in pairs:
        neighbours.setdefault(one, []).append(other)
        neighbours.setdefault(other, []).append(one)
    classes: dict[Value, frozenset[Value]] = {}
    for value in values:
        if value not in classes:
            members = frozenset(closure([value], lambda member: neighbours.get(member, ())))
            classes.update(dict.fromkeys(members, members))
    return classes


class ValueFlow:
    """Steps across the boundary of a function, whose callers `sites` gives by its name. Signatures must not change."""

    def __init__(self, sites: Callable[[str], Sequence[Node]]) -> None:
        self._sites = sites
        self._positions: dict[Node, int] = {}

    def successors(self, use: Use) -> list[Value]:
        """The values that the tensor which is read here becomes. Empty if the reader only computes with it."""
        node = use.node
        if isinstance(node, Result) and (function := node.graph.function):
            position = self._position(node, function)
            returning = (site for site in self._callers(function) if function in bodies_of(site))
            return [value for site in returning for value in _leaving(site, position)]
        return _entering(use)

    def predecessors(self, value: Value) -> list[Value]:
        """The values that this one may be a copy of. Empty if its node computes it."""
        node, port = value._node, value._port
        if isinstance(node, Argument) and (function := node.graph.function):
            position = self._position(node, function)
            return [source for site in self._callers(function) for source in _passed(site, position)]
        if not is_call(node):
            return forwarded_from(value)
        return _passed(node, port + _index_arguments(node)) if is_loop(node) else _returned(node, port)

    def origins(self, value: Value) -> list[Node]:
        """The nodes that compute what a value may be a copy of."""
        return [each.node for each in closure([value], self.predecessors) if not self.predecessors(each)]

    def _callers(self, function: Function) -> list[Node]:
        return [site for site in self._sites(function.name) if not site.is_removed and is_call(site)]

    def _position(self, port: Node, function: Function) -> int:
        if port not in self._positions:
            for ports in (function.arguments, function.results):
                self._positions.update({each: index for index, each in enumerate(ports)})
        return self._positions[port]


def _index_arguments(call: Node) -> int:
    """The body of a For takes the index first."""
    return int(CALL_FORMS.get(call.op) is FOR)


def _entering(use: Use) -> list[Value]:
    node, slot = use
    if not is_call(node):
        return forwarded_to(use)
    port = slot - own_inputs(node)
    without_iterations = node.outputs[port : port + 1] if is_loop(node) and port >= 0 else ()
    return [*passed_as(node, slot), *without_iterations]


def _leaving(site: Node, position: int) -> list[Value]:
    """What one result of a body becomes: an output, and in a loop the arguments of the next iteration."""
    again = passed_as(site, position + own_inputs(site)) if is_loop(site) else []
    return [*site.outputs[position : position + 1], *again]


def _passed(site: Node, position: int) -> list[Value]:
    """What a node passes to one argument of its functions."""
    index = position - _index_arguments(site)
    if index < 0:
        return []
    slot = index + own_inputs(site)
    return [*site.inputs[slot : slot + 1], *(_returned(site, index) if is_loop(site) else ())]


def _returned(call: Node, port: int) -> list[Value]:
    return [value for body in bodies_of(call) for result in body.results[port : port + 1] for value in result.inputs]
