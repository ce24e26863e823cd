"""Comparing what lies beside two models: their checkpoints, their assets and any other file."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from graphxform import wire
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import TensorType, shape_from_proto, show_type
from graphxform.errors import LoadError, counted, printable
from graphxform.formats.checkpoint import Checkpoint
from graphxform.formats.folders import FINGERPRINT, side_files
from graphxform.formats.serving import default_checkpoint
from graphxform.formats.source import source_of
from graphxform.gate.inputs import open_input
from graphxform.inspection.difference.contents import tensor_details
from graphxform.inspection.difference.report import Change, Detail, compare_named, unequal
from graphxform.ir.module import Module


class _Variable(NamedTuple):
    checkpoint: Checkpoint
    key: str
    entry: Any

    def __str__(self) -> str:
        return show_type(TensorType(self.entry.dtype, shape_from_proto(self.entry.shape)))

    def is_readable(self) -> bool:
        return not DType(self.entry.dtype).is_handle and self.checkpoint.size(self.key) <= wire.MAX_MESSAGE_BYTES


def file_changes(old: Module, new: Module) -> Iterator[Change]:
    """The variables that differ, then the files."""
    try:
        before, after = _checkpoint_files(old), _checkpoint_files(new)
        # A MetaGraph is complete without a checkpoint, which is only its neighbour. A SavedModel is not.
        applies = (before and after) or source_of(old).saved_model or source_of(new).saved_model
        if applies and any(compare_named("file", before, after, _file_details)):
            yield from compare_named("variable", _variables(old), _variables(new), _variable_details, str)
        yield from compare_named("file", _other_files(old), _other_files(new), _file_details, _size)
    except OSError as error:
        raise LoadError(printable(f"{error.filename or 'a file'}: cannot read: {error.strerror or error}")) from None


def _checkpoint_files(module: Module) -> dict[str, Path]:
    """The index and the shards, by suffix."""
    prefix = default_checkpoint(module)
    if prefix is None or not Path(f"{prefix}.index").is_file():
        return {}
    suffixes = {p.name[len(prefix.name) :]: p for p in prefix.parent.iterdir() if p.name.startswith(prefix.name)}
    return {suffix: path for suffix, path in suffixes.items() if suffix == ".index" or suffix.startswith(".data-")}


def _other_files(module: Module) -> dict[str, Path]:
    """The rest of a SavedModel's folder. Its fingerprint only sums up the others."""
    source = source_of(module)
    if source.beside is None or source.saved_model is None:
        return {}
    folder = source.beside.folder
    skipped = {folder / FINGERPRINT, *_checkpoint_files(module).values()}
    found = side_files(folder) if source.beside.whole else source.beside.files(skip=folder)
    return {p.as_posix(): folder / p for p in found if folder / p not in skipped and (folder / p).is_file()}


def _variables(module: Module) -> dict[str, _Variable]:
    if not _checkpoint_files(module):
        return {}
    checkpoint = Checkpoint(default_checkpoint(module))
    return {key: _Variable(checkpoint, key, entry) for key, entry in checkpoint.entries().items()}


def _variable_details(old: _Variable, new: _Variable) -> list[Detail]:
    if old.is_readable() and new.is_readable():
        return tensor_details("value", old.checkpoint.read(old.key), new.checkpoint.read(new.key))
    return unequal("value", *(f"{side} with the checksum {side.entry.crc32c:08x}" for side in (old, new)))


def _file_details(old: Path, new: Path) -> list[Detail]:
    if old.samefile(new) or (_size(old) == _size(new) and _digest(old) == _digest(new)):
        return []
    return [Detail("contents", _size(old), _size(new))]


def _size(path: Path) -> str:
    return counted(path.stat().st_size, "byte")


def _digest(path: Path) -> bytes:
    with open_input(path) as stream:
        return hashlib.file_digest(stream, "sha256").digest()
