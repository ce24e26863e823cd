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

    Loop variables, branch results and branch arguments that nothing needs are dropped. A constant that is passed in
    and never changed moves into the functions that read it. Proved shapes go into the node's `output_shapes`, into
    the hints that its functions' arguments have, and into the `element_shape` of lists. A size of a list's elements
    is proved if all that is written into the list has it. To fix those sizes, run `set-input-shape` first.

    The first two variables of a loop stay, because converters take them for its counter and its limit. So do a result
    with an effect behind it, and all outputs of a preserved node. A constant of over 256 bytes moves only if it is
    then still stored once. A function that something else refers to is copied before its interface changes, unless it
    holds such a constant. A list keeps its shape if it is an input or an output, or if an op reads it that is not
    followed, such as a concatenation or a gradient's sum. For TensorFlow 1's loops, run `raise-control-flow` first.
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
