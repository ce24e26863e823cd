"""The command: its options, and what it prints."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import click
import numpy as np
import tensorflow as tf

import graphxform as gx
from benchmarks.corpus.oracle import attempt, failed
from benchmarks.mutants.models import generate
from benchmarks.mutants.mutations import KINDS
from benchmarks.mutants.oracle import Oracle
from graphxform.pipeline.preserved_names import default_outputs

GOAL = 0.95
_FAULTS_PER_MODEL = 5
_ATTEMPTS = 30  # mutants for each fault that is wanted


@dataclass
class Subject:
    """A model in which faults are planted."""

    name: str
    graph_def: object
    fetches: list[str]
    oracle: Oracle

    def verdict_on(self, other: object) -> str:
        """What `compare` says of another model against this one."""
        try:
            return gx.compare(self.graph_def, other, outputs=self.fetches, timeout=30).verdict
        except gx.Error:
            return "failed"


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--count", type=click.IntRange(1), default=200, help="The number of faults that change a result.")
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Decides the models, the faults and the oracle's inputs."
)
@click.option("--inputs", type=click.IntRange(1), default=300, help="The number of inputs that the oracle tries.")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the missed mutants.")
def main(folder: Path | None, count: int, seed: int, inputs: int, save: Path | None) -> None:
    """Plant faults in generated models, or in the GraphDefs under FOLDER, and count those that compare finds."""
    tf.get_logger().setLevel("ERROR")
    rng, totals = np.random.default_rng(seed), Counter()
    if folder:
        graphs = _graphs_in(folder)
    else:
        graphs = ((f"model {index}", generate(seed, index)) for index in range(-(-count // _FAULTS_PER_MODEL)))
    subjects = [subject for name, graph in graphs if (subject := _subject(name, graph, inputs, rng))]
    if not subjects:
        raise click.UsageError("there is no model that both compare and the oracle can run")
    for subject in subjects:
        deployed = gx.load(subject.graph_def)
        gx.transform(deployed, "deploy", outputs=subject.fetches)
        if (verdict := subject.verdict_on(deployed)) != "same":
            click.echo(f"FALSE ALARM {subject.name} after deploy: {verdict}")
            totals["false alarms"] += 1
    planted, found, seen = Counter(), Counter(), set()
    for _, subject in zip(range(count * _ATTEMPTS), cycle(subjects)):
        if planted.total() == count:
            break
        kind = KINDS[rng.integers(len(KINDS))]
        if not (mutation := _mutate(subject, kind, rng)):
            continue
        mutant, what = mutation
        if (subject.name, what) in seen:
            continue
        seen.add((subject.name, what))
        totals[effect := subject.oracle.effect_of(mutant)] += 1
        if effect != "changed":
            continue
        planted[kind.__name__] += 1
        if (verdict := subject.verdict_on(mutant)) == "different":
            found[kind.__name__] += 1
            continue
        click.echo(f"MISSED fault {planted.total()}, {subject.name}, {kind.__name__}: {what}: {verdict}")
        if save:
            save.mkdir(parents=True, exist_ok=True)
            for side, graph in (("old", subject.graph_def), ("new", mutant)):
                gx.save(gx.load(graph), save / f"{planted.total()}-{side}.pb")
    click.echo(f"models: {len(subjects)}; false alarms after deploy: {totals['false alarms']}")
    click.echo(f"mutants left out: {totals['equivalent']} change no result, {totals['invalid']} do not run")
    click.echo(", ".join(f"{name}: {found[name]} of {planted[name]}" for name in sorted(planted)))
    click.echo(f"found: {found.total()} of {planted.total()}")
    raise SystemExit(0 if found.total() >= GOAL * count and not totals["false alarms"] else 1)


def _graphs_in(folder: Path) -> Iterator[tuple[str, object]]:
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".pb", ".pbtxt")):
        if not failed(module := attempt(gx.load, path)):
            yield str(path.relative_to(folder)), gx.to_graph_def(module)


def _subject(name: str, graph_def: object, inputs: int, rng: np.random.Generator) -> Subject | None:
    """Return the model with its oracle, unless it cannot be compared with itself, as one that needs a feed cannot."""
    graph = gx.load(graph_def).graph
    fetches = [f"{output}:0" for output in default_outputs(graph) if graph[output].outputs]
    subject = Subject(name, graph_def, fetches, None)
    if fetches and subject.verdict_on(graph_def) == "same":  # which also shows that it is safe to run
        subject.oracle = attempt(Oracle, graph_def, fetches, inputs, rng)
        if not failed(subject.oracle) and subject.oracle.cases:
            return subject
    click.echo(f"skipped {name}")
    return None


def _mutate(subject: Subject, kind, rng: np.random.Generator) -> tuple[object, str] | None:
    """Return a GraphDef with one fault of a kind, and a description of it."""
    module = gx.load(subject.graph_def)
    nodes = list(module.nodes())
    for index in rng.permutation(len(nodes)):
        if failed(what := attempt(kind, nodes[index], rng)):
            return None
        if what:
            mutant = attempt(gx.to_graph_def, module)
            return None if failed(mutant) else (mutant, f"{nodes[index].name!r} {what}")
    return None
