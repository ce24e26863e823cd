"""Large files that are mapped into memory, so that weights which no pass reads are never held.

Touching a mapping beyond the end of its file kills the process. So whatever reads a large tensor first makes sure that
its file has not been cut short.
"""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast
from weakref import WeakSet

from graphxform.errors import LoadError
from graphxform.gate.inputs import open_input, read_input
from graphxform.wire import Buffer

LARGE_BYTES = 4 << 20
_PIECE_BYTES = 8 << 20
_open: WeakSet[mmap.mmap] = WeakSet()


def borrow(file: Path) -> bytes:
    """The content of a file, which follows any later change to it. It can be indexed and sliced, and no more."""
    if file.stat().st_size < LARGE_BYTES or not hasattr(mmap, "MADV_DONTNEED"):  # Windows cannot replace a mapped file
        return read_input(file)
    with open_input(file) as stream:
        try:
            _open.add(mapped := mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError:  # some mounted file systems cannot map
            return stream.read()
    return cast(bytes, mapped)


def release_pages() -> None:
    """Give back the memory that reading mapped files has taken."""
    for mapped in list(_open):
        mapped.madvise(mmap.MADV_DONTNEED)


def mapping_of(chunk: Buffer) -> mmap.mmap | None:
    """The mapping that a chunk is a view of, if any. Raises if its file has been cut short."""
    source = chunk.obj if isinstance(chunk, memoryview) else None
    if not isinstance(source, mmap.mmap):
        return None
    if source.size() < len(source):
        raise LoadError("the model's file has changed since it was read; read it again")
    return source


def streamed(chunks: Iterable[Buffer]) -> Iterator[Buffer]:
    """The same bytes, in pieces. The pages of a mapping are given back as the reader gets past them."""
    held = 0
    for chunk in chunks:
        if isinstance(chunk, bytes) or mapping_of(chunk) is None:
            yield chunk
            continue
        for start in range(0, len(chunk), _PIECE_BYTES):
            source = cast(mmap.mmap, mapping_of(piece := chunk[start : start + _PIECE_BYTES]))
            yield piece
            if (held := held + len(piece)) >= _PIECE_BYTES:
                source.madvise(mmap.MADV_DONTNEED)
                held = 0
