"""Writing one file whole or not at all, and telling files apart."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os.path import realpath
from pathlib import Path

from graphxform import wire
from graphxform.errors import SaveError, printable
from graphxform.mapping import streamed

OUR_PREFIX = ".graphxform-"  # of what we keep in an output folder besides models
OPEN_TO_ALL = 0o777

Staged = Mapping[Path, Path | None]  # for each file that is about to change, its new content, or None if it goes
_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class Delivery:
    """How a model is put in place."""

    mode: int = OPEN_TO_ALL  # the most that its permissions may allow
    companions: Sequence[Path] = ()  # files that are copied to lie beside it, in the same transaction
    replace_link: bool = False  # if the target is a link to a file, replace the link and not the file
    before_commit: Callable[[Staged], object] = lambda _: None  # an error here leaves the target as it was


def write_atomically(path: Path, chunks: Iterable[wire.Buffer], delivery: Delivery | None = None) -> None:
    """Write beside `path` and rename into place, making any folders that are missing."""
    delivery = delivery or Delivery()
    if path.exists() and not path.is_file():  # a pipe or a device, which a rename would destroy
        delivery.before_commit({})
        with path.open("wb") as special:
            special.writelines(streamed(chunks))
        return
    path = location(path) if delivery.replace_link else Path(realpath(path))
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{hidden_stem(path.name)}.{os.urandom(4).hex()}.partial")
    try:
        write_new(partial, chunks, delivery.mode, replaces=path)
        delivery.before_commit({path: partial})
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def hidden_stem(name: str) -> str:
    """How the names begin of what lies beside a file or folder while it is being written."""
    return f"{OUR_PREFIX}{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"


def remove_partials(targets: Iterable[Path]) -> None:
    """Remove what killed writers left of some single files. What is being written for any other file stays."""
    stems: dict[Path, set[str]] = {}
    for path in (spelling for target in targets for spelling in (target, Path(realpath(target)))):
        stems.setdefault(path.parent, set()).add(hidden_stem(path.name))
    for folder, ours in stems.items():
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(".partial") and name.count(".") == 3 and name.rsplit(".", 2)[0] in ours:
                    (folder / name).unlink()


def write_new(path: Path, chunks: Iterable[wire.Buffer], mode: int, *, replaces: Path) -> None:
    """Make a file with the permissions of the one that it will replace, or the usual ones, cut down to `mode`."""
    is_first = not replaces.is_file()
    mode = (0o666 if is_first else stat.S_IMODE(replaces.stat().st_mode)) & (mode | stat.S_IRWXU)
    with open(path, "xb", _BUFFER_BYTES, opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        stream.writelines(streamed(chunks))
    if not is_first:
        path.chmod(mode)  # which the umask may have cut further


def openness(paths: Iterable[Path]) -> int:
    """The permissions that all of some files and folders grant. A folder grants all or nothing: to enter it."""
    mode = OPEN_TO_ALL
    for path in paths:
        with suppress(OSError):
            found = path.stat().st_mode
            if stat.S_ISDIR(found) or stat.S_ISREG(found):
                mode &= (found & 0o111) * 7 if stat.S_ISDIR(found) else found | (found & 0o444) >> 2
    return mode


def location(path: Path) -> Path:
    """Where a name is, with the links above it followed, but not the name itself if it is one."""
    return Path(realpath(path.parent), path.name)


def identity(path: Path) -> tuple[int, int] | str:
    """What is equal for all names of one file or folder, whether or not it exists yet."""
    real = realpath(path)  # which, as writing does, also sees through `missing/..`
    try:
        found = os.stat(real)
    except OSError:
        return real
    return found.st_dev, found.st_ino


class Snapshot:
    """Some files as they are now, so that a change to them can be noticed. By default any write counts as one."""

    def __init__(self, files: Iterable[Path], stamp: Callable[[Path], object] | None = None) -> None:
        self._stamp = stamp or _last_write
        self._stamps = {file: self._take(file) for file in files}

    def verify(self) -> None:
        """Raise if one has been changed or removed since."""
        for file, stamp in self._stamps.items():
            if self._take(file) != stamp:
                raise SaveError(f"{printable(str(file))} has changed since the model was read; read it again")

    def _take(self, file: Path) -> object:
        try:
            return self._stamp(file)
        except OSError:
            return None


def _last_write(file: Path) -> object:
    found = file.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns
