"""Legalization patterns for ops that pick, scatter or rank elements, in the forms that OpenVINO gets wrong."""

from typing import Any

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.axis_attrs import SliceKind, slice_entries, sliced_axes
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.traits import MATMULS
from graphxform.passes.legalize.patterns.formulas import DECOMPOSED, decomposition
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term


@decomposition("ScatterNd")
def scatter_into_zeros(node: Node, rw: Rewriter, indices: Term, updates: Term, shape: Term) -> Term | None:
    if updates.dtype == DType.bool_ or node.attrs.get("bad_indices_policy"):
        return None
    zeros = shape.apply("Fill", shape.builder.number(0).to(updates.dtype))
    return zeros.apply("TensorScatterAdd", indices, updates)


@decomposition("SparseTensorDenseAdd")
def add_at(node: Node, rw: Rewriter, indices: Term, values: Term, shape: Term, dense: Term) -> Term:
    return dense.apply("TensorScatterAdd", indices, values)


@decomposition("StridedSlice")
def slice_in_steps(node: Node, rw: Rewriter, x: Term, starts: Term, ends: Term, strides: Term) -> Term | None:
    """A slice that keeps the rank, then a Gather for each axis that is dropped, and then the new axes."""
    b, attrs, steps, rank = x.builder, node.attrs, tensors.numbers(strides), len(tensors.sizes_of(x))
    if not (attrs["shrink_axis_mask"] or attrs["new_axis_mask"]):
        return None
    entries = slice_entries(attrs.__getitem__, len(steps))
    if (pairs := sliced_axes(entries, rank)) is None:
        return None
    named = {axis: place for place, axis in pairs if place is not None and axis is not None}
    single = {axis: place for axis, place in named.items() if entries[place].kind is SliceKind.INDEX}
    ranges = {axis: place for axis, place in named.items() if axis not in single}
    masks = {
        name: sum(1 << axis for axis in range(rank) if axis not in ranges or attrs[name] >> ranges[axis] & 1)
        for name in ("begin_mask", "end_mask")
    }
    own_steps = [steps[ranges[axis]] if axis in ranges else 1 for axis in range(rank)]
    sizes = tensors.dims(x)
    if set(masks.values()) != {2**rank - 1} or set(own_steps) - {1}:
        bounds = (
            tensors.gather(each, b.integers([ranges.get(axis, 0) for axis in range(rank)])) for each in (starts, ends)
        )
        x = x.apply("StridedSlice", *bounds, b.number(own_steps, starts.dtype), **masks)
    for axis, place in reversed(single.items()):
        index = tensors.gather(starts, b.integers(place)).to(DType.int32)
        x = tensors.gather(x, (index < 0).choose(index + sizes[axis], index), axis)
    left = [axis for _, axis in pairs if axis not in single]
    return tensors.unsqueeze(x, [at for at, axis in enumerate(left) if axis is None])


@decomposition("ReverseV2")
def reverse_each_axis(node: Node, rw: Rewriter, x: Term, axes: Term) -> Term:
    for axis in tensors.numbers(axes):
        x = x.apply("ReverseV2", x.builder.integers([axis]))
    return x


@rule("Unique", "UniqueWithCounts", counts=DECOMPOSED)
def read_the_indices(node: Node, rw: Rewriter) -> list[Value]:
    """They tell how many distinct elements there are."""
    found, indices, *counts = rw.add(node.op, *node.inputs, like=node).outputs
    last = rw.op("Max", rw.op("ConcatV2", rw.op("Cast", indices, DstT=DType.int32), np.array([-1], np.int32), 0), 0)
    places = rw.op("Range", 0, rw.op("AddV2", last, 1), 1)
    found, *counts = (rw.op("GatherV2", each, places, 0) for each in (found, *counts))
    return [found, indices, *counts]


@rule("MaxPoolWithArgmax", counts=DECOMPOSED)
def pool_without_places(node: Node, rw: Rewriter) -> list[Value | None] | None:
    if node.outputs[1].is_used:
        return None
    return [rw.op("MaxPool", node.inputs[0], like=node), None]


@decomposition("Sum", "Max", "Min")
def reduce_exactly(node: Node, rw: Rewriter, x: Term, axes: Term) -> Term | None:
    """For a runtime that reduces integers as floats, but scans and sorts them as they are."""
    if x.dtype != DType.int32:
        return None
    b, rank = x.builder, len(tensors.sizes_of(x))
    reduced = sorted({axis % rank for axis in tensors.numbers(axes)})
    start = b.integers(0 if node.op == "Sum" else -(2**31))  # the result for an empty axis
    x = x.apply("Invert") if node.op == "Min" else x
    for axis in reduced[::-1]:
        order = [*(each for each in range(rank) if each != axis), axis]
        rows = tensors.pad(tensors.transpose(x, order), [0] * (rank - 1) + [1], [0] * rank, start)
        is_sum = node.op == "Sum"
        first = rows.apply("Cumsum", b.integers(-1), reverse=True) if is_sum else rows.apply("TopKV2", b.integers(1))
        rank -= 1
        x = tensors.gather(first, b.integers(0), rank)
    x = x.apply("Invert") if node.op == "Min" else x
    return tensors.unsqueeze(x, reduced) if node.attrs["keep_dims"] else x


@rule(*MATMULS, counts=DECOMPOSED)
def transpose_weights(node: Node, rw: Rewriter) -> Value | None:
    flag, (x, weights) = "transpose_b" if node.op == "MatMul" else "adj_y", node.inputs
    if not node.attrs[flag] or weights.dtype not in FLOATS:
        return None
    flipped: dict[str, Any] = {flag: False}
    return rw.op(node.op, x, rw.constant(weights).swapaxes(-1, -2), like=node, **flipped)


@rule("Cast", counts=DECOMPOSED)
def compare_with_zero(node: Node, rw: Rewriter) -> Value | None:
    is_test = node.inputs[0].dtype == DType.int32 and node.outputs[0].dtype == DType.bool_
    return rw.op("NotEqual", node.inputs[0], 0) if is_test else None


@decomposition("Select", "SelectV2")
def select_bits(node: Node, rw: Rewriter, condition: Term, then: Term, otherwise: Term) -> Term | None:
    if then.dtype != DType.int32:
        return None
    if node.op == "Select" and len(tensors.sizes_of(condition)) not in (0, len(tensors.sizes_of(then))):
        return None
    differences = then.apply("BitwiseXor", otherwise).apply("BitwiseAnd", -condition.to(then.dtype))
    return otherwise.apply("BitwiseXor", differences)
