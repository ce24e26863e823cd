"""The sorted table that indexes a checkpoint, in LevelDB's layout. Damage raises ValueError or DecodeError."""

from collections.abc import Iterable, Iterator, Mapping

import google_crc32c

from graphxform import wire

_FOOTER_BYTES = 48
_MAGIC = bytes.fromhex("57fb808b247547db")
_TRAILER_BYTES = 5  # the kind of compression, and a checksum
_PLAIN, _SNAPPY = 0, 1
_MASK_DELTA = 0xA282EAD8


def checksum(*parts: bytes) -> int:
    """The masked CRC-32C of the parts, joined."""
    return checksum_of(parts)


def checksum_of(parts: Iterable[bytes]) -> int:
    """The same, for parts that come one by one."""
    crc = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and its value."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ValueError("it does not end as an index does")
    footer = data[-_FOOTER_BYTES:]
    *_, after_metaindex = _handle(footer, 0)
    index = _block(data, footer[after_metaindex:])
    return {key: value for _, handle in _entries(index) for key, value in _entries(_block(data, handle))}


def write_table(table: Mapping[bytes, bytes]) -> bytes:
    """A table that is not empty, with all its entries in one block."""
    data = bytearray()

    def add_block(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
        block = _write_block(entries) + bytes([_PLAIN])
        handle = wire.varint(len(data)) + wire.varint(len(block) - 1)
        data.extend(block + checksum(block).to_bytes(4, "little"))
        return handle

    contents = add_block(sorted(table.items()))
    handles = add_block([]) + add_block([(max(table), contents)])
    return bytes(data) + handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _write_block(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """No key shares a prefix with the last, so a search may restart at each."""
    block, restarts = bytearray(), []
    for key, value in entries:
        restarts.append(len(block))
        block += b"\0" + wire.varint(len(key)) + wire.varint(len(value)) + key + value
    restarts = restarts or [0]
    return bytes(block) + b"".join(number.to_bytes(4, "little") for number in (*restarts, len(restarts)))


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    """The offset and the size of a block, and the position after the two."""
    offset, position = wire.read_varint(data, position)
    return offset, *wire.read_varint(data, position)


def _block(data: bytes, handle: bytes) -> bytes:
    offset, size, _ = _handle(handle, 0)
    block, trailer = data[offset : offset + size], data[offset + size : offset + size + _TRAILER_BYTES]
    if len(trailer) < _TRAILER_BYTES or checksum(block, trailer[:1]) != int.from_bytes(trailer[1:], "little"):
        raise ValueError(f"the block at byte {offset} fails its checksum")
    if trailer[0] not in (_PLAIN, _SNAPPY):
        raise ValueError(f"the block at byte {offset} is compressed in an unknown way")
    return decompress_snappy(block) if trailer[0] == _SNAPPY else block


def decompress_snappy(data: bytes) -> bytes:
    """Early versions of TensorFlow compressed the index: its size, then literals and copies of earlier bytes."""
    size, position = wire.read_varint(data, 0)
    plain = bytearray()
    while position < len(data):
        kind, number = data[position] & 3, data[position] >> 2
        width = (max(number - 59, 0), 1, 2, 4)[kind]
        operand = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if kind == 0:
            length = (operand if width else number) + 1
            plain += data[position : position + length]
            position += length
            continue
        length, distance = ((number & 7) + 4, number >> 3 << 8 | operand) if kind == 1 else (number + 1, operand)
        if not 0 < distance <= len(plain):
            raise ValueError("a compressed block is malformed")
        start = len(plain) - distance
        plain += (plain[start : start + length] * (length // distance + 1))[:length]  # a copy may overlap itself
    if (position, len(plain)) != (len(data), size):
        raise ValueError("a compressed block is malformed")
    return bytes(plain)


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    if end < 0:
        raise ValueError("a block is malformed")
    key, position = b"", 0
    while position < end:
        shared, position = wire.read_varint(block, position)
        fresh, position = wire.read_varint(block, position)
        size, position = wire.read_varint(block, position)
        if shared > len(key) or position + fresh + size > end:
            raise ValueError("a block is malformed")
        key = key[:shared] + block[position : position + fresh]
        position += fresh + size
        yield key, block[position - size : position]
