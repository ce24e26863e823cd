"""Layers and other ops on images that ONNX has its own op for."""

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops import activations, arithmetic, resizing, shapes
from graphxform.export.ops.quantization import FAKE_QUANTS, Grid
from graphxform.export.registry import ONNX
from graphxform.ir.node import Node

_F32 = DType.float32


@ONNX.translates("BiasAdd BiasAddV1")
def bias_add(node: Node, b: Builder, x: Expr, bias: Expr) -> Expr:
    base, [axis], order = moves.behind(x, [1 if node.attrs.get("data_format") == "NCHW" else -1])
    convolution, source = base.producer, node.inputs[0]
    is_bare = convolution and convolution.op in ("Conv", "ConvTranspose") and len(convolution.inputs) == 2
    is_private = source.node.op.startswith(("Conv", "Depthwise")) and source.only_use
    if convolution and is_bare and is_private and bias.load and axis == 1:
        biased = b.op(convolution.op, *convolution.inputs, bias, **convolution.attrs)
        return moves.viewed(biased.shaped(base.shape), order)
    return arithmetic.bias_add(node, b, x, bias)


@ONNX.translates("LRN")
def local_response(node: Node, b: Builder, x: Expr) -> Expr:
    bias, alpha, beta = (float(node.attrs[name]) for name in ("bias", "alpha", "beta"))
    if min(alpha, beta) <= 0:  # which onnxruntime's op refuses
        return activations.local_response(node, b, x)
    x, size = moves.moved(moves.ranked(x, 4), -1, 1), 2 * node.attrs["depth_radius"] + 1
    return moves.moved(x.apply("LRN", size=size, bias=bias, alpha=alpha * size, beta=beta).shaped(x.shape), 1, -1)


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


@ONNX.translates("DepthToSpace SpaceToDepth")
def blocks(node: Node, b: Builder, x: Expr) -> Expr:
    axis = {"NHWC": -1, "NCHW": 1}.get(node.attrs["data_format"])
    if axis is None or x.dtype not in FLOATS:
        return shapes.blocks(node, b, x)
    x = moves.moved(moves.ranked(x, 4), axis, 1)
    return moves.moved(x.apply(node.op, blocksize=node.attrs["block_size"]).shaped([None] * 4), 1, axis)


@ONNX.translates("MirrorPad")
def mirror_pad(node: Node, b: Builder, x: Expr, amounts: Expr) -> Expr:
    if node.attrs["mode"] != "REFLECT" or x.dtype == DType.string or not x.shape:
        return shapes.mirror_pad(node, b, x, amounts)
    base, _, order = moves.behind(x, [])
    back = np.argsort(order).tolist() if order else range(x.rank)
    sizes = moves.vector(b, [side[axis] for side in shapes.sides_of(amounts, x.rank) for axis in back])
    return moves.viewed(base.apply("Pad", sizes, mode="reflect").shaped([None] * x.rank), order)


@ONNX.translates(FAKE_QUANTS)
def fake_quantize(node: Node, b: Builder, x: Expr, *ends: Expr) -> Expr:
    """QuantizeLinear rounds a tie to even, and TensorFlow upwards. So it is given what is rounded already."""
    grid = Grid.of(node, b, ends)
    if not grid.is_eight_bits:
        return grid.rounded(x)
    settings = [grid.scale, grid.zero.to(DType.uint8)]
    if x.load:
        axis = {"axis": x.rank - 1} if grid.scale.rank else {}
        return grid.stored(x).apply("DequantizeLinear", *settings, dtype=x.dtype, **axis)
    rounded, [at], order = moves.behind(grid.rounded(x), [-1] if x.shape else [0])
    axis = {"axis": at if x.shape else -1} if grid.scale.rank else {}
    stored = rounded.apply("QuantizeLinear", *settings, dtype=DType.uint8, **axis)
    return moves.viewed(stored.apply("DequantizeLinear", *settings, dtype=x.dtype, **axis).shaped(rounded.shape), order)
