"""remove-device: no more device requests."""

from graphxform import Context, Module, Pass, register_pass


@register_pass
class RemoveDevice(Pass):
    """Clear the device of every node, so that the graph runs on a machine without those devices.

    Colocations stay.
    """

    def run(self, module: Module, context: Context) -> None:
        for node in module.nodes():
            context.changed("devices removed", bool(node.device))
            node.device = ""
