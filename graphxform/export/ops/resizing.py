"""Resizing images."""

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops.arithmetic import round_half_up
from graphxform.export.registry import translates
from graphxform.ir.node import Node

_F32 = DType.float32


def _scale(node: Node, old: Expr, new: Expr) -> Expr:
    """How far apart the output's pixels are in the input, rounded as TensorFlow does."""
    if not node.attrs["align_corners"]:
        return old.to(_F32) / new.to(_F32)
    return (new > 1).choose((old - 1).to(_F32) / (new - 1).at_least(1).to(_F32), old.to(_F32) / new.to(_F32))


def new_sizes(node: Node, b: Builder, size: Expr) -> list[Expr]:
    """The height and the width of the result."""
    proved = b.input(_F32, b.facts.shape(node.outputs[0]))
    return [b.constant(proved.size(1 + axis) or moves.item(size.as_index(), axis)) for axis in range(2)]


def nearest_pixels(node: Node, old: Expr, new: Expr) -> Expr:
    """For each position along an axis of the result, that of the input's pixel."""
    centres = moves.count_to(old.builder, new).to(_F32) + (0.5 if node.attrs.get("half_pixel_centers") else 0)
    places = centres * _scale(node, old, new)
    nearest = round_half_up(places) if node.attrs["align_corners"] else places.apply("Floor")
    return nearest.to(old.dtype).at_most(old - 1)


@translates("ResizeNearestNeighbor")
def resize_nearest(node: Node, b: Builder, x: Expr, size: Expr) -> Expr:
    x = moves.ranked(x, 4)
    rows, columns = (nearest_pixels(node, moves.dim(x, 1 + at), new) for at, new in enumerate(new_sizes(node, b, size)))
    return moves.gather(moves.gather(x, columns, 2), rows, 1)
