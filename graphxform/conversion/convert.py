"""Converting one model, from its source to its destination."""

from collections.abc import Callable
from dataclasses import replace
from os.path import realpath
from pathlib import Path
from typing import NamedTuple

from graphxform import api
from graphxform.conversion.options import ConvertOptions
from graphxform.conversion.outcome import Outcome
from graphxform.conversion.steps import Converted, apply_to_signatures, legalization, load_and_apply
from graphxform.errors import Error, PassError, counted, listing, printable
from graphxform.formats.folders import checkpoint_beside
from graphxform.formats.form import Container
from graphxform.formats.output import delivery_of, warm_up_obstacle
from graphxform.formats.serving import bare_copy
from graphxform.formats.source import source_of
from graphxform.formats.warm_up import SET_ASIDE, WARM_UP
from graphxform.gate.delivery import Delivery, Staged
from graphxform.gate.files import naming
from graphxform.gate.inputs import separate_job
from graphxform.gate.transaction import write_files
from graphxform.ir.module import Module
from graphxform.pipeline.report import NoteKind, PassReport
from graphxform.progress import doing

_LINKS_OUT = "copied through links that lead out of the model"
_NOT_THAT_FORMAT = "the output is still a TensorFlow {}, whatever its name; that format needs its own converter"
_OTHER_FORMATS = frozenset({".onnx", ".tflite", ".json"})  # a name that `--to` overrules counts too


class Placement(NamedTuple):
    """How a result is put at its destination."""

    mirror: bool = False  # keep the source's form, whatever the destination's name
    in_tree: bool = False
    dry_run: bool = False
    before_commit: Callable[[Staged], object] = lambda _: None


def convert_model(source: Path, destination: Path, options: ConvertOptions, placement: Placement) -> Outcome:
    """Load, transform and write one model. What a target refuses is an outcome; any other failure is raised."""
    in_place, in_tree = source == destination, placement.in_tree
    converted = load_and_apply(options, source, every=True)
    module, report, comparison = converted.module, converted.report, converted.comparison
    legalized = legalization(options, report)
    if legalized.skipped and not options.allow_unsupported:
        return Outcome(source, destination, "failed", report, _refusal(source, legalized, options, with_cuts=in_tree))
    delivery = Delivery(
        replaces_source=in_place,
        companions=checkpoint_beside(source) if in_tree and not in_place and not options.writer else (),
        replace_link=placement.mirror,
        before_commit=placement.before_commit,
    )
    if options.exports:
        _write_exported(converted, destination, options, delivery, dry_run=placement.dry_run)
        return Outcome(source, destination, "converted", report, comparison=comparison)
    form = source_of(module).form if placement.mirror else None
    api.write(
        module, destination, form, delivery=delivery, allow_invalid=options.allow_invalid, dry_run=placement.dry_run
    )
    is_misnamed = not placement.mirror and destination.suffix.lower() in _OTHER_FORMATS
    if notes := _notes(module, destination, in_place=in_place, is_misnamed=is_misnamed):
        report.passes.append(PassReport("write", notes=notes))
    outcome = Outcome(source, destination, "converted", report, comparison=comparison)
    if options.runtime:
        return replace(outcome, next_command=_next_command(options.runtime, module, destination, legalized))
    return outcome


def export_module(module: Module, destination: Path, options: ConvertOptions) -> None:
    """Convert a copy of a module into another runtime's format."""
    with separate_job():
        is_frozen_first = options.freezes(source_of(module).form.container)
        converted = apply_to_signatures(options, module if is_frozen_first else bare_copy(module))
        if (legalized := legalization(options, converted.report)).skipped:
            raise _refusal(destination, legalized, options, with_cuts=True)
        _write_exported(converted, destination, options, Delivery(), dry_run=False)


def _write_exported(
    converted: Converted, destination: Path, options: ConvertOptions, delivery: Delivery, *, dry_run: bool
) -> None:
    with naming(destination), api.bulk_work(), doing(f"writing {destination.name}"):
        real = destination if delivery.replace_link else Path(realpath(destination))
        files = options.export(converted.graphs, real.name)
        if files.loss:
            converted.report.passes.append(PassReport("write", notes={files.loss: []}))
        if not dry_run:
            write_files(destination, files.main, files.beside, delivery_of(converted.module, delivery))


def _notes(module: Module, destination: Path, *, in_place: bool, is_misnamed: bool) -> dict[str, list[str]]:
    """What a user should know of the files that were written."""
    origin, notes = source_of(module), dict[str, list[str]]()
    if origin.beside and origin.saved_model and not in_place and (links := origin.beside.links_out()):
        notes[_LINKS_OUT] = links
    if reason := warm_up_obstacle(module):
        fate = f"renamed to {SET_ASIDE.name}" if in_place else "left out"
        text = f"{reason}, so TensorFlow Serving might fail on the warm-up requests, which are {fate}"
        notes[text] = [WARM_UP.as_posix()]
    if is_misnamed:
        notes[_NOT_THAT_FORMAT.format(origin.form.container.value)] = [destination.name]
    return notes


def _refusal(source: Path, legalized: PassReport, options: ConvertOptions, *, with_cuts: bool) -> Error:
    """The error for what a target refuses. A tree's report names no model, so there the error has the advice."""
    (reason, nodes), others = next(iter(legalized.skipped.items())), len(legalized.skipped) - 1
    more = f" (and {counted(others, 'other reason')})" if others else ""
    cuts = legalized._notes_of(NoteKind.CUT) if with_cuts else []
    way_out = "custom ops, but none on variables or tables" if options.exports else "it anyway"
    advice = "; ".join([*map(printable, cuts), f"--allow-unsupported writes {way_out}"])
    return PassError(f"{printable(str(source))}: not written: {listing(nodes)}: {reason}{more}; {advice}")


def _next_command(runtime: str, module: Module, path: Path, legalized: PassReport) -> str | None:
    from graphxform.targets.commands import next_command
    from graphxform.targets.registry import find_target

    if source_of(module).form.container is Container.SAVED_MODEL:  # its runtime loads it as it is
        return None
    return next_command(find_target(runtime), module, path, is_legal=not legalized.skipped)
