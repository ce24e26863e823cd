"""Ops that are linear in their weights, and where their output channels go."""

import math
from typing import NamedTuple

import numpy as np

from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.operation import Array
from graphxform.ir.node import Node
from graphxform.passes.folding.steps import AXES_AFTER_CHANNELS
from graphxform.rewriting.constants import Constant, Scope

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

    def after(self, node: Node, scope: Scope) -> "Layout | None":
        """The layout of a node's result, if it only moves elements about and keeps each in its channel."""
        if node.op == "Identity":
            return self
        if node.op == "BatchToSpaceND":
            block = scope.constant(node.inputs[1])
            return self if block and block.size < self.axis else None
        if node.op == "Squeeze":
            axes = {axis % self.rank for axis in node.attrs["squeeze_dims"]}
            if axes and axes.isdisjoint((0, self.axis)):
                return Layout(self.rank - len(axes), self.axis - sum(axis < self.axis for axis in axes))
        return None


class Layer(NamedTuple):
    """A convolution or matrix product with constant weights."""

    node: Node
    weights: Constant
    channel_axes: tuple[int, ...]
    layout: Layout

    @property
    def channels(self) -> int:
        """The output channels that the weights tell apart."""
        return math.prod(self.weights.shape[axis] for axis in self.channel_axes)

    @property
    def may_have_more_channels(self) -> bool:
        """A transposed convolution in groups has a multiple of `channels`."""
        return self.node.op == "Conv2DBackpropInput"

    def scaled(self, scale: Array) -> Array | None:
        """The weights that give each output channel times its scale."""
        weights = self.weights.array()
        if weights is None:
            return None
        shape = [size if axis in self.channel_axes else 1 for axis, size in enumerate(weights.shape)]
        return np.asarray(weights * np.broadcast_to(scale, self.channels).reshape(shape).astype(weights.dtype))


def read_layer(node: Node, scope: Scope) -> Layer | None:
    """The layer that a node is, if any."""
    if node.op not in _LAYERS or not scope.may_replace(node) or node.outputs[0].dtype not in FLOATS:
        return None
    rank, axes = _LAYERS[node.op]
    weights = scope.constant(node.inputs[WEIGHTS_SLOT])
    trailing = AXES_AFTER_CHANNELS.get(node.attrs.get("data_format", "NHWC"))
    if weights is None or len(weights.shape) != rank or trailing is None:
        return None
    return Layer(node, weights, (0,) if node.attrs.get("transpose_b") else axes, Layout(rank, rank - 1 - trailing))
