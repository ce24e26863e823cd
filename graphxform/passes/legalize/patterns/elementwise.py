"""Legalization patterns for activations, and other ops that work element by element."""

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.passes.legalize.patterns import special_functions as special
from graphxform.passes.legalize.patterns.formulas import DECOMPOSED, formula
from graphxform.rewriting.terms import Term

# Activations


@formula("Erf", "Erfc")
def error_function(rw: Rewriter, x: Term) -> Term:
    if x.dtype == DType.float64:
        rw.decline("its formula has only the precision of float32")
    return special.erf(x) if rw.node.op == "Erf" else special.erfc(x)


@formula("Elu")
def elu(rw: Rewriter, x: Term) -> Term:
    return x.apply("Relu") + special.expm1(x.at_most(0))


@formula("Selu")
def selu(rw: Rewriter, x: Term) -> Term:
    return (x.apply("Relu") + special.expm1(x.at_most(0)) * 1.6732632423543772) * 1.0507009873554805


@formula("LeakyRelu")
def leaky_relu(rw: Rewriter, x: Term) -> Term:
    return x * (x > 0).choose(1, x.builder.number(rw.node.attrs["alpha"], x.dtype))


@formula("Relu6")
def relu6(rw: Rewriter, x: Term) -> Term:
    return x.apply("Relu").at_most(6)


@formula("Softplus")
def softplus(rw: Rewriter, x: Term) -> Term:
    """For float32, log1p(e) is 2 atanh(e / (2 + e)), as a polynomial that was fitted to 2e-7 for e up to 1."""
    small = (-abs(x)).exp()
    if x.dtype != DType.float32:
        return x.apply("Relu") + special.log1p(small)
    ratio = small / (small + 2)
    square = ratio * ratio
    return x.apply("Relu") + ratio * (((square * 0.33965318 + 0.39639043) * square + 0.66673363) * square + 2)


@formula("Softsign")
def softsign(rw: Rewriter, x: Term) -> Term:
    return x / (abs(x) + 1)


@formula("ClipByValue")
def clip(rw: Rewriter, x: Term, low: Term, high: Term) -> Term:
    return _is_nan(x).choose(x, x.at_most(high).at_least(low))


# Exponentials and logarithms

_SPECIAL = {
    "Expm1": special.expm1,
    "Log1p": special.log1p,
    "Cosh": special.cosh,
    "Asinh": special.asinh,
    "Acosh": special.acosh,
    "Atanh": special.atanh,
}


@formula(*_SPECIAL)
def special_function(rw: Rewriter, x: Term) -> Term:
    return _SPECIAL[rw.node.op](x)


@formula("Sinh")
def sinh(rw: Rewriter, x: Term) -> Term:
    return x.apply("Tanh") * special.cosh(x)


# Angles


@formula("Tan")
def tan(rw: Rewriter, x: Term) -> Term:
    return x.apply("Sin") / x.apply("Cos")


@formula("Atan")
def atan(rw: Rewriter, x: Term) -> Term:
    return x.apply("Atan2", x.apply("OnesLike"))


@formula("Asin", "Acos")
def asin_or_acos(rw: Rewriter, x: Term) -> Term:
    other = ((1 - x) * (x + 1)).sqrt()
    return x.apply("Atan2", other) if rw.node.op == "Asin" else other.apply("Atan2", x)


# Arithmetic


@formula("Reciprocal", "Inv")
def reciprocal(rw: Rewriter, x: Term) -> Term:
    return 1 / x


@formula("Rsqrt")
def rsqrt(rw: Rewriter, x: Term) -> Term:
    return 1 / x.sqrt()


@formula("Square")
def square(rw: Rewriter, x: Term) -> Term:
    return x * x


@formula("SquaredDifference")
def squared_difference(rw: Rewriter, x: Term, y: Term) -> Term:
    return (x - y).apply("Square")


@formula("Rint")
def rint(rw: Rewriter, x: Term) -> Term:
    return x.nearest()


@formula("MulNoNan")
def mul_no_nan(rw: Rewriter, x: Term, y: Term) -> Term:
    return _zero_where_zero(y, x * y)


@formula("DivNoNan")
def div_no_nan(rw: Rewriter, x: Term, y: Term) -> Term:
    return _zero_where_zero(y, x / y)


@formula("Xdivy")
def xdivy(rw: Rewriter, x: Term, y: Term) -> Term:
    return _zero_where_zero(x, x / y)


@formula("Xlogy")
def xlogy(rw: Rewriter, x: Term, y: Term) -> Term:
    return _zero_where_zero(x, x * y.log())


@formula("Xlog1py")
def xlog1py(rw: Rewriter, x: Term, y: Term) -> Term:
    return _zero_where_zero(x, x * special.log1p(y))


def _zero_where_zero(key: Term, result: Term) -> Term:
    """Zero where `key` is, even if `result` is not finite there."""
    return key.equals(0).choose(0, result)


def _is_nan(x: Term) -> Term:
    return x.apply("NotEqual", x)


@formula("IsNan")
def is_nan(rw: Rewriter, x: Term) -> Term:
    return _is_nan(x)


@formula("IsInf", "IsFinite")
def compare_with_largest(rw: Rewriter, x: Term) -> Term:
    """Not against infinity, which a later converter may make into the largest float."""
    largest = x.builder.number(np.finfo(str(x.dtype)).max, x.dtype)
    return abs(x).apply("Greater" if rw.node.op == "IsInf" else "LessEqual", largest)


@rule("FloorDiv", "FloorMod", counts=DECOMPOSED)
def floor_by_truncation(node: Node, rw: Rewriter) -> Value | None:
    """Div rounds integers towards zero, which is one too high where the remainder has the wrong sign."""
    x, y = node.inputs
    if x.dtype not in INDEX_DTYPES:
        return None
    quotient = rw.op("Div", x, y)
    rest = rw.op("Sub", x, rw.op("Mul", quotient, y))
    is_high = rw.op("Cast", rw.op("Less", rw.op("Mul", rw.op("Sign", y), rest), 0), DstT=x.dtype)
    return rw.op("Sub", quotient, is_high) if node.op == "FloorDiv" else rw.op("AddV2", rest, rw.op("Mul", is_high, y))
