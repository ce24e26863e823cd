"""The outcome of converting one model: its status, its report or its error."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from graphxform.errors import Error
from graphxform.pipeline.report import Report

if TYPE_CHECKING:
    from graphxform.running.report import Comparison

Status = Literal["converted", "up-to-date", "failed", "skipped"]
STATUSES: tuple[Status, ...] = ("converted", "up-to-date", "failed", "skipped")


@dataclass(frozen=True)
class Outcome:
    """What became of one file or SavedModel. `error` says why it failed, or why it was not taken for a model."""

    source: Path
    target: Path
    status: Status
    report: Report | None = None
    error: Error | None = None
    comparison: Comparison | None = None  # with the original, if the conversion was verified
    next_command: str | None = None  # which takes the result into its runtime

    def to_dict(self) -> dict[str, Any]:
        """The outcome as plain data, ready for JSON."""
        entry = {"source": str(self.source), "target": str(self.target), "status": self.status}
        if self.error:
            entry["error" if self.status == "failed" else "reason"] = str(self.error)
        if self.next_command:
            entry["next"] = self.next_command
        verified = {} if self.comparison is None else {"verify": self.comparison.to_dict()}
        return entry | (self.report.to_dict() if self.report else {}) | verified
