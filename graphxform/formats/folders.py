"""The files that belong to a model besides its message, and writing a SavedModel's folder with them."""

import os
import stat
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os.path import isdir, isfile, realpath
from pathlib import Path

from graphxform import wire
from graphxform.errors import LoadError, SaveError, printable
from graphxform.formats.form import SAVED_MODEL_FILES
from graphxform.formats.warm_up import SET_ASIDE, WARM_UP
from graphxform.gate.delivery import Delivery, Staged
from graphxform.gate.inputs import Role, read_input
from graphxform.gate.paths import OUR_PREFIX, identity
from graphxform.gate.transaction import Transaction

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
_VARIABLES = Path("variables")
_KERAS_OBJECTS = "keras_metadata.pb"
_MAX_VISITS = 8  # of one folder, through links


class Weights:
    """The files of a checkpoint as they are now. Unlike a job's inputs, they may be touched or written again alike."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._stamps = {file: _checkpoint_stamp(file) for file in files}

    def verify(self) -> None:
        """Raise if one has other contents, or is gone."""
        for file, stamp in self._stamps.items():
            if _checkpoint_stamp(file) != stamp:
                raise SaveError(f"{printable(str(file))} has changed since the model was read; read it again")


@dataclass(frozen=True)
class Beside:
    """The folder of a SavedModel's message. If only the message was named, it may hold anything else too."""

    folder: Path
    whole: bool
    name: str = SAVED_MODEL_FILES[0]  # of the message
    weights: Weights = field(default_factory=Weights, compare=False)  # as they were when the message was read

    @classmethod
    def of(cls, message: Path, *, whole: bool) -> "Beside":
        """What lies beside a message now."""
        folder = message.parent.absolute()
        weights = Weights(checkpoint_files(folder / "variables" / "variables"))
        return cls(folder, whole, message.name, weights)

    def files(self, skip: Path | None = None) -> list[Path]:
        """What belongs to the model."""
        try:
            return list(side_files(self.folder, skip=skip, only=None if self.whole else _USUAL_NAMES))
        except OSError as error:
            raise LoadError(printable(f"{error.filename or self.folder}: cannot read: {error.strerror}")) from None

    def links_out(self) -> list[str]:
        """The links among those that lead out of the folder."""
        real, links = realpath(self.folder), (path for path in self.files() if (self.folder / path).is_symlink())
        return [path.as_posix() for path in links if not (self.folder / path).resolve().is_relative_to(real)]


@dataclass(frozen=True)
class Made:
    """The files of a SavedModel that freezing or packing has made. It has no objects, and only this checkpoint."""

    files: Mapping[Path, Path | bytes] = field(default_factory=dict)  # within its folder: a file to copy, or content
    checkpoint: Path | None = None  # a prefix that holds the same tensors, for as long as it is not written


def side_files(
    folder: Path, *, skip: Path | None = None, only: Collection[str] | None = None, skips_broken_links: bool = False
) -> Iterator[Path]:
    """All that a SavedModel's folder holds besides the message, relative to it, and each folder before its contents.

    Links are followed, but never to a folder above the walk, nor into `skip`.
    """
    real_folder = Path(realpath(folder))
    barred = {realpath(skip)} if skip else set()
    pending = [(Path(), barred | set(map(str, (real_folder, *real_folder.parents))))]
    visits: Counter[str] = Counter()
    while pending:
        relative, above = pending.pop()
        for name in sorted(os.listdir(folder / relative)):
            path = relative / name
            if name.startswith(OUR_PREFIX) or str(path) in SAVED_MODEL_FILES or (only and path.parts[0] not in only):
                continue
            try:
                mode = (folder / path).stat().st_mode
            except FileNotFoundError:
                if skips_broken_links:
                    continue
                raise FileNotFoundError(0, f"{str(path)!r} in the source is a broken link") from None
            if stat.S_ISREG(mode):
                yield path
            elif stat.S_ISDIR(mode) and (real := realpath(folder / path)) not in above:
                visits[real] += 1
                if visits[real] > _MAX_VISITS:
                    raise OSError(0, f"links in the source lead to {str(path)!r} in more than {_MAX_VISITS} ways")
                yield path
                pending.append((path, above | {real}))


def model_folder(model: Path) -> Path | None:
    """The folder of a SavedModel that is named by it or by its message."""
    if isdir(model):
        return model
    return model.parent if model.name in SAVED_MODEL_FILES else None


def files_of_model(model: Path) -> list[Path]:
    """A model's message, with its checkpoint and its assets, as far as they can be listed."""
    files = [model]
    with suppress(OSError):
        if folder := model_folder(model):
            files += [folder / name for name in SAVED_MODEL_FILES]
            for path in side_files(folder, only=_USUAL_NAMES, skips_broken_links=True):
                files.append(folder / path)
        else:
            files += checkpoint_beside(model)
    return [file for file in files if isfile(file)]


def files_around_checkpoint(prefix: Path) -> list[Path]:
    """A checkpoint's files, with the graph and the list of checkpoints that were saved with it."""
    files = [*checkpoint_files(prefix), Path(f"{prefix}.meta"), prefix.with_name("checkpoint")]
    if prefix.parent.name == "variables":
        files += files_of_model(prefix.parent.parent)
    return [file for file in files if isfile(file)]


def checkpoint_files(prefix: Path) -> list[Path]:
    """The shards and the index of the checkpoint under a prefix, if there is one."""
    if not isfile(index := f"{prefix}.index"):
        return []
    shards = (name for name in os.listdir(prefix.parent) if name.startswith(f"{prefix.name}.data-"))
    return [*(prefix.with_name(name) for name in sorted(shards)), Path(index)]


def checkpoint_beside(meta: Path) -> list[Path]:
    """The files of the checkpoint that a Saver writes beside `PREFIX.meta`."""
    return checkpoint_files(meta.with_suffix("")) if meta.suffix == ".meta" else []


def _checkpoint_stamp(file: Path) -> object:
    """The index has a checksum of each tensor, so the shards need not be read."""
    try:
        return zlib.crc32(read_input(file, Role.NAMED)) if file.suffix == ".index" else file.stat().st_size
    except OSError:
        return None


def write_saved_model_folder(
    target: Path,
    name: str,
    message: Iterable[wire.Buffer],
    source: Beside | None,
    made: Made | None,
    delivery: Delivery,
    *,
    changed: bool,
    warm_up: bool,
) -> None:
    """Write the message under `name`, and carry over the source's other files. A stale fingerprint is dropped.

    Files that the target already has, and that the model does not, stay, except for those that `made` supersedes.
    Without `warm_up`, the folder is left with no warm-up requests for Serving to replay.
    """
    target = Path(realpath(target))
    if target.exists() and not target.is_dir():
        raise SaveError("a SavedModel is a folder, and this is a file")
    stale, changed = [*SAVED_MODEL_FILES, FINGERPRINT], changed or made is not None
    copies: dict[Path, Path | bytes | None]
    if source is None:
        copies = {_VARIABLES: None}  # which some servers look for, even if it is empty
    elif identity(target) == identity(source.folder):
        copies, stale = {}, _stale_in_place(source, name, changed=changed)
    else:
        copies = {path: source.folder / path for path in source.files(skip=target)}
    if changed:
        copies.pop(Path(FINGERPRINT), None)
    if source and not warm_up:
        stale.append(WARM_UP.as_posix())
        copies.pop(WARM_UP, None)
        if identity(target) == identity(source.folder) and isfile(target / WARM_UP):  # which may be the only copy
            copies |= {WARM_UP.parent: None, SET_ASIDE: target / WARM_UP}
    if made:
        copies = _with_made(copies, made)
        stale += [
            _KERAS_OBJECTS,
            *(f"variables/{old.name}" for old in checkpoint_files(target / "variables/variables")),
        ]
    stale = [old for old in stale if Path(old) not in copies]

    def before_commit(staged: Staged) -> None:
        if source and not made:
            source.weights.verify()
        delivery.before_commit(staged)

    is_source = delivery.replaces_source and any(
        item.path.name in SAVED_MODEL_FILES and identity(item.path.parent) == identity(target)
        for item in delivery.inputs
    )
    delivery = replace(delivery, source=target if is_source else None)
    Transaction(target, name, message, copies, stale, replace(delivery, before_commit=before_commit)).commit()


def _with_made(copies: Mapping[Path, Path | bytes | None], made: Made) -> dict[Path, Path | bytes | None]:
    kept = {path: file for path, file in copies.items() if path.parts[0] not in (_VARIABLES.name, _KERAS_OBJECTS)}
    folders = [folder for path in made.files for folder in reversed(path.parents[:-1])]
    return {**dict.fromkeys([_VARIABLES, *folders]), **kept, **made.files}


def _stale_in_place(source: Beside, name: str, *, changed: bool) -> list[str]:
    """What must go when a model's message is rewritten in its own folder."""
    binary, text = SAVED_MODEL_FILES
    if source.name == name == text and isfile(source.folder / binary):
        return []  # another message, and the fingerprint is that one's
    stale = [binary] if name == text else []  # which TensorFlow would read instead
    return [*stale, FINGERPRINT] if changed else stale
