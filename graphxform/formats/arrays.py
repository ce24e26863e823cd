"""Writing named arrays as an .npz file."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphxform.dialect.npz import storable
from graphxform.dialect.operation import Array
from graphxform.errors import SaveError, printable
from graphxform.formats.files import OPEN_TO_ALL, Delivery, write_atomically


def save_arrays(arrays: Mapping[str, Array], path: Path, mode: int = OPEN_TO_ALL) -> None:
    """Write an .npz file that needs no pickle to be read. It replaces no other kind of file."""
    shown = printable(str(path))
    if path.is_file() and path.stat().st_size and (path.suffix != ".npz" or not zipfile.is_zipfile(path)):
        raise SaveError(f"{shown}: this is no .npz file, and so is not overwritten")
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # `savez` takes the names as keywords, and has some of its own
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array))
    try:
        write_atomically(path, [content.getbuffer()], Delivery(mode))
    except OSError as error:
        raise SaveError(f"{shown}: cannot write: {error.strerror}") from None
