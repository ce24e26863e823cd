"""A model that TensorFlow can run: its graph, and what a loader would know about it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from graphxform import api
from graphxform.dialect.state import INITIALIZER
from graphxform.formats import serving
from graphxform.formats.objects import ObjectGraph
from graphxform.formats.serving import Tensors
from graphxform.formats.source import Source, source_of
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node
from graphxform.pipeline.preserved_names import as_list


@dataclass(frozen=True)
class Model:
    """A module as it was at one moment. Later edits of the module do not show."""

    label: str
    copy: Callable[[], Module]
    source: Source  # which keeps the files of an archive from being cleared away
    folder: Path | None  # of a SavedModel
    signatures: Mapping[str, tuple[Tensors, Tensors]]
    declared: tuple[list[str], list[str]]  # the inputs and outputs of a ConcreteFunction or a freshly frozen graph
    keys: Mapping[str, str]  # by node: the keys that freezing could not make names
    checkpoint: Path | None
    restore_op: str
    chosen_restore_op: str | None
    checkpoint_input: str  # where the restore op is fed the checkpoint's prefix
    init_ops: Sequence[str]
    local_initializers: Mapping[str, str]
    assets: Mapping[str, str]
    objects: ObjectGraph
    renamed: Mapping[str, str] = field(default_factory=dict)  # what passes have made of the names of nodes and inputs
    packed_files: Mapping[str, Path] = field(default_factory=dict)  # the assets of a model that has no folder yet

    @classmethod
    def of(
        cls, module: Module, label: str, checkpoint: api.StrPath | None = None, restore_op: str | None = None
    ) -> Model:
        """The model in a module. By default its variables come from its own checkpoint, by its own saver."""
        return cls(
            label=label,
            copy=serving.copier(module),
            source=(source := source_of(module)),
            folder=source.beside.folder if source.beside else None,
            signatures=serving.signatures(module),
            declared=(list(module.inputs), list(module.outputs)),
            keys=dict(module._keys),
            checkpoint=serving.default_checkpoint(module) if checkpoint is None else Path(checkpoint),
            restore_op=serving.restore_op(module),
            chosen_restore_op=restore_op,
            checkpoint_input=serving.meta_graph_of(module).saver_def.filename_tensor_name,
            init_ops=serving.init_ops(module),
            local_initializers=serving.local_initializers(module),
            assets=serving.assets(module),
            objects=ObjectGraph(module),
            packed_files=serving.asset_files(module) if source.made and not source.beside else {},
        )

    @cached_property
    def module(self) -> Module:
        """The bare graph, to be looked at but not edited."""
        with api.bulk_work():
            return self.copy()

    @property
    def asset_files(self) -> Mapping[str, Path]:
        """The tensors that are fed an asset, each with its file."""
        folder = self.folder
        return {name: folder / "assets" / file for name, file in self.assets.items()} if folder else self.packed_files

    def initializers_in(self, graph: Graph) -> list[Node]:
        """The nodes of its graph, or of a copy, that a loader runs once the variables are restored."""
        return [graph[name] for name in self.init_ops or [INITIALIZER] if name in graph]

    def with_assets_of(self, owner: Model) -> Model:
        """This model, fed the assets of the one that it was frozen from wherever it has placeholders for them."""
        if self.assets or not (owner.assets and owner.folder):
            return self
        files = {split_port(tensor)[0]: file for tensor, file in owner.assets.items()}
        first_names, assets = {new: old for old, new in self.renamed.items()}, dict[str, str]()
        for node in self.module.graph.with_ops({"Placeholder"}):
            # One that was cut in where a constant held the path has that constant's name, with a number.
            name = first_names.get(node.name, node.name)
            stem = name if name in owner.module.graph else name.rpartition("_")[0]
            if stem in files:
                assets |= {f"{node.name}:0": files[stem]}
        return replace(self, assets=assets, folder=owner.folder) if assets else self

    def flattened(self, outputs: Collection[str]) -> Model:
        """This model cut down to some outputs and its upkeep, with the nodes of its calls in the main graph."""
        module = self.copy()
        upkeep = [self.restore_op, self.chosen_restore_op, *self.init_ops, *self.local_initializers.values()]
        names = ([self.checkpoint_input, *self.assets], [*outputs, *upkeep])
        fed, kept = (as_list(name for name in some if name and name in module.graph) for some in names)
        api.transform(module, "prune inline-calls", inputs=fed, outputs=kept, allow_invalid=True)
        return replace(self, copy=serving.copier(module))
