"""Writing a file whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from graphxform import wire

OUR_PREFIX = ".graphxform-"  # of what we keep in an output folder besides models

_PARTIAL_NAME = re.compile(rf"{re.escape(OUR_PREFIX)}[0-9a-f]{{12}}\.partial")
_BUFFER_BYTES = 1 << 20


def partial_path(folder: Path) -> Path:
    """A fresh name in a folder, for a file or folder that is not complete yet."""
    return folder / f"{OUR_PREFIX}{os.urandom(6).hex()}.partial"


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


def copy_atomically(source: Path, target: Path) -> None:
    """Copy a file of any size, whole or not at all."""
    with source.open("rb") as stream:
        write_atomically(target, iter(lambda: stream.read(_BUFFER_BYTES), b""))


def remove_partials(folders: Iterable[Path]) -> None:
    """Remove what a killed writer left in some folders."""
    for folder in folders:
        with suppress(OSError):
            for name in filter(_PARTIAL_NAME.fullmatch, os.listdir(folder)):
                (shutil.rmtree if (folder / name).is_dir() else os.unlink)(folder / name)
