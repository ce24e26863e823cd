"""Unpacking a `.zip`, `.tar` or `.tar.gz` into a temporary folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import TypeVar

from graphxform.errors import Error, LoadError, NotAGraphError, OtherKindError, listing, printable
from graphxform.formats import kinds, limits
from graphxform.formats.detect import peek
from graphxform.formats.form import saved_model_file
from graphxform.gate.files import Scratch
from graphxform.gate.inputs import note

_Member = TypeVar("_Member")


class Unpacked:
    """What an archive holds, under `root`. The files last as long as this object."""

    def __init__(self, archive: Path, kind: str) -> None:
        self.archive, self._scratch = archive, Scratch()
        self._top = self.root = self._scratch.folder / (
            Path(archive.name.removesuffix(".gz")).stem.strip(".") or "model"
        )
        self.root.mkdir()
        note(archive, unpacked_in=self._scratch.folder)
        _extract(archive, kind, self.root)
        if len(entries := list(self.root.iterdir())) == 1 and entries[0].is_dir():
            self.root = entries[0]
        self._models = list(_models_in(self.root))
        if not self._models:
            raise OtherKindError("this archive holds no model")

    def shown(self, text: str) -> str:
        """A path or a message, with the archive in place of the temporary folder."""
        return text.replace(str(self._top), str(self.archive))

    def only_model(self) -> Path:
        """The one model within."""
        if len(self._models) > 1:
            names = listing([model.relative_to(self._top).as_posix() for model in self._models])
            raise LoadError(f"this archive holds several models, so unpack it and give one: {names}")
        return self._models[0]


def unpack(path: Path) -> Unpacked | None:
    """The contents of a file, if it is an archive."""
    try:
        if os.path.isfile(path):
            peek(path)
    except Error as error:
        if kind := kinds.archive_kind(error):
            return Unpacked(path, kind)
    return None


def _extract(archive: Path, kind: str, folder: Path) -> None:
    import tarfile
    import zipfile
    import zlib

    try:
        if kind == "zip":
            with zipfile.ZipFile(archive) as zipped:
                # Its directory tells whether it is too large, before anything is unpacked.
                zipped.extractall(
                    folder, list(_admitted((each, each.filename, each.file_size) for each in zipped.infolist()))
                )
        elif not hasattr(tarfile, "data_filter"):
            raise LoadError("reading a tar archive safely takes Python 3.11.4 or later; unpack it yourself")
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, _admitted((each, each.name, each.size) for each in tarred), filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError) as error:
        raise LoadError(f"cannot unpack this archive: {printable(str(error)[:300])}") from None


def _admitted(members: Iterable[tuple[_Member, str, int]]) -> Iterator[_Member]:
    """The members within our limits, without the files of attributes that macOS adds."""
    total = 0
    for count, (member, name, size) in enumerate(members, 1):
        total += size
        if count > limits.MAX_ARCHIVE_ENTRIES or total > limits.MAX_ARCHIVE_BYTES:
            limit = f"{limits.MAX_ARCHIVE_ENTRIES:,} entries or {limits.MAX_ARCHIVE_BYTES >> 30} GiB"
            raise LoadError(f"this archive holds more than {limit}; unpack it yourself")
        if not any(part == "__MACOSX" or part.startswith("._") for part in PurePosixPath(name).parts):
            yield member


def _models_in(root: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(root):
        inner.sort()
        if saved_model_file(Path(folder)):
            inner.clear()
            yield Path(folder)
        else:
            yield from filter(_is_model, (Path(folder, name) for name in sorted(files)))


def _is_model(file: Path) -> bool:
    try:
        return bool(peek(file))
    except Error as error:
        return not isinstance(error, NotAGraphError)  # a damaged model is one, and reading it will say what is wrong
