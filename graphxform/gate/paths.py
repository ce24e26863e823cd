"""Telling files apart, whatever names they go by."""

import os
import re
from collections.abc import Iterable
from os.path import exists, isdir, isfile, islink, realpath
from pathlib import Path

OUR_PREFIX = ".graphxform-"  # of what we keep in an output folder besides models

_DESCRIPTORS = re.compile(r"/proc/\d+(/task/\d+)?/fd|/dev/fd")
_MAX_LINKS = 40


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


def is_stream(path: Path) -> bool:
    """Whether a path is a pipe, a socket or a device, or stands for an open descriptor as /dev/stdin does."""
    if exists(path) and not (isfile(path) or isdir(path)):
        return True
    for _ in range(_MAX_LINKS):
        if _DESCRIPTORS.fullmatch(realpath(path.parent)):
            return True
        if not islink(path):
            break
        path = location(path).parent / os.readlink(path)
    return False


class Files:
    """A set of files, which knows each by any of its names."""

    def __init__(self, files: Iterable[Path]) -> None:
        reals = [Path(realpath(file)) for file in files]
        self._identities = set(map(identity, reals))
        self._entries = set(map(_entry, reals))

    def __contains__(self, path: Path) -> bool:
        return identity(path) in self._identities

    def loses_to_rename(self, path: Path) -> bool:
        """Whether a rename onto a path would replace one of them, and not only a link to one."""
        return _entry(path) in self._entries


def _entry(path: Path) -> object:
    return identity(path.parent), path.name
