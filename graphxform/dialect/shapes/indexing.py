"""Ops that read or write part of a tensor: slices, gathers and scatters."""

from typing import NamedTuple

from graphxform.dialect.axis_attrs import SliceEntry, SliceKind, slice_entries, sliced_axes
from graphxform.dialect.dims import axis_of, clash, same
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.layout import items, less, shape_for_rows
from graphxform.dialect.shapes.notation import at_least
from graphxform.dialect.types import Dim, Shape, show_shape
from graphxform.errors import ShapeError

_FAR = 2**63 - 1  # no dimension is larger


@rule("ScatterNd")
def _scatter_into_zeros(op: Operation) -> RuleResult:
    return _scattered(op.as_shape(2), at_least(op, 0, 1), op.shape(1))


@rule("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin ScatterNdNonAliasingAdd")
def _scatter(op: Operation) -> RuleResult:
    return _scattered(op.shape(0), at_least(op, 1, 1), op.shape(2))


def _scattered(target: Shape | None, indices: Shape | None, updates: Shape | None) -> Shape | None:
    """The shape of the target, if the updates hold a slice of it for each index."""
    if not indices or updates is None or 0 in (*indices, *updates):
        return target
    *places, depth = indices
    same(places, updates[: len(places)])
    if target is not None and isinstance(depth, int):
        same(target[depth:], updates[len(places) :])
    return target


@rule("TensorStridedSliceUpdate InplaceUpdate InplaceAdd InplaceSub")
def _updating(op: Operation) -> RuleResult:
    return op.shape(0)


@rule("Slice")
def _slice(op: Operation) -> RuleResult:
    shape = shape_for_rows(op, 1, 2)
    if shape is None:
        return None
    spans = zip(shape, items(op, 1, len(shape)), items(op, 2, len(shape)), strict=True)
    return tuple(less(dim, begin) if size == -1 else size for dim, begin, size in spans)


class _Span(NamedTuple):
    """`begin:end:stride`, where a bound that was left out lies beyond the end that it stands for."""

    begin: Dim
    end: Dim
    stride: Dim

    def length(self, dim: Dim) -> Dim:
        """How many of a dimension's elements this takes."""
        begin, end, stride = self
        if isinstance(dim, int) and isinstance(begin, int) and isinstance(end, int) and isinstance(stride, int):
            return len(range(dim)[begin:end:stride])
        forwards = stride == 1 and begin in (0, -_FAR - 1) and end in (dim, _FAR)
        backwards = stride == -1 and begin in (-1, _FAR) and end == -_FAR - 1
        return dim if forwards or backwards or dim == 0 else None


@rule("StridedSlice")
def _strided_slice(op: Operation) -> RuleResult:
    shape = op.shape(0)
    count = next((len(known) for known in map(op.integers, (1, 2, 3)) if known is not None), None)
    if shape is None or count is None:
        return None
    entries = slice_entries(op.attr, count)
    spans = list(map(_span, entries, *(items(op, slot, count) for slot in (1, 2, 3))))
    pairs = sliced_axes(entries, len(shape))
    if pairs is None:
        indices = sum(entry.kind in (SliceKind.INDEX, SliceKind.RANGE) for entry in entries)
        if indices > len(shape):
            raise ShapeError(f"the shape {show_shape(shape)} has too few dimensions for {indices} indices")
        return None
    dims: list[Dim] = []
    for position, axis in pairs:
        if axis is None:
            dims.append(1)
        elif position is None:
            dims.append(shape[axis])
        elif entries[position].kind is SliceKind.RANGE:
            dims.append(spans[position].length(shape[axis]))
    return tuple(dims)


def _span(entry: SliceEntry, begin: Dim, end: Dim, stride: Dim) -> _Span:
    first, last = (_FAR, -_FAR - 1) if isinstance(stride, int) and stride < 0 else (0, _FAR)
    return _Span(first if entry.has_open_begin else begin, last if entry.has_open_end else end, stride)


@rule("Gather GatherV2")
def _gather(op: Operation) -> RuleResult:
    params, indices = op.shape(0), op.shape(1)
    if params is None or indices is None:
        return None
    axis, batch = op.integer(2) if op.name == "GatherV2" else 0, op.attr("batch_dims", 0)
    if batch < 0:
        batch += len(indices)
    if not 0 <= batch <= len(indices):
        return None
    shared = same(params[:batch], indices[:batch]) or ()
    if not isinstance(axis, int):
        return (*shared, *[None] * (len(params) + len(indices) - 2 * batch - 1))
    axis = axis_of(axis, params)
    return (*shared, *params[batch:axis], *indices[batch:], *params[axis + 1 :]) if axis >= batch else None


@rule("GatherNd")
def _gather_nd(op: Operation) -> RuleResult:
    params, indices = op.shape(0), op.shape(1)
    if params is None or not indices or not isinstance(depth := indices[-1], int):
        return None
    if depth > len(params):
        raise clash("the indices are longer than the rank", params, indices)
    return indices[:-1] + params[depth:]
