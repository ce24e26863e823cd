"""`ignore_errors=true`: a step of a pipeline that is undone if it fails."""

from collections.abc import Callable

from graphxform.errors import PassError
from graphxform.ir.module import Module
from graphxform.ir.snapshot import Snapshot
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.report import Note, NoteKind
from graphxform.pipeline.runner import run_passes


class IgnoreErrors(Pass):
    """Runs passes as one step under a given name. If any fails, the module is as it was before the first."""

    def __init__(self, name: str, steps: list[Pass]) -> None:
        vars(self).update(_steps=steps, info=self.info._replace(name=name))

    def __repr__(self) -> str:
        return f"IgnoreErrors({self.steps!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IgnoreErrors) and self.steps == other.steps

    @property
    def steps(self) -> list[Pass]:
        """The passes that it runs."""
        return list(vars(self)["_steps"])

    def _parts(self) -> list[Pass]:
        return self.steps

    def _map_parts(self, change: Callable[[Pass], Pass]) -> Pass:
        return IgnoreErrors(self.info.name, list(map(change, self.steps)))

    def run(self, module: Module, context: Context) -> None:
        before = Snapshot(module, *vars(context._preserved).values())
        try:
            report = run_passes(module, self.steps, context._preserved, allow_invalid=False)
        except PassError as error:
            before.restore()
            context.note(Note.of(NoteKind.UNDONE, f"failed and was undone: {error}"))
            return
        context.expect_faults()  # any that are there now, the inner run has allowed
        for part in report.passes:
            context._report._absorb(part)
