"""Opening a model, from a path or from bytes, and remembering where it came from."""

import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from google.protobuf.message import DecodeError

from graphxform import mapping
from graphxform.dialect.attributes import NestingError
from graphxform.errors import Error, LoadError, NotAGraphError, listing, printable
from graphxform.formats import kinds, limits
from graphxform.formats.archives import Unpacked, unpack
from graphxform.formats.detect import HEAD_BYTES, identify, judge, judge_file
from graphxform.formats.folders import Beside, Made, files_of_model
from graphxform.formats.form import SAVED_MODEL_FILES, Container, Form, saved_model_file
from graphxform.formats.meta_graph import read_meta_graph
from graphxform.formats.reader import read_module
from graphxform.formats.saved_model import SavedModel
from graphxform.formats.warm_up import WARM_UP, Contracts, read_contracts
from graphxform.gate.inputs import Input, Role, note, open_input, read_input, recording
from graphxform.ir.module import Module
from graphxform.progress import doing
from graphxform.wire import CutShortError

Tags = Collection[str] | None

_BORROWED = (Form(Container.GRAPH), Form(Container.META_GRAPH))  # a SavedModel keeps its weights in other files


@dataclass(frozen=True)
class Source:
    """What a module was read from. The modules of one SavedModel share it."""

    form: Form
    saved_model: SavedModel | None = None
    beside: Beside | None = None
    file: Path | None = None
    made: Made | None = None  # of a SavedModel that was packed or frozen
    inputs: frozenset[Input] = frozenset()  # all that it was made from
    unpacked: Unpacked | None = None  # the archive that holds its files
    assets: Mapping[str, Path] = field(default_factory=dict)  # of a bare graph: the file that each placeholder is fed
    # If the model has warm-up requests: the signatures that they were written for, by the tags of each MetaGraph.
    warmed_up: Mapping[frozenset[str], Contracts] = field(default_factory=dict)

    @property
    def is_folder(self) -> bool:
        """Whether this is a whole SavedModel, rather than only a message."""
        return self.saved_model is not None and (self.beside is not None or self.made is not None)


def source_of(module: Module) -> Source:
    """Where a module came from. One that was built in memory counts as a binary GraphDef."""
    return module._source or Source(Form())


def add_inputs(module: Module, inputs: Iterable[Input]) -> None:
    """Remember that a module was made from some more files."""
    source = source_of(module)
    if not source.inputs.issuperset(inputs := list(inputs)):
        module._source = replace(source, inputs=source.inputs.union(inputs))


@doing("reading")
def open_path(
    path: Path, tags: Tags = None, *, every: bool = False, borrows: bool = False, only_called: bool = False
) -> list[Module]:
    """The module of a file or a SavedModel folder. With `every` and no tags, one for each MetaGraph.

    One that `borrows` may leave its weights in the file, and so must not outlive the job that opened it.
    With `only_called`, a SavedModel lacks the functions that only its Python objects call, and has to be frozen.
    """
    try:
        with recording() as record:
            unpacked = unpack(path)
            model = unpacked.only_model() if unpacked else path
            file = _message_of(model)
            for each in files_of_model(model):
                note(each, Role.NAMED)
            note(file)
            beside = Beside.of(file, whole=file != model) if file.name in SAVED_MODEL_FILES else None
            form, data = _read(file, borrows)
        source = Source(form, beside=beside, file=file.absolute(), inputs=frozenset(record.inputs), unpacked=unpacked)
        return _open(source, data, tags, every=every, only_called=only_called)
    except Error as error:
        raise error.reworded(f"{printable(str(path))}: {error}") from None
    except OSError as error:
        raise LoadError(f"{printable(str(path))[:300]}: cannot read: {error.strerror or error}") from None


def _message_of(model: Path) -> Path:
    if not model.is_dir():
        return model
    if file := saved_model_file(model):
        return file
    if (model / kinds.CHUNKED_FILE).is_file():
        raise kinds.chunked()
    inner = sorted(child.name for child in model.iterdir() if os.path.isfile(child / SAVED_MODEL_FILES[0]))
    hint = f"; within it, try {listing(inner)}" if inner else ""
    raise NotAGraphError(f"this folder is not a SavedModel: it has no {SAVED_MODEL_FILES[0]}{hint}")


def _read(file: Path, borrows: bool) -> tuple[Form, bytes]:
    """Identify a file, reading no more of it than it takes to refuse it."""
    try:
        if not file.is_file():
            return identify(_read_stream(file))
        guess = judge_file(file)
        if file.stat().st_size > limits.MAX_BYTES:
            raise guess.failure(limits.TOO_LARGE)
        if borrows and guess.is_evident and guess.form in _BORROWED:
            return guess.form, mapping.borrow(file)
        return identify(read_input(file))
    except NotAGraphError as error:
        raise kinds.reworded(error, file) from None
    except FileNotFoundError as error:
        raise kinds.checkpoint_prefix(file) or error from None


def _read_stream(file: Path) -> bytes:
    """The bytes of a pipe or a device, which can be read only once and may never end."""
    with open_input(file) as stream:
        content = io.BytesIO()
        content.write(stream.read(HEAD_BYTES))
        guess = judge(content.getvalue(), b"", is_whole=content.tell() < HEAD_BYTES)
        while content.write(stream.read(HEAD_BYTES)):
            if content.tell() > limits.MAX_BYTES:
                raise guess.failure(limits.TOO_LARGE)
        return content.getvalue()


def open_message(form: Form, data: bytes, tags: Tags = None, *, every: bool = False) -> list[Module]:
    """The modules of a message in binary, whose form is known."""
    return _open(Source(form), data, tags, every=every, only_called=False)


def all_meta_graphs(source: Source) -> list[Module]:
    """A new module for each MetaGraph of a SavedModel, as it was read."""
    assert source.saved_model
    return _open(source, source.saved_model.data, None, every=True, only_called=False)


def _open(source: Source, data: bytes, tags: Tags, *, every: bool, only_called: bool) -> list[Module]:
    container = source.form.container
    with _decoding(source.form, len(data)):
        if container is Container.SAVED_MODEL:
            model = SavedModel.parse(data)
            chosen = range(len(model.spans)) if every and tags is None else [model.select(tags)]
            modules = [model.open(index, only_called=only_called) for index in chosen]
            source = replace(source, saved_model=model)
            if source.beside and os.path.isfile(source.beside.folder / WARM_UP):
                source = replace(source, warmed_up={frozenset(each.tags): read_contracts(each) for each in modules})
        else:
            source, whole = replace(source, beside=None), (0, len(data))
            modules = [read_module(data, [whole]) if container is Container.GRAPH else read_meta_graph(data, whole)]
    for module in modules:
        module._source = source
    return modules


@contextmanager
def _decoding(form: Form, size: int) -> Iterator[None]:
    try:
        yield
    except NestingError as error:
        raise LoadError(str(error)) from None
    except (DecodeError, UnicodeDecodeError) as error:
        cause = "a name is not valid UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
        if "depth" in cause.lower():  # protobuf has no class for it, and older versions do not even say so
            raise LoadError(limits.TOO_DEEP) from None
        state = "damaged"
        if isinstance(error, CutShortError):
            state = "truncated or damaged"
            cause += f", where the {'unpacked ' if form.gzip else ''}file ends after {size:,} bytes"
        cause = cause.replace("tensorboard.", "").replace("tensorflow.", "")
        raise LoadError(f"this {form.container.value} is {state}: {cause}; copy or download it again") from None
