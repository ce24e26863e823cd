"""How a convolution divides its channels into groups."""

from collections.abc import Callable

from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.types import Shape
from graphxform.ir.node import Node
from graphxform.ir.value import Value


def group_count(conv: Node, shape_of: Callable[[Value], Shape | None]) -> int:
    """Into how many groups a convolution is proved to divide its input's channels."""
    return known_groups(conv, shape_of) or 1


def known_groups(conv: Node, shape_of: Callable[[Value], Shape | None]) -> int | None:
    """The number of a convolution's groups, if the shapes tell it."""
    image, weights = map(shape_of, conv.inputs[:2])
    channels = image[channel_axis(conv.attrs["data_format"])] if image and len(image) > 2 else None
    each = weights[-2] if weights and len(weights) > 2 else None
    return channels // each if isinstance(channels, int) and isinstance(each, int) and each else None
