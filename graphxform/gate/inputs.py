"""Opening files for reading, and the record of those that a job has read."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from io import BufferedReader
from os.path import realpath
from pathlib import Path
from typing import NamedTuple

from graphxform.errors import SaveError, printable
from graphxform.gate.permissions import Readers


class Role(Enum):
    """What an input has to do with the outputs. None of them may replace it, whatever its role."""

    CONTENT = auto()  # they are made from it
    FEED = auto()  # only the results of a run are made from it
    NAMED = auto()  # it belongs to the job, as a plugin does, but no output holds any of it


class Input(NamedTuple):
    """A file or a folder that a job reads, with those who could read it at the time."""

    path: Path  # absolute
    role: Role
    readers: Readers
    unpacked_in: Path | None = None  # of an archive: the private folder that holds its files


class Record:
    """The inputs of a job, and the state of each file when the job first named it."""

    def __init__(self, inherited: Iterable[Input] = ()) -> None:
        self._inherited = list(inherited)
        self._own: dict[tuple[Path, Role, Path | None], Input] = {}
        self._stats: dict[Path, os.stat_result | None] = {}

    @property
    def inputs(self) -> list[Input]:
        """All that was read so far."""
        return [*self._inherited, *self._own.values()]

    def verify(self) -> None:
        """Raise if a file that this job has read was changed or removed since."""
        for path, before in self._stats.items():
            if before and _has_changed(before, _stat_of_file(path)):
                raise SaveError(f"{printable(str(path))} has changed since the model was read; read it again")


_open_records: ContextVar[tuple[Record, ...]] = ContextVar("records", default=())  # the outermost first


@contextmanager
def recording() -> Iterator[Record]:
    """Record what is read within, for the caller and also for the job around it."""
    with _entered((*_open_records.get(), record := Record())):
        yield record


@contextmanager
def separate_job(inherited: Iterable[Input] = ()) -> Iterator[None]:
    """Record what is read within apart from the job around it, of whose inputs only the `inherited` ones count."""
    with _entered((Record(inherited),)):
        yield


def current_job() -> Record:
    """The record of the whole job that is running. Outside any, an empty one."""
    return next(iter(_open_records.get()), Record())


def note(path: Path, role: Role = Role.CONTENT, *, unpacked_in: Path | None = None) -> None:
    """Record a file or a folder before it is read, perhaps by a library or by another process."""
    key = (path := path.absolute()), role, unpacked_in
    if records := [record for record in _open_records.get() if key not in record._own]:
        item = Input(path, role, Readers() if role is Role.NAMED else Readers.of(path), unpacked_in)
        found = _stat_of_file(path)
        for record in records:
            record._own[key] = item
            record._stats.setdefault(path, found)


def open_input(path: Path, role: Role = Role.CONTENT) -> BufferedReader:
    """Record a file, and open it."""
    note(path, role)
    return path.open("rb")


def read_input(path: Path, role: Role = Role.CONTENT) -> bytes:
    """Record a file, and read it."""
    with open_input(path, role) as stream:
        return stream.read()


def readers_of(inputs: Iterable[Input], roles: Iterable[Role] = (Role.CONTENT,)) -> Readers:
    """Those who could read all the inputs of some roles. An archive counts in place of the files that were in it."""
    inputs, roles = list(inputs), set(roles)
    counted = [item for item in inputs if item.role in roles]
    for folder in {item.unpacked_in for item in inputs if item.unpacked_in}:
        counted = [item for item in counted if not Path(realpath(item.path)).is_relative_to(folder)]
    return Readers.common(item.readers for item in counted)


@contextmanager
def _entered(records: tuple[Record, ...]) -> Iterator[None]:
    token = _open_records.set(records)
    try:
        yield
    finally:
        _open_records.reset(token)


def _stat_of_file(path: Path) -> os.stat_result | None:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found if stat.S_ISREG(found.st_mode) else None


def _has_changed(old: os.stat_result, new: os.stat_result | None) -> bool:
    """A writer can put the mtime back, but not the ctime. That also moves when another hard link comes or goes."""
    if new is None or (old.st_ino, old.st_size, old.st_mtime_ns) != (new.st_ino, new.st_size, new.st_mtime_ns):
        return True
    return old.st_ctime_ns != new.st_ctime_ns and old.st_nlink == new.st_nlink
