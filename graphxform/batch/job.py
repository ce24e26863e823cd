"""What to do to a model, and what became of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import graphxform
from graphxform import api
from graphxform.dialect.registry import parse_op_list, read_op_list, register_op_list
from graphxform.errors import Error, printable
from graphxform.formats.source import open_path
from graphxform.ir.module import Module
from graphxform.passes.base import Pass
from graphxform.passes.interface import Names, as_list
from graphxform.passes.pipeline import Pipeline, resolve_pipeline
from graphxform.passes.report import Report, merge_reports

Status = Literal["converted", "up-to-date", "failed", "skipped"]
STATUSES: tuple[Status, ...] = ("converted", "up-to-date", "failed", "skipped")


@dataclass(frozen=True)
class Job:
    """A pipeline and its settings. It holds all that another process needs to run it."""

    passes: tuple[Pass, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    keep: tuple[str, ...]
    tags: tuple[str, ...] | None
    op_lists: tuple[bytes, ...]
    allow_invalid: bool

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        *,
        inputs: Names = None,
        outputs: Names = None,
        keep: Names = None,
        tags: Names = None,
        op_defs: Sequence[api.StrPath] = (),
        allow_invalid: bool = False,
    ) -> "Job":
        """Check a pipeline, and read the files of custom ops."""
        op_lists = tuple(read_op_list(Path(path)).SerializeToString(deterministic=True) for path in op_defs)
        fed, fetched, kept, tag_set = (tuple(as_list(names)) for names in (inputs, outputs, keep, tags))
        return cls(tuple(resolve_pipeline(pipeline)), fed, fetched, kept, tag_set or None, op_lists, allow_invalid)

    @property
    def recipe(self) -> str:
        """A digest of all that decides the output, besides the source."""
        return hashlib.sha256(repr((graphxform.__version__, self)).encode()).hexdigest()

    def run(self, source: Path, *, every: bool = False) -> tuple[Module, Report]:
        """Load and transform a model; with `every`, each MetaGraph that the tags allow. Errors name the source."""
        for op_list in self.op_lists:
            register_op_list(parse_op_list(op_list))
        with api.bulk_work():
            modules = open_path(source, self.tags, every=every)
        names = {"inputs": self.inputs, "outputs": self.outputs, "keep": self.keep}
        try:
            reports = [api.transform(m, self.passes, **names, allow_invalid=self.allow_invalid) for m in modules]
        except Error as error:
            raise type(error)(f"{printable(str(source))}: {error}") from error
        return modules[0], merge_reports(reports)


@dataclass(frozen=True)
class Outcome:
    """What became of one file or SavedModel. `error` says why it failed, or why it was not taken for a model."""

    source: Path
    target: Path
    status: Status
    report: Report | None = None
    error: Error | None = None

    def to_dict(self) -> dict[str, Any]:
        """The outcome as plain data, ready for JSON."""
        entry = {"source": str(self.source), "target": str(self.target), "status": self.status}
        if self.error:
            return entry | {"error" if self.status == "failed" else "reason": str(self.error)}
        return entry | (self.report.to_dict() if self.report else {})
