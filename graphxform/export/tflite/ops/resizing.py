"""Resizing with TensorFlow Lite's own ops."""

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops import resizing
from graphxform.export.registry import TFLITE
from graphxform.ir.node import Node


@TFLITE.translates("ResizeBilinear ResizeNearestNeighbor")
def resize(node: Node, b: Builder, x: Expr, size: Expr) -> Expr:
    is_nearest = node.op == "ResizeNearestNeighbor"
    if is_nearest and x.dtype != DType.float32:
        return resizing.resize_nearest(node, b, x, size)
    options = {name: bool(node.attrs.get(name)) for name in ("align_corners", "half_pixel_centers")}
    sizes, x = moves.vector(b, resizing.new_sizes(node, b, size)), moves.ranked(x, 4).to(DType.float32)
    return x.apply("RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR", sizes, **options)
