"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from graphxform import wire

_BUFFER_BYTES = 1 << 20


def write_atomically(path: Path, chunks: Iterable[wire.Buffer]) -> None:
    """Write beside `path` and rename into place, making any folders that are missing."""
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        with path.open("wb") as special:
            special.writelines(chunks)
        return
    path = Path(os.path.realpath(path))
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".graphxform-{os.urandom(6).hex()}.partial")
    stream = partial.open("xb", buffering=_BUFFER_BYTES)
    try:
        with stream:
            stream.writelines(chunks)
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
