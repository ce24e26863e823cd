"""Legalization patterns for convolutions and pooling."""

import math

from graphxform import Node, Rewriter, Value, rule
from graphxform.analysis.convolutions import group_count
from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.fused_convolutions import BATCH_FAULT, STRIDE_FAULT, shifts_windows
from graphxform.passes.legalize.patterns.formulas import DECOMPOSED
from graphxform.rewriting.casting import cast_to
from graphxform.rewriting.tensors import known_sizes
from graphxform.targets.openvino import WINDOWS


@rule("Conv2D", counts="grouped convolutions made depthwise")
def as_depthwise(conv: Node, rw: Rewriter) -> Value | None:
    image, weights = conv.inputs
    groups, shape, attrs = group_count(conv, rw.shape), rw.shape(weights), conv.attrs
    is_plain = len(set(attrs["strides"]) - {1}) < 2 and {*attrs["dilations"]} == {1}
    height, width = attrs["strides"][2:] if channel_axis(conv.attrs["data_format"]) == 1 else attrs["strides"][1:3]
    is_plain = is_plain and image.dtype in FLOATS
    if groups < 2 or not shape or shape[2] != 1 or None in shape[:2] or height != width or not is_plain:
        return None
    return rw.op("DepthwiseConv2dNative", image, rw.op("Reshape", weights, [*shape[:2], groups, -1]), like=conv)


@rule("Conv2D", "Conv3D", counts="grouped convolutions split")
def split_groups(conv: Node, rw: Rewriter) -> Value | None:
    groups, axis = group_count(conv, rw.shape), channel_axis(conv.attrs["data_format"])
    if groups < 2:
        return None
    images = rw.add("Split", axis, conv.inputs[0], num_split=groups)
    filters = rw.add("Split", -1, conv.inputs[1], num_split=groups)
    parts = [rw.op(conv.op, *pair, like=conv) for pair in zip(images.outputs, filters.outputs, strict=True)]
    return rw.op("ConcatV2", parts, axis)


@rule("Conv2D", "DepthwiseConv2dNative", "MaxPool", counts="paddings made ops of their own")
def pad_first(node: Node, rw: Rewriter) -> Value | None:
    image, margins = node.inputs[0], node.attrs["explicit_paddings"]
    if node.attrs["padding"] != "EXPLICIT" or (node.op == "MaxPool" and image.dtype not in FLOATS):
        return None
    pairs = list(zip(margins[::2], margins[1::2], strict=True))
    padded = rw.op("PadV2", image, pairs, -math.inf) if node.op == "MaxPool" else rw.op("Pad", image, pairs)
    return rw.op(node.op, padded, *node.inputs[1:], like=node, padding="VALID", explicit_paddings=[])


@rule("FusedPadConv2D", "FusedResizeAndPadConv2D", counts=DECOMPOSED)
def unfuse_convolution(node: Node, rw: Rewriter) -> Value:
    image, *size, margins, weights = node.inputs
    if known_sizes(rw, image, slice(1)) != [1]:
        rw.decline(BATCH_FAULT)
    if size:
        resized = rw.op("ResizeBilinear", image, *size, align_corners=node.attrs["resize_align_corners"])
        image = cast_to(resized, image.dtype, rw)
    padded, strides = rw.op("MirrorPad", image, margins, mode=node.attrs["mode"]), node.attrs["strides"][1:3]
    if max(strides) > 2:  # a shorter one leaves too little unread
        sizes, taps = known_sizes(rw, padded, slice(1, 3)), known_sizes(rw, weights, slice(2))
        if shifts_windows(sizes, taps, strides, node.attrs["padding"]):
            rw.decline(STRIDE_FAULT)
    return rw.op("Conv2D", padded, weights, like=node)


@rule("MaxPool3D", "AvgPool3D", counts=DECOMPOSED)
def pool_in_two_steps(node: Node, rw: Rewriter) -> Value | None:
    """Pools each plane, and then across the planes."""
    if channel_axis(node.attrs["data_format"]) == 1:
        return None
    depth, height, width, channels = known_sizes(rw, node.inputs[0], slice(1, None))
    pooled = known_sizes(rw, node.outputs[0], slice(1, None))

    def pool(value: Value, sizes: list[int], axes: tuple[int, int]) -> Value:
        window, strides = ([1, *(node.attrs[name][axis] for axis in axes), 1] for name in ("ksize", "strides"))
        planes = rw.op("Reshape", value, [-1, *sizes, channels])
        return rw.op(node.op.removesuffix("3D"), planes, ksize=window, strides=strides, padding=node.attrs["padding"])

    if node.attrs["ksize"][::4] != [1, 1] or node.attrs["strides"][::4] != [1, 1]:
        return None
    steps = node.attrs["ksize"][1:4], node.attrs["strides"][1:4]
    if node.attrs["padding"] == "SAME" and shifts_windows([depth, height, width], *steps, "SAME"):
        rw.decline("at this stride and size, TensorFlow's own kernels disagree on where the windows start")
    across = pool(pool(node.inputs[0], [height, width], (2, 3)), [depth, pooled[1] * pooled[2]], (1, 0))
    return rw.op("Reshape", across, [-1, *pooled])


@rule("ExtractImagePatches", counts=DECOMPOSED)
def patches_as_slices(node: Node, rw: Rewriter) -> Value:
    """Each place in the window is a strided slice of the padded image."""
    old, new = (known_sizes(rw, value, slice(1, 3)) for value in (node.inputs[0], node.outputs[0]))
    window, strides, rates = (node.attrs[name][1:3] for name in ("ksizes", "strides", "rates"))
    spans = [(new[axis] - 1) * strides[axis] + 1 for axis in (0, 1)]
    extra = [max(spans[axis] + (window[axis] - 1) * rates[axis] - old[axis], 0) for axis in (0, 1)]
    image = rw.op("Pad", node.inputs[0], [(0, 0), *((size // 2, size - size // 2) for size in extra), (0, 0)])

    def part(top: int, left: int) -> Value:
        ends = [0, top + spans[0], left + spans[1], 0]
        return rw.op("StridedSlice", image, [0, top, left, 0], ends, [1, *strides, 1], end_mask=0b1001)

    parts = [part(row * rates[0], column * rates[1]) for row in range(window[0]) for column in range(window[1])]
    return rw.op("ConcatV2", parts, 3) if len(parts) > 1 else parts[0]


@rule("SpaceToBatchND", counts=DECOMPOSED)
def space_to_batch(node: Node, rw: Rewriter) -> Value:
    """One axis at a time, which needs no more than three dimensions. It is how a convolution is dilated."""
    blocks, margins = (rw.constant(value).tolist() for value in node.inputs[1:])
    rank = len(known_sizes(rw, node.inputs[0]))
    value = rw.op("Pad", node.inputs[0], [[0, 0], *margins, *[[0, 0]] * (rank - 1 - len(blocks))])
    sizes = known_sizes(rw, node.outputs[0])
    for axis, block in reversed(list(enumerate(blocks, 1))):
        value = rw.op("Transpose", rw.op("Reshape", value, [-1, block, math.prod(sizes[axis + 1 :])]), [1, 0, 2])
    return rw.op("Reshape", value, sizes)


@rule("BatchToSpaceND", counts=DECOMPOSED)
def batch_to_space(node: Node, rw: Rewriter) -> Value:
    blocks, crops = (rw.constant(value).tolist() for value in node.inputs[1:])
    value, sizes = node.inputs[0], known_sizes(rw, node.inputs[0])
    for axis, block in enumerate(blocks, 1):
        value = rw.op("Transpose", rw.op("Reshape", value, [block, -1, math.prod(sizes[axis + 1 :])]), [1, 0, 2])
        sizes[0], sizes[axis] = sizes[0] // block, sizes[axis] * block
    starts = [0, *(start for start, _ in crops), *[0] * (len(sizes) - 1 - len(blocks))]
    return rw.op("Slice", rw.op("Reshape", value, sizes), starts, known_sizes(rw, node.outputs[0]))


@rule(*WINDOWS, counts="paddings kept apart")
def copy_padded(node: Node, rw: Rewriter) -> Value | None:
    """For a runtime that would merge a Pad into this op wrongly."""
    image = node.inputs[0]
    if node.attrs["padding"] != "SAME" or image.node.op not in ("Pad", "PadV2"):
        return None
    return rw.op(node.op, rw.op("SelectV2", True, image, image), *node.inputs[1:], like=node)
