"""The ops on images, and the other moves, that TensorFlow Lite has its own op for."""

from graphxform.dialect.dtypes import DType
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops import shapes
from graphxform.export.registry import TFLITE
from graphxform.ir.node import Node


@TFLITE.translates("LRN")
def local_response(node: Node, b: Builder, x: Expr) -> Expr:
    options = {name: node.attrs[name] for name in ("bias", "alpha", "beta")}
    return x.apply("LOCAL_RESPONSE_NORMALIZATION", radius=node.attrs["depth_radius"], **options)


@TFLITE.translates("DepthToSpace SpaceToDepth")
def blocks(node: Node, b: Builder, x: Expr) -> Expr:
    if node.attrs["data_format"] != "NHWC" or x.dtype != DType.float32:
        return shapes.blocks(node, b, x)
    op = "DEPTH_TO_SPACE" if node.op == "DepthToSpace" else "SPACE_TO_DEPTH"
    return x.apply(op, block_size=node.attrs["block_size"])


@TFLITE.translates("MirrorPad")
def mirror_pad(node: Node, b: Builder, x: Expr, amounts: Expr) -> Expr:
    if x.dtype != DType.float32 or not x.shape:
        return shapes.mirror_pad(node, b, x, amounts)
    return x.apply("MIRROR_PAD", amounts, mode=node.attrs["mode"])


@TFLITE.translates("ReverseSequence")
def reverse_sequence(node: Node, b: Builder, x: Expr, lengths: Expr) -> Expr:
    if x.dtype != DType.float32 or not all(map(x.size, range(x.rank))):  # the kernel crashes on an empty tensor
        return shapes.reverse_sequence(node, b, x, lengths)
    return x.apply("REVERSE_SEQUENCE", lengths, **{name: x.axis(node.attrs[name]) for name in ("seq_dim", "batch_dim")})
