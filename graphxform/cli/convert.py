"""`graphxform convert`."""

from __future__ import annotations

import gc
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphxform.cli.engine_options import engine_options, input_options, tolerance_option
from graphxform.cli.executors import open_executor
from graphxform.cli.failures import INPUT_FAILED, show_error
from graphxform.cli.options import json_option, model_argument, pipeline_options, target_option
from graphxform.cli.paths import (
    STANDARD_INPUT,
    STANDARD_STREAM,
    InputPath,
    OutputPath,
    one_file,
    printing_aside,
)
from graphxform.cli.sections import SectionedCommand
from graphxform.conversion.writers import WRITERS
from graphxform.errors import counted, printable

if TYPE_CHECKING:
    from graphxform.batch.planning import Batch
    from graphxform.conversion.options import ConvertOptions
    from graphxform.conversion.outcome import Outcome

_Log = Callable[[str], object]


@click.command(
    cls=SectionedCommand,
    sections={
        "Passes": "--pipeline --plugin --op-defs --allow-invalid",
        "Inputs and outputs": "--inputs --outputs --keep --input-shape --pin",
        "Format and runtime": "--to --opset --target --allow-unsupported",
        "Freezing and packing": "--freeze --signature --tags --checkpoint --restore-op",
        "Verifying": "--verify --tolerance --feed --python --trust --timeout",
        "Trees of models": "--include --exclude --resume --jobs --scheduler",
        "Writing and reporting": "--in-place --dry-run --json --report",
    },
)
@model_argument("src")
@click.argument("dst", required=False, type=OutputPath())
@pipeline_options(default="standard")
@target_option
@click.option("--allow-unsupported", is_flag=True, help="Write the result even if the target refuses some nodes.")
@click.option(
    "--to",
    metavar=f"[{'|'.join(writer.name for writer in WRITERS)}]",
    help="The format: by default, as DST or SRC says.",
)
@click.option("--opset", type=int, help="For ONNX, from 17 to 21. The default is the lowest that the model allows.")
@click.option("--freeze", is_flag=True, help="Make constants of the variables. A SavedModel stays a SavedModel.")
@click.option("--signature", metavar="NAME", help="The signature to freeze, or to pack under: 'serving_default'.")
@click.option("--checkpoint", metavar="PREFIX", type=InputPath(), help="Freeze with this checkpoint instead.")
@click.option("--restore-op", metavar="NAME", help="Freeze what this node restores, if the graph has several savers.")
@input_options
@click.option("--verify", is_flag=True, help="Run the original and the result, and write it only if they agree.")
@tolerance_option
@engine_options
@json_option
@click.option("--report", metavar="FILE", type=OutputPath(), help="Also write a line of JSON for each file.")
@click.option("--dry-run", is_flag=True, help="Do everything but write the models.")
@click.option("--in-place", is_flag=True, help="Replace the models of SRC. Leave out DST.")
@click.option("--include", multiple=True, metavar="GLOB", help="In a tree, take only these paths. May be repeated.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="In a tree, leave out these paths. May be repeated.")
@click.option("--resume", is_flag=True, help="In a tree, redo only what is missing or out of date.")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), help="Worker processes for a tree. One for each core by default."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run a tree on a Dask cluster that shares the file system.")
def convert(src: str, dst: str | None, settings: dict[str, Any], **flags: Any) -> None:
    """Run passes on a model, or on every model in a tree.

    SRC is a GraphDef or a MetaGraph, binary or text; a SavedModel; or a folder of those, which is
    mirrored under DST. For one file, DST picks the form: .pb is binary, .pbtxt is text, .onnx is ONNX,
    .tflite is TensorFlow Lite, and any other name keeps the form of SRC. A SavedModel that goes to one such file is
    frozen.

    For ONNX and TensorFlow Lite, or with --target, the model is frozen, the default pipeline is 'deploy', and what
    the runtime refuses is rewritten. For a TensorFlow target, a SavedModel that goes to a folder stays one.

    \b
    Examples:
      graphxform convert saved_model/ model.onnx
      graphxform convert saved_model/ model.tflite --input-shape x=1,224,224,3
      graphxform convert frozen.pb out.pb --outputs logits --keep 'pool*'
      graphxform convert frozen.pb readable.pbtxt -p none
      graphxform convert saved_model/ converted/ --tags serve
      graphxform convert saved_model/ frozen.pb --signature predict -p deploy
      graphxform convert frozen.pb out.pb -p deploy --pin training=false --input-shape x=1,8 --verify
      graphxform convert saved_model/ small/ --freeze -p 'deploy quantize-weights'
      graphxform convert frozen.pb served/1 --to saved-model --outputs scores=probabilities
      graphxform convert models/ converted/ --exclude 'old*' --resume
    """
    if not src or dst == "" or (dst is None and not flags["in_place"]):
        raise click.UsageError("give SRC and DST, or SRC and --in-place")
    if flags["jobs"] and flags["scheduler"]:
        raise click.UsageError("--jobs is for local workers, and cannot go with --scheduler")
    if src == STANDARD_INPUT and flags["in_place"]:
        raise click.UsageError("standard input cannot be converted in place; give DST")
    if dst == flags["report"] == STANDARD_STREAM:
        raise click.UsageError("the model and the report cannot both go to standard output")
    from graphxform.conversion.options import ConvertOptions

    same = (
        "to",
        "freeze",
        "signature",
        "checkpoint",
        "restore_op",
        "pin",
        "opset",
        "allow_unsupported",
        "verify",
        "tolerance",
    )
    settings |= {name: flags[name] for name in same} | flags["engine"]
    options = ConvertOptions.of(destination=dst, runtime=flags["target"], input_shapes=flags["input_shape"], **settings)
    if dst == STANDARD_STREAM and (options.gives_folder or flags["in_place"]):
        raise click.UsageError("only a single file can go to standard output")
    if dst is None:
        _convert(src, None, options, flags)
        return
    with one_file(dst, ".pbtxt" if src.endswith(".pbtxt") and not options.exports else ".pb") as file:
        if dst == STANDARD_STREAM:
            _convert(src, str(file), options, flags, shown=STANDARD_STREAM)
        else:
            _convert(src, dst, options, flags)  # as it was typed, since a slash at its end asks for a folder


def _convert(
    src: str, dst: str | None, options: ConvertOptions, flags: dict[str, Any], shown: str | None = None
) -> None:
    from graphxform.batch.planning import plan
    from graphxform.conversion.discovery import Selection
    from graphxform.gate.files import insist

    selection = Selection(flags["include"], flags["exclude"])
    batch = plan(src, dst, options, selection, **{name: flags[name] for name in ("resume", "dry_run", "in_place")})
    if flags["report"] not in (None, STANDARD_STREAM):
        batch.refuse_as_report(Path(flags["report"]), options)
    for glob in batch.idle_globs:
        click.echo(f"Warning: nothing in {printable(src)} matches {glob!r}", err=True)
    with ExitStack() as stack:
        stack.callback(insist, batch.tidy)  # once the workers have ended
        log = _open_report(flags["report"], batch, stack)
        executor = stack.enter_context(open_executor(flags["jobs"], flags["scheduler"])) if batch.state else None
        coming = stack.enter_context(closing(batch.run(executor)))
        outcomes = _logged((replace(o, target=Path(shown), next_command=None) if shown else o for o in coming), log)
        if batch.state:
            gc.enable()  # a tree may take hours
            _show_tree(batch, outcomes, flags["as_json"])
        else:
            [outcome] = outcomes
            _show_model(outcome, batch.dry_run, flags["as_json"])


def _open_report(report: str | None, batch: Batch, stack: ExitStack) -> _Log | None:
    """The function that adds a line to the report, if there is one."""
    from graphxform.gate.files import check_stdout, new_log
    from graphxform.gate.inputs import separate_job

    if report is None:
        return None
    if report == STANDARD_STREAM:
        check_stdout()
    stdout = sys.stdout
    stack.enter_context(printing_aside(report))
    if report == STANDARD_STREAM:
        return lambda line: print(line, file=stdout, flush=True)
    with separate_job(batch.sources()):
        return stack.enter_context(new_log(Path(report)))


def _logged(outcomes: Iterable[Outcome], log: _Log | None) -> Iterator[Outcome]:
    for outcome in outcomes:
        if log:
            log(json.dumps(outcome.to_dict()))
        yield outcome


def _show_model(outcome: Outcome, dry_run: bool, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(outcome.to_dict()))
    if outcome.error:
        if outcome.report and not as_json:
            click.echo(str(outcome.report))
        raise outcome.error
    if not as_json:
        closing_line = f"{'would write' if dry_run else 'wrote'} {printable(str(outcome.target))}"
        verified = "" if outcome.comparison is None else outcome.comparison._summary()
        next_step = outcome.next_command and f"next: {printable(outcome.next_command)}"
        click.echo("\n".join(filter(None, [str(outcome.report), verified, closing_line, next_step])))


def _show_tree(batch: Batch, coming: Iterable[Outcome], as_json: bool) -> None:
    from graphxform.conversion.outcome import STATUSES
    from graphxform.pipeline.report import summarize_reports

    outcomes = sorted(_with_progress(coming, len(batch.settled) + len(batch.tasks)), key=lambda o: o.source)
    counts = Counter(outcome.status for outcome in outcomes)
    for outcome in outcomes:
        if outcome.status == "failed" and outcome.error:
            show_error(outcome.error)
    if as_json:
        totals = {status: counts[status] for status in STATUSES}
        click.echo(json.dumps({**totals, "models": [outcome.to_dict() for outcome in outcomes]}))
    else:
        reports = {batch.name_of(o): o.report for o in outcomes if o.report}
        done = f"{counts['converted']} {'would be converted' if batch.dry_run else 'converted'}"
        if counts["up-to-date"]:
            done += f", {counts['up-to-date']} up to date"
        summary = f"{done}, {counts['failed']} failed, {counted(counts['skipped'], 'other file')} skipped"
        click.echo("\n".join(filter(None, [str(summarize_reports(reports)), _verified(batch, outcomes), summary])))
    if counts["failed"] or counts["skipped"] == len(outcomes):
        raise SystemExit(INPUT_FAILED)


def _verified(batch: Batch, outcomes: Iterable[Outcome]) -> str:
    errors = {batch.name_of(o): o.comparison.worst.relative_error for o in outcomes if o.comparison is not None}
    if not errors:
        return ""
    name = max(errors, key=errors.__getitem__)
    return f"verify: {counted(len(errors), 'model')}; the largest relative error is {errors[name]:.3g}, in {name!r}"


def _with_progress(outcomes: Iterable[Outcome], total: int) -> Iterator[Outcome]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield from outcomes
        return
    with click.progressbar(outcomes, length=total, show_pos=True, file=sys.stderr) as bar:
        yield from bar
