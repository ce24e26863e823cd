"""The arithmetic of levels that are spread evenly between a min and a max.

TensorFlow has several conversions that agree on paper and round differently. Each kernel's choice is followed,
down to the order of operations, because a level that is off by one moves every range worked out after it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphxform import DType
from graphxform.passes.quantized.symmetric import rounds_down
from graphxform.rewriting.terms import Operand, Term

LARGEST_INT32 = 2**31 - 128  # that float32 can hold
_UNDER_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


def limits(dtype: DType) -> tuple[int, int]:
    """The lowest and the highest level."""
    info = np.iinfo(str(dtype.storage))
    return int(info.min), int(info.max)


def rounded(x: Term) -> Term:
    """To the nearest integer, with halves away from zero, where the op Round takes them to even."""
    is_double = x.known is not None and x.known.dtype == np.float64
    return x.sign() * (abs(x) + (0.5 if is_double else _UNDER_HALF)).floor()


def truncated(x: Term) -> Term:
    return x.sign() * abs(x).floor()


def nonzero(divisor: Term) -> Term:
    """With one in place of zero, for a quotient that is then discarded."""
    return divisor.equals(0).choose(1, divisor)


def ratio(dividend: Operand, divisor: Term) -> Term:
    """A quotient, or zero if the divisor is."""
    return divisor.equals(0).choose(0, dividend / nonzero(divisor))


def extreme(op: str, x: Term) -> Term:
    """The Min or Max of all elements."""
    return x.reshape([-1]).apply(op, x.builder.integers([0]))


def along(parameter: Term, x: Term, axis: int) -> Term:
    """Shape a vector of parameters so that it broadcasts along one axis of `x`. Axis -1 means that there is one."""
    if axis < 0:
        return parameter
    if x.shape is not None:
        return parameter.reshape([-1] + [1] * (len(x.shape) - axis - 1))
    integers = x.builder.integers
    ones = x.apply("Shape").apply("Slice", integers([axis + 1]), integers([-1])) * 0 + 1
    return parameter.apply("Reshape", integers([-1]).apply("ConcatV2", ones, integers(0)))


@dataclass(frozen=True)
class Range:
    """The real numbers that the levels of a quantized dtype stand for. Levels are passed as float32."""

    min: Term
    max: Term
    dtype: DType

    @property
    def lowest(self) -> int:
        return limits(self.dtype)[0]

    @property
    def highest(self) -> int:
        return limits(self.dtype)[1]

    @property
    def steps(self) -> int:
        return self.highest - self.lowest

    @property
    def is_known(self) -> bool:
        return self.min.known is not None and self.max.known is not None

    def span(self) -> Term:
        return self.max - self.min

    def step(self) -> Term:
        return (self.span().precise() / self.steps).real()

    def magnitude(self) -> Term:
        return abs(self.min).at_least(abs(self.max))

    def clamp(self, levels: Term) -> Term:
        return levels.at_least(self.lowest).at_most(min(self.highest, LARGEST_INT32))

    def decode(self, levels: Term) -> Term:
        """Levels to numbers, as kernels convert whole tensors."""
        step = self.step()
        return levels * step + (self._start(step) - step * self.lowest)

    def encode(self, numbers: Term) -> Term:
        """Numbers to levels, as kernels convert whole tensors."""
        scale = ratio(self.steps, self.span().precise()).real()
        return self.clamp(rounded(numbers * scale) - (rounded(self.min * scale) - self.lowest))

    def number_at(self, level: Term) -> Term:
        """One level's number, which kernels work out in double precision."""
        step = self.span().precise() / self.steps
        start = self._start(step.real())
        if self.dtype != DType.qint32 or (self.is_known and level.known is not None):
            return (start + (level.precise() - self.lowest) * step).real()
        # Counting from the middle keeps the digits that float32 would lose in counting from the lowest level.
        return (start + step.real() * 2**31) + (level + 0.5) * step.real()

    def level_of(self, number: Operand) -> Term:
        """One number's level, unclamped, which kernels work out in double precision."""
        span = self.span()
        number = number if isinstance(number, Term) else span.builder.number(number)
        if self.is_known:
            count = self.steps + 1
            scale = ratio(count, span.precise() * (count / self.steps))
            return rounded(scale * number) - (rounded(scale * self.min) - self.lowest)
        # Dividing first makes zero fall exactly between two levels of a symmetric range.
        divisor = nonzero(span)
        if self.dtype == DType.qint32:
            level = rounded((number - (self.min + self.max) / 2) / divisor * 2**32)
        else:
            level = rounded(number / divisor * self.steps) - rounded(self.min / divisor * self.steps) + self.lowest
        return span.equals(0).choose(self.lowest, level - self._slip)

    @cached_property
    def _slip(self) -> Term:
        """One if the range is symmetric and the kernels take the lower level for zero, or else nothing."""
        return (self.max.equals(-self.min) & rounds_down(self.max, self.steps.bit_length())).real()

    def _start(self, step: Term) -> Term:
        """The lowest level's number: the min, moved to a whole number of steps from zero."""
        return step.equals(0).choose(self.min, rounded(self.min / nonzero(step)) * step)
