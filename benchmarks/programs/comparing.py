"""What TensorFlow makes of a program, and whether a converted one keeps to that."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from benchmarks.corpus import oracle
from benchmarks.corpus.guard import Crashed, Guard
from benchmarks.corpus.oracle import attempt, difference, failed, v1
from benchmarks.corpus.structure import node_of
from benchmarks.corpus.verdicts import Verdict, brief
from benchmarks.programs import exported
from benchmarks.programs.generator import INIT, Program, generate
from benchmarks.programs.pipelines import converted

HALF_CLOSE = 2e-2


class Step(NamedTuple):
    """One Session.run, from freshly initialized variables."""

    fetch: str
    feed_set: int
    feeds: dict[str, np.ndarray]


class Outcome(NamedTuple):
    value: np.ndarray
    state: dict[str, np.ndarray] | None  # None if the step's effects are not defined


Expected = dict[bool, list[tuple[Step, Outcome]]]  # with Grappler off and on


def check_program(seed: int, pipelines: list[str], guard: Guard) -> Iterator[Verdict | None]:
    """A verdict for each pipeline, or None if TensorFlow cannot run the original.

    `ran` says that the graph changed, and so was run. `share` has the steps that were compared, and all steps.
    """
    program = attempt(generate, seed)
    if failed(program):
        yield from (Verdict(failure=f"generator: {brief(program)}") for _ in pipelines)
        return
    try:
        expected = guard("running the original", _expected, program)
    except (Crashed, ValueError):  # the importer's way to refuse
        expected = {False: []}
    for pipeline in pipelines:
        yield _verdict(program, pipeline, expected) if expected[False] else None


def _expected(program: Program) -> Expected:
    """The steps to which a conversion is held, with their outcomes."""
    graph = oracle.imported(program.graph_def)
    with oracle.session(graph) as session:
        steps = [step for fetch in program.fetches for step in _steps(session, program, fetch)]
        plain = [attempt(_run, session, program, step) for step in steps]
    with oracle.session(graph, grappler=True) as session:
        optimized = [attempt(_run, session, program, step) for step in steps]
    expected = {False: [], True: []}
    for step, off, on in zip(steps, plain, optimized, strict=True):
        if failed(off) or not graph.get_tensor_by_name(step.fetch).shape.is_compatible_with(np.shape(off.value)):
            continue  # a call in which Grappler, which it runs even so, has killed a result gives an empty vector
        if not failed(on) and _state_difference(on, off):
            off, on = off._replace(state=None), on._replace(state=None)
        expected[False].append((step, off))
        if not failed(on) and not _tensor_difference(on.value, off.value):
            expected[True].append((step, on))
    return expected


def _steps(session, program: Program, fetch: str) -> list[Step]:
    """A step for each set of feeds, with only those that are still arguments once TensorFlow has pruned the graph.

    An inner input is always fed, since `prune` makes it a placeholder, which even a control edge needs fed.
    """
    options, metadata = v1.RunOptions(output_partition_graphs=True), v1.RunMetadata()
    session.run(INIT)
    if failed(attempt(session.run, fetch, program.feeds[0], options, metadata)):
        return []
    nodes = [node for graph in metadata.partition_graphs for node in graph.node]
    arguments = {node.name.rpartition("_")[0] for node in nodes if node.op == "_Arg"}  # of `_arg_NODE_PORT_INDEX`
    needed = [name for name in program.feeds[0] if name == program.cut or f"_arg_{name.replace(':', '_')}" in arguments]
    return [Step(fetch, index, {name: feeds[name] for name in needed}) for index, feeds in enumerate(program.feeds)]


def _run(session, program: Program, step: Step) -> Outcome:
    if not program.state:
        return Outcome(session.run(step.fetch, step.feeds), {})
    session.run(INIT)
    return Outcome(session.run(step.fetch, step.feeds), session.run({name: name for name in program.state}))


def _verdict(program: Program, pipeline: str, expected: Expected) -> Verdict:
    if pipeline in exported.FORMATS:
        return _verdict_exported(pipeline, program, expected[False])
    after = attempt(converted, program, pipeline)
    if failed(after):
        return Verdict(failure=f"not converted: {brief(after)}")
    if after == program.graph_def:
        return Verdict()
    graph = attempt(oracle.imported, after)
    if failed(graph):
        return Verdict(ran=True, failure=f"not imported: {brief(graph)}")
    compared, steps = 0, len(expected) * len(program.fetches) * len(program.feeds)
    plain = {step[:2]: outcome for step, outcome in expected[False]}  # which is right too, where a barrier restores it
    for grappler, outcomes in expected.items():
        with oracle.session(graph, grappler=grappler) as session:
            for step, wanted in outcomes:
                compared += 1
                got = attempt(_run, session, program, _without_removed_feeds(step, program, graph))
                if (text := _difference(got, wanted)) and (not grappler or _difference(got, plain[step[:2]])):
                    where = f"fetching {step.fetch} with feed set {step.feed_set}, Grappler {('off', 'on')[grappler]}"
                    return Verdict(ran=True, failure=f"{text} ({where})", share=(compared, steps))
    return Verdict(ran=True, share=(compared, steps))


def _verdict_exported(format: str, program: Program, outcomes: list[tuple[Step, Outcome]]) -> Verdict:
    compared, steps, fetches = 0, len(program.fetches) * len(program.feeds), {step.fetch for step, _ in outcomes}
    runners = {fetch: attempt(exported.runner_for, format, program, fetch) for fetch in fetches}
    for step, wanted in outcomes:
        run = runners[step.fetch]
        got = run if run is None or failed(run) else attempt(run, program.feeds[step.feed_set])
        if got is not None:
            compared += 1
            if text := _difference(got if failed(got) else Outcome(got, None), wanted._replace(state=None)):
                where = f"fetching {step.fetch} with feed set {step.feed_set}"
                return Verdict(ran=True, failure=f"{text} ({where})", share=(compared, steps))
    return Verdict(ran=True, share=(compared, steps))


def _without_removed_feeds(step: Step, program: Program, graph: tf.Graph) -> Step:
    """A placeholder that was not named as an input may go, once nothing reads it. Its name is then free."""
    present = {operation.name for operation in graph.get_operations() if operation.type.startswith("Placeholder")}
    feeds = {name: x for name, x in step.feeds.items() if name in program.inputs or node_of(name) in present}
    return step._replace(feeds=feeds)


def _difference(got: Outcome | Exception, wanted: Outcome) -> str:
    """The kind of difference and its details; empty if there is none."""
    if failed(got):
        _, is_unfed, rest = str(got).partition("You must feed a value for placeholder tensor ")
        return f"new feed: {rest.split()[0]}" if is_unfed else f"error: {brief(got)}"
    if text := _tensor_difference(got.value, wanted.value):
        return f"value: {text}"
    text = _state_difference(got, wanted)
    return text and f"effect: {text}"


def _state_difference(got: Outcome, wanted: Outcome) -> str:
    for name, value in (wanted.state or {}).items():
        if _tensor_difference(got.state[name], value):
            return f"{name} is {got.state[name]}, not {value}"
    return ""


def _tensor_difference(got: np.ndarray, wanted: np.ndarray) -> str:
    return difference(got, wanted, HALF_CLOSE if wanted.dtype == np.float16 else oracle.CLOSE)
