"""set-device: one device for all nodes."""

from graphxform import Context, Module, Pass, PipelineError, option, register_pass
from graphxform.ir.names import is_legal_device


@register_pass
class SetDevice(Pass):
    """Request one device for every node, in function bodies too.

        set-device(device="/device:CPU:0", if_default=true)

    Whether that device has a kernel for each op is not checked.
    """

    device: str = option(default="", help="The device. An empty one clears the requests.")
    if_default: bool = option(default=False, help="Only the nodes that request no device yet.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_legal_device(self.device):
            raise PipelineError(f"{self.device!r} is not a device: those look like '/cpu:0' or '/job:a/device:GPU:1'")

    def run(self, module: Module, context: Context) -> None:
        for node in module.nodes():
            if node.device != self.device and not (self.if_default and node.device):
                node.device = self.device
                context.changed("devices set")
