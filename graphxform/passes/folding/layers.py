"""Ops that are linear in their weights, and where their output channels go."""

import math
from typing import NamedTuple

from graphxform import Node, Tensor
from graphxform.dialect.dtypes import FLOATS
from graphxform.passes.folding.steps import AXES_AFTER_CHANNELS
from graphxform.rewriting.guard import Guard

WEIGHTS_SLOT = 1
# The rank of the weights and of the result, and the axes of the weights that count output channels.
_LAYERS = {
    "Conv2D": (4, (3,)),
    "Conv3D": (5, (4,)),
    "DepthwiseConv2dNative": (4, (2, 3)),
    "Conv2DBackpropInput": (4, (2,)),
    "MatMul": (2, (1,)),
}
LAYER_OPS = frozenset(_LAYERS)


class Layout(NamedTuple):
    """The rank of a tensor, and the axis of its channels."""

    rank: int
    axis: int

    def fits(self, shape: tuple[int, ...], channels: int) -> bool:
        """Whether a constant of this shape varies only by channel, and broadcasts without enlarging the tensor."""
        sizes = enumerate(shape, self.rank - len(shape))
        return len(shape) <= self.rank and all(n == 1 or (axis, n) == (self.axis, channels) for axis, n in sizes)

    def after(self, node: Node, guard: Guard) -> "Layout | None":
        """The layout of a node's result, if it only moves elements about and keeps each in its channel."""
        if node.op == "Identity":
            return self
        if node.op == "BatchToSpaceND":
            block = guard.analyses.constant(node.inputs[1])
            return self if block and block.shape in [(count,) for count in range(self.axis)] else None
        if node.op == "Squeeze":
            axes = {axis % self.rank for axis in node.attrs["squeeze_dims"]}
            if axes and axes.isdisjoint((0, self.axis)):
                return Layout(self.rank - len(axes), self.axis - sum(axis < self.axis for axis in axes))
        return None


class Layer(NamedTuple):
    """A convolution or matrix product with constant weights."""

    weights: Tensor
    channel_shape: tuple[int, ...]  # of the weights, with a 1 for each axis that counts no output channels
    layout: Layout

    @property
    def channels(self) -> int:
        """The output channels that the weights tell apart."""
        return math.prod(self.channel_shape)


def read_layer(node: Node, guard: Guard) -> Layer | None:
    """The layer that a node is, if any."""
    if node.op not in _LAYERS or node.outputs[0].dtype not in FLOATS:
        return None
    rank, axes = _LAYERS[node.op]
    weights = guard.analyses.constant(node.inputs[WEIGHTS_SLOT])
    trailing = AXES_AFTER_CHANNELS.get(node.attrs.get("data_format", "NHWC"))
    sizes = [size for size in (weights and weights.shape) or () if isinstance(size, int)]
    if weights is None or len(sizes) != rank or trailing is None:
        return None
    axes = (0,) if node.attrs.get("transpose_b") else axes
    return Layer(
        weights, tuple(n if axis in axes else 1 for axis, n in enumerate(sizes)), Layout(rank, rank - 1 - trailing)
    )
