"""Ways out for norms and normalizations."""

import numpy as np

from graphxform import Node, Rewriter, Value, rule
from graphxform.analysis.convolutions import channel_axis
from graphxform.passes.lowering.ways_out.elementwise import DECOMPOSED, formula
from graphxform.passes.lowering.ways_out.sizes import known_sizes


@formula("EuclideanNorm")
def euclidean_norm(rw: Rewriter, x: Value, axes: Value) -> Value:
    return rw.op("Sqrt", rw.op("Sum", rw.op("Square", x), axes, keep_dims=rw.node.attrs["keep_dims"]))


@formula("L2Loss")
def l2_loss(rw: Rewriter, x: Value) -> Value:
    return rw.op("Mul", rw.op("Sum", rw.op("Square", rw.op("Reshape", x, [-1])), 0), 0.5)


@formula("LogSoftmax")
def log_softmax(rw: Rewriter, x: Value) -> Value:
    shifted = rw.op("Sub", x, rw.op("Max", x, -1, keep_dims=True))
    return rw.op("Sub", shifted, rw.op("Log", rw.op("Sum", rw.op("Exp", shifted), -1, keep_dims=True)))


@formula("LRN")
def local_response(rw: Rewriter, x: Value) -> Value:
    """A convolution of one pixel adds up the squares in each channel's window."""
    attrs, channels = rw.node.attrs, np.arange(*known_sizes(rw, x, slice(3, 4)))
    window = np.abs(channels - channels[:, None]) <= attrs["depth_radius"]
    weights = window[None, None] * attrs["alpha"]
    energy = rw.op("Conv2D", rw.op("Square", x), weights, strides=[1, 1, 1, 1], padding="VALID")
    return rw.op("Mul", x, rw.op("Pow", rw.op("AddV2", energy, attrs["bias"]), -attrs["beta"]))


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", counts=DECOMPOSED)
def unfuse_batch_norm(norm: Node, rw: Rewriter) -> list[Value | None] | None:
    """Also in training mode, which is how a layer normalization uses the op."""
    x, rank = norm.inputs[0], len(norm.attrs["data_format"])
    if x.dtype != norm.inputs[1].dtype:
        return None
    axes = [axis for axis in range(rank) if axis != channel_axis(norm) % rank]
    per_channel = [1 if axis in axes else -1 for axis in range(rank)]
    scale, offset, mean, variance = (rw.op("Reshape", value, per_channel) for value in norm.inputs[1:])
    is_training = norm.attrs["is_training"]
    centred = rw.op("Sub", x, rw.op("Mean", x, axes, keep_dims=True) if is_training else mean)
    variance = rw.op("Mean", rw.op("Square", centred), axes, keep_dims=True) if is_training else variance
    factor = rw.op("Mul", scale, rw.op("Rsqrt", rw.op("AddV2", variance, norm.attrs["epsilon"])))
    return [rw.op("AddV2", rw.op("Mul", centred, factor), offset), *(None for _ in norm.outputs[1:])]
