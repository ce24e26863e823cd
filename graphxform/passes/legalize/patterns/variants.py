"""Legalization patterns that replace an op by another variant of it."""

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.passes.legalize.downgrade_ops import DOWNGRADED, OLDER, downgraded


@rule(*OLDER, counts=DOWNGRADED)
def older_variant(node: Node, rw: Rewriter) -> Node:
    return downgraded(node, rw)


@rule("MaxPoolV2", counts=DOWNGRADED)
def constant_window(node: Node, rw: Rewriter) -> Value:
    window, strides = (rw.constant(value).tolist() for value in node.inputs[1:])
    return rw.op("MaxPool", node.inputs[0], like=node, ksize=window, strides=strides)


@rule("Conv", counts=DOWNGRADED)
def fixed_rank(node: Node, rw: Rewriter) -> Value | None:
    attrs, rank = node.attrs, len(node.attrs["strides"])
    if attrs["batch_dims"] != 1 or rank not in (4, 5) or (rank == 5 and attrs["padding"] == "EXPLICIT"):
        return None
    space = "DHW"[5 - rank :]
    layout = f"N{space}C" if attrs["data_format"] == "CHANNELS_LAST" else f"NC{space}"
    dilations = attrs["dilations"] or [1] * rank
    return rw.op(f"Conv{rank - 2}D", *node.inputs, like=node, data_format=layout, dilations=dilations)


@rule("MatrixDiagV2", "MatrixDiagV3", "MatrixDiagPartV2", "MatrixDiagPartV3", counts=DOWNGRADED)
def main_diagonal(node: Node, rw: Rewriter) -> Value | None:
    matrix, *settings = node.inputs
    plain = [0] if "Part" in node.op else [0, -1, -1, 0]  # no offset; and a square, with zeros elsewhere
    is_plain = all((rw.constant(value) == usual).all() for value, usual in zip(settings, plain, strict=False))
    return rw.op(node.op[:-2], matrix) if is_plain else None


@rule("MatrixSetDiagV2", "MatrixSetDiagV3", counts=DOWNGRADED)
def set_main_diagonal(node: Node, rw: Rewriter) -> Value | None:
    return None if rw.constant(node.inputs[2]).any() else rw.op("MatrixSetDiag", *node.inputs[:2])


@rule("NonMaxSuppression", "NonMaxSuppressionV2", counts="ops upgraded")
def suppress_with_any_score(node: Node, rw: Rewriter) -> Value | None:
    """The newer op also has a threshold for scores, at which the older ones put the lowest float."""
    if node.inputs[0].dtype != DType.float32:
        return None
    overlap = node.inputs[3:] or [np.float32(node.attrs["iou_threshold"])]
    return rw.op("NonMaxSuppressionV3", *node.inputs[:3], *overlap, np.finfo(np.float32).min, like=node)


@rule("ShapeN", counts=DOWNGRADED)
def single_shapes(node: Node, rw: Rewriter) -> list[Value]:
    return [rw.op("Shape", value, out_type=node.attrs["out_type"]) for value in node.inputs]


@rule("Rank", counts=DOWNGRADED)
def size_of_shape(node: Node, rw: Rewriter) -> Value:
    return rw.op("Size", rw.op("Shape", node.inputs[0]))
