"""Writing one file whole or not at all, a line of a log, or a stream."""

import hashlib
import os
import shutil
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from os.path import isdir, lexists, realpath
from pathlib import Path
from typing import BinaryIO

from graphxform.errors import SaveError, printable
from graphxform.gate.delivery import Delivery
from graphxform.gate.paths import OUR_PREFIX, is_stream, location
from graphxform.gate.permissions import Readers, create_file
from graphxform.mapping import streamed
from graphxform.wire import Buffer

_BUFFER_BYTES = 1 << 16  # weights go past it, and are not copied once more
_STANDARD_OUTPUT = Path("/dev/stdout")


def write_file(path: Path, chunks: Iterable[Buffer], delivery: Delivery | None = None) -> None:
    """Write beside `path` and rename into place, making any folders that are missing. A stream is written into."""
    delivery = delivery or Delivery()
    if is_stream(path):
        with _opened_stream(path, delivery) as stream:
            stream.writelines(streamed(chunks))
        return
    path = location(path) if delivery.replace_link else Path(realpath(path))
    if isdir(path):
        raise SaveError("this is a folder")
    delivery.refuse_inputs([path], by_any_name=not delivery.replace_link)
    delivery.refuse_taking_away(path)
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    new, replaces = path.with_name(f"{hidden_stem(path.name)}.{os.urandom(4).hex()}.partial"), lexists(path)
    try:
        write_new(new, chunks, delivery.readers, path, flush=replaces)
        delivery.commit({path: new})
        new.replace(path)
    except BaseException:
        insist(partial(_remove, new))
        raise
    if replaces:
        flush_folders([path.parent])


def write_new(path: Path, chunks: Iterable[Buffer], readers: Readers, destination: Path, *, flush: bool) -> None:
    """Make a file that will be moved to `destination`. With `flush`, it is on the disk when this returns."""
    with open(create_file(path, readers, destination), "wb", _BUFFER_BYTES) as stream:
        stream.writelines(streamed(chunks))
        if flush:
            stream.flush()
            os.fsync(stream.fileno())


def flush_folders(folders: Iterable[Path]) -> None:
    """Put the entries of some folders on the disk, where the system can: Windows and some file systems cannot."""
    for folder in folders:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def new_log(path: Path) -> Iterator[Callable[[str], None]]:
    """Replace a file by an empty one, and give the function that adds a line, which others can read at once."""

    def add(line: str) -> None:
        with naming(path):
            log.write(line.encode() + b"\n")
            log.flush()

    with naming(path):
        if is_stream(path):
            log = _opened_stream(path, Delivery())
        else:
            write_file(path, [])
            log = path.open("ab")
    try:
        yield add
    finally:
        with suppress(OSError):  # each line has been flushed, or has raised
            log.close()


def append_line(path: Path, line: bytes) -> None:
    """Add to a file of our own, which is made if it is missing. Never write through a link or into a pipe."""
    if not lexists(path):
        with suppress(FileExistsError):  # another process was first
            os.close(create_file(path, Delivery().readers, path))
    flags = os.O_WRONLY | os.O_APPEND
    for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):
        flags |= getattr(os, name, 0)
    with open(os.open(path, flags), "ab") as stream:
        stream.write(line)


def check_stdout() -> None:
    """Raise if standard output cannot take an output: it is closed, or it is one of the inputs."""
    with naming(Path("-")):
        if sys.stdout is None:
            raise SaveError("standard output is closed")
        Delivery().refuse_inputs([_STANDARD_OUTPUT], by_any_name=True)


def copy_to_stdout(file: Path) -> None:
    """Write a finished output to standard output."""
    check_stdout()
    with file.open("rb") as stream:
        shutil.copyfileobj(stream, sys.stdout.buffer)
    sys.stdout.buffer.flush()


@contextmanager
def naming(destination: Path) -> Iterator[None]:
    """Have whatever goes wrong in writing be a `SaveError` that names the destination."""
    try:
        yield
    except SaveError as error:
        raise SaveError(f"{printable(str(destination))}: not written: {error}") from None
    except (OSError, ValueError) as error:  # the second for a name that no file can have
        cause = getattr(error, "strerror", None) or error
        raise SaveError(f"{printable(str(destination))}: cannot write: {cause}") from None


class Scratch:
    """A private temporary folder, which lasts as long as this object, or until `remove`."""

    def __init__(self) -> None:
        from tempfile import mkdtemp

        self.folder = Path(realpath(mkdtemp(prefix="graphxform-")))
        self.remove = weakref.finalize(self, _remove_scratch, self.folder)


def insist(clean_up: Callable[[], object]) -> None:
    """Clean up to the end, however many interrupts arrive meanwhile. The last of them is then raised."""
    interrupt: BaseException | None = None
    while True:
        try:
            clean_up()
            break
        except (KeyboardInterrupt, SystemExit) as error:
            interrupt = error
    if interrupt:
        raise interrupt


def hidden_stem(name: str) -> str:
    """How the names begin of what lies beside a file or folder while it is being written."""
    return f"{OUR_PREFIX}{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"


def remove_partials(destinations: Iterable[Path]) -> None:
    """Remove what killed writers left of some single files. What is being written for any other file stays."""
    stems: dict[Path, set[str]] = {}
    for path in (spelling for each in destinations for spelling in (each, Path(realpath(each)))):
        stems.setdefault(path.parent, set()).add(hidden_stem(path.name))
    for folder, ours in stems.items():
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(".partial") and name.count(".") == 3 and name.rsplit(".", 2)[0] in ours:
                    (folder / name).unlink()


def _opened_stream(path: Path, delivery: Delivery) -> BinaryIO:
    if delivery.replace_link:  # the user has not named it, and a rename would destroy it
        raise SaveError("this is not a regular file")
    delivery.refuse_inputs([path], by_any_name=True)
    delivery.commit({})
    return path.open("ab")  # a descriptor's file may be open for appending, or hold what came before


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()


def _remove_scratch(folder: Path) -> None:
    with suppress(KeyboardInterrupt, SystemExit):  # which cannot leave a finalizer
        insist(partial(shutil.rmtree, folder, ignore_errors=True))
