"""Which graphs and nodes the simplifying passes may touch."""

from graphxform.analysis.effects import Effects
from graphxform.analysis.reach import CallGraph
from graphxform.dialect import state
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import faulty_nodes
from graphxform.pipeline.context import Context
from graphxform.rewriting.rewrites import against_rewriting

_DIFFERENTIATED = "SymbolicGradient differentiates it as it is written"
_CLUSTER_ATTRS = state.TPU_ATTRS | {"_xla_compile_id"}


class Scope:
    """Judges the module as it was when this was made."""

    def __init__(self, module: Module, context: Context) -> None:
        self.context = context
        self.calls = CallGraph(module)
        self.effects = Effects(self.calls)
        self.faulty = faulty_nodes(module)
        self._module = module
        self._using_step_locals = self.calls.containing(lambda node: state.is_step_local(node.op))
        self._differentiated = self.calls.differentiated()
        self._registered = {entry.registered_op_type for entry in module._rest.library.registered_gradients}

    def graphs(self) -> list[Graph]:
        """The graphs that may be edited. The others are reported."""
        editable = []
        for graph in self._module.graphs():
            if reason := self._against(graph):
                self.context.skipped(graph, reason)
            else:
                editable.append(graph)
        return editable

    def _against(self, graph: Graph) -> str | None:
        is_differentiated = graph.function and graph.function.name in self._differentiated
        return against_rewriting(graph) or (_DIFFERENTIATED if is_differentiated else None)

    def is_off_limits(self, node: Node) -> bool:
        """Whether a vertex is faulty, unknown, or marked for a loader, a compiler or a gradient to find."""
        if node in self.faulty or node.signature is None or self.context.is_pinned(node):
            return True
        attrs = node._attrs
        gradient = attrs.get("_gradient_op_type")
        return not _CLUSTER_ATTRS.isdisjoint(attrs) or (gradient is not None and gradient.value in self._registered)

    def must_stay(self, node: Node) -> bool:
        """Whether a node's uses cannot be handed to another: callers know it, or a result or faulty node reads it."""
        if self.context.is_preserved(node) or self.is_off_limits(node):
            return True
        return any(isinstance(user, Boundary) or user in self.faulty for user in node.consumers)

    def uses_step_locals(self, node: Node) -> bool:
        """Whether a node works on a tensor array or a stack, itself or in a function."""
        users = self._using_step_locals
        return state.is_step_local(node.op) or (bool(users) and not users.isdisjoint(node.callees))

    def touching_state(self, graph: Graph) -> list[Node]:
        """The nodes of a graph for which `touches_state` holds."""
        nodes = list(graph)
        if self._using_step_locals or any(op in state.IN_PLACE or state.is_step_local(op) for op in graph._ops()):
            return list(filter(self.touches_state, nodes))
        return self.effects.among(nodes)

    def touches_state(self, node: Node) -> bool:
        """Whether it can matter when, or how often, a node runs."""
        return self.effects.has_effects(node) or self.uses_step_locals(node) or node.op in state.IN_PLACE
