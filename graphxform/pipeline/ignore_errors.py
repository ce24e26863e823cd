"""`ignore_errors=true`: a step of a pipeline that is undone if it fails."""

from dataclasses import replace

from graphxform.errors import PassError
from graphxform.ir.module import Module
from graphxform.ir.snapshot import Snapshot
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.runner import run_passes

UNDONE = "failed and was undone"


class IgnoreErrors(Pass):
    """Runs passes as one step under a given name. If any fails, the module is as it was before the first."""

    def __init__(self, name: str, steps: list[Pass]) -> None:
        vars(self).update(_steps=steps, info=replace(self.info, name=name))

    def __repr__(self) -> str:
        return f"IgnoreErrors({self.steps!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IgnoreErrors) and self.steps == other.steps

    @property
    def steps(self) -> list[Pass]:
        """The passes that it runs."""
        return list(vars(self)["_steps"])

    def run(self, module: Module, context: Context) -> None:
        interface = replace(context._interface, renames=[])
        before = Snapshot(module, *vars(interface).values())
        watched = [_Watched(step) for step in self.steps]
        try:
            report = run_passes(module, watched, interface, allow_invalid=False)
        except PassError as error:
            before.restore()
            context.note(f"{UNDONE}: {error}")
            return
        context._interface.renames.extend(interface.renames)
        for step in watched:
            context._successors.update(step.successors)
        context.expect_faults()  # any that are there now, the inner run has allowed
        for part in report.passes:
            for what, count in part.changes.items():
                context.changed(what, count)
            context._report.skipped.update(part.skipped)
            context._report.notes.update(part.notes)


class _Watched(Pass):
    """A pass that remembers the inputs which it replaced, since the outer run has to allow for them too."""

    def __init__(self, step: Pass) -> None:
        vars(self).update(_step=step, _successors={}, info=step.info)

    @property
    def successors(self) -> dict[str, dict[int, str]]:
        """The placeholders that took the place of each input's ports."""
        return dict(vars(self)["_successors"])

    def run(self, module: Module, context: Context) -> None:
        vars(self)["_step"].run(module, context)
        vars(self).update(_successors=context._successors)
