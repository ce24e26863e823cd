"""Raising the frame of a TensorFlow 1 loop to a While."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from graphxform import DType, FuncRef, Function, Node, Value, can_have_side_effects
from graphxform.analysis.scopes import Loop, Scope
from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import ENTER, MERGE, SWITCH
from graphxform.errors import Declined
from graphxform.ir.closure import closure
from graphxform.ir.order import is_back_edge
from graphxform.passes.control_flow.outlining import TANGLED, End, Outliner, scope_name
from graphxform.rewriting.editor import Editor

# TensorFlow 2 begins every loop with these two variables, and converters count on that.
_BOOKKEEPING = [("loop_counter", DType.int32), ("maximum_iterations", DType.int32)]


class _Variable(NamedTuple):
    enter: Node
    next: Node


class Frame:
    """The nodes of one loop, whose inner loops and conditionals have been raised."""

    def __init__(self, outliner: Outliner, loop: Loop, outer: Scope) -> None:
        self._outliner, self._scopes, self._loop, self._outer = outliner, outliner.scopes, loop, outer
        self._members = {node for scope in loop.scopes for node in scope.nodes if not node.is_removed}
        nodes = outliner.in_order(self._members)
        self._enters = [node for node in nodes if node.op in ENTER]
        self._tests = [node for node in nodes if node.op == "LoopCond"]
        self._switches = {node for node in nodes if node.op in SWITCH and node.inputs[1].node in self._tests}
        self._variables = {
            merge: _Variable(*sorted((v.node for v in merge.inputs), key=lambda node: is_back_edge(node, merge)))
            for merge in nodes
            if merge.op in MERGE and len(merge.inputs) == 2 and any(is_back_edge(v.node, merge) for v in merge.inputs)
        }
        self._edge = {*self._enters, *self._variables, *self._switches}
        self._tested: set[Node] = set()
        self._tests_state = any(can_have_side_effects(node) for node in nodes if self._scopes[node] is loop.header)
        self.is_used = bool(loop.exits)
        self.subject = (loop.exits or nodes)[0]

    def raise_all(self) -> int:
        """Return the number of While nodes made. A loop that nothing leaves is only removed."""
        outliner, exits = self._outliner, self._loop.exits
        self._check()
        test = [End(self._tests[0].inputs[0], self._tests[0].control_inputs)]
        self._tested = outliner.behind(test, self._is_inside, lambda *_: True)
        in_test = outliner.behind(test, self._is_inside, lambda *_: False)
        needed = closure([*in_test, *(end.inputs[0].node for end in exits)], self._sources)
        outliner.check_unneeded(self._members, needed if exits else ())
        if exits:
            self._raise(test, [merge for merge in self._variables if merge in needed], needed, in_test)
        outliner.editor.remove(self._members)
        return bool(exits)

    def _check(self) -> None:
        loop, scopes, nexts = self._loop, self._scopes, {variable.next for variable in self._variables.values()}
        self._outliner.check(self._members, {*self._edge, *self._tests, *nexts}, set(loop.exits))
        starts = {variable.enter for variable in self._variables.values()}
        entered = {enter: scopes.before(enter) for enter in self._enters}
        is_regular = [
            len(self._tests) == 1 and self._switches.issuperset(self._tests[0].consumers),
            all(scopes[test] is loop.header for test in self._tests) and not loop.end.nodes,
            all(scopes[node] is loop.body and self._variables.keys() >= set(node.consumers) for node in nexts),
            starts == {enter for enter in self._enters if not enter.attrs["is_constant"]},
            all(
                entered[e] is self._outer and self._variables.keys() >= set(e.consumers)
                for e in starts & entered.keys()
            ),
            all(scopes.join([scope, self._outer]) is self._outer for scope in entered.values()),
            not any(node.control_inputs for node in (*self._variables, *self._switches, *loop.exits)),
            not any(merge.outputs[1].is_used for merge in self._variables),
            all(s.inputs[0].node in self._edge - self._switches for s in self._switches),
            all(end.inputs[0].node in self._switches for end in loop.exits),
            not self._outliner.closes_a_cycle(loop.exits, self._enters),
        ]
        if not all(is_regular):
            raise Declined(TANGLED)

    def _is_inside(self, node: Node) -> bool:
        return node not in self._edge

    def _carried(self, node: Node) -> Node:
        """The Merge or the constant Enter whose tensor a node on the loop's edge gives."""
        return node.inputs[0].node if node in self._switches else node

    def _skip(self, control: Node, user: Node) -> bool:
        """Whether a control edge only keeps a node in its iteration, which the function now does."""
        if control in self._outliner.gates:
            return True
        source = control.inputs[0].node if control.op == "Identity" and not control.control_inputs else control
        if source not in self._edge:
            return False
        # In the condition, a constant's edge may be all that orders an effect after the iteration before.
        is_awaited_anyway = self._scopes[user] is self._loop.body or (user.op == "Const" and not self._tests_state)
        return source in self._outliner.free or (is_awaited_anyway and self._carried(source) in self._tested)

    def _end(self, merge: Node) -> End:
        step = self._variables[merge].next
        return End(step.inputs[0], [control for control in step.control_inputs if not self._skip(control, step)])

    def _sources(self, node: Node) -> list[Node]:
        if node in self._edge:
            return [self._variables[node].next] if node in self._variables else [self._carried(node)]
        return [*(v.node for v in node.inputs), *(c for c in node.control_inputs if not self._skip(c, node))]

    def _raise(self, test: list[End], merges: list[Node], needed: set[Node], in_test: set[Node]) -> None:
        outliner, name = self._outliner, scope_name(self.subject, "while")
        steps = [self._end(merge) for merge in merges]
        in_body = outliner.behind(steps, self._is_inside, self._skip)
        again = (node for node in in_body if self._is_inside(node) and self._scopes[node] is self._loop.header)
        if any(map(can_have_side_effects, again)):
            raise Declined("its condition has an effect, whose result its body reads")
        constants = [enter for enter in self._enters if enter.attrs["is_constant"] and enter in needed]
        gates = [*(self._variables[merge].enter for merge in merges), *constants]
        positions = {node: index for index, node in enumerate([*merges, *constants], len(_BOOKKEEPING))}
        entering: dict[Value | Node, int] = {}
        for node in (node for node in self._edge if self._carried(node) in positions):
            entering |= dict.fromkeys([node, *node.outputs], positions[self._carried(node)])
        arguments = _BOOKKEEPING + [(gate.inputs[0].node.name, gate.outputs[0].dtype) for gate in gates]
        ends = [*steps, *(End(enter.outputs[0]) for enter in constants)]
        in_cond = outliner.behind(test, self._is_inside, self._skip)
        cond, body = (
            outliner.function(arguments, entering, outliner.in_order(nodes - self._edge), some, self._skip, first=first)
            for nodes, some, first in ((in_cond, test, None), (in_body, ends, partial(_count, outliner.editor)))
        )
        inputs = [outliner.passed(gate, self._outer, gate.control_inputs) for gate in gates]
        first = next((positions[merge] for merge in merges if merge in in_test), len(_BOOKKEEPING)) - len(_BOOKKEEPING)
        shapes = [(), (), *map(outliner.shape_of, [*merges, *constants])]
        attrs = {
            "cond": FuncRef(outliner.finish(cond, f"{name}_cond").name),
            "body": FuncRef(outliner.finish(body, f"{name}_body").name),
            "parallel_iterations": gates[0].attrs["parallel_iterations"],
            "output_shapes": Attr.of(shapes, "list(shape)"),
        }
        node = outliner.add_op("While", name, self._outer, [*self._start(gates[first]), *inputs], attrs)
        results = {end: [node.outputs[positions[self._carried(end.inputs[0].node)]]] for end in self._loop.exits}
        outliner.replace(results, [value.node for value in inputs], self._outer)

    def _start(self, enter: Node) -> Sequence[Value]:
        """The first values of the counter and of its limit, which must be in the same loop and branch as the rest."""
        outliner, outer, waits = self._outliner, self._outer, []
        if outer is not self._scopes.root:
            anchor = outliner.add(outer, enter, "Identity", enter.inputs, name="anchor", after=enter.control_inputs)
            waits = [anchor.node]
            outliner.gates.add(anchor.node)
        starts = zip(_BOOKKEEPING, (0, -1), strict=True)
        return [outliner.add(outer, enter, "Const", name=n, attrs={"value": v}, after=waits) for (n, _), v in starts]


def _count(editor: Editor, body: Function) -> list[Value]:
    """The next values of the counter and of its limit."""
    graph, (counter, limit) = body.graph, (argument.value for argument in body.arguments[: len(_BOOKKEEPING)])
    one = editor.constant(graph, 1, name="counter_step")
    return [editor.add(graph, "AddV2", [counter, one], name="next_counter").outputs[0], limit]
