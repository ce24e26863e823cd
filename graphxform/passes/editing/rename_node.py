"""rename-node: another name for one node."""

from graphxform import Context, Module, Pass, PassError, option, register_pass


@register_pass
class RenameNode(Pass, keeps_arithmetic=True):
    """Rename a node of the main graph. Its consumers and colocations follow, and a variable keeps its state.

        rename-node(old_node_name=dense_2/Softmax, new_node_name=probabilities)

    An input or output may be renamed, and later passes preserve it under the new name. It is an error if the new name
    is taken, or if a signature, saver or collection refers to the old one.
    """

    old_node_name: str = option(help="The present name.")
    new_node_name: str = option(help="The name that it gets.")

    def run(self, module: Module, context: Context) -> None:
        graph, exports = module.graph, module.exports
        node, name = graph[self.old_node_name], self.new_node_name.removesuffix(":0")
        if node.name == name:
            return
        for exported, place in exports.places.items():
            if graph.get(exported) is node:
                raise PassError(f"cannot rename {node.name!r}: {place} refers to it")
        context.rename(node, name)
        context.changed("nodes renamed")
