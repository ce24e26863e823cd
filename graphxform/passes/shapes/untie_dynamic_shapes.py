"""untie-dynamic-shapes: remove the ties that tie-dynamic-shapes added."""

from graphxform import Context, Module, Node, Pass, register_pass
from graphxform.ir.boundary import Boundary
from graphxform.passes.shapes.ties import NAMED, PLAIN, QUERY, TIE, role_of
from graphxform.rewriting.editor import Editor


@register_pass
class UntieDynamicShapes(Pass):
    """Remove the ties and queries that `tie-dynamic-shapes` added, and give outputs their names back.

    A tie stays if it has gained control edges, or is an input or an output under a name of its own.
    """

    def run(self, module: Module, context: Context) -> None:
        marked = [(role_of(node), node) for graph in module.graphs() for node in graph.with_attr(TIE)]
        editor = Editor(context)
        for wanted, remove in ((PLAIN, _bypass), (NAMED, _return_name), (QUERY, _drop)):
            for node in (node for role, node in marked if role == wanted):
                if node.control_inputs or not remove(node, editor):
                    context.skipped(node, "it has been edited, or its name must be preserved")
                else:
                    context.changed("queries removed" if wanted == QUERY else "ties removed")


def _bypass(tie: Node, editor: Editor) -> bool:
    if tie.control_users or not _is_reshape_by_query(tie) or editor.why_not_bypass(tie, tie.inputs[:1]):
        return False
    editor.bypass(tie, tie.inputs[:1])
    return True


def _return_name(front: Node, editor: Editor) -> bool:
    values = front.inputs[:1] if _is_reshape_by_query(front) else front.inputs if front.op == "IdentityN" else ()
    node = values[0].node if values else None
    if node is None or values != node.outputs or isinstance(node, Boundary):
        return False
    if editor.context.is_preserved(node) or editor.context.is_input(front):
        return False
    editor.substitute(front, node)
    return True


def _drop(query: Node, editor: Editor) -> bool:
    if query.is_used or editor.context.is_preserved(query):
        return False
    editor.remove([query])
    return True


def _is_reshape_by_query(node: Node) -> bool:
    return node.op == "Reshape" and len(node.inputs) == 2 and role_of(node.inputs[1].node) == QUERY
