"""Finding the models in a tree."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape
from os.path import (  # unlike their twins in pathlib, these never raise
    abspath,
    exists,
    expanduser,
    isdir,
    isfile,
    realpath,
)
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from graphxform.errors import Error, LoadError, NotAGraphError, OtherKindError, printable
from graphxform.formats.detect import peek
from graphxform.formats.form import SAVED_MODEL_FILES, Container
from graphxform.gate.paths import OUR_PREFIX, location
from graphxform.pipeline.preserved_names import as_list

# Content decides what a file is. These only decide whether one that is nothing we know is worth an error.
_MODEL_SUFFIXES = frozenset({".pb", ".cpb", ".pbtxt", ".graphdef", ".meta"})


class Selection(NamedTuple):
    """Globs on paths within the tree. One may match a whole path, a folder above it, or any name in it."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def within(self, root: Path) -> "Selection":
        """This selection with every reading of its globs."""
        include, exclude = ([r for glob in globs for r in _readings(glob, root)] for globs in self)
        return Selection(tuple(include), tuple(exclude))

    def idle_globs(self, root: Path, paths: Sequence[Path]) -> list[str]:
        """The globs that match none of some paths within a tree."""
        if not (globs := (*self.include, *self.exclude)):
            return []
        known = [*paths, *(path / name for path in paths for name in SAVED_MODEL_FILES if isfile(root / path / name))]

        def is_idle(glob: str) -> bool:
            readings = _readings(glob, root)
            return not any(_matches(path, readings) for path in known)

        return [part for glob in globs if not exists(root / glob) for part in as_list(glob) if is_idle(part)]

    def bars(self, relative: Path) -> bool:
        """Whether a file or folder is excluded."""
        return _matches(relative, self.exclude)

    def bars_message(self, relative: Path) -> bool:
        """Whether a SavedModel's message is excluded by its very name. `*.pb` stands for loose graphs."""
        return _matches(relative, [glob for glob in self.exclude if Path(glob).name in SAVED_MODEL_FILES])

    def admits(self, relative: Path) -> bool:
        """Whether a model is selected."""
        return not self.include or _matches(relative, self.include)


def _readings(glob: str, root: Path) -> list[str]:
    """A glob may also be a list with commas, and a path as tab completion gives it, with the tree's own in front."""
    globs = [glob, *as_list(glob)]
    paths = [Path(expanduser(glob)) for glob in globs if len(Path(glob).parts) > 1]
    spellings = {spelling for path in paths for spelling in (Path(abspath(path)), location(path))}
    for top in {abspath(root), realpath(root)}:
        globs += sorted(path.relative_to(top).as_posix() for path in spellings if path.is_relative_to(top))
    globs += [Path(*path.parts[1:]).as_posix() for path in paths if path.parts[0] == root.name]  # as in an archive
    return list(dict.fromkeys([*globs, *map(escape, globs)]))


def _matches(relative: Path, globs: Sequence[str]) -> bool:
    path = PurePosixPath(relative.as_posix())
    spellings = [str(path), *map(str, path.parents[:-1]), *path.parts]
    patterns = [glob.removeprefix("./").rstrip("/") for glob in globs]
    patterns += [glob.removeprefix("**/") for glob in patterns]  # which may stand for no folder at all
    return any(fnmatchcase(spelling, glob) for glob in patterns for spelling in spellings)


def is_saved_model(folder: Path) -> bool:
    """Whether a folder is a SavedModel, if a damaged one. A bare graph under that file name does not make it one."""
    file = next((folder / name for name in SAVED_MODEL_FILES if isfile(folder / name)), None)
    try:
        return file is not None and peek(file) is Container.SAVED_MODEL
    except Error:
        return True


def is_bystander(path: Path, error: Error) -> bool:
    """Whether a file that did not load is simply not a model."""
    named_as_model = Path(path.name.lower().removesuffix(".gz")).suffix in _MODEL_SUFFIXES
    return isinstance(error, OtherKindError) or (isinstance(error, NotAGraphError) and not named_as_model)


def discover(root: Path, destination: Path, selection: Selection) -> Iterator[tuple[Path, Error | None]]:
    """Each selected file and SavedModel, relative to the root and in a fixed order, with what bars it, if anything.

    Links are followed, but never back into a folder that the walk is inside. Nor is the destination entered.
    """
    pending = [(Path(), frozenset({realpath(root), realpath(destination)}))]
    while pending:
        folder, above = pending.pop()
        try:
            names = sorted(name for name in os.listdir(root / folder) if not name.startswith(OUR_PREFIX))
        except OSError as error:
            yield folder, LoadError(f"{printable(str(root / folder))}: cannot read: {error.strerror}")
            continue
        inner = []
        for relative in (folder / name for name in names if not selection.bars(folder / name)):
            path = root / relative
            if not isdir(path):
                if selection.admits(relative):
                    yield relative, _screen(path)
            elif realpath(path) in above:
                continue
            elif not is_saved_model(path):
                inner.append((relative, above | {realpath(path)}))
            else:
                messages = [relative / name for name in SAVED_MODEL_FILES if isfile(path / name)]
                if any(map(selection.admits, (relative, *messages))) and not selection.bars_message(messages[0]):
                    yield relative, None
        pending += reversed(inner)


def _screen(path: Path) -> Error | None:
    if not isfile(path):
        try:
            path.stat()
        except PermissionError as error:
            return LoadError(f"{printable(str(path))}: cannot read: {error.strerror}")
        except OSError:
            return NotAGraphError(f"{printable(str(path))}: this is a broken link")
        return NotAGraphError(f"{printable(str(path))}: this is not a regular file")
    try:
        peek(path)
    except Error as error:
        return error.reworded(f"{printable(str(path))}: {error}")
    return None
