"""Reductions, scans and sorting."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.reducing import limit, position, reduce, running_product, running_sum, top, total
from graphxform.export.registry import translates
from graphxform.ir.node import Node

_UNWIDENED = (DType.float32, DType.float64, DType.int32, DType.int64)


def constant_axes(x: Expr, axes: Expr) -> list[int]:
    """The distinct axes of a tensor that a constant names."""
    numbers = axes.numbers("axes")
    return sorted({axis % max(x.rank, 1) for axis in numbers}) if x.shape is not None else sorted(set(numbers))


def _reduced(node: Node, x: Expr, axes: Expr, function: Callable[..., Expr]) -> Expr:
    """Apply a function like `total`. If only a run tells the axes, an If decides for each axis."""
    b, keep = x.builder, node.attrs["keep_dims"]
    if axes.load:
        return function(x, constant_axes(x, axes), keep=keep)
    is_named = _is_named(x, axes)

    def along(y: Expr, axis: int) -> Expr:
        return b.branch(moves.item(is_named, axis), lambda: [function(y, [axis], keep=True)], lambda: [y])[0]

    result = functools.reduce(along, range(x.rank), x)
    if keep or not x.rank:
        return result
    count = axes.size(0) if axes.rank else 1
    sizes = moves.compress(moves.shape_of(x), ~is_named)
    return moves.reshape(result, sizes.shaped([None if count is None else x.rank - count]))


def _is_named(x: Expr, axes: Expr) -> Expr:
    """For each axis of a tensor, whether it is among some axes."""
    column = moves.unsqueeze(moves.flatten(axes).as_index() % max(x.rank, 1), [1])
    return total(column.equals(moves.count_to(x.builder, x.rank)).to(DType.float32), [0]) > 0


@translates("Sum")
def sum_(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    return _reduced(node, x, axes, total)


@translates("Mean")
def mean(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    if axes.load:
        reduced = constant_axes(x, axes)
        if x.dtype in FLOATS and all(x.size(axis) for axis in reduced):
            return reduce(x, "Mean", reduced, keep=node.attrs["keep_dims"])
        sizes = [moves.dim(x, axis) for axis in reduced]
    else:
        counted = _is_named(x, axes).choose(moves.shape_of(x), 1)
        sizes = [moves.item(counted, axis) for axis in range(x.rank)]
    wide = x if x.dtype in FLOATS else x.to(DType.uint64 if x.dtype == DType.uint64 else DType.int64)
    count = moves.product(b, sizes)  # the mean of no floats is NaN
    return _reduced(node, wide, axes, total) / (count if x.dtype in FLOATS else count.at_least(1)).to(wide.dtype)


@translates("Max Min")
def extremum(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    def extreme(y: Expr, reduced: Sequence[int], *, keep: bool) -> Expr:
        for axis in reduced:
            if y.dtype not in _UNWIDENED and not y.size(axis):  # its own limit is that of nothing
                y = moves.pad_axis(y, axis, 0, 1, limit(y.dtype, lowest=node.op == "Max"))
        found = reduce(y, "Max" if node.op == "Max" else "Min", reduced, keep=keep)
        if y.dtype not in FLOATS or not reduced:
            return found
        size = reduce(y, "L1", reduced, keep=keep)  # NaN only if an element is, which a runtime may skip
        return size.apply("IsNaN").choose(size, found)

    return _reduced(node, x, axes, extreme)


@translates("Prod")
def product(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    return _reduced(node, x, axes, lambda y, reduced, keep: reduce(y, "Prod", reduced, keep=keep))


@translates("All Any")
def logical(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    witnesses = (x if node.op == "Any" else ~x).to(DType.float32)
    found = _reduced(node, witnesses, axes, total) > 0
    return found if node.op == "Any" else ~found


@translates("ArgMax ArgMin")
def arg_extremum(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    return position(x, *axis.numbers("an axis"), largest=node.op == "ArgMax")


@translates("Cumsum")
def cumsum(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    return running_sum(x, moves.index(axis), exclusive=node.attrs["exclusive"], reverse=node.attrs["reverse"])


@translates("Cumprod")
def cumprod(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    [at] = constant_axes(x, axis)

    def ordered(tensor: Expr) -> Expr:
        return moves.reverse(tensor, [at]) if node.attrs["reverse"] else tensor

    products = running_product(moves.pad_axis(ordered(x), at, 1, 0, 1), at)
    start, end = (0, -1) if node.attrs["exclusive"] else (1, moves.END)
    return ordered(moves.cut(products, [at], [start], [end]))


@translates("TopKV2 TopK")
def top_k(node: Node, b: Builder, x: Expr, count: Expr | None = None) -> list[Expr]:
    return top(x, moves.index(count) if count else node.attrs["k"])


@translates("NthElement")
def nth_element(node: Node, b: Builder, x: Expr, place: Expr) -> Expr:
    return moves.item(top(x, moves.index(place) + 1, largest=node.attrs["reverse"])[0], -1, -1)


@translates("InTopK InTopKV2")
def in_top_k(node: Node, b: Builder, predictions: Expr, targets: Expr, count: Expr | None = None) -> Expr:
    predictions, targets = moves.ranked(predictions, 2), moves.ranked(targets, 1).as_index()
    is_target = moves.count_to(b, moves.dim(predictions, 1)).equals(moves.unsqueeze(targets, [1]))
    score = total(is_target.choose(predictions, 0), [1], keep=True)
    better = total((predictions > score).as_index(), [1])
    is_finite = total((~(abs(predictions) < math.inf)).as_index(), [1]).equals(0)
    is_known = (targets >= 0) & (targets < moves.dim(predictions, 1))
    return is_known & is_finite & (better < (moves.index(count) if count else node.attrs["k"]))


@translates("Bucketize")
def bucketize(node: Node, b: Builder, x: Expr) -> Expr:
    """Integers are compared as float32, as the bounds are."""
    x = x if x.dtype in FLOATS else x.to(DType.float32)
    bounds = b.constant(np.array(node.attrs["boundaries"], np.float32), x.dtype)
    return reduce((~(moves.unsqueeze(x, [-1]) < bounds)).to(DType.float32), "Sum", [-1])


@translates("LowerBound UpperBound")
def search_sorted(node: Node, b: Builder, rows: Expr, values: Expr) -> Expr:
    rows, values = moves.unsqueeze(moves.ranked(rows, 2), [1]), moves.unsqueeze(moves.ranked(values, 2), [2])
    return total((rows < values if node.op == "LowerBound" else ~(values < rows)).as_index(), [2])
