"""Legalization patterns for norms and normalizations."""

import numpy as np

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.axis_attrs import channel_axis
from graphxform.passes.legalize.patterns.formulas import DECOMPOSED, formula
from graphxform.passes.legalize.patterns.special_functions import log1p
from graphxform.rewriting.tensors import known_sizes
from graphxform.rewriting.terms import Term


@formula("EuclideanNorm")
def euclidean_norm(rw: Rewriter, x: Term, axes: Term) -> Term:
    return (x * x).apply("Sum", axes, keep_dims=rw.node.attrs["keep_dims"]).sqrt()


@formula("L2Loss")
def l2_loss(rw: Rewriter, x: Term) -> Term:
    return (x * x * 0.5).reshape([-1]).apply("Sum", x.builder.integers(0))


@formula("LogSoftmax")
def log_softmax(rw: Rewriter, x: Term) -> Term:
    """The 1 that the largest element adds to the sum is left to log1p, so that it does not absorb the others."""
    last = x.builder.integers(-1)
    shifted = x - x.apply("Max", last, keep_dims=True)
    is_largest = shifted.equals(0).to(x.dtype)
    ties, others = (part.apply("Sum", last, keep_dims=True) for part in (is_largest, shifted.exp() - is_largest))
    return shifted - log1p((ties - 1) + others)


@formula("LRN")
def local_response(rw: Rewriter, x: Term) -> Term:
    """A convolution of one pixel adds up the squares in each channel's window."""
    attrs, channels = rw.node.attrs, np.arange(*known_sizes(rw, rw.node.inputs[0], slice(3, 4)))
    window = np.abs(channels - channels[:, None]) <= attrs["depth_radius"]
    weights = x.builder.number(window[None, None] * attrs["alpha"], x.dtype)
    energy = (x * x).apply("Conv2D", weights, strides=[1, 1, 1, 1], padding="VALID")
    bias, power = (x.builder.number(number, x.dtype) for number in (attrs["bias"], -attrs["beta"]))
    return x * (energy + bias).apply("Pow", power)


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", counts=DECOMPOSED)
def unfuse_batch_norm(norm: Node, rw: Rewriter) -> list[Value | None] | None:
    """Also in training mode, which is how a layer normalization uses the op."""
    x, rank = norm.inputs[0], len(norm.attrs["data_format"])
    if x.dtype != norm.inputs[1].dtype:
        return None
    axes = [axis for axis in range(rank) if axis != channel_axis(norm.attrs["data_format"]) % rank]
    per_channel = [1 if axis in axes else -1 for axis in range(rank)]
    scale, offset, mean, variance = (rw.op("Reshape", value, per_channel) for value in norm.inputs[1:])
    is_training = norm.attrs["is_training"]
    centred = rw.op("Sub", x, rw.op("Mean", x, axes, keep_dims=True) if is_training else mean)
    variance = rw.op("Mean", rw.op("Square", centred), axes, keep_dims=True) if is_training else variance
    factor = rw.op("Mul", scale, rw.op("Rsqrt", rw.op("AddV2", variance, norm.attrs["epsilon"])))
    return [rw.op("AddV2", rw.op("Mul", centred, factor), offset), *(None for _ in norm.outputs[1:])]


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", counts=DECOMPOSED)
def average_outside(norm: Node, rw: Rewriter) -> list[Value] | None:
    """An older op gives the statistics of the batch, and leaves their moving averages to other nodes."""
    factor = norm.attrs["exponential_avg_factor"]
    if factor == 1 or not norm.attrs["is_training"]:
        return None
    empty = np.zeros(0, np.float32)
    plain = rw.add(norm.op, *norm.inputs[:3], empty, empty, like=norm)
    del plain.attrs["exponential_avg_factor"]
    averages = [
        rw.op("AddV2", rw.op("Mul", old, 1 - factor), rw.op("Mul", new, factor))
        for old, new in zip(norm.inputs[3:], plain.outputs[1:3], strict=True)
    ]
    return [plain.outputs[0], *averages, *plain.outputs[3:]]
