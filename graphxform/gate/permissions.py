"""Who may read an input, and giving an output no other readers."""

import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from os.path import realpath
from pathlib import Path
from typing import NamedTuple

from graphxform.gate.paths import identity

_ACL = "system.posix_acl_access"
_OWNER, _GROUP, _OTHERS = stat.S_IRWXU, stat.S_IRWXG, stat.S_IRWXO
_umask_lock = threading.Lock()


class Restriction(NamedTuple):
    """A file that not everybody may read, or a folder that not everybody may enter."""

    identity: tuple[int, int]
    owner: int
    group: int | None  # None if only the owner is sure to get through


class Readers(NamedTuple):
    """Those who get through all of some restrictions. `mode` is the most that a permission mode may grant."""

    restrictions: frozenset[Restriction] = frozenset()
    mode: int = 0o777

    @classmethod
    def of(cls, path: Path) -> "Readers":
        """Those who can read a file or enter a folder, through all the folders above it. A pipe restricts nobody."""
        real, restrictions, mode = Path(realpath(path)), set(), 0o777
        with suppress(OSError):  # reading it will say what is wrong
            for place in (path, *real.parents):
                found = place.stat()
                if stat.S_ISREG(found.st_mode):
                    bit, mode = stat.S_IROTH, found.st_mode | (found.st_mode & 0o444) >> 2
                elif stat.S_ISDIR(found.st_mode):
                    bit = stat.S_IXOTH
                else:
                    break
                admits_group, admits_others = found.st_mode >> 3 & bit, found.st_mode & bit
                if not (admits_group and admits_others):
                    group = found.st_gid if admits_group and not _acl(place) else None
                    restrictions.add(Restriction((found.st_dev, found.st_ino), found.st_uid, group))
        return cls(frozenset(restrictions), mode & 0o777)

    @classmethod
    def common(cls, parts: Iterable["Readers"]) -> "Readers":
        """Those who are among all of some readers."""
        restrictions, mode = set[Restriction](), 0o777
        for part in parts:
            restrictions |= part.restrictions
            mode &= part.mode
        return cls(frozenset(restrictions), mode)

    def at(self, destination: Path) -> "Readers":
        """Without the restrictions that hold at a destination anyway: those of its folders, and of the old file."""
        if not self.restrictions:
            return self
        holding = set(map(identity, (destination, *destination.parents)))
        return self._replace(restrictions=frozenset(each for each in self.restrictions if each.identity not in holding))


def create_file(path: Path, readers: Readers, destination: Path) -> int:
    """Open a new file that will be moved to `destination`, and return its descriptor.

    It gets the owner, group and mode of the file that is there now, or else the usual ones, as far as `readers` allow.
    """
    readers, replaces = readers.at(destination), os.path.isfile(destination)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    if not (replaces or readers.restrictions):
        return os.open(path, flags, 0o666 & (readers.mode | _OWNER))
    descriptor = os.open(path, flags, 0o600)  # until its group is right
    with suppress(OSError):  # a file system without owners or modes leaves it so
        _grant(descriptor, readers, 0o666, destination if replaces else None)
    return descriptor


def create_folder(path: Path, readers: Readers, destination: Path) -> None:
    """Make a folder that is, or will be moved to, `destination`, with the usual mode as far as `readers` allow."""
    readers = readers.at(destination)
    path.mkdir(_OWNER if readers.restrictions else readers.mode | _OWNER)
    if readers.restrictions:
        with suppress(OSError):
            _grant(path, readers, 0o777, None)


def _grant(new: int | Path, readers: Readers, usual: int, replaced: Path | None) -> None:
    if not hasattr(os, "chown"):  # Windows, where a file inherits its folder's rules
        return
    old = replaced.stat() if replaced else None
    mode = (old.st_mode if old else usual & ~_umask()) & (readers.mode | _OWNER) & 0o777
    group = old.st_gid if old else None
    if readers.restrictions:
        mode &= ~_OTHERS
        [allowed, *more] = {restriction.group for restriction in readers.restrictions}
        if more or allowed is None or (old and old.st_gid != allowed and not old.st_mode & stat.S_IROTH):
            mode &= ~_GROUP
        else:
            group = allowed
    if group is not None:
        with suppress(OSError):  # only root and its members may choose a group
            os.chown(new, -1, group)
    old_acl, now = _acl(replaced) if replaced else None, os.stat(new)
    # Under an ACL, the group's bits let in all whom it names.
    if group not in (None, now.st_gid) or (readers.restrictions and (old_acl or _acl(new))):
        shared = mode & mode >> 3 & _OTHERS
        mode = mode & _OWNER | shared << 3 | shared
    elif old_acl:
        os.setxattr(new, _ACL, old_acl)
    os.chmod(new, mode | now.st_mode & stat.S_ISGID)
    if old and all(restriction.owner == old.st_uid for restriction in readers.restrictions):
        os.chown(new, old.st_uid, -1)  # which only root may do


def _acl(file: int | Path) -> bytes | None:
    try:
        return os.getxattr(file, _ACL)
    except (OSError, AttributeError):  # it has none, or this is not Linux
        return None


def _umask() -> int:
    """The umask can only be read by setting it."""
    with _umask_lock:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask
