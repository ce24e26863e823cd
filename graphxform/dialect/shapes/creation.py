"""Ops that make a tensor from sizes, and ops that report sizes."""

import math

import numpy as np

from graphxform.dialect.dims import axis_of, product, same
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.types import Dim


@rule("Shape ShapeN")
def _shape(op: Operation) -> RuleResult:
    return [(type.rank,) for type in op.inputs]


@rule("Size Rank ToBool")
def _scalar(op: Operation) -> RuleResult:
    return ()


@rule("BroadcastArgs")
def _broadcast_args(op: Operation) -> RuleResult:
    (a,), (b,) = op.ranked(0, 1), op.ranked(1, 1)
    return (max(a, b) if isinstance(a, int) and isinstance(b, int) else a if a == b else None,)


@rule("ConcatOffset")
def _concat_offset(op: Operation) -> RuleResult:
    shape = same(*(type.shape for type in op.inputs[1:]))
    return [shape for _ in op.output_dtypes]


@rule("Fill Empty StridedSliceGrad")
def _from_shape(op: Operation) -> RuleResult:
    return op.as_shape(0)


@rule("LinSpace")
def _lin_space(op: Operation) -> RuleResult:
    return (op.integer(2),)


@rule("Range")
def _range(op: Operation) -> RuleResult:
    try:
        return (_count_integers(op) if "int" in op.output_dtypes[0].name else _count_floats(op),)
    except (ArithmeticError, ValueError):  # a step of zero, or a bound that is not finite
        return (None,)


def _count_integers(op: Operation) -> Dim:
    start, limit, delta = map(op.integer, range(3))
    if isinstance(start, int) and isinstance(limit, int) and isinstance(delta, int):
        return -((start - limit) // delta)
    return limit if (start, delta) == (0, 1) else None


def _count_floats(op: Operation) -> Dim:
    start, limit, delta = (op.constant(slot) if op.facts[slot].size == 1 else None for slot in range(3))
    if start is None or limit is None or delta is None:
        return None
    # The count is worked out in the op's own precision, and rounding makes the order of the steps matter.
    with np.errstate(all="ignore"):
        return math.ceil(abs(float(((limit - start) / delta).item())))


@rule("OneHot")
def _one_hot(op: Operation) -> RuleResult:
    shape = op.shape(0)
    if shape is None:
        return None
    axis = axis_of(op.attr("axis"), shape, extra=1)
    return (*shape[:axis], op.integer(1), *shape[axis:])


@rule("UnravelIndex")
def _unravel_index(op: Operation) -> RuleResult:
    indices, (rank,) = op.shape(0), op.ranked(1, 1)
    if indices is None:
        return None
    return (rank, product(indices)) if indices else (rank,)


@rule("Fingerprint")
def _fingerprint(op: Operation) -> RuleResult:
    shape = op.shape(0)
    return (shape[0] if shape else None, 8)  # farmhash64 is the only method
