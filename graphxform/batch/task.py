"""Converting one model: what a worker does."""

import gc
import os
from dataclasses import dataclass, replace
from pathlib import Path

import graphxform
from graphxform import api
from graphxform.batch.applying import run_job
from graphxform.batch.discovery import checkpoint_beside, is_bystander
from graphxform.batch.footprint import model_files
from graphxform.batch.job import Job
from graphxform.batch.outcome import Outcome, Status
from graphxform.batch.state import Record, append_record, digest
from graphxform.errors import OUT_OF_MEMORY, Error, PassError, counted, listing, printable
from graphxform.formats.files import Delivery, Snapshot, Staged, openness
from graphxform.formats.form import SAVED_MODEL_FILES
from graphxform.formats.source import source_of
from graphxform.formats.target import warm_up_obstacle
from graphxform.formats.warm_up import SET_ASIDE, WARM_UP
from graphxform.ir.module import Module
from graphxform.pipeline.report import PassReport

_COLLECT_ABOVE_BYTES = 1 << 20
_LINKS_OUT = "copied through links that lead out of the model"
_NOT_THAT_FORMAT = "the output is still a TensorFlow {}, whatever its name; that format needs its own converter"
_OTHER_FORMATS = frozenset({".tflite", ".onnx", ".json"})


@dataclass(frozen=True)
class Task:
    """One model, and where it goes. Relative paths start at `folder`, whatever process runs this."""

    source: Path
    target: Path
    job: Job
    folder: Path
    mirror: bool = False  # keep the source's form, whatever the target's name
    tree: Path | None = None  # the root, if it is in one: then give a record, and carry over a MetaGraph's checkpoint
    earlier: Record | None = None  # what an earlier batch recorded, if this one resumes it
    dry_run: bool = False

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
        return Outcome(self.source, self.target, status, error=error.with_traceback(None))


def run_task(task: Task) -> tuple[Outcome, Record | None]:
    """Convert a model, unless it is up to date. Nothing that goes wrong with it is raised."""
    here = os.getcwd() == str(task.folder)  # then errors can show the paths as the user gave them
    source, target = (path if here else task.folder / path for path in (task.source, task.target))
    try:
        before = digest(source) if task.tree else ""
        if _is_up_to_date(task, before, source, target):
            return Outcome(task.source, task.target, "up-to-date"), task.earlier
        outcome = _convert(task, source, target, before)
        is_written = outcome.status == "converted" and not task.dry_run
        return outcome, Record(before, task.job.recipe, digest(target)) if before and is_written else None
    except Exception as error:
        return task.failure(error), None
    finally:
        if task.tree and task.size > _COLLECT_ABOVE_BYTES:
            gc.collect()  # a graph is full of cycles, and would otherwise outlive the loading of the next


def _is_up_to_date(task: Task, source_digest: str, source: Path, target: Path) -> bool:
    earlier = task.earlier
    if earlier is None or not source_digest:
        return False
    is_same_job = earlier.recipe == task.job.recipe
    if source == target:  # another version's recipe cannot be compared, and the original is gone
        return source_digest == earlier.output and (is_same_job or earlier.version != graphxform.__version__)
    return is_same_job and source_digest == earlier.source and digest(target) == earlier.output


def _convert(task: Task, source: Path, target: Path, source_digest: str) -> Outcome:
    job, in_place = task.job, source == target
    files = model_files(source, job.checkpoint)
    snapshot = Snapshot(files)
    module, report, comparison = run_job(job, source, every=True)
    if (unsupported := job.unsupported(report)) and not job.allow_unsupported:
        return replace(task.failure(_refusal(task, unsupported, report.passes[-1])), report=report)
    origin, within = source_of(module), task.source.relative_to(task.tree) if task.tree else Path()

    def before_commit(staged: Staged) -> None:
        snapshot.verify()
        if task.tree and in_place:  # the record comes first, or resuming after a kill would convert the result again
            record = Record(source_digest, job.recipe, digest(target, staged))
            append_record(task.folder / task.tree, within.as_posix(), record)

    folders = [task.folder / task.tree / folder for folder in within.parents] if task.tree else []
    frozen = [path for file in files if (job.to or job.freeze) and file != source for path in (file, file.parent)]
    delivery = Delivery(
        mode=openness([*folders, *frozen]),  # frozen weights are as private as their checkpoint
        companions=checkpoint_beside(source) if task.tree and not in_place and not job.to else (),
        replace_link=task.mirror,
        before_commit=before_commit,
    )
    form = origin.form if task.mirror else None
    api.write(module, target, form, allow_invalid=job.allow_invalid, dry_run=task.dry_run, delivery=delivery)
    notes: dict[str, list[str]] = {}
    if origin.beside and origin.saved_model and not in_place and (links := origin.beside.links_out()):
        notes[_LINKS_OUT] = links
    if reason := warm_up_obstacle(module):
        fate = f"renamed to {SET_ASIDE.name}" if in_place else "left out"
        notes[f"{reason}, so TensorFlow Serving might fail on the warm-up requests, which are {fate}"] = [
            WARM_UP.as_posix()
        ]
    if not task.mirror and target.suffix.lower() in _OTHER_FORMATS:
        notes[_NOT_THAT_FORMAT.format(origin.form.container.value)] = [target.name]
    report.passes += [PassReport("write", notes=notes)] if notes else ()
    command = _next_command(job.runtime, module, task.target, not unsupported) if job.runtime else None
    return Outcome(task.source, task.target, "converted", report, comparison=comparison, next_command=command)


def _refusal(task: Task, unsupported: dict[str, list[str]], last: PassReport) -> Error:
    from graphxform.targets.cuts import CUT

    (reason, nodes), others = next(iter(unsupported.items())), len(unsupported) - 1
    more = f" (and {counted(others, 'other reason')})" if others else ""
    cuts = [printable(note) for note in last.notes if task.tree and CUT in note]  # a tree's report names no model
    advice = "; ".join([*cuts, "--allow-unsupported writes it anyway"])
    return PassError(f"{printable(str(task.source))}: not written: {listing(nodes)}: {reason}{more}; {advice}")


def _next_command(runtime: str, module: Module, path: Path, is_legal: bool) -> str | None:
    from graphxform.targets.commands import next_command
    from graphxform.targets.registry import find_target

    return next_command(find_target(runtime), module, path, is_legal=is_legal)
