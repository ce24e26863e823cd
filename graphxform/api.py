"""load, transform and save; freeze and pack."""

import gc
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from graphxform import validation
from graphxform.dialect.state import INITIALIZER
from graphxform.errors import LoadError, SaveError
from graphxform.formats.detect import identify
from graphxform.formats.form import Container, Form
from graphxform.formats.meta_graph import lost_exports, stale_collections
from graphxform.formats.output import (
    delivery_of,
    form_for,
    modules_written_with,
    serialize,
    warm_up_obstacle,
    write_target,
)
from graphxform.formats.source import add_inputs, open_message, open_path, source_of
from graphxform.formats.warm_up import WARM_UP
from graphxform.gate.delivery import Delivery
from graphxform.gate.files import naming
from graphxform.gate.inputs import recording
from graphxform.ir.module import Module
from graphxform.ir.verifier import new_faults
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.parser import Pipeline, resolve_pipeline
from graphxform.pipeline.preserved_names import Names, PreservedNames, as_list, resolve_interface
from graphxform.pipeline.report import Report
from graphxform.pipeline.runner import Watcher, describe_faults, run_passes
from graphxform.progress import doing
from graphxform.rewriting.grappler_barriers import GrapplerBarriers

StrPath = str | os.PathLike[str]


def load(source: Any, *, tags: str | Collection[str] | None = None) -> Module:
    """Read a GraphDef, a MetaGraph or a SavedModel.

    `source` is a path or bytes; a message of tensorboard or TensorFlow; anything with `as_graph_def()`;
    or a ConcreteFunction, whose inputs and outputs the module remembers. It is never changed.
    `tags` picks among the MetaGraphs of a SavedModel; by default, the only one or the one for serving.
    """
    tag_set = [tag.strip() for tag in tags.split(",")] if isinstance(tags, str) else tags
    with bulk_work():
        if isinstance(source, str | os.PathLike):
            return open_path(Path(source), tag_set)[0]
        if isinstance(source, bytes | bytearray | memoryview):
            return open_message(*identify(bytes(source)), tag_set)[0]
        return _load_object(source, tag_set)


def as_module(model: Any, tags: str | Collection[str] | None = None) -> Module:
    """A module as it is, or anything else as `load` reads it."""
    if not isinstance(model, Module):
        return load(model, tags=tags)
    model._settle()
    return model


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
    if INITIALIZER in module.graph:  # without which a frozen graph's variables would have no values
        keep = [*as_list(keep), INITIALIZER]
    return run_pipeline(module, resolve_pipeline(pipeline), (inputs, outputs, keep), allow_invalid)


def run_pipeline(
    module: Module,
    passes: Iterable[Pass],
    names: tuple[Names, Names, Names],
    allow_invalid: bool,
    watch: Watcher | None = None,
) -> Report:
    """`transform`, for passes that are resolved, with the inputs, the outputs and the nodes to keep."""
    with bulk_work(), _made_from_what_is_read(module):
        preserved = resolve_interface(module, *names)
        stale = stale_collections(module)
        report = _run_guarded(module, list(passes), preserved, allow_invalid, watch)
        if assets := (source := source_of(module)).assets:  # which go by the names of their placeholders
            names_now = preserved.current(assets, 0, fed=False)
            module._source = replace(source, assets=dict(zip(names_now, assets.values(), strict=True)))
        if not stale and (stale := stale_collections(module)):
            report.passes[-1].notes["collections that name nodes which are gone, and will be dropped"] = stale
        return report


def _run_guarded(
    module: Module, passes: list[Pass], preserved: PreservedNames, allow_invalid: bool, watch: Watcher | None
) -> Report:
    """Run passes, and then put barriers where they have exposed a pattern that Grappler gets wrong."""
    if module._is_export or all(part.info.keeps_arithmetic for step in passes for part in step._parts()):
        return run_passes(module, passes, preserved, allow_invalid=allow_invalid, watch=watch)
    passes.append(GrapplerBarriers(Context(module, preserved)))
    report = run_passes(module, passes, preserved, allow_invalid=allow_invalid, watch=watch)
    if not report.passes[-1].changed:
        report.passes.pop()
    return report


def freeze(
    module: Module,
    *,
    signature: str | None = None,
    checkpoint: StrPath | None = None,
    restore_op: str | None = None,
    outputs: Names = None,
    keep: Names = None,
    pin: Mapping[str, object] | None = None,
    report: Report | None = None,
    saved_model: bool = False,
) -> Module:
    """A new module, a bare graph, that computes one signature with constants for its variables.

    `checkpoint` is a prefix or a folder; by default, the model's own. `outputs` are keys of the signature or
    names of tensors, also of those inside a function that the signature calls.
    `keep` holds globs of further nodes to keep. What was done is added to `report`.
    `restore_op` names the node that says which tensors the variables get, in a graph that has several savers.
    `pin` gives inputs their values first, as `pin-input` does, so that what only training updates is frozen too.
    If the graph needs state, it has a node `initialize_state`, to be run once before anything else.

    With `saved_model`, the new module is a SavedModel with every signature, or only with `signature`, and with the
    model's tables and assets. Variables that are written stay in its checkpoint, and `outputs` stay as `keep` does.
    """
    from graphxform.freezing import containers

    _check_module(module)
    wanted = containers.FreezeOptions(signature, checkpoint, restore_op, as_list(outputs), as_list(keep), pin or {})
    with bulk_work(), recording() as record:
        frozen, reports = (containers.freeze_model if saved_model else containers.freeze_graph)(module, wanted)
    add_inputs(frozen, [*source_of(module).inputs, *record.inputs])
    if report is not None:
        report.passes += reports
    frozen._has_new_input_shapes = module._has_new_input_shapes
    return frozen


def pack(
    module: Module,
    *,
    tags: str | Collection[str] = "serve",
    signature: str = "serving_default",
    inputs: Names | Mapping[str, str] = None,
    outputs: Names | Mapping[str, str] = None,
) -> Module:
    """A new module, a SavedModel, that serves a frozen graph under one signature.

    `inputs` and `outputs` are names of tensors, which are then their own keys, or `KEY=NAME`, or map keys to names.
    By default they are the module's own, or else its unconsumed nodes. Every placeholder that the outputs need is an
    input. The assets of the model that it was frozen from come along, as do the files that its tables are filled from.
    """
    from graphxform.freezing import containers

    _check_module(module)
    with bulk_work():
        packed = containers.pack(module, as_list(tags), signature, inputs, outputs)
    packed._has_new_input_shapes = module._has_new_input_shapes
    return packed


def save(module: Module, path: StrPath, *, text: bool | None = None, allow_invalid: bool = False) -> None:
    """`gx.save`, for TensorFlow's own formats."""
    _check_module(module)
    write(module, Path(path), None, text=text, allow_invalid=allow_invalid, delivery=Delivery(replaces_source=True))
    if reason := warm_up_obstacle(module):
        warnings.warn(f"{WARM_UP.as_posix()} is left out: {reason}", stacklevel=2)


def write(
    module: Module,
    target: Path,
    form: Form | None,
    *,
    text: bool | None = None,
    allow_invalid: bool,
    dry_run: bool = False,
    delivery: Delivery | None = None,
) -> None:
    """Verify a module and write it in a given form, or in the one that the target's name asks for."""
    with _saving(target), bulk_work(), doing(f"writing {target.name}"):
        for written in modules_written_with(module):
            _verify(written, allow_invalid, exports=True)
        delivery = delivery_of(module, delivery or Delivery())
        keep_file, form = form is not None, form or form_for(module, target)
        form = form if text is None else replace(form, text=text)
        write_target(module, target, form, delivery, keep_file=keep_file, dry_run=dry_run)


def to_graph_def(module: Module, *, allow_invalid: bool = False) -> Any:
    """The module as a GraphDef, of the class that it was loaded from: by default tensorboard's."""
    _check_module(module)
    return _to_message(module, Container.GRAPH, allow_invalid)


def to_meta_graph_def(module: Module, *, allow_invalid: bool = False) -> Any:
    """A module from a MetaGraph or a SavedModel as a MetaGraphDef: TensorFlow's if it was loaded from TensorFlow's."""
    _check_module(module)
    if module._meta_graph is None:
        raise SaveError("this module is a bare graph, not a MetaGraph")
    return _to_message(module, Container.META_GRAPH, allow_invalid)


def to_mlir(module: Module, *, elide: bool = False) -> str:
    """The module as text in MLIR's `tf` and `tf_executor` dialects. `elide` shortens large constants.

    - The main graph is `@main`, or `@main_1` if that is taken, with its inputs and outputs in `tf.entry_function`.
      `versions` is `tf.versions` on the module.
    - A function is a private `func.func`, with `tf.gradient`, `tf.signature.is_stateful`, and `tf.` before its other
      attributes. A function's name as an op is `tf.LegacyCall`.
    - A body without islands or TensorFlow 1 control flow is a list of `tf` ops, in an order that respects the control
      edges. Any other is a `tf_executor.graph`, with a token for each control edge and an island around each `tf` op.
    - Switch, Merge and their kin are `tf_executor` ops; NextIteration is a `Source` and a `Sink`. An island is a
      `tf_executor.island` in place of its call and proxies, or a function if it has several calls or a gradient.
    - StatelessIf, StatelessCase and StatelessWhile are `tf.If`, `tf.Case` and `tf.While` with `is_stateless = true`.
    - A node's name is its location. Its attributes include the defaults, except what `consolidate-attrs` dropped.
      What a function attribute `f` binds is `f.T`.
    - A constant is `dense<...>`, in hexadecimal above 100 elements. It is a `tensor_proto` if it is quantized, a
      handle, damaged, or a few values that stand for many. With `elide`, one of over 16 elements or 512 bytes is
      `dense_resource<__elided__>`, unless it repeats one short value.
    - An unknown op's output has the dtype that its users expect, or else `!tf_type.tensor`. A known op on unknown
      dtypes is `tf.untyped.Mul` and so on, and an input that names nothing is `tf._Dangling`.
    - Bytes that are not printable ASCII are escaped, and a named dimension prints as `?`.
    """
    from graphxform.formats import mlir

    _check_module(module)
    with bulk_work():
        module._settle()
        return mlir.to_mlir(module, elide=elide, default_outputs=list(resolve_interface(module, (), (), ()).outputs))


def _load_object(source: Any, tags: Collection[str] | None) -> Module:
    if hasattr(source, "as_graph_def"):
        return _load_object(source.as_graph_def(), tags)
    if hasattr(getattr(source, "graph", None), "as_graph_def") and hasattr(source, "outputs"):
        module = _load_object(source.graph, tags)
        module.inputs = [tensor.name for tensor in source.inputs]
        module.outputs = [tensor.name for tensor in source.outputs]
        return module
    name = None if isinstance(source, type) else getattr(getattr(source, "DESCRIPTOR", None), "name", None)
    if name in [container.value for container in Container]:
        [module] = open_message(Form(Container(name)), source.SerializeToString(deterministic=True), tags)
        module._message_classes = _classes_within(source)
        return module
    if hasattr(source, "get_concrete_function"):
        raise LoadError("cannot load a tf.function: pass the result of its get_concrete_function()")
    raise LoadError(f"cannot load a {type(source).__name__}: expected a path, bytes, a GraphDef or a graph")


def _classes_within(message: Any) -> dict[str, Any]:
    """The class of a container's message, and of those that it holds, by name."""
    if message.DESCRIPTOR.name == Container.SAVED_MODEL.value:
        message = message.meta_graphs[0]
    inner = [message, message.graph_def] if hasattr(message, "graph_def") else [message]
    return {item.DESCRIPTOR.name: type(item) for item in inner}


def _to_message(module: Module, container: Container, allow_invalid: bool) -> Any:
    from tensorboard.compat.proto import graph_pb2, meta_graph_pb2

    default = graph_pb2.GraphDef if container is Container.GRAPH else meta_graph_pb2.MetaGraphDef
    with bulk_work():
        _verify(module, allow_invalid, exports=container is not Container.GRAPH)
        return module._message_classes.get(container.value, default).FromString(b"".join(serialize(module, container)))


def _verify(module: Module, allow_invalid: bool, *, exports: bool) -> None:
    faults = [*new_faults(module), *(lost_exports(module) if exports else ())]
    if allow_invalid:
        return
    if faults:
        raise SaveError(f"TensorFlow would refuse the graph: {describe_faults(faults)}; {validation.ANYWAY}")
    validation.check_shapes(module)
    if exports:
        validation.check_variables(module)


@contextmanager
def _saving(target: Path) -> Iterator[None]:
    with naming(target):
        try:
            yield
        except DecodeError as error:
            raise SaveError(str(error)) from None


@contextmanager
def _made_from_what_is_read(module: Module) -> Iterator[None]:
    with recording() as record:
        try:
            yield
        finally:
            add_inputs(module, record.inputs)


def _check_module(module: object) -> None:
    if not isinstance(module, Module):
        raise TypeError(f"expected a Module, as load() returns, not a {type(module).__name__}")


@contextmanager
def bulk_work() -> Iterator[None]:
    """Pause the cyclic collector, which would otherwise walk a growing graph again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with doing("working"):
            yield
    finally:
        if was_enabled:
            gc.enable()
