"""Layers and other ops on images that ONNX has its own op for."""

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops import activations, arithmetic, shapes
from graphxform.export.registry import ONNX
from graphxform.ir.node import Node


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
