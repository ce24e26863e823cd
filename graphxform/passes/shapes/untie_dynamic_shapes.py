"""untie-dynamic-shapes: values without their ties again."""

from graphxform.ir.boundary import Boundary
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.passes.shapes.ties import NAMED, PLAIN, QUERY, role_of
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass


@register_pass
class UntieDynamicShapes(Pass):
    """Remove the ties and queries that `tie-dynamic-shapes` added, and give outputs their names back.

        before   h/shape = Shape(h)                  after   y = Relu(h)
                 h/tie = Reshape(h, h/shape)
                 y = Relu(h/tie)

    Other Shape and Reshape nodes stay. So does a tie that has gained control edges, or that is itself an
    input or an output under a name of its own.
    """

    def run(self, module: Module, context: Context) -> None:
        marked = [(role, node) for node in module.nodes() if (role := role_of(node))]
        for wanted, remove in ((PLAIN, _bypass), (NAMED, _return_name), (QUERY, _drop)):
            for node in (node for role, node in marked if role == wanted):
                if node.control_inputs or not remove(node, context):
                    context.skipped(node, "it has been edited, or its name must be preserved")
                else:
                    context.changed("queries removed" if wanted == QUERY else "ties removed")


def _bypass(tie: Node, context: Context) -> bool:
    if context.is_preserved(tie) or tie.control_users or not _is_reshape_by_query(tie):
        return False
    tie.outputs[0].replace_uses(tie.inputs[0])
    tie.graph.remove(tie)
    return True


def _return_name(heir: Node, context: Context) -> bool:
    values = heir.inputs[:1] if _is_reshape_by_query(heir) else heir.inputs if heir.op == "IdentityN" else ()
    node = values[0].node if values else None
    if node is None or values != node.outputs or isinstance(node, Boundary):
        return False
    if context.is_preserved(node) or context.is_input(heir):
        return False
    heir.graph.replace(heir, node)
    return True


def _drop(query: Node, context: Context) -> bool:
    if query.is_used or context.is_preserved(query):
        return False
    query.graph.remove(query)
    return True


def _is_reshape_by_query(node: Node) -> bool:
    return node.op == "Reshape" and len(node.inputs) == 2 and role_of(node.inputs[1].node) == QUERY
