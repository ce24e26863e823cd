"""All the analyses of one module, each computed when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from graphxform.analysis.constants import constant_path, overwritten, variable_views
from graphxform.analysis.effects import Effects
from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.reach import CallGraph, downstream
from graphxform.analysis.sensitivity import discretized, near_singularities
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.control_flow import CALL_FORMS, MERGE
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.traits import LAYERS
from graphxform.ir.boundary import Dangling
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import in_order
from graphxform.ir.value import Value
from graphxform.ir.verifier import faulty_nodes

if TYPE_CHECKING:
    from graphxform.analysis.fact_cache import FactCache
    from graphxform.analysis.shapes import Shapes
    from graphxform.dialect.operation import Fact


class Analyses:
    """The cached analyses of a module. `is_fed` says whether callers may feed a node.

    The results stay valid across the rewriter's edits, which change no value, frame or effect.
    They are extended to the nodes that it adds.
    """

    def __init__(self, module: Module, is_fed: Callable[[Node], bool], earlier: Analyses | None = None) -> None:
        self._memory: FactCache | None = earlier._memory if earlier else None
        self._module, self._is_fed = module, is_fed
        self._flows: dict[Graph, FrameAnalysis] = {}
        self._after_effects: dict[Graph, set[Node]] = {}
        self._seen: set[Node] = set()

    @cached_property
    def calls(self) -> CallGraph:
        """Which functions refer to which."""
        return CallGraph(self._module)

    @cached_property
    def effects(self) -> Effects:
        """Which nodes have effects."""
        return Effects(self.calls)

    @cached_property
    def faulty(self) -> set[Node]:
        """The vertices that TensorFlow would refuse."""
        return faulty_nodes(self._module)

    @cached_property
    def overwritten(self) -> set[Node]:
        """The vertices whose output an in-place op may overwrite."""
        return overwritten(self._module, self.calls)

    @cached_property
    def variable_views(self) -> set[Node]:
        """The vertices whose output may alias a ref variable's buffer."""
        return variable_views(self._module)

    @cached_property
    def value_flow(self) -> ValueFlow:
        """Where values come from, across control flow and calls."""
        return ValueFlow(self.calls.sites)

    @cached_property
    def sensitive(self) -> set[Value]:
        """The floats whose rounding error a downstream op may magnify into a jump, an infinity or NaN."""
        module, flow = self._module, self.value_flow
        return discretized(module, flow) | near_singularities(module, flow, self.constant)

    @cached_property
    def differentiated(self) -> set[str]:
        """The functions whose bodies a SymbolicGradient reads."""
        return self.calls.differentiated()

    @cached_property
    def returning_dead(self) -> set[str]:
        """The functions that may return a dead tensor."""
        flows = ((f, FrameAnalysis(f.graph)) for f in self._module.functions.values())
        dead = (f.name for f, flow in flows if any(map(flow.is_confined, (*f.results, *f.control_results))))
        return self.calls.with_callers(dead)

    # When and where nodes run

    def flow(self, node: Node | Graph) -> FrameAnalysis:
        """The frames and deadness of a graph, or of the one that holds a node."""
        graph = node if isinstance(node, Graph) else node.graph
        if graph not in self._flows:
            self._flows[graph] = FrameAnalysis(graph, self.returning_dead)
            self._seen.update(graph.vertices)
        elif isinstance(node, Node) and node not in self._seen:
            self._add(self._unseen_ancestors(node, self._seen.__contains__), graph)
        return self._flows[graph]

    def is_confined(self, item: Node | Value) -> bool:
        """Whether a value, or a node's completion, belongs to a TensorFlow 1 loop or branch."""
        return self.flow(item.node if isinstance(item, Value) else item).is_confined(item)

    def follows_effects(self, node: Node) -> bool:
        """Whether a node touches state, or depends on a node that does."""
        graph = node.graph
        if node not in self._seen:
            self.flow(node)
        if graph not in self._after_effects:
            # Once a function is inlined, an argument's producers run only if the body needs that argument.
            is_exposed = graph.function and graph.function.name in self._called_after_effects
            arguments = graph.function.arguments if graph.function and is_exposed else ()
            self._after_effects[graph] = downstream([*self._effect_roots(graph), *arguments])
        return node in self._after_effects[graph]

    def is_free(self, item: Node | Value) -> bool:
        """Whether a node or a value is outside TensorFlow 1 loops and branches, and depends on no effect."""
        node = item._node if isinstance(item, Value) else item
        return not (self.follows_effects(node) or self._flows[node.graph].is_confined(item))

    def _effect_roots(self, graph: Graph) -> list[Node]:
        faulty = [node for node in self.faulty if node in graph]
        dangling = [producer for node in faulty for producer in node.producers if isinstance(producer, Dangling)]
        return [*self.effects.find(graph, self.effects.touches_state), *faulty, *dangling]

    @cached_property
    def _called_after_effects(self) -> set[str]:
        effects, functions = self.effects, self._module.functions
        sites = [(site, name) for name in functions for site in self.calls.sites(name) if not site.is_removed]
        callees: dict[Graph, list[str]] = {}
        for site, name in sites:
            callees.setdefault(site.graph, []).append(name)
        after = downstream(node for graph in callees for node in effects.find(graph, effects.touches_state))
        exposed = (name for site, name in sites if not after.isdisjoint(site.producers))
        return closure(exposed, lambda name: callees.get(functions[name].graph, ()))

    def _add(self, nodes: Sequence[Node], graph: Graph) -> None:
        self._seen.update(nodes)
        for node in nodes:
            self._flows[graph].visit(node)
        if (after := self._after_effects.get(graph)) is not None:
            new = set(nodes)
            seeds = (node for node in nodes if self.effects.touches_state(node) or not after.isdisjoint(node.producers))
            after |= closure(seeds, lambda node: new.intersection(node.consumers))

    @staticmethod
    def _unseen_ancestors(node: Node, is_known: Callable[[Node], bool]) -> Sequence[Node]:
        return in_order(closure([node], lambda new: [p for p in new.producers if not is_known(p)]))

    # Constants and shapes

    def is_opaque(self, node: Node) -> bool:
        """Whether a node is faulty, overwritten or fed, so that its op and inputs do not determine its outputs."""
        return node in self.faulty or node in self.overwritten or self._is_fed(node)

    def constant(self, value: Value) -> Tensor | None:
        """The tensor that a Const gives a value, directly or through Identity nodes."""
        path = constant_path(value, self.is_opaque)
        return path[-1]._attrs["value"].value if path else None

    def infer(self, *, trust_hints: bool, wanted: Iterable[Node] | None = None) -> Shapes:
        """Infer shapes and constants afresh."""
        from graphxform.analysis.fact_cache import FactCache  # which needs numpy
        from graphxform.analysis.shapes import Shapes

        fed, self._memory = self._fed(), self._memory or FactCache()
        shapes = Shapes(
            self._module, trust_hints=trust_hints, fed=fed, wanted=wanted, memory=self._memory, flow_of=self.flow
        )
        if shapes.is_whole and not trust_hints:
            self.proved = shapes
        return shapes

    def infer_with_lists(self, is_fetched: Callable[[Node], bool]) -> Shapes:
        """Infer afresh, without the hints, and also prove the shapes of the elements of tensor lists."""
        from graphxform.analysis.shapes import Shapes

        return Shapes(self._module, trust_hints=False, fed=self._fed(), fetched=is_fetched)

    def _fed(self) -> set[Node]:
        return set(filter(self._is_fed, self._module.graph))

    @cached_property
    def proved(self) -> Shapes:
        """What follows from the declared inputs and the constants, without the hints."""
        return self.infer(trust_hints=False)

    @cached_property
    def at_layers(self) -> Shapes:
        """As `proved`, but perhaps only for the layers and what they read."""
        return vars(self).get("proved") or self.infer(trust_hints=False, wanted=self._module.graph.with_ops(LAYERS))

    def fact(self, value: Value) -> Fact:
        """What is proved of a value."""
        known = vars(self).get("proved") or self._known
        if value not in known:
            for node in self._unseen_ancestors(value.node, lambda old: all(v in known for v in old.outputs)):
                known.extend(node, is_fed=self._is_fed(node))
        return known[value]

    @cached_property
    def _known(self) -> Shapes:
        """Without loops, calls and variables, a node's facts follow from its ancestors', and are inferred as asked."""
        module = self._module
        is_straight = not (module.functions or module.graph.has_cycle or any(map(_joins_facts, module.graph.by_op())))
        return self.infer(trust_hints=False, wanted=()) if is_straight else self.proved


def _joins_facts(op: str) -> bool:
    return op in MERGE or op in CALL_FORMS or op.startswith(("TensorArray", "Assign"))
