"""Holding a conversion to the original's results, and naming the pass that does not keep them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from graphxform.errors import Error, RefusedError, RunError
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.passes.editing.pin_input import PinInput
from graphxform.pipeline.base import Pass
from graphxform.pipeline.ignore_errors import IgnoreErrors
from graphxform.pipeline.preserved_names import PreservedNames
from graphxform.pipeline.report import NoteKind, PassReport
from graphxform.running.judging import judge, plan_all
from graphxform.running.model import Model
from graphxform.running.pairing import ClashError
from graphxform.running.process import Engine, running_engine
from graphxform.running.report import Comparison
from graphxform.running.settings import Settings

_SIGNATURE_EDITS = frozenset({"remove-signatures", "rename-signature"})


@dataclass(frozen=True)
class _Stage:
    """The model after a step, with what that step declared."""

    name: str
    model: Model
    is_lossy: bool = False
    reshapes: bool = False
    preserved: PreservedNames | None = None
    changes: int = 0  # how many of the interface's changes had been made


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
        passes = step.steps if isinstance(step, IgnoreErrors) else [step] if isinstance(step, Pass) else []
        self._pins |= {part.name: part.value for part in passes if isinstance(part, PinInput)}
        name = step if isinstance(step, str) else step.info.name
        model = Model.of(module, f"the result of {name}")
        if any(part.info.name in _SIGNATURE_EDITS for part in passes):  # which rename no tensor
            self._stages = [replace(s, model=replace(s.model, signatures=model.signatures)) for s in self._stages]
        is_lossy = any(p.info.lossy for p in passes) or (report is not None and bool(report._notes_of(NoteKind.LOSSY)))
        reshapes = any(p.info.name in ("set-input-shape", "set-batch-size") for p in passes)
        self._stages.append(
            _Stage(name, model, is_lossy, reshapes, preserved, len(preserved.changes) if preserved else 0)
        )

    def check(self) -> Comparison:
        """How the result compares with the original. Raise if it must not be written."""
        stages, tolerance = self._stages, self.settings.tolerance
        if len(stages) == 1:
            stages.append(replace(stages[0], name="none", model=replace(stages[0].model, label="the result")))
        try:
            with running_engine(self.settings.python, self.settings.timeout) as engine:
                try:
                    return self._check(engine, stages, tolerance)
                except ClashError:
                    return self._check_apart(engine, stages, tolerance)
        except Error as error:
            raise error.reworded(f"not written: {error}") from None

    def _check_apart(self, engine: Engine, stages: list[_Stage], tolerance: float | None) -> Comparison:
        """Check the steps before and after those that gave an input a shape which the original cannot be fed."""
        starts = [0, *(index for index, stage in enumerate(stages) if stage.reshapes)]
        for start, end in pairwise(starts):
            if end - start > 1:
                self._check(engine, stages[start:end], tolerance)
        rest = stages[starts[-1] :]
        result = self._check(engine, rest if len(rest) > 1 else rest * 2, tolerance)
        result.notes.append(
            f"{stages[starts[-1]].name} itself was not verified, since the original takes no input of the new shape"
        )
        return result

    def _check(self, engine: Engine, stages: list[_Stage], tolerance: float | None) -> Comparison:
        lossy = [index for index, stage in enumerate(stages) if stage.is_lossy and index]
        if not lossy:
            return self._require_same(engine, stages, tolerance)
        for start, end in zip([0, *lossy], [*lossy, len(stages)], strict=True):
            if end - start > 1:
                self._require_same(engine, stages[start:end], None)
        result = self._compare(engine, stages[0], stages[-1], tolerance or 0, locate=tolerance is not None)
        names = " and ".join(dict.fromkeys(stages[index].name for index in lossy))
        if result.verdict == "different" and tolerance is not None:
            raise RunError(f"{names} cost more than the tolerance of {tolerance:g}: {_finding(result)}")
        _require_proof(result)
        result.lossy = names
        return result

    def _require_same(self, engine: Engine, stages: Sequence[_Stage], tolerance: float | None) -> Comparison:
        """Raise unless the last stage gives the first one's results, and then name the first that does not."""

        def outcome(index: int, *, locate: bool = False) -> Comparison | RefusedError:
            try:
                return self._compare(engine, stages[0], stages[index], tolerance, locate=locate)
            except RefusedError as error:
                if stages[index].model.label not in str(error):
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

    def _compare(
        self, engine: Engine, old: _Stage, new: _Stage, tolerance: float | None, *, locate: bool
    ) -> Comparison:
        first = self._stages[0]
        names = _renamed(first, old), _renamed(first, new) | _renamed(old, new)
        models = [
            replace(s.model, renamed=some) if some else s.model for s, some in zip((old, new), names, strict=True)
        ]
        models = [model.with_assets_of(first.model) for model in models]
        signature = self.settings.signature if self.settings.signature in old.model.signatures else None
        settings = replace(self.settings, pins=self._pins, signature=signature)
        return judge(engine, plan_all(models, settings, strict=old is first), tolerance, locate=locate)


def _renamed(old: _Stage, new: _Stage) -> dict[str, str]:
    """What the nodes and the fed tensors that passes have renamed in between are called now."""
    names: dict[str, str] = {}
    for name, successors in new.preserved.changes[old.changes : new.changes] if new.preserved else ():
        steps = {name: successors} if isinstance(successors, str) else {f"{name}:{p}": n for p, n in successors.items()}
        names = steps | {first: steps.get(split_port(current)[0], current) for first, current in names.items()}
    return names


def _require_proof(result: Comparison) -> None:
    if result.doubts:
        raise RunError(f"nothing is proved: {result.doubts[0]}")


def _finding(result: Comparison) -> str:
    worst = result.worst
    errors = f"off by {worst.absolute_error:.3g}, a relative error of {worst.relative_error:.3g}"
    where = f"; the models first part at {result.first_difference}" if result.first_difference else ""
    return f"{worst.name!r}: {worst.remark or errors}{where}"
