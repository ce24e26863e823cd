"""Resizing with ONNX's own op."""

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops import resizing
from graphxform.export.registry import ONNX
from graphxform.ir.node import Node

_F32 = DType.float32


@ONNX.translates("ResizeNearestNeighbor")
def resize_nearest(node: Node, b: Builder, x: Expr, size: Expr) -> Expr:
    """ONNX's Resize rounds its scale otherwise, and so may pick the next pixel. It serves where both repeat pixels."""
    first, repeats = moves.moved(moves.ranked(x, 4), -1, 1), []
    for axis, new in enumerate(resizing.new_sizes(node, b, size), 2):
        picks = resizing.nearest_pixels(node, moves.dim(first, axis), new).known
        if picks is not None and (count := first.size(axis)):
            factor = len(picks) // count
            if factor in (1, 2, 4, 8, 16, 32) and np.array_equal(picks, np.repeat(range(count), factor)):
                repeats.append(factor)
    if len(repeats) < 2 or x.dtype != _F32:
        return resizing.resize_nearest(node, b, x, size)
    settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    result = first.apply("Resize", None, b.constant([1, 1, *repeats], _F32), **settings)
    return moves.moved(result.shaped([None] * 4), 1, -1)


@ONNX.translates("ResizeBilinear")
def resize_bilinear(node: Node, b: Builder, x: Expr, size: Expr) -> Expr:
    x = moves.moved(moves.ranked(x, 4), -1, 1).to(_F32)
    mode = "half_pixel" if node.attrs.get("half_pixel_centers") else "asymmetric"
    settings = {"coordinate_transformation_mode": "align_corners" if node.attrs["align_corners"] else mode}
    sizes = moves.vector(b, [*moves.dims(x)[:2], *resizing.new_sizes(node, b, size)])
    return moves.moved(x.apply("Resize", None, None, sizes, mode="linear", **settings).shaped([None] * 4), 1, -1)
