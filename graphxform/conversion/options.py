"""The options of a conversion. The command, `gx.convert` and `check` all make them here."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import graphxform
from graphxform.api import StrPath
from graphxform.conversion.writers import GRAPHDEF, ONNX, Writer, find_writer, writer_for
from graphxform.dialect.registry import read_op_list
from graphxform.errors import PipelineError
from graphxform.export.settings import OPSETS, ExportSettings
from graphxform.formats.form import Container
from graphxform.freezing.naming import split_key
from graphxform.pipeline.base import Pass
from graphxform.pipeline.parser import Pipeline, resolve_pipeline
from graphxform.pipeline.preserved_names import Names, as_list

if TYPE_CHECKING:
    from graphxform.conversion.plugins import Plugin
    from graphxform.export.streaming import Files
    from graphxform.ir.module import Module
    from graphxform.running.settings import Settings

Dims = str | Sequence[int | None]  # a shape, as it is typed or as a list

_ONLY_FOR_VERIFY = "--tolerance, --feed, --python, --trust and --timeout are for --verify"


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """A checked pipeline and its settings. It holds all that another process needs to convert a model."""

    passes: tuple[Pass, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    input_keys: tuple[tuple[str, str], ...]  # for packing: each key and its tensor
    output_keys: tuple[tuple[str, str], ...]
    keep: tuple[str, ...]
    tags: tuple[str, ...] | None
    op_lists: tuple[bytes, ...]  # the custom ops, as they were read
    plugins: tuple[Plugin, ...]  # which are loaded already
    allow_invalid: bool
    writer: Writer | None  # by default a model keeps its container
    keeps_saved_models: bool  # whether `writer` is only for other models, since the target loads these as they are
    freeze: bool  # even if the model keeps its container
    signature: str | None
    checkpoint: str | None
    restore_op: str | None
    runtime: str | None  # the target that the last pass legalizes for
    allow_unsupported: bool
    opset: int | None
    verify: Settings | None  # how to compare the result with the original
    variable_writers: tuple[str, ...] = ()  # nodes of other signatures, whose variables this one must not freeze

    @classmethod
    def of(
        cls,
        pipeline: Pipeline | None = None,
        *,
        destination: StrPath | None = None,
        inputs: Names = None,
        outputs: Names = None,
        keep: Names = None,
        tags: Names = None,
        op_defs: Sequence[StrPath] = (),
        plugins: Sequence[Plugin] = (),
        allow_invalid: bool = False,
        input_shapes: Mapping[str, Dims] | None = None,
        pin: Mapping[str, object] | None = None,
        to: str | None = None,
        freeze: bool = False,
        signature: str | None = None,
        checkpoint: StrPath | None = None,
        restore_op: str | None = None,
        runtime: str | None = None,
        allow_unsupported: bool = False,
        opset: int | None = None,
        verify: bool = False,
        **engine: Any,
    ) -> ConvertOptions:
        """Check the options as users give them. `engine` has those of `verify`, such as `tolerance`.

        This reads the files of custom ops, and raises at once if there is no engine to verify with.
        """
        writer = _choose_writer(to, destination)
        if writer and not runtime:
            runtime = writer.target
        if pipeline is None:
            pipeline = (writer or GRAPHDEF).pipeline if runtime else "standard"
        _check_opset(opset, writer)
        passes = [*_input_passes(pin or {}, input_shapes or {}), *resolve_pipeline(pipeline)]
        keeps_saved_models = False
        if runtime:
            from graphxform.passes.legalize.legalize_ops import LegalizeOps  # which needs numpy
            from graphxform.targets.registry import BUILT_IN, find_target

            legalize = LegalizeOps(target=runtime)
            takes_folders = find_target(runtime).loads_saved_models
            if writer and writer.is_folder and not takes_folders:
                raise PipelineError(
                    "this target is given a GraphDef; to pack it, use -p 'deploy legalize-ops(target=...)'"
                )
            keeps_saved_models = takes_folders and not (writer or inputs or outputs or signature or checkpoint)
            passes, runtime, writer = [*passes, legalize], legalize.target, writer or GRAPHDEF
            if writer.target not in (None, runtime) and runtime in BUILT_IN:
                raise PipelineError(f"a {writer.suffix} file is for the target {writer.target}, and not {runtime}")
        elif allow_unsupported:
            raise PipelineError("unsupported nodes are those that a target refuses; name one with --target")
        if not verify and (engine.get("tolerance") is not None or any(engine.values())):
            raise PipelineError(_ONLY_FOR_VERIFY)
        (fed, input_keys), (fetched, output_keys) = _without_keys(inputs), _without_keys(outputs)
        return cls(
            passes=tuple(passes),
            inputs=fed,
            outputs=fetched,
            input_keys=input_keys,
            output_keys=output_keys,
            keep=tuple(as_list(keep)),
            tags=tuple(as_list(tags)) or None,
            op_lists=tuple(read_op_list(Path(path)).SerializeToString(deterministic=True) for path in op_defs),
            plugins=tuple(plugins),
            allow_invalid=allow_invalid,
            writer=writer,
            keeps_saved_models=keeps_saved_models,
            freeze=freeze,
            signature=signature,
            checkpoint=None if checkpoint is None else str(checkpoint),
            restore_op=restore_op,
            runtime=runtime,
            allow_unsupported=allow_unsupported,
            opset=opset,
            verify=_verify_settings(inputs=fed, outputs=fetched, signature=signature, **engine) if verify else None,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _after_loading, (self.plugins,), vars(self)  # pickle reads the passes only after that call

    @property
    def digest(self) -> str:
        """A hash of all that decides the output, besides the source."""
        stated = {each.name: getattr(self, each.name) for each in fields(self)}
        stated |= {
            "plugins": [plugin.name for plugin in self.plugins],
            "verify": self.verify and [self.verify.tolerance],
        }
        return hashlib.sha256(repr((graphxform.__version__, stated)).encode()).hexdigest()

    @property
    def exports(self) -> bool:
        """Whether the result is in another runtime's format."""
        return self.writer is not None and self.writer.function is not None

    @property
    def feeds_a_converter(self) -> bool:
        """Whether the result is a graph that another runtime's converter takes."""
        if self.runtime is None:
            return False
        from graphxform.targets.registry import find_target

        return find_target(self.runtime).is_converter

    def export(self, graphs: Mapping[str, Module], name: str) -> Files:
        """The files in that format, for the converted graph of each signature."""
        assert self.writer and self.writer.serializer
        return self.writer.serializer(graphs, name, ExportSettings(self.opset, self.allow_unsupported))

    @property
    def gives_graph(self) -> bool:
        """Whether the result is one frozen graph in a file, whatever the source's container."""
        return self.writer is not None and not self.writer.is_folder

    @property
    def gives_folder(self) -> bool:
        """Whether the result is a SavedModel, whatever the source's container."""
        return self.writer is not None and self.writer.is_folder

    def freezes(self, container: Container) -> bool:
        """Whether a model in this container is frozen before the pipeline."""
        if self.checkpoint is not None or container is Container.GRAPH:
            return self.checkpoint is not None
        return self.freeze or self.gives_graph or (container is Container.META_GRAPH and self.gives_folder)

    def freezes_whole(self, container: Container) -> bool:
        """Whether a model in this container is frozen with all its signatures, and stays a SavedModel."""
        return self.freeze and container is Container.SAVED_MODEL and not self.gives_graph

    def packs(self, container: Container) -> bool:
        """Whether a model in this container is packed after the pipeline."""
        is_bare = container is Container.GRAPH or (self.freezes(container) and not self.freezes_whole(container))
        return self.gives_folder and is_bare


def _choose_writer(to: str | None, destination: StrPath | None) -> Writer | None:
    if to is not None:
        return find_writer(to)
    return None if destination is None else writer_for(Path(destination))


def _check_opset(opset: int | None, writer: Writer | None) -> None:
    if opset is not None and writer is not ONNX:
        raise PipelineError("an opset is for an ONNX file; name one that ends in .onnx, or give --to onnx")
    if opset is not None and opset not in OPSETS:
        raise PipelineError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}")


def _input_passes(pins: Mapping[str, object], shapes: Mapping[str, Dims]) -> list[Pass]:
    """The passes that pin some inputs, and fix the shapes of others."""
    if not pins and not shapes:
        return []
    from graphxform.passes.editing.pin_input import PinInput  # which needs numpy
    from graphxform.passes.shapes.set_input_shape import SetInputShape

    passes: list[Pass] = [PinInput(name=name, value=_spell_value(value)) for name, value in pins.items()]
    return passes + [SetInputShape(name=name, shape=spell_dims(dims)) for name, dims in shapes.items()]


def _spell_value(value: Any) -> str:
    """A value as `--pin` takes it. An array's own text would round and abridge it."""
    return str(value.tolist() if hasattr(value, "tolist") else value)


def spell_dims(dims: Dims) -> str:
    """A shape as `--input-shape` takes it."""
    return dims if isinstance(dims, str) else ",".join("?" if size is None else str(size) for size in dims)


def _verify_settings(**given: Any) -> Settings:
    from graphxform.running.process import running_engine
    from graphxform.running.settings import Settings

    settings = Settings.of(**given)
    with running_engine(settings.python, settings.timeout) as engine:
        engine.require("tensorflow")
    return settings


def _after_loading(plugins: Sequence[Plugin]) -> ConvertOptions:
    for plugin in plugins:
        plugin.load()
    return ConvertOptions.__new__(ConvertOptions)


def _without_keys(names: Names) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """The tensors among some names, and the pairs of those that are spelt `KEY=TENSOR`."""
    pairs = [split_key(name) for name in as_list(names)]
    return tuple(tensor for _, tensor in pairs), tuple(pair for pair in pairs if pair[0])
