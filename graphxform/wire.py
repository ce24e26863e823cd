"""Just enough of protobuf's wire format to cut a message into fields and join them again.

protobuf's own parser copies every byte it reads, and its serializer copies them again. Framing
the outer messages here lets weights stay views of the input from load to save. Whatever lies
inside the frames is left to protobuf.
"""

from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError

Buffer = bytes | memoryview
Span = tuple[int, int]

MAX_MESSAGE_BYTES = 2**31 - 1
MAX_HEADER_BYTES = 15  # a tag, and a number or a length
_VARINT, _FIXED64, _DELIMITED, _GROUP_START, _GROUP_END, _FIXED32 = range(6)
_ONE_BYTE = [bytes([n]) for n in range(0x80)]


class CutShortError(DecodeError):
    """A message ends in the middle of a field."""


def tag(field_number: int) -> int:
    """The tag of a string, bytes or message field."""
    return field_number << 3 | _DELIMITED


def read_varint(data: Buffer, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    if position + 10 > len(data):
        raise CutShortError(f"the number at byte {position} is cut short")
    raise DecodeError(f"the number at byte {position} is malformed")


def field_at(data: Buffer, start: int) -> tuple[int, int, int]:
    """The tag of one field, and the offsets of its payload and its end, which may lie beyond the data."""
    if start + 2 < len(data) and (field_tag := data[start]) & 0x87 == _DELIMITED and field_tag >= 8:
        if (size := data[start + 1]) < 0x80:  # nearly every field is as short as one of these two
            return field_tag, start + 2, start + 2 + size
        if (high := data[start + 2]) < 0x80:
            return field_tag, start + 3, start + 3 + (size & 0x7F | high << 7)
    field_tag, body = read_varint(data, start)
    wire_type = field_tag & 7
    if wire_type == _GROUP_START and field_tag >= 8:
        return field_tag, body, _end_of_group(data, field_tag, body)
    if not 8 <= field_tag < 1 << 32 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
        raise DecodeError(f"malformed field at byte {start}")
    if wire_type in (_FIXED64, _FIXED32):
        return field_tag, body, body + (8 if wire_type == _FIXED64 else 4)
    number, after = read_varint(data, body)
    return (field_tag, body, after) if wire_type == _VARINT else (field_tag, after, after + number)


def _end_of_group(data: Buffer, opening: int, position: int) -> int:
    """Where a group ends. None of our messages has one, but an unknown field may be one."""
    open_groups = [opening >> 3]
    while open_groups:
        field_tag, after = read_varint(data, position)
        if field_tag & 7 == _GROUP_START:
            open_groups.append(field_tag >> 3)
        elif field_tag & 7 != _GROUP_END:
            after = field_at(data, position)[2]
        elif open_groups.pop() != field_tag >> 3:
            raise DecodeError(f"malformed field at byte {position}")
        position = after
    return position


def fields(data: Buffer, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int, int, int]]:
    """For each field of `data[start:end]`: its tag, and the offsets of its start, payload and end."""
    if end is None:
        end = len(data)
    while start < end:
        field_tag, body, stop = field_at(data, start)
        if stop > end:
            raise CutShortError(f"the field at byte {start} is cut short")
        yield field_tag, start, body, stop
        start = stop


def split(data: bytes, spans: Iterable[Span], *tags: int) -> tuple[list[list[Span]], bytes]:
    """For each tag, the payloads of its fields; and the message without them. Several spans are one merged message."""
    found: dict[int, list[Span]] = {wanted: [] for wanted in tags}
    rest = []
    for span in spans:
        for field_tag, start, body, end in fields(data, *span):
            if field_tag in found:
                found[field_tag].append((body, end))
            else:
                rest.append(data[start:end])
    return list(found.values()), b"".join(rest)


def varint(number: int) -> bytes:
    """The encoding of a number that is not negative."""
    if number < 0x80:
        return _ONE_BYTE[number]
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def header(field_tag: int, size: int) -> bytes:
    """What stands before a field's payload."""
    return _ONE_BYTE[field_tag] + varint(size)


def field(field_tag: int, payload: bytes) -> bytes:
    """One small field, as bytes."""
    size = len(payload)
    return b"%c%c%b" % (field_tag, size, payload) if size < 0x80 else header(field_tag, size) + payload


def nest(field_tag: int, chunks: Iterable[Buffer]) -> list[Buffer]:
    """One field of any size, as chunks that still share the payload's memory."""
    payload = list(chunks)
    return [header(field_tag, sum(map(len, payload))), *payload]
