"""Legalization patterns for the gradient ops in a model for inference, as in Grad-CAM and force fields."""

from collections.abc import Sequence

from graphxform import DType, Node, Rewriter
from graphxform.dialect.axis_attrs import SLICE_MASKS, channel_axis
from graphxform.dialect.dtypes import HALVES
from graphxform.passes.legalize.patterns.formulas import decomposition, formula
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term

_SELU_SCALE, _SELU_LIMIT = 1.0507009873554805, 1.7580993408473768

# Activations


@formula("ReluGrad")
def relu_grad(rw: Rewriter, dy: Term, x: Term) -> Term:
    return dy * (x > 0).to(dy.dtype)


@formula("Relu6Grad")
def relu6_grad(rw: Rewriter, dy: Term, x: Term) -> Term:
    return dy * ((x > 0) & (x < 6)).to(dy.dtype)


@formula("LeakyReluGrad")
def leaky_relu_grad(rw: Rewriter, dy: Term, x: Term) -> Term:
    return (x > 0).choose(dy, dy * rw.node.attrs["alpha"])


@formula("EluGrad")
def elu_grad(rw: Rewriter, dy: Term, y: Term) -> Term:
    return (y < 0).choose(dy * (y + 1), dy)


@formula("SeluGrad")
def selu_grad(rw: Rewriter, dy: Term, y: Term) -> Term:
    return dy * (y < 0).choose(y + _SELU_LIMIT, _SELU_SCALE)


@formula("SoftplusGrad")
def softplus_grad(rw: Rewriter, dy: Term, x: Term) -> Term:
    return dy / ((-x).exp() + 1)


@formula("SoftsignGrad")
def softsign_grad(rw: Rewriter, dy: Term, x: Term) -> Term:
    return dy / (abs(x) + 1).apply("Square")


@formula("TanhGrad")
def tanh_grad(rw: Rewriter, y: Term, dy: Term) -> Term:
    return dy * (1 - y * y)


@formula("SigmoidGrad")
def sigmoid_grad(rw: Rewriter, y: Term, dy: Term) -> Term:
    return dy * y * (1 - y)


@formula("SqrtGrad")
def sqrt_grad(rw: Rewriter, y: Term, dy: Term) -> Term:
    return dy.equals(0).choose(0, dy * 0.5 / y)


@formula("RsqrtGrad")
def rsqrt_grad(rw: Rewriter, y: Term, dy: Term) -> Term:
    return dy * y * (y * y * -0.5)


@formula("ReciprocalGrad", "InvGrad")
def reciprocal_grad(rw: Rewriter, y: Term, dy: Term) -> Term:
    return -dy * y * y


# Shapes


@decomposition("BroadcastGradientArgs")
def broadcast_axes(node: Node, rw: Rewriter, *shapes: Term) -> list[Term]:
    return [mask.apply("Where").reshape([-1]).to(shapes[0].dtype) for mask in broadcast_masks(shapes)]


def broadcast_masks(shapes: Sequence[Term]) -> list[Term]:
    """For each of two shapes, whether it has size 1 or none on each axis. Equal shapes have no such axes."""
    b, ranks = shapes[0].builder, [_length(shape) for shape in shapes]
    ones = [b.number([1] * (max(ranks) - rank), shapes[0].dtype) for rank in ranks]
    masks = [tensors.concat(pair, 0).equals(1) for pair in zip(ones, shapes, strict=True)]
    if ranks[0] != ranks[1]:
        return masks
    differ = tensors.reduce(shapes[0].apply("NotEqual", shapes[1]), "Any", [0])
    return [mask & differ for mask in masks]


@decomposition("ConcatOffset")
def concat_offsets(node: Node, rw: Rewriter, axis: Term, *shapes: Term) -> list[Term]:
    b, rank, dtype = axis.builder, _length(shapes[0]), shapes[0].dtype
    mask, offsets = b.integers(range(rank)).equals(axis % rank).to(dtype), [b.number([0] * rank, dtype)]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * mask)
    return offsets


def _length(shape: Term) -> int:
    """The rank that a shape states."""
    [length] = tensors.sizes_of(shape)
    return shape.builder.rw.decline(tensors.NEEDS_SHAPE) if length is None else length


def _entries(shape: Term) -> list[Term]:
    shape = shape.to(DType.int32)
    return [tensors.gather(shape, shape.builder.integers(axis)) for axis in range(_length(shape))]


# Ops that move data. Applied to the positions of their input, they tell where each element came from.


@decomposition("StridedSliceGrad")
def strided_slice_grad(node: Node, rw: Rewriter, shape: Term, begin: Term, end: Term, strides: Term, dy: Term) -> Term:
    masks = {name: node.attrs[name] for name in SLICE_MASKS}
    shape = shape.to(DType.int32)
    sources = _positions(shape).apply("StridedSlice", begin, end, strides, **masks)
    return _sent_back(dy, sources, shape)


@decomposition("MirrorPadGrad")
def mirror_pad_grad(node: Node, rw: Rewriter, dy: Term, paddings: Term) -> Term:
    shape = dy.apply("Shape") - tensors.reduce(paddings.to(DType.int32), "Sum", [1])
    return _sent_back(dy, _positions(shape).apply("MirrorPad", paddings, mode=node.attrs["mode"]), shape)


@decomposition("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_grad(node: Node, rw: Rewriter, x: Term, y: Term, dy: Term, *window: Term) -> Term | None:
    """Of equal elements in a window, the first gets the gradient."""
    if node.attrs["data_format"] != "NHWC" or node.attrs["padding"] == "EXPLICIT":
        return None
    size, strides = map(tensors.numbers, window) if window else (node.attrs["ksize"], node.attrs["strides"])
    settings = {"ksize": size, "strides": strides, "padding": node.attrs["padding"], "include_batch_in_index": True}
    pool = rw.add("MaxPoolWithArgmax", node.inputs[0], **settings)
    return _sent_back(dy, x.builder.term(pool.outputs[1]).to(DType.int32), x.apply("Shape"))


@decomposition("MaxPoolGradWithArgmax")
def argmax_pool_grad(node: Node, rw: Rewriter, x: Term, dy: Term, sources: Term) -> Term:
    sources = sources.to(DType.int32)
    if not node.attrs["include_batch_in_index"]:
        batch, *image = tensors.dims(x)
        sources += tensors.unsqueeze(tensors.count_to(x.builder, batch) * tensors.product(x.builder, image), [1, 2, 3])
    return _sent_back(dy, sources, x.apply("Shape"))


def _positions(shape: Term) -> Term:
    return tensors.count_to(shape.builder, tensors.reduce(shape, "Prod", [0])).apply("Reshape", shape)


def _sent_back(dy: Term, sources: Term, shape: Term) -> Term:
    """A tensor in which each element is the sum of those that have its position as their source."""
    count = tensors.reduce(shape, "Prod", [0])
    return dy.reshape([-1]).apply("UnsortedSegmentSum", sources.reshape([-1]), count).apply("Reshape", shape)


# Layers


@decomposition("BiasAddGrad")
def bias_grad(node: Node, rw: Rewriter, dy: Term) -> Term:
    return tensors.reduce(dy, "Sum", _other_than_channels(node, dy))


@decomposition("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_grad(node: Node, rw: Rewriter, dy: Term, x: Term, scale: Term, *statistics: Term) -> list[Term]:
    """In training mode the statistics are computed again, since each kernel saves them in a form of its own."""
    axes, dtype = _other_than_channels(node, x), x.dtype
    if dtype in HALVES:
        x, dy = x.real(), dy.real()

    def spread(vector: Term) -> Term:
        return tensors.unsqueeze(vector, axes)

    def mean(y: Term) -> Term:
        return tensors.reduce(y, "Mean", axes, keep=True)

    is_training = node.attrs["is_training"]
    centred = x - (mean(x) if is_training else spread(statistics[0]))
    variance = mean(centred * centred) if is_training else spread(statistics[1])
    factor = (variance + node.attrs["epsilon"]).apply("Rsqrt")
    normal = centred * factor
    dx = (dy - mean(dy) - normal * mean(dy * normal) if is_training else dy) * (spread(scale) * factor)
    sums, nothing = [tensors.reduce(each, "Sum", axes) for each in (dy * normal, dy)], x.builder.number([], scale.dtype)
    return [dx.to(dtype), *sums, nothing, nothing]


def _other_than_channels(node: Node, x: Term) -> list[int]:
    rank = len(tensors.sizes_of(x))
    channels = channel_axis(node.attrs["data_format"]) % rank
    return [axis for axis in range(rank) if axis != channels]


@decomposition("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_grad(node: Node, rw: Rewriter, shape: Term, dy: Term) -> Term | None:
    """A transposed convolution with ones, for which each channel is an image of its own."""
    b, attrs = dy.builder, node.attrs
    if channel_axis(attrs["data_format"]) == 1 or {*attrs["ksize"][:: len(attrs["ksize"]) - 1]} != {1}:
        return None
    (batch, *image, channels), pooled = _entries(shape), tensors.dims(dy)[1:-1]
    forward, backward = ("Conv2D", "Conv2DBackpropInput") if len(image) == 2 else ("Conv3D", "Conv3DBackpropInputV2")
    window, last = {"strides": attrs["strides"], "padding": attrs["padding"]}, len(image) + 1
    ones = tensors.vector(b, [*attrs["ksize"][1:-1], 1, 1]).apply("Fill", b.number(1, dy.dtype))
    counts = tensors.vector(b, [1, *image, 1]).apply("Fill", b.number(1, dy.dtype)).apply(forward, ones, **window)
    shares = tensors.reshape(tensors.transpose(dy / counts, [0, last, *range(1, last)]), [batch * channels, *pooled, 1])
    planes = tensors.vector(b, [batch * channels, *image, 1]).apply(backward, ones, shares, **window)
    return tensors.transpose(tensors.reshape(planes, [batch, channels, *image]), [0, *range(2, last + 1), 1])


@decomposition("ResizeBilinearGrad", "ResizeNearestNeighborGrad")
def resize_grad(node: Node, rw: Rewriter, dy: Term, original: Term) -> Term:
    """Resizing an identity matrix gives the weights of one axis."""
    b, op, dtype = dy.builder, node.op.removesuffix("Grad"), node.outputs[0].dtype
    olds = _entries(original) if op == "ResizeNearestNeighbor" else tensors.dims(original)[1:3]
    settings = {name: node.attrs[name] for name in ("align_corners", "half_pixel_centers")}
    if dy.dtype in HALVES:
        dy = dy.real()
    planes = tensors.transpose(dy, [0, 3, 1, 2])
    for axis, old, new in zip((1, 2), olds, tensors.dims(dy)[1:3], strict=True):
        positions = tensors.count_to(b, old)
        identity = tensors.unsqueeze(positions, [0, 2, 3]).equals(positions).real()
        weights = tensors.reshape(identity.apply(op, tensors.vector(b, [new, 1]), **settings), [new, old]).to(dy.dtype)
        planes = (
            weights.apply("BatchMatMulV2", planes, adj_x=True) if axis == 1 else planes.apply("BatchMatMulV2", weights)
        )
    return tensors.transpose(planes, [0, 2, 3, 1]).to(dtype)
