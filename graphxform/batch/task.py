"""Converting one model: what a worker does."""

import gc
import os
from dataclasses import dataclass
from pathlib import Path

from graphxform import api
from graphxform.batch.discovery import checkpoint_files, is_bystander
from graphxform.batch.job import Job, Outcome, Status
from graphxform.batch.state import Record, digest
from graphxform.errors import Error, LoadError, SaveError, printable
from graphxform.formats.files import copy_atomically
from graphxform.formats.form import SAVED_MODEL_FILES
from graphxform.formats.source import source_of
from graphxform.pipeline.report import Report

_COLLECT_ABOVE_BYTES = 1 << 20


@dataclass(frozen=True)
class Task:
    """One model, and where it goes. Relative paths start at `folder`, whatever process runs this."""

    source: Path
    target: Path
    job: Job
    folder: Path
    mirror: bool = False  # keep the source's form, whatever the target's name
    tracked: bool = False  # in a tree: give a record, and carry over a MetaGraph's checkpoint
    earlier: Record | None = None  # what an earlier batch recorded, if this one resumes it
    dry_run: bool = False

    @property
    def size(self) -> int:
        """The bytes of the model's message."""
        source = self.folder / self.source
        return sum(os.path.getsize(p) for p in (source, *(source / n for n in SAVED_MODEL_FILES)) if os.path.isfile(p))

    def failure(self, error: BaseException) -> Outcome:
        """The outcome of an error. One that is not ours does not name the model yet."""
        if not isinstance(error, Error):
            error = Error(f"{printable(str(self.source))}: {type(error).__name__}: {error}")
        status: Status = "skipped" if self.tracked and is_bystander(self.source, error) else "failed"
        return Outcome(self.source, self.target, status, error=error.with_traceback(None))


def run_task(task: Task) -> tuple[Outcome, Record | None]:
    """Convert a model, unless it is up to date. Nothing that goes wrong with it is raised."""
    here = os.getcwd() == str(task.folder)  # then errors can show the paths as the user gave them
    source, target = (path if here else task.folder / path for path in (task.source, task.target))
    try:
        before = digest(source) if task.tracked else ""
        if _is_up_to_date(task, before, source, target):
            return Outcome(task.source, task.target, "up-to-date"), task.earlier
        report = _convert(task, source, target)
        record = Record(before, task.job.recipe, digest(target)) if before and not task.dry_run else None
        return Outcome(task.source, task.target, "converted", report), record
    except Exception as error:
        return task.failure(error), None
    finally:
        if task.tracked and task.size > _COLLECT_ABOVE_BYTES:
            gc.collect()  # a graph is full of cycles, and would otherwise outlive the loading of the next


def _is_up_to_date(task: Task, source_digest: str, source: Path, target: Path) -> bool:
    earlier = task.earlier
    if earlier is None or not source_digest or earlier.recipe != task.job.recipe:
        return False
    if source == target:
        return source_digest == earlier.output
    return source_digest == earlier.source and digest(target) == earlier.output


def _convert(task: Task, source: Path, target: Path) -> Report:
    module, report = task.job.run(source, every=True)
    form = source_of(module).form if task.mirror else None
    if task.tracked and not task.dry_run and source != target and not task.job.to:
        for file in checkpoint_files(source):  # first, so that no MetaGraph is ever without it
            try:
                copy_atomically(file, target.with_name(file.name))
            except OSError as error:
                kind = LoadError if error.filename == str(file) else SaveError
                raise kind(f"{printable(str(file))}: cannot copy: {error.strerror}") from None
    api.write(module, target, form, allow_invalid=task.job.allow_invalid, dry_run=task.dry_run)
    return report
