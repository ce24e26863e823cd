"""`gx.check`: running every check on every graph, and trying each remedy on a copy."""

from __future__ import annotations

import gc
import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain, filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphxform import api
from graphxform.conversion.discovery import Selection, discover, is_bystander, is_saved_model
from graphxform.errors import Error, LoadError, NotFoundError, as_argument, printable
from graphxform.formats.form import Container, Form
from graphxform.formats.output import serialize
from graphxform.formats.source import open_message, open_path, source_of
from graphxform.inspection.checks.findings import Judge
from graphxform.inspection.checks.metadata import check_side_files, check_surroundings, check_variables
from graphxform.inspection.checks.nodes import check_nodes
from graphxform.inspection.checks.report import CheckReport, Problem, Verdict
from graphxform.inspection.checks.shapes import check_shapes
from graphxform.inspection.opening import Tags
from graphxform.ir.module import Module
from graphxform.pipeline.preserved_names import Names, as_list

if TYPE_CHECKING:
    from graphxform.inspection.checks.target_check import TargetCheck

_RENAMING_CHARACTERS = 500  # of a command; cmd.exe takes 8,191 in all
_RENAME = "rename-node"


def check(
    model: Any,
    *,
    tags: Tags = None,
    runtime: str | None = None,
    signature: str | None = None,
    inputs: Names = None,
    outputs: Names = None,
    input_shapes: Mapping[str, Any] | None = None,
    pin: Mapping[str, object] | None = None,
) -> CheckReport:
    """Say whether TensorFlow would load a model, and list all its problems. The result is true if none is an error.

    `model` is a Module, anything that `load` takes, or a tree of models. Without `tags`, every MetaGraph of a
    SavedModel on disk is checked. With a `runtime`, each node which that target would refuse is an error too; the
    arguments after it say how the runtime would be given the model.
    """
    target, options = None, (signature, as_list(inputs), as_list(outputs), input_shapes or {}, pin or {})
    if runtime is not None or any(options):
        from graphxform.inspection.checks.target_check import TargetCheck  # which loads the targets

        target = TargetCheck.of(runtime, *options)
    with api.bulk_work():
        if not isinstance(model, str | os.PathLike):
            return CheckReport([_verdict(api.as_module(model, tags), None, target)])
        path, tag_set = Path(model), as_list(tags) or None
        if os.path.isdir(path) and not is_saved_model(path):
            return _check_tree(path, tag_set, target and replace(target, is_one_of_many=True))
        try:
            return CheckReport([_verdict(module, path, target) for module in open_path(path, tag_set, every=True)])
        except LoadError as error:
            if not os.path.exists(path):
                raise
            return CheckReport([_unreadable(path, error)])


def _check_tree(root: Path, tags: list[str] | None, target: TargetCheck | None) -> CheckReport:
    verdicts, skipped = [], 0
    for relative, obstacle in discover(root, root, Selection()):
        path = root / relative
        try:
            if obstacle:
                raise obstacle
            verdicts += [_verdict(module, path, target) for module in open_path(path, tags, every=True)]
        except (LoadError, NotFoundError) as error:
            if is_bystander(path, error):
                skipped += 1
            else:
                verdicts.append(_unreadable(path, error))
        gc.collect(1)  # each graph is full of cycles, and the collector is paused
    if not verdicts:
        raise LoadError(f"{printable(str(root))}: there is no model in this folder")
    return CheckReport(verdicts, skipped)


def _unreadable(path: Path, error: Error) -> Verdict:
    cause = str(error).removeprefix(f"{printable(str(path))}: ")
    return Verdict(str(path), (), [Problem("unreadable", cause, "load")])


def _verdict(module: Module, path: Path | None, target: TargetCheck | None) -> Verdict:
    copy = _copier(module)
    problems = _tried(_problems(module if path else copy()), copy)  # a caller's module must stay as it is
    problems += map(Judge(module).problem, chain(check_side_files(module), check_variables(module)))
    problems.sort(key=lambda problem: problem.fails is None)
    fixes = [problem.fix for problem in problems if problem.fails and problem.fix]
    command = _command(module, path, sorted(dict.fromkeys(fixes), key=_is_rename, reverse=True)) if fixes else None
    verdict = Verdict(None if path is None else str(path), module.tags, problems, command)
    return target.added_to(verdict, module, copy, path) if target else verdict


def _copier(module: Module) -> Callable[[], Module]:
    """Makes copies of a module as TensorFlow would get it, for the rules and the remedies to change."""
    form = Form(Container.META_GRAPH if module._meta_graph else Container.GRAPH)
    chunks = serialize(module, form.container)
    return lambda: open_message(form, b"".join(chunks))[0]


def _problems(module: Module) -> list[Problem]:
    findings = chain(check_surroundings(module), check_nodes(module), check_shapes(module))
    return list(dict.fromkeys(map(Judge(module).problem, findings)))


def _tried(problems: list[Problem], copy: Callable[[], Module]) -> list[Problem]:
    """The problems, without the fixes that turn out not to mend them."""
    fixes = list(dict.fromkeys(problem.fix for problem in problems if problem.fix))
    renames = list(filter(_is_rename, fixes))  # of which there may be thousands, too many to try one by one
    remaining: dict[str, set[tuple[str | None, str]] | None] = {}
    for group in filter(None, [renames, *([fix] for fix in fixes if not _is_rename(fix))]):
        remaining |= dict.fromkeys(group, _left_after(group, copy()))
        gc.collect(0)  # or every copy would stay, since the collector is paused

    def is_mended(problem: Problem) -> bool:
        left = remaining.get(problem.fix or "")
        return left is not None and _identity(problem) not in left

    return [problem if is_mended(problem) else replace(problem, fix=None) for problem in problems]


def _left_after(fixes: list[str], module: Module) -> set[tuple[str | None, str]] | None:
    try:
        api.transform(module, fixes)
    except Error:
        return None
    return set(map(_identity, _problems(_copier(module)())))


def _identity(problem: Problem) -> tuple[str | None, str]:
    return problem.node, problem.message if problem.node is None else problem.rule


def _is_rename(fix: str) -> bool:
    return fix.startswith(_RENAME)


def _command(module: Module, path: Path | None, fixes: list[str]) -> str:
    if sum(map(len, filter(_is_rename, fixes))) > _RENAMING_CHARACTERS:
        fixes = ["legalize-names", *filterfalse(_is_rename, fixes)]
    pipeline = " ".join(fixes)
    if path is None:
        return f"gx.transform(module, {pipeline!r})"
    source = source_of(module)
    if source.saved_model and source.beside:
        folder = source.beside.folder if path.is_file() or path.name in ("", "..") else path
        target = folder.with_name(f"mended.{folder.name}")
    else:
        target = path.with_name(f"mended.{path.name}")
    words = map(as_argument, (path, target))
    return shlex.join(["graphxform", "convert", *words, "-p", pipeline])
