"""fold-constants: compute now what does not depend on the inputs."""

from graphxform import Context, Graph, Module, Node, Pass, PipelineError, option, register_pass
from graphxform.analysis.computable import may_be_computed
from graphxform.passes.folding.branches import resolve_branches
from graphxform.passes.folding.facts import Facts
from graphxform.passes.folding.switches import resolve_switches
from graphxform.passes.folding.values import Budget, fold_values
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.guard import Guard
from graphxform.rewriting.hints import absorb_hints
from graphxform.rewriting.inlining import Inliner

_MAX_ROUNDS = 50  # each is linear, and only a predicate that comes out of another conditional needs a further one


@register_pass
class FoldConstants(Pass):
    """Replace what can be computed ahead of a run by its result.

        before   a = Const(2)                after   c = Const(6)
                 b = Const(3)                        y = Mul(x, c)
                 c = Mul(a, b)
                 y = Mul(x, c)

    It folds ops on constants, shape queries on proved dimensions, and conditionals with a known predicate. A constant
    takes the name of the node that it replaces. Floats may differ from TensorFlow's in rounding, but not those that
    decide an integer, a comparison or a step: in `Ceil(Log(n) / Log(2))` each Log stays.

    Inputs stay, even those with a default, as do ops that have effects, would fail, or have no kernel here that
    matches TensorFlow's. So does a result that would be both large and larger than its inputs. Weights stay small if
    `convert-precision` halved them, or if they are 256 or more integers of eight or four bits. A conditional stays if
    its other branch holds a preserved name or makes an outside effect run, or if its branch cannot be inlined.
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
        graphs = Guard(context).graphs()
        constants = (node.attrs.raw.get("value") for graph in module.graphs() for node in graph.with_ops({"Const"}))
        budget = Budget(self.max_bytes, sum(attr.size for attr in constants if attr))
        declined: dict[Node, str] = {}
        for _ in range(_MAX_ROUNDS):
            if not (wanted := may_be_computed(module.graph)) and not module.functions:
                context.reached_fixed_point()
                return
            excluded = {node for graph in graphs for node in graph.with_ops(self.exclude_op)}
            excluded.update(filter(None, map(module.graph.get, self.exclude_node)))
            facts = Facts(Editor(context), wanted, excluded, self.trust_hints)
            declined = facts.declined
            if not _fold_round(graphs, facts, budget):
                context.reached_fixed_point()
                break
        for node, reason in declined.items():
            context.skipped(node, reason)


def _fold_round(graphs: list[Graph], facts: Facts, budget: Budget) -> bool:
    """Make in each graph the first kind of change that applies. Return whether another round may find more."""
    context, inliner, progress = facts.context, Inliner(facts.editor), False
    for graph in graphs:
        if count := resolve_switches(graph, facts) or resolve_branches(graph, facts, inliner):
            context.changed("conditionals resolved", count)
            progress = True
        else:
            context.changed("nodes folded", count := fold_values(graph, facts, budget))
            progress |= bool(count) and (facts.has_news or len(context.module.functions) > 0)
    context.changed("nodes removed", facts.editor.removed)
    return progress
