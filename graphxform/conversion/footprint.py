"""The files that a conversion reads and writes, so that none of the first is among the second."""

from contextlib import suppress
from pathlib import Path

from graphxform.formats.folders import (
    checkpoint_beside,
    files_around_checkpoint,
    files_of_model,
    model_folder,
)
from graphxform.formats.form import SAVED_MODEL_FILES


def model_files(model: Path, checkpoint: str | None = None) -> list[Path]:
    """The files of a model, and of a checkpoint that it is frozen with. What cannot be listed fails when it is read."""
    files = files_of_model(model)
    if checkpoint:
        from graphxform.formats.checkpoint import find_prefix  # which needs numpy

        with suppress(OSError, ValueError):
            files += files_around_checkpoint(find_prefix(Path(checkpoint)))
    return files


def outputs_of(model: Path, target: Path, *, as_folder: bool) -> list[Path]:
    """The files that are written when a model keeps its side files."""
    if not as_folder:
        return [target, *(target.with_name(file.name) for file in checkpoint_beside(model))]
    folder, out = model_folder(model), target.parent if target.name in SAVED_MODEL_FILES else target
    copied = [str(file.relative_to(folder)) for file in model_files(model)] if folder else []
    return [out, *(out / name for name in (*SAVED_MODEL_FILES, *copied))]
