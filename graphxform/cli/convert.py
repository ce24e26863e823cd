"""`graphxform convert`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphxform.cli.failures import INPUT_FAILED, show_error
from graphxform.cli.options import pipeline_options
from graphxform.errors import Error, LoadError, printable

if TYPE_CHECKING:
    from graphxform.batch import Job, Outcome


@click.command()
@click.argument("src")
@click.argument("dst")
@pipeline_options(default="standard")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def convert(src: str, dst: str, job: Job, as_json: bool) -> None:
    """Run passes on a graph, or on every graph in a folder.

    SRC is a binary or text GraphDef, or a folder, which is mirrored under DST. For one graph, DST
    picks the form: .pb is binary, .pbtxt is text, and any other name keeps the form of SRC.

    \b
    Examples:
      graphxform convert frozen.pb out.pb
      graphxform convert frozen.pb readable.pbtxt -p none
      graphxform convert frozen.pb out.pb --outputs logits --keep 'pool*'
      graphxform convert models/ converted/ -p 'legalize-types(keep_io=true)'
    """
    if not src or not dst:
        raise click.UsageError("SRC and DST must not be empty")
    source, target = Path(src), Path(dst)
    if _is_folder(source):
        _convert_tree(source, target, job, as_json)
    else:
        into_folder = _is_folder(target) or dst.endswith(("/", "\\"))
        _convert_file(source, target / source.name if into_folder else target, job, as_json, into_folder)


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # such as a name too long: reading or writing it will say so
        return False


def _convert_file(source: Path, target: Path, job: Job, as_json: bool, keep_form: bool) -> None:
    from graphxform.batch import Outcome, convert_file

    try:
        report = convert_file(source, target, job, keep_form=keep_form)
    except Error as error:
        if as_json:
            click.echo(json.dumps(_as_dict(Outcome(source, target, error=error))))
        raise
    if as_json:
        click.echo(json.dumps(_as_dict(Outcome(source, target, report))))
    else:
        click.echo("\n".join(filter(None, [str(report), f"wrote {printable(str(target))}"])), err=not target.is_file())


def _convert_tree(source: Path, target: Path, job: Job, as_json: bool) -> None:
    from graphxform.batch import convert_tree
    from graphxform.passes.report import combine_reports

    outcomes = []
    for outcome in convert_tree(source, target, job):
        outcomes.append(outcome)
        if outcome.error:
            show_error(outcome.error)
    statuses = [_status(outcome) for outcome in outcomes]
    counts = {status: statuses.count(status) for status in ("converted", "failed", "skipped")}
    if not counts["converted"] and not counts["failed"]:
        raise LoadError(f"{source}: there is no graph in this folder")
    if as_json:
        click.echo(json.dumps({**counts, "models": [_as_dict(outcome) for outcome in outcomes]}))
    else:
        reports = {str(o.source.relative_to(source)): o.report for o in outcomes if o.report}
        summary = "{converted} converted, {failed} failed, {skipped} other files skipped".format_map(counts)
        click.echo("\n".join(filter(None, [str(combine_reports(reports)), summary])))
    if counts["failed"]:
        raise SystemExit(INPUT_FAILED)


def _status(outcome: Outcome) -> str:
    return "converted" if outcome.report else "failed" if outcome.error else "skipped"


def _as_dict(outcome: Outcome) -> dict[str, Any]:
    entry = {"source": str(outcome.source), "target": str(outcome.target), "status": _status(outcome)}
    if outcome.error:
        return entry | {"error": str(outcome.error)}
    return entry | (outcome.report.to_dict() if outcome.report else {})
