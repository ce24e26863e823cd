"""Special functions of float32 and float64 terms, from arithmetic, Exp, Log, Sqrt and Tanh."""

import math
from collections.abc import Callable, Sequence
from itertools import count, takewhile

import numpy as np

from graphxform.rewriting.terms import Term

_HUGE = 2.0**27  # from here on, adding 1 to a square changes no float64

# erfc(x) * exp(x²) / t as a polynomial in t - 1/2, where t = 2 / (x + 2), lowest power first. It interpolates at
# the nine Chebyshev points of the range of t for 0 <= x <= 11, and is off by a factor of at most 1 ± 8.1e-8.
_ERFC_END = 11  # beyond this, erfc is zero in float32
_ERFC = (
    0.510791378,
    0.687160793,
    0.558938372,
    0.145752305,
    -0.171855596,
    -0.103191072,
    0.0954069473,
    0.0492602974,
    -0.0602456163,
)


def expm1(x: Term) -> Term:
    """exp(x) - 1."""
    return (x * 0.5).apply("Tanh") * (x.exp() + 1)


def log1p(x: Term) -> Term:
    """log(1 + x)."""
    return _with_series(x, (x + 1).log(), lambda n: (-1) ** n / (n + 1), step=1)


def cosh(x: Term) -> Term:
    """exp(|x|) / (1 + tanh(|x|)). It is finite a little further than exp is, so that is taken in two factors."""
    size = abs(x)
    root = (size * 0.5).exp()
    return root * (root / (size.apply("Tanh") + 1))


def asinh(x: Term) -> Term:
    """The inverse hyperbolic sine."""
    size = abs(x)
    bounded = size.at_most(_HUGE)
    far = (bounded + (bounded * bounded + 1).sqrt()).log() + _log_of_excess(size, bounded)
    return _with_series(x, x.sign() * far, lambda n: math.comb(2 * n, n) / (-4) ** n / (2 * n + 1))


def acosh(x: Term) -> Term:
    """The inverse hyperbolic cosine."""
    bounded = x.at_most(_HUGE)
    above_one = bounded - 1
    return log1p(above_one + above_one.sqrt() * (bounded + 1).sqrt()) + _log_of_excess(x, bounded)


def atanh(x: Term) -> Term:
    """The inverse hyperbolic tangent."""
    return _with_series(x, ((x + 1) / (1 - x)).log() * 0.5, lambda n: 1 / (2 * n + 1))


def erf(x: Term) -> Term:
    """The error function, to the precision of float32."""
    far = x.sign() * (1 - _scaled_erfc(abs(x)) * (-(x * x)).exp())
    slope = 2 / math.sqrt(math.pi)
    return _with_series(x, far, lambda n: slope * (-1) ** n / math.factorial(n) / (2 * n + 1), radius=0.5)


def erfc(x: Term) -> Term:
    """1 - erf(x), to the precision of float32."""
    size = abs(x)
    # Exp would magnify the rounding of a large square. The square of a multiple of 1/64 is exact.
    bounded = size.at_most(_ERFC_END)
    coarse = (bounded * 64).floor() * (1 / 64)
    tail = _scaled_erfc(size) * ((coarse - bounded) * (coarse + bounded)).exp() * (-(coarse * coarse)).exp()
    return (x < 0).choose(2 - tail, tail)


def _scaled_erfc(size: Term) -> Term:
    """erfc(size) * exp(size²), of a term that is not negative."""
    t = 2 / (size + 2)
    return t * _polynomial(t - 0.5, _ERFC)


def _log_of_excess(size: Term, bounded: Term) -> Term:
    """log(size / bounded), where `bounded` is the size cut off at `_HUGE`."""
    return ((size - bounded) * (1 / _HUGE) + 1).log()


def _with_series(x: Term, far: Term, coefficient: Callable[[int], float], step: int = 2, radius: float = 0.25) -> Term:
    """`far`, but near zero, where that cancels, the Taylor series with terms `coefficient(n) * x ** (step * n + 1)`."""
    negligible = float(np.finfo(str(x.dtype)).eps) / 2
    needed = takewhile(lambda n: abs(coefficient(n)) * radius ** (step * n) > negligible, count())
    small = x.at_least(-radius).at_most(radius)
    series = small * _polynomial(small * small if step == 2 else small, [coefficient(n) for n in needed])
    return (abs(x) < radius).choose(series, far)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Horner's scheme, for coefficients from the lowest power up."""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]
