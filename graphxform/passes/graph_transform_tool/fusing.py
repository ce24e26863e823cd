"""What the three passes that fuse a resize or a mirror padding into a convolution have in common."""

import numpy as np

from graphxform import DType, Node, Rewriter, Value
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.fused_convolutions import BATCH_FAULT, ROW_CACHE_BYTES, STRIDE_FAULT, shifts_windows
from graphxform.rewriting.casting import cast_to

FUSED = "convolutions fused"
_ADVICE = "fix the shape of the input with --input-shape"


def fused(conv: Node, rw: Rewriter, *, resizes: bool, pads: bool) -> Value:
    """One op for a Conv2D and the MirrorPad, the ResizeBilinear or both that come before it."""
    image, weights = conv.inputs
    pad = rw.producer(image, "MirrorPad") if pads else None
    image = pad.inputs[0] if pad else image
    resize = rw.producer(image, "ResizeBilinear") if resizes else None
    margins = rw.constant(pad.inputs[1]) if pad else np.zeros((4, 2))
    if resize and resize.attrs["half_pixel_centers"]:
        rw.decline("the fused op has no half_pixel_centers")
    if reason := _why_attrs_do_not_fit(conv) or _why_sizes_do_not_fit(conv, rw):
        rw.decline(reason)
    if margins.shape != (4, 2) or margins[[0, 3]].any():
        rw.decline("the fused op pads only the height and the width")
    paddings, mode = margins.astype(np.int32), pad.attrs["mode"] if pad else "REFLECT"
    if resize is None:
        return rw.op("FusedPadConv2D", image, paddings, weights, like=conv, mode=mode)
    image, size = resize.inputs
    inputs = cast_to(image, DType.float32, rw), size, paddings, weights  # a resize gives float32, whatever it reads
    corners = resize.attrs["align_corners"]
    return rw.op("FusedResizeAndPadConv2D", *inputs, like=conv, mode=mode, resize_align_corners=corners)


def _why_attrs_do_not_fit(conv: Node) -> str | None:
    attrs = conv.attrs
    if attrs["data_format"] != "NHWC" or attrs["padding"] == "EXPLICIT" or set(attrs["dilations"]) != {1}:
        return "the fused op has no NCHW, explicit padding or dilations"
    if attrs["T"] not in (DType.float32, DType.float64):
        return f"the fused op does not give the same results in {attrs['T']}"
    is_elsewhere = conv.device and "cpu" not in conv.device.lower() and "pu:" in conv.device.lower()
    return "the fused op runs only on a CPU" if is_elsewhere else None


def _why_sizes_do_not_fit(conv: Node, rw: Rewriter) -> str | None:
    image, weights = ([size for size in rw.shape(value) or () if isinstance(size, int)] for value in conv.inputs)
    strides = conv.attrs["strides"]
    if list(rw.shape(conv.inputs[0]) or ())[:1] != [1]:
        return f"{BATCH_FAULT}; for single images, {_ADVICE}"
    if len(image) != 4 or len(weights) != 4:
        return f"the fused kernel is wrong or fails for some sizes; {_ADVICE}"
    if len(strides) != 4 or min(*image, *weights, *strides) < 1 or image[3] != weights[2]:
        return "the fused op takes no groups and no empty tensors"
    if shifts_windows(image[1:3], weights[:2], strides[1:3], conv.attrs["padding"]):
        return STRIDE_FAULT
    width = image[2] + (weights[1] - 1) * (conv.attrs["padding"] == "SAME")
    if weights[0] * width * image[3] * numpy_dtype(conv.attrs["T"]).itemsize > ROW_CACHE_BYTES:
        return "its rows are too large for the cache of TensorFlow's fused kernel"
    return None
