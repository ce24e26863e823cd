"""inline-calls: flat graphs, for the runtimes and the passes that do not look into functions."""

from collections import deque

from graphxform import Context, Function, Module, Node, Pass, PipelineError, option, register_pass
from graphxform.analysis.reach import direct_callee, with_callees
from graphxform.dialect.control_flow import MUST_COMPILE
from graphxform.dialect.state import RANDOM
from graphxform.ir.islands import is_island
from graphxform.passes.islands.unwrap_islands import UnwrapIslands
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.fusion import fence_grouped_convolutions
from graphxform.rewriting.inlining import MAX_NODES, Inliner


@register_pass
class InlineCalls(Pass):
    """Replace each call by a copy of the function's body, and remove the functions that this leaves unused.

        before   y = PartitionedCall(x) {f: square}      after   y/product = Mul(x, x)
                                                                 y = Identity(y/product)

    It inlines partitioned calls, stateful or not, functions that are called as ops, and islands, at any depth
    and in function bodies too. The copies are named after the call. They wait for its control inputs and stay
    in its loop or branch, and its results wait for the effects that it would run. If, Case and While stay.

    A call stays if its function is recursive or generic, has a gradient function of its own, is marked
    `_noinline`, `api_implements` or `_XlaMustCompile`, holds an unknown op or a resource of its own, or may
    return a dead tensor. So does a call that is an input, that a saver runs, or whose function has effects that
    no result waits for, if whether they run is up to Grappler.

    With `for_inference`, as in `deploy`, those marks and gradients keep no call, so gradients and speed may differ.
    A call for XLA still stays if it draws random numbers, or if the plain CPU kernels cannot run its body.
    And a TensorFlow 2 SavedModel keeps the calls whose copies would enlarge it. A convolution that leaves XLA, and may
    be in groups, gets an Identity before its bias or batch norm. Grappler would fuse them into a kernel without groups.
    `fold-batch-norms` cannot fold through that Identity.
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
            UnwrapIslands().run(module, context)  # which gives the nodes their own names back
        if self.for_inference and (registered := module.gradients()[1]):
            module.drop_registered_gradients()
            context.changed("gradients dropped", len(registered))
        if module.functions:
            self._inline_all(Editor(context))

    def _inline_all(self, editor: Editor) -> None:
        inliner = Inliner(editor, self.max_nodes, for_inference=self.for_inference)
        shared = _shared(editor) if self.for_inference else set()
        from_xla: dict[Node, None] = {}
        for graph in inliner.remaining_graphs():
            pending = deque(graph)
            while pending:
                if (call := pending.popleft()) not in graph or not (callee := direct_callee(call)):
                    continue
                if callee.name in shared:
                    editor.context.skipped(call, "the function is shared, so a copy would enlarge the SavedModel")
                elif reason := inliner.against(call, callee) or _needs_xla(call, callee, editor):
                    editor.context.skipped(call, reason)
                else:
                    is_compiled = call in from_xla or _is_for_xla(call, callee)
                    pending += (copies := inliner.inline(call, callee))
                    from_xla.update(dict.fromkeys(copies if is_compiled else ()))
                    editor.context.changed("calls inlined")
        if from_xla:
            fence_grouped_convolutions(from_xla, Editor(editor.context))


def _shared(editor: Editor) -> set[str]:
    """The functions of a SavedModel that it would hold more than once if they were inlined."""
    exported, sites = editor.module.exports.functions, editor.analyses.calls.sites
    return {name for name in editor.module.functions if exported and (name in exported or len(sites(name)) > 1)}


def _is_for_xla(call: Node, function: Function) -> bool:
    return any(owner.attrs.get(MUST_COMPILE) for owner in (call, function))


def _needs_xla(call: Node, function: Function, editor: Editor) -> str | None:
    """Why a call that is marked for XLA has to be compiled, if so."""
    if not _is_for_xla(call, function):
        return None
    from graphxform.targets.legality import Legality  # which most runs of `deploy` do without
    from graphxform.targets.registry import find_target

    plain, functions = Legality(find_target("tensorflow-cpu"), editor.context, editor.analyses), editor.module.functions
    bodies = (functions[name].graph for name in with_callees(editor.module, [function.name]) if name in functions)
    if any("Random" in node.op or node.op in RANDOM or plain.against(node) for body in bodies for node in body):
        return "only XLA runs it as it is meant"
    return None
