"""Dividing the main graph into islands, so that no output gains a feed or an effect.

Each tensor that can be fed and each effect is one bit. A node's *need* is the bits that it depends on. Its
*allowance* is the bits that every output downstream of it needs anyway: running anything within the
allowance along with the node costs no output anything new. So nodes of equal allowance can share an
island. Allowances only grow along edges, which keeps the islands free of cycles, except through
nodes that stay outside. Counting those on the way to the outputs, as a node's *stage*, separates
what comes before them from what comes after.

Some edges cannot cross into or out of a function. They bind nodes into *units*, which move whole
or not at all.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from graphxform import Context, DType, Graph, Node, Value
from graphxform.analysis.effects import is_call, is_lowered
from graphxform.analysis.reach import downstream
from graphxform.dialect import state
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.passes.islands.obstacles import Obstacles

_ANYTHING = -1  # every bit
_IDLE_OPS = frozenset({"Const", "Identity", "IdentityN", "NoOp"})

_UPKEEP = "only an initializer, a saver, a train op or an input's default needs it"
_LOOKED_UP = "a loader looks it up, for a variable, a saver or an object"
_SIZE = "a node that stays outside reads it, and may need its value to infer a shape"
_UNNEEDED = "no output needs it"
_UNRETURNABLE = "it is an output that a call cannot return: it may be dead, or is a handle or part of a loop"
_UNEQUAL = "its loop or conditional has outputs that need different feeds or effects; name yours with --outputs"
_BOUND = "it shares a loop, a conditional, a ref or a handle with a node that stays outside"

_Unit = Sequence[Node]


@dataclass
class Partition:
    """The islands, each in file order, and the reason for each node that might have moved but stays."""

    islands: list[list[Node]] = field(default_factory=list)
    outside: dict[Node, str] = field(default_factory=dict)

    def homes(self) -> dict[Node, int]:
        """For each node that moves, the position of its island."""
        return {node: index for index, nodes in enumerate(self.islands) for node in nodes}


def partition(graph: Graph, context: Context, obstacles: Obstacles) -> Partition:
    """Plan the islands of a main graph."""
    plan = _Planner(graph, context, obstacles).plan()
    # A session prunes a lowered op output by output, so needs are then only upper bounds. Data edges are pruned
    # as before once the islands are inlined, but a control edge to or from a call holds for its whole island.
    if any(map(is_lowered, graph.with_ops(CALL_FORMS))):
        home = plan.homes()
        targets = Counter(home[node] for node in context.required_in(graph) if node in home and not node.outputs)
        edges = ((node, control) for node in graph.with_control_inputs() for control in node.control_inputs)
        if max(targets.values(), default=0) > 1 or any(home.get(node) != home.get(control) for node, control in edges):
            return _Planner(graph, context, obstacles, binds_controls=True).plan()
    return plan


class _Planner:
    def __init__(self, graph: Graph, context: Context, obstacles: Obstacles, *, binds_controls: bool = False) -> None:
        self.graph = graph
        self.obstacles = obstacles
        self.order = graph.topological_order()
        self.flow = obstacles.analyses.flow(graph)
        self.feeds = {node for node in self.order if context.is_input(node)}
        self.outputs = set(filter(context.is_output, context.required_in(graph)))
        self.looked_up = set(filter(context.is_looked_up, self.outputs))
        self.effects = set(obstacles.effects.find(graph, obstacles.effects.has_effects))
        self.binds_controls = binds_controls
        self.outside = {node: reason for node in self.order if (reason := self._obstacle(node))}
        self.ref_readers = {
            use.node for node in (*self.outside, *self.feeds) for value, use in node.output_uses() if value.dtype.is_ref
        }
        self.bits: dict[Node | Value, int] = {}
        self.need: dict[Node, int] = {}
        self.allowance: dict[Node, int] = {}
        self.stage: dict[Node, int] = {}
        self.inside: set[Node] = set()
        self.wanted: set[Node] = set()  # by an output that is not upkeep
        self.upkeep = set(self.looked_up)

    def plan(self) -> Partition:
        units = self._units()
        self._find_needs(units)
        self._find_upkeep()
        special = {*self.outside, *self.feeds, *self.outputs, *self.upkeep, *self.ref_readers}
        for unit in reversed(units):
            if len(unit) > 1 or unit[0] in special or not self._follow_consumers(unit[0]):
                self._place(unit)
        parts: dict[tuple[int, int], list[Node]] = {}
        for node in self.graph:
            if node in self.inside:
                parts.setdefault((self.allowance[node], self.stage[node]), []).append(node)
        islands = list(parts.values())
        if len(islands) > 1 or self.outside:  # beside others, a part that computes nothing is not worth a call
            islands = [part for part in islands if any(node.op not in _IDLE_OPS for node in part)]
        return Partition(islands, {node: self.outside[node] for node in self.graph if node in self.outside})

    def _obstacle(self, node: Node) -> str | None:
        if node in self.feeds:
            return None
        reason = self.obstacles.why_not_move(node)
        if reason or node not in self.outputs:
            return reason
        if node in self.looked_up:
            return _LOOKED_UP
        if self.binds_controls and not node.outputs and sum(not output.outputs for output in self.outputs) > 1:
            return _UNEQUAL
        return None if self._may_cross(node) and all(map(self._may_cross, node.outputs)) else _UNRETURNABLE

    # Units

    def _may_cross(self, item: Node | Value) -> bool:
        """Whether a value, or the completion of a node, means the same on both sides of a call."""
        if self.flow.is_confined(item):
            return False
        if not isinstance(item, Value):
            return True
        if item.dtype == DType.resource:  # only a handle straight from a lasting resource is known to be good
            node = item.node
            creates = node in self.effects and not is_call(node) and not state.is_step_local(node.op)
            return creates or node in self.feeds
        return not item.dtype.is_ref

    def _is_binding(self, value: Value) -> bool:
        """Both ends of a ref stay outside anyway. A bond would also hold back all between a read and an update."""
        return self.flow.is_confined(value) if value.dtype.is_ref else not self._may_cross(value)

    def _units(self) -> list[_Unit]:
        """The units, producers first."""
        bonds: list[tuple[Node, Node]] = []
        holders = self.graph.producing(lambda dtype: dtype.is_ref or dtype == DType.resource)
        for node in filter(holders.__contains__, self.order) if self.flow.is_trivial else self.order:
            if not self._may_cross(node):
                bonds += [(user, node) for user in node.consumers]
            elif not all(map(self._may_cross, node.outputs)):
                bonds += [(use.node, node) for value, use in node.output_uses() if self._is_binding(value)]
        if self.binds_controls:
            ordering = downstream([*self.feeds, *self.effects])  # the nodes that it means something to wait for
            waiting = filter(self.graph.with_control_inputs().__contains__, self.order)
            bonds += [(node, control) for node in waiting for control in node.control_inputs if control in ordering]
        if not bonds:
            return [(node,) for node in self.order]
        import networkx  # slow to import, and most graphs have no bonds

        bound: networkx.DiGraph[Node] = networkx.DiGraph(bonds)
        bound.add_nodes_from(self.order)
        bound.add_edges_from((node, user) for node in self.order for user in node.consumers)
        units = networkx.condensation(bound)
        position = {node: index for index, node in enumerate(self.order)}
        return [sorted(units.nodes[u]["members"], key=position.__getitem__) for u in networkx.topological_sort(units)]

    # Needs and allowances

    def _find_needs(self, units: list[_Unit]) -> None:
        sources: list[Node | Value] = [node for node in self.order if node in self.effects]
        sources += [value for node in self.order if node in self.feeds for value in node.outputs]
        self.bits = {source: 1 << index for index, source in enumerate(sources)}
        for unit in units:
            if len(unit) == 1:
                self.need[unit[0]] = self._need_of(unit[0])
            else:
                _settle(unit, self.need, self._need_of)

    def _need_of(self, node: Node) -> int:
        """What it takes for a node to run. Feeding a tensor spares its readers that, but not what waits for its node.

        Only a Placeholder counts as done when it is fed.
        """
        need = self.bits.get(node.outputs[0] if node.op in REQUIRED_FEEDS and node.outputs else node, 0)
        producers: Iterable[Node] = node.producers
        if not self.feeds.isdisjoint(producers):
            producers = [*node.control_inputs, *(value.node for value in node.inputs if value not in self.bits)]
            for value in node.inputs:
                need |= self.bits.get(value, 0)
        for producer in producers:
            need |= self.need.get(producer, 0)
        return need

    def _allowance_of(self, node: Node) -> int:
        allowance = self.need[node] if node in self.outputs or node in self.upkeep else _ANYTHING
        for user in node.consumers:
            allowance &= self.need[user] if user in self.feeds else self.allowance.get(user, _ANYTHING)
        return allowance

    def _find_upkeep(self) -> None:
        """The targets that are run to look after state: initializers, savers and train ops.

        Callers reach into these by name, as when they feed a saver's file name, so nothing moves
        for their sake.
        """
        holders = [node for node in self.effects if any(map(_is_state, (*node.inputs, *node.outputs)))]
        touching = downstream(holders)
        saving = downstream(node for node in self.effects if node.op in state.CHECKPOINT)
        for node in touching | saving:
            if node.op == "Identity" and node.outputs and node.outputs[0].dtype == DType.resource:
                continue  # such as the one that follows a While for each variable that it uses
            if node in self.outputs or not node.is_used:
                only_state = all(map(_is_state, node.inputs)) and not is_call(node)
                if node in saving or not node.outputs or only_state or any(map(_is_state, node.outputs)):
                    self.upkeep.add(node)

    # Placing

    def _follow_consumers(self, node: Node) -> bool:
        """Decide on an ordinary node whose consumers all share one island, as most do. Return whether it was one."""
        users = node.consumers
        if not users or not self.inside.issuperset(users):
            return False
        allowance, stage = self.allowance[users[0]], self.stage[users[0]]
        for user in users[1:]:
            if self.allowance[user] != allowance or self.stage[user] != stage:
                return False
        if self.need[node] & ~allowance:
            return False
        self.allowance[node], self.stage[node] = allowance, stage
        self.inside.add(node)
        self.wanted.add(node)
        return True

    def _place(self, unit: _Unit) -> None:
        """Decide on a unit, all of whose consumers are decided."""
        _settle(unit[::-1], self.allowance, self._allowance_of)
        users = [user for node in unit for user in node.consumers if user in self.stage]
        if any(user in self.wanted and user.op != "PlaceholderWithDefault" for user in users) or any(
            node in self.outputs and node not in self.upkeep for node in unit
        ):
            self.wanted.update(unit)
        allowance = _ANYTHING
        for node in unit:
            allowance &= self.allowance[node]
        reason = self._reason_to_stay(unit, allowance)
        if reason is None:
            self.inside.update(unit)
        stage = max([self.stage[user] + (reason is not None and user in self.inside) for user in users], default=0)
        for node in unit:
            self.stage[node] = stage
            if reason is None:
                self.allowance[node] = allowance
            elif node not in self.feeds:
                self.outside.setdefault(node, reason)

    def _reason_to_stay(self, unit: _Unit, allowance: int) -> str | None:
        if unit[0] not in self.wanted:
            return _UNNEEDED if allowance == _ANYTHING else _UPKEEP
        for node in unit:
            if node in self.outside or node in self.feeds or node in self.upkeep or node in self.ref_readers:
                return _UPKEEP if node in self.upkeep and node not in self.outside else _BOUND
        if not self.need[unit[0]] and any(value.dtype in INDEX_DTYPES for value in unit[0].outputs):
            read_outside = (use.node for _, use in unit[0].output_uses() if use.node not in self.inside)
            if any(user not in unit for user in read_outside):
                return _SIZE
        return _UNEQUAL if any(self.need[node] & ~allowance for node in unit) else None


def _settle(unit: _Unit, values: dict[Node, int], compute: Callable[[Node], int]) -> None:
    """Compute a value for each node of a unit, going round its loops until none changes."""
    before = None
    while before != (current := [values.get(node) for node in unit]):
        before = current
        for node in unit:
            values[node] = compute(node)


def _is_state(value: Value) -> bool:
    return value.dtype.is_ref or (value.dtype == DType.resource and not state.is_step_local(value.node.op))
