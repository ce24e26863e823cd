"""The loops and conditionals that TensorFlow 1's dataflow ops spell out, and the part of one that each node is in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from graphxform import Graph, Node, Value
from graphxform.analysis.frames import FrameAnalysis
from graphxform.dialect.control_flow import ENTER, EXIT, KEPT_BY_GRAPPLER, MERGE, SWITCH
from graphxform.ir.order import is_back_edge


@dataclass(eq=False)
class Scope:
    """Nodes that run under the same conditions: in one branch, or in one part of a loop's iteration."""

    owner: Conditional | Loop | None = None
    parent: Scope | None = None  # in the same frame; its values may be read directly
    depth: int = 0
    nodes: dict[Node, None] = field(default_factory=dict)
    inner: list[Conditional | Loop] = field(default_factory=list)

    def within(self, owner: Conditional | Loop) -> Scope:
        """A new scope that runs only if this one does."""
        return Scope(owner, self, self.depth + 1)


class Conditional:
    """All that one predicate decides within one scope. That may be several of the user's conditionals."""

    def __init__(self, outer: Scope, predicate: Value) -> None:
        self.outer, self.predicate = outer, predicate
        self.scopes = [outer.within(self), outer.within(self)]  # by the port of a Switch
        self.switches: list[Node] = []
        self.merges: list[Node] = []


class Loop:
    """One frame. Its header runs once more than its body, to find that the loop has ended."""

    def __init__(self, name: str) -> None:
        self.name, self.header = name, Scope(self)
        self.end, self.body = self.header.within(self), self.header.within(self)
        self.scopes = [self.end, self.body, self.header]  # the first two by the port of a Switch
        self.outer: Scope | None = None
        self.exits: list[Node] = []


class Scopes:
    """The scopes of a graph. A node that fits none, such as one that reads from two conditionals, is `tangled`."""

    def __init__(self, graph: Graph, flow: FrameAnalysis, is_fed: Callable[[Node], bool]) -> None:
        self.root, self.tangled = Scope(), Scope()
        self.loops: dict[str, Loop] = {}
        self.idle: dict[Node, int] = {}  # the Switches and Merges that only hand a tensor on, each with its port
        self._flow, self._is_fed = flow, is_fed
        self._scopes: dict[Node, Scope] = {}
        self._forks: dict[Node, Conditional | Loop] = {}  # by Switch
        self._conditionals: dict[tuple[Scope, Value], Conditional] = {}
        self._sources: dict[Node, Value] = {}  # what an Identity hands on
        for node in graph.execution_order():
            self.place(node, self._scope_for(node))

    def __getitem__(self, item: Node | Value) -> Scope:
        if isinstance(item, Value) and item.node in self._forks:
            return self._forks[item.node].scopes[item.port]
        return self._scopes[item.node if isinstance(item, Value) else item]

    def place(self, node: Node, scope: Scope) -> Node:
        """Note the scope of a node."""
        self._scopes[node], scope.nodes[node] = scope, None
        return node

    def source(self, value: Value) -> Value:
        """The value that Identity nodes hand on as this one."""
        return self._sources.get(value.node, value)

    def before(self, node: Node) -> Scope:
        """The scope in which all of a node's data and control inputs are available."""
        return self.join([*map(self.__getitem__, node.inputs), *map(self.__getitem__, node.control_inputs)])

    def join(self, scopes: Iterable[Scope]) -> Scope:
        """The innermost of some scopes, if it lies in all the others."""
        distinct = set(scopes)
        deepest = around = max(distinct, key=lambda scope: scope.depth, default=self.root)
        for scope in sorted(distinct, key=lambda scope: -scope.depth):
            while around.parent and around.depth > scope.depth:
                around = around.parent
            if around is not scope:
                return self.tangled
        return deepest

    def _scope_for(self, node: Node) -> Scope:
        scope = self._merged(node) if node.op in MERGE else self.before(node)
        if scope is not self.tangled:
            scope = self._crossing(node, scope)
        return self.root if scope is self.tangled and not self._flow.is_confined(node) else scope

    def _crossing(self, node: Node, scope: Scope) -> Scope:
        """Note a node that leads out of the scope of its inputs, and return its own."""
        if node.op == "Identity" and node.inputs and not (self._is_fed(node) or node.attrs.get(KEPT_BY_GRAPPLER)):
            self._sources[node] = self.source(node.inputs[0])
        elif node.op in SWITCH and len(node.inputs) == 2:
            self._fork(node, scope)
        elif node.op in ENTER:
            name = node.attrs.get("frame_name", "")
            loop = self.loops[name] = self.loops.get(name) or Loop(name)
            if loop.outer is None and not node.attrs.get("is_constant"):
                loop.outer = scope
                scope.inner.append(loop)
            return loop.header
        elif node.op in EXIT:
            if not isinstance(owner := scope.owner, Loop) or scope is not owner.end or owner.outer is None:
                return self.tangled
            owner.exits.append(node)
            return owner.outer
        return self.tangled if node.op in ("ControlTrigger", "_SwitchN") else scope

    def _fork(self, switch: Node, scope: Scope) -> None:
        predicate, owner = self.source(switch.inputs[1]), scope.owner
        if predicate.node.op == "LoopCond" and isinstance(loop := self[predicate].owner, Loop):
            self._forks[switch] = loop
            return
        # A gradient passes a branch's tensors through a second Switch on the same predicate.
        if isinstance(owner, Conditional) and owner.predicate is predicate:
            port = owner.scopes.index(scope)
            if not switch.outputs[1 - port].is_used:
                self.idle[switch] = port
                return
        if (scope, predicate) not in self._conditionals:
            self._conditionals[scope, predicate] = Conditional(scope, predicate)
            scope.inner.append(self._conditionals[scope, predicate])
        conditional = self._forks[switch] = self._conditionals[scope, predicate]
        conditional.switches.append(switch)

    def _merged(self, merge: Node) -> Scope:
        scopes = [self[value] for value in merge.inputs if not is_back_edge(value.node, merge)]
        waits = [self._scopes.get(control, self.tangled) for control in merge.control_inputs]
        owner = scopes[0].owner if scopes else None
        if len(scopes) == 1 and self.join([*scopes, *waits]) is scopes[0]:
            if len(merge.inputs) == 1:
                self.idle |= {merge: 0}
            return scopes[0]
        is_pair = isinstance(owner, Conditional) and len(merge.inputs) == 2 and set(scopes) == set(owner.scopes)
        if not isinstance(owner, Conditional) or not is_pair:
            return self.tangled
        if any(wait not in owner.scopes and self.join([wait, owner.outer]) is not owner.outer for wait in waits):
            return self.tangled
        owner.merges.append(merge)
        return owner.outer
