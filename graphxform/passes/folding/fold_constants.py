"""fold-constants: compute now what does not depend on the inputs."""

from graphxform.analysis.shapes import may_be_computed
from graphxform.errors import PipelineError
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import faulty_nodes
from graphxform.passes.attributes.consolidate_attrs import absorb_hints
from graphxform.passes.folding.branches import resolve_branches
from graphxform.passes.folding.switches import resolve_switches
from graphxform.passes.folding.values import Budget, fold_values
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.pipeline.base import Pass, option
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.knowledge import Knowledge, called_after_effects
from graphxform.rewriting.rewrites import can_rewrite
from graphxform.rewriting.shapes import analyse_shapes

_MAX_ROUNDS = 50  # each is linear, and only a predicate that comes out of another conditional needs a further one


@register_pass
class FoldConstants(Pass):
    """Replace what can be computed ahead of a run by its result.

        before   a = Const(2)                after   c = Const(6)
                 b = Const(3)                        y = Mul(x, c)
                 c = Mul(a, b)
                 y = Mul(x, c)

    It folds ops on constants, shape queries on proved dimensions, and conditionals with a known predicate:
    Switch and Merge lose the branch that is never taken, and If and Case become a call of the one that is.
    A constant takes the name of the node that it replaces, and keeps its control dependencies, its loop and
    its branch. What only the folded nodes used is removed. Floats may differ from TensorFlow's in rounding.

    Nothing is folded that has effects or touches files, or that is an input, even one with a default. An op
    stays if it has no kernel here, if TensorFlow would fail on it, or if the kernel cannot be sure of matching
    TensorFlow, as for sums in half precision. A result that would be both large and larger than its inputs is
    declined before it is allocated. A Switch stays if its other branch holds a preserved name, or is all that makes
    an effect outside the conditional run.
    """

    max_bytes: int = option(default=102400, help="A result above this size is large.")
    trust_hints: bool = option(default=False, help="Also fold the dimensions that only a hint states.")
    exclude_op: tuple[str, ...] = option(default=(), help="Ops that are not to be folded.")
    exclude_node: tuple[str, ...] = option(default=(), help="Nodes of the main graph that are not to be folded.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_bytes < 0:
            raise PipelineError("option 'max_bytes' cannot be negative")

    def run(self, module: Module, context: Context) -> None:
        if self.trust_hints:
            absorb_hints(module, context)
        graphs = [graph for graph in module.graphs() if can_rewrite(graph, context)]
        constants = (node.attrs.raw.get("value") for node in module.nodes() if node._op == "Const")
        budget = Budget(self.max_bytes, sum(attr.size for attr in constants if attr))
        declined: dict[Node, str] = {}
        for _ in range(_MAX_ROUNDS):
            declined.clear()
            if not self._round(module, graphs, budget, declined, context):
                break
        for node, reason in declined.items():
            context.skipped(node, reason)

    def _round(
        self, module: Module, graphs: list[Graph], budget: Budget, declined: dict[Node, str], context: Context
    ) -> bool:
        """Analyse the module, and make in each graph the first kind of change that applies."""
        wanted = may_be_computed(module.graph)
        if not wanted and not module.functions:
            return False
        shapes = analyse_shapes(module, context, trust_hints=self.trust_hints, wanted=wanted)
        obstacles, faulty = Obstacles(module), faulty_nodes(module)
        faulty.update(node for node in module.nodes() if node._op in self.exclude_op)
        faulty.update(filter(None, map(module.graph.get, self.exclude_node)))
        late = called_after_effects(module, obstacles.effects)
        progress = False
        for graph in graphs:
            known = Knowledge(graph, shapes, obstacles.effects, obstacles.dying_functions, late, faulty, context)
            if count := resolve_switches(graph, known, declined) or resolve_branches(graph, known, obstacles):
                context.changed("conditionals resolved", count)
            else:
                context.changed("nodes folded", count := fold_values(graph, known, budget, declined))
            progress |= bool(count)
        return progress
