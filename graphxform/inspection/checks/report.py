"""What `check` found, for people and for programs."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from graphxform.errors import counted, listing
from graphxform.lines import Line, as_text

Stage = Literal["load", "run", "target"]

_CONDITIONS = {"custom-op": "its custom ops are registered", "missing-file": "its missing files are back"}


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong.

    `fails` says when TensorFlow gives up on it, is "target" if the target does, and is None for a warning. `node` is
    `name` or `name@function`, and None for a problem of the whole model. `fix` is a pipeline that has been tried on
    this problem, and mends it.
    """

    rule: str
    message: str
    fails: Stage | None = None
    node: str | None = None
    op: str | None = None
    fix: str | None = None

    @property
    def severity(self) -> str:
        """Either "error" or "warning"."""
        return "error" if self.fails else "warning"


@dataclass(frozen=True)
class TargetForecast:
    """What stands between a model and a target.

    `command` is the next to run: the runtime's own, or the conversion that it needs first. If no conversion is
    enough, `left` has the nodes that would still be refused, by reason, and `advice` may name a cut.
    """

    name: str
    runtime: str
    command: str | None = None
    left: dict[str, list[str]] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)

    def _lines(self) -> list[Line]:
        lines = [Line(f"  even after converting: {listing(nodes)}: {why}", "bad") for why, nodes in self.left.items()]
        return lines + [Line(f"  {text}") for text in (*self.advice, self.command and f"next: {self.command}") if text]


@dataclass(frozen=True)
class Verdict:
    """The problems of one graph, errors first. `command` applies all their fixes."""

    source: str | None
    tags: tuple[str, ...]
    problems: list[Problem]
    command: str | None = None
    target: TargetForecast | None = None

    @property
    def ok(self) -> bool:
        """Whether there are no errors."""
        return not any(problem.fails for problem in self.problems)

    @property
    def loads(self) -> bool:
        """Whether TensorFlow would load it, given its custom ops and its missing files."""
        return all(problem.fails != "load" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        """The verdict as plain data."""
        problems = [{"severity": problem.severity, **asdict(problem)} for problem in self.problems]
        head = {"source": self.source, "tags": list(self.tags), "ok": self.ok, "loads": self.loads}
        target = {"target": asdict(self.target)} if self.target else {}
        return head | {"problems": problems, "command": self.command} | target

    def _lines(self) -> list[Line]:
        name = (self.source or "the model") + (f" (tags {','.join(self.tags)})" if self.tags else "")
        lines = [Line(f"{name}: {self._conclusion()}", "good" if self.ok else "heading")]
        alike: dict[Problem, list[str]] = {}
        for problem in self.problems:
            if problem.fails in ("load", "run"):
                op = f" ({problem.op})" if problem.op else ""
                where = "" if problem.node is None else f"{problem.node!r}{op}: "
                lines.append(Line(f"  error: {where}{problem.message}{_hint(problem.fix)}", "bad"))
            else:
                alike.setdefault(Problem("", problem.message, problem.fails, fix=problem.fix), []).extend(
                    filter(None, [problem.node])
                )
        for kind, nodes in alike.items():
            text = f"  {kind.severity}: {f'{listing(nodes)}: ' if nodes else ''}{kind.message}{_hint(kind.fix)}"
            lines.append(Line(text, "bad" if kind.fails else "warning"))
        if self.command:
            left = sum(1 for problem in self.problems if problem.fails in ("load", "run") and not problem.fix)
            lines.append(Line(f"  to mend {f'all errors but {left}' if left else 'it'}: {self.command}"))
        return lines + (self.target._lines() if self.target else [])

    def _conclusion(self) -> str:
        if self.target and all(problem.fails in (None, "target") for problem in self.problems):
            return f"{self.target.name} would {'take' if self.ok else 'refuse'} it"
        if not self.loads:
            return "TensorFlow would not load it"
        rules = {problem.rule for problem in self.problems}
        lacks = " and ".join(condition for rule, condition in _CONDITIONS.items() if rule in rules)
        loads = f"TensorFlow would load it once {lacks}" if lacks else "TensorFlow would load it"
        return loads if self.ok else f"{loads}, but cannot run all of it"


@dataclass(frozen=True)
class CheckReport:
    """A verdict on each graph that was checked. `skipped` counts the other files of a tree. True if all is `ok`."""

    models: list[Verdict] = field(default_factory=list)
    skipped: int | None = None

    @property
    def ok(self) -> bool:
        """Whether no model has an error."""
        return all(model.ok for model in self.models)

    @property
    def problems(self) -> list[Problem]:
        """The problems of all the models."""
        return [problem for model in self.models for problem in model.problems]

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        return {"ok": self.ok, "skipped": self.skipped or 0, "models": [model.to_dict() for model in self.models]}

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> list[Line]:
        is_tree = self.skipped is not None
        shown = [m for m in self.models if m.problems or not is_tree or (m.target and len(self.models) == 1)]
        lines = [line for model in shown for line in model._lines()]
        if is_tree:
            failed = sum(not model.ok for model in self.models)
            others = counted(self.skipped or 0, "other file")
            summary = f"{len(self.models) - failed} passed, {failed} failed, {others} skipped"
            lines.append(Line(summary, "good" if self.ok else "heading"))
        return lines


def _hint(fix: str | None) -> str:
    return f" [-p {fix.partition('(')[0]}]" if fix else ""
