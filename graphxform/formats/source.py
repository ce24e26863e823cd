"""Opening a model, from a path or from bytes, and remembering where it came from."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from graphxform import wire
from graphxform.errors import Error, LoadError, NotAGraphError, printable
from graphxform.formats.detect import identify
from graphxform.formats.folders import Beside
from graphxform.formats.form import SAVED_MODEL_FILES, Container, Form, saved_model_file
from graphxform.formats.meta_graph import read_meta_graph
from graphxform.formats.reader import read_module
from graphxform.formats.saved_model import SavedModel
from graphxform.ir.module import Module

Tags = Collection[str] | None


@dataclass(frozen=True)
class Source:
    """What a module was read from. The modules of one SavedModel share it."""

    form: Form
    saved_model: SavedModel | None = None
    beside: Beside | None = None


def source_of(module: Module) -> Source:
    """Where a module came from. One that was built in memory counts as a binary GraphDef."""
    return module._source or Source(Form())


def open_path(path: Path, tags: Tags = None, *, every: bool = False) -> list[Module]:
    """The module of a file or a SavedModel folder. With `every` and no tags, one for each MetaGraph."""
    try:
        file = saved_model_file(path) if path.is_dir() else path
        if file is None:
            raise NotAGraphError(f"this folder is not a SavedModel: it has no {SAVED_MODEL_FILES[0]}")
        if file.is_file() and file.stat().st_size > wire.MAX_MESSAGE_BYTES:
            raise NotAGraphError("the file is larger than 2 GiB, which no protobuf message can be")
        form, data = identify(file.read_bytes())
        beside = Beside(file.parent.absolute(), whole=file != path) if file.name in SAVED_MODEL_FILES else None
        return open_message(form, data, tags, every=every, beside=beside)
    except Error as error:
        raise type(error)(f"{printable(str(path))}: {error}") from None
    except OSError as error:
        raise LoadError(f"{printable(str(path))[:300]}: cannot read: {error.strerror or error}") from None


def open_message(
    form: Form, data: bytes, tags: Tags = None, *, every: bool = False, beside: Beside | None = None
) -> list[Module]:
    """The modules of a message in binary, whose form is known."""
    with _decoding(form.container):
        if form.container is Container.SAVED_MODEL:
            model = SavedModel.parse(data)
            source = Source(form, model, beside)
            chosen = range(len(model.spans)) if every and tags is None else [model.select(tags)]
            modules = [model.open(index) for index in chosen]
        else:
            source, whole = Source(form), (0, len(data))
            modules = [
                read_module(data, [whole]) if form.container is Container.GRAPH else read_meta_graph(data, whole)
            ]
    for module in modules:
        module._source = source
    return modules


@contextmanager
def _decoding(container: Container) -> Iterator[None]:
    try:
        yield
    except (DecodeError, UnicodeDecodeError) as error:
        cause = "a name is not valid UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
        raise LoadError(f"this {container.value} is damaged: {cause.replace('tensorboard.', '')}") from None
