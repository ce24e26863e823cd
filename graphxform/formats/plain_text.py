"""A fast reader for the plain part of protobuf's text format: what its printers write, with comments and lists.

protobuf's parser is pure Python, and builds a message value by value. This one goes straight to the wire format, and
leaves the order of fields, packing and defaults to protobuf's binary parser. It has no errors of its own: it
declines what is wrong or unusual, and then protobuf's parser decides.
"""

import re
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.text_encoding import CUnescape

from graphxform import wire
from graphxform.formats.messages import message_class

_SPACE = r"\s*+(?:\#.*+\s*+)*+"
_ITEM = re.compile(
    rf"""({_SPACE}) (?:
        (\w++) \ *+ (?:                                   # the name of a field, and
            : \s*+ " (?: ([^"\\\n]*+) " [,;]?+ | () )     # a string, or the start of one with escapes
          | : \s*+ ([\w.+-]++ | \[[\w\s,.+-]*+\]) [,;]?+  # a word, or a list of words
          | :?+ \s*+ \{{                                  # the start of a message
        )
      | (\}}) [,;]?+ | \Z                                 # the end of a message, or of the text
    )""",
    re.ASCII | re.VERBOSE,
)
_NAME, _END = 2, 6  # groups of an item
_PACKED = re.compile(rf"{_SPACE}\[(type\.googleapis\.com/tensorflow\.(\w++))\] *+\{{", re.ASCII)
_OCTAL = re.compile(r"-?0\d")
# Each begins with its rare letter, which makes the search fast. Weights hold many a `\\u`, which is no such escape.
_UNICODE_ESCAPES = [re.compile(rf"{letter}(?<=\\.)(?<![^\\]\\\\.)") for letter in "uU"]
_REMEMBERED_CHARACTERS = 2048
_TYPE_URL, _VALUE = wire.tag(1), wire.tag(2)


class _Field(NamedTuple):
    tag: bytes
    slot: int  # a bit that the members of a oneof share; 0 for a field that may be repeated
    message: Any  # the descriptor of the value, if that is a message
    is_map: bool
    is_string: bool
    encode: Callable[[str], bytes] | None  # for a number, a bool or an enum


def plain_text_to_binary(text: str, message_name: str) -> bytes | None:
    """The bytes that protobuf would make of a text message, or None if the text is not plain and correct."""
    kind = message_class(message_name)
    try:
        message = kind.FromString(_Reader(text).message(kind.DESCRIPTOR, 0, closer=None)[0])
        return bytes(message.SerializeToString(deterministic=True))
    except (KeyError, ValueError, OverflowError, RecursionError, DecodeError, EncodeError):
        return None


class _Reader:
    """Encodes the messages of one text. Raises KeyError or ValueError to decline."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._entries: dict[tuple[Any, str], bytes] = {}

    def message(self, descriptor: Any, position: int, closer: str | None = "}") -> tuple[bytes, int]:
        """The message whose fields begin at `position`, and the position after its end."""
        text, fields, taken = self._text, _fields(descriptor), 0
        encoded: list[bytes] = []
        while item := _ITEM.match(text, position):
            space, name, string, escaped, word, end = item.groups()
            position = item.end()
            if name is None:
                if end != closer:
                    raise ValueError("the braces do not match")
                return b"".join(encoded), position
            tag, slot, inner, is_map, is_string, encode = fields[name]
            if taken & slot:
                raise ValueError("a field is given twice")
            taken |= slot
            if is_string and string is not None:
                payload = string.encode()
            elif is_string and escaped is not None:
                payload, position = self._escaped(position)
                if descriptor.fields_by_name[name].type == FieldDescriptor.TYPE_STRING:
                    payload.decode()  # which the binary parser leaves unchecked in a proto2 message
            elif encode and word:
                for each in word[1:-1].split(",") if word[0] == "[" and not slot else (word,):
                    encoded += (tag, encode(each.strip()))
                continue
            elif inner is None or item.lastindex != _NAME:
                raise ValueError("a value is of the wrong kind")
            elif is_map:
                payload, position = self._entry(inner, position, space)
            else:
                payload, position = self.message(inner, position)
            encoded += (tag, wire.varint(len(payload)), payload)
        if descriptor.full_name == "google.protobuf.Any" and not encoded:
            return self._packed(position)
        raise ValueError("this is not plain")

    def _escaped(self, start: int) -> tuple[bytes, int]:
        """A string with escapes. It may hold weights, so nothing here takes a step for each escape."""
        text, piece = self._text, start
        while ((end := text.index('"', piece)) - piece - len(text[piece:end].rstrip("\\"))) % 2:
            piece = end + 1
        string = text[start:end]
        if "\n" in string:
            raise ValueError("a string is not closed")
        if not string.isascii() or any(escape.search(string) for escape in _UNICODE_ESCAPES):
            payload = CUnescape(string)
        else:
            payload = string.encode().decode("unicode_escape").encode("latin-1")
        return payload, end + 1 + text.startswith((",", ";"), end + 1)

    def _entry(self, descriptor: Any, start: int, space: str) -> tuple[bytes, int]:
        """An entry of a map. Most are attributes that were seen before, and are known by their text.

        The indentation only suggests where the entry ends: a text is remembered if it proves to be one whole entry.
        """
        closing = space + "}\n"
        end = self._text.find(closing, start, start + _REMEMBERED_CHARACTERS)
        if end < 0:
            return self.message(descriptor, start)
        end += len(closing) - 1
        key = descriptor, self._text[start:end]
        if (known := self._entries.get(key)) is not None:
            return known, end
        payload, position = self.message(descriptor, start)
        if position == end:
            self._entries[key] = payload
        return payload, position

    def _packed(self, position: int) -> tuple[bytes, int]:
        """An Any that is spelled as the message that it holds."""
        if not (opening := _PACKED.match(self._text, position)):
            raise ValueError("this is not plain")
        kind = message_class(opening[2])
        payload, position = self.message(kind.DESCRIPTOR, opening.end())
        item = _ITEM.match(self._text, position)
        if not item or not item[_END] or self._text[position - 1] != "}":  # not even a comma may follow
            raise ValueError("an Any goes on after its message")
        value = kind.FromString(payload).SerializeToString(deterministic=True)
        return wire.field(_TYPE_URL, opening[1].encode()) + wire.field(_VALUE, value), item.end()


@cache
def _fields(descriptor: Any) -> dict[str, _Field]:
    """How to encode each field of a message, by name."""
    found = {}
    for field in descriptor.fields:
        inner, is_string = field.message_type, field.type in (field.TYPE_STRING, field.TYPE_BYTES)
        wire_type, encode = _WORDS.get(field.type, (2, None))
        if field.enum_type:
            wire_type, encode = 0, partial(_enum, field.enum_type.values_by_name)
        first = field.containing_oneof.fields[0] if field.containing_oneof else field
        slot = 0 if _is_repeated(field) else 1 << first.index
        is_map = inner is not None and inner.GetOptions().map_entry
        found[field.name] = _Field(wire.varint(field.number << 3 | wire_type), slot, inner, is_map, is_string, encode)
    return found


def _is_repeated(field: Any) -> bool:
    """Old versions of protobuf have only `label`, and new ones only `is_repeated`."""
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def _integer(word: str, low: int, high: int) -> int:
    number = int(word)
    if str(number) != word or not low <= number < high:  # a leading zero would make it octal
        raise ValueError("this is not a plain integer of its type")
    return number


def _varint(low: int, high: int, word: str) -> bytes:
    return wire.varint(_integer(word, low, high) % 2**64)


def _zigzag(word: str) -> bytes:
    number = _integer(word, -(2**63), 2**63)
    return wire.varint(number << 1 ^ number >> 63)


def _real(layout: str, word: str) -> bytes:
    if _OCTAL.match(word):
        raise ValueError("a float cannot be octal")
    return struct.pack(layout, float(word))


def _enum(values: Any, word: str) -> bytes:
    return wire.varint(values[word].number) if word in values else _varint(0, 2**31, word)


_WORDS: dict[int, tuple[int, Callable[[str], bytes]]] = {  # for each type of field: its wire type, and its encoder
    FieldDescriptor.TYPE_BOOL: (0, {"false": b"\0", "true": b"\1"}.__getitem__),
    FieldDescriptor.TYPE_INT32: (0, partial(_varint, -(2**31), 2**31)),
    FieldDescriptor.TYPE_INT64: (0, partial(_varint, -(2**63), 2**63)),
    FieldDescriptor.TYPE_UINT32: (0, partial(_varint, 0, 2**32)),
    FieldDescriptor.TYPE_UINT64: (0, partial(_varint, 0, 2**64)),
    FieldDescriptor.TYPE_SINT64: (0, _zigzag),
    FieldDescriptor.TYPE_FIXED64: (1, lambda word: struct.pack("<Q", _integer(word, 0, 2**64))),
    FieldDescriptor.TYPE_DOUBLE: (1, partial(_real, "<d")),
    FieldDescriptor.TYPE_FLOAT: (5, partial(_real, "<f")),
}
