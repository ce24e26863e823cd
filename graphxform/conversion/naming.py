"""The file name of a model's output, when the conversion changes its container."""

from dataclasses import replace
from pathlib import Path

from graphxform.conversion.options import ConvertOptions
from graphxform.conversion.writers import GRAPHDEF
from graphxform.errors import Error
from graphxform.formats.detect import peek
from graphxform.formats.form import Container

_SUFFIXES = frozenset({".pb", ".pbtxt", ".graphdef", ".meta"})


def options_for(model: Path, options: ConvertOptions) -> ConvertOptions:
    """The options for one model of a batch. Of those that are to be frozen, only a SavedModel keeps its container."""
    if options.keeps_saved_models and _container(model) is Container.SAVED_MODEL:
        return replace(options, writer=None)
    if (
        options.freeze
        and not options.writer
        and (container := _container(model))
        and not options.freezes_whole(container)
    ):
        return replace(options, writer=GRAPHDEF) if options.freezes(container) else options
    return options


def output_name(model: Path, options: ConvertOptions) -> str:
    """A model that is frozen into a graph is `NAME.pb`, a packed one the folder `NAME`. Any other keeps its name."""
    writer = options.writer
    container = _container(model) if writer else None
    if not (writer and container) or options.freezes_whole(container):
        return model.name
    if not (options.freezes(container) or options.packs(container) or writer.function):
        return model.name
    name = Path(model.name.removesuffix(".gz"))
    stem = name.stem if name.suffix in _SUFFIXES else model.name
    return stem + writer.suffix


def _container(model: Path) -> Container | None:
    try:
        return Container.SAVED_MODEL if model.is_dir() else peek(model)
    except (Error, OSError):  # reading it will say so
        return None
