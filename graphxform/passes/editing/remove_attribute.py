"""remove-attribute: delete an attribute by name."""

from graphxform import Context, Module, Pass, option, register_pass
from graphxform.ir.derived import is_derived


@register_pass
class RemoveAttribute(Pass, lossy=True):
    """Delete an attribute from every node, or from those of one op.

        remove-attribute(attribute_name=Truncate, op_name=Cast)

    The op's default then applies, whatever the value was; `strip-default-attrs` is the safe way to suit an older
    runtime. If the op has no default, the graph is not saved unless a later pass mends it.
    """

    attribute_name: str = option(help="The attribute.")
    op_name: str = option(default="*", help="Only the nodes of this op.")

    def run(self, module: Module, context: Context) -> None:
        context.expect_faults()
        name = self.attribute_name
        for node in module.nodes():
            if self.op_name in ("*", node.op) and (name in node.attrs or is_derived(node, name)):
                del node.attrs[name]
                context.changed("attributes removed")
