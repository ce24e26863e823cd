"""Writing a SavedModel's folder whole or not at all, with the files that lie beside its message."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from os.path import realpath
from pathlib import Path

from graphxform import wire
from graphxform.errors import SaveError
from graphxform.formats.files import OUR_PREFIX, partial_path, write_atomically
from graphxform.formats.form import SAVED_MODEL_FILES

FINGERPRINT = "fingerprint.pb"
_USUAL_NAMES = frozenset(
    {
        "variables",
        "assets",
        "assets.extra",
        "debug",
        "keras_metadata.pb",
        "metadata.json",
        "tfhub_module.pb",
        FINGERPRINT,
    }
)


@dataclass(frozen=True)
class Beside:
    """The folder of a SavedModel's message. If only the message was named, it may hold anything else too."""

    folder: Path
    whole: bool

    def files(self, skip: Path) -> list[Path]:
        """What belongs to the model."""
        return list(side_files(self.folder, skip=skip, only=None if self.whole else _USUAL_NAMES))


def side_files(folder: Path, *, skip: Path | None = None, only: Collection[str] | None = None) -> Iterator[Path]:
    """All that a SavedModel's folder holds besides the message, relative to it, and each folder before its contents.

    Links are followed, but never back into a folder that the walk is inside, nor into `skip`.
    """
    barred = {realpath(skip)} if skip else set()
    pending = [(Path(), barred | {realpath(folder)})]
    while pending:
        relative, above = pending.pop()
        for name in sorted(os.listdir(folder / relative)):
            path = relative / name
            if name.startswith(OUR_PREFIX) or str(path) in SAVED_MODEL_FILES or (only and path.parts[0] not in only):
                continue
            if (folder / path).is_file():
                yield path
            elif (folder / path).is_dir() and (real := realpath(folder / path)) not in above:
                yield path
                pending.append((path, above | {real}))
            elif not (folder / path).exists():
                raise FileNotFoundError(0, f"{str(path)!r} in the source is a broken link")


def write_saved_model_folder(
    target: Path, name: str, message: Iterable[wire.Buffer], source: Beside | None, *, changed: bool
) -> None:
    """Write the message under `name`, and carry over the source's other files. A stale fingerprint is dropped.

    Files that the target already has, and that the model does not, stay.
    """
    if target.exists() and not target.is_dir():
        raise SaveError("a SavedModel is a folder, and this is a file")
    target = Path(realpath(target))
    if source and target.exists() and target.samefile(source.folder):
        _replace_message(target, name, message, changed=changed)
        return
    copies = {path: source.folder / path for path in source.files(skip=target)} if source else {}
    if changed:
        copies.pop(Path(FINGERPRINT), None)
    target.parent.mkdir(parents=True, exist_ok=True)
    stage = partial_path(target if target.exists() else target.parent)
    stage.mkdir()
    try:
        with (stage / name).open("wb") as stream:
            stream.writelines(message)
        for path, original in copies.items():
            _copy(original, stage / path)
        if stage.parent == target:
            _move_in(stage, target, list(copies), name)
        else:
            stage.rename(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir()
    else:
        shutil.copyfile(source, target)


def _replace_message(folder: Path, name: str, message: Iterable[wire.Buffer], *, changed: bool) -> None:
    write_atomically(folder / name, message)
    if name != SAVED_MODEL_FILES[0]:  # which TensorFlow would read instead
        (folder / SAVED_MODEL_FILES[0]).unlink(missing_ok=True)
    if changed:
        (folder / FINGERPRINT).unlink(missing_ok=True)


def _move_in(stage: Path, target: Path, files: list[Path], name: str) -> None:
    """Replace a model in an existing folder. Its message goes first and comes last, so no mixture ever loads."""
    for old in (*SAVED_MODEL_FILES, FINGERPRINT):
        (target / old).unlink(missing_ok=True)
    for path in (*files, Path(name)):
        if (stage / path).is_dir():
            (target / path).mkdir(exist_ok=True)
        else:
            (stage / path).replace(target / path)
