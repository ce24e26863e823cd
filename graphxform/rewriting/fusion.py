"""Keeping Grappler from fusing a Conv2D with its bias or batch norm, where the fused kernel cannot run it."""

from collections.abc import Iterable

from graphxform.analysis.convolutions import known_groups
from graphxform.dialect.forwarding import PASS_THROUGH
from graphxform.ir.boundary import Boundary
from graphxform.ir.closure import closure
from graphxform.ir.node import Node
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.guard import KEPT_BY_GRAPPLER


def fence_grouped_convolutions(nodes: Iterable[Node], editor: Editor) -> None:
    """Keep each of these that may be a convolution in groups apart from what Grappler would fuse it with."""
    convolutions = [node for node in nodes if node.op == "Conv2D" and not node.is_removed and _may_fuse(node)]
    if convolutions:
        shapes = editor.analyses.infer(trust_hints=False, wanted=convolutions)
        for node in convolutions:
            if known_groups(node, lambda value: shapes[value].type.shape) != 1:
                editor.fence(node.outputs[0])


def _may_fuse(convolution: Node) -> bool:
    """Whether a bias or a batch norm reads it once Identity nodes are gone, or may do so in a caller."""

    def onward(node: Node) -> list[Node]:
        forwards = node is convolution or (node.op in PASS_THROUGH and KEPT_BY_GRAPPLER not in node.attrs)
        return [use.node for _, use in node.output_uses()] if forwards else []

    readers = closure([convolution], onward)
    return any(isinstance(node, Boundary) or node.op.startswith(("BiasAdd", "FusedBatchNorm")) for node in readers)
