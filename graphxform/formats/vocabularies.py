"""The text files that tables are filled from: finding them beside a model, and reading them as TensorFlow does."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from os.path import isfile, normpath, realpath
from pathlib import Path
from typing import Any

from graphxform.dialect.dtypes import DType

_LINE_NUMBER, _WHOLE_LINE = -1, -2
_INTEGER = re.compile(rb"\s*-?\d+\s*")


def find_file(path: str, folders: Sequence[Path]) -> Path | None:
    """The file at a path, or else one of its name in the folders, to which it may have moved with the graph.

    Given folders, no file outside them counts, nor a hidden one: a stranger's model could name any file on the machine.
    """
    homes, name = [Path(realpath(folder)) for folder in folders], Path(path).name
    places = [Path(path), *(home / inner for home in homes for inner in (path, name, f"assets/{name}"))]
    for place in (Path(realpath(place)) for place in places if isfile(place)):
        inner = [place.relative_to(home).parts for home in homes if place.is_relative_to(home)]
        if not homes or any(not any(part.startswith(".") for part in parts) for parts in inner):
            return place
    return None


def unambiguous(found: Mapping[str, Path | None]) -> dict[str, Path]:
    """A file that several paths would get, such as `a/words` and `b/words`, goes to none for its name alone."""
    claims = Counter(found.values())
    return {
        path: file
        for path, file in found.items()
        if file and (claims[file] == 1 or Path(realpath(path)) == file or str(file).endswith(os.sep + normpath(path)))
    }


def columns(text: bytes, attrs: Mapping[str, Any], dtypes: Sequence[DType]) -> list[list[Any]]:
    """The keys and the values that InitializeTableFromTextFile reads. Raises ValueError where that op fails."""
    lines = text.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if (size := attrs["vocab_size"]) > len(lines):
        raise ValueError(f"it has fewer than {size} lines")
    lines = lines if size < 0 else lines[:size]
    if b"" in lines:
        raise ValueError(f"line {lines.index(b'') + 1} is empty")
    indices = attrs["key_index"], attrs["value_index"]
    return [_column(lines, index, dtype, attrs) for index, dtype in zip(indices, dtypes, strict=True)]


def _column(lines: list[bytes], index: int, dtype: DType, attrs: Mapping[str, Any]) -> list[Any]:
    offset, fields = attrs["offset"], lines
    if index == _LINE_NUMBER:
        return list(range(offset, offset + len(lines)))
    if index != _WHOLE_LINE:
        delimiter = os.fsencode(attrs["delimiter"])
        fields = [field for line in lines for field in line.split(delimiter)[index : index + 1]]
        if len(fields) < len(lines):
            raise ValueError(f"a line has no column {index}")
    if dtype == DType.string:
        return fields
    if dtype in (DType.float32, DType.float64):
        return list(map(float, fields))
    if not all(map(_INTEGER.fullmatch, fields)):
        raise ValueError("a field is no integer")
    return [int(field) + (offset if dtype == DType.int32 else 0) for field in fields]  # as the kernel has it
