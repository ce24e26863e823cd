"""Tensors in numpy's own files, which hold no objects and none of the dtypes that numpy lacks."""

from itertools import pairwise
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.errors import LoadError, printable
from graphxform.gate.inputs import Role, open_input

_MAX_PADDING, _ALWAYS_PADDED_BYTES = 8, 1 << 16
_STRING_FIELDS = ("lengths", "bytes")


def plain(array: Array) -> Array:
    """An array in numpy's own dtypes: bfloat16 and its kin as float32, and strings in a fixed width where that fits.

    It does not fit a string that ends in NUL, which numpy takes for padding, or strings of very unequal lengths.
    """
    if array.dtype != object:
        return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
    lengths = [len(item) for item in array.flat]
    is_wasteful = max(lengths, default=0) * len(lengths) > max(
        _MAX_PADDING * (sum(lengths) + len(lengths)), _ALWAYS_PADDED_BYTES
    )
    return array if is_wasteful or any(item.endswith(b"\0") for item in array.flat) else array.astype(bytes)


def storable(array: Array) -> Array:
    """An array as an .npz file holds it. Strings without a fixed width are one record: their `lengths` and `bytes`."""
    if (array := plain(array)).dtype != object:
        return array
    lengths = np.reshape([len(item) for item in array.flat], array.shape)
    joined = np.frombuffer(b"".join(array.flat), np.uint8)
    record = np.empty((), [("lengths", "<u4", array.shape), ("bytes", "u1", joined.shape)])
    record["lengths"], record["bytes"] = lengths, joined
    return record


def _restored(array: Array) -> Array:
    if array.dtype.names != _STRING_FIELDS:
        return array
    lengths, joined = array["lengths"], array["bytes"].tobytes()
    ends = [0, *np.cumsum(lengths, dtype=np.int64).tolist()]
    if ends[-1] != len(joined):
        raise ValueError("the lengths do not add up")
    return np.array([joined[start:end] for start, end in pairwise(ends)], object).reshape(lengths.shape)


def read_arrays(path: Path, role: Role = Role.CONTENT) -> dict[str, Array]:
    """The arrays of an .npz file by name. That of an .npy file has the name that numpy gives an unnamed one."""
    try:
        with open_input(path, role) as stream:
            loaded = np.load(stream)  # which refuses pickles
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {name: _restored(np.asarray(array)) for name, array in arrays.items()}
    except OSError as error:
        raise LoadError(f"{printable(str(path))}: cannot read: {error.strerror or error}") from None
    except (ValueError, EOFError, BadZipFile):
        advice = "save numbers or strings, not objects, with numpy.savez(FILE, NAME=array)"
        raise LoadError(f"{printable(str(path))}: not a whole .npz file of plain arrays; {advice}") from None
