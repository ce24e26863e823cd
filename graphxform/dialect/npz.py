"""Tensors in numpy's own files, which hold no objects and none of the dtypes that numpy lacks."""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.errors import LoadError, printable


def storable(array: Array) -> Array:
    """An array as an .npz file holds it: strings as bytes, and bfloat16 and its kin as float32."""
    if array.dtype == object:
        return array.astype(bytes)
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by name. That of an .npy file has the name that numpy gives an unnamed one."""
    try:
        loaded = np.load(path)  # which refuses pickles
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise LoadError(f"{printable(str(path))}: cannot read: {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile):
        advice = "save numbers or strings, not objects, with numpy.savez(FILE, NAME=array)"
        raise LoadError(f"{printable(str(path))}: not a whole .npz file of plain arrays; {advice}") from None
