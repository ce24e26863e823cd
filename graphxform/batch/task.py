"""What a worker does: converting one model of a batch, unless it is up to date."""

import gc
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import graphxform
from graphxform.batch.state import Record, append_record, digest
from graphxform.conversion.convert import Placement, convert_model
from graphxform.conversion.discovery import is_bystander
from graphxform.conversion.options import ConvertOptions
from graphxform.conversion.outcome import Outcome, Status
from graphxform.errors import OUT_OF_MEMORY, Error, printable
from graphxform.formats.form import SAVED_MODEL_FILES
from graphxform.gate.delivery import Staged
from graphxform.gate.inputs import Input, separate_job

_COLLECT_ABOVE_BYTES = 1 << 20


class Task(NamedTuple):
    """One model, and where it goes. Relative paths start at `folder`, whatever process runs this."""

    source: Path
    destination: Path
    options: ConvertOptions
    folder: Path
    mirror: bool = False  # keep the source's form, whatever the target's name
    tree: Path | None = None  # the root, if it is in one: then give a record, and carry over a MetaGraph's checkpoint
    earlier: Record | None = None  # what an earlier batch recorded, if this one resumes it
    dry_run: bool = False
    inputs: tuple[Input, ...] = ()  # what the batch has read for all its models, such as plugins

    @property
    def size(self) -> int:
        """The bytes of the model's message."""
        source = self.folder / self.source
        return sum(os.path.getsize(p) for p in (source, *(source / n for n in SAVED_MODEL_FILES)) if os.path.isfile(p))

    def failure(self, error: BaseException) -> Outcome:
        """The outcome of an error. One that is not ours does not name the model yet."""
        if isinstance(error, MemoryError):
            error = Error(f"{printable(str(self.source))}: {OUT_OF_MEMORY}")
        elif not isinstance(error, Error):
            error = Error(f"{printable(str(self.source))}: {type(error).__name__}: {error}")
        status: Status = "skipped" if self.tree and is_bystander(self.source, error) else "failed"
        return Outcome(self.source, self.destination, status, error=error.with_traceback(None))


def run_task(task: Task) -> tuple[Outcome, Record | None]:
    """Convert a model, unless it is up to date. Nothing that goes wrong with it is raised."""
    here = os.getcwd() == str(task.folder)  # then errors can show the paths as the user gave them
    source, destination = (path if here else task.folder / path for path in (task.source, task.destination))
    try:
        before = digest(source) if task.tree else ""
        if _is_up_to_date(task, before, source, destination):
            return Outcome(task.source, task.destination, "up-to-date"), task.earlier
        outcome = _convert(task, source, destination, before)
        is_written = outcome.status == "converted" and not task.dry_run
        return outcome, Record(before, task.options.digest, digest(destination)) if before and is_written else None
    except Exception as error:
        return task.failure(error), None
    finally:
        if task.tree and task.size > _COLLECT_ABOVE_BYTES:
            gc.collect()  # a graph is full of cycles, and would otherwise outlive the loading of the next


def _is_up_to_date(task: Task, source_digest: str, source: Path, destination: Path) -> bool:
    earlier = task.earlier
    if earlier is None or not source_digest:
        return False
    is_same_recipe = earlier.recipe == task.options.digest
    if source == destination:  # another version's recipe cannot be compared, and the original is gone
        return source_digest == earlier.output and (is_same_recipe or earlier.version != graphxform.__version__)
    return is_same_recipe and source_digest == earlier.source and digest(destination) == earlier.output


def _convert(task: Task, source: Path, destination: Path, source_digest: str) -> Outcome:
    root, within = task.folder / (task.tree or ""), task.source.relative_to(task.tree) if task.tree else Path()

    def record_first(staged: Staged) -> None:
        """Otherwise resuming after a kill would convert the result again."""
        if task.tree and source == destination:
            record = Record(source_digest, task.options.digest, digest(source, staged))
            append_record(root, within.as_posix(), record, ())

    placement = Placement(task.mirror, bool(task.tree), task.dry_run, record_first)
    with separate_job(task.inputs):
        outcome = convert_model(source, destination, task.options, placement)
    return replace(outcome, source=task.source, target=task.destination)
