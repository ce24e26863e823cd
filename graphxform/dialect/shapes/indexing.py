"""Ops that read or write part of a tensor: slices, gathers and scatters."""

from typing import NamedTuple

from graphxform.dialect.dims import axis_of, clash, same
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.layout import items, less, shape_for_rows
from graphxform.dialect.types import Dim, Shape, show_shape
from graphxform.errors import ShapeError

_FAR = 2**63 - 1  # no dimension is larger


@rule("ScatterNd")
def _scatter_into_zeros(op: Operation) -> RuleResult:
    return _scattered(op.as_shape(2), op.shape(0), op.shape(1))


@rule("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin ScatterNdNonAliasingAdd")
def _scatter(op: Operation) -> RuleResult:
    return _scattered(op.shape(0), op.shape(1), op.shape(2))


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
    spans = _spans(op)
    if shape is None or spans is None:
        return None
    ellipsis, new, shrink = (op.attr(f"{mask}_mask") for mask in ("ellipsis", "new_axis", "shrink_axis"))
    if (ellipsis & ((1 << len(spans)) - 1)).bit_count() > 1:
        return None
    skipped = len(shape) - sum(not (ellipsis | new) >> index & 1 for index in range(len(spans)))
    if skipped < 0:
        raise ShapeError(f"the shape {show_shape(shape)} has too few dimensions for {len(shape) - skipped} indices")
    dims: list[Dim] = []
    remaining = iter(shape)
    for index, span in enumerate(spans):  # where masks overlap, the first of these wins
        if ellipsis >> index & 1:
            dims += [next(remaining) for _ in range(skipped)]
        elif new >> index & 1:
            dims.append(1)
        elif shrink >> index & 1:
            next(remaining)
        else:
            dims.append(span.length(next(remaining)))
    return (*dims, *remaining)


def _spans(op: Operation) -> list[_Span] | None:
    count = next((len(known) for known in map(op.integers, (1, 2, 3)) if known is not None), None)
    if count is None:
        return None
    no_begin, no_end = op.attr("begin_mask"), op.attr("end_mask")
    spans = []
    for index, (begin, end, stride) in enumerate(zip(*(items(op, slot, count) for slot in (1, 2, 3)), strict=True)):
        first, last = (_FAR, -_FAR - 1) if isinstance(stride, int) and stride < 0 else (0, _FAR)
        spans.append(_Span(first if no_begin >> index & 1 else begin, last if no_end >> index & 1 else end, stride))
    return spans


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
