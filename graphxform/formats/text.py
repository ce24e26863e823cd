"""Models in protobuf's text format, which pass through the binary one on their way in and out.

`plain_text.py` reads nearly every file. protobuf's parser reads the rest, and finds the errors. It is imported when it
is needed: it takes as long to import as a small binary model takes to load.
"""

import codecs
import re
from typing import Any

from google.protobuf.message import DecodeError, EncodeError

from graphxform.errors import LoadError, SaveError, printable
from graphxform.formats import limits
from graphxform.formats.form import Container
from graphxform.formats.messages import message_class, pool

_BYTE_ORDER_MARKS = {  # the mark of UTF-32 begins like that of UTF-16
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_UNMARKED = {"utf-16-le": re.compile(rb"(?:[\t-~]\0){2}"), "utf-16-be": re.compile(rb"(?:\0[\t-~]){2}")}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# A line up to its first typographic quote that is in neither a string nor a comment.
_TYPOGRAPHIC = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^"'#\u2018-\u201f])*+([\u2018-\u201f])""")
_CLOSING_QUOTE = re.compile(r"([\u2018-\u201f])")
_LONG = 4096  # characters of a line; and characters or escapes in one piece of a string
_LONG_LINE = re.compile(f"^.{{{_LONG}}}", re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r"""#.*|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?""")
_PIECE = re.compile(rf"""(?:[^\\]|\\.){{1,{_LONG}}}+[0-9a-fA-F]{{0,8}}""")  # which never ends within an escape
_PRINTED_AS_IS = bytes(range(0x20, 0x7F)) + b"\t\n\r"
_SNIFFED_CHARACTERS = 256
_MESSAGE_CHARACTERS = 160


def decode(data: bytes) -> str | None:
    """Some bytes as text, whatever their encoding and line ends, or None if they are binary. They may be cut short."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark))
    encoding = next(marked, None) or next((name for name, start in _UNMARKED.items() if start.match(data)), "utf-8")
    if _CONTROL.search(data[: 4 * _SNIFFED_CHARACTERS].decode(encoding, "replace"), 0, _SNIFFED_CHARACTERS):
        return None
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            text = data.decode(encoding, "replace")
        else:  # TensorFlow reads text as bytes, so that a comment or a string may be in any encoding
            text = _STRAY_BYTE.sub(lambda byte: f"\\{ord(byte[0]) & 0xFF:o}", data.decode(encoding, "surrogateescape"))
    text = text.lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def text_to_binary(text: str, container: Container) -> bytes:
    """Parse a text message and serialize it."""
    from graphxform.formats.plain_text import plain_text_to_binary

    binary = plain_text_to_binary(text, container.value)
    return _parsed_by_protobuf(text, container) if binary is None else binary


def _parsed_by_protobuf(text: str, container: Container) -> bytes:
    from google.protobuf import text_format

    message = message_class(container.value)()
    try:
        text_format.Parse(_with_short_strings(text), message, descriptor_pool=pool())
        return bytes(message.SerializeToString(deterministic=True))
    except text_format.ParseError as error:
        cause = _explain(error, text)
    except (RecursionError, EncodeError, DecodeError):
        cause = limits.TOO_DEEP
    except (ValueError, TypeError, OverflowError) as error:  # the parser lets a value through that its field refuses
        cause = printable(str(error)[:_MESSAGE_CHARACTERS])
    raise LoadError(f"not a valid text {container.value}: {cause}")


def _with_short_strings(text: str) -> str:
    """The text with each long string as several short ones: the parser needs a hundred times a string's size."""
    return _COMMENT_OR_STRING.sub(_in_pieces, text) if _LONG_LINE.search(text) else text


def _in_pieces(match: re.Match[str]) -> str:
    text, (start, end) = match.string, match.span()
    quote = text[start]
    if quote == "#" or end - start <= _LONG:
        return match[0]
    pieces = (piece[0] for piece in _PIECE.finditer(text, start, end - 1))
    return f"{quote} {quote}".join(pieces) + text[end - 1]


def _explain(error: Any, text: str) -> str:
    number, column = error.GetLine(), error.GetColumn()
    lines = text.split("\n", number or 0)
    line = lines[number - 1] if number and number <= len(lines) else ""
    cause = re.sub(r"^\d+(:\d+)? : ", "", str(error)).removeprefix(f"'{_with_short_strings(line)}': ")
    cause = printable(cause.replace("tensorflow.", "")[:_MESSAGE_CHARACTERS])
    if not number:
        return cause
    is_unclosed = "missing ending quote" in cause
    if quote := _TYPOGRAPHIC.match(line) or (_CLOSING_QUOTE.search(line, (column or 1) - 1) if is_unclosed else None):
        return f'line {number}, column {quote.end()}: {quote[1]} is a typographic quote; replace each with a plain "'
    if not "".join(lines[number:]).strip() and text.count("{") > text.count("}"):
        cause = f"{cause.rstrip('.')}; the text ends inside a message, so add the missing }} or copy the file again"
    return f"line {number}, column {column}: {cause}"


def binary_to_text(data: bytes, container: Container) -> bytes:
    """Print a serialized message."""
    from google.protobuf import text_format

    # Printing is slow, so the size is first estimated: most bytes of weights become escapes of four characters.
    if 4 * len(data) > limits.MAX_BYTES:
        _check_size(len(data) + 3 * len(data.translate(None, _PRINTED_AS_IS)))
    message = message_class(container.value).FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise SaveError("the graph has fields from a newer TensorFlow, which text would lose; save it as .pb")
    printed = text_format.MessageToBytes(message, as_utf8=False, descriptor_pool=pool())
    _check_size(len(printed))
    return printed


def _check_size(size: int) -> None:
    if size > limits.MAX_BYTES:
        raise SaveError(f"the text would take about {size / 2**30:.2f} GiB, and the limit is 2 GiB; save it as .pb")
