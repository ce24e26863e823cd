"""Reductions, scans and sorting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphxform.dialect.arrays import limits_of
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export.onnx import kernels, moves
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr
from graphxform.export.onnx.registry import translates
from graphxform.ir.node import Node


def _axes(x: Expr, axes: Expr) -> list[int]:
    numbers = axes.numbers("axes")
    return sorted({axis % max(x.rank, 1) for axis in numbers}) if x.shape is not None else sorted(set(numbers))


def total(x: Expr, axes: Sequence[int], *, keep: bool = False) -> Expr:
    """A sum. onnxruntime adds integers as doubles and saturates, so those are the last of their running sums."""
    if x.dtype in FLOATS:
        return moves.reduce(x, "ReduceSum", axes, keep=keep)
    for axis in axes:
        padded = moves.pad_axis(x, axis, 1, 0)
        x = moves.cut(padded.apply("CumSum", axis).shaped(padded.shape), [axis], [-1], [moves.END])
    return x if keep else moves.squeeze(x, axes)


def _reduced(node: Node, x: Expr, axes: Expr, reduce: Callable[..., Expr]) -> Expr:
    """Apply a function like `total`. If only a run tells the axes, an If decides for each axis."""
    b, keep = x.builder, node.attrs["keep_dims"]
    if axes.load:
        return reduce(x, _axes(x, axes), keep=keep)
    is_named = _is_named(x, axes)

    def along(y: Expr, axis: int) -> Expr:
        return b.branch(moves.item(is_named, axis), lambda: [reduce(y, [axis], keep=True)], lambda: [y])[0]

    result = functools.reduce(along, range(x.rank), x)
    if keep or not x.rank:
        return result
    count = axes.size(0) if axes.rank else 1
    sizes = moves.compress(moves.shape_of(x), ~is_named)
    return moves.reshape(result, sizes.shaped([None if count is None else x.rank - count]))


def _is_named(x: Expr, axes: Expr) -> Expr:
    """For each axis of a tensor, whether it is among some axes."""
    column = moves.unsqueeze(moves.flatten(axes).to(DType.int64) % max(x.rank, 1), [1])
    return total(column.equals(moves.count_to(x.builder, x.rank)).to(DType.float32), [0]) > 0


@translates("Sum")
def sum_(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    return _reduced(node, x, axes, total)


@translates("Mean")
def mean(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    if axes.load:
        reduced = _axes(x, axes)
        if x.dtype in FLOATS and all(x.size(axis) for axis in reduced):
            return moves.reduce(x, "ReduceMean", reduced, keep=node.attrs["keep_dims"])
        sizes = [moves.dim(x, axis) for axis in reduced]
    else:
        counted = _is_named(x, axes).choose(moves.shape_of(x), 1)
        sizes = [moves.item(counted, axis) for axis in range(x.rank)]
    wide = x if x.dtype in FLOATS else x.to(DType.uint64 if x.dtype == DType.uint64 else DType.int64)
    count = moves.product(b, sizes)  # the mean of no floats is NaN
    return _reduced(node, wide, axes, total) / (count if x.dtype in FLOATS else count.at_least(1)).to(wide.dtype)


@translates("Max Min")
def extremum(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    def reduce(y: Expr, reduced: Sequence[int], *, keep: bool) -> Expr:
        for axis in reduced:
            if y.dtype not in kernels.KERNELS["ReduceMax"] and not y.size(axis):  # its own limit is that of nothing
                y = moves.pad_axis(y, axis, 0, 1, limit(y.dtype, lowest=node.op == "Max"))
        found = moves.reduce(y, f"Reduce{node.op}", reduced, keep=keep)
        if y.dtype not in FLOATS or not reduced:
            return found
        size = moves.reduce(y, "ReduceL1", reduced, keep=keep)  # NaN only if an element is, which onnxruntime may skip
        return size.apply("IsNaN").choose(size, found)

    return _reduced(node, x, axes, reduce)


def limit(dtype: DType, *, lowest: bool) -> Any:
    """The lowest or the highest finite value of a dtype."""
    info = limits_of(dtype)
    return info.min if lowest else info.max


@translates("Prod")
def product(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    return _reduced(node, x, axes, _product)


def _product(x: Expr, reduced: Sequence[int], *, keep: bool) -> Expr:
    if x.dtype in FLOATS:
        return moves.reduce(x, "ReduceProd", reduced, keep=keep)
    for axis in reduced:  # onnxruntime multiplies integers as doubles
        if 0 < (size := x.size(axis) or 0) <= 8:
            x = math.prod(moves.split(x, [1] * size, size, axis)[1:], start=moves.cut(x, [axis], [0], [1]))
        else:
            x = moves.cut(_running_product(moves.pad_axis(x, axis, 1, 0, 1), axis), [axis], [-1], [moves.END])
    return x if keep else moves.squeeze(x, reduced)


@translates("All Any")
def logical(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    witnesses = (x if node.op == "Any" else ~x).to(DType.float32)
    found = _reduced(node, witnesses, axes, total) > 0
    return found if node.op == "Any" else ~found


@translates("ArgMax ArgMin")
def position(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    base, [at], order = moves.behind(x, axis.numbers("an axis"))
    return moves.without_axes(base.apply(node.op, dtype=DType.int64, axis=at, keepdims=0), base, [at], order)


@translates("Cumsum")
def running_sum(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    settings = {name: int(node.attrs[name]) for name in ("exclusive", "reverse")}
    return x.apply("CumSum", moves.index(axis).to(DType.int32 if x.dtype == DType.int64 else DType.int64), **settings)


@translates("Cumprod")
def running_product(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    [at] = _axes(x, axis)

    def ordered(tensor: Expr) -> Expr:
        return moves.cut(tensor, [at], [-1], [-moves.END], [-1]) if node.attrs["reverse"] else tensor

    products = _running_product(moves.pad_axis(ordered(x), at, 1, 0, 1), at)
    return ordered(moves.cut(products, [at], *(([0], [-1]) if node.attrs["exclusive"] else ([1], [moves.END]))))


def _running_product(x: Expr, axis: int) -> Expr:
    """Along an axis that is not empty."""
    b, rows = x.builder, moves.moved(x, axis, 0)

    def step(position: Expr, so_far: Expr) -> tuple[None, list[Expr], list[Expr]]:
        new = so_far * moves.gather(rows, position)
        return None, [new], [new]

    ones = moves.fill(b, moves.shape_of(rows, 1), 1, x.dtype)
    return moves.moved(b.loop(moves.dim(rows, 0), None, [ones], step)[1], 0, axis)


def top(x: Expr, count: Expr | int, *, largest: bool = True) -> list[Expr]:
    """The first elements of the last axis when it is sorted, and their positions. The sort is stable."""
    b = x.builder
    if b.constant(count).known == 0:  # which ONNX's checker refuses
        nothing = moves.cut(x, [-1], [0], [0])
        return [nothing, moves.fill(b, moves.shape_of(nothing), 0, DType.int64)]
    found = b.ops("TopK", x, moves.vector(b, [count]).to(DType.int64), dtypes=[None, DType.int64], largest=int(largest))
    return [each.shaped(None if x.shape is None else [*x.shape[:-1], None]) for each in found]


@translates("TopKV2 TopK")
def top_k(node: Node, b: Builder, x: Expr, count: Expr | None = None) -> list[Expr]:
    return top(x, moves.index(count) if count else node.attrs["k"])


@translates("NthElement")
def nth_element(node: Node, b: Builder, x: Expr, position: Expr) -> Expr:
    return moves.gather(top(x, moves.index(position) + 1, largest=node.attrs["reverse"])[0], b.constant(-1), -1)


@translates("InTopK InTopKV2")
def in_top_k(node: Node, b: Builder, predictions: Expr, targets: Expr, count: Expr | None = None) -> Expr:
    predictions, targets = moves.ranked(predictions, 2), moves.ranked(targets, 1).to(DType.int64)
    is_target = moves.count_to(b, moves.dim(predictions, 1)).equals(moves.unsqueeze(targets, [1]))
    score = total(is_target.choose(predictions, 0), [1], keep=True)
    better = total((predictions > score).to(DType.int64), [1])
    is_finite = total((~(abs(predictions) < math.inf)).to(DType.int64), [1]).equals(0)
    is_known = (targets >= 0) & (targets < moves.dim(predictions, 1))
    return is_known & is_finite & (better < (moves.index(count) if count else node.attrs["k"]))


@translates("Unique UniqueWithCounts")
def unique(node: Node, b: Builder, x: Expr) -> list[Expr]:
    values, _, positions, counts = b.ops("Unique", x, dtypes=[None, *[DType.int64] * 3], sorted=0)
    return [values, positions, counts]


@translates("Bucketize")
def bucketize(node: Node, b: Builder, x: Expr) -> Expr:
    """Integers are compared as float32, as the bounds are."""
    x = x if x.dtype in FLOATS else x.to(DType.float32)
    bounds = b.constant(np.array(node.attrs["boundaries"], np.float32), x.dtype)
    return moves.reduce((~(moves.unsqueeze(x, [-1]) < bounds)).to(DType.float32), "ReduceSum", [-1])


@translates("LowerBound UpperBound")
def search_sorted(node: Node, b: Builder, rows: Expr, values: Expr) -> Expr:
    rows, values = moves.unsqueeze(moves.ranked(rows, 2), [1]), moves.unsqueeze(moves.ranked(values, 2), [2])
    return total((rows < values if node.op == "LowerBound" else ~(values < rows)).to(DType.int64), [2])
