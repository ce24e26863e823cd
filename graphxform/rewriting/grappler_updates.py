"""Where Grappler, TensorFlow's graph optimizer, would drop an update of a variable that a session runs."""

from collections.abc import Collection, Iterable
from functools import reduce
from operator import or_

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.ancestry import ancestry
from graphxform.analysis.reach import bodies_of, upstream, with_callees
from graphxform.analysis.resources import nodes_running
from graphxform.dialect.control_flow import BRANCHING, CALL_FORMS, ENTER, KEPT_BY_GRAPPLER, MERGE
from graphxform.dialect.state import writes_variable
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Use, Value

_CONDITIONALS = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
_SAFE_PREDICATES = frozenset({"LoopCond", "Placeholder"})


class Updates:
    """The updates behind each tensor of the main graph, if some nodes are fed. A mask has a bit for each."""

    def __init__(self, module: Module, analyses: Analyses, fed: Collection[Node]) -> None:
        self._module, self._graph, self._analyses, self._fed = module, module.graph, analyses, fed
        self._updates: list[Node] = []
        if any(body.with_ops(MERGE | _CONDITIONALS) for body in module.graphs()):
            ops = {op for body in module.graphs() for op in body.by_op() if writes_variable(op)}
            self._updates = nodes_running(module, ops) if ops else []
        self._own = {node: 1 << place for place, node in enumerate(self._updates)}
        order = self._graph.topological_order() if self._updates else []
        self._behind = ancestry(order, self._updates, lambda node: [*self._unfed(node.inputs), *node.control_inputs])

    def predicates(self) -> list[Use]:
        """The uses of the predicates of each conditional in which only some branches need an update outside it.

        In a function, that is taken to be any conditional, once an argument needs an update.
        """
        if not self._updates:
            return []
        module, graph = self._module, self._graph
        uses = [Use(node, 0) for node in graph.with_ops(_CONDITIONALS) if self._branches_differ(node)]
        calls = (node for node in graph.with_ops({*CALL_FORMS, *module.functions}) if self._needs(node.inputs))
        reached = with_callees(module, (name for node in calls for name in node.callees))
        bodies = (function.graph for name, function in module.functions.items() if name in reached)
        uses += [Use(node, 0) for body in bodies for node in body.with_ops(_CONDITIONALS)]
        before = upstream(filter(self._inputs_differ, graph.with_ops(MERGE)))
        uses += [Use(node, 1) for node in graph.with_ops(BRANCHING) if node in before]
        if any(self._needs(node.inputs) for node in graph.with_ops(ENTER)):  # a loop's body is a branch too
            uses += [Use(node, 0) for node in graph.with_ops({"LoopCond"})]
        predicates = {use: use.value.node for use in uses if use.node not in self._analyses.faulty}
        return [
            use for use, p in predicates.items() if p.op not in _SAFE_PREDICATES and KEPT_BY_GRAPPLER not in p.attrs
        ]

    def _branches_differ(self, conditional: Node) -> bool:
        predicate, *passed = conditional.inputs
        masks = set()
        for branch in bodies_of(conditional):
            read = (value for value, argument in zip(passed, branch.arguments, strict=False) if argument.value.is_used)
            masks.add(self._needs([predicate, *read]))
        return len(masks) > 1

    def _inputs_differ(self, merge: Node) -> bool:
        if not merge.inputs or any(is_back_edge(producer, merge) for producer in merge.producers):
            return False
        masks, flow = [self._needs([value]) for value in merge.inputs], self._analyses.flow(merge)
        uneven = reduce(or_, (mask ^ masks[0] for mask in masks))
        while uneven:
            if not flow.is_in_branch_of(self._updates[place := uneven.bit_length() - 1], merge):
                return True
            uneven ^= 1 << place
        return False

    def _unfed(self, values: Iterable[Value]) -> list[Node]:
        return [value.node for value in values if value.node not in self._fed]

    def _needs(self, values: Iterable[Value]) -> int:
        return reduce(or_, (self._behind.get(node, 0) | self._own.get(node, 0) for node in self._unfed(values)), 0)
