"""The rule that fuses a Pad into the padding of the convolution after it."""

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.axis_attrs import spatial_axes
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.fused_convolutions import shifts_windows
from graphxform.dialect.types import Dim


@rule("Conv2D", "DepthwiseConv2dNative", "Conv3D", counts="paddings fused")
def fuse_pad(conv: Node, rw: Rewriter) -> Value | None:
    """A Pad of zeros ahead of a VALID convolution, where SAME puts the filter in the same places.

    The padding never becomes EXPLICIT, which several runtimes lack.
    """
    pad = rw.producer(conv.inputs[0], "Pad", "PadV2", shared=True)
    attrs, rank = conv.attrs, 5 if conv.op == "Conv3D" else 4
    amounts, strides, dilations = rw.constant(pad.inputs[1]), attrs["strides"], attrs["dilations"]
    if attrs["padding"] != "VALID" or attrs["T"] not in FLOATS or any(rw.constant(v).any() for v in pad.inputs[2:]):
        return None
    if amounts.shape != (rank, 2) or not len(strides) == len(dilations) == rank or min(strides) < 1:
        return None
    if conv.op != "Conv2D" and set(dilations) != {1}:  # which not every kernel of theirs heeds
        return None
    spatial = spatial_axes(attrs["data_format"], rank)
    weights = rw.analyses.constant(conv.inputs[1])
    taps = weights.shape if weights else rw.shape(conv.inputs[1])
    sizes = (None,) * rank if set(strides) == {1} else rw.shape(pad.inputs[0])
    if taps is None or sizes is None or not len(taps) == len(sizes) == rank:
        return None
    if any(amounts[axis].any() for axis in range(rank) if axis not in spatial):
        return None
    for axis, count in zip(spatial, taps, strict=False):
        span = (count - 1) * dilations[axis] + 1 if isinstance(count, int) else None
        if span is None or not _is_same(sizes[axis], span, strides[axis], *amounts[axis].tolist()):
            return None
        if (
            rank == 5
            and isinstance(size := sizes[axis], int)
            and shifts_windows([size], [span], [strides[axis]], "SAME")
        ):
            return None
    return rw.op(conv.op, pad.inputs[0], conv.inputs[1], like=conv, padding="SAME")


def _is_same(size: Dim, span: int, stride: int, before: int, after: int) -> bool:
    """Whether SAME starts where these margins do, and takes as many steps. With a stride of one, any size tells."""
    if not isinstance(size, int):
        return stride == 1 and _is_same(1, span, stride, before, after)
    steps = -(-size // stride)
    total = max((steps - 1) * stride + span - size, 0)
    return after >= 0 and before == total // 2 and (before + size + after - span) // stride + 1 == steps
