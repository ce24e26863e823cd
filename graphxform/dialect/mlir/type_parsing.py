"""From MLIR's text to types."""

import re

from graphxform.dialect.dtypes import DType
from graphxform.dialect.mlir.numbers import number_of
from graphxform.dialect.mlir.scanner import WORD, Scanner
from graphxform.dialect.types import TensorType, mlir_element
from graphxform.errors import suggestion

_ELEMENTS = {mlir_element(dtype): dtype for base in DType for dtype in (base, base.ref)}
_ELEMENTS |= {f"si{bits}": _ELEMENTS[f"i{bits}"] for bits in (2, 4, 8, 16, 32, 64)}
_DIM = re.compile(r"[0-9]+|\?")
_NUMBERED_ELEMENT = re.compile(r"!tf_type\.dtype(-?[0-9]{1,10})(ref)?")  # a dtype of a later TensorFlow


def parse_type(text: str) -> TensorType:
    """The tensor type that MLIR's text spells, such as `tensor<?x2xf32>`. This is the inverse of `str`."""
    scanner = Scanner(text)
    type = tensor_type(scanner, 0)
    scanner.finish()
    return type


def tensor_type(text: Scanner, depth: int) -> TensorType:
    """Read a type such as `tensor<?x2xf32>`."""
    text.check_depth(depth)
    text.expect("tensor", "<")
    dims: list[int | None] | None = None
    if text.accept("*"):
        text.expect("x")
    else:
        dims = []
        while text.peek(_DIM):
            dims.append(dimension(text))
            text.expect("x")
    dtype, subtypes = element_type(text, depth)
    text.expect(">")
    return TensorType(dtype, dims, subtypes)


def dimension(text: Scanner) -> int | None:
    """Read a size or a question mark."""
    start, token = text.position, text.take(_DIM, "a size or '?'")
    if token == "?":
        return None
    size = number_of(token, "si64")
    return text.fail("this size does not fit in 64 bits", start) if size is None else int(size)


def element_type(text: Scanner, depth: int) -> tuple[DType, list[TensorType]]:
    """Read a dtype, with what it holds if it is a handle. `!tf_type<string>` is the same as `!tf_type.string`."""
    start, word = text.position, text.take(WORD, "an element type")
    is_enclosed = word == "!tf_type" and text.accept("<")
    if is_enclosed:
        word += "." + text.take(WORD, "an element type")
    elif word == "complex":
        text.expect("<")
        word = f"complex<{text.take(WORD, 'f32 or f64')}>"
        text.expect(">")
    if numbered := _NUMBERED_ELEMENT.fullmatch(word):
        dtype = DType(int(numbered[1])).ref if numbered[2] else DType(int(numbered[1]))
    elif word in _ELEMENTS:
        dtype = _ELEMENTS[word]
    else:
        text.fail(f"{word[:40]!r} is not an element type{suggestion(word[:40], _ELEMENTS)}", start)
    subtypes = []
    if dtype.is_handle and text.accept("<"):
        if text.sees(">"):
            text.expected("a tensor type")
        subtypes = [tensor_type(text, depth + 1) for _ in text.items(">")]
    if is_enclosed:
        text.expect(">")
    return dtype, subtypes
