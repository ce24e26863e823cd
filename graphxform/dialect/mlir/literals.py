"""MLIR's smallest pieces of text: strings, names and floats."""

import math
import re
import struct
from collections.abc import Mapping

MAX_DEPTH = 100  # of nested types and attributes; protobuf reads no deeper either
INT64 = range(-(2**63), 2**63)
BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$.]*")
PROTO_PREFIX = "tftensor$"  # before the text of a TensorProto
UNIT = ...  # the attribute without a value, which only says that its name is there

_ESCAPES = {code: f"\\{code:02X}" for code in range(256) if not 32 <= code < 127} | {34: "\\22", 92: "\\\\"}


def quote(text: str | bytes) -> str:
    """A string literal. It is printable ASCII, so that nothing in it can end it or act on a terminal."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'


def symbol(name: str) -> str:
    """A reference to a function."""
    return f"@{_name(name)}"


def dictionary(entries: Mapping[str, str]) -> str:
    """Printed attributes by name. The empty text stands for a unit attribute, which is only a name."""
    pairs = (f"{_name(name)} = {text}" if text else _name(name) for name, text in sorted(entries.items()))
    return f"{{{', '.join(pairs)}}}"


def _name(name: str) -> str:
    return name if BARE_NAME.fullmatch(name) else quote(name)


def to_float32(value: float) -> float:
    """The nearest number that a float attribute can hold."""
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def decimal(value: float, *, double: bool = False) -> str:
    """A finite float32 or float64, with MLIR's usual six decimals if those read back as the same number."""
    short = f"{value:.6e}"
    if (float(short) if double else to_float32(float(short))) == value:
        return short
    return f"{value:.16e}" if double else f"{value:.8e}"
