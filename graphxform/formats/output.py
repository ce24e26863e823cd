"""Writing a module in the container that it came in."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from graphxform import wire
from graphxform.errors import SaveError
from graphxform.formats.folders import write_saved_model_folder
from graphxform.formats.form import SAVED_MODEL_FILES, Container, Form
from graphxform.formats.meta_graph import write_meta_graph
from graphxform.formats.source import source_of
from graphxform.formats.text import binary_to_text
from graphxform.formats.warm_up import breaking_change, read_contracts
from graphxform.formats.writer import write_module
from graphxform.gate.delivery import Delivery
from graphxform.gate.paths import identity
from graphxform.gate.transaction import write_files
from graphxform.ir.module import Module
from graphxform.mapping import streamed

_IS_TEXT = {".pb": False, ".pbtxt": True}
_GZIP_WINDOW_BITS = 31  # zlib's way to ask for a gzip header, which it writes without a date


def modules_written_with(module: Module) -> list[Module]:
    """The module, and those that were opened from the same SavedModel."""
    model = source_of(module).saved_model
    return list(model.opened.values()) if model else [module]


def warm_up_obstacle(module: Module) -> str | None:
    """Why the warm-up requests that came with a SavedModel may no longer fit it, if so."""
    before = source_of(module).warmed_up
    if not before:
        return None
    for written in modules_written_with(module):
        tags, now = frozenset(written.tags), read_contracts(written)
        for old in [before[tags]] if tags in before else before.values():
            if reason := breaking_change(old, now):
                return reason
    return None


def names_a_graph_file(target: Path) -> bool:
    """Whether a name is that of a single `.pb` or `.pbtxt`, and not of the message in a SavedModel's folder."""
    return Path(target.name.lower().removesuffix(".gz")).suffix in _IS_TEXT and target.name not in SAVED_MODEL_FILES


def form_for(module: Module, target: Path) -> Form:
    """The form that a target's name asks for: `.pb` or `.pbtxt`, perhaps with `.gz`, or else that of the source."""
    form, name = source_of(module).form, target.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if source_of(module).is_folder:
        if names_a_graph_file(target):
            raise SaveError("a SavedModel is written as a folder, so name one; to get a single file, freeze it")
        return replace(form, text=_IS_TEXT.get(suffix, form.text), gzip=False)
    gzip = name.endswith(".gz") or (form.gzip and suffix not in _IS_TEXT)
    return replace(form, text=_IS_TEXT.get(suffix, form.text), gzip=gzip)


def serialize(module: Module, container: Container) -> list[wire.Buffer]:
    """A module as a binary message, in chunks. The container is its own, or one inside that."""
    model = source_of(module).saved_model
    if container is Container.SAVED_MODEL and model:
        chunks = model.write()
    else:
        chunks = write_module(module) if container is Container.GRAPH else write_meta_graph(module)
    if (size := sum(map(len, chunks))) > wire.MAX_MESSAGE_BYTES:
        raise SaveError(f"the {container.value} would take {size / 2**30:.2f} GiB, and protobuf's limit is 2 GiB")
    return chunks


def write_target(
    module: Module, target: Path, form: Form, delivery: Delivery, *, keep_file: bool = False, dry_run: bool = False
) -> None:
    """Write a file, or a SavedModel's folder, whole or not at all. A dry run does all but touch the disk."""
    binary = serialize(module, form.container)
    chunks = [binary_to_text(b"".join(streamed(binary)), form.container)] if form.text else binary
    source = source_of(module)
    if source.unpacked and identity(target) == identity(source.unpacked.archive):
        raise SaveError("an archive is never overwritten")
    if dry_run:
        return
    # The message of a SavedModel that came without its folder stays a file, unless the target has no suffix.
    if source.saved_model and (source.is_folder or not (target.suffix or keep_file)):
        folder = target.parent if target.name in SAVED_MODEL_FILES else target
        changed = not _spells(binary, source.saved_model.data)
        name = SAVED_MODEL_FILES[form.text]
        warm_up = warm_up_obstacle(module) is None
        write_saved_model_folder(
            folder, name, chunks, source.beside, source.made, delivery, changed=changed, warm_up=warm_up
        )
        return
    content = _compressed(chunks) if form.gzip else chunks
    write_files(target, content, {file.name: file for file in delivery.companions}, delivery)


def delivery_of(module: Module, delivery: Delivery) -> Delivery:
    """The terms for an output that is made from a module."""
    source = source_of(module)
    inputs = {item for written in (module, *modules_written_with(module)) for item in source_of(written).inputs}
    # A graph that was frozen from a SavedModel cannot take the place of that one's message.
    is_frozen = (
        source.file
        and not source.saved_model
        and source.file.name in SAVED_MODEL_FILES
        and any(item.path.parent.name == "variables" for item in inputs)
    )
    own = source.file if delivery.replaces_source and not is_frozen else None
    return replace(delivery, earlier_inputs=inputs, source=own)


def _spells(chunks: Iterable[wire.Buffer], data: bytes) -> bool:
    position = 0
    for chunk in chunks:
        if not data.startswith(chunk, position):
            return False
        position += len(chunk)
    return position == len(data)


def _compressed(chunks: Iterable[wire.Buffer]) -> Iterator[bytes]:
    compressor = zlib.compressobj(wbits=_GZIP_WINDOW_BITS)
    yield from map(compressor.compress, streamed(chunks))
    yield compressor.flush()
