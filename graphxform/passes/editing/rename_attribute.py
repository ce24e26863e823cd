"""rename-attribute: the same value under another name."""

from graphxform import Context, Module, Pass, PipelineError, option, register_pass
from graphxform.ir.derived import written_attrs


@register_pass
class RenameAttribute(Pass, lossy=True):
    """Rename an attribute on every node, or on those of one op.

        rename-attribute(old_attribute_name=keepdims, new_attribute_name=keep_dims, op_name=Sum)

    A node that has both keeps the value of the new one. If the op needs the old one, the graph is not saved unless a
    later pass, such as `rename-op`, mends it.
    """

    old_attribute_name: str = option(help="The present name.")
    new_attribute_name: str = option(help="The name that it gets.")
    op_name: str = option(default="*", help="Only the nodes of this op.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.new_attribute_name:
            raise PipelineError("option 'new_attribute_name' cannot be empty")

    def run(self, module: Module, context: Context) -> None:
        context.expect_faults()
        old, new = self.old_attribute_name, self.new_attribute_name
        if old != new:
            for node in module.nodes():
                if self.op_name in ("*", node.op) and old in (attrs := written_attrs(node)):
                    if new not in attrs:
                        node.attrs[new] = attrs[old]
                    del node.attrs[old]
                    context.changed("attributes renamed")
