"""Legalization patterns for the ops of XLA that move data. Text generation and jax2tf write them."""

from collections.abc import Sequence
from typing import NamedTuple

from graphxform import DType, Node, Rewriter
from graphxform.dialect.xla import IndexingAxes, indexing_axes
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.passes.legalize.patterns.xla_computations import OVERWRITE, combination_of
from graphxform.passes.legalize.patterns.xla_operands import items, lengths, padded, same_sizes
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term


@decomposition("XlaSharding", "XlaOptimizationBarrier")
def drop_hint(node: Node, rw: Rewriter, *inputs: Term) -> Sequence[Term]:
    return inputs[: len(node.outputs)]


@decomposition("XlaBroadcastHelper")
def align_axes(node: Node, rw: Rewriter, x: Term, y: Term, axes: Term) -> list[Term]:
    """The operand of the lower rank gets the other's, with its own axes at the given places."""
    places, ranks = tensors.numbers(axes), [len(tensors.sizes_of(each)) for each in (x, y)]
    if not places:
        return [x, y]
    order = sorted(range(len(places)), key=places.__getitem__)
    aligned = tensors.transpose(x if ranks[0] < ranks[1] else y, order)
    aligned = tensors.unsqueeze(aligned, [axis for axis in range(max(ranks)) if axis not in places])
    return [aligned, y] if ranks[0] < ranks[1] else [x, aligned]


@decomposition("XlaPad")
def pad(node: Node, rw: Rewriter, x: Term, value: Term, low: Term, high: Term, interior: Term) -> Term:
    return padded(x, lengths(low), lengths(high), lengths(interior), value)


def _clamped(start: Term, last: Term) -> Term:
    """XLA moves a window that would reach out back into the tensor."""
    if last.known == 0:
        return last
    return start.at_most(last.to(start.dtype)).at_least(0).to(DType.int32)


@decomposition("XlaDynamicSlice")
def dynamic_slice(node: Node, rw: Rewriter, x: Term, starts: Term, sizes: Term) -> Term:
    extents = lengths(sizes)
    spare = [size - length for size, length in zip(tensors.dims(x), extents, strict=True)]
    return tensors.cut(x, list(map(_clamped, items(starts), spare)), extents) if extents else x


@decomposition("XlaDynamicUpdateSlice")
def dynamic_update_slice(node: Node, rw: Rewriter, x: Term, update: Term, starts: Term) -> Term:
    """A choice for each element, so that no shape depends on where the update goes."""
    b, sizes, extents, firsts = x.builder, tensors.dims(x), tensors.dims(update), items(starts)
    if any(length.known == 0 for length in extents):
        return x
    inside = None
    for axis in (axis for axis, is_whole in enumerate(same_sizes(x, update)) if not is_whole):
        length = extents[axis]
        offsets = tensors.count_to(b, sizes[axis]) - _clamped(firsts[axis], sizes[axis] - length)
        own = tensors.unsqueeze((offsets > -1) & (offsets < length), range(1, len(sizes) - axis))
        inside = inside & own if inside else own
        if length.known is None:  # it may be empty, and something has to be gathered
            update = tensors.pad(update, [0] * len(sizes), [int(each == axis) for each in range(len(sizes))])
        if length.known != 1:
            update = tensors.gather(update, offsets.at_most(length - 1).at_least(0), axis)
    return inside.choose(update, x) if inside else update


class _Windows(NamedTuple):
    """The windows of a gather or scatter, as rows of an operand whose `leading` axes are merged into one."""

    leading: list[int]
    whole: list[int]  # the operand's other axes, which each window spans
    rows: Term  # with the axes that count the windows, and then those of `leading` that a window has
    order: list[int]  # for each axis of the result or the updates, the one that it is when the rows are gathered


def _starts(axes: IndexingAxes, indices: Term) -> tuple[dict[int, Term], list[Term]]:
    """Where the windows start along some axes of the operand; and the sizes of the axes that count the windows."""
    b, sizes = indices.builder, tensors.dims(indices)
    counts = [size for axis, size in enumerate(sizes) if axis != axes.components]
    is_scalar = axes.components == len(sizes)
    starts = {
        axis: indices if is_scalar else tensors.gather(indices, b.integers(component), axes.components)
        for component, axis in enumerate(axes.indexed)
    }
    for axis, own in axes.paired.items():
        place = own - (own > axes.components)
        starts[axis] = tensors.unsqueeze(tensors.count_to(b, counts[place]), range(1, len(counts) - place))
    return starts, counts


def _windows(
    axes: IndexingAxes, sizes: list[Term], extents: list[Term], starts: dict[int, Term], counts: list[Term]
) -> _Windows:
    """`starts` are within the operand. Any other axis that a window does not span has it at its start."""
    b, kept = sizes[0].builder, axes.kept(len(sizes))
    whole = [
        axis
        for axis in kept
        if extents[axis] is sizes[axis] or (sizes[axis].known is not None and sizes[axis].known == extents[axis].known)
    ]
    leading = [axis for axis in range(len(sizes)) if axis not in whole]
    rows = None
    for axis in leading:
        rows = rows * sizes[axis] if rows else None
        if axis in starts:
            rows = rows + starts[axis] if rows else starts[axis]
    rows = (rows or b.integers(0)).apply("BroadcastTo", tensors.vector(b, counts))
    for axis in (axis for axis in leading if axis in kept):
        stride = tensors.product(b, [sizes[later] for later in leading if later > axis])
        rows = rows.apply("ExpandDims", b.integers(-1)) + tensors.count_to(b, extents[axis]) * stride
    found = [axis for axis in leading if axis in kept] + whole
    order = axes.interleaved(range(len(counts)), [len(counts) + found.index(axis) for axis in kept])
    return _Windows(leading, whole, rows, order)


def _as_rows(x: Term, sizes: list[Term], windows: _Windows) -> Term:
    x = tensors.transpose(x, windows.leading + windows.whole)
    if len(windows.leading) == 1:
        return x
    count = tensors.product(x.builder, [sizes[axis] for axis in windows.leading])
    return tensors.reshape(x, [count, *(sizes[axis] for axis in windows.whole)])


@decomposition("XlaGather")
def gather(node: Node, rw: Rewriter, x: Term, indices: Term, slice_sizes: Term) -> Term | None:
    axes, sizes, extents = indexing_axes(node.attrs["dimension_numbers"]), tensors.dims(x), lengths(slice_sizes)
    if not sizes:
        return None
    starts, counts = _starts(axes, indices)
    starts |= {axis: _clamped(starts[axis], sizes[axis] - extents[axis]) for axis in axes.indexed}
    windows = _windows(axes, sizes, extents, starts, counts)
    return tensors.transpose(tensors.gather(_as_rows(x, sizes, windows), windows.rows), windows.order)


@decomposition("XlaScatter")
def scatter(node: Node, rw: Rewriter, x: Term, indices: Term, updates: Term) -> Term | None:
    """XLA skips a window that would reach out. Here it goes to one more row, which is then dropped."""
    b, axes, sizes = x.builder, indexing_axes(node.attrs["dimension_numbers"]), tensors.dims(x)
    combination = combination_of(node, rw, "update_computation", may_overwrite=True)
    if not sizes:
        return None
    extents, given = [b.integers(1)] * len(sizes), tensors.dims(updates)
    for axis, own in zip(axes.kept(len(sizes)), axes.window, strict=True):
        extents[axis] = given[own]
    wanted, counts = _starts(axes, indices)
    starts = wanted | {axis: _clamped(wanted[axis], sizes[axis] - extents[axis]) for axis in axes.indexed}
    windows = _windows(axes, sizes, extents, starts, counts)
    rest = [sizes[axis] for axis in windows.whole]
    count, rows = tensors.product(b, [sizes[axis] for axis in windows.leading]), windows.rows
    for axis in axes.indexed:
        fits = (wanted[axis] > -1) & (wanted[axis] < (sizes[axis] - extents[axis] + 1).to(wanted[axis].dtype))
        rows = tensors.unsqueeze(fits, range(len(counts), len(given) - len(rest))).choose(rows, count)
    updates = tensors.transpose_back(updates, windows.order)
    updates, rows = tensors.reshape(updates, [rows.apply("Size"), *rest]), tensors.reshape(rows, [-1])
    result = tensors.pad(_as_rows(x, sizes, windows), [0] * (1 + len(rest)), [1, *[0] * len(rest)])
    if combination.reduction == "Prod":
        result *= updates.apply("UnsortedSegmentProd", rows, count + 1)
    elif combination is OVERWRITE or x.dtype != DType.bool_:
        kind = {"": "Update", "Sum": "Add"}.get(combination.reduction, combination.reduction)
        result = result.apply(f"TensorScatter{kind}", tensors.unsqueeze(rows, [1]), updates)
    else:
        return None
    order = windows.leading + windows.whole
    result = tensors.reshape(tensors.cut(result, [0] * (1 + len(rest)), [count, *rest]), [sizes[n] for n in order])
    return tensors.transpose_back(result, order)
