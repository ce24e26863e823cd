"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from graphxform import wire

OUR_PREFIX = ".graphxform-"  # of what we keep in an output folder besides models
PARTIAL_SUFFIX = ".partial"

_BUFFER_BYTES = 1 << 20


def partial_path(folder: Path) -> Path:
    """A fresh name in a folder, for a file or folder that is not complete yet."""
    return folder / f"{OUR_PREFIX}{os.urandom(6).hex()}{PARTIAL_SUFFIX}"


def write_atomically(path: Path, chunks: Iterable[wire.Buffer]) -> None:
    """Write beside `path` and rename into place, making any folders that are missing."""
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        with path.open("wb") as special:
            special.writelines(chunks)
        return
    path = Path(os.path.realpath(path))
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path.parent)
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
