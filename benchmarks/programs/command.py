"""The command: its options, and what it prints."""

import os
from collections import Counter
from pathlib import Path

import click

import graphxform as gx
from benchmarks.corpus.oracle import attempt, failed
from benchmarks.corpus.verdicts import Verdict
from benchmarks.corpus.workers import check_all
from benchmarks.programs.comparing import check_program
from benchmarks.programs.generator import generate
from benchmarks.programs.pipelines import converted, pipelines_of, prefixes


@click.command()
@click.option("--count", type=click.IntRange(1), default=200, help="The number of programs.")
@click.option("--first", type=click.IntRange(0), default=0, metavar="SEED", help="The seed of the first.")
@click.option("--replay", type=click.IntRange(0), metavar="SEED", help="Run one, and name the pass that breaks it.")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the replay's graphs.")
@click.option("-p", "--pipeline", "pipelines", multiple=True, help="In place of each seed's own. May be repeated.")
@click.option("--jobs", type=click.IntRange(0), default=os.cpu_count(), help="Worker processes; 0 for none.")
@click.option("--timeout", type=click.FloatRange(1), default=60, help="Seconds after which a step counts as hung.")
def main(
    count: int, first: int, replay: int | None, save: Path | None, pipelines: tuple[str, ...], jobs: int, timeout: float
) -> None:
    """Check graphxform against TensorFlow on random programs."""
    if save and replay is None:
        raise click.UsageError("--save needs --replay")
    for pipeline in pipelines:
        if failed(error := attempt(prefixes, pipeline)):
            raise click.UsageError(str(error))
    seeds = range(first, first + count) if replay is None else [replay]
    tasks = [(seed, list(pipelines) or pipelines_of(seed)) for seed in seeds]
    verdicts = []
    for (seed, names), found in zip(tasks, check_all(check_program, tasks, jobs, timeout), strict=True):
        verdicts.append(found)
        for pipeline, verdict in zip(names, found, strict=True):
            if verdict and verdict.failure:
                click.echo(f"FAIL seed {seed}, {pipeline!r}: {verdict.failure}")
    if replay is not None:
        _explain(*tasks[0], verdicts[0], save, min(jobs, 1), timeout)
    raise SystemExit(0 if _summarize(verdicts) else 1)


def _explain(
    seed: int, pipelines: list[str], verdicts: list[Verdict | None], folder: Path | None, jobs: int, timeout: float
) -> None:
    """Name the pass that first breaks the program in each pipeline, and save the graphs."""
    program = generate(seed)
    click.echo(f"inputs: {','.join(program.inputs) or 'not named'}")
    click.echo(f"outputs: {','.join(program.outputs or ['not named'])}")
    graphs = {"before": "none"}
    for index, (pipeline, verdict) in enumerate(zip(pipelines, verdicts, strict=True), 1):
        graphs[f"after-{index}"] = pipeline
        click.echo(f"pipeline {index}: {pipeline}")
        if verdict and verdict.failure and (broken := first_broken(seed, pipeline, jobs, timeout)):
            *earlier, culprit = broken.split()
            click.echo(f"  first broken by pass {len(earlier) + 1}, {culprit}")
            graphs |= {f"last-good-{index}": " ".join(earlier) or "none", f"first-bad-{index}": broken}
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        for name, pipeline in graphs.items():
            if not failed(graph_def := attempt(converted, program, pipeline)):
                gx.save(gx.load(graph_def), folder / f"{name}.pbtxt")
                click.echo(f"saved {folder / name}.pbtxt")


def first_broken(seed: int, pipeline: str, jobs: int, timeout: float) -> str:
    """The shortest start of the pipeline that shows a difference; empty if none does."""
    starts = prefixes(pipeline)
    [verdicts] = check_all(check_program, [(seed, starts)], jobs, timeout)
    return next((start for start, verdict in zip(starts, verdicts, strict=True) if verdict and verdict.failure), "")


def _summarize(programs: list[list[Verdict | None]]) -> bool:
    """Print the totals, and say whether something was compared and nothing differed."""
    verdicts = [verdict for found in programs for verdict in found if verdict]
    compared, steps = (sum(verdict.share[side] for verdict in verdicts) for side in (0, 1))
    kinds = Counter(verdict.failure.partition(":")[0] for verdict in verdicts if verdict.failure)
    click.echo(f"programs that ran: {sum(map(any, programs))} of {len(programs)}")
    click.echo(f"conversions that changed the graph: {sum(verdict.ran for verdict in verdicts)} of {len(verdicts)}")
    click.echo(f"steps compared: {compared} of {steps}")
    details = ", ".join(f"{kind}: {count}" for kind, count in kinds.most_common())
    click.echo(f"differences: {kinds.total()}" + (f" ({details})" if kinds else ""))
    return compared > 0 and not kinds
