"""load, transform and save."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from graphxform import wire
from graphxform.errors import LoadError, NotAGraphError, SaveError, printable
from graphxform.formats import text as text_format
from graphxform.formats.detect import read_binary, read_bytes
from graphxform.formats.files import write_atomically
from graphxform.formats.writer import write_module
from graphxform.ir.module import Module
from graphxform.ir.verifier import new_faults
from graphxform.passes.interface import Names, resolve_interface
from graphxform.passes.pipeline import Pipeline, resolve_pipeline
from graphxform.passes.report import Report
from graphxform.passes.runner import describe_faults, run_passes

StrPath = str | os.PathLike[str]


def load(source: Any) -> Module:
    """Read a graph.

    `source` is a path or bytes, binary or text; a GraphDef of tensorboard or TensorFlow; anything
    with `as_graph_def()`; or a ConcreteFunction, whose inputs and outputs the module remembers.
    The source itself is never changed.
    """
    with _bulk_work():
        if isinstance(source, str | os.PathLike):
            return _load_file(Path(source))
        if isinstance(source, bytes | bytearray | memoryview):
            return read_bytes(bytes(source))
        return _load_object(source)


def transform(
    module: Module,
    pipeline: Pipeline = "standard",
    *,
    inputs: Names = None,
    outputs: Names = None,
    keep: Names = None,
    allow_invalid: bool = False,
) -> Report:
    """Run a pipeline on a module, in place, and report what it did.

    `inputs` and `outputs` name the tensors that callers feed and fetch, and `keep` holds globs of
    further nodes to keep fetchable. Without outputs, every unconsumed node is one. If a pass fails,
    the module keeps the edits made up to then.
    """
    _check_module(module)
    passes = resolve_pipeline(pipeline)
    with _bulk_work():
        interface = resolve_interface(module, inputs, outputs, keep)
        return run_passes(module, passes, interface, allow_invalid=allow_invalid)


def save(module: Module, path: StrPath, *, text: bool | None = None, allow_invalid: bool = False) -> None:
    """Write a GraphDef file, whole or not at all.

    Unless `text` says which, a `.pb` file is binary, a `.pbtxt` file is text, and any other has the
    form that the module was read from. A fault that the source did not have needs `allow_invalid`.
    """
    target = Path(path)
    if text is None:
        text = {".pb": False, ".pbtxt": True}.get(target.suffix.lower(), module._was_text)
    try:
        chunks = _serialize(module, allow_invalid)
        write_atomically(target, [text_format.binary_to_text(b"".join(chunks))] if text else chunks)
    except (SaveError, DecodeError) as error:
        raise SaveError(f"{printable(str(target))}: not written: {error}") from None
    except OSError as error:
        raise SaveError(f"{printable(str(target))}: cannot write: {error.strerror or error}") from None


def to_graph_def(module: Module, *, allow_invalid: bool = False) -> Any:
    """The module as a GraphDef, of the class that it was loaded from: by default tensorboard's."""
    return module._message_class.FromString(b"".join(_serialize(module, allow_invalid)))


def to_mlir(module: Module, *, elide: bool = False) -> str:
    """The module as text in MLIR's `tf` and `tf_executor` dialects. `elide` shortens large constants."""
    from graphxform.formats import mlir

    _check_module(module)
    with _bulk_work():
        module._settle()
        return mlir.to_mlir(module, elide=elide)


def _load_file(path: Path) -> Module:
    try:
        if path.is_file() and path.stat().st_size > wire.MAX_MESSAGE_BYTES:
            raise NotAGraphError("the file is larger than 2 GiB, which no GraphDef can be")
        return read_bytes(path.read_bytes())
    except LoadError as error:
        raise type(error)(f"{printable(str(path))}: {error}") from None
    except OSError as error:
        raise LoadError(f"{printable(str(path))[:300]}: cannot read: {error.strerror or error}") from None


def _load_object(source: Any) -> Module:
    if hasattr(source, "as_graph_def"):
        return _load_object(source.as_graph_def())
    if hasattr(getattr(source, "graph", None), "as_graph_def") and hasattr(source, "outputs"):
        module = _load_object(source.graph)
        module.inputs = [tensor.name for tensor in source.inputs]
        module.outputs = [tensor.name for tensor in source.outputs]
        return module
    if getattr(getattr(source, "DESCRIPTOR", None), "name", None) == "GraphDef" and not isinstance(source, type):
        module = read_binary(source.SerializeToString(deterministic=True))
        module._message_class = type(source)
        return module
    if hasattr(source, "get_concrete_function"):
        raise LoadError("cannot load a tf.function: pass the result of its get_concrete_function()")
    raise LoadError(f"cannot load a {type(source).__name__}: expected a path, bytes, a GraphDef or a graph")


def _serialize(module: Module, allow_invalid: bool) -> list[wire.Buffer]:
    _check_module(module)
    with _bulk_work():
        if (faults := new_faults(module)) and not allow_invalid:
            advice = "allow_invalid=True, or --allow-invalid, writes it anyway"
            raise SaveError(f"TensorFlow would refuse the graph: {describe_faults(faults)}; {advice}")
        return write_module(module)


def _check_module(module: object) -> None:
    if not isinstance(module, Module):
        raise TypeError(f"expected a Module, as load() returns, not a {type(module).__name__}")


@contextmanager
def _bulk_work() -> Iterator[None]:
    """Pause the cyclic collector, which would otherwise walk a growing graph again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
