"""Opening a model, from a path or from bytes, and remembering where it came from."""

import io
import os
from collections.abc import Collection, Iterator, Mapping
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
from graphxform.formats.files import OPEN_TO_ALL, openness
from graphxform.formats.folders import Beside, Made
from graphxform.formats.form import SAVED_MODEL_FILES, Container, Form, saved_model_file
from graphxform.formats.meta_graph import read_meta_graph
from graphxform.formats.reader import read_module
from graphxform.formats.saved_model import SavedModel
from graphxform.formats.warm_up import WARM_UP, Contracts, read_contracts
from graphxform.ir.module import Module
from graphxform.progress import doing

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
    mode: int = OPEN_TO_ALL  # the permissions that its files grant, which no output exceeds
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


@doing("reading")
def open_path(
    path: Path, tags: Tags = None, *, every: bool = False, borrows: bool = False, only_called: bool = False
) -> list[Module]:
    """The module of a file or a SavedModel folder. With `every` and no tags, one for each MetaGraph.

    One that `borrows` may leave its weights in the file, and so must not outlive the job that opened it.
    With `only_called`, a SavedModel lacks the functions that only its Python objects call, and has to be frozen.
    """
    try:
        unpacked = unpack(path)
        model = unpacked.only_model() if unpacked else path
        file = saved_model_file(model) if model.is_dir() else model
        if file is None:
            inner = sorted(child.name for child in path.iterdir() if os.path.isfile(child / SAVED_MODEL_FILES[0]))
            hint = f"; within it, try {listing(inner)}" if inner else ""
            raise NotAGraphError(f"this folder is not a SavedModel: it has no {SAVED_MODEL_FILES[0]}{hint}")
        beside = Beside.of(file, whole=file != model) if file.name in SAVED_MODEL_FILES else None
        form, data = _read(file, borrows)
        return open_message(
            form,
            data,
            tags,
            every=every,
            beside=beside,
            file=file.absolute(),
            unpacked=unpacked,
            only_called=only_called,
        )
    except Error as error:
        raise error.reworded(f"{printable(str(path))}: {error}") from None
    except OSError as error:
        raise LoadError(f"{printable(str(path))[:300]}: cannot read: {error.strerror or error}") from None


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
        return identify(file.read_bytes())
    except NotAGraphError as error:
        raise kinds.reworded(error, file) from None
    except FileNotFoundError as error:
        raise kinds.checkpoint_prefix(file) or error from None


def _read_stream(file: Path) -> bytes:
    """The bytes of a pipe or a device, which can be read only once and may never end."""
    with file.open("rb") as stream:
        content = io.BytesIO()
        content.write(stream.read(HEAD_BYTES))
        guess = judge(content.getvalue(), b"", is_whole=content.tell() < HEAD_BYTES)
        while content.write(stream.read(HEAD_BYTES)):
            if content.tell() > limits.MAX_BYTES:
                raise guess.failure(limits.TOO_LARGE)
        return content.getvalue()


def open_message(
    form: Form,
    data: bytes,
    tags: Tags = None,
    *,
    every: bool = False,
    beside: Beside | None = None,
    file: Path | None = None,
    unpacked: Unpacked | None = None,
    only_called: bool = False,
) -> list[Module]:
    """The modules of a message in binary, whose form is known."""
    mode = openness(filter(None, [file, beside.folder if beside else None]))
    with _decoding(form.container):
        if form.container is Container.SAVED_MODEL:
            model = SavedModel.parse(data)
            chosen = range(len(model.spans)) if every and tags is None else [model.select(tags)]
            modules = [model.open(index, only_called=only_called) for index in chosen]
            source = Source(form, model, beside, file, mode=mode, unpacked=unpacked)
            if beside and os.path.isfile(beside.folder / WARM_UP):
                source = replace(source, warmed_up={frozenset(each.tags): read_contracts(each) for each in modules})
        else:
            source, whole = Source(form, file=file, mode=mode, unpacked=unpacked), (0, len(data))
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
    except NestingError as error:
        raise LoadError(str(error)) from None
    except (DecodeError, UnicodeDecodeError) as error:
        cause = "a name is not valid UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
        if "depth" in cause.lower():  # protobuf has no class for it, and older versions do not even say so
            raise LoadError(limits.TOO_DEEP) from None
        state = "truncated or damaged" if "cut short" in cause else "damaged"
        cause = cause.replace("tensorboard.", "").replace("tensorflow.", "")
        raise LoadError(f"this {container.value} is {state}: {cause}; copy or download it again") from None
