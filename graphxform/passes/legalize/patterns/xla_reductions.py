"""Legalization patterns for XLA's reductions and sorts."""

from collections.abc import Iterator, Sequence
from functools import reduce

from graphxform import DType, Node, Rewriter
from graphxform.dialect.arrays import limits_of
from graphxform.dialect.dtypes import FLOATS, HALVES
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.passes.legalize.patterns.xla_computations import (
    COMBINATIONS,
    Combination,
    SortKey,
    combination_of,
    extremum_of,
    sort_keys,
)
from graphxform.passes.legalize.patterns.xla_operands import lengths, padded, settings
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term

_MAX_TAPS = 8  # a longer window is gathered, which takes fewer nodes and more memory


def _neutral(combination: Combination, x: Term) -> Term:
    held = DType.float32 if x.dtype == DType.bfloat16 else x.dtype
    return x.builder.number(combination.neutral(x.dtype), held).to(x.dtype)


def _from_start(combination: Combination, result: Term, start: Term) -> Term:
    """A result combined with the initial value, which seldom changes anything."""
    if start.value and start.builder.rw.analyses.fact(start.value).scalar() == combination.neutral(start.dtype):
        return result
    return result.apply(combination.op, start)


@decomposition("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def reduction(node: Node, rw: Rewriter, *inputs: Term) -> list[Term]:
    axes = node.attrs["dimensions_to_reduce"]
    if len(inputs) > 2:
        return _with_position(extremum_of(node, rw), axes, *inputs)
    combination = combination_of(node, rw, "reducer")
    return [_from_start(combination, tensors.reduce(inputs[0], combination.reduction, axes), inputs[1])]


def _with_position(combination: Combination, axes: Sequence[int], *inputs: Term) -> list[Term]:
    """The extreme value and the least of its positions, as in JAX's argmax. NaN wins."""
    x, places, start, start_place = inputs
    wide = x.to(DType.int32) if x.dtype == DType.bool_ else x
    start = start.to(wide.dtype)
    best = tensors.reduce(wide, combination.reduction, axes).apply(combination.op, start)
    nowhere = _neutral(COMBINATIONS["Minimum"], places)

    def candidates(values: Term, best: Term, own: Term) -> Term:
        wins = values.equals(best)
        return (wins.apply("LogicalOr", values.apply("IsNan")) if x.dtype in FLOATS else wins).choose(own, nowhere)

    first = tensors.reduce(candidates(wide, tensors.unsqueeze(best, axes), places), "Min", axes)
    return [best.to(x.dtype), first.at_most(candidates(start, best, start_place))]


@decomposition("XlaReduceWindow")
def reduce_window(node: Node, rw: Rewriter, x: Term, start: Term, *window: Term) -> Term:
    """One axis after the other. JAX writes a cumulative sum as a window that is as long as its axis."""
    b, combination, sizes = x.builder, combination_of(node, rw, "computation"), tensors.sizes_of(x)
    extents, margins = lengths(window[0]), lengths(window[4])
    strides, spacing, rates = map(settings, window[1:4])
    for axis, taps in enumerate(extents):
        low, high, size = *margins[2 * axis : 2 * axis + 2], sizes[axis]
        is_dense = strides[axis] == spacing[axis] == rates[axis] == 1
        is_running = size and taps.known == size > 1 and [low.known, high.known] in ([size - 1, 0], [0, size - 1])
        if is_dense and is_running and combination.reduction in ("Sum", "Prod"):
            x = x.apply(f"Cum{combination.reduction.lower()}", b.integers(axis), reverse=bool(high.known))
            continue
        amounts = low, high, b.integers(spacing[axis] - 1)
        before, after, between = ([n if each == axis else b.integers(0) for each in range(len(sizes))] for n in amounts)
        x = padded(x, before, after, between, _neutral(combination, x))
        if not taps.known == strides[axis] == 1:
            x = _slid(x, combination, axis, taps, strides[axis], rates[axis])
    return _from_start(combination, x, start)


def _slid(x: Term, combination: Combination, axis: int, taps: Term, stride: int, rate: int) -> Term:
    b = x.builder
    room = (tensors.dims(x)[axis] - (taps - 1) * rate).at_least(0)  # how many windows would fit at a stride of 1
    if taps.known is None or taps.known > _MAX_TAPS:
        firsts = tensors.count_to(b, room, stride)
        windows = tensors.gather(x, tensors.unsqueeze(firsts, [1]) + tensors.count_to(b, taps) * rate, axis)
        return tensors.reduce(windows, combination.reduction, [axis + 1])

    def tap(first: int) -> Term:
        bounds: list[Sequence[tensors.Size]] = [
            [0] * axis + [first],
            [*[0] * axis, room + first],
            [1] * axis + [stride],
        ]
        return x.apply("StridedSlice", *(tensors.vector(b, each) for each in bounds), end_mask=(1 << axis) - 1)

    return reduce(lambda one, other: one.apply(combination.op, other), map(tap, range(0, int(taps.known) * rate, rate)))


@decomposition("XlaSort", "XlaKeyValueSort")
def sort(node: Node, rw: Rewriter, *inputs: Term) -> list[Term]:
    splits_zeros = len(inputs) > 1 and inputs[0].dtype in FLOATS
    return _sorted(inputs, [SortKey(0, splits_zeros=splits_zeros)], -1)


@decomposition("XlaVariadicSort")
def variadic_sort(node: Node, rw: Rewriter, *inputs: Term) -> list[Term]:
    return _sorted(inputs[:-1], sort_keys(node, rw), *settings(inputs[-1]))


def _sorted(operands: Sequence[Term], keys: Sequence[SortKey], axis: int) -> list[Term]:
    """TopKV2 is stable, so it sorts by several keys if the last goes first."""
    b, sizes = operands[0].builder, tensors.dims(operands[0])
    swap, last = list(range(len(sizes))), len(sizes) - 1
    swap[axis], swap[last] = swap[last], swap[axis]
    operands = [tensors.transpose(each, swap) for each in operands]

    def taken(x: Term, order: Term | None) -> Term:
        return x.apply("GatherV2", order, b.integers(last), batch_dims=last) if order else x

    order = None
    for score in reversed([score for key in keys for score in _scores(operands[key.slot], key)]):
        _, places = b.add_several("TopKV2", [taken(score, order), sizes[axis]])
        order = taken(order, places) if order else places
    return [tensors.transpose(taken(each, order), swap) for each in operands]


def _scores(x: Term, key: SortKey) -> Iterator[Term]:
    """Tensors without NaN by which, in turn and with the greatest first, an operand has its order."""
    if x.dtype not in FLOATS:
        x = x.to(DType.int32) if x.dtype == DType.bool_ else x
        yield x if key.descends else (limits_of(x.dtype).min + limits_of(x.dtype).max) - x
        return
    x = x.real() if x.dtype in HALVES else x
    is_nan, score = x.apply("IsNan"), x if key.descends else -x
    yield 0 - is_nan.real() if key.has_nan_last else is_nan.real()
    yield is_nan.choose(0, score)
    if key.splits_zeros:
        yield (1 / score > 0).real()
