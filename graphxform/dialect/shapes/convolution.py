"""Ops that slide a window over an image or a volume: convolutions, pooling and patches, and their gradients."""

from collections.abc import Sequence

import numpy as np

from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.dims import Dims, clash, product, quotient, same, same_dim, total
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import declare
from graphxform.dialect.types import Dim, Shape
from graphxform.errors import ShapeError

declare(
    {
        "Conv2DBackpropInputV2 Dilation2DBackpropInput FractionalMaxPoolGrad": "bhwc -> bhwc",
        "MaxPoolGrad MaxPoolGradV2 MaxPoolGradWithArgmax": "bhwc -> bhwc",
        "Conv2DBackpropFilterV2": "_, hwio -> hwio",
        "Conv3DBackpropInput MaxPool3DGrad": "bdhwc -> bdhwc",
        "Conv3DBackpropFilter": "?????, bdhwc -> bdhwc",
        "Dilation2DBackpropFilter": "_, hwc -> hwc",
        "AvgPoolGrad DepthwiseConv2dNativeBackpropInput FractionalAvgPoolGrad": "=bhwc -> bhwc",
        "AvgPool3DGrad Conv3DBackpropInputV2": "=bdhwc -> bdhwc",
        "Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter": "_, =hwio -> hwio",
        "Conv3DBackpropFilterV2": "_, =dhwio -> dhwio",
    }
)


def _channels_first(op: Operation) -> bool:
    layout = op.attr("data_format", "NHWC")
    if layout == "NCHW_VECT_C":
        raise ValueError("vectorized channels are not modelled")
    return channel_axis(layout) == 1


def _spatial(op: Operation, rank: int) -> range:
    return range(2, rank) if _channels_first(op) else range(1, rank - 1)


def _channel(op: Operation) -> int:
    return 1 if _channels_first(op) else -1


def _image(op: Operation, batch: Dim, spatial: Dims, channels: Dim) -> Shape:
    return Shape((batch, channels, *spatial) if _channels_first(op) else (batch, *spatial, channels))


def _slide(op: Operation, image: Dims, window: Dims, strides: Sequence[Dim], rates: Sequence[int] = ()) -> list[Dim]:
    """The number of places along each spatial axis. Only `window` leaves the batch and the channels out."""
    padding, explicit = op.attr("padding"), op.attr("explicit_paddings") or op.attr("padding_list")
    if len(strides) < len(image) or any(strides[axis] == 0 for axis in _spatial(op, len(image))):
        raise ShapeError(f"it needs {len(image)} strides above zero, not {list(strides)}")
    places: list[Dim] = []
    for axis, taps in zip(_spatial(op, len(image)), window, strict=True):
        size, stride, rate = image[axis], strides[axis], rates[axis] if rates else 1
        if not isinstance(stride, int) or stride < 1 or rate < 1:
            places.append(None)
        elif padding == "SAME":
            places.append(-(-size // stride) if isinstance(size, int) else quotient(size, stride))
        elif isinstance(taps, int):
            border = explicit[2 * axis] + explicit[2 * axis + 1] if explicit else 0
            count = _places(size, (taps - 1) * rate + 1 - border, stride)
            if isinstance(count, int) and count < 0:
                raise clash("the window is larger than the input", window, image)
            places.append(count)
        else:
            places.append(None)
    return places


def _places(size: Dim, extent: int, stride: int) -> Dim:
    if not isinstance(size, int):
        return size if extent == stride == 1 else None
    room = size - extent + stride
    return room // stride if room >= 0 else -(-room // stride)  # kernels round towards zero


def _convolve(op: Operation, image: Dims, weights: Dims) -> Shape:
    channels, per_group = image[_channel(op)], weights[-2]
    if isinstance(channels, int) and isinstance(per_group, int) and per_group and channels % per_group:
        raise clash("the input's channels are not a multiple of the filter's", image, weights)
    groups, filters = quotient(channels, per_group), weights[-1]
    if isinstance(groups, int) and isinstance(filters, int) and groups and filters % groups:
        raise clash(f"the filter's outputs cannot be split into {groups} groups", image, weights)
    return _image(op, image[0], _slide(op, image, weights[:-2], op.attr("strides"), op.attr("dilations")), weights[-1])


@rule("Conv2D _FusedConv2D")
def conv_2d(op: Operation) -> Shape | None:
    """The shape of a convolution of the first input with the second."""
    return _convolve(op, op.ranked(0, 4), op.ranked(1, 4)) if op.attr("filter_format", "HWIO") == "HWIO" else None


@rule("Conv3D _FusedConv3D")
def _conv_3d(op: Operation) -> RuleResult:
    return _convolve(op, op.ranked(0, 5), op.ranked(1, 5))


@rule("Conv")
def _conv(op: Operation) -> RuleResult:
    image, batch_rank, rank = op.shape(0), op.attr("batch_dims"), len(op.attr("strides"))
    if image is None or batch_rank < 0 or rank not in (4, 5) or len(image) != batch_rank + rank - 1:
        return None
    return image[:batch_rank] + _convolve(op, (None, *image[batch_rank:]), op.ranked(1, rank))[1:]


@rule("FusedPadConv2D FusedResizeAndPadConv2D")
def _padded_conv(op: Operation) -> RuleResult:
    image: Dims = op.ranked(0, 4)
    if op.name == "FusedResizeAndPadConv2D":
        image = (image[0], *(op.as_shape(1) or (None, None)), image[3])
    borders = op.integers(-2) or [None] * 8
    padded = [total([dim, *borders[2 * axis : 2 * axis + 2]]) for axis, dim in enumerate(image)]
    return _convolve(op, padded, op.ranked(-1, 4))


@rule("DepthwiseConv2dNative _FusedDepthwiseConv2dNative")
def _depthwise_conv(op: Operation) -> RuleResult:
    image, weights = op.ranked(0, 4), op.ranked(1, 4)
    channels = product([same_dim(image, _channel(op), weights, 2), weights[3]])
    places = _slide(op, image, weights[:2], op.attr("strides"), op.attr("dilations"))
    return _image(op, image[0], places, channels)


@rule("Conv2DBackpropInput")
def _transposed_conv(op: Operation) -> RuleResult:
    sizes, weights, gradient = op.as_shape(0), op.ranked(1, 4), op.ranked(2, 4)
    if sizes is not None and len(sizes) == 2:
        return _image(op, gradient[0], sizes, weights[2])
    return same((gradient[0], None, None, None), sizes)


@rule("Dilation2D")
def _dilation(op: Operation) -> RuleResult:
    image, weights = op.ranked(0, 4), op.ranked(1, 3)
    places = _slide(op, image, weights[:2], op.attr("strides"), op.attr("rates"))
    return (image[0], *places, same_dim(image, 3, weights, 2))


def _pool(op: Operation, image: Dims, window: Dims, strides: Dims) -> Shape:
    axis = _channel(op)
    # MaxPool can also pool channels, in groups that do not overlap.
    channels = quotient(image[axis], window[axis]) if window[axis] == strides[axis] else None
    places = _slide(op, image, [window[axis] for axis in _spatial(op, len(image))], strides)
    return _image(op, image[0], places, channels if window[axis] == 1 or op.name in ("MaxPool", "MaxPoolV2") else None)


@rule("AvgPool MaxPool AvgPool3D MaxPool3D MaxPoolGradGrad MaxPool3DGradGrad MaxPoolGradGradWithArgmax")
def pool(op: Operation) -> Shape:
    """The shape of the first input, pooled as the attributes say."""
    return _pool(op, op.ranked(0, 5 if "3D" in op.name else 4), op.attr("ksize"), op.attr("strides"))


@rule("MaxPoolWithArgmax")
def _pool_with_indices(op: Operation) -> RuleResult:
    return [pool(op), pool(op)]


@rule("MaxPoolV2 MaxPoolGradGradV2")
def _pool_by_inputs(op: Operation) -> RuleResult:
    return _pool(op, op.ranked(0, 4), op.integers(-2) or [None] * 4, op.integers(-1) or [None] * 4)


@rule("FractionalAvgPool FractionalMaxPool")
def _fractional_pool(op: Operation) -> RuleResult:
    dims = map(_shrunk, op.ranked(0, 4), op.attr("pooling_ratio"))
    # TensorFlow's shape function makes the two sequences one element too short.
    return [tuple(dims), (None,), (None,)] if len(op.attr("pooling_ratio")) == 4 else None


def _shrunk(dim: Dim, ratio: float) -> Dim:
    if not isinstance(dim, int):
        return dim if ratio == 1 else None
    return int(np.float32(dim) / np.float32(ratio)) if ratio >= 1 else None  # rounded as the kernel does


@rule("ExtractImagePatches ExtractVolumePatches")
def _patches(op: Operation) -> RuleResult:
    image, window = op.ranked(0, 4 if op.name == "ExtractImagePatches" else 5), op.attr("ksizes")[1:-1]
    if len(image) == 5 and not all(isinstance(dim, int) for dim in image[1:-1]):
        return None  # here TensorFlow's shape function gives the wrong rank
    places = _slide(op, image, window, op.attr("strides"), op.attr("rates"))
    return (image[0], *places, product([*window, image[-1]]))
