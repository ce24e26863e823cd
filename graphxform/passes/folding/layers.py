"""Ops that are linear in their weights, and where their output channels go."""

import math
from typing import NamedTuple

from graphxform import Node, Tensor, TensorType
from graphxform.analysis.operations import operation
from graphxform.dialect.axes import UnknownAxesError, axis_map
from graphxform.dialect.axis_attrs import channel_axis, is_plain_format
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.operation import Fact
from graphxform.dialect.traits import WEIGHTS
from graphxform.rewriting.guard import Guard

WEIGHTS_SLOT = 1
_CARRYING = frozenset({"Identity", "Squeeze", "BatchToSpaceND"})  # which lie inside a dilated or a 1-D convolution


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
        if node.op not in _CARRYING or node.signature is None or node.attrs.get("squeeze_dims") == []:
            return None
        facts = [Fact(TensorType(node.inputs[0].dtype, [None] * self.rank))]
        for value in node.inputs[1:]:
            tensor = guard.analyses.constant(value)
            facts.append(Fact(TensorType(value.dtype, tensor.shape if tensor else None)))
        try:
            axes = axis_map(operation(node, facts))
        except UnknownAxesError:
            return None
        (given, *_), [result] = axes.inputs.values(), axes.outputs
        if given[0] not in result or not axes.is_carried(given[self.axis]):  # a BiasAdd needs the batch in front
            return None
        return Layout(len(result), list(result).index(given[self.axis]))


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
    if node.op not in WEIGHTS or node.outputs[0].dtype not in FLOATS:
        return None
    rank, _, axes = WEIGHTS[node.op]
    weights, data_format = guard.analyses.constant(node.inputs[WEIGHTS_SLOT]), node.attrs.get("data_format", "NHWC")
    sizes = [size for size in (weights and weights.shape) or () if isinstance(size, int)]
    if weights is None or len(sizes) != rank or not is_plain_format(data_format):
        return None
    axes = (0,) if node.attrs.get("transpose_b") else axes
    channel_shape = tuple(size if axis in axes else 1 for axis, size in enumerate(sizes))
    return Layer(weights, channel_shape, Layout(rank, channel_axis(data_format) % rank))
