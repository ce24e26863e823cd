"""Writing named arrays as an .npz file."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphxform.dialect.npz import storable
from graphxform.dialect.operation import Array
from graphxform.errors import SaveError
from graphxform.gate.delivery import Delivery
from graphxform.gate.files import naming, write_file
from graphxform.gate.inputs import Role
from graphxform.gate.paths import is_stream


def save_arrays(arrays: Mapping[str, Array], path: Path) -> None:
    """Write an .npz file that needs no pickle to be read. It replaces no other kind of file."""
    delivery = Delivery(roles=(Role.CONTENT, Role.FEED))
    with naming(path):
        delivery.refuse_inputs([path], by_any_name=True)
        is_taken = path.is_file() and not is_stream(path) and path.stat().st_size
        if is_taken and (path.suffix != ".npz" or not zipfile.is_zipfile(path)):
            raise SaveError("this is no .npz file, and so is not overwritten")
        write_file(path, [_zipped(arrays)], delivery)


def _zipped(arrays: Mapping[str, Array]) -> memoryview:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # `savez` takes the names as keywords, and has some of its own
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array))
    return content.getbuffer()
