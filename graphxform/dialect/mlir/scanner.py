"""The tokens of MLIR's text."""

import re
from collections.abc import Iterator
from typing import NoReturn

from graphxform.dialect.mlir.literals import BARE_NAME, MAX_DEPTH
from graphxform.dialect.mlir.numbers import number_of
from graphxform.errors import Error

WORD = re.compile(r"[!#]?[A-Za-z_][A-Za-z0-9_$.]*")
NUMBER = re.compile(r"-|[0-9]")  # how one begins
_DIGITS = re.compile(r"0x[0-9A-Fa-f]+|[0-9]+(\.[0-9]*([eE][-+]?[0-9]+)?)?")
_SPACE = re.compile(r"(?:[ \t\r\n]|//[^\n]*)*")
_STRING_PIECE = re.compile(r'([^"\\\n]+)|\\([0-9A-Fa-f]{2})|\\(["\\nt])')
_NAMED_ESCAPES = {'"': b'"', "\\": b"\\", "n": b"\n", "t": b"\t"}


class ParseError(Error, ValueError):
    """Text is not a type or an attribute in MLIR's syntax. `column` counts characters from 1."""

    def __init__(self, message: str, column: int) -> None:
        super().__init__(message, column)
        self.column = column

    def __str__(self) -> str:
        return f"column {self.column}: {self.args[0]}"


class Scanner:
    """A position in a text, which is always past any space and comments."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.advance(0)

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

    def digits(self) -> str:
        """A number literal, whose meaning depends on a type."""
        sign = "-" if self.accept("-") else ""
        return sign + self.take(_DIGITS, "a number")

    def value_of(self, digits: str, type: str, position: int) -> int | float:
        value = number_of(digits, type)
        if value is None:
            self.fail(f"{digits[:40]} is not a number that an attribute can hold as {type[:40]}", position)
        return value

    def scalar(self, type: str) -> int | float:
        """A number or a truth value of a type that is stated elsewhere."""
        start = self.position
        if type == "i1" and self.peek(WORD) in ("true", "false"):
            return self.take(WORD, "a truth value") == "true"
        return self.value_of(self.digits(), type, start)
