"""Every place where a MetaGraph names a node or a function."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from graphxform.formats.messages import message_class
from graphxform.ir.exports import Exports
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module

CONTEXT_COLLECTIONS = {"cond_context": "CondContextDef", "while_context": "WhileContextDef"}

_VARIABLE_FIELDS = ("variable_name", "initializer_name", "snapshot_name", "initial_value_name")
_FED_COLLECTIONS = frozenset({"asset_filepaths"})

_Reference = tuple[str, str, str]  # the field of Exports, the name, and the place


def find_exports(meta: Any, module: Module) -> Exports:
    """What a MetaGraphDef relies on in its module."""
    found: dict[str, dict[str, str]] = {"inputs": {}, "outputs": {}, "looked_up": {}, "functions": {}}
    for role, name, place in _references(meta, module):
        if _exists(module, role, name):
            found[role].setdefault(name, place)
    nodes = meta.object_graph_def.nodes
    captured = [(n.captured_tensor.concrete_function, n.captured_tensor.name) for n in nodes]
    return Exports(
        inputs=found["inputs"],
        outputs=found["outputs"],
        looked_up=found["looked_up"],
        functions=found["functions"],
        captured=frozenset(pair for pair in captured if resolves_inside(module, *pair)),
        open_functions=frozenset(function for function, _ in captured if function),
        keys=_signature_keys(meta),
        is_meta_graph=True,
        has_signatures=any(not key.startswith("__") for key in meta.signature_def) or bool(nodes),
        has_checkpoint=meta.HasField("saver_def") or bool(nodes) or "savers" in meta.collection_def,
    )


def stale_references(meta: Any, module: Module) -> list[tuple[str, str]]:
    """The names in a MetaGraphDef that its module does not have, each with the place that holds it."""
    named = ((role, name, place) for role, name, place in _references(meta, module) if name)
    return [(name, place) for role, name, place in named if not _exists(module, role, name)]


def resolves(graph: Graph, name: str) -> bool:
    """Whether a graph has the node or the tensor of this name."""
    node = graph.get(name)
    if node is None or node.name == name or node.binding.outputs is None:
        return node is not None
    port = name.rpartition(":")[2]
    return not port.isdecimal() or int(port) < len(node.outputs)


def resolves_inside(module: Module, function: str, name: str) -> bool:
    """Whether there is such a function, with the node of this tensor in its body."""
    return function in module.functions and name.partition(":")[0] in module.functions[function].graph


def _references(meta: Any, module: Module) -> list[_Reference]:
    return [*_signatures(meta), *_collections(meta, module.graph), *_objects(meta)]


def _exists(module: Module, role: str, name: str) -> bool:
    return name in module.functions if role == "functions" else resolves(module.graph, name)


def _signatures(meta: Any) -> Iterator[_Reference]:
    for key, signature in sorted(meta.signature_def.items()):
        for role in ("inputs", "outputs"):
            for _, info in sorted(getattr(signature, role).items()):
                yield from ((role, name, f"signature {key!r}") for name in tensor_names(info))


def _signature_keys(meta: Any) -> dict[str, frozenset[str]]:
    keys: dict[str, frozenset[str]] = {}
    for signature in meta.signature_def.values():
        for key, info in (*signature.inputs.items(), *signature.outputs.items()):
            keys[key] = keys.get(key, frozenset()).union(tensor_names(info))
    return keys


def tensor_names(info: Any) -> Iterator[str]:
    """The plain tensors of one input or output of a signature."""
    sparse = info.coo_sparse
    yield from filter(None, (info.name, sparse.values_tensor_name, sparse.indices_tensor_name))
    yield from filter(None, [sparse.dense_shape_tensor_name])
    for component in info.composite_tensor.components:
        yield from tensor_names(component)


def _collections(meta: Any, graph: Graph) -> Iterator[_Reference]:
    for saver in (meta.saver_def, *parsed_entries(meta, "savers", "SaverDef")):
        yield "inputs", saver.filename_tensor_name, "the saver"
        yield from (("looked_up", name, "the saver") for name in (saver.save_tensor_name, saver.restore_op_name))
    for asset in (*meta.asset_file_def, *parsed_entries(meta, "saved_model_assets", "AssetFileDef")):
        yield "inputs", asset.tensor_info.name, f"asset {asset.filename!r}"
    for runner in parsed_entries(meta, "queue_runners", "QueueRunnerDef"):
        names = (runner.queue_name, runner.close_op_name, runner.cancel_op_name, *runner.enqueue_op_name)
        yield from (("looked_up", name, "a queue runner") for name in names)
    for key, collection in sorted(meta.collection_def.items()):
        place = f"collection {key!r}"
        yield from (("inputs" if key in _FED_COLLECTIONS else "outputs", n, place) for n in collection.node_list.value)
        # TensorFlow knows the collections of variables by a registry; others, such as an optimizer's, can be too.
        if key not in CONTEXT_COLLECTIONS:
            for variable in parsed_entries(meta, key, "VariableDef"):
                is_plausible = key.endswith("variables") or resolves(graph, variable.variable_name)
                if variable.variable_name and variable.initializer_name and is_plausible:
                    yield from (("looked_up", name, place) for name in _variable_names(variable, graph))


def _variable_names(variable: Any, graph: Graph) -> Iterator[str]:
    yield from (getattr(variable, field) for field in _VARIABLE_FIELDS)
    # The loader walks back from a resource variable's snapshot to the op that reads it.
    node = graph.get(variable.snapshot_name) if variable.is_resource else None
    seen = set()
    while node and node.op == "Identity" and node.inputs and node not in seen:
        seen.add(node)
        node = node.inputs[0].node
        yield node.name


def _objects(meta: Any) -> Iterator[_Reference]:
    place = "the object graph"
    objects = meta.object_graph_def
    yield from (("functions", name, place) for name in sorted(objects.concrete_functions))
    yield from (("functions", name, "a function alias") for name in sorted(meta.meta_info_def.function_aliases))
    for node in objects.nodes:
        yield "looked_up", node.constant.operation, place
        names = (node.bare_concrete_function.concrete_function_name, node.captured_tensor.concrete_function)
        yield from (("functions", name, place) for name in (*node.function.concrete_functions, *names))


def parsed_entries(meta: Any, key: str, kind: str) -> Iterator[Any]:
    """The entries of a collection that parse as messages of one kind."""
    if key in meta.collection_def:
        collection = meta.collection_def[key]
        for data in (*collection.bytes_list.value, *(entry.value for entry in collection.any_list.value)):
            with suppress(DecodeError):
                yield message_class(kind).FromString(data)
