"""Which way TensorFlow rounds the zero of a range from -m to m, which lies exactly between two levels.

With n levels, its kernels round `m * (n / (2 * m * (n / (n - 1))))`. On paper that is a half, and goes up. In
double precision it comes out just below for about one m in five, and every level of the result moves by one.
The nodes here have no doubles, so they work out the rounding errors themselves, from remainders.
"""

from collections.abc import Sequence

from graphxform import DType
from graphxform.rewriting.terms import Term


def rounds_down(bound: Term, bits: int) -> Term:
    """Whether the half goes down, for a positive bound and levels of 8 or 32 bits."""
    significand = _significand(bound)
    # A divisor that passes a power of two has its last place one bit higher.
    carry = (significand > 2**24 - ((1 << 24) >> bits)).choose(2, 1)
    m, whole = significand / carry, significand.to(DType.int32)
    # What rounding the divisor takes from the result, in halves of the result's last place.
    if bits == 32:
        loss = ((m / 8).nearest() * 8 - m) * 2**22 / m - 2**-10
    else:
        rest = (
            _remainder((m * 16).to(DType.int32), [1], m.builder.integers(255)).real() * 2
        )  # even, so that a half goes the same way
        loss = (((rest - m / 2**19) / 255).nearest() * 255 - rest) * (255 * 2**9) / m
    # What the quotient has beyond its last place, and so what rounding it gives back.
    # The factors multiply to 2^44 * (2^32 - 2^(32 - bits)).
    factors = [2**22, 2**22, 255 * 4] if bits == 8 else [2**22, 2**16 + 1, 2**16 - 1]
    remainder = _remainder((carry * 2**22).to(DType.int32), factors, whole)
    beyond = (remainder.real() / carry - loss * 2**22) / m
    gain = (beyond.nearest() - beyond) * m / 2**22
    return loss - gain > 1


def _remainder(x: Term, factors: Sequence[int], divisor: Term) -> Term:
    """Of a product, in 32 bits, which is all that OpenVINO has. Products may overflow, but not their difference."""
    for factor in factors:
        x = x * factor - (x.real() * factor / divisor.real()).nearest().to(DType.int32) * divisor
    return x + (x < 0).to(DType.int32) * divisor


def _significand(x: Term) -> Term:
    """The 24 bits of a float32 as a whole number. Rounding makes the difference below the power of two in it."""
    x = x.at_least(2**-100).at_most(2**100)
    spread = x * (2**23 + 1)
    return (x / (spread - spread * (1 - 2**-24)).at_least(2**-100) * 2**23).at_least(2**23).at_most(2**24)
