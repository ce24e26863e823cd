"""Choosing the nodes to convert, so that few Transposes are needed.

Nodes that pass each other tensors in the new layout form a region. A region is converted whole, and then loses the
nodes at its edge that only add Transposes. The best choice would be a minimum cut, which takes more than linear time.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from graphxform import Graph, Node, Value
from graphxform.dialect.control_flow import ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH, V1_CONTROL_FLOW
from graphxform.dialect.state import READ_ONLY
from graphxform.dialect.tensors import elements_of
from graphxform.dialect.traits import RETURNS_INPUT
from graphxform.ir.closure import closure
from graphxform.ir.value import Use
from graphxform.passes.layout.neutral_ops import EITHER_LAYOUT, neutral_rewrite
from graphxform.passes.layout.orders import ORIGINAL, LayoutRewrite, Order, arranged, as_order, as_reshape, between
from graphxform.rewriting.guard import Guard

_TRANSPOSE, _RESHAPE = 16, 1  # their costs
_IDLE = V1_CONTROL_FLOW | {"Identity", "IdentityN", "Reshape", "Transpose"}  # which gain nothing beside a convolution

_Unit = tuple[Node, ...]  # nodes that are converted together: the parts of a loop variable, or else one node


class Plan:
    """The nodes of one graph to convert, among which are all that are `forced`. It edits nothing."""

    def __init__(self, graph: Graph, layout: str, forced: dict[Node, LayoutRewrite], guard: Guard) -> None:
        self.converted: dict[Node, LayoutRewrite] = {}
        self.permutations: dict[Node, Order] = {}  # of the Transposes that are there, and that may change
        self._guard, self._forced = guard, forced
        self._rewrites: dict[Node, LayoutRewrite] = {}
        self._demands: dict[Value, Counter[Order]] = {}  # how many readers want a value in each order
        self._cost = 0  # beyond that of the graph as it is
        for node in graph.execution_order():
            if rewrite := forced.get(node) or self._neutral_rewrite(node, layout):
                self._rewrites[node] = rewrite
                if node.op == "Transpose":
                    self.permutations[node] = rewrite.rows.pop(1)
        self._choose(self._regions(self._units()))

    def given(self, value: Value) -> Order:
        """The order in which a value will be computed."""
        rewrite = self.converted.get(value.node)
        return rewrite.gives.get(value.port, ORIGINAL) if rewrite else ORIGINAL

    def permutation(self, transpose: Node) -> Order:
        """What is left to do for one of the graph's own Transposes."""
        old, wanted = self.permutations[transpose], self.given(transpose.outputs[0])
        return between(self.given(transpose.inputs[0]), _after(old, wanted))

    def takes_any_order(self, use: Use) -> bool:
        """Whether a reader can take a value as it comes: a Transpose, or a Reshape if only axes of size one move."""
        node = use.node
        if use.slot != 0 or node.op != "Reshape":
            return use.slot == 0 and node in self.permutations
        value = node.inputs[0]
        order = self._rewrites[value.node].gives.get(value.port) if value.node in self._rewrites else None
        shape = self._guard.analyses.fact(value).type.shape
        return bool(order and as_reshape(shape, order, ORIGINAL)) and self._guard.may_look_through(node)

    # What may be converted

    def _neutral_rewrite(self, node: Node, layout: str) -> LayoutRewrite | None:
        guard = self._guard
        if node.op not in EITHER_LAYOUT:
            return None
        if node.op in V1_CONTROL_FLOW:
            is_free = guard.may_replace(node) and not any(value.dtype.is_ref for value in node.inputs)
            is_free = is_free and (node.op in EXIT or not guard.context.is_preserved(node))
        elif node.op in RETURNS_INPUT & READ_ONLY:  # stateful only so that TensorFlow does not fold it
            is_free = guard.may_replace(node) and not node.inputs[0].dtype.is_ref
        else:
            is_free = guard.may_look_through(node) and guard.analyses.constant(node.outputs[0]) is None
        return neutral_rewrite(node, layout, guard.analyses) if is_free else None

    def _units(self) -> dict[Node, _Unit]:
        """No Transpose may stand between the parts of a loop variable, so they are converted together or not at all."""
        units: dict[Node, _Unit] = {}
        for node in self._rewrites:
            if node not in units:
                parts = tuple(closure([node], _loop_partners)) if node.op in V1_CONTROL_FLOW else (node,)
                units |= dict.fromkeys(parts, parts if all(part in self._rewrites for part in parts) else ())
        return {node: units[node] for node in self._rewrites if units[node]}

    def _regions(self, units: dict[Node, _Unit]) -> list[list[_Unit]]:
        """Each lists its units in the order of execution."""
        neighbours = {node: list(unit) for node, unit in units.items()}
        for node in units:
            for slot, order in self._rewrites[node].reads.items():
                value = node.inputs[slot]
                if order and value.node in units and self._rewrites[value.node].gives.get(value.port) == order:
                    neighbours[node].append(value.node)
                    neighbours[value.node].append(node)
        firsts: dict[Node, Node] = {}
        regions: dict[Node, dict[_Unit, None]] = {}
        for node, unit in units.items():
            if node not in firsts:
                firsts |= dict.fromkeys(closure([node], neighbours.__getitem__), node)
            regions.setdefault(firsts[node], {})[unit] = None
        return [list(region) for region in regions.values()]

    # Choosing

    def _choose(self, regions: list[list[_Unit]]) -> None:
        is_forced = [any(unit[0] in self._forced for unit in region) for region in regions]
        needed = [unit for region, must in zip(regions, is_forced, strict=True) if must for unit in region]
        self._toggle(node for unit in needed for node in unit)
        self._trim([unit for unit in needed if unit[0] not in self._forced])
        for region in (region for region, must in zip(regions, is_forced, strict=True) if not must):
            before, nodes = self._cost, [node for unit in region for node in unit]
            self._toggle(nodes)
            self._trim(region)
            if self._cost >= before:
                self._toggle([node for node in nodes if node in self.converted])

    def _trim(self, units: Sequence[_Unit]) -> None:
        """Shed from both ends all that costs nothing to shed, which may lead to a gain, and take back what did not."""
        for unit in (*reversed(units), *units):
            if unit[0] in self.converted:
                self._try(unit, slack=0)
        for unit in units:
            if unit[0] not in self.converted:
                self._try(unit, slack=-1 if unit[0].op in _IDLE else 0)

    def _try(self, unit: _Unit, slack: int) -> None:
        before = self._cost
        self._toggle(unit)
        if self._cost > before + slack:
            self._toggle(unit)

    def _toggle(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            rewrite = self._rewrites[node]
            reads = [(node.inputs[slot], order) for slot, order in rewrite.reads.items()]
            values = {*(value for value, _ in reads), *(node.outputs[port] for port in rewrite.gives)}
            transposes = [near for near in (node, *node.consumers) if near in self.permutations]
            self._cost -= self._cost_around(values, transposes)
            if self.converted.pop(node, None) is None:
                self.converted[node] = rewrite
            step = 1 if node in self.converted else -1
            for value, order in reads:
                self._demands[value][order] += step
                self._demands[value][ORIGINAL] -= step
            lined_up = sum(not self._is_constant(node.inputs[slot]) for slot in rewrite.broadcast)
            self._cost += self._cost_around(values, transposes) + step * lined_up * _RESHAPE

    def _cost_around(self, values: Collection[Value], transposes: list[Node]) -> int:
        return sum(map(self._cost_of, values)) + _TRANSPOSE * sum(bool(self.permutation(node)) for node in transposes)

    def _cost_of(self, value: Value) -> int:
        """The cost of giving a value to each reader in the order that it wants."""
        if value not in self._demands:
            self._count_demands(value.node)
        given = self.given(value)
        orders = [order for order, count in self._demands[value].items() if count and order != given]
        if not orders or self._is_constant(value):
            return 0
        shape = self._guard.analyses.fact(value).type.shape
        return sum(_TRANSPOSE if as_reshape(shape, given, order) is None else _RESHAPE for order in orders)

    def _count_demands(self, node: Node) -> None:
        is_preserved = self._guard.context.is_preserved(node)
        self._demands |= {value: Counter({ORIGINAL: int(is_preserved)}) for value in node.outputs}
        for value, use in node.output_uses():
            self._demands[value][ORIGINAL] += not self.takes_any_order(use)

    def _is_constant(self, value: Value) -> bool:
        tensor = self._guard.analyses.constant(value)
        return tensor is not None and elements_of(tensor) is not None


def _after(first: Order, second: Order) -> Order:
    return as_order(arranged(first, second)) if first else second


def _loop_partners(node: Node) -> Iterator[Node]:
    yield from (value.node for value in node.inputs if _is_part_of_a_loop(value.node, node))
    yield from (use.node for _, use in node.output_uses() if _is_part_of_a_loop(node, use.node))


def _is_part_of_a_loop(producer: Node, consumer: Node) -> bool:
    """Whether an edge joins two parts of one loop variable."""
    if consumer.op in SWITCH and len(consumer.inputs) == 2:
        return producer.op in MERGE and consumer.inputs[1].node.op == "LoopCond"
    if consumer.op in MERGE:
        return producer.op in ENTER or producer.op in NEXT_ITERATION
    return consumer.op in EXIT and producer.op in SWITCH
