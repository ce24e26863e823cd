"""fuse-resize-and-conv: a bilinear resize inside the convolution that reads it."""

from graphxform import Node, Rewriter, RulePass, Value, register_pass, rule
from graphxform.passes.graph_transform_tool.fusing import FUSED, fused


@register_pass
class FuseResizeAndConv(RulePass):
    """Fuse a ResizeBilinear into the Conv2D that reads it, so that TensorFlow never holds the resized image.

        before   r = ResizeBilinear(x, size)        after   y = FusedResizeAndPadConv2D(x, size, zeros, w)
                 y = Conv2D(r, w)

    It declines where `fuse-pad-and-conv` does, and for a resize with other users or with `half_pixel_centers`, as in
    TensorFlow 2.
    """

    @rule("Conv2D", counts=FUSED)
    def fuse(self, conv: Node, rw: Rewriter) -> Value:
        return fused(conv, rw, resizes=True, pads=False)
