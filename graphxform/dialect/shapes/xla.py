"""The ops of XLA."""

from graphxform.dialect.dims import same, total
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.linalg import einsum
from graphxform.dialect.shapes.notation import declare
from graphxform.dialect.types import Dim, Shape
from graphxform.dialect.xla import convolution_axes, dot_labels, indexing_axes

declare(
    {
        "XlaDynamicUpdateSlice XlaScatter XlaSharding XlaSort": "* -> *",
        "XlaDynamicSlice": "_, _, =* -> *",
        "XlaKeyValueSort": "*, * -> *",
    }
)
rule("XlaEinsum")(einsum)


@rule("XlaOptimizationBarrier XlaVariadicSort")
def _each_as_it_came(op: Operation) -> RuleResult:
    return [op.shape(port) for port in range(len(op.output_dtypes))]


@rule("XlaDot XlaDotV2")
def _dot(op: Operation) -> RuleResult:
    a, b = op.shape(0), op.shape(1)
    if a is None or b is None:
        return None
    left, right, result = dot_labels(op.attr("dimension_numbers"), len(a), len(b))
    sizes = dict(zip(left, a, strict=True))
    sizes |= {label: size for label, size in zip(right, b, strict=True) if label not in left or isinstance(size, int)}
    return Shape(sizes[label] for label in result)


@rule("XlaConv XlaConvV2")
def _convolution(op: Operation) -> RuleResult:
    axes = convolution_axes(op.attr("dimension_numbers"))
    batch, *sizes, _ = (op.ranked(0, len(axes.image))[axis] for axis in axes.image)
    *window, _, channels = (op.ranked(1, len(axes.image))[axis] for axis in axes.weights)
    if (groups := op.attr("batch_group_count", 1)) > 1:
        batch = batch // groups if isinstance(batch, int) else None
    result = [batch, *_places(op, sizes, window, strides=2, padding=3, spacing=4, rates=5), channels]
    return Shape(result[axes.result.index(axis)] for axis in range(len(result)))


@rule("XlaReduceWindow")
def _reduce_window(op: Operation) -> RuleResult:
    window = op.integers(2)
    if window is None:
        return None
    return Shape(_places(op, list(op.ranked(0, len(window))), window, strides=3, spacing=4, rates=5, padding=6))


def _places(op: Operation, sizes: list[Dim], window: list[Dim], **slots: int) -> list[Dim]:
    """At how many places along each axis a window fits."""
    strides, padding, spacing, rates = (op.integers(slots[name]) for name in ("strides", "padding", "spacing", "rates"))
    if not (strides and padding and spacing and rates):
        return [None] * len(sizes)
    places: list[Dim] = []
    for axis, (size, taps, stride, rate) in enumerate(zip(sizes, window, strides, rates, strict=True)):
        length = _padded(size, padding[2 * axis], padding[2 * axis + 1], spacing[axis])
        if isinstance(length, int) and isinstance(taps, int) and isinstance(stride, int) and isinstance(rate, int):
            places.append(max((length - (taps - 1) * rate - 1) // stride + 1, 0))
        else:
            places.append(length if taps == stride == 1 else None)
    return places


def _padded(size: Dim, low: Dim, high: Dim, spacing: Dim) -> Dim:
    if spacing != 1:
        size = max((size - 1) * spacing + 1, 0) if isinstance(size, int) and isinstance(spacing, int) else None
    return total([size, low, high])


@rule("XlaPad")
def _pad(op: Operation) -> RuleResult:
    low, high, interior = (op.integers(slot) for slot in (2, 3, 4))
    if low is None or high is None or interior is None:
        return None
    return Shape(map(_padded, op.ranked(0, len(low)), low, high, (total([each, 1]) for each in interior)))


@rule("XlaGather")
def _gather(op: Operation) -> RuleResult:
    axes, indices, sizes = indexing_axes(op.attr("dimension_numbers")), op.shape(1), op.as_shape(2)
    if indices is None or sizes is None:
        return None
    counts = [size for axis, size in enumerate(indices) if axis != axes.components]
    return Shape(axes.interleaved(counts, [sizes[axis] for axis in axes.kept(len(sizes))]))


@rule("XlaReduce XlaVariadicReduce XlaVariadicReduceV2")
def _reduce(op: Operation) -> RuleResult:
    count, reduced = len(op.output_dtypes), op.attr("dimensions_to_reduce")
    shape = same(*map(op.shape, range(count)))
    return None if shape is None else [Shape(size for axis, size in enumerate(shape) if axis not in reduced)] * count
