"""The values of MLIR's number literals."""

import re
import struct

from graphxform.dialect.dtypes import DType
from graphxform.dialect.mlir.literals import to_float32
from graphxform.dialect.types import mlir_element

_INTEGER_TYPE = re.compile(r"([su]?)i([0-9]{1,3})")
_FLOAT_TYPES = {mlir_element(dtype): dtype for dtype in DType if "float" in dtype.name}
_LAYOUTS = {DType.float32: struct.Struct(">f"), DType.float64: struct.Struct(">d")}
_MAX_DIGITS = 400  # more than the widest integer type needs


def number_of(token: str, type: str) -> int | float | None:
    """What a literal stands for in a type, or None if it does not fit. An `i1` is a bool."""
    if len(token) > _MAX_DIGITS:
        return None
    if type in _FLOAT_TYPES:
        return _float(token, _FLOAT_TYPES[type])
    integer = _INTEGER_TYPE.fullmatch("si64" if type == "index" else type)
    if not integer or "." in token:
        return None
    value = _integer(int(token, 16 if "x" in token else 10), integer[1], int(integer[2]))
    return bool(value) if type == "i1" and value is not None else value


def _integer(value: int, sign: str, bits: int) -> int | None:
    """A signless type takes the signed and the unsigned range, and reads as signed."""
    count: int = 2**bits
    lowest = 0 if sign == "u" else -(count // 2)
    if lowest <= value < lowest + count:
        return value
    return value - count if not sign and 0 <= value < count else None


def _float(token: str, dtype: DType) -> float | None:
    """A decimal with its point, or the bits in hexadecimal, which is how MLIR writes infinities and NaNs."""
    if "." in token:
        return _rounded(float(token), dtype)
    return _from_bits(int(token, 16), dtype) if token.startswith("0x") else None


def _rounded(value: float, dtype: DType) -> float:
    if dtype in _LAYOUTS:
        return to_float32(value) if dtype == DType.float32 else value
    import numpy as np

    from graphxform.dialect.arrays import numpy_dtype

    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.array(value).astype(numpy_dtype(dtype)))


def _from_bits(bits: int, dtype: DType) -> float | None:
    width = int(re.findall("[0-9]+", dtype.name)[0])
    if bits.bit_length() > width:
        return None
    if dtype in _LAYOUTS:
        return float(_LAYOUTS[dtype].unpack(bits.to_bytes(width // 8))[0])
    import numpy as np

    from graphxform.dialect.arrays import numpy_dtype

    element = numpy_dtype(dtype)
    return float(np.array(bits, f"u{element.itemsize}").view(element))
