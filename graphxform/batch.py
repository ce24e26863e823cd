"""Converting files: one, or every graph in a tree."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import exists, isfile, realpath  # unlike their twins in pathlib, these never raise
from pathlib import Path
from typing import Any

from graphxform import api
from graphxform.dialect.registry import register_op_list
from graphxform.errors import Error, LoadError, NotAGraphError, SaveError, printable
from graphxform.ir.module import Module
from graphxform.passes.base import Pass
from graphxform.passes.pipeline import Pipeline, resolve_pipeline
from graphxform.passes.report import Report

# Content decides what a file is. These only decide whether one that is no graph is worth an error.
_GRAPH_SUFFIXES = frozenset({".pb", ".pbtxt", ".graphdef"})


@dataclass(frozen=True)
class Job:
    """What to do to each graph."""

    passes: Sequence[Pass]
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    keep: Sequence[str] = ()
    allow_invalid: bool = False

    @classmethod
    def of(cls, pipeline: Pipeline, *, op_defs: Sequence[api.StrPath] = (), **settings: Any) -> "Job":
        """Check a pipeline, and register the custom ops that the graphs will need."""
        for path in op_defs:
            register_op_list(path)
        return cls(resolve_pipeline(pipeline), **settings)

    def run(self, source: Path) -> tuple[Module, Report]:
        """Load and transform one graph. Every error names the source."""
        module = api.load(source)
        names = {"inputs": self.inputs, "outputs": self.outputs, "keep": self.keep}
        try:
            return module, api.transform(module, self.passes, **names, allow_invalid=self.allow_invalid)
        except Error as error:
            raise type(error)(f"{printable(str(source))}: {error}") from error


@dataclass(frozen=True)
class Outcome:
    """What became of one file: a report, an error, or neither if it was not a graph."""

    source: Path
    target: Path
    report: Report | None = None
    error: Error | None = None


def convert_file(source: Path, target: Path, job: Job, *, keep_form: bool = False) -> Report:
    """Load, transform and save. Every error names the source, or else the target."""
    if _is_same(source, target):
        raise SaveError(f"{printable(str(target))}: this is the input, which is never overwritten")
    module, report = job.run(source)
    api.save(module, target, text=module._was_text if keep_form else None, allow_invalid=job.allow_invalid)
    return report


def convert_tree(source: Path, target: Path, job: Job) -> Iterator[Outcome]:
    """Mirror a tree's graphs under `target`, in the forms that they have. One failure costs only that file."""
    if isfile(target):
        raise SaveError(f"{printable(str(target))}: the source is a folder, so the target must be one too")
    if _is_same(source, target):
        raise SaveError(f"{printable(str(target))}: this is the input folder, which is never overwritten")
    files = list(_files(source, target))
    inputs = {realpath(path) for path in files}
    for path in files:
        mirrored = target / path.relative_to(source)
        try:
            if realpath(mirrored) in inputs:
                raise SaveError(f"{printable(str(mirrored))}: this is an input, which is never overwritten")
            yield Outcome(path, mirrored, report=convert_file(path, mirrored, job, keep_form=True))
        except Error as error:
            is_bystander = isinstance(error, NotAGraphError) and path.suffix.lower() not in _GRAPH_SUFFIXES
            yield Outcome(path, mirrored, error=None if is_bystander else error)


def _is_same(source: Path, target: Path) -> bool:
    try:
        return target.samefile(source)
    except OSError:  # one is missing or out of reach, and reading or writing it will say so
        return False


def _files(root: Path, target: Path) -> Iterator[Path]:
    """The files under `root` in a fixed order, without the target folder if it lies inside."""

    def refuse(error: OSError) -> None:
        raise LoadError(f"{printable(str(error.filename))}: cannot read: {error.strerror}")

    seen = {realpath(target)}
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(realpath(folder))  # a link back to here would never end
        subfolders[:] = sorted(name for name in subfolders if realpath(Path(folder, name)) not in seen)
        for path in (Path(folder, name) for name in sorted(names)):
            if isfile(path) or (path.suffix.lower() in _GRAPH_SUFFIXES and not exists(path)):  # a broken link
                yield path
