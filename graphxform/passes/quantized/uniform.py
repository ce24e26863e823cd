"""Lowerings of the UniformQuantized ops, which TensorFlow's post-training quantizer writes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphxform import DType, Node, Rewriter
from graphxform.dialect.xla import ConvolutionAxes, convolution_axes
from graphxform.passes.quantized.arithmetic import exact_product
from graphxform.passes.quantized.ranges import LARGEST_INT32, along, limits, ratio, rounded
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term

_LOWEST, _HIGHEST = limits(DType.qint8)
_WINDOW = ("window_strides", "lhs_dilation", "rhs_dilation")
_LEAST_SPAN = 255 / float(np.finfo(np.float32).max)  # below which the inverse of a step overflows


def quantize(node: Node, x: Term, scale: Term, zero: Term) -> list[Term]:
    axis = node.attrs["quantization_axis"]
    levels = (x * along(1 / scale, x, axis) + 0.5).floor().to(DType.int32) + along(zero, x, axis)
    return [_clamped(node, levels, "")]


def dequantize(node: Node, x: Term, scale: Term, zero: Term) -> list[Term]:
    axis = node.attrs["quantization_axis"]
    if x.dtype == DType.int32:
        return [_minus(x, along(zero, x, axis)).real() * along(scale, x, axis)]
    return [_minus(x.real(), along(zero.real(), x, axis)) * along(scale, x, axis)]  # as writers expect of weights


def requantize(node: Node, x: Term, scale: Term, zero: Term, new_scale: Term, new_zero: Term) -> list[Term]:
    axis, new_axis = node.attrs["input_quantization_axis"], node.attrs["output_quantization_axis"]
    factor = along(scale, x, axis) / along(new_scale, x, new_axis)
    steps = _rescaled(_minus(x.to(DType.int32), along(zero, x, axis)), factor)
    return [_clamped(node, _minus(steps, -along(new_zero, x, new_axis)))]


def add(node: Node, x: Term, y: Term, *parameters: Term) -> list[Term]:
    """Scales along an axis broadcast as their operand does."""
    new_scale, new_zero = parameters[4:]

    def steps(operand: Term, side: str, scale: Term, zero: Term) -> Term:
        axis = node.attrs[f"{side}_quantization_axis"]
        factor = along(scale / new_scale, operand, axis)
        return _rescaled(_minus(operand, along(zero, operand, axis)), factor)

    new_axis = node.attrs["output_quantization_axis"]
    if new_axis >= 0 and min(node.attrs["lhs_quantization_axis"], node.attrs["rhs_quantization_axis"]) < 0:
        x.builder.rw.decline("its result has a scale for each channel and an operand has not, which TensorFlow refuses")
    total = steps(x, "lhs", *parameters[:2]) + steps(y, "rhs", *parameters[2:4])
    return [_clamped(node, _minus(total, -along(new_zero, total, new_axis)))]


def clip(node: Node, x: Term, low: Term, high: Term, scale: Term, zero: Term) -> list[Term]:
    axis = node.attrs["quantization_axis"]
    return [x.at_least(along(low, x, axis)).at_most(along(high, x, axis))]


def dot(node: Node, x: Term, weights: Term, *parameters: Term) -> list[Term]:
    return [_layer(node, x, weights, parameters, lambda a, b: a.apply("MatMul", b), [0, 1])]


def convolution(node: Node, x: Term, weights: Term, *parameters: Term) -> list[Term]:
    axes = _axes(node, x.builder.rw)
    image = tensors.transpose(x, axes.image)
    result = _layer(node, image, weights, parameters, partial(_convolved, node, len(axes.image) - 2), axes.weights)
    return [tensors.transpose_back(result, axes.result)]


def _layer(
    node: Node,
    x: Term,
    weights: Term,
    parameters: Sequence[Term],
    multiply: Callable[[Term, Term], Term],
    order: Sequence[int],
) -> Term:
    """A product with weights, whose output channels come last once their axes are in that order, and stay last."""
    is_hybrid = x.dtype == DType.float32
    scale, zero = parameters[:2] if is_hybrid else parameters[2:4]
    factors = _minus(tensors.transpose(weights, order).real(), zero.real())
    reach = _reach(node, zero, order[-1])
    if not is_hybrid:
        sums = exact_product(_minus(x.real(), parameters[1].real()), factors, multiply, reach)
        factor = parameters[0].precise() * scale.precise() / parameters[4].precise()
        return _clamped(node, _minus(_rescaled(sums.to(DType.int32), factor.real()), -parameters[5]))
    if node.attrs.get("batch_group_count", 1) > 1:
        x.builder.rw.decline("TensorFlow's kernel mixes up the scales of the groups of a batch")
    steps, step = _quantized_by_example(x, len(order))
    return exact_product(steps, factors, multiply, reach).real() * step * scale


def _reach(node: Node, zero: Term, axis: int) -> int | None:
    """For constant weights, the largest sum of the distances from zero that one output channel has."""
    tensor = zero.builder.rw.analyses.constant(node.inputs[1])
    if tensor is None or zero.known is None or not (levels := tensor.numpy()).size:
        return None
    distances = abs(np.moveaxis(levels, axis, -1).astype(np.int32) - zero.known)
    return int(distances.reshape(-1, levels.shape[axis]).sum(0).max())


def _quantized_by_example(x: Term, rank: int) -> tuple[Term, Term]:
    """Each example in eight bits of its own range: the distances from the level of zero, and the size of a step."""
    others = x.builder.integers(range(1, rank))
    low, high = x.apply("Min", others, keep_dims=True).at_most(0), x.apply("Max", others, keep_dims=True).at_least(0)
    span = (high - low > _LEAST_SPAN).choose(high - low, 0)
    step = span / (_HIGHEST - _LOWEST)
    zero = rounded(_LOWEST - ratio(low, step))
    steps = (x * ratio(_HIGHEST - _LOWEST, span) + 0.5).floor()
    return steps.at_least(_LOWEST - zero).at_most(_HIGHEST - zero), step


def _axes(node: Node, rw: Rewriter) -> ConvolutionAxes:
    try:
        if message := node.attrs["dimension_numbers"]:
            axes = convolution_axes(message, is_uniform=True)
        else:
            shape = rw.shape(node.inputs[1]) or rw.shape(node.inputs[0]) or rw.decline(tensors.NEEDS_SHAPE)
            spatial = range(2, len(shape))
            axes = ConvolutionAxes([0, *spatial, 1], [*spatial, 1, 0], [0, *spatial, 1])
    except ValueError as error:
        rw.decline(str(error))
    if not 3 <= len(axes.image) <= 5:
        rw.decline("it does not have one to three spatial axes")
    is_grouped = max(node.attrs["feature_group_count"], node.attrs["batch_group_count"]) > 1
    if is_grouped and not isinstance((rw.shape(node.inputs[0]) or [None] * 5)[axes.image[-1]], int):
        rw.decline(tensors.NEEDS_SHAPE)  # Conv2D tells the number of groups from the channels
    return axes


def _convolved(node: Node, count: int, x: Term, weights: Term) -> Term:
    """A convolution with the channels last, and so many spatial axes."""
    b, padding = x.builder, node.attrs["padding"]
    strides, spacing, rates = (node.attrs[name] or [1] * count for name in _WINDOW)
    if (groups := node.attrs["batch_group_count"]) > 1:
        x = tensors.concat(tensors.split(x, groups, 0), count + 1)
    for axis, gap in enumerate(spacing, 1):
        if gap > 1:
            x = _spread(x, count + 2, axis, gap)
    if padding == "EXPLICIT":
        x, padding = x.apply("Pad", b.integers([0, 0, *node.attrs["explicit_padding"], 0, 0]).reshape([-1, 2])), "VALID"
    if count == 1:
        x, weights = tensors.unsqueeze(x, [1]), tensors.unsqueeze(weights, [0])
        strides, rates = [1, *strides], [1, *rates]
    op = "Conv3D" if count == 3 else "Conv2D"
    result = x.apply(op, weights, strides=[1, *strides, 1], dilations=[1, *rates, 1], padding=padding)
    return result.apply("Squeeze", squeeze_dims=[1]) if count == 1 else result


def _spread(x: Term, rank: int, axis: int, gap: int) -> Term:
    """A tensor with zeros between its elements along an axis, so that they are so far apart."""
    b, along_axis = x.builder, np.arange(rank) == axis
    margins = np.zeros((rank + 1, 2))
    margins[axis + 1, 1] = gap - 1
    padded = tensors.unsqueeze(x, [axis + 1]).apply("Pad", b.number(margins, DType.int32))
    sizes = x.apply("Shape") * b.number(np.where(along_axis, gap, 1), DType.int32)
    kept = (sizes - b.number(along_axis * (gap - 1), DType.int32)).at_least(0)
    return padded.apply("Reshape", sizes).apply("Slice", b.integers([0] * rank), kept)


def _minus(x: Term, zero: Term) -> Term:
    return x if zero.known is not None and not zero.known.any() else x - zero


def _rescaled(steps: Term, factor: Term) -> Term:
    if factor.known is not None and (factor.known == 1).all():
        return steps
    nearest = (steps.real() * factor + 0.5).floor()
    return nearest.at_least(limits(DType.qint32)[0]).at_most(LARGEST_INT32).to(DType.int32)


def _clamped(node: Node, levels: Term, side: str = "output_") -> Term:
    low, high = (node.attrs[f"{side}quantization_{end}_val"] for end in ("min", "max"))
    return levels if (low, high) == limits(DType.qint32) else levels.at_most(high).at_least(low)
