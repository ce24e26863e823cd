"""One view of a loop's variables, whether it is a While or is spelt out in TensorFlow 1's dataflow ops."""

from collections.abc import Collection
from dataclasses import dataclass

from graphxform import Node, Value
from graphxform.analysis.reach import condition_and_body, with_callees
from graphxform.dialect.control_flow import ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH
from graphxform.dialect.traits import IDENTITIES
from graphxform.ir.closure import closure
from graphxform.rewriting.guard import Guard


@dataclass(frozen=True)
class Variable:
    """The values that one variable of a loop has."""

    start: Value
    in_condition: Value
    in_body: Value
    next: Value
    result: Value


class Loop:
    """A loop's condition and variables, and the nodes that run in each iteration."""

    def __init__(self, guard: Guard, condition: Value, variables: list[Variable], nodes: Collection[Node]) -> None:
        self.condition, self.variables = condition, variables
        module = guard.module
        called = with_callees(module, (name for node in nodes for name in node.callees)) & module.functions.keys()
        self.nodes = {*nodes, *(vertex for name in called for vertex in module.functions[name].graph.vertices)}
        self._guard = guard
        self._copies = {variable.in_condition: variable.in_body for variable in variables}
        self._copies |= {variable.in_body: variable.start for variable in variables if self.is_invariant(variable)}

    def source(self, value: Value) -> Value:
        """What a value is a copy of. A variable that changes is known by its value in the body."""
        while True:
            node = value.node
            is_copy = node.op in IDENTITIES or (node.op in ENTER and node.attrs["is_constant"])
            if value in self._copies:
                value = self._copies[value]
            elif is_copy and not self._guard.context.is_input(node) and node not in self._guard.faulty:
                value = node.inputs[value.port]
            else:
                return value

    def operands(self, value: Value, *ops: str) -> list[Value]:
        """The sources of the inputs that give a value, or nothing unless one of these ops computes it."""
        node = self.source(value).node
        if node.op not in ops or self._guard.context.is_input(node) or node in self._guard.faulty:
            return []
        return [self.source(operand) for operand in node.inputs]

    def leaves(self, value: Value, *ops: str) -> set[Value]:
        """The sources that a tree of these ops combines into a value."""
        parts = closure([self.source(value)], lambda part: self.operands(part, *ops))
        return {part for part in parts if not self.operands(part, *ops)}

    def is_invariant(self, variable: Variable) -> bool:
        """Whether the body hands a variable on as it is."""
        return self.source(variable.next) is self.source(variable.in_body)


def loop_of(node: Node, guard: Guard) -> Loop | None:
    """The loop of a While or of a LoopCond. None if it does not have the usual form."""
    if node.op == "LoopCond":
        return _dataflow_loop(node, guard)
    test, body = condition_and_body(node)
    parts = zip(node.inputs, test.arguments, body.arguments, body.results, node.outputs, strict=True)
    variables = [Variable(start, a.value, b.value, result.inputs[0], end) for start, a, b, result, end in parts]
    return Loop(guard, test.results[0].inputs[0], variables, [*test.graph.vertices, *body.graph.vertices])


def _dataflow_loop(test: Node, guard: Guard) -> Loop | None:
    variables, frames = [], set()
    for switch in (use.node for use in test.outputs[0].uses):
        if switch.op not in SWITCH or switch in guard.faulty or switch.inputs[0].node.op not in MERGE:
            return None
        merged = switch.inputs[0]
        enters = [value.node for value in merged.node.inputs if value.node.op in ENTER]
        sites = [value.node for value in merged.node.inputs if value.node.op in NEXT_ITERATION]
        if (len(enters), len(sites), len(merged.node.inputs)) != (1, 1, 2):
            return None
        frames.add(enters[0].attrs["frame_name"])
        result, in_body = switch.outputs
        variables.append(Variable(enters[0].inputs[0], merged, in_body, sites[0].inputs[0], result))
    exits = {use.node for variable in variables for use in variable.result.uses if use.node.op in EXIT}
    entries = [node for node in test.graph.with_ops(ENTER) if node.attrs.get("frame_name") in frames]
    nodes = closure(entries, lambda node: [user for user in node.consumers if user not in exits])
    return Loop(guard, test.inputs[0], variables, nodes)
