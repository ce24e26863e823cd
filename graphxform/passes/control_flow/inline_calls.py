"""inline-calls: flat graphs, for the runtimes and the passes that do not look into functions."""

from collections import deque
from collections.abc import Mapping

from graphxform import Context, Module, Pass, PipelineError, option, register_pass
from graphxform.analysis.reach import direct_callee
from graphxform.ir.islands import is_island
from graphxform.passes.control_flow.xla import NEEDS_XLA, CompiledBody, adapt, is_compiled
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.inlining import MAX_NODES, Inliner


@register_pass
class InlineCalls(Pass):
    """Replace each call by a copy of the function's body, and remove the functions that this leaves unused.

        before   y = PartitionedCall(x) {f: square}      after   y/product = Mul(x, x)
                                                                 y = Identity(y/product)

    It inlines calls and islands at any depth. If, Case and While stay. The copies are named after the call, or under
    a short scope such as `call_1` where calls nest.

    A call stays if it is an input or a saver runs it. So does one whose function is recursive or generic, holds an
    unknown op or its own resource, may return a dead tensor, or leaves it to Grappler whether an effect runs. Without
    `for_inference`, which `deploy` sets, a gradient function or the mark `_noinline`, `api_implements` or
    `_XlaMustCompile` also keeps it.

    A TensorFlow 2 SavedModel keeps the calls whose copies would enlarge it, and any SavedModel those that XLA
    compiles. In a bare graph a compiled call is inlined with XLA's meaning, so that a gather clamps its indices and
    an assertion does nothing. It stays if it draws random numbers, or if plain CPU kernels cannot give the same
    results.
    """

    max_nodes: int = option(
        default=MAX_NODES,
        help="The most that further copies of one function may add. A kilobyte of data counts as one.",
    )
    for_inference: bool = option(default=False, help="Also inline calls that are marked, or have their own gradient.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_nodes < 0:
            raise PipelineError("option 'max_nodes' cannot be negative")

    def run(self, module: Module, context: Context) -> None:
        if any(map(is_island, module.functions.values())):
            from graphxform.passes.islands.unwrap_islands import UnwrapIslands

            UnwrapIslands().run(module, context)  # which gives the nodes their own names back
        if self.for_inference and (registered := module.gradients()[1]):
            module.drop_registered_gradients()
            context.changed("gradients dropped", len(registered))
        if module.functions:
            needing_xla = self._prepare_compiled_calls(context) if self.for_inference else {}
            self._inline_all(Editor(context), needing_xla)

    def _inline_all(self, editor: Editor, needing_xla: Mapping[str, str | None]) -> None:
        context, inliner = editor.context, Inliner(editor, self.max_nodes, for_inference=self.for_inference)
        shared = _shared(editor) if self.for_inference else set()
        for graph in inliner.remaining_graphs():
            pending = deque(graph)
            while pending:
                if (call := pending.popleft()) not in graph or not (callee := direct_callee(call)):
                    continue
                is_for_xla, reason = is_compiled(call, callee), inliner.why_not_inline(call, callee)
                if is_for_xla and not reason:
                    reason = needing_xla.get(callee.name, NEEDS_XLA)
                if self.for_inference and context.is_looked_up(call):  # it saves or restores
                    continue
                if callee.name in shared:
                    context.skipped(call, "the function is shared, so a copy would enlarge the SavedModel")
                elif reason:
                    context.skipped(call, reason)
                else:
                    if is_for_xla:
                        context.note("XLA no longer compiles these calls, whose results are the same", call)
                    pending += inliner.inline(call, callee)
                    context.changed("calls inlined")

    def _prepare_compiled_calls(self, context: Context) -> Mapping[str, str | None]:
        """Adapt the functions that XLA compiles to TensorFlow's own kernels.

        Return why each of them still needs XLA, or None for one that is ready to be inlined.
        """
        module, editor = context.module, Editor(context)
        inliner, sites = Inliner(editor, self.max_nodes, for_inference=True), editor.analyses.calls.sites
        compiled = [
            function
            for function in module.functions.values()
            if any(
                is_compiled(call, function) and not inliner.why_not_inline(call, function)
                for call in sites(function.name)
            )
        ]
        if module.exports.is_meta_graph:
            return {function.name: "XLA compiles it, and a SavedModel keeps such calls" for function in compiled}
        bodies = {function.name: CompiledBody(function, context) for function in compiled}
        reasons = {name: body.why_it_needs_xla() for name, body in bodies.items()}
        nodes = {name: body.to_adapt() for name, body in bodies.items() if not reasons[name]}
        left = adapt((node for some in nodes.values() for node in some), context)
        return reasons | {name: NEEDS_XLA for name in nodes if not left.isdisjoint(nodes[name])}


def _shared(editor: Editor) -> set[str]:
    """The functions of a SavedModel that it would hold more than once if they were inlined."""
    exported, sites = editor.module.exports.functions, editor.analyses.calls.sites
    return {name for name in editor.module.functions if exported and (name in exported or len(sites(name)) > 1)}
