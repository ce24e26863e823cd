"""fuse-pad-and-conv: a mirror padding inside the convolution that reads it."""

from graphxform import Node, Rewriter, RulePass, Value, register_pass, rule
from graphxform.passes.graph_transform_tool.fusing import FUSED, fused


@register_pass
class FusePadAndConv(RulePass):
    """Fuse a MirrorPad into the Conv2D that reads it, so that TensorFlow never holds the padded image.

        before   p = MirrorPad(x, margins)        after   y = FusedPadConv2D(x, margins, w)
                 y = Conv2D(p, w)

    The fused op is for TensorFlow on a CPU, and may round differently. Its kernel gives every image of a batch the
    result of the first, shifts its windows where a stride leaves several rows or columns unread, and fails if the
    rows under the filter take over 8 MiB. So a convolution stays unless the shapes rule these out: set them first,
    with a batch of one. It also stays with NCHW, dilations, groups, explicit padding, half precision or another
    device, or if the MirrorPad has other users or varying margins.
    """

    @rule("Conv2D", counts=FUSED)
    def fuse(self, conv: Node, rw: Rewriter) -> Value:
        return fused(conv, rw, resizes=False, pads=True)
