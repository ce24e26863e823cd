"""unroll-loops: straight graphs, for the runtimes that have no loops or no lists."""

from graphxform import Context, Graph, Module, Node, Pass, PipelineError, option, register_pass
from graphxform.analysis.effects import has_seed
from graphxform.analysis.reach import condition_and_body, with_callees
from graphxform.dialect.control_flow import WHILES
from graphxform.passes.control_flow.list_items import ListResolver
from graphxform.passes.control_flow.trip_counts import trip_count
from graphxform.passes.control_flow.unrolling import Computed, Unrolling
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.inlining import MAX_NODES, Inliner

_MAX_ROUNDS = 20  # each is linear, and only a trip count that comes out of another loop needs a further one
_MAX_ITEMS = 1024  # that one read may stack, unless a loop may run more often


@register_pass
class UnrollLoops(Pass):
    """Replace each While whose trip count is proved by that many copies of its body, and resolve its lists.

        before   l = TensorListFromTensor(x)                  after   r = Unpack(x)
                 w = While(0, 2, l, TensorListReserve(2))             a = Tanh(r:0)
                     which writes Tanh(l[i]) to item i                b = Tanh(r:1)
                 y = TensorListStack(w:3)                             y = Pack(a, b)

    The trip count may depend on constants and proved shapes, so run `set-input-shape` first, and for TensorFlow 1's
    loops `raise-control-flow lower-tensor-arrays`. The copies are named `LOOP/ITERATION/NODE`, and share their
    weights. Run `deploy` afterwards to fold the counters.

    A loop stays if its trip count is not proved or is over the limit, if its condition has effects, if it draws
    random numbers from a seed, if only `parallel_iterations=1` orders its effects, or if its body cannot be inlined.
    A list stays if it is an output, or is read at an unknown index or in a function that stays.
    """

    max_iterations: int = option(default=128, help="A loop that runs more often stays.")
    max_nodes: int = option(default=MAX_NODES, help="The most nodes that the copies of all bodies may add.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("max_iterations", "max_nodes"):
            if getattr(self, name) < 0:
                raise PipelineError(f"option {name!r} cannot be negative")

    def run(self, module: Module, context: Context) -> None:
        rounds = _Rounds(self, context)
        for _ in range(_MAX_ROUNDS):
            if not any(graph.with_ops(WHILES) for graph in module.graphs()) or not rounds.unroll():
                break
        for graph in module.graphs():
            for node in graph.with_ops(WHILES):
                context.skipped(node, rounds.declined.get(node, "it is nested too deeply; run the pass again"))
            for node in graph.with_ops({"LoopCond"}):
                context.skipped(node, "it is a TensorFlow 1 loop; run raise-control-flow first")
        for graph in (graph for graph in module.graphs() if graph in rounds.edited):
            for node in (node for node in graph if node.op.startswith("TensorList") and _only_reads(node)):
                context.skipped(node, "what it reads from its list is not known before a run")


class _Rounds:
    """What one run of the pass keeps from round to round."""

    def __init__(self, options: UnrollLoops, context: Context) -> None:
        self._options, self._context, self._nodes_left = options, context, options.max_nodes
        self._computed: Computed = {}
        self.declined: dict[Node, str] = {}
        self.edited: set[Graph] = set()

    def unroll(self) -> bool:
        """Unroll all loops whose trip counts are proved by now, inner ones first. Return whether there was any."""
        context, editor = self._context, Editor(self._context)
        inliner, graphs, emptied = Inliner(editor), set[Graph](), set[str]()
        for loop, trips in self._trip_counts(editor, inliner).items():
            if loop.is_removed:
                continue
            unrolling, size = Unrolling(loop, editor), trips * len(condition_and_body(loop)[1].graph.vertices)
            if reason := "its copies would exceed max_nodes" if size > self._nodes_left else unrolling.why_not_unroll():
                self.declined[loop] = reason
                continue
            self._nodes_left -= size
            graphs.add(loop.graph)
            emptied.update(loop.callees)
            unrolling.unroll(trips, inliner, self._computed)
            context.changed("loops unrolled")
        if graphs:
            self.edited |= graphs
            _remove_unused(context.module, emptied)
            self._resolve_lists(Editor(context))
        return bool(graphs)

    def _trip_counts(self, editor: Editor, inliner: Inliner) -> dict[Node, int]:
        module, limit, counts = editor.module, self._options.max_iterations, {}
        shapes = editor.analyses.infer_with_lists(self._context.is_preserved)
        seeded = editor.analyses.calls.containing(has_seed)
        for graph in (*(module.functions[name].graph for name in inliner.growth.callers_first[::-1]), module.graph):
            loops = graph.with_ops(WHILES, in_order=True)
            barred = editor.guard.why_not_edit(graph) if loops else None
            for loop in loops:
                if reason := barred or inliner.why_not_expand(loop):
                    self.declined[loop] = reason
                elif (trips := trip_count(loop, shapes, editor.guard, limit)) is None:
                    self.declined[loop] = "its trip count is not proved; set-input-shape or pin-input may fix it"
                elif trips > limit:
                    self.declined[loop] = "it runs more often than max_iterations"
                elif trips > 1 and not seeded.isdisjoint(loop.callees):
                    self.declined[loop] = "it draws random numbers from a seed, and each copy would draw the same"
                else:
                    counts[loop] = trips
        return counts

    def _resolve_lists(self, editor: Editor) -> None:
        limit = max(_MAX_ITEMS, self._options.max_iterations)
        for graph in editor.module.graphs():
            if graph in self.edited and any(op.startswith("TensorList") for op in graph.by_op()):
                self._context.changed("list reads resolved", ListResolver(editor, limit).resolve(graph))


def _only_reads(node: Node) -> bool:
    return not any(value.dtype.is_handle for value in node.outputs)


def _remove_unused(module: Module, names: set[str]) -> None:
    """Remove these functions, and those that they call, unless something else refers to them."""
    suspects = with_callees(module, names)
    others = (graph for graph in module.graphs() if not (graph.function and graph.function.name in suspects))
    called = (name for graph in others for node in graph for name in node.callees)
    unused = suspects - with_callees(module, [*called, *module.exports.functions, *module.gradient_functions()])
    module.remove_functions(*(function for name, function in module.functions.items() if name in unused))
