"""Sparse and ragged tensors."""

from collections.abc import Sequence

from graphxform.dialect.dtypes import FLOATS
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.ops.indexing import count_in_rows, flat_positions, occurrences, scatter_nd, segments
from graphxform.export.reducing import largest, running_sum, top, total
from graphxform.export.registry import translates
from graphxform.ir.node import Node


@translates("SparseToDense")
def to_dense(node: Node, b: Builder, indices: Expr, sizes: Expr, values: Expr, default: Expr) -> Expr:
    indices = moves.reshape(indices, [-1, 1]) if indices.rank < 2 else indices
    indices = b.copy(indices).shaped([None, sizes.static(0)])
    blank = moves.expand(default, moves.elements(sizes))
    return scatter_nd(blank, indices, moves.expand(values, [moves.dim(indices, 0)]), "Update")


@translates("SparseTensorDenseAdd")
def add_dense(node: Node, b: Builder, indices: Expr, values: Expr, sizes: Expr, dense: Expr) -> Expr:
    return scatter_nd(dense, b.copy(indices).shaped([None, dense.rank]), values, "Sum")


@translates("SparseTensorDenseMatMul")
def times_dense(node: Node, b: Builder, indices: Expr, values: Expr, sizes: Expr, dense: Expr) -> Expr:
    outer, dense = int(node.attrs["adjoint_a"]), moves.ranked(dense, 2)
    rows, columns = (moves.item(moves.ranked(indices, 2), axis, 1) for axis in (outer, 1 - outer))
    dense = moves.swapped(dense) if node.attrs["adjoint_b"] else dense
    terms = moves.gather(dense, columns) * moves.unsqueeze(moves.ranked(values, 1), [1])
    return segments("Sum", terms, rows, moves.item(sizes.as_index(), outer), 0)


@translates("SparseReshape")
def reshape(node: Node, b: Builder, indices: Expr, old: Expr, new: Expr) -> list[Expr]:
    before, after = moves.elements(old), moves.elements(new)
    rest = moves.product(b, before) / abs(moves.product(b, after)).at_least(1)
    after = [(size < 0).choose(rest, size) for size in after]
    positions, columns = flat_positions(moves.ranked(indices, 2), before), list[Expr]()
    for size in reversed(after):
        columns.insert(0, positions % size.at_least(1))
        positions = positions / size.at_least(1)
    return [moves.stack(columns, 1), moves.vector(b, after)]


@translates("SparseReorder")
def reorder(node: Node, b: Builder, indices: Expr, values: Expr, sizes: Expr) -> list[Expr]:
    """A stable sort by each axis, from the last. The flat positions might not fit an index."""
    indices = moves.ranked(indices, 2)
    order = moves.count_to(b, count := moves.dim(indices, 0))
    for axis in reversed(range(sizes.static(0))):
        column = moves.gather(moves.item(indices, axis, 1), order)
        order = moves.gather(order, top(column, count, largest=False)[1])
    return [moves.gather(indices, order), moves.gather(moves.ranked(values, 1), order)]


@translates("SparseSlice")
def block(node: Node, b: Builder, indices: Expr, values: Expr, sizes: Expr, starts: Expr, wanted: Expr) -> list[Expr]:
    sizes, indices = (sizes - starts).at_most(wanted).at_least(0), moves.ranked(indices, 2) - starts
    is_inside = total(((indices < 0) | (indices >= sizes)).as_index(), [1]).equals(0)
    return [moves.compress(indices, is_inside), moves.compress(moves.ranked(values, 1), is_inside), sizes]


@translates("SparseFillEmptyRows")
def fill_empty_rows(node: Node, b: Builder, indices: Expr, values: Expr, sizes: Expr, default: Expr) -> list[Expr]:
    indices, count = moves.ranked(indices, 2).as_index(), moves.item(sizes.as_index(), 0)
    rows = moves.item(indices, 0, 1)
    is_empty = occurrences(rows, count).equals(0)
    added = moves.compress(moves.count_to(b, count), is_empty)
    indices = moves.concat([indices, moves.pad_axis(moves.unsqueeze(added, [1]), 1, 0, moves.dim(indices, 1) - 1)], 0)
    values = moves.concat([moves.ranked(values, 1), moves.expand(default, moves.shape_of(added))], 0)
    _, order = top(moves.concat([rows, added], 0), moves.dim(indices, 0), largest=False)
    places = moves.scatter_rows(order, order, moves.count_to(b, moves.dim(order, 0)))
    own_places = moves.cut(places, [0], [0], [moves.dim(rows, 0)])
    return [moves.gather(indices, order), moves.gather(values, order), is_empty, own_places]


@translates("CTCGreedyDecoder")
def decode_greedily(node: Node, b: Builder, logits: Expr, lengths: Expr) -> list[Expr]:
    logits, blank = moves.swapped(moves.ranked(logits, 3), 0, 1), node.attrs.get("blank_index", -1)
    examples, steps, classes = moves.dims(logits)
    best, labels = (moves.squeeze(each, [2]) for each in top(logits, 1))
    is_real = moves.count_to(b, steps) < moves.unsqueeze(moves.ranked(lengths, 1).as_index(), [1])
    is_kept = is_real & ~labels.equals(classes + blank if blank < 0 else blank)
    if node.attrs["merge_repeated"]:
        is_kept = is_kept & ~labels.equals(moves.cut(moves.pad_axis(labels, 1, 1, 0, -1), [1], [0], [-1]))
    coordinates, sizes = _coordinates([splits_of(total(is_kept.as_index(), [1]))])
    return [
        moves.stack(coordinates, 1),
        moves.compress(moves.flatten(labels), moves.flatten(is_kept)),
        moves.vector(b, [examples, sizes[1]]),
        total(is_real.choose(-best, 0), [1], keep=True),
    ]


def rows_of(splits: Expr) -> tuple[Expr, Expr]:
    """For each value of a ragged tensor, its row and its place in that row."""
    b, count = splits.builder, moves.item(splits, -1)
    ends = moves.cut(splits, [0], [1], [moves.END])
    starts_here = occurrences(ends, count + 1)
    rows = moves.cut(running_sum(starts_here, 0), [0], [0], [count])
    return rows, moves.count_to(b, count) - moves.gather(splits, rows)


def splits_of(lengths: Expr) -> Expr:
    """Where each row of a ragged tensor starts, and where the last one ends."""
    return running_sum(moves.pad(lengths, [1], [0]), 0)


def lengths_of(splits: Expr) -> Expr:
    """The length of each row of a ragged tensor."""
    return moves.cut(splits, [0], [1], [moves.END]) - moves.cut(splits, [0], [0], [-1])


def _as_splits(x: Expr) -> Expr:
    return moves.ranked(x, 1).as_index()


@translates("RaggedRange")
def ragged_range(node: Node, b: Builder, *bounds: Expr) -> list[Expr]:
    start, limit, step = map(moves.flatten, bounds)
    span = (step > 0).choose(limit - start, start - limit).at_least(0)
    lengths = (span / abs(step)).apply("Ceil") if step.dtype in FLOATS else (span + abs(step) - 1) / abs(step)
    splits = splits_of(lengths.as_index())
    rows, places = rows_of(splits)
    start, step = (moves.gather(moves.expand(each, moves.shape_of(lengths)), rows) for each in (start, step))
    return [splits, start + places.to(step.dtype) * step]


@translates("RaggedBincount")
def ragged_bincount(node: Node, b: Builder, splits: Expr, values: Expr, size: Expr, weights: Expr) -> Expr:
    splits = _as_splits(splits)
    return count_in_rows(node, moves.ranked(values, 1), rows_of(splits)[0], moves.dim(splits, 0) - 1, size, weights)


@translates("SparseBincount")
def sparse_bincount(
    node: Node, b: Builder, indices: Expr, values: Expr, sizes: Expr, size: Expr, weights: Expr
) -> Expr:
    values = moves.ranked(values, 1)
    if sizes.static(0) == 1:
        return moves.flatten(count_in_rows(node, values, b.constant(0), b.constant(1), size, weights))
    rows = moves.item(moves.ranked(indices, 2), 0, 1).as_index()
    return count_in_rows(node, values, rows, moves.item(sizes.as_index(), 0), size, weights)


@translates("RaggedGather")
def ragged_gather(node: Node, b: Builder, *inputs: Expr) -> list[Expr]:
    *levels, values, indices = inputs
    sizes, picked, results = moves.dims(indices), moves.flatten(indices.as_index()), []
    for axis in range(1, indices.rank):
        results.append(moves.count_to(b, moves.product(b, sizes[:axis]) + 1) * sizes[axis])
    if not indices.rank:
        raise Unsupported("of a scalar index")
    for splits in map(_as_splits, levels):
        results.append(splits_of(moves.gather(lengths_of(splits), picked)))
        rows, places = rows_of(results[-1])
        picked = moves.gather(moves.gather(splits, picked), rows) + places
    return [*results, moves.gather(values, picked)]


def _coordinates(levels: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The indices of each value of a ragged tensor along its axes, and the shape that just holds them."""
    coordinates, sizes = list[Expr](), [moves.dim(levels[0], 0) - 1]
    for splits in levels:
        rows, places = rows_of(splits)
        coordinates = [*([moves.gather(each, rows) for each in coordinates] or [rows]), places]
        sizes.append(largest(lengths_of(splits), 0))
    return coordinates, sizes


@translates("RaggedTensorToSparse")
def to_sparse(node: Node, b: Builder, *inputs: Expr) -> list[Expr]:
    *levels, values = inputs
    if values.rank != 1:
        raise Unsupported("of values that are no vector")
    coordinates, sizes = _coordinates(list(map(_as_splits, levels)))
    return [moves.stack(coordinates, 1), values, moves.vector(b, sizes)]


@translates("RaggedTensorToTensor")
def to_tensor(node: Node, b: Builder, stated: Expr, values: Expr, default: Expr, *partitions: Expr) -> Expr:
    levels, count = list[Expr](), None
    for kind, partition in zip(node.attrs["row_partition_types"], partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = moves.index(partition)
            continue
        splits = _as_splits(partition)
        if kind == "VALUE_ROWIDS" and count:
            splits = splits_of(occurrences(splits, count))
        levels.append(splits)
        count = moves.item(splits, -1)
    coordinates, sizes = _coordinates(levels)
    if stated.rank:  # it may cut rows off, or pad them further
        wanted = moves.elements(stated, len(sizes))
        sizes = [(size < 0).choose(own, size) for own, size in zip(sizes, wanted, strict=True)]
        if values.rank > 1 and any(
            size not in (-1, values.size(axis)) for axis, size in enumerate(stated.numbers("a shape")[len(sizes) :], 1)
        ):
            raise Unsupported("that resizes the values themselves")
    fits = coordinates[0] < sizes[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        fits = fits & (coordinate < size)
    places = moves.compress(moves.stack(coordinates, 1), fits)
    blank = moves.expand(default, [*sizes, *moves.dims(values)[1:]])
    return scatter_nd(blank, places, moves.compress(values, fits), "Update")
