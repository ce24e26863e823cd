"""What a comparison found, as data and as text."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from graphxform.errors import counted
from graphxform.lines import Line, Tone, as_text

Verdict = Literal["same", "different", "inconclusive"]

_SHOWN = 20
_TONES: dict[str, Tone] = {"same": "plain", "different": "bad", "inconclusive": "warning"}


@dataclass(frozen=True)
class OutputError:
    """How far one output is off, at worst. `top_choices` counts the rows of class scores that agree, and all rows."""

    name: str
    signature: str | None
    verdict: Verdict
    absolute_error: float
    relative_error: float
    top_choices: tuple[int, int] | None
    remark: str | None


@dataclass(frozen=True)
class FirstDifference:
    """The first node, among those that both models have, whose output differs."""

    node: str
    old_op: str
    new_op: str
    absolute_error: float
    relative_error: float
    iteration: int | None
    has_equal_inputs: bool  # so that the node itself, and no rounding before it, makes the difference
    remark: str | None

    def __str__(self) -> str:
        op = self.old_op if self.old_op == self.new_op else f"{self.old_op}, now {self.new_op}"
        when = "" if self.iteration is None else f", in iteration {self.iteration}"
        errors = f"absolute error {self.absolute_error:.3g}, relative {self.relative_error:.3g}"
        return f"{self.node!r} ({op}){when}: {self.remark or errors}"


@dataclass
class Comparison:
    """The result of `gx.compare`. Ask for `same`: that it is not `different` may only mean that nothing was shown."""

    tolerance: float
    engine: str = ""
    runs: int = 0
    outputs: list[OutputError] = field(default_factory=list)
    first_difference: FirstDifference | None = None
    doubts: list[str] = field(default_factory=list)  # why nothing is proved
    notes: list[str] = field(default_factory=list)
    lossy: str | None = None  # the lossy passes of a conversion that was verified

    def __bool__(self) -> bool:
        raise TypeError("a comparison has three verdicts; ask for its `same` or its `verdict`")

    @property
    def verdict(self) -> Verdict:
        """`different` if any output is; otherwise `inconclusive` if there are doubts."""
        if any(output.verdict == "different" for output in self.outputs):
            return "different"
        return "inconclusive" if self.doubts else "same"

    @property
    def same(self) -> bool:
        """Whether the models were shown to give the same results."""
        return self.verdict == "same"

    @property
    def worst(self) -> OutputError:
        """The output with the largest relative error, and first one that is too large."""
        return max(self.outputs, key=lambda output: (output.verdict == "different", output.relative_error))

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain data. An error that has no size is "inf", which JSON has no number for."""
        plain = asdict(self, dict_factory=lambda items: {k: "inf" if v == math.inf else v for k, v in items})
        return {"same": self.same, "verdict": self.verdict, **plain}

    def __str__(self) -> str:
        return as_text(self._lines())

    def _summary(self) -> str:
        """For the report of a conversion."""
        what = f"the cost of {self.lossy}" if self.lossy else "the same results"
        head = Line(f"verify: {what}, on {counted(self.runs, 'set')} of inputs, in {self.engine}")
        return as_text([head, *(Line(f"  {text}") for text in (*(line.text for line in self._table()), *self.notes))])

    def _lines(self) -> list[Line]:
        lines = [*self._table(), *(Line(f"Note: {note}", "faint") for note in self.notes)]
        if self.first_difference:
            lines.append(Line(f"The models first differ at {self.first_difference}", "bad"))
        how = f"on {counted(self.runs, 'set')} of inputs, with a tolerance of {self.tolerance:g}, in {self.engine}"
        if self.verdict == "inconclusive":
            return [*lines, *(Line(f"Nothing is proved: {doubt}", "warning") for doubt in self.doubts)]
        return [
            *lines,
            Line(f"The results are the same {how}", "good") if self.same else Line(f"The results differ {how}", "bad"),
        ]

    def _table(self) -> Iterator[Line]:
        ranked = sorted(self.outputs, key=lambda output: output.verdict == "same")[:_SHOWN]
        is_several = len({output.signature for output in self.outputs}) > 1
        names = [f"{output.signature}: {output.name}" if is_several else output.name for output in ranked]
        width = max(map(len, ["Output", *names]))
        yield Line(f"{'Output':{width}}  Absolute error  Relative error", "heading")
        for name, output in zip(names, ranked, strict=True):
            remarks = [output.remark or ("too large" if output.verdict == "different" and not self.lossy else None)]
            if output.top_choices:
                remarks.append("the top choice agrees in {:,} of {:,}".format(*output.top_choices))
            errors = f"{output.absolute_error:<14.3g}  {output.relative_error:<14.3g}"
            yield Line(f"{name:{width}}  {errors}  {'; '.join(filter(None, remarks))}".rstrip(), _TONES[output.verdict])
        if len(self.outputs) > _SHOWN:
            yield Line(f"and {counted(len(self.outputs) - _SHOWN, 'more output')}", "faint")
