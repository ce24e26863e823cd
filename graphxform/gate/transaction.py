"""Putting the files of a model in place together, so that the folder holds all of the old one or all of the new.

The new files are first written to a *stage*, a hidden folder that is locked while it is in use. Then a journal of
the renames is written there, and they are made. The old message leaves first and the new one arrives last, so no
mixture ever loads. Until that last rename, the journal can undo the others: at once, or in a later run after a kill.
If any old file goes, the stage is flushed to the disk before the renames, and they are before it is deleted.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from os.path import isdir, islink, lexists, realpath
from pathlib import Path

from graphxform import wire
from graphxform.errors import LoadError, SaveError, printable
from graphxform.gate.delivery import Delivery
from graphxform.gate.files import flush_folders, hidden_stem, insist, write_file, write_new
from graphxform.gate.locks import locked
from graphxform.gate.paths import OUR_PREFIX, is_stream, location
from graphxform.gate.permissions import Readers, create_folder

_LEFTOVER = re.compile(rf"{re.escape(OUR_PREFIX)}[0-9a-f]{{12}}\.(partial|lock|claim)")
_WAIT_SECONDS = 3600
_COPY_BYTES = 1 << 20
_MAKE, _OUT, _IN = "make", "out", "in"


@dataclass(frozen=True)
class Transaction:
    """A model's files, by their paths within `folder`, in which no link is left."""

    folder: Path
    name: str  # of the message
    message: Iterable[wire.Buffer]
    # Each other entry's source or content, or None for a folder. Folders come before what they hold.
    copies: Mapping[Path, Path | bytes | Iterable[wire.Buffer] | None]
    stale: Sequence[str]  # files to remove, the old messages first
    delivery: Delivery
    shares_folder: bool = False  # whether other models may go into the folder too

    def commit(self) -> None:
        """Write all or nothing. A folder that is new appears in one rename."""
        if self.shares_folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        outside = _stage_for(self.folder.parent, self.folder.name)
        if not self.folder.exists():
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with _staging(outside):
                if not self.folder.exists():  # or another run made it while we waited
                    self._prepare(outside / "new", flush=False)
                    (outside / "new").rename(self.folder)
                    return
        _recover(outside)
        stage = _stage_for(self.folder, Path(self.name).stem)
        with _staging(stage):
            self._replace(stage, list(self._steps()))

    def _replace(self, stage: Path, steps: list[tuple[str, str]]) -> None:
        leaving = [self.folder / path for action, path in steps if action != _MAKE and lexists(self.folder / path)]
        copied = [source for source in self.copies.values() if isinstance(source, Path)]
        self.delivery.refuse_inputs(leaving, copied=copied)
        self.delivery.refuse_taking_away(self.folder / self.name)
        flush, folders = bool(leaving), {Path(path).parent for _, path in steps}
        self._prepare(stage / "new", flush=flush)
        write_new(stage / "journal", [json.dumps(steps).encode()], Readers(), stage / "journal", flush=flush)
        if flush:
            flush_folders([*(stage / "new" / folder for folder in folders), stage, self.folder])
        for index, (action, path) in enumerate(steps):
            if flush and index == len(steps) - 1:  # the message arrives only once all else is there for good
                flush_folders([stage, *(self.folder / folder for folder in folders)])
            if action == _MAKE:
                create_folder(self.folder / path, self._readers(Path(path)), self.folder / path)
            else:
                _move(self.folder, *_ends(stage, index, action, path))
        if flush:
            flush_folders([stage / "new", self.folder])

    def _steps(self) -> Iterator[tuple[str, str]]:
        for name in (*self.stale, self.name):
            self._require_file(Path(name))
        yield from ((_OUT, name) for name in self.stale if lexists(self.folder / name))
        for path, source in self.copies.items():
            if not _is_folder(source):
                self._require_file(path)
                if lexists(self.folder / path):
                    yield _OUT, str(path)
                yield _IN, str(path)
            elif not lexists(self.folder / path):
                yield _MAKE, str(path)
            elif not Path(realpath(self.folder / path)).is_relative_to(self.folder):
                raise SaveError(f"{str(path)!r} in it is a link that leads out of it; remove the link")
            elif not isdir(self.folder / path):
                raise SaveError(f"{str(path)!r} in it is a file, where the model has a folder")
        yield _IN, self.name

    def _require_file(self, path: Path) -> None:
        if isdir(self.folder / path):
            raise SaveError(f"{str(path)!r} in it is a folder, where the model has a file")
        if is_stream(self.folder / path):
            raise SaveError(f"{str(path)!r} in it is not a regular file")

    def _readers(self, path: Path) -> Readers:
        source = self.copies[path]
        return self.delivery.readers_of_copy(source) if isinstance(source, Path) else self.delivery.readers

    def _prepare(self, new: Path, *, flush: bool) -> None:
        create_folder(new, self.delivery.readers, self.folder)
        write_new(new / self.name, self.message, self.delivery.readers, self.folder / self.name, flush=flush)
        for path, source in self.copies.items():
            readers, destination = self._readers(path), self.folder / path
            if source is None or _is_folder(source):
                create_folder(new / path, readers, destination)
            elif not isinstance(source, Path):
                write_new(
                    new / path, [source] if isinstance(source, bytes) else source, readers, destination, flush=flush
                )
            else:
                is_renamed = source.parent == destination.parent and not lexists(destination)  # and so keeps its owner
                write_new(new / path, _read(source), readers, source if is_renamed else destination, flush=flush)
        staged: dict[Path, Path | None] = {self.folder / name: None for name in self.stale}
        self.delivery.commit(staged | {self.folder / p: new / p for p in (Path(self.name), *self.copies)})


def write_files(
    path: Path, content: Iterable[wire.Buffer], beside: Mapping[str, Path | Iterable[wire.Buffer]], delivery: Delivery
) -> None:
    """Write a file together with any that lie beside it, by name. Those are copies of files, or new."""
    if not beside:
        write_file(path, content, delivery)
        return
    if is_stream(path):
        raise SaveError("the model takes several files, and so cannot go into a stream")
    path = location(path) if delivery.replace_link else Path(realpath(path))
    copies = {Path(name): source for name, source in beside.items()}
    Transaction(path.parent, path.name, content, copies, [path.name], delivery, shares_folder=True).commit()


def _is_folder(source: object) -> bool:
    return source is None or (isinstance(source, Path) and source.is_dir())


def remove_leftovers(folders: Iterable[Path]) -> None:
    """Undo and remove what killed writers left in some folders. The stage of a live one is left alone."""
    for folder in folders:
        with suppress(OSError):
            for name in filter(_LEFTOVER.fullmatch, os.listdir(folder)):
                _recover(Path(realpath(folder), name).with_suffix(".partial"))


def _read(file: Path) -> Iterator[bytes]:
    try:
        with file.open("rb") as stream:
            yield from iter(partial(stream.read, _COPY_BYTES), b"")
    except OSError as error:
        raise LoadError(f"{printable(str(file))}: cannot read: {error.strerror}") from None


def _stage_for(folder: Path, name: str) -> Path:
    return folder / f"{hidden_stem(name)}.partial"


def _recover(stage: Path) -> None:
    if any(lexists(stage.with_suffix(suffix)) for suffix in (".partial", ".lock", ".claim")):
        with suppress(SaveError, OSError), locked(stage, 0):
            _clear(stage)


@contextmanager
def _staging(stage: Path) -> Iterator[None]:
    with locked(stage, _WAIT_SECONDS):
        _clear(stage)
        try:
            stage.mkdir(0o700)
            yield
        finally:
            try:
                insist(partial(_clear, stage))
            except OSError:  # perhaps a full disk, on which undoing has since made room
                insist(partial(_clear, stage))


def _clear(stage: Path) -> None:
    """Undo a stage's renames, unless all were made, and remove it. This can be cut off and run again."""
    if islink(stage) or not isdir(stage):
        stage.unlink(missing_ok=True)
        return
    for index, (action, path) in reversed(list(enumerate(_unfinished_steps(stage)))):
        before, after = _ends(stage, index, action, path)
        if action == _MAKE:
            with suppress(OSError):
                _within(stage.parent, after).rmdir()
        elif lexists(after) and not lexists(before):
            _move(stage.parent, after, before)
    (stage / "journal").unlink(missing_ok=True)
    shutil.rmtree(stage)


def _unfinished_steps(stage: Path) -> list[tuple[str, str]]:
    try:
        steps = [(str(action), str(path)) for action, path in json.loads((stage / "journal").read_bytes())]
    except (FileNotFoundError, ValueError, TypeError):  # nothing moves before the journal is whole
        return []
    if not steps or not lexists(stage / "new" / steps[-1][1]):
        return []
    is_superseded = steps[0][0] == _OUT and all(map(lexists, _ends(stage, 0, *steps[0])))  # by someone else's export
    return [] if is_superseded else steps


def _ends(stage: Path, index: int, action: str, path: str) -> tuple[Path, Path]:
    """Where a file is before a step, and after it."""
    placed = stage.parent / path
    return (placed, stage / f"old-{index}") if action == _OUT else (stage / "new" / path, placed)


def _move(folder: Path, source: Path, target: Path) -> None:
    _within(folder, source).replace(_within(folder, target))


def _within(folder: Path, path: Path) -> Path:
    """A journal may have come with a downloaded folder, so its paths are not trusted."""
    if path.name == ".." or not location(path).is_relative_to(folder):
        raise SaveError(f"{printable(str(path))} leads out of it")
    return path
