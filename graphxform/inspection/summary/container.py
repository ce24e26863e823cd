"""What surrounds a graph: the MetaGraphs of a SavedModel, and their signatures."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphxform.api import as_module
from graphxform.errors import NotFoundError
from graphxform.formats import serving
from graphxform.formats.detect import identify
from graphxform.formats.meta_graph import read_tags
from graphxform.formats.source import open_message, open_path, source_of
from graphxform.inspection.summary.inference import Types
from graphxform.inspection.summary.values import Typed, type_fields
from graphxform.ir.module import Module

Tags = str | Collection[str] | None


@dataclass(frozen=True)
class Signature:
    """The tensors of one signature, by key."""

    inputs: dict[str, Typed]
    outputs: dict[str, Typed]


def open_model(model: Any, tags: Tags) -> Module:
    """As `as_module`, but where that asks for tags, the first MetaGraph."""
    try:
        return as_module(model, tags)
    except NotFoundError:
        if tags is not None:
            raise
    if isinstance(model, str | os.PathLike):
        return open_path(Path(model), every=True)[0]
    data = model.SerializeToString() if hasattr(model, "SerializeToString") else bytes(model)
    return open_message(*identify(data), every=True)[0]


def tag_sets(module: Module) -> list[list[str]]:
    """The tags of each MetaGraph in the file that a module came from."""
    if saved := source_of(module).saved_model:
        return [list(read_tags(saved.data, span)) for span in saved.spans]
    return [list(module.tags)] if module._meta_graph else []


def signatures(module: Module, types: Types) -> dict[str, Signature]:
    """The signatures that can be called, the default one first, with what inference adds to their types."""

    def typed(tensors: serving.Tensors) -> dict[str, Typed]:
        return {key: Typed(name, *type_fields(types.named(name, type))) for key, (name, type) in tensors.items()}

    definitions = serving._meta(module).signature_def
    names = sorted(definitions, key=lambda name: (name != serving.DEFAULT_SIGNATURE, name))
    return {
        name: Signature(*(typed(serving._tensors(infos)) for infos in (found.inputs, found.outputs)))
        for name in names
        if not name.startswith("__") and (found := definitions[name])
    }
