"""Opening a model to look at it, when the user may not know its tags yet."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from graphxform.api import as_module
from graphxform.errors import NotFoundError
from graphxform.formats.detect import identify
from graphxform.formats.source import open_message, open_path
from graphxform.ir.module import Module
from graphxform.pipeline.preserved_names import as_list

Tags = str | Collection[str] | None


def open_model(model: Any, tags: Tags, *, borrows: bool = False) -> Module:
    """As `as_module`, but where that asks for tags, the first MetaGraph."""
    try:
        if borrows and isinstance(model, str | os.PathLike):
            return open_path(Path(model), None if tags is None else as_list(tags), borrows=True)[0]
        return as_module(model, tags)
    except NotFoundError:
        if tags is not None:
            raise
    if isinstance(model, str | os.PathLike):
        return open_path(Path(model), every=True)[0]
    data = model.SerializeToString() if hasattr(model, "SerializeToString") else bytes(model)
    return open_message(*identify(data), every=True)[0]
