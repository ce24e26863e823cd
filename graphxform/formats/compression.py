"""Reading through gzip, in memory that a small file cannot inflate."""

import gzip
import io
import zlib
from collections.abc import Iterator

from graphxform.formats import limits

MAGIC = b"\x1f\x8b\x08"
DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error)

_CHUNK_BYTES = 1 << 20
_USUAL_RATIO = 20  # weights hardly shrink, and text shrinks about tenfold


def gunzip_head(data: bytes, size: int) -> tuple[bytes, bool]:
    """At least `size` bytes of the content, if they can be had, and whether they are all of it."""
    head = b""
    try:
        for chunk in _chunks(data, size):
            head += chunk
            if len(head) >= size:
                return head, False
    except DAMAGE:
        return head, False
    return head, True


def gunzip(data: bytes) -> bytes | None:
    """The content, or None if it is beyond the limit. Content that grows unusually is measured before it is kept."""
    trusted = min(_USUAL_RATIO * len(data) + _CHUNK_BYTES, limits.MAX_BYTES)
    content, size = io.BytesIO(), 0
    for chunk in _chunks(data, _CHUNK_BYTES):
        size += len(chunk)
        if size > limits.MAX_BYTES:
            return None
        if size <= trusted:
            content.write(chunk)
    if size > trusted:
        content.seek(0)
        content.writelines(_chunks(data, _CHUNK_BYTES))
    return content.getvalue()


def _chunks(data: bytes, size: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
        while chunk := stream.read1(size):
            yield chunk
