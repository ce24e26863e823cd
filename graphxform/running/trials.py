"""Finding inputs on which the first model runs: typical ones, and then those at the edges where faults hide."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from graphxform.analysis.effects import can_have_side_effects
from graphxform.dialect.types import show_shape
from graphxform.errors import RefusedError, RunError, printable
from graphxform.ir.module import Module
from graphxform.running.runner import Runner
from graphxform.running.samples import Samples, Trial
from graphxform.running.session import Values
from graphxform.running.values import EDGES, TYPICAL, Dims, Style

# Sizes for open dimensions, the first and the others, in the order in which they are tried.
_SIZES: list[Dims] = [
    (2, 32), (3, 64), (1, 32), (1, 64), (64, 64), (96, 96), (2, 2), (3, 3), (1, 224), (1, 256), (1, 1)
]  # fmt: skip
_MOST_ELEMENTS = 1 << 25
_MANY_ELEMENTS = 1 << 15  # an input of this size holds enough values in one example
# A model with fewer elements in an input, and fewer nodes, is cheap to run. It gets a larger batch and more trials.
_FEW_ELEMENTS, _FEW_NODES = 1 << 12, 500
_ROUNDS = 3
_TINY_SIZES: list[Dims] = [(4, 7, 5), (2, 2, 3), (3, 1), (1, 4, 3), (1, 1)]
_LARGE_BATCH = 17
_LEAST_SECONDS, _SLOWDOWN = 1, 20  # an edge value may keep a loop from ending


class Run(NamedTuple):
    """One trial, with the first model's results."""

    trial: Trial
    feeds: Values
    results: Values


def run_trials(runner: Runner, *, edges: bool) -> tuple[list[Run], float]:
    """Return the trials that the first model takes, run in turn from its first state, and a generous time limit."""
    search = _Search(runner)
    search.run_typical(len(TYPICAL))
    if edges:
        search.run_edges()
    return search.finish(), _SLOWDOWN * max(_LEAST_SECONDS, search.slowest)


def run_typical(runner: Runner, count: int) -> list[Run]:
    """Return up to `count` trials of typical inputs."""
    search = _Search(runner)
    search.run_typical(count)
    return search.finish()


class _Search:
    """Runs trials, and keeps those that the model takes."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._samples = runner, runner.plan.samples
        self._runs: list[Run] = []
        self._failures: list[tuple[Values, RefusedError]] = []
        self._attempts, self._seeds = 0, count(len(TYPICAL))
        self._seconds, self._has_timed_out = math.inf, False
        self.slowest = 0.0

    def run_typical(self, count: int) -> None:
        """Run the typical styles. Open dimensions get the first two sizes that the model takes."""
        samples = self._samples
        least = samples.elements(_SIZES[-1])
        candidates = [s for s in _distinct(samples, _SIZES) if samples.elements(s) <= max(_MOST_ELEMENTS, least)]
        for seed, style in enumerate(TYPICAL[: count if samples.drawn else 1]):
            used = [run.trial.sizes for run in self._runs if _has_elements(run)]
            if not used:
                choices = candidates
            elif len(used) == 1:
                choices = [*candidates[candidates.index(used[0]) + 1 :], used[0]]
            else:
                choices = used[:1]
            self._keep_first_with_elements(Trial(seed, style, sizes) for sizes in choices)
            if not self._runs:
                raise _cannot_run(samples, *self._failures[0])

    def run_edges(self) -> None:
        """Run other sizes, then the edge styles, and last the defaults, which may turn on training."""
        samples, self._seconds = self._samples, max(_LEAST_SECONDS, _SLOWDOWN * self.slowest)
        self._runner.session.limit(self._seconds)
        usual = max(self._runs[:2], key=lambda run: (_has_elements(run), run.trial.seed)).trial
        usual = replace(usual, sizes=next(filter(_has_elements, self._runs), self._runs[0]).trial.sizes)
        if samples.drawn:
            self._run_styles(*self._run_sizes(usual))
        if samples.usually_unfed:
            for style in (*TYPICAL, Style.THRESHOLDS, Style.TIES):
                self._keep(Trial(0, style, usual.sizes, defaults="replaced"))
        if samples.sometimes_unfed:
            for style in (usual.style, Style.WIDE, Style.SMALL, Style.LARGE):
                self._keep(Trial(0, style, usual.sizes, defaults="kept"))
        self._runner.session.limit(_SLOWDOWN * self._seconds)  # so that no trial that was kept is late another time

    def finish(self) -> list[Run]:
        """Return the runs. They are made again if one that does not count may have changed the model's state."""
        module = self._runner.session.program.content
        has_state = isinstance(module, Module) and any(map(can_have_side_effects, module.graph))
        if self._attempts == len(self._runs) or not has_state:
            return self._runs
        outcomes = self._runner.replay(run.feeds for run in self._runs)
        if isinstance(outcomes[0], RefusedError):
            raise outcomes[0]
        pairs = zip(self._runs, outcomes, strict=True)
        return [run._replace(results=results) for run, results in pairs if not isinstance(results, RefusedError)]

    def _run_sizes(self, usual: Trial) -> tuple[list[Dims], list[Dims]]:
        """Try a batch of one, and odd, unequal and tiny sizes. Return the roomy and the tiny ones that give results."""
        samples, (batch, size) = self._samples, usual.sizes
        others: list[Dims] = [(1, size), (batch, size + 1), (1, size + 2, size + 3), (5, max(size - 1, 1), size + 2)]
        if self._is_cheap(usual.sizes):
            others += [(_LARGE_BATCH, size), (_LARGE_BATCH, 7)]
        roomy, tiny = [usual.sizes], list[Dims]()
        for sizes in _distinct(samples, [*others, *_TINY_SIZES], [run.trial.sizes for run in self._runs]):
            if (run := self._keep(replace(usual, sizes=sizes))) and _has_elements(run):
                (roomy if sizes in others else tiny).append(sizes)
        roomy.sort(key=samples.elements, reverse=True)
        tiny = [sizes for sizes in tiny if samples.elements(sizes) < samples.elements(roomy[-1])]
        return [sizes for sizes in roomy if samples.elements(sizes) <= _MANY_ELEMENTS] or roomy[-1:], tiny

    def _run_styles(self, roomy: Sequence[Dims], tiny: Sequence[Dims]) -> None:
        """Run each edge style. A cheap model runs again those that it takes, also on tiny inputs.

        A large input holds more kinds of element, but a maximum or a mean over it is always much the same.
        """
        rounds = [roomy[:1]]
        if self._is_cheap(roomy[-1]):
            rounds += [roomy] * _ROUNDS
            if tiny:
                rounds += [tiny[-3:]] * _ROUNDS
        refused: set[Style] = set()
        for number, pool in enumerate(rounds):
            is_mixed = number % 2 == 1 and len(self._samples.drawn) > 1
            for index, style in enumerate(EDGES):
                if number and self._has_timed_out:
                    return
                if not is_mixed and (style in refused or (number and style is Style.ZEROS)):
                    continue
                trial = Trial(0, style, pool[(number + index) % len(pool)], is_mixed=is_mixed)
                if not self._keep(trial) and not is_mixed:
                    refused.add(style)

    def _is_cheap(self, sizes: Dims) -> bool:
        module = self._runner.session.program.content
        nodes = sum(map(len, module.graphs())) if isinstance(module, Module) else 0
        return nodes < _FEW_NODES and self._samples.elements(sizes) < _FEW_ELEMENTS

    def _keep_first_with_elements(self, trials: Iterable[Trial]) -> None:
        """Keep the first trial that gives any element, or else the first. A detector finds none in a tiny image."""
        empty = []
        for run in filter(None, map(self._attempt, trials)):
            if _has_elements(run):
                self._runs.append(run)
                return
            empty.append(run)
        self._runs += empty[:1]

    def _keep(self, trial: Trial) -> Run | None:
        """Run an edge trial with a seed of its own, and keep it if the model takes it."""
        if run := self._attempt(replace(trial, seed=next(self._seeds), is_edge=True)):
            self._runs.append(run)
        return run

    def _attempt(self, trial: Trial) -> Run | None:
        feeds, start = self._samples.feeds(trial), time.monotonic()
        outcome = self._runner.run(feeds)
        self._attempts += 1
        if isinstance(outcome, RefusedError):
            self._has_timed_out |= time.monotonic() - start >= self._seconds
            self._failures = self._failures or [(feeds, outcome)]
            return None
        self.slowest = max(self.slowest, time.monotonic() - start)
        return Run(trial, feeds, outcome)


def _distinct(samples: Samples, candidates: Iterable[Dims], tried: Iterable[Dims] = ()) -> Iterator[Dims]:
    """Yield the sizes that give the inputs shapes which they have not had."""
    seen = [samples.shapes(sizes) for sizes in tried]
    for sizes in candidates:
        if (shapes := samples.shapes(sizes)) not in seen:
            seen.append(shapes)
            yield sizes


def _has_elements(run: Run) -> bool:
    return any(array.size for array in run.results.values())


def _cannot_run(samples: Samples, feeds: Values, error: RefusedError) -> RunError:
    shaped = [label for label in samples.shapes(_SIZES[0]) if label in feeds]
    if not shaped or not error.in_a_run:
        return error
    drawn = ", ".join(f"{label}={show_shape(np.shape(feeds[label]))}" for label in shaped[:4])
    return RunError(
        f"{error}; its inputs were drawn, {printable(drawn)}; if they do not suit it, give --input-shape or --feed"
    )
