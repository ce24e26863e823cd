"""Planning a batch: finding its models, and deciding where each goes."""

from __future__ import annotations

import os
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from os.path import abspath, isdir, isfile, lexists, realpath
from pathlib import Path
from typing import TYPE_CHECKING

from graphxform.api import StrPath
from graphxform.batch.executing import execute
from graphxform.batch.state import STATE_FILE, State
from graphxform.batch.task import Task
from graphxform.conversion.discovery import Selection, discover, is_bystander, is_saved_model
from graphxform.conversion.footprint import model_files, outputs_of
from graphxform.conversion.naming import options_for, output_name
from graphxform.conversion.options import ConvertOptions
from graphxform.conversion.outcome import Outcome
from graphxform.conversion.writers import GRAPHDEF, writer_for
from graphxform.errors import Error, LoadError, PipelineError, SaveError, listing, printable
from graphxform.formats.archives import Unpacked, unpack
from graphxform.formats.form import SAVED_MODEL_FILES, saved_model_file
from graphxform.formats.output import names_a_graph_file
from graphxform.gate.files import insist, remove_partials
from graphxform.gate.inputs import Input, Role, current_job, note, recording
from graphxform.gate.paths import Files, identity, is_stream, location
from graphxform.gate.transaction import remove_leftovers

if TYPE_CHECKING:
    from concurrent.futures import Executor

_REPORT_START = b'{"source": '


@dataclass
class Batch:
    """The tasks to run, and the outcomes that are known without running anything. A tree has a `state`."""

    source: Path
    destination: Path
    tasks: list[Task] = field(default_factory=list)
    settled: list[Outcome] = field(default_factory=list)
    state: State | None = None
    dry_run: bool = False
    models: list[Path] = field(default_factory=list)  # all that the source holds, selected or not
    idle_globs: list[str] = field(default_factory=list)
    unpacked: Unpacked | None = None  # if the source is an archive

    def run(self, executor: Executor | None) -> Generator[Outcome, None, None]:
        """Give each outcome as it comes."""
        yield from map(self._shown, self.settled)
        state = None if self.dry_run else self.state
        try:
            for outcome, record in execute(self.tasks, executor):
                if state and record and outcome.status == "converted":
                    state.add(outcome.source.relative_to(self.source).as_posix(), record)
                yield self._shown(outcome)
        finally:
            insist(self.tidy)

    def sources(self) -> list[Input]:
        """What a log of the whole batch is made from."""
        with recording() as record:
            for task in self.tasks:
                for file in model_files(task.source, task.options.checkpoint):
                    note(file)
        return [*current_job().inputs, *record.inputs]

    def name_of(self, outcome: Outcome) -> str:
        """A model's path within the tree."""
        return str(outcome.source.relative_to(self.unpacked.archive if self.unpacked else self.source))

    def _shown(self, outcome: Outcome) -> Outcome:
        if self.unpacked is None:
            return outcome
        error = outcome.error and outcome.error.reworded(self.unpacked.shown(str(outcome.error)))
        return replace(outcome, source=Path(self.unpacked.shown(str(outcome.source))), error=error)

    def tidy(self) -> None:
        """Put the state file in order, and clear what killed workers or earlier runs left."""
        if self.dry_run:
            return
        remove_partials([self.destination / STATE_FILE, *(task.destination for task in self.tasks)])
        if self.state:
            remove_leftovers(
                {self.destination, *(path for t in self.tasks for path in (t.destination, t.destination.parent))}
            )
            self.state.tidy()

    def refuse_as_report(self, report: Path, options: ConvertOptions) -> None:
        """Raise if a report there would take the place of an input or an output."""
        inputs = Files(
            [*_read_so_far(), *(file for model in self.models for file in model_files(model, options.checkpoint))]
        )
        is_in_source = isdir(self.source) and Path(realpath(report)).is_relative_to(realpath(self.source))
        may_be_read = is_in_source or options.gives_folder  # packing copies whatever file a table is filled from
        if report in inputs or (may_be_read and report.is_file() and _holds_other_than_a_report(report)):
            raise SaveError(f"{printable(str(report))}: this is an input, which the report would overwrite")
        written = [
            self.destination,
            self.destination / STATE_FILE,
            *(file for task in self.tasks for file in _written_by(task)),
        ]
        if report in Files(written) and not is_stream(report):
            raise SaveError(f"{printable(str(report))}: this is an output, so the report needs another name")


def plan(
    source: StrPath,
    destination: StrPath | None,
    options: ConvertOptions,
    selection: Selection,
    *,
    resume: bool,
    dry_run: bool,
    in_place: bool,
) -> Batch:
    """Find the models and decide where each goes. Nothing is written."""
    if destination is None and not in_place:
        raise SaveError("give a destination, or ask to convert in place")
    root, out = Path(source), Path(source if destination is None else destination)
    if in_place and not _is_same(root, out):
        raise SaveError(f"{printable(str(out))}: to convert in place, leave out the destination")
    if in_place and is_stream(root):
        raise PipelineError(f"{printable(str(root))}: only a regular file or a folder can be converted in place")
    if in_place and (options.writer or options.freeze or options.checkpoint is not None):
        raise PipelineError("a model cannot be frozen or packed in place; give a destination")
    try:
        unpacked = unpack(root)
    except Error as error:
        return Batch(
            root, out, settled=[Task(root, out, options, Path.cwd()).failure(_about(root, error))], models=[root]
        )
    settings = {"has_slash": str(destination).endswith(("/", os.sep)), "resume": resume, "dry_run": dry_run}
    if unpacked is None:
        return _plan(root, out, options, selection, in_place=in_place, **settings)
    if _is_same(root, out):
        raise SaveError(f"{printable(str(root))}: an archive is never overwritten; give another destination")
    try:
        batch = _plan(unpacked.root, out, options, selection, in_place=False, **settings)
    except Error as error:
        raise error.reworded(unpacked.shown(str(error))) from None
    return replace(batch, models=[root], unpacked=unpacked)


def _about(path: Path, error: Error) -> Error:
    return error.reworded(f"{printable(str(path))}: {error}")


def _plan(
    root: Path,
    out: Path,
    options: ConvertOptions,
    selection: Selection,
    *,
    has_slash: bool,
    resume: bool,
    dry_run: bool,
    in_place: bool,
) -> Batch:
    is_for_folder = has_slash or isdir(out)
    is_for_file = names_a_graph_file(out) or writer_for(out)
    if isdir(root) and not _is_one_model(root, out) and is_for_file and not is_for_folder:
        root = _only_model(root, out, selection.within(root))
    batch = Batch(root, root if in_place else out, dry_run=dry_run)
    if isdir(root) and not _is_one_model(root, out):
        _plan_tree(batch, options, selection, resume=resume, in_place=in_place)
    else:
        _plan_model(batch, options, into_folder=has_slash, in_place=in_place)
    # Each model is a job of its own. The user's name for the source is no input of those: it may be replaced in place.
    shared = tuple(
        item for item in current_job().inputs if item.role is not Role.NAMED or not _is_same(item.path, root)
    )
    batch.tasks = [task._replace(inputs=shared) for task in batch.tasks]
    if batch.state and not in_place:
        batch.state.inputs = batch.sources()
    return batch


def _is_one_model(folder: Path, destination: Path) -> bool:
    """A bare graph named saved_model.pb is the model that is meant, if the destination is one file."""
    return is_saved_model(folder) or (destination.suffix in (".pb", ".pbtxt") and saved_model_file(folder) is not None)


def _only_model(tree: Path, destination: Path, selection: Selection) -> Path:
    """What a tree stands for when the destination is one file, as a served model's folder does for its one version."""
    models = [path for path, error in discover(tree, destination, selection) if not error]
    if len(models) > 1:
        choices = listing([path.as_posix() for path in models])
        raise SaveError(
            f"{printable(str(tree))}: this holds several models, so the destination must be a folder: {choices}"
        )
    return tree / models[0] if models else tree


def _plan_model(batch: Batch, options: ConvertOptions, *, into_folder: bool, in_place: bool) -> None:
    source, destination = batch.source, batch.destination
    is_folder = _is_folder(source)
    options = options_for(source, options)
    has_checkpoint = options.checkpoint is not None and not options.freeze
    if not options.writer and not in_place and (has_checkpoint or (is_folder and names_a_graph_file(destination))):
        options = replace(options, writer=GRAPHDEF)
    gives_file = options.gives_graph or not (is_folder or options.writer)
    into_folder = (into_folder or isdir(destination)) and gives_file
    if into_folder:
        model = source.parent if is_folder and not isdir(source) else source
        destination /= output_name(Path(abspath(model)), options)
    task = Task(source, destination, options, Path.cwd(), mirror=into_folder or in_place, dry_run=batch.dry_run)
    batch.models.append(source)
    ends = [path.parent if is_folder and path.name in SAVED_MODEL_FILES else path for path in (source, destination)]
    is_inside = is_folder and _is_same(ends[0] / destination.name, destination) and not names_a_graph_file(destination)
    if not isdir(source):  # the folder of a message that is named may hold anything else
        is_inside &= any(file.is_relative_to(ends[0] / destination.name) for file in model_files(source))
    is_message = options.gives_folder and source.name in SAVED_MODEL_FILES and _is_same(source.parent, destination)
    inputs = Files([*_read_so_far(), *model_files(source, options.checkpoint)])
    if not in_place and (
        _is_same(*ends) or is_inside or is_message or destination in inputs or _replaces(task, inputs)
    ):
        batch.settled.append(task.failure(_would_replace(destination)))
    else:
        batch.tasks.append(task)


def _read_so_far() -> list[Path]:
    """The files that the options name, such as plugins."""
    return [item.path for item in current_job().inputs if isfile(item.path)]


def _written_by(task: Task) -> list[Path]:
    options = task.options
    as_folder = options.gives_folder or (not options.writer and _is_folder(task.source))
    has_side_files = as_folder or (task.tree and not options.writer)
    return outputs_of(task.source, task.destination, as_folder=as_folder) if has_side_files else [task.destination]


def _replaces(task: Task, inputs: Files) -> bool:
    return any(map(inputs.loses_to_rename, _written_by(task)))


def _is_folder(model: Path) -> bool:
    return isdir(model) or (model.name in SAVED_MODEL_FILES and is_saved_model(model.parent))


def _plan_tree(batch: Batch, options: ConvertOptions, selection: Selection, *, resume: bool, in_place: bool) -> None:
    root, out = batch.source, batch.destination
    if lexists(out) and not isdir(out):
        raise SaveError(f"{printable(str(out))}: the source is a tree of models, so the destination must be a folder")
    if not in_place and _is_same(root, out):
        raise _would_replace(out)
    if options.checkpoint is not None:
        raise PipelineError("a checkpoint belongs to one model; in a tree, each is frozen with the one beside it")
    state = batch.state = State(out)
    found = list(discover(root, out, selection.within(root)))
    # With no selection: a file that is left out must not be overwritten either.
    everything = found if selection == Selection() else list(discover(root, out, Selection()))
    batch.idle_globs = selection.idle_globs(root, [relative for relative, _ in everything])
    batch.models = [root / path for path, error in everything if not (error and is_bystander(path, error))]
    inputs = {realpath(root / relative) for relative, _ in everything}
    files = Files(
        () if in_place else [*_read_so_far(), *(file for model in batch.models for file in model_files(model))]
    )
    originals = {location(root / relative) for relative, _ in found} if in_place else set()
    claimed: dict[Path, Path] = {}
    for relative, error in found:
        earlier = state.records.get(relative.as_posix()) if resume else None
        own = options if error else options_for(root / relative, options)
        name = relative.name if error else output_name(root / relative, own)
        task = Task(root / relative, out / relative.parent / name, own, Path.cwd(), True, root, earlier, batch.dry_run)
        real = Path(realpath(task.destination))
        # A link to a file is replaced, unless it leads to a model that is itself converted in place.
        place = real if isdir(real) or real in originals else location(task.destination)
        is_input = not in_place and not inputs.isdisjoint(map(str, (real, *real.parents)))
        if not error and (is_input or _replaces(task, files)):
            error = _would_replace(task.destination)
        if not error and not place.is_relative_to(realpath(out)):
            error = SaveError(
                printable(f"{task.destination}: a link leads from here out of {out}, so it is not written")
            )
        if not error and name != relative.name:
            rival = claimed.get(place, task.source.with_name(name))
            error = _would_collide(task, rival) if lexists(rival) else None
        is_alias = real in originals and real != location(task.destination) and not isdir(real)
        if error:
            batch.settled.append(task.failure(error))
        elif place not in claimed and not is_alias:  # two names of one model, which is converted in place once
            claimed[place] = task.source
            batch.tasks.append(task)
    if not batch.tasks and all(outcome.status == "skipped" for outcome in batch.settled):
        selected = "" if selection == Selection() else " that the globs select"
        raise LoadError(f"{printable(str(root))}: there is no graph in this folder{selected}")


def _holds_other_than_a_report(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return not _REPORT_START.startswith(stream.read(len(_REPORT_START)))
    except OSError:
        return False


def _would_replace(destination: Path) -> SaveError:
    return SaveError(f"{printable(str(destination))}: this is an input, which is never overwritten without --in-place")


def _would_collide(task: Task, rival: Path) -> SaveError:
    return SaveError(
        printable(f"{task.source}: its output, {task.destination}, would also be that of {rival}; rename one")
    )


def _is_same(source: Path, destination: Path) -> bool:
    return identity(source) == identity(destination)
