"""What to do to a model: the settings of a conversion."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import graphxform
from graphxform import api
from graphxform.dialect.registry import read_op_list
from graphxform.errors import PipelineError, listing
from graphxform.formats.form import Container
from graphxform.freezing.naming import split_key
from graphxform.pipeline.base import Pass
from graphxform.pipeline.interface import Names, as_list
from graphxform.pipeline.parser import Pipeline, resolve_pipeline
from graphxform.pipeline.report import Report

if TYPE_CHECKING:
    from graphxform.batch.plugins import Plugin
    from graphxform.running.settings import Settings

GRAPHDEF, SAVED_MODEL = CONTAINERS = ("graphdef", "saved-model")


@dataclass(frozen=True)
class Job:
    """A pipeline and its settings. It holds all that another process needs to run it."""

    passes: tuple[Pass, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    keep: tuple[str, ...]
    tags: tuple[str, ...] | None
    op_lists: tuple[bytes, ...]
    allow_invalid: bool
    to: str | None = None  # one of CONTAINERS; by default a model keeps its own
    signature: str | None = None
    checkpoint: str | None = None
    restore_op: str | None = field(default=None, repr=False)  # part of the recipe only if it is given
    op_files: tuple[Path, ...] = field(default=(), repr=False)  # where the op lists were read
    runtime: str | None = field(default=None, repr=False)  # the target that the last pass legalizes for
    allow_unsupported: bool = field(default=False, repr=False)
    verify: Settings | None = field(default=None, repr=False)  # how to compare the result with the original
    freeze: bool = field(default=False, repr=False)  # even if the model keeps its container
    input_keys: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # for packing: each key and its tensor
    output_keys: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    plugins: tuple[Plugin, ...] = field(default=(), repr=False)  # which are loaded already

    def __reduce__(self) -> tuple[Any, ...]:
        return _after_loading, (self.plugins,), vars(self)  # pickle reads the passes only after that call

    def __post_init__(self) -> None:
        if self.to not in (None, *CONTAINERS):
            raise PipelineError(f"cannot convert to {self.to!r}: the containers are {listing(CONTAINERS)}")

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        *,
        inputs: Names = None,
        outputs: Names = None,
        keep: Names = None,
        tags: Names = None,
        op_defs: Sequence[api.StrPath] = (),
        allow_invalid: bool = False,
        plugins: tuple[Plugin, ...] = (),
    ) -> Job:
        """Check a pipeline, and read the files of custom ops."""
        op_lists = tuple(read_op_list(Path(path)).SerializeToString(deterministic=True) for path in op_defs)
        (fed, input_keys), (fetched, output_keys) = _without_keys(inputs), _without_keys(outputs)
        passes, files = tuple(resolve_pipeline(pipeline)), tuple(map(Path, op_defs))
        job = cls(passes, fed, fetched, tuple(as_list(keep)), tuple(as_list(tags)) or None, op_lists, allow_invalid)
        return replace(job, op_files=files, input_keys=input_keys, output_keys=output_keys, plugins=plugins)

    def with_container(
        self,
        to: str | None,
        signature: str | None,
        checkpoint: api.StrPath | None,
        restore_op: str | None = None,
        *,
        freeze: bool = False,
    ) -> Job:
        """This job with the settings for freezing and packing."""
        prefix = None if checkpoint is None else str(checkpoint)
        to = next((known for known in CONTAINERS if to and _letters(to) == _letters(known)), to)
        return replace(self, to=to, signature=signature, checkpoint=prefix, restore_op=restore_op, freeze=freeze)

    def with_inputs(self, shapes: Mapping[str, str], pins: Mapping[str, object]) -> Job:
        """This job with steps in front that pin some inputs, and fix the shapes of others."""
        if not shapes and not pins:
            return self
        from graphxform.passes.editing.pin_input import PinInput  # which needs numpy
        from graphxform.passes.shapes.set_input_shape import SetInputShape

        steps: list[Pass] = [PinInput(name=name, value=str(value)) for name, value in pins.items()]
        steps += [SetInputShape(name=name, shape=shape) for name, shape in shapes.items()]
        return replace(self, passes=(*steps, *self.passes))

    def for_runtime(self, name: str | None, *, allow_unsupported: bool = False) -> Job:
        """This job with a last step that legalizes for a target, and a GraphDef as its result."""
        if name is None:
            if allow_unsupported:
                raise PipelineError("unsupported nodes are those that a target refuses; name one with --target")
            return self
        if self.to == SAVED_MODEL:
            raise PipelineError("a target is given a GraphDef; to pack it, use -p 'deploy legalize-ops(target=...)'")
        from graphxform.passes.lowering.legalize_ops import LegalizeOps

        step = LegalizeOps(target=name)
        return replace(
            self, passes=(*self.passes, step), to=GRAPHDEF, runtime=step.target, allow_unsupported=allow_unsupported
        )

    def verified(self, **options: Any) -> Job:
        """This job with a comparison at its end. Raise at once if there is no engine for that."""
        from graphxform.running.process import running_engine
        from graphxform.running.settings import Settings

        settings = Settings.of(inputs=self.inputs, outputs=self.outputs, signature=self.signature, **options)
        with running_engine(settings.python, settings.timeout) as engine:
            engine.require("tensorflow")
        return replace(self, verify=settings)

    @property
    def recipe(self) -> str:
        """A digest of all that decides the output, besides the source."""
        extras = (self.restore_op or "") + (f" verified to {self.verify.tolerance}" if self.verify else "")
        extras += " with unsupported nodes" if self.allow_unsupported else ""
        extras += " frozen" if self.freeze else ""
        extras += f" with keys {self.input_keys} {self.output_keys}" if self.input_keys or self.output_keys else ""
        extras += "".join(plugin.name for plugin in self.plugins)
        return hashlib.sha256((repr((graphxform.__version__, self)) + extras).encode()).hexdigest()

    def freezes(self, container: Container) -> bool:
        """Whether a model in this container is frozen before the pipeline."""
        if self.checkpoint is not None or container is Container.GRAPH:
            return self.checkpoint is not None
        return self.freeze or self.to == GRAPHDEF or (container is Container.META_GRAPH and self.to == SAVED_MODEL)

    def freezes_whole(self, container: Container) -> bool:
        """Whether a model in this container is frozen with all its signatures, and stays a SavedModel."""
        return self.freeze and container is Container.SAVED_MODEL and self.to != GRAPHDEF

    def packs(self, container: Container) -> bool:
        """Whether a model in this container is packed after the pipeline."""
        is_bare = container is Container.GRAPH or (self.freezes(container) and not self.freezes_whole(container))
        return self.to == SAVED_MODEL and is_bare

    def unsupported(self, report: Report) -> dict[str, list[str]]:
        """For each reason, the nodes that the target still refuses."""
        return report.passes[-1].skipped if self.runtime else {}


def _after_loading(plugins: Sequence[Plugin]) -> Job:
    for plugin in plugins:
        plugin.load()
    return Job.__new__(Job)


def default_pipeline(runtime: str | None) -> str:
    """What a conversion runs if it is given no pipeline."""
    return "standard" if runtime is None else "deploy"


def _without_keys(names: Names) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    """The tensors among some names, and the pairs of those that are spelt `KEY=TENSOR`."""
    pairs = [split_key(name) for name in as_list(names)]
    return tuple(tensor for _, tensor in pairs), tuple(pair for pair in pairs if pair[0])


def _letters(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")
