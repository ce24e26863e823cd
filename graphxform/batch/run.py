"""A batch: planning it, handing its models to an executor, and keeping the books."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from os.path import abspath, isdir, lexists, realpath
from pathlib import Path
from queue import SimpleQueue

from graphxform.api import StrPath
from graphxform.batch.discovery import Selection, discover, is_saved_model
from graphxform.batch.job import GRAPHDEF, SAVED_MODEL, Job, Outcome
from graphxform.batch.naming import output_name
from graphxform.batch.state import Record, State
from graphxform.batch.task import Task, run_task
from graphxform.errors import Error, LoadError, PipelineError, SaveError, listing, printable
from graphxform.formats.files import remove_partials
from graphxform.formats.form import SAVED_MODEL_FILES, saved_model_file
from graphxform.formats.target import names_a_graph_file
from graphxform.pipeline.interface import Names
from graphxform.pipeline.parser import Pipeline

_IN_FLIGHT = 256  # tasks handed to an executor at a time
_Result = tuple[Outcome, Record | None]


def convert(
    source: StrPath,
    target: StrPath | None = None,
    pipeline: Pipeline = "standard",
    *,
    inputs: Names = None,
    outputs: Names = None,
    keep: Names = None,
    tags: Names = None,
    op_defs: Sequence[StrPath] = (),
    allow_invalid: bool = False,
    to: str | None = None,
    signature: str | None = None,
    checkpoint: StrPath | None = None,
    restore_op: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    resume: bool = False,
    dry_run: bool = False,
    in_place: bool = False,
    executor: Executor | None = None,
    on_outcome: Callable[[Outcome], object] | None = None,
) -> list[Outcome]:
    """Convert a model, or mirror every model in a tree, as `graphxform convert` does.

    The models run on `executor`, or one after another in this process. One that fails costs only itself:
    its outcome has the error. `on_outcome` is told of each as it comes; the list is in the order of the paths.
    """
    names = {"inputs": inputs, "outputs": outputs, "keep": keep, "tags": tags}
    job = Job.of(pipeline, **names, op_defs=op_defs, allow_invalid=allow_invalid)
    job = job.with_container(to, signature, checkpoint, restore_op)
    selection = Selection(*([globs] if isinstance(globs, str) else globs for globs in (include, exclude)))
    batch = plan(source, target, job, selection, resume=resume, dry_run=dry_run, in_place=in_place)
    outcomes = []
    for outcome in batch.run(executor):
        outcomes.append(outcome)
        if on_outcome:
            on_outcome(outcome)
    return sorted(outcomes, key=lambda outcome: outcome.source)


@dataclass
class Batch:
    """The tasks to run, and the outcomes that are known without running anything. A tree has a `state`."""

    source: Path
    target: Path
    tasks: list[Task] = field(default_factory=list)
    settled: list[Outcome] = field(default_factory=list)
    state: State | None = None
    dry_run: bool = False

    def run(self, executor: Executor | None) -> Generator[Outcome, None, None]:
        """Give each outcome as it comes."""
        yield from self.settled
        state = None if self.dry_run else self.state
        try:
            for outcome, record in _execute(self.tasks, executor) if executor else map(run_task, self.tasks):
                if state and record and outcome.status == "converted":
                    state.add(outcome.source.relative_to(self.source).as_posix(), record)
                yield outcome
        finally:
            if state:  # also of what an earlier batch, or a worker of this one, left when it was killed
                remove_partials({self.target, *(path for t in self.tasks for path in (t.target, t.target.parent))})
                state.tidy()


def plan(
    source: StrPath,
    target: StrPath | None,
    job: Job,
    selection: Selection,
    *,
    resume: bool,
    dry_run: bool,
    in_place: bool,
) -> Batch:
    """Find the models and decide where each goes. Nothing is written."""
    if target is None and not in_place:
        raise SaveError("give a target, or ask to convert in place")
    root, out = Path(source), Path(source if target is None else target)
    if in_place and not _is_same(root, out):
        raise SaveError(f"{printable(str(out))}: to convert in place, leave out the target")
    if in_place and (job.to or job.checkpoint is not None):
        raise PipelineError("a model cannot be frozen or packed in place; give a target")
    has_slash = str(target).endswith(("/", os.sep))
    is_for_folder = has_slash or isdir(out)
    if isdir(root) and not _is_one_model(root, out) and names_a_graph_file(out) and not is_for_folder:
        root = _only_model(root, out, selection)
    batch = Batch(root, root if in_place else out, dry_run=dry_run)
    if isdir(root) and not _is_one_model(root, out):
        _plan_tree(batch, job, selection, resume=resume, in_place=in_place)
    else:
        _plan_model(batch, job, into_folder=has_slash, in_place=in_place)
    return batch


def _is_one_model(folder: Path, target: Path) -> bool:
    """A bare graph named saved_model.pb is the model that is meant, if the target is one file."""
    return is_saved_model(folder) or (target.suffix in (".pb", ".pbtxt") and saved_model_file(folder) is not None)


def _only_model(tree: Path, target: Path, selection: Selection) -> Path:
    """What a tree stands for when the target is one file, as a served model's folder does for its one version."""
    models = [path for path, error in discover(tree, target, selection) if not error]
    if len(models) > 1:
        choices = listing([path.as_posix() for path in models])
        raise SaveError(f"{printable(str(tree))}: this holds several models, so the target must be a folder: {choices}")
    return tree / models[0] if models else tree


def _plan_model(batch: Batch, job: Job, *, into_folder: bool, in_place: bool) -> None:
    source, target = batch.source, batch.target
    is_folder = isdir(source) or (source.name in SAVED_MODEL_FILES and is_saved_model(source.parent))
    if not job.to and not in_place and (job.checkpoint is not None or (is_folder and names_a_graph_file(target))):
        job = replace(job, to=GRAPHDEF)
    gives_file = job.to == GRAPHDEF or not (is_folder or job.to)
    into_folder = (into_folder or isdir(target)) and gives_file
    if into_folder:
        model = source.parent if is_folder and not isdir(source) else source
        target /= output_name(Path(abspath(model)), job)
    task = Task(source, target, job, Path.cwd(), mirror=into_folder or in_place, dry_run=batch.dry_run)
    ends = [path.parent if is_folder and path.name in SAVED_MODEL_FILES else path for path in (source, target)]
    is_inside = isdir(source) and _is_same(source / target.name, target) and not names_a_graph_file(target)
    is_message = job.to == SAVED_MODEL and source.name in SAVED_MODEL_FILES and _is_same(source.parent, target)
    if not in_place and (_is_same(*ends) or is_inside or is_message):
        batch.settled.append(task.failure(_would_replace(target)))
    else:
        batch.tasks.append(task)


def _plan_tree(batch: Batch, job: Job, selection: Selection, *, resume: bool, in_place: bool) -> None:
    root, out = batch.source, batch.target
    if lexists(out) and not isdir(out):
        raise SaveError(f"{printable(str(out))}: the source is a tree of models, so the target must be a folder")
    if not in_place and _is_same(root, out):
        raise _would_replace(out)
    if job.checkpoint is not None:
        raise PipelineError("a checkpoint belongs to one model; in a tree, each is frozen with the one beside it")
    state = batch.state = State(out)
    found = list(discover(root, out, selection))
    # With no selection: a file that is left out must not be overwritten either.
    everything = found if selection == Selection() else discover(root, out, Selection())
    inputs = {realpath(root / relative) for relative, _ in everything}
    claimed: dict[str, Path] = {}
    for relative, error in found:
        earlier = state.records.get(relative.as_posix()) if resume else None
        name = relative.name if error else output_name(root / relative, job)
        task = Task(root / relative, out / relative.parent / name, job, Path.cwd(), True, True, earlier, batch.dry_run)
        real = Path(realpath(task.target))
        if not error and not in_place and not inputs.isdisjoint(map(str, (real, *real.parents))):
            error = _would_replace(task.target)
        if not error and name != relative.name:
            rival = claimed.get(str(real), task.source.with_name(name))
            error = _would_collide(task, rival) if lexists(rival) else None
        if error:
            batch.settled.append(task.failure(error))
        elif str(real) not in claimed:  # two links may lead to one model, which is converted in place once
            claimed[str(real)] = task.source
            batch.tasks.append(task)
    if not batch.tasks and all(outcome.status == "skipped" for outcome in batch.settled):
        selected = "" if selection == Selection() else " that the globs select"
        raise LoadError(f"{printable(str(root))}: there is no graph in this folder{selected}")


def _execute(tasks: Iterable[Task], executor: Executor) -> Iterator[_Result]:
    running: dict[Future[_Result], Task] = {}
    done: SimpleQueue[Future[_Result]] = SimpleQueue()  # `wait` would lock every running future for each result

    def next_result() -> _Result:
        task = running.pop(future := done.get())
        error = Error(f"{printable(str(task.source))}: cancelled") if future.cancelled() else future.exception()
        return (task.failure(error), None) if error else future.result()

    try:
        for task in tasks:
            try:
                future = executor.submit(run_task, task)
            except RuntimeError as error:  # a broken executor
                yield task.failure(error), None
                continue
            running[future] = task
            future.add_done_callback(done.put)
            while len(running) >= _IN_FLIGHT or not done.empty():
                yield next_result()
        while running:
            yield next_result()
    finally:
        for future in running:
            future.cancel()


def _would_replace(target: Path) -> SaveError:
    return SaveError(f"{printable(str(target))}: this is an input, which is never overwritten without --in-place")


def _would_collide(task: Task, rival: Path) -> SaveError:
    return SaveError(printable(f"{task.source}: its output, {task.target}, would also be that of {rival}; rename one"))


def _is_same(source: Path, target: Path) -> bool:
    try:
        return target.samefile(source)
    except OSError:  # one is missing or out of reach, and reading or writing it will say so
        return source == target
