"""Running two models on the same inputs, and judging what they give."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from operator import or_

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.errors import NotFoundError, RefusedError, RunError, listing, suggestion
from graphxform.running.distance import Distance, distance, top_choices
from graphxform.running.model import Model
from graphxform.running.pairing import choose_sides, pair
from graphxform.running.parting import Insides
from graphxform.running.process import Engine
from graphxform.running.report import Comparison, FirstDifference, OutputError, Verdict
from graphxform.running.session import Session, Values, loaded
from graphxform.running.settings import Settings
from graphxform.running.sides import FileSide, GraphSide, short
from graphxform.running.trials import Plan, make_plan, replay, run_trials

TOLERANCE = 1e-4

_FAINT = "barely depends on the inputs"
_ROUNDING = "rounding alone moves it by"
_NUDGES = 3
_SLACK = 4  # times what rounding its inputs does to a model, since a rewrite may round every layer differently
_MOST_ROUNDING = 0.01


def plan_all(
    models: Sequence[Model | FileSide], settings: Settings, *, strict: bool = True
) -> list[tuple[str | None, Plan]]:
    """A plan for each signature that is to be run. With `strict`, each feed and shape must name something."""
    pairings = [(signature, pair(sides, settings)) for signature, sides in choose_sides(models, settings)]
    for name in (*settings.shapes, *settings.feeds) if strict else ():
        if not any(name in pairing.used for _, pairing in pairings):
            labels = [item.label for _, pairing in pairings for item in pairing.inputs]
            hint = suggestion(short(name), labels) or f"; the inputs are {listing(labels, 10) or 'none'}"
            raise NotFoundError(f"there is no input {name!r}{hint}")
    for index, model in enumerate(models):
        run = {side.signature for _, pairing in pairings if isinstance(side := pairing.sides[index], GraphSide)}
        rest = [name for name in model.signatures if name not in run] if isinstance(model, Model) else []
        if rest and not settings.signature:
            pairings[0][1].notes.append(f"signatures of {model.label} that were not run: {listing(rest)}")
    return [(signature, make_plan(pairing, settings)) for signature, pairing in pairings]


def judge(
    engine: Engine, plans: Sequence[tuple[str | None, Plan]], tolerance: float | None, *, locate: bool
) -> Comparison:
    """Compare two models. With `locate`, look for the node at which they part."""
    result = Comparison(TOLERANCE if tolerance is None else tolerance)
    remarks: dict[str | None, _Runs] = {}
    for signature, plan in plans:
        with loaded(engine, plan.programs[0]) as old, loaded(engine, plan.programs[1]) as new:
            runs = _Runs(plan, old, new, tolerance)
            outputs = [runs.judge(label, signature) for label in plan.pairing.outputs]
        shaky = [o.name for o in outputs if o.verdict == "inconclusive" and (o.remark or "").startswith(_ROUNDING)]
        found = runs.locate(engine, shaky, TOLERANCE) if shaky and runs.has_two_graphs else None
        if found and found.has_equal_inputs and found.relative_error > _MOST_ROUNDING:
            outputs = [replace(o, verdict="different", remark=None) if o.name in shaky else o for o in outputs]
            result.first_difference = result.first_difference or found
        result.outputs += outputs
        result.runs = max(result.runs, len(runs.trials))
        result.engine = " and ".join(dict.fromkeys([old.runtime, new.runtime]))
        result.notes += [note for note in _notes(plan, runs.trials[0]) if note not in result.notes]
        result.doubts += [f"{o.name!r} cannot be judged: {o.remark}" for o in outputs if o.verdict == "inconclusive"]
        remarks |= dict.fromkeys(map(runs.emptiness, plan.pairing.outputs), runs)
        differing = [output.name for output in outputs if output.verdict == "different"]
        if locate and differing and not result.first_difference and runs.has_two_graphs:
            found = runs.locate(engine, differing, result.tolerance)
            result.first_difference = found or runs.locate(engine, differing, 0)
    if None not in remarks and result.same:
        _doubt_empty_outputs(result, remarks, engine)
    return result


def _doubt_empty_outputs(result: Comparison, remarks: Mapping[str | None, "_Runs"], engine: Engine) -> None:
    """Outputs that agree but show nothing are no proof, unless they are merely faint and the insides agree too."""
    doubt = f"every output {' or '.join(map(str, remarks))}"
    advice = "give --feed with inputs that the model is meant for"
    if _FAINT not in remarks or not remarks[_FAINT].has_two_graphs:
        result.doubts.append(f"{doubt}; {advice}")
    elif found := remarks[_FAINT].look_inside(engine):
        result.first_difference = found
        result.doubts.append(f"{doubt}, and the models differ inside; {advice}")
    else:
        result.notes.append(f"{doubt}, so the inner tensors that both models have were compared too")


def _notes(plan: Plan, feeds: Values) -> list[str]:
    pairing = plan.pairing
    notes = [*pairing.notes, *(note for program in plan.programs for note in program.notes)]
    for side in pairing.sides:
        alone = [item.label for item in pairing.inputs if list(item.tensors) == [side]]
        if shown := [f"{name}={feeds[name].item()!r}" if feeds[name].size == 1 else name for name in alone]:
            notes.append(f"fed only to {side.label}: {listing(shown)}")
    return notes


class _Runs:
    """The results of both sides, for each trial."""

    def __init__(self, plan: Plan, old: Session, new: Session, tolerance: float | None) -> None:
        self._plan, self._session, self._tolerance = plan, old, tolerance
        self.trials, self._old = run_trials(plan, old)
        self._again = replay(plan, old, plan.pairing.sides[0], self.trials)
        self._new = replay(plan, new, plan.pairing.sides[1], self.trials)
        self.has_two_graphs = not isinstance(plan.pairing.sides[1], FileSide)
        if not self.has_two_graphs:
            pairs = zip(self._old, self._new, strict=True)
            self._new = [{name: _like(ours[name], theirs[name]) for name in ours} for ours, theirs in pairs]

    def judge(self, name: str, signature: str | None) -> OutputError:
        """The verdict on one output."""
        distances = self._distances(name, self._new)
        verdict, remark, counted = self._verdict(name, distances)
        worst = reduce(or_, (distances[trial] for trial in counted))
        tops = [top_choices(self._old[trial][name], self._new[trial][name]) for trial in counted]
        top = (sum(t[0] for t in tops if t), sum(t[1] for t in tops if t)) if all(tops) else None
        return OutputError(name, signature, verdict, worst.absolute, worst.relative, top, remark)

    def emptiness(self, name: str) -> str | None:
        """Why the first side's values of an output prove nothing, if so."""
        values = [results[name] for results in self._old]
        if not any(value.size for value in values):
            return "is empty"
        if all(value.dtype.kind in "fc" and not np.isfinite(value).any() for value in values):
            return "is all NaN" if all(np.isnan(value).all() for value in values) else "is all NaN or infinite"
        useful = [value for value in values if value.size and not (value.dtype.kind == "f" and np.isnan(value).all())]
        # Batches of different sizes are alike if they repeat one row.
        is_split = len({value.shape for value in useful}) > 1
        rows = [row for v in useful for row in (np.split(v, len(v)) if is_split and v.ndim else [v])]
        if len(useful) < 2 or not self._plan.samples.drawn:
            return None
        spread = max(distance(rows[0], row).relative for row in rows)
        return "is the same for every input" if not spread else _FAINT if spread < TOLERANCE / 10 else None

    def look_inside(self, engine: Engine) -> FirstDifference | None:
        """Where the sides part, whether or not the outputs show it."""
        return self._insides(engine, self.trials[0]).behind_activations(self._tolerance or TOLERANCE)

    def locate(self, engine: Engine, names: Sequence[str], tolerance: float) -> FirstDifference | None:
        """Where the sides part, in the first trial that shows a difference."""
        by_trial = zip(*(self._distances(name, self._new) for name in names), strict=True)
        for feeds, distances in zip(self.trials, by_trial, strict=True):
            worst = max(d.relative for d in distances)
            with suppress(RunError):  # the verdict stands without it
                if worst > tolerance and (found := self._insides(engine, feeds).behind_outputs(names, tolerance)):
                    return found
        return None

    def _insides(self, engine: Engine, feeds: Values) -> Insides:
        return Insides(engine, self._plan.programs, [self._plan.feeds_for(s, feeds) for s in self._plan.pairing.sides])

    def _verdict(self, name: str, distances: list[Distance]) -> tuple[Verdict, str | None, Sequence[int]]:
        """The verdict, a remark, and the trials that count."""
        every, limit = range(len(distances)), TOLERANCE if self._tolerance is None else self._tolerance
        if any(d.relative > max(limit, TOLERANCE) for d in self._distances(name, self._again)):
            return "inconclusive", f"{self._session.program.label} does not repeat itself on the same inputs", every
        if mismatch := reduce(or_, distances).mismatch:
            return "different", mismatch, every
        if self._tolerance is None and self._old[0][name].dtype.kind in "iub":
            limit = 0
        if not (beyond := [trial for trial in every if distances[trial].relative > limit]):
            return "same", (why := self.emptiness(name)) and f"it {why}", every
        if self._tolerance is not None:
            return "different", None, every
        moved = [self._distances(name, results) for results in self._nudged]
        noises = {trial: max((some[trial].relative for some in moved), default=0) for trial in beyond}
        if any(distances[trial].relative > _SLACK * noise for trial, noise in noises.items()):
            return "different", None, every
        remark = f"{_ROUNDING} up to {max(noises.values()):.2g}"
        if calm := [trial for trial in every if distances[trial].relative <= _MOST_ROUNDING]:
            return "same", remark if len(calm) == len(every) else f"{remark} on one range of inputs, left out", calm
        return "inconclusive", f"{remark}; give --tolerance, or earlier --outputs", every

    @cached_property
    def _nudged(self) -> list[list[Values]]:
        """The first side's results for inputs that are off by a unit or two in the last place."""
        random, plan, results = np.random.default_rng(0), self._plan, []

        def nudge(array: Array) -> Array:
            if "float" not in array.dtype.name or array.size < 2 or np.array_equal(array, array.round()):
                return array
            return np.asarray(array + np.spacing(array) * random.integers(-2, 3, array.shape), array.dtype)

        with suppress(RefusedError):
            for _ in range(_NUDGES):
                trials = [{label: nudge(array) for label, array in feeds.items()} for feeds in self.trials]
                results.append(replay(plan, self._session, plan.pairing.sides[0], trials))
        return results

    def _distances(self, name: str, others: Sequence[Values]) -> list[Distance]:
        return [distance(ours[name], theirs[name]) for ours, theirs in zip(self._old, others, strict=True)]


def _like(old: Array, new: Array) -> Array:
    """Another runtime's result, in TensorFlow's form. Converters widen integers and drop dimensions of size 1."""
    is_same_kind = old.dtype.kind == new.dtype.kind or {old.dtype.kind, new.dtype.kind} == {"i", "u"}
    new = new.astype(old.dtype) if is_same_kind else new
    return new.reshape(old.shape) if old.squeeze().shape == new.squeeze().shape else new
