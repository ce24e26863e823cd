"""Lowerings of the ops that multiply or add eight-bit levels, and give 32-bit ones."""

from collections.abc import Callable
from math import prod

from graphxform import DType, Node
from graphxform.passes.quantized.ranges import Range, extreme, ratio, rounded
from graphxform.rewriting.terms import Term

_FARTHEST = 255  # of two levels


def mul(node: Node, x: Term, y: Term, *bounds: Term) -> list[Term]:
    return _product(*_factors(node, x, y, bounds), Term.__mul__, depth=1)


def mat_mul(node: Node, x: Term, y: Term, *bounds: Term) -> list[Term]:
    attrs = {name: node.attrs[name] for name in ("transpose_a", "transpose_b")}
    depth = y.shape[attrs["transpose_b"]] if y.shape and len(y.shape) == 2 else None
    return _product(*_factors(node, x, y, bounds), lambda a, b: a.apply("MatMul", b, **attrs), depth)


def conv_2d(node: Node, x: Term, y: Term, *bounds: Term) -> list[Term]:
    attrs = {name: node.attrs[name] for name in ("strides", "padding", "dilations")}
    depth = prod(y.shape[:-1]) if y.shape else None
    return _product(*_factors(node, x, y, bounds), lambda a, b: a.apply("Conv2D", b, **attrs), depth)


def _factors(node: Node, x: Term, y: Term, bounds: tuple[Term, ...]) -> tuple[Term, Term, Term]:
    """Both operands' distances from zero, in levels, and the number that one level of their product stands for."""
    of_x, of_y = _ranges(node, bounds)
    if of_y.dtype == of_x.dtype:
        return x.real() - of_x.level_of(0), y.real() - of_y.level_of(0), of_x.step() * of_y.step()
    step = of_y.span() / (2 * of_y.highest)  # signed weights leave out the lowest level
    if node.op == "QuantizedConv2D":  # oneDNN's kernel, the only one, takes level 0 for zero whatever the ranges
        return x.real(), y.real(), of_x.step() * step
    middle = rounded(ratio((of_y.min + of_y.max) / 2, step))
    return x.real() - of_x.level_of(0), y.real() + middle, of_x.step() * step


def _product(a: Term, b: Term, step: Term, multiply: Callable[[Term, Term], Term], depth: int | None) -> list[Term]:
    """Multiply two factors, where each result is a sum of `depth` products."""
    high = step * 2**31
    return [exact_product(a, b, multiply, None if depth is None else depth * _FARTHEST), -high, high]


def exact_product(a: Term, b: Term, multiply: Callable[[Term, Term], Term], reach: int | None) -> Term:
    """Multiply distances between levels. The magnitudes of `b` that go into one result add up to `reach` at most."""
    if reach is not None and reach * _FARTHEST <= 2**24:  # which float32 adds up exactly
        return multiply(a, b)
    # Runtimes have no integer convolution in common. Four bits at a time keep longer sums exact.
    upper = (a / 16).floor()
    return multiply(upper, b).to(DType.int32) * 16 + multiply(a - upper * 16, b).to(DType.int32)


def bias_add(node: Node, x: Term, bias: Term, *bounds: Term) -> list[Term]:
    of_x, of_bias = _ranges(node, bounds)
    total = _range_of_sum(of_x, of_bias, headroom=2**17)
    levels = total.encode(of_x.decode(x.real())) + total.encode(of_bias.decode(bias.real()))
    return [levels + total.level_of(0), total.min, total.max]


def add(node: Node, x: Term, y: Term, *bounds: Term) -> list[Term]:
    of_x, of_y = _ranges(node, bounds)
    total = _range_of_sum(of_x, of_y, headroom=2**14)
    x_size, y_size = _size(x), _size(y)
    y_is_single = y_size.equals(1) & (x_size > 1)
    levels = _widen(x, of_x, total, x_size.equals(1)) + _widen(y, of_y, total, y_is_single)
    return [levels, total.min, total.max]


def _widen(x: Term, given: Range, total: Range, is_single: Term) -> Term:
    """Levels in the range of the sum. The kernel converts a single one, but extrapolates a tensor from two."""
    levels = x.real()
    first, second = (total.level_of(given.number_at(x.builder.number(level))) for level in (0, 1))
    single = total.level_of(given.number_at(extreme("Max", levels).at_least(given.lowest)))
    return levels * is_single.choose(0, second - first) + is_single.choose(single, first)


def _size(x: Term) -> Term:
    if x.shape is not None:
        return x.builder.integers(prod(x.shape))
    return x.reshape([-1]).apply("Shape").reshape([])


def _ranges(node: Node, bounds: tuple[Term, ...]) -> tuple[Range, Range]:
    first, second, *_ = node.binding.inputs or ()
    return Range(bounds[0], bounds[1], first), Range(bounds[2], bounds[3], second)


def _range_of_sum(first: Range, second: Range, headroom: int) -> Range:
    high = first.magnitude().at_least(second.magnitude()) * headroom
    return Range(-high, high, DType.qint32)
