"""Frames and deadness: where TensorFlow 1 control flow makes a tensor many, or none.

Inside a loop a node has one output for each iteration, and on the branch not taken it has none.
Such a tensor cannot be fetched, passed to a function or returned from one.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from operator import and_
from typing import NamedTuple

from graphxform.analysis.reach import downstream
from graphxform.dialect.control_flow import BRANCHING, ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH, V1_CONTROL_FLOW
from graphxform.dialect.traits import FORWARDING
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Value

_OTHER_TENSOR = EXIT | NEXT_ITERATION | {"IdentityN"}  # than their first input, as it is in this iteration


class _Choice(NamedTuple):
    """That a selector picked one of its branches. With no branches: a condition that we cannot express."""

    selector: Value | Node
    branch: int
    branches: int


_Condition = int  # a bit for each choice that must hold; sets would make deep nesting quadratic
_ALWAYS: _Condition = 0


class FrameAnalysis:
    """Frames and deadness in one graph. The functions in `returning_dead` may return dead tensors to their callers."""

    def __init__(self, graph: Graph, returning_dead: Collection[str] = ()) -> None:
        self._depth: dict[Node, int] = {}  # the loops around a node's outputs
        self._guard: dict[Node, _Condition] = {}  # when a node runs
        self._origin: dict[Node, Value] = {}  # what a node merely forwards
        self._selector: dict[Node, Value] = {}
        self._selectors: set[Value] = set()
        self._choices: list[_Choice] = []  # by bit
        self._bits: dict[_Choice, int] = {}
        self._returning_dead = returning_dead
        if returning_dead or not V1_CONTROL_FLOW.isdisjoint(graph.by_op()):
            for node in graph.execution_order():
                self.visit(node)

    @property
    def is_trivial(self) -> bool:
        """Whether every node runs exactly once."""
        return not (self._depth or self._guard or self._selector)

    def in_loop(self, node: Node) -> bool:
        """Whether a node's outputs belong to the iterations of a loop. An Enter's do; an Exit's do not."""
        return node in self._depth

    def may_be_dead(self, item: Node | Value) -> bool:
        """Whether a node may be skipped, or a value absent."""
        if isinstance(item, Value):
            return item.node in self._guard or item.node in self._selector
        return item in self._guard

    def is_confined(self, item: Node | Value) -> bool:
        """Whether a node or a value is inside a TensorFlow 1 loop or branch."""
        node = item._node if isinstance(item, Value) else item
        return node in self._depth or node in self._guard or (node is not item and node in self._selector)

    def implies(self, value: Value, other: Value) -> bool:
        """Whether another value is in every branch that one is in, and so is present whenever that is."""
        return not self._guard_of_value(other) & ~self._guard_of_value(value)

    def are_exclusive(self, value: Value, other: Value) -> bool:
        """Whether two values are in different branches of one selector."""
        ours, theirs = self._guard_of_value(value), self._guard_of_value(other)
        taken = {choice.selector for choice in self._choices_in(ours & ~theirs) if choice.branches}
        return any(choice.selector in taken for choice in self._choices_in(theirs & ~ours))

    def is_in_branch_of(self, node: Node, merge: Node) -> bool:
        """Whether a node runs only if a Merge takes some particular input."""
        own = self._guard.get(node, _ALWAYS) & ~self._guard.get(merge, _ALWAYS)
        return any(own & self._guard_of_value(value) for value in merge.inputs)

    def is_scaffolding(self, node: Node) -> bool:
        """Whether a node only passes a predicate on to a branch, as `switch_t` and `switch_f` do."""
        return (node in self._guard or node in self._selector) and self._origin.get(node) in self._selectors

    def visit(self, node: Node) -> None:
        """Analyse a node whose producers have been analysed."""
        op = node._op
        producers = [each for each in node._pred if not is_back_edge(each, node)] if op in MERGE else node._pred
        depth, is_guarded = 0, False
        for producer in producers:
            if producer in self._depth and self._depth[producer] > depth:
                depth = self._depth[producer]
            if producer in self._guard or producer in self._selector:
                is_guarded = True
        if op in FORWARDING or op in V1_CONTROL_FLOW:
            depth += (op in ENTER) - (op in EXIT)
            self._note_forwarding(node)
        if depth > 0:
            self._depth[node] = depth
        if (is_guarded or self._returning_dead) and (guard := self._guard_of_node(node, node.inputs)):
            self._guard[node] = guard

    def _note_forwarding(self, node: Node) -> None:
        op, inputs = node._op, node.inputs
        if op in FORWARDING and inputs and op not in _OTHER_TENSOR:
            self._origin[node] = self._source(inputs[0])
        # A loop's own Switch adds no condition: its Exit comes once the loop has been entered.
        if op in BRANCHING and len(inputs) == 2 and not (op in SWITCH and inputs[1].node.op == "LoopCond"):
            self._selector[node] = self._source(inputs[1])
            self._selectors.add(self._selector[node])

    def _source(self, value: Value) -> Value:
        return self._origin.get(value.node, value)

    def _guard_of_node(self, node: Node, inputs: tuple[Value, ...]) -> _Condition:
        if node._op == "ControlTrigger":
            return _ALWAYS
        if node._op in MERGE:
            return self._any_of({self._guard_of_value(v) for v in inputs if not is_back_edge(v.node, node)}, node)
        guard = _ALWAYS
        for producer in node._pred:
            guard |= self._guard.get(producer, _ALWAYS)
        for value in inputs:
            if value._node in self._selector:
                guard |= self._guard_of_value(value)
        if self._returning_dead and any(name in self._returning_dead for name in node.callees):
            guard |= self._only_if(_Choice(node, 0, 0))
        return guard

    def _guard_of_value(self, value: Value) -> _Condition:
        node = value.node
        guard = self._guard.get(node, _ALWAYS)
        if node in self._selector:
            return guard | self._only_if(_Choice(self._selector[node], value.port, len(node.outputs)))
        return guard

    def _only_if(self, choice: _Choice) -> _Condition:
        if choice not in self._bits:
            self._bits[choice] = len(self._choices)
            self._choices.append(choice)
        return 1 << self._bits[choice]

    def _choices_in(self, guard: _Condition) -> Iterator[_Choice]:
        while guard:
            yield self._choices[bit := guard.bit_length() - 1]
            guard ^= 1 << bit

    def _any_of(self, guards: set[_Condition], merge: Node) -> _Condition:
        """The condition under which a Merge runs: the OR of `guards`.

        Guards that differ only in one selector, and cover all its branches, simplify to one without that selector.
        """
        if not guards:
            return _ALWAYS
        common = reduce(and_, guards)
        pending = list(guards)
        while pending and common not in guards:
            guard = pending.pop()
            for choice in self._choices_in(guard ^ common):
                rest = guard ^ self._only_if(choice)
                siblings = (rest | self._only_if(choice._replace(branch=branch)) for branch in range(choice.branches))
                if choice.branches and rest not in guards and all(sibling in guards for sibling in siblings):
                    guards.add(rest)
                    pending.append(rest)
        return common if common in guards else common | self._only_if(_Choice(merge, 0, 0))


class DeadNodes:
    """The nodes that never run, given the port that each of some Switches takes."""

    def __init__(self, order: Iterable[Node], taken: Mapping[Node, int]) -> None:
        self.taken = taken
        self.nodes: set[Node] = set()
        if not taken:
            return
        affected = downstream(taken)
        for node in filter(affected.__contains__, order):
            if node.op in MERGE:
                dies = {self.is_dead(value) for value in node.inputs if not is_back_edge(value.node, node)} == {True}
            else:
                dies = any(map(self.is_dead, node.inputs)) or not self.nodes.isdisjoint(node.control_inputs)
            if dies and node.op != "ControlTrigger":
                self.nodes.add(node)

    def is_dead(self, value: Value) -> bool:
        """Whether a value is never produced."""
        return value.node in self.nodes or self.taken.get(value.node, value.port) != value.port
