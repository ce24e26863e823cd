"""Ops that read or write part of a tensor: slices, gathers, scatters and segments."""

import math
from collections.abc import Sequence
from typing import Any, cast

from graphxform.dialect.axis_attrs import SliceKind, slice_entries, sliced_axes
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.primitives import Combination
from graphxform.export.reducing import largest, limit
from graphxform.export.registry import translates
from graphxform.ir.node import Node


@translates("Slice")
def slice_(node: Node, b: Builder, x: Expr, begin: Expr, size: Expr) -> Expr:
    count = begin.static(0) if x.shape is None else x.rank
    starts, sizes = moves.elements(begin, count), moves.elements(size, count)
    ends = [
        (length < 0).choose(b.constant(moves.END), start + length) for start, length in zip(starts, sizes, strict=True)
    ]
    return moves.cut(x, range(count), starts, ends)


@translates("StridedSlice")
def strided_slice(node: Node, b: Builder, x: Expr, *bounds: Expr) -> Expr:
    length = next((size for each in bounds if (size := each.size(0))), None) or bounds[0].static(0)
    entries = slice_entries(node.attrs.__getitem__, length)
    kinds = [entry.kind for entry in entries]
    named = len(kinds) - kinds.count(SliceKind.NEW_AXIS)
    pairs = sliced_axes(entries, x.rank if x.shape is not None or SliceKind.ELLIPSIS in kinds else named) or []
    ranges, picks = {}, {}
    for position, axis in pairs:
        if position is None or axis is None:
            continue
        entry, (start, end, step) = entries[position], (moves.item(each.as_index(), position) for each in bounds)
        if entry.kind is SliceKind.INDEX:
            picks[axis] = start
        elif not (entry.has_open_begin and entry.has_open_end and step.known == 1):
            ranges[axis] = _range(
                moves.dim(x, axis), None if entry.has_open_begin else start, None if entry.has_open_end else end, step
            )
    if ranges:
        x = moves.cut(x, list(ranges), *zip(*ranges.values(), strict=True))
    for axis in sorted(picks, reverse=True):
        x = moves.gather(x, picks[axis], axis, wraps=True)
    kept = [axis for _, axis in pairs if axis not in picks]
    return moves.unsqueeze(x, [place for place, axis in enumerate(kept) if axis is None])


def _range(size: Expr, start: Expr | None, end: Expr | None, step: Expr) -> tuple[Expr, Expr, Expr]:
    """The bounds of a slice. ONNX clamps them otherwise than Python when it steps backwards."""
    b, is_forward = size.builder, step > 0
    first, last = start or b.constant(0), end or b.constant(moves.END)
    if is_forward.known:
        return first, last, step
    back_first, back_last = start or b.constant(-1), end.at_most(size) if end else b.constant(-moves.END)
    if start:
        back_last = (start < -size).choose(0, back_last)  # it starts before the first element, and so is empty
    return is_forward.choose(first, back_first), is_forward.choose(last, back_last), step


@translates("Gather GatherV2", takes_halves=True)
def gather(node: Node, b: Builder, x: Expr, indices: Expr, axis: Expr | None = None) -> Expr:
    if not isinstance(x, Expr):
        raise Unsupported("of tensor lists")
    [at], batch = axis.numbers("an axis") if axis else [0], node.attrs.get("batch_dims", 0)
    if not batch:
        return moves.gather(x, indices, at)
    batch, at = batch % indices.rank if batch < 0 else batch, x.axis(at)
    found = _gather_each(moves.moved(x, at, batch), moves.unsqueeze(indices.as_index(), [-1]), batch)
    picked, between = range(batch, indices.rank), range(indices.rank, indices.rank + at - batch)
    return b.transpose(found, [*range(batch), *between, *picked, *range(between.stop, found.rank)])


def _gather_each(x: Expr, indices: Expr, batch: int) -> Expr:
    """Gather along the axis after the batch's, with indices of each example's own."""
    b, sizes = x.builder, moves.dims(x)
    examples = moves.reshape(moves.count_to(b, moves.product(b, sizes[:batch])), sizes[:batch])
    offsets = moves.unsqueeze(examples, range(batch, indices.rank - 1)) * sizes[batch]
    return moves.gather(moves.merge_leading(x, batch + 1), moves.squeeze(indices, [-1]) + offsets)


def flat_positions(indices: Expr, sizes: Sequence[Expr]) -> Expr:
    """The place of each tuple of indices among the rows of a tensor whose first axes are merged."""
    b, indices = indices.builder, indices.as_index()
    if not sizes:
        return moves.fill(b, moves.shape_of(indices, 0, -1), 0, b.index)
    positions = moves.item(indices, 0, -1)
    for axis, size in enumerate(sizes[1:], 1):
        own = moves.item(indices, axis, -1)
        positions = positions * size + own
    return positions


@translates("GatherNd")
def gather_nd(node: Node, b: Builder, x: Expr, indices: Expr) -> Expr:
    if node.attrs.get("bad_indices_policy") == "IGNORE":
        raise Unsupported("that ignores bad indices")
    depth = indices.static(-1)
    return moves.gather(moves.merge_leading(x, depth), flat_positions(indices, moves.dims(x)[:depth]))


def scatter_nd(x: Expr, indices: Expr, updates: Expr, combination: Combination) -> Expr:
    """A tensor with the slices at some tuples of indices updated."""
    indices = moves.unsqueeze(indices, [1]) if indices.rank == 1 and updates.rank >= x.rank else indices
    depth, sizes = indices.static(-1), moves.dims(x)
    rows = moves.flatten(flat_positions(indices, sizes[:depth]))
    updates = moves.reshape(updates, [moves.dim(rows, 0), *sizes[depth:]])
    return moves.reshape(moves.scatter_rows(moves.merge_leading(x, depth), rows, updates, combination), sizes)


@translates("ScatterNd")
def scatter(node: Node, b: Builder, indices: Expr, updates: Expr, sizes: Expr) -> Expr:
    return update(node, b, moves.expand(moves.zero(b, updates.dtype), moves.elements(sizes)), indices, updates)


@translates("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin")
def update(node: Node, b: Builder, x: Expr, indices: Expr, updates: Expr) -> Expr:
    kind = "Add" if node.op == "ScatterNd" else node.op.removeprefix("TensorScatter")
    return updated(node, kind, x, indices, updates)


def updated(node: Node, kind: str, x: Expr, indices: Expr, updates: Expr) -> Expr:
    """The result of a scatter whose op ends in Update, Add, Sub, Max or Min."""
    if node.attrs.get("bad_indices_policy") == "IGNORE":
        raise Unsupported("that ignores bad indices")
    if kind != "Update" and x.dtype in (DType.string, DType.bool_):
        raise Unsupported(f"of {x.dtype}")
    return scatter_nd(x, indices, 0 - updates if kind == "Sub" else updates, _combination(kind))


def _combination(kind: str) -> Combination:
    return cast(Combination, "Sum" if kind in ("Add", "Sub") else kind)


def segments(kind: str, data: Expr, ids: Expr, count: Expr, start: Any) -> Expr:
    """The rows of each segment, reduced from a start. A row with a negative id goes to one more, which is dropped."""
    b, ids = data.builder, ids.as_index()
    data, ids = moves.merge_leading(data, ids.rank), moves.flatten(ids)
    result = moves.fill(b, [count + 1, *moves.dims(data)[1:]], start, data.dtype)
    return moves.cut(
        moves.scatter_rows(result, (ids < 0).choose(count, ids), data, _combination(kind)), [0], [0], [count]
    )


def occurrences(ids: Expr, count: Expr) -> Expr:
    """How often each integer below a count is among some ids."""
    b = ids.builder
    return segments("Sum", moves.fill(b, moves.shape_of(ids), 1, b.index), ids, count, 0)


def _start(kind: str, dtype: DType) -> Any:
    return limit(dtype, lowest=kind == "Max") if kind in ("Max", "Min") else int(kind == "Prod")


@translates("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def unsorted_segments(node: Node, b: Builder, data: Expr, ids: Expr, count: Expr) -> Expr:
    kind = node.op.removeprefix("UnsortedSegment")
    return segments(kind, data, ids, moves.index(count), _start(kind, node.outputs[0].dtype))


@translates("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin")
def sorted_segments(node: Node, b: Builder, data: Expr, ids: Expr) -> Expr:
    return _sorted_segments(node.op.removeprefix("Segment"), data, ids, None)


@translates(f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments"))
def sparse_segments(node: Node, b: Builder, data: Expr, indices: Expr, ids: Expr, count: Expr | None = None) -> Expr:
    kind = node.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    return _sorted_segments(kind, moves.gather(data, moves.ranked(indices, 1)), ids, count and moves.index(count))


def _sorted_segments(kind: str, data: Expr, ids: Expr, count: Expr | None) -> Expr:
    """An empty segment is 0, or for a product 1."""
    ids = moves.ranked(ids, 1).as_index()
    count = count or moves.item(moves.pad(ids, [1], [0], -1), -1) + 1
    members = moves.unsqueeze(occurrences(ids, count), range(1, data.rank))
    if kind in ("Max", "Min"):
        infinity = -math.inf if kind == "Max" else math.inf
        start = infinity if data.dtype in FLOATS else _start(kind, data.dtype)
        return members.equals(0).choose(0, segments(kind, data, ids, count, start))
    if kind in ("Sum", "Prod"):
        return segments(kind, data, ids, count, _start(kind, data.dtype))
    divisor = members.at_least(1).to(data.dtype)
    return segments("Sum", data, ids, count, 0) / (divisor if kind == "Mean" else divisor.apply("Sqrt"))


@translates("Bincount DenseBincount")
def bincount(node: Node, b: Builder, values: Expr, size: Expr, weights: Expr) -> Expr:
    if node.op == "DenseBincount" and values.rank == 2:
        count = moves.dim(values, 0)
        return count_in_rows(node, values, moves.unsqueeze(moves.count_to(b, count), [1]), count, size, weights)
    return moves.flatten(count_in_rows(node, values, b.constant(0), b.constant(1), size, weights))


def count_in_rows(node: Node, values: Expr, row_ids: Expr, rows: Expr, size: Expr, weights: Expr) -> Expr:
    """A matrix of so many rows that counts the values below a size, each in the row that its id names."""
    b, values, size = values.builder, values.as_index(), moves.index(size)
    bins = moves.flatten((values < size).choose(values + row_ids * size, -1))
    weights = moves.flatten(weights)  # which may be empty, and then are all 1
    weights = moves.pad(weights, [0], [moves.dim(bins, 0) - moves.dim(weights, 0)], 1)
    if node.attrs.get("binary_output"):
        counts = segments("Update", moves.fill(b, moves.shape_of(bins), 1, weights.dtype), bins, rows * size, 0)
    else:
        counts = segments("Sum", weights, bins, rows * size, 0)
    return moves.reshape(counts, [rows, size])


@translates("HistogramFixedWidth")
def histogram(node: Node, b: Builder, values: Expr, ends: Expr, count: Expr) -> Expr:
    count, low, high = moves.index(count), moves.item(ends, 0), moves.item(ends, 1)
    step = high.to(DType.float64) / count.to(DType.float64) - low.to(DType.float64) / count.to(DType.float64)
    scaled = (moves.flatten(values).at_least(low).to(DType.float64) - low.to(DType.float64)) / step
    bins = scaled.at_most((count - 1).to(DType.float64)).to(b.index)
    return occurrences(bins, count)


@translates("Where")
def where(node: Node, b: Builder, x: Expr) -> Expr:
    return moves.true_places(x if x.dtype == DType.bool_ else ~x.equals(0))


@translates("InvertPermutation")
def invert_permutation(node: Node, b: Builder, x: Expr) -> Expr:
    positions = moves.count_to(b, moves.dim(x, 0))
    return moves.scatter_rows(positions, moves.ranked(x, 1), positions)


@translates("DynamicPartition")
def partition(node: Node, b: Builder, x: Expr, ids: Expr) -> list[Expr]:
    rows, ids = moves.merge_leading(x, ids.rank), moves.flatten(ids)
    return [moves.compress(rows, ids.equals(number)) for number in range(len(node.outputs))]


@translates("DynamicStitch ParallelDynamicStitch")
def stitch(node: Node, b: Builder, *inputs: Expr) -> Expr:
    indices, data = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    rows = moves.concat([moves.merge_leading(part, ids.rank) for part, ids in zip(data, indices, strict=True)], 0)
    ids = moves.concat([moves.flatten(each) for each in indices], 0)
    count = largest(ids, -1) + 1
    return moves.scatter_rows(moves.expand(moves.zero(b, rows.dtype), [count, *moves.dims(rows)[1:]]), ids, rows)


@translates("Unique UniqueWithCounts")
def unique(node: Node, b: Builder, x: Expr) -> list[Expr]:
    values, places = (each.shaped([None]) for each in b.calculations.unique(moves.ranked(x, 1)))
    return [values, places, occurrences(places, moves.dim(values, 0))]
