"""The Python entry point of the Graph Transform Tool, which TensorFlow 2 removed."""

import logging
from collections.abc import Iterable
from typing import Any

from graphxform import api
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.passes.editing.rename_node import RenameNode
from graphxform.pipeline.base import Pass
from graphxform.pipeline.ignore_errors import IgnoreErrors
from graphxform.pipeline.parser import resolve_pipeline
from graphxform.pipeline.preserved_names import Names, as_list
from graphxform.pipeline.report import NoteKind, Report, kind_of

__all__ = ["TransformGraph"]


def TransformGraph(graph_def: Any, inputs: Names, outputs: Names, transforms: str | Iterable[str]) -> Any:
    """Apply transforms to a copy of a GraphDef, and return it as a GraphDef of the same class.

    A step that fails raises a `graphxform.Error`, or is logged as a warning if it has `ignore_errors=true`.
    """
    passes = parse_transforms(transforms)
    module = api.load(graph_def)
    report = run_transforms(module, passes, inputs, outputs)
    for note in (note for part in report.passes for note in part.notes if kind_of(note) is NoteKind.UNDONE):
        logging.getLogger(__name__).warning("a transform %s", note)
    return api.to_graph_def(module)


def parse_transforms(transforms: str | Iterable[str]) -> list[Pass]:
    """The passes that the old tool's text stands for."""
    return resolve_pipeline(transforms if isinstance(transforms, str) else " ".join(transforms), old_defaults=True)


def run_transforms(module: Module, passes: list[Pass], inputs: Names, outputs: Names) -> Report:
    """Run passes in place. An input or output may go by the name that a `rename_node` is about to give it."""
    steps = [step for outer in passes for step in (outer.steps if isinstance(outer, IgnoreErrors) else [outer])]
    renames = [step for step in reversed(steps) if isinstance(step, RenameNode)]

    def first_name(name: str) -> str:
        if name not in module.graph:
            for rename in renames:
                node, port = split_port(name)
                if node == split_port(rename.new_node_name)[0]:
                    name = split_port(rename.old_node_name)[0] + (f":{port}" if port else "")
        return name

    fed, fetched = ([*map(first_name, as_list(names))] for names in (inputs, outputs))
    return api.transform(module, passes, inputs=fed, outputs=fetched)
