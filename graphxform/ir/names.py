"""TensorFlow's rules for the names of nodes and tensors."""

import re
from collections.abc import Container
from itertools import count

_PART = r"[A-Za-z0-9.][A-Za-z0-9_./-]*+"
_LEGAL = re.compile(rf"{_PART}(?:>{_PART})*+")
_DEVICE = re.compile(r"/?((\w+:[\w*]+(:(\d+|\*))?)(/|$))*")
_LOCAL_CPU = re.compile(r"(/job:localhost)?(/replica:0)?(/task:0)?(/(device:)?cpu(:0|:\*)?)?", re.IGNORECASE)


def is_legal_name(name: str) -> bool:
    """Whether TensorFlow imports a node of this name."""
    return isinstance(name, str) and _LEGAL.fullmatch(name) is not None


def is_legal_device(device: object) -> bool:
    """Whether TensorFlow can parse a device request."""
    return isinstance(device, str) and (not device or _DEVICE.fullmatch(device) is not None)


def legal_name(name: str) -> str:
    """`name` if it is legal, or else one like it that is."""
    return name if is_legal_name(name) else re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-") or "node"


def port_name(name: str) -> str:
    """A name like this one in lower case, digits and underscores, as a function's arguments and results have."""
    name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return name if name[:1].isalpha() else f"value_{name}"


def scopes_of(name: str) -> list[str]:
    """The name scopes around a node, outermost first: `a` and `a/b` for `a/b/c`."""
    return [name[:index] for index, letter in enumerate(name) if letter == "/"]


def split_port(reference: str) -> tuple[str, int]:
    """The node and port of `node` or `node:port`."""
    name, colon, port = reference.rpartition(":")
    if colon and port.isascii() and port.isdigit() and len(port) < 10:
        return name, int(port)
    return reference, 0


class NameMaker:
    """Makes names that are not taken, without counting up from 1 each time a stem comes again."""

    __slots__ = ("_separator", "_suffixes")

    def __init__(self, separator: str = "_") -> None:
        self._separator = separator
        self._suffixes: dict[str, count[int]] = {}

    def make(self, stem: str, *taken: Container[str]) -> str:
        """`stem`, or else `stem_1`, `stem_2` and so on."""
        name = stem
        while any(name in names for names in taken):
            name = f"{stem}{self._separator}{next(self._suffixes.setdefault(stem, count(1)))}"
        return name


def is_local_cpu(device: str) -> bool:
    """Whether a device is empty or the first local CPU, which every process has."""
    return bool(_LOCAL_CPU.fullmatch(device))
