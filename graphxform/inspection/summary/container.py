"""What surrounds a graph: the MetaGraphs of a SavedModel, and their signatures."""

from dataclasses import dataclass

from graphxform.formats import serving
from graphxform.formats.meta_graph import read_tags
from graphxform.formats.references import resolves
from graphxform.formats.source import source_of
from graphxform.inspection.inference import Types
from graphxform.inspection.summary.values import Typed, parts_among, type_fields
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module


@dataclass(frozen=True)
class Signature:
    """The tensors of one signature, by key."""

    inputs: dict[str, Typed]
    outputs: dict[str, Typed]
    parts: dict[str, str]  # for the inputs that belong to a ragged or sparse tensor: what each is of which


def tag_sets(module: Module) -> list[list[str]]:
    """The tags of each MetaGraph in the file that a module came from."""
    if saved := source_of(module).saved_model:
        return [list(read_tags(saved.data, span)) for span in saved.spans]
    return [list(module.tags)] if module._meta_graph else []


def signatures(module: Module, types: Types) -> dict[str, Signature]:
    """The signatures that can be called, the default one first, with what inference adds to their types."""

    def typed(tensors: serving.Tensors) -> dict[str, Typed]:
        return {key: Typed(name, *type_fields(types.named(name, type))) for key, (name, type) in tensors.items()}

    found = sorted(serving.signatures(module).items(), key=lambda item: item[0] != serving.DEFAULT_SIGNATURE)
    return {name: Signature(typed(inputs), typed(outputs), _parts(module, inputs)) for name, (inputs, outputs) in found}


def _parts(module: Module, inputs: serving.Tensors) -> dict[str, str]:
    graph = module.graph
    return parts_among({key: graph.value(name) for key, (name, _) in inputs.items() if _is_tensor(graph, name)})


def _is_tensor(graph: Graph, name: str) -> bool:
    return resolves(graph, name) and bool(graph[name].outputs)
