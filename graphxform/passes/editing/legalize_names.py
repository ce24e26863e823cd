"""legalize-names: names that TensorFlow accepts."""

from graphxform import Context, Module, Pass, register_pass
from graphxform.ir.names import is_legal_name, legal_name


@register_pass
class LegalizeNames(Pass, keeps_arithmetic=True):
    """Rename each node whose name TensorFlow refuses, with `_` for each character that a name cannot have.

    Inputs and outputs are renamed too, as by `rename-node`. A node that a MetaGraph refers to stays.
    """

    def run(self, module: Module, context: Context) -> None:
        exports = module.exports
        exported = set(map(module.graph.get, exports.places))
        for node in [node for node in module.nodes() if not is_legal_name(node.name)]:
            function, name = node.graph.function, node.graph.unique_name(legal_name(node.name))
            if node in exported or (function and function.name in exports.open_functions):
                context.skipped(node, "the MetaGraph refers to it")
                continue
            (node.graph.rename if function else context.rename)(node, name)
            context.changed("nodes renamed")
