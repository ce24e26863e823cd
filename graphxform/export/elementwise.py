"""The elementwise ops in which translations are written. They have ONNX's names and meanings, and broadcast."""

from collections.abc import Callable
from typing import Any

import numpy as np

PREDICATES = frozenset("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual".split())
ELEMENTWISE = PREDICATES | frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseOr BitwiseXor Cast Ceil Clip Cos Cosh Div
    Elu Erf Exp Floor Gelu LeakyRelu Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Sub Tan Tanh Where Xor""".split()
)


def _divide(x: Any, y: Any) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


# The ops whose results numpy gives to the bit.
FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
