"""rename-op: the same nodes with another op."""

from graphxform import Context, Module, Pass, PipelineError, option, register_pass


@register_pass
class RenameOp(Pass, lossy=True):
    """Give every node of one op another op, with the same name, inputs and attributes.

        rename-op(old_op_name=AddV2, new_op_name=Add)

    Either op may be a custom one. A function body reads outputs by name: an unknown op is taken to call its outputs
    what the old one did, unless `--op-defs` describes it. If the nodes do not suit the new op, the graph is not saved
    unless a later pass mends it.
    """

    old_op_name: str = option(help="The present op.")
    new_op_name: str = option(help="The op that takes its place.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.new_op_name:
            raise PipelineError("option 'new_op_name' cannot be empty")

    def run(self, module: Module, context: Context) -> None:
        context.expect_faults()
        is_known = module.find_signature(self.new_op_name) is not None
        nodes = [node for node in module.nodes() if node.op == self.old_op_name != self.new_op_name]
        for node in nodes:
            labels = node.binding.labels
            node.op = self.new_op_name
            if node.graph.function and not is_known:
                node.label_outputs(labels)
        context.changed("ops renamed", len(nodes))
        if nodes and not is_known:
            context.note("not a known op, so the runtime has to supply it", self.new_op_name)
