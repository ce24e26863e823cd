"""From MLIR's text to types and attribute values."""

import re
import struct
from collections.abc import Iterator
from typing import Any, NoReturn

from graphxform.dialect.attributes import AttrPlaceholder, FuncRef
from graphxform.dialect.dtypes import DType
from graphxform.dialect.mlir.literals import BARE_NAME, INT64, MAX_DEPTH, to_float32
from graphxform.dialect.types import Shape, TensorType, mlir_element
from graphxform.errors import Error, suggestion

_ELEMENTS = {mlir_element(dtype): dtype for base in DType for dtype in (base, base.ref)}
_SPACE = re.compile(r"[ \t\r\n]*")
_WORD = re.compile(r"[!#]?[A-Za-z_][A-Za-z0-9_$.]*")
_DIM = re.compile(r"[0-9]+|\?")
_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|-?[0-9]+(\.[0-9]*([eE][-+]?[0-9]+)?)?")
_NUMBERED_ELEMENT = re.compile(r"!tf_type\.dtype(-?[0-9]{1,10})(ref)?")  # a dtype of a later TensorFlow
_STRING_PIECE = re.compile(r'([^"\\\n]+)|\\([0-9A-Fa-f]{2})|\\(["\\nt])')
_NAMED_ESCAPES = {'"': b'"', "\\": b"\\", "n": b"\n", "t": b"\t"}
_INTEGERS = {f"{sign}i{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)}
_FLOAT_LAYOUTS = {"f32": ">f", "f64": ">d"}
_MAX_DIGITS = 20


class ParseError(Error, ValueError):
    """Text is not a type or an attribute in MLIR's syntax. `column` counts characters from 1."""

    def __init__(self, message: str, column: int) -> None:
        super().__init__(message, column)
        self.column = column

    def __str__(self) -> str:
        return f"column {self.column}: {self.args[0]}"


def parse_type(text: str) -> TensorType:
    """The tensor type that MLIR's text spells, such as `tensor<?x2xf32>`. This is the inverse of `str`."""
    parser = _Parser(text)
    type = parser.tensor_type(0)
    parser.finish()
    return type


def parse_attribute(text: str) -> Any:
    """The Python value of an attribute in MLIR's syntax. This is the inverse of `format_attribute`, but for tensors."""
    parser = _Parser(text)
    value = parser.attribute(0)
    parser.finish()
    return value


class _Parser:
    """Recursive descent, to a bounded depth. The position is always past any space."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.advance(0)

    # Tokens

    def advance(self, end: int) -> None:
        space = _SPACE.match(self.text, end)
        self.position = space.end() if space else end

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise ParseError(message, (self.position if position is None else position) + 1)

    def expected(self, what: str) -> NoReturn:
        rest = self.text[self.position : self.position + 20]
        self.fail(f"expected {what}, but found {repr(rest) if rest else 'the end'}")

    def peek(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.position)
        return found[0] if found else ""

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        token = self.peek(pattern) or self.expected(what)
        self.advance(self.position + len(token))
        return token

    def sees(self, token: str) -> bool:
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        if found := self.sees(token):
            self.advance(self.position + len(token))
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                self.expected(repr(token))

    def finish(self) -> None:
        if self.position < len(self.text):
            self.expected("the end")

    def items(self, closing: str) -> Iterator[None]:
        """Yield before each item of a list with commas, and pass over its closing bracket."""
        if self.accept(closing):
            return
        yield
        while not self.accept(closing):
            if not self.accept(","):
                self.expected(f"',' or {closing!r}")
            yield

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.fail(f"this is nested more than {MAX_DEPTH} deep")

    # Types

    def tensor_type(self, depth: int) -> TensorType:
        self.check_depth(depth)
        self.expect("tensor", "<")
        dims: list[int | None] | None = None
        if self.accept("*"):
            self.expect("x")
        else:
            dims = []
            while self.peek(_DIM):
                dims.append(self.dim())
                self.expect("x")
        dtype = self.element()
        subtypes = []
        if dtype.is_handle and self.accept("<"):
            if self.sees(">"):
                self.expected("a tensor type")
            subtypes = [self.tensor_type(depth + 1) for _ in self.items(">")]
        self.expect(">")
        return TensorType(dtype, dims, subtypes)

    def dim(self) -> int | None:
        start, token = self.position, self.take(_DIM, "a size or '?'")
        if token != "?" and (len(token) > _MAX_DIGITS or int(token) not in INT64):
            self.fail("this size does not fit in 64 bits", start)
        return None if token == "?" else int(token)

    def element(self) -> DType:
        start, word = self.position, self.take(_WORD, "an element type")
        if word == "complex":
            self.expect("<")
            word = f"complex<{self.take(_WORD, 'f32 or f64')}>"
            self.expect(">")
        if numbered := _NUMBERED_ELEMENT.fullmatch(word):
            return DType(int(numbered[1])).ref if numbered[2] else DType(int(numbered[1]))
        if word not in _ELEMENTS:
            self.fail(f"{word[:40]!r} is not an element type{suggestion(word[:40], _ELEMENTS)}", start)
        return _ELEMENTS[word]

    # Attributes

    def attribute(self, depth: int) -> Any:
        self.check_depth(depth)
        if self.accept("["):
            return [self.attribute(depth + 1) for _ in self.items("]")]
        if self.sees('"'):
            return self.string()
        if self.sees("@"):
            return FuncRef(self.symbol())
        if self.peek(_NUMBER):
            return self.number()
        word = self.peek(_WORD) or self.expected("an attribute")
        if word in ("true", "false"):
            return self.take(_WORD, word) == "true"
        if word in ("dense", "dense_resource", "sparse", "#tf_type"):
            self.fail("a tensor cannot be parsed; make one with Tensor.of")
        if word.startswith("#"):
            return self.dialect_attribute(word, depth)
        return self.tensor_type(depth) if word == "tensor" else self.element()

    def dialect_attribute(self, word: str, depth: int) -> Shape | FuncRef | AttrPlaceholder | None:
        if word not in ("#tf_type.shape", "#tf_type.func", "#tf_type.placeholder"):
            self.expected("#tf_type.shape, #tf_type.func or #tf_type.placeholder")
        self.expect(word, "<")
        value: Shape | FuncRef | AttrPlaceholder | None
        if word == "#tf_type.shape":
            value = self.shape()
        elif word == "#tf_type.func":
            value = self.func(depth)
        else:
            value = AttrPlaceholder(self.quoted_name())
        self.expect(">")
        return value

    def shape(self) -> Shape | None:
        if self.accept("*"):
            return None
        dims = [] if self.sees(">") else [self.dim()]
        while dims and self.accept("x"):
            dims.append(self.dim())
        return Shape(dims)

    def func(self, depth: int) -> FuncRef:
        name = "" if self.accept('""') else self.symbol()  # TensorFlow prints the empty name without an @
        self.expect(",", "{")
        bound: dict[str, Any] = {}
        for _ in self.items("}"):
            start, key = self.position, self.name()
            if key in bound:
                self.fail(f"{key[:40]!r} is given twice", start)
            self.expect("=")
            bound[key] = self.attribute(depth + 1)
        return FuncRef(name, bound)

    def symbol(self) -> str:
        self.expect("@")
        return self.name()

    def name(self) -> str:
        return self.quoted_name() if self.sees('"') else self.take(BARE_NAME, "a name")

    def quoted_name(self) -> str:
        start, name = self.position, self.string()
        return name if isinstance(name, str) else self.fail("a name must be UTF-8", start)

    def string(self) -> str | bytes:
        if not self.sees('"'):
            self.expected("a string")
        data = bytearray()
        self.position += 1
        while piece := _STRING_PIECE.match(self.text, self.position):
            plain, code, named = piece.groups()
            if plain:
                data += plain.encode(errors="surrogatepass")
            else:
                data += bytes.fromhex(code) if code else _NAMED_ESCAPES[named]
            self.position = piece.end()
        if self.sees("\\"):
            self.expected(r"""one of \\, \", \n and \t, or \ and two hexadecimal digits""")
        self.expect('"')
        try:
            return data.decode()
        except UnicodeDecodeError:
            return bytes(data)

    def number(self) -> int | float:
        start, token = self.position, self.take(_NUMBER, "a number")
        type = self.take(_WORD, "a type") if self.accept(":") else "f64" if "." in token else "i64"
        value: int | float | None = None
        if type in _INTEGERS:
            value = _integer(token, type)
        elif type in _FLOAT_LAYOUTS:
            value = _float(token, type)
        if value is None:
            self.fail(f"{token[:40]} is not a number that an attribute can hold as {type[:40]}", start)
        return value


def _integer(token: str, type: str) -> int | None:
    if "." in token or len(token) > _MAX_DIGITS:
        return None
    value, bits = int(token, 16 if token.startswith("0x") else 10), _INTEGERS[type]
    lowest = 0 if type.startswith("u") else -(2 ** (bits - 1))
    return value if lowest <= value < lowest + 2**bits and value in INT64 else None


def _float(token: str, type: str) -> float | None:
    """A decimal with its point, or the bits in hexadecimal, which is how MLIR writes infinities and NaNs."""
    if not token.startswith("0x"):
        return None if "." not in token else to_float32(float(token)) if type == "f32" else float(token)
    layout = struct.Struct(_FLOAT_LAYOUTS[type])
    bits = int(token, 16)
    return float(layout.unpack(bits.to_bytes(layout.size))[0]) if bits < 256**layout.size else None
