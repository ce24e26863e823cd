"""fuse-resize-pad-and-conv: a bilinear resize and a mirror padding inside the convolution that reads them."""

from graphxform import Node, Rewriter, RulePass, Value, register_pass, rule
from graphxform.passes.graph_transform_tool.fusing import FUSED, fused


@register_pass
class FuseResizePadAndConv(RulePass):
    """Fuse a ResizeBilinear and a MirrorPad into the Conv2D that reads them.

        before   r = ResizeBilinear(x, size)        after   y = FusedResizeAndPadConv2D(x, size, margins, w)
                 p = MirrorPad(r, margins)
                 y = Conv2D(p, w)

    It declines where `fuse-pad-and-conv` or `fuse-resize-and-conv` does. Run it before `fuse-pad-and-conv`, which
    would take the padding alone.
    """

    @rule("Conv2D", counts=FUSED)
    def fuse(self, conv: Node, rw: Rewriter) -> Value:
        return fused(conv, rw, resizes=True, pads=True)
