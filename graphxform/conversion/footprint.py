"""The files that a conversion reads and writes, so that none of the first is among the second."""

from collections.abc import Iterable
from contextlib import suppress
from os.path import isdir, isfile, realpath
from pathlib import Path

from graphxform.formats.files import identity
from graphxform.formats.folders import Beside, checkpoint_beside, checkpoint_files
from graphxform.formats.form import SAVED_MODEL_FILES


def model_folder(model: Path) -> Path | None:
    """The folder of a SavedModel that is named by it or by its message."""
    return model if isdir(model) else model.parent if model.name in SAVED_MODEL_FILES else None


def model_files(model: Path, checkpoint: str | None = None) -> list[Path]:
    """The files of a model, and of a checkpoint that it is frozen with. What cannot be listed fails when it is read."""
    files = [model]
    with suppress(OSError):
        if folder := model_folder(model):
            files += [folder / name for name in SAVED_MODEL_FILES]
            files += [folder / path for path in Beside(folder, whole=False).files()]
        else:
            files += checkpoint_beside(model)
    if checkpoint:
        from graphxform.formats.checkpoint import find_prefix  # which needs numpy

        with suppress(OSError, ValueError):
            prefix = find_prefix(Path(checkpoint))
            files += [*checkpoint_files(prefix), Path(f"{prefix}.meta"), prefix.with_name("checkpoint")]
            if prefix.parent.name == "variables":
                files += model_files(prefix.parent.parent)
    return [file for file in files if isfile(file)]


def outputs_of(model: Path, target: Path, *, as_folder: bool) -> list[Path]:
    """The files that are written when a model keeps its side files."""
    if not as_folder:
        return [target, *(target.with_name(file.name) for file in checkpoint_beside(model))]
    folder, out = model_folder(model), target.parent if target.name in SAVED_MODEL_FILES else target
    copied = [str(file.relative_to(folder)) for file in model_files(model)] if folder else []
    return [out, *(out / name for name in (*SAVED_MODEL_FILES, *copied))]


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
