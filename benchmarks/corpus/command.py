"""The command: its options, and what it prints."""

import os
from pathlib import Path

import click

from benchmarks.corpus.checks import CHECKS, check_model, verdict_of
from benchmarks.corpus.finding import find_models, read_cases
from benchmarks.corpus.verdicts import Verdict
from benchmarks.corpus.workers import check_all


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--checks", default=",".join(CHECKS), metavar="A,B", help=f"Some of: {', '.join(CHECKS)}.")
@click.option("--cases", type=click.Path(dir_okay=False, path_type=Path), help="By default the nearest cases.json.")
@click.option("--jobs", type=click.IntRange(0), default=os.cpu_count(), help="Worker processes; 0 for none.")
@click.option("--timeout", type=click.FloatRange(1), default=300, help="Seconds after which a step counts as hung.")
@click.option("--misses", is_flag=True, help="Also list the models that lower a share.")
def main(folder: Path, checks: str, cases: Path | None, jobs: int, timeout: float, misses: bool) -> None:
    """Check graphxform against TensorFlow on every GraphDef and SavedModel under FOLDER."""
    verdicts = {name.strip(): [] for name in checks.split(",")}
    if unknown := verdicts.keys() - CHECKS.keys():
        raise click.UsageError(f"no check is named {min(unknown)!r}; there are {', '.join(CHECKS)}")
    try:
        entries, others = find_models(folder, read_cases(folder, cases))
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read the models or their cases: {error}") from error
    if not entries:
        raise click.UsageError(f"there is no GraphDef or SavedModel under {folder}")
    click.echo(f"{len(entries)} models, {sum(e.case is not None for e in entries)} with a case; {others} other files")

    def record(name: str, path: Path, verdict: Verdict | None) -> None:
        verdicts[name].append(verdict)
        if verdict and (verdict.failure or (misses and verdict.miss)):
            word = "FAIL" if verdict.failure else "miss"
            click.echo(f"{word} {name} {path.relative_to(folder)}: {verdict.failure or verdict.miss}")

    names = [name for name in verdicts if not CHECKS[name].of_folder]
    tasks = [(entry, names) for entry in entries]
    for entry, found in zip(entries, check_all(check_model, tasks, jobs, timeout), strict=True):
        for name, verdict in zip(names, found, strict=True):
            record(name, entry.path, verdict)
    for name in verdicts.keys() - names:
        record(name, folder, verdict_of(CHECKS[name].of_folder, folder))
    click.echo(f"{'check':16}{'passed':>7}{'failed':>7}{'n/a':>7}{'ran':>7}{'structure':>10}")
    holds = [_summarize(name, found) for name, found in verdicts.items()]
    raise SystemExit(0 if all(holds) else 1)


def _summarize(name: str, verdicts: list[Verdict | None]) -> bool:
    """Print a check's line, and say whether it holds."""
    check, skipped = CHECKS[name], verdicts.count(None)
    passed = [verdict for verdict in verdicts if verdict and not verdict.failure]
    failed, ran = len(verdicts) - skipped - len(passed), sum(verdict.ran for verdict in passed)
    hits, chances = (sum(verdict.share[side] for verdict in passed) for side in (0, 1))
    before, after = (sum(verdict.nodes[side] for verdict in passed) for side in (0, 1))
    is_low = 100 * hits < check.floor * chances
    line = f"{name:16}{len(passed):7}{failed:7}{skipped:7}{ran:7}{len(passed) - ran:10}"
    if chances:
        line += f"  {hits} of {chances} {check.share}: {hits / chances:.1%}, {'BELOW ' * is_low}floor {check.floor}%"
    if before:
        line += f"  nodes: {before} before, {after} after"
    click.echo(line)
    return not failed and not is_low
