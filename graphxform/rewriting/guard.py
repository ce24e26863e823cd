"""Which graphs and nodes a pass may touch."""

from graphxform.analysis.effects import is_call
from graphxform.dialect.control_flow import KEPT_BY_GRAPPLER, V1_CONTROL_FLOW
from graphxform.dialect.state import TPU_ATTRS
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.pipeline.context import Context

_COMPILER_MARKS = TPU_ATTRS | {"_xla_compile_id"}
_GRADIENT_ATTR = "_gradient_op_type"


class Guard:
    """Judges a module. Make one for each pass, or each round of it, while the module is whole."""

    def __init__(self, context: Context) -> None:
        self.context, self.module, self.analyses = context, context.module, context.analyses
        self.faulty = self.analyses.faulty
        self._excluded = dict.fromkeys(self.analyses.overwritten, "an in-place op overwrites what comes from it")
        self._excluded |= dict.fromkeys(self.faulty, "it is faulty")
        self._with_gradient = self.module.gradients()[1]

    def why_not_edit(self, graph: Graph) -> str | None:
        """Why the nodes of a graph may not be replaced, if so."""
        if function := graph.function:
            if function.is_generic:
                return "generic function"
            if function.name in self.module.exports.open_functions:
                return (
                    "the SavedModel refers to a tensor in this function, as for a custom gradient, so it stays as it is"
                )
            if function.name in self.analyses.differentiated:
                return "SymbolicGradient differentiates it as it is written"
        return "it has a cycle that is not a loop" if graph.has_cycle else None

    def graphs(self) -> list[Graph]:
        """The graphs whose nodes may be replaced. The others are reported."""
        reasons = {graph: self.why_not_edit(graph) for graph in self.module.graphs()}
        for graph, reason in reasons.items():
            if reason:
                self.context.skipped(graph, reason)
        return [graph for graph, reason in reasons.items() if not reason]

    def why_not_replace(self, node: Node, *, by_copy: bool = False) -> str | None:
        """Why no other node may take this one's place, if so. A copy of a barrier is as good as the barrier."""
        if node in self._excluded:
            return self._excluded[node]
        if self.context.is_looked_up(node):
            return "a loader looks it up by name, so it has to stay as it is"
        attrs = node._attrs
        if not _COMPILER_MARKS.isdisjoint(attrs) or (KEPT_BY_GRAPPLER in attrs and not by_copy):
            return "it is marked for a compiler"
        has_gradient = _GRADIENT_ATTR in attrs and attrs[_GRADIENT_ATTR].value in self._with_gradient
        return "it has a gradient of its own" if has_gradient else None

    def may_replace(self, node: Node) -> bool:
        """Whether a node may be replaced on the strength of what it computes, which a feed would override."""
        return not (self.context.is_input(node) or self.why_not_replace(node))

    def must_stay(self, node: Node) -> bool:
        """Whether a node's uses cannot go to another: callers know it, or a result or a faulty node reads it."""
        if self.context.is_preserved(node) or self.why_not_replace(node):
            return True
        return any(isinstance(user, Boundary) or user in self.faulty for user in node.consumers)

    def may_look_through(self, node: Node) -> bool:
        """Whether a node's work may be done again, and later, by one that reads it."""
        if node.signature is None or node.op in V1_CONTROL_FLOW or is_call(node) or not self.may_replace(node):
            return False
        return not (self.analyses.effects.touches_state(node) or any(value.dtype.is_ref for value in node.inputs))

    def is_hidden(self, node: Node) -> bool:
        """Whether only the readers of a node can tell that it is there."""
        return not (self.context.is_preserved(node) or node.control_users)

    def sole_reader(self, node: Node) -> Node | None:
        """The node that may take over this one's work, if a single use of its first output is all that needs it."""
        use = node.outputs[0].only_use if node.outputs else None
        if use is None or not (node.is_only_used_by({use.node}) and self.is_hidden(node)):
            return None
        return use.node if self.may_look_through(node) and self.may_replace(use.node) else None
