"""simplify-loops: loops and conditionals that carry only what they need, and state their shapes."""

from graphxform import Context, Graph, Module, Node, Pass, register_pass
from graphxform.analysis.inlining_cost import InliningCost
from graphxform.dialect.control_flow import FUNCTIONAL
from graphxform.passes.control_flow.stated_shapes import state_shapes
from graphxform.passes.control_flow.trimming import Trimmer
from graphxform.rewriting.calls import CallEditor
from graphxform.rewriting.editor import Editor

_MAX_ROUNDS = 20  # each is linear, and goes down and up all levels of nesting


@register_pass
class SimplifyLoops(Pass):
    """Drop what a While, an If or a Case carries in vain, and write the shapes that are proved into it.

        before   l = TensorListReserve([-1, 16], n)       after   l = TensorListReserve([1, 16], n)
                 w = Const(...)                                   y = While(i, n, h, l)
                 y = While(i, n, h, unused, w, l)                 and w is in the body

    Loop variables, branch results and branch arguments that nothing needs are dropped, and constants move into the
    functions that read them, unless a weight would then be stored twice. A list gets the element shape that all its
    writes have. To fix those sizes, run `set-input-shape` first, and for TensorFlow 1's loops `raise-control-flow`.

    A loop's first two variables stay, as do results with effects and all outputs of a preserved node. A list keeps
    its shape if it is an input or an output, or if an op such as a concatenation reads it.
    """

    def run(self, module: Module, context: Context) -> None:
        if not module.functions or not any(graph.with_ops(FUNCTIONAL) for graph in module.graphs()):
            return
        for _ in range(_MAX_ROUNDS):
            editor = Editor(context)
            trimmer = Trimmer(editor)
            changed = _sweep(_callers_first(editor), trimmer)
            if not (trimmer.separate() or changed):
                break
        for node, reason in trimmer.declined.items():
            context.skipped(node, reason)
        editor = Editor(context)
        calls = CallEditor(editor)
        nodes = [node for graph in editor.guard.graphs() for node in graph.with_ops(FUNCTIONAL)]
        state_shapes(editor, [node for node in nodes if not calls.why_not_edit(node)])


def _callers_first(editor: Editor) -> list[Graph]:
    module = editor.module
    graphs = [module.graph, *(module.functions[name].graph for name in InliningCost(module).callers_first)]
    return [graph for graph in graphs if graph.with_ops(FUNCTIONAL) and not editor.guard.why_not_edit(graph)]


def _sweep(graphs: list[Graph], trimmer: Trimmer) -> bool:
    """Constants and unread results pass from callers to callees, and unread arguments the other way."""

    def trim(node: Node) -> bool:
        if reason := trimmer.calls.why_not_edit(node):
            trimmer.declined[node] = reason
        return not reason and trimmer.trim(node)

    nodes = (node for graph in (*graphs, *graphs[-2::-1]) for node in graph.with_ops(FUNCTIONAL, in_order=True)[::-1])
    return sum(trim(node) for node in nodes if not node.is_removed) > 0
