"""Shapes and values as users type them."""

import ast
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import Dim, Shape, TensorType, is_given_name
from graphxform.errors import Error, PipelineError

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_MAX_SIZE = 2**63 - 1
_WITH_TIMES = re.compile(r"(\d+|\?|-1|None)(\s*[xX]\s*(\d+|\?|-1|None))+")


def parse_shape(text: str) -> Shape | None:
    """The shape in `1,8,8,3`, `1x8x8x3` or `(batch, ?, 3)`. `*` is any rank."""
    text = text.strip()
    text = text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text
    if text == "*":
        return None
    dims = re.split("[xX]", text) if _WITH_TIMES.fullmatch(text) else text.removesuffix(",").split(",")
    return Shape(_parse_dim(dim.strip()) for dim in dims if text)


def _parse_dim(text: str) -> Dim:
    if text in ("?", "-1", "None"):
        return None
    if text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= _MAX_SIZE:
        return int(text)
    if is_given_name(text):
        return text
    raise PipelineError(f'{text!r} is not a number, `?` or a name; a shape looks like "batch,224,224,3"')


def parse_elements(text: str, type: TensorType) -> NDArray[Any] | None:
    """One element or nested lists of them, or None if the text is no value of the type's dtype."""
    try:
        return np.array(_elements(_literal(text, type), type.dtype), numpy_dtype(type.dtype))
    except (Error, ValueError, TypeError, SyntaxError, OverflowError, KeyError):
        return None


def _literal(text: str, type: TensorType) -> Any:
    """The text of one element, or nested lists of such texts."""
    if not text.lstrip().startswith("[") or (type.dtype == DType.string and type.rank == 0):
        return text
    return _texts(ast.parse(text.strip(), mode="eval").body)


def _texts(item: ast.expr) -> Any:
    if isinstance(item, ast.List):
        return [_texts(inner) for inner in item.elts]
    return item.value if isinstance(item, ast.Constant) and isinstance(item.value, str) else ast.unparse(item)


def _elements(literal: Any, dtype: DType) -> Any:
    if isinstance(literal, list):
        return [_elements(item, dtype) for item in literal]
    if dtype == DType.string:
        return literal.encode()
    if dtype == DType.bool_:
        return _TRUTHS[literal.strip().lower()]
    element = numpy_dtype(dtype)
    if "int" in dtype.name:
        if int(np.array(int(literal)).astype(element)) != int(literal):  # which numpy wraps round
            raise OverflowError
        return int(literal)
    return complex(literal) if element.kind == "c" else float(literal)
