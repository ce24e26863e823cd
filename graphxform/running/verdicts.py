"""Running two models on the same trials, and reaching a verdict on each output."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, reduce
from operator import or_

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.errors import RefusedError, RunError
from graphxform.running.distance import Distance, distance, mismatch, top_choices
from graphxform.running.divergence import IntermediateDiff
from graphxform.running.model_io import ForeignModelIO
from graphxform.running.planning import Plan
from graphxform.running.process import Engine
from graphxform.running.report import FirstDifference, OutputError, Verdict
from graphxform.running.rounding import ROUNDS, SLACK, discount, inexact_nodes, with_noise
from graphxform.running.runner import Outcome, Runner
from graphxform.running.session import Session, Values, loaded
from graphxform.running.trials import run_trials

TOLERANCE = 1e-4
MOST_ROUNDING = 0.01
PRECISION_LOSS = 0.1  # the default limit for passes that only lose precision
CHANGED_SHARE = 0.25  # of the integers or strings of an output, that such passes may change

_FEW_TRIALS = 4  # if noise of both signs explains none of more differences than this, it is not tried again


class Uninformative(StrEnum):
    """Why an output that agrees shows little."""

    EMPTY = "is empty"
    NAN = "is all NaN"
    NOT_FINITE = "is all NaN or infinite"
    CONSTANT = "is the same for every input"
    FAINT = "barely depends on the inputs"


@dataclass(frozen=True)
class Criterion:
    """What counts as the same. A `lossy` conversion is measured on the typical inputs only."""

    tolerance: float | None
    lossy: bool = False

    @property
    def limit(self) -> float:
        """The largest relative error of floats."""
        if self.tolerance is not None:
            return self.tolerance
        return PRECISION_LOSS if self.lossy else TOLERANCE


class Results:
    """The results of both sides of a plan, for each trial."""

    def __init__(self, engine: Engine, plan: Plan, sessions: Sequence[Session], criterion: Criterion) -> None:
        self._engine, self._plan, self._criterion = engine, plan, criterion
        self._second = Runner(plan, 1, sessions[1])
        self._first = Runner(plan, 0, sessions[0], self._second)
        self.runs, self._seconds = run_trials(self._first, edges=not criterion.lossy)
        self._new = self._second.replay(run.feeds for run in self.runs)
        if len(refusals := [outcome for outcome in self._new if isinstance(outcome, RefusedError)]) == len(self.runs):
            raise refusals[0]  # which may be the engine's fault, as for a kernel that it lacks
        is_foreign = isinstance(plan.pairing.sides[1], ForeignModelIO)
        self.can_look_inside = not is_foreign and not plan.pairing.old_batch_size
        if is_foreign:
            self._new = [_like(run.results, outcome) for run, outcome in zip(self.runs, self._new, strict=True)]
        self._noisy: list[list[Outcome]] = []
        self._counted: dict[str, list[int]] = {}
        self.unstable: list[str] = []  # the outputs that rounding moves too far to be judged

    def judge(self, name: str, signature: str | None) -> OutputError:
        """Return the verdict on one output."""
        distances = self._distances(name, self._new)
        counted = self._counted[name] = list(range(len(self.runs)))
        verdict, remark = self._verdict(name, distances, counted)
        if verdict == "same" and not remark and (why := self.why_uninformative(name)):
            remark = f"it {why}"
        worst = reduce(or_, (distances[trial] for trial in counted))
        top = None
        typical = [(self.runs[t].results, self._new[t]) for t in counted if not self.runs[t].trial.is_edge]
        tops = [None if isinstance(new, RefusedError) else top_choices(old[name], new[name]) for old, new in typical]
        if all(tops):
            top = sum(t[0] for t in tops if t), sum(t[1] for t in tops if t)
        return OutputError(name, signature, verdict, worst.absolute, worst.relative, top, remark)

    def why_uninformative(self, name: str) -> Uninformative | None:
        """Return why the first side's values of an output that has been judged prove nothing, if so."""
        runs = [self.runs[trial] for trial in self._counted[name]]
        values = [run.results[name] for run in runs]
        if not any(value.size for value in values):
            return Uninformative.EMPTY
        if all(value.dtype.kind in "fc" and not np.isfinite(value).any() for value in values):
            return Uninformative.NAN if all(np.isnan(value).all() for value in values) else Uninformative.NOT_FINITE
        if not self._plan.samples.drawn or (spread := _spread(values)) is None:
            return None
        if not spread:
            return Uninformative.CONSTANT
        usual = _spread([run.results[name] for run in runs if not run.trial.is_edge]) or 0
        return Uninformative.FAINT if usual < TOLERANCE / 10 and spread < 0.1 else None

    def look_inside(self) -> FirstDifference | None:
        """Return where the sides diverge, whether or not the outputs show it."""
        return self._intermediates(0).behind_activations(self._criterion.limit or TOLERANCE)

    def locate(self, names: Sequence[str], tolerance: float) -> FirstDifference | None:
        """Return where the sides diverge, in one of the first trials that count and show a difference."""
        errors = {name: self._distances(name, self._new) for name in names}
        trials = {trial for name in names for trial in self._counted[name] if errors[name][trial].relative > tolerance}
        for trial in sorted(trials)[:3]:
            with suppress(RunError):  # the verdict stands without it
                if found := self._intermediates(trial).behind_outputs(names, tolerance):
                    return found
        return None

    def _intermediates(self, trial: int) -> IntermediateDiff:
        feeds = [runner.own_feeds(self.runs[trial].feeds) for runner in (self._first, self._second)]
        return IntermediateDiff(self._engine, self._plan.programs, feeds)

    def _verdict(self, name: str, distances: list[Distance], counted: list[int]) -> tuple[Verdict, str | None]:
        """Return the verdict and a remark. Remove from `counted` the trials that say nothing about the second side."""
        criterion, limit = self._criterion, self._criterion.limit
        is_discrete = self.runs[0].results[name].dtype.kind in "iubO" and criterion.tolerance is None
        beyond = [trial for trial in counted if distances[trial].relative > (0 if is_discrete else limit)]
        if not beyond:
            return "same", None
        again = self._distances(name, self._repeated)
        erratic = [trial for trial in counted if again[trial].relative > max(criterion.tolerance or 0, TOLERANCE)]
        if any(not self.runs[trial].trial.is_edge for trial in erratic):
            return "inconclusive", f"{self._first.session.program.label} does not repeat itself on the same inputs"
        if criterion.lossy and is_discrete:
            share = self._changed_share(name)
            return "different" if share > CHANGED_SHARE else "same", f"{share:.0%} of its elements differ"
        left_out = {*erratic, *(trial for trial in beyond if self._is_negligible(name, trial, distances[trial]))}
        beyond = [trial for trial in beyond if trial not in left_out]
        typical = [trial for trial in beyond if not self.runs[trial].trial.is_edge]
        noises = {}
        if not typical or criterion.tolerance is None:
            noises = self._explained_by_rounding(name, beyond)
        left_out |= {trial for trial in noises if trial not in typical}
        counted[:] = [trial for trial in counted if trial not in left_out]
        if wrong := [distances[trial] for trial in beyond if trial not in noises]:
            return "different", reduce(or_, wrong).mismatch
        if not typical:
            return "same", f"rounding alone moves it on {len(noises)} of the sets, left out" if noises else None
        remark = f"rounding alone moves it by up to {max(noises[trial] for trial in typical):.2g}"
        wild = [trial for trial in typical if distances[trial].relative > MOST_ROUNDING]
        if len(wild) == sum(not run.trial.is_edge for run in self.runs):
            self.unstable.append(name)
            return "inconclusive", f"{remark}; give --tolerance, or earlier --outputs"
        counted[:] = [trial for trial in counted if trial not in wild]
        return "same", f"{remark} on one range of inputs, left out" if wild else remark

    def _is_negligible(self, name: str, trial: int, error: Distance) -> bool:
        """Whether an edge trial, whose results may be tiny, is off by a mere rounding error of typical results."""
        values = [run.results[name] for run in self.runs if not run.trial.is_edge]
        if not self.runs[trial].trial.is_edge or values[0].dtype.kind not in "fc":
            return False
        size = min(float(np.abs(value[np.isfinite(value)]).max(initial=0)) for value in values)
        return error.absolute <= min(self._criterion.limit, TOLERANCE) / 100 * min(size, 1)

    def _explained_by_rounding(self, name: str, trials: Sequence[int]) -> dict[int, float]:
        """Return the trials in which noise moves an output about as far as it is off, each with how far."""
        noises: dict[int, float] = {}
        left = {trial: new[name] for trial in trials if not isinstance(new := self._new[trial], RefusedError)}
        for number in range(len(ROUNDS)):
            if not left or not self._inexact_nodes or (number == 2 and not noises and len(left) > _FEW_TRIALS):
                break
            outcomes = self._with_noise(number)
            for trial in list(left):
                if not isinstance(noisy := outcomes[trial], RefusedError):
                    old = self.runs[trial].results[name]
                    left[trial], noise = discount(old, left[trial], noisy[name])
                    if distance(old, left[trial]).relative <= SLACK * noise:
                        noises[trial] = noise
                        del left[trial]
        return noises

    def _with_noise(self, number: int) -> list[Outcome]:
        """Return the first side's results in one round of noise."""
        if number == len(self._noisy):
            program = with_noise(self._plan.programs[0], self._inexact_nodes, ROUNDS[number])
            try:
                with loaded(self._engine, program) as session:
                    session.limit(self._seconds)
                    self._noisy.append(Runner(self._plan, 0, session, self._second).replay(r.feeds for r in self.runs))
            except RefusedError as error:
                self._noisy.append([error] * len(self.runs))
        return self._noisy[number]

    @cached_property
    def _inexact_nodes(self) -> list[tuple[str | None, str]]:
        old, new = self._plan.programs
        return inexact_nodes(old, None if self._plan.pairing.old_batch_size else new)

    @cached_property
    def _repeated(self) -> list[Outcome]:
        return self._first.replay(run.feeds for run in self.runs)

    def _changed_share(self, name: str) -> float:
        """Return the share of an output's elements that differ, over all trials."""
        changed = total = 0
        for run, new in zip(self.runs, self._new, strict=True):
            old = run.results[name]
            total += max(old.size, 1)
            if isinstance(new, RefusedError) or new[name].shape != old.shape:
                changed += max(old.size, 1)
            else:
                changed += int(np.count_nonzero(new[name] != old))
        return changed / total

    def _distances(self, name: str, outcomes: Sequence[Outcome]) -> list[Distance]:
        return [
            mismatch(str(outcome)) if isinstance(outcome, RefusedError) else distance(run.results[name], outcome[name])
            for run, outcome in zip(self.runs, outcomes, strict=True)
        ]


def _spread(values: Sequence[Array]) -> float | None:
    """Return how far apart an output's values are, if several say anything. Batches that repeat one row are alike."""
    rows = [value for value in values if value.size and not (value.dtype.kind == "f" and np.isnan(value).all())]
    if len(rows) < 2:
        return None
    if len({value.shape for value in rows}) > 1 and all(value.ndim for value in rows):
        rows = [row for value in rows for row in np.split(value, len(value))]
    spread = 0.0
    for row in rows:
        if (spread := max(spread, distance(rows[0], row).relative)) >= 1:
            break
    return spread


def _like(old: Values, new: Outcome) -> Outcome:
    """Give another runtime's results TensorFlow's form. Converters widen integers and drop dimensions of size 1."""
    if isinstance(new, RefusedError):
        return new
    results = {}
    for name, array in new.items():
        kinds = {old[name].dtype.kind, array.dtype.kind}
        results[name] = array.astype(old[name].dtype) if len(kinds) == 1 or kinds == {"i", "u"} else array
        if old[name].squeeze().shape == array.squeeze().shape:
            results[name] = results[name].reshape(old[name].shape)
    return results
