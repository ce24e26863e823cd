"""Reducing, scanning and sorting tensors."""

from collections.abc import Sequence
from typing import Any

from graphxform.dialect.arrays import limits_of
from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.expressions import Expr
from graphxform.export.primitives import Reduction


def limit(dtype: DType, *, lowest: bool) -> Any:
    """The lowest or the highest finite value of a dtype."""
    info = limits_of(dtype)
    return info.min if lowest else info.max


def reduce(x: Expr, reduction: Reduction, axes: Sequence[int], *, keep: bool = False) -> Expr:
    """A reduction over some axes."""
    if not axes:
        return x
    base, axes, order = moves.behind(x, axes)
    result = x.builder.calculations.reduce(base, reduction, axes, keep)
    if not keep:
        return moves.without_axes(result, base, axes, order)
    return moves.viewed(result.shaped(moves.resized(base, dict.fromkeys(axes, 1))), order)


def total(x: Expr, axes: Sequence[int], *, keep: bool = False) -> Expr:
    """A sum."""
    return reduce(x, "Sum", axes, keep=keep)


def largest(x: Expr, least: int) -> Expr:
    """The greatest of a vector of integers, which may be empty, and of a number."""
    return reduce(moves.pad(x, [1], [0], least), "Max", [0])


def position(x: Expr, axis: int, *, largest: bool = True) -> Expr:
    """Where along an axis the first largest, or the first least, element is."""
    base, [at], order = moves.behind(x, [axis])
    return moves.without_axes(x.builder.calculations.position(base, at, largest), base, [at], order)


def running_sum(x: Expr, axis: Expr | int, *, exclusive: bool = False, reverse: bool = False) -> Expr:
    """The sums of the elements so far."""
    return x.builder.calculations.running_sum(x, x.builder.constant(axis), exclusive, reverse).shaped(x.shape)


def running_product(x: Expr, axis: int) -> Expr:
    """The products of the elements so far, along an axis that is not empty."""
    b, rows = x.builder, moves.moved(x, axis, 0)

    def step(position: Expr, so_far: Expr) -> tuple[None, list[Expr], list[Expr]]:
        new = so_far * moves.gather(rows, position)
        return None, [new], [new]

    ones = moves.fill(b, moves.shape_of(rows, 1), 1, x.dtype)
    return moves.moved(b.loop(moves.dim(rows, 0), None, [ones], step)[1], 0, axis)


def top(x: Expr, count: Expr | int, *, largest: bool = True) -> list[Expr]:
    """The first elements of the last axis when it is sorted, and their positions. The sort is stable."""
    b = x.builder
    count = b.constant(count)
    if count.known == 0:  # which ONNX's checker refuses
        nothing = moves.cut(x, [-1], [0], [0])
        return [nothing, moves.fill(b, moves.shape_of(nothing), 0, b.index)]
    return [each.shaped(moves.resized(x, {-1: moves.static(count)})) for each in b.calculations.top(x, count, largest)]
