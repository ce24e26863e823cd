"""--verify: comparing a conversion's result with the original, and finding the pass that changed it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from graphxform.errors import Error, RefusedError, RunError
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.pipeline.base import Pass, PassInfo, option_of
from graphxform.pipeline.preserved_names import PreservedNames
from graphxform.pipeline.registry import find_pass
from graphxform.pipeline.report import NoteKind, PassReport
from graphxform.running.compare import open_side
from graphxform.running.judging import judge
from graphxform.running.model import Model
from graphxform.running.pairing import ClashError
from graphxform.running.planning import plan_all
from graphxform.running.process import Engine, running_engine
from graphxform.running.report import Comparison
from graphxform.running.settings import Settings
from graphxform.running.verdicts import Criterion


@dataclass(frozen=True, eq=False)
class _Stage:
    """The model after a step, with what that step declared."""

    name: str
    model: Model
    passes: Sequence[PassInfo] = ()  # those of the step, and the lossy ones that they ran
    preserved: PreservedNames | None = None
    changes: int = 0  # how many of the renamings had been made

    @property
    def lossy_passes(self) -> list[PassInfo]:
        return [info for info in self.passes if info.lossy]

    @property
    def only_loses_precision(self) -> bool:
        return all(info.only_loses_precision for info in self.lossy_passes)

    @property
    def reshapes_inputs(self) -> bool:
        return any(info.reshapes_inputs for info in self.passes)

    @property
    def changes_batch_size(self) -> bool:
        return any(info.changes_batch_size for info in self.passes)


@dataclass
class Verifier:
    """Is shown a model after each step of a conversion, and then checks them. Showing copies no large tensor."""

    settings: Settings
    _stages: list[_Stage] = field(default_factory=list)
    _pins: dict[str, object] = field(default_factory=dict)

    def begin(self, module: Module, checkpoint: str | None, restore_op: str | None, pins: Mapping[str, object]) -> None:
        """Note the original, where its variables come from, and the inputs that are pinned outside the pipeline."""
        self._stages = [_Stage("", Model.of(module, "the original", checkpoint, restore_op))]
        self._pins = dict(pins)

    def after(
        self,
        step: Pass | str,
        module: Module,
        preserved: PreservedNames | None = None,
        report: PassReport | None = None,
    ) -> None:
        """Note the model after a pass, or after freezing or packing."""
        passes = step._parts() if isinstance(step, Pass) else []
        self._pins |= {option_of(part, "name"): option_of(part, "value") for part in passes if part.info.pins_input}
        name = step if isinstance(step, str) else step.info.name
        model = Model.of(module, f"the result of {name}")
        if any(part.info.edits_signatures for part in passes):
            self._stages = [replace(s, model=replace(s.model, signatures=model.signatures)) for s in self._stages]
        delegated = [name for text in report._notes_of(NoteKind.LOSSY) for name in report.notes[text]] if report else []
        infos = [part.info for part in passes] + [find_pass(inner).info for inner in delegated]
        self._stages.append(_Stage(name, model, infos, preserved, len(preserved.changes) if preserved else 0))

    def before_cut(self, module: Module, keys: Mapping[str, str]) -> None:
        """If the original lacks a tensor that is to be fed, check the whole model so far, and go on from that."""
        first, settings = self._stages[0], self.settings
        if not keys and all(name in first.model.module.graph or name not in module.graph for name in settings.inputs):
            return
        flat = _Stage("inlining", Model.of(module, "the whole model").with_assets_of(first.model))
        whole = {name: feed for name, feed in settings.feeds.items() if name not in (*settings.inputs, *keys)}
        Verifier(replace(settings, inputs=(), feeds=whole), [*self._stages, flat], self._pins).check()
        feeds = {keys.get(name, name): feed for name, feed in settings.feeds.items()}
        inputs = tuple(name.partition("@")[0] for name in settings.inputs)
        self._stages, self.settings = [flat], replace(settings, inputs=inputs, feeds=feeds)

    def check(self) -> Comparison:
        """How the result compares with the original. Raise if it must not be written."""
        stages, tolerance = self._stages, self.settings.tolerance
        if len(stages) == 1:
            stages.append(replace(stages[0], name="none", model=replace(stages[0].model, label="the result")))
        try:
            with running_engine(self.settings.python, self.settings.timeout) as engine:
                # Beside a new batch size, another new first dimension would be taken for the batch.
                if not (any(s.reshapes_inputs for s in stages) and any(s.changes_batch_size for s in stages)):
                    with suppress(ClashError):
                        return self._check(engine, stages, tolerance)
                return self._check_apart(engine, stages, tolerance)
        except Error as error:
            raise error.reworded(f"not written: {error}") from None

    def check_file(self, path: Path, *, is_lossy: bool) -> Comparison:
        """How the result compares once it is a file of another runtime. Raise if it must not be written.

        It is held to the original, unless a pass was meant to change that: then to the last stage, as checked.
        """
        first, last = self._stages[0], self._stages[-1]
        is_changed = any(s.lossy_passes or s.reshapes_inputs or s.changes_batch_size or s.changes for s in self._stages)
        model = last.model.with_assets_of(first.model) if is_changed else first.model
        settings = self._settings_for(model)
        if is_changed:
            names = _renamed(first, last)
            settings = replace(
                settings, inputs=(), outputs=(), feeds={names.get(n, n): v for n, v in settings.feeds.items()}
            )
        try:
            with running_engine(settings.python, settings.timeout) as engine:
                written = open_side(path, "", None, None, engine, replace(settings, signature=None), label="the file")
                result = judge(
                    engine,
                    plan_all([model, written], settings, strict=False),
                    Criterion(settings.tolerance, lossy=is_lossy),
                    locate=False,
                )
            if result.verdict == "different":
                raise RunError(f"the file gives other results in its runtime: {_finding(result)}")
            _require_proof(result)
        except Error as error:
            raise error.reworded(f"not written: {error}") from None
        result.lossy = "integer arithmetic" if is_lossy else ""
        return result

    def _check_apart(self, engine: Engine, stages: list[_Stage], tolerance: float | None) -> Comparison:
        """Check each step that reshapes an input apart from those around it, unless no input fits both its sides."""
        reshaping = [index for index, stage in enumerate(stages) if stage.reshapes_inputs and index]
        bounds = sorted({0, *reshaping, *(index - 1 for index in reshaping), len(stages) - 1})
        results, notes = [], []
        for start, end in pairwise(bounds):
            try:
                results.append(self._check(engine, stages[start : end + 1], tolerance))
            except ClashError:
                if end not in reshaping:
                    raise
                why = "since the original takes no input of the new shape"
                notes.append(f"{stages[end].name} itself was not verified, {why}")
                if end == bounds[-1]:  # the result must still run
                    results.append(self._require_same(engine, [stages[end]] * 2, tolerance))
        result = next((found for found in results if found.lossy), results[-1])
        result.notes += notes
        return result

    def _check(self, engine: Engine, stages: list[_Stage], tolerance: float | None) -> Comparison:
        lossy = [index for index, stage in enumerate(stages) if stage.lossy_passes and index]
        if not lossy:
            return self._require_same(engine, stages, tolerance)
        for start, end in zip([0, *lossy], [*lossy, len(stages)], strict=True):
            if end - start > 1:
                self._require_same(engine, stages[start:end], None)
        approximating = [index for index in lossy if stages[index].only_loses_precision]
        if tolerance is not None or approximating == lossy:
            return self._require_close(engine, stages, tolerance)
        for index in approximating:
            self._require_close(engine, stages[index - 1 : index + 1], None)
        # The other lossy passes are meant to change the results, so their error is only reported.
        result = self._compare(engine, stages[0], stages[-1], Criterion(0, lossy=True), locate=False)
        _require_proof(result)
        result.lossy = _lossy_names(stages)
        return result

    def _require_close(self, engine: Engine, stages: Sequence[_Stage], tolerance: float | None) -> Comparison:
        """Raise if the lossy steps among some stages cost more than the tolerance, or else the default limit."""
        result = self._compare(engine, stages[0], stages[-1], Criterion(tolerance, lossy=True), locate=True)
        result.lossy = _lossy_names(stages)
        if result.verdict == "different":
            message = f"{result.lossy} cost more than the tolerance of {result.tolerance:g}: {_finding(result)}"
            if tolerance is None:
                message += "; --feed measures it on your own inputs, and --tolerance sets another limit"
            raise RunError(message)
        _require_proof(result)
        return result

    def _require_same(self, engine: Engine, stages: Sequence[_Stage], tolerance: float | None) -> Comparison:
        """Raise unless the last stage gives the first one's results, and then name the first that does not."""

        def outcome(index: int, *, locate: bool = False) -> Comparison | RefusedError:
            try:
                return self._compare(engine, stages[0], stages[index], Criterion(tolerance), locate=locate)
            except RefusedError as error:
                if error.model != stages[index].model.label:
                    raise
                return error

        def is_wrong(found: Comparison | RefusedError) -> bool:
            return isinstance(found, RefusedError) or found.verdict == "different"

        right, wrong = 0, len(stages) - 1
        if isinstance(whole := outcome(wrong), Comparison) and not is_wrong(whole):
            _require_proof(whole)
            return whole
        while wrong - right > 1:
            middle = (right + wrong) // 2
            right, wrong = (right, middle) if is_wrong(outcome(middle)) else (middle, wrong)
        found = outcome(wrong, locate=True)
        what = (
            f"broke the model: {found}"
            if isinstance(found, RefusedError)
            else f"changed the results: {_finding(found)}"
        )
        raise RunError(f"{stages[wrong].name} {what}")

    def _compare(self, engine: Engine, old: _Stage, new: _Stage, criterion: Criterion, *, locate: bool) -> Comparison:
        first = self._stages[0]
        names = _renamed(first, old), _renamed(first, new) | _renamed(old, new)
        models = [
            replace(s.model, renamed=some) if some else s.model for s, some in zip((old, new), names, strict=True)
        ]
        models = [model.with_assets_of(first.model) for model in models]
        between = self._stages[self._stages.index(old) + 1 : self._stages.index(new) + 1]
        settings = replace(self._settings_for(old.model), batch_size_changed=any(s.changes_batch_size for s in between))
        return judge(engine, plan_all(models, settings, strict=old is first), criterion, locate=locate)

    def _settings_for(self, old: Model) -> Settings:
        """The settings for comparing a model with what the conversion has made of it."""
        signature = self.settings.signature if self.settings.signature in old.signatures else None
        return replace(self.settings, pins=self._pins, signature=signature, needs_all_outputs=False)


def _renamed(old: _Stage, new: _Stage) -> dict[str, str]:
    """What the nodes and the fed tensors that passes have renamed in between are called now."""
    names: dict[str, str] = {}
    if new.preserved:
        for name, successors in new.preserved.changes[old.changes : new.changes]:
            steps = (
                {name: successors} if isinstance(successors, str) else {f"{name}:{p}": n for p, n in successors.items()}
            )
            names = steps | {first: steps.get(split_port(current)[0], current) for first, current in names.items()}
    return names


def _lossy_names(stages: Sequence[_Stage]) -> str:
    return " and ".join(dict.fromkeys(stage.name for stage in stages[1:] if stage.lossy_passes))


def _require_proof(result: Comparison) -> None:
    if result.doubts:
        raise RunError(f"nothing is proved: {result.doubts[0]}")


def _finding(result: Comparison) -> str:
    worst = result.worst
    errors = f"off by {worst.absolute_error:.3g}, a relative error of {worst.relative_error:.3g}"
    where = f"; the models first differ at {result.first_difference}" if result.first_difference else ""
    return f"{worst.name!r}: {worst.remark or errors}{where}"
