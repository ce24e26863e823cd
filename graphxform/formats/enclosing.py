"""Writing a new SavedModel around a bare graph."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from graphxform import wire
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import shape_to_proto
from graphxform.formats.folders import Made
from graphxform.formats.form import Container, Form
from graphxform.formats.messages import message_class
from graphxform.formats.output import serialize
from graphxform.formats.references import CONTEXT_COLLECTIONS, parsed_entries
from graphxform.formats.serving import INIT_SIGNATURE, MAIN_OP, Tensors, bare_copy, meta_graph_of
from graphxform.formats.source import Source, open_message, source_of
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node

_PREDICT = "tensorflow/serving/predict"
_GRAPH_TAG = _META_GRAPH_TAG = wire.tag(2)
_REBUILT = frozenset({MAIN_OP, "legacy_init_op", "savers", "queue_runners", *CONTEXT_COLLECTIONS})


def as_saved_model(
    module: Module, tags: Collection[str], signature: str, inputs: Tensors, outputs: Tensors, setup: list[str]
) -> Module:
    """A copy of a graph inside a new SavedModel, with one signature. Loaders run the nodes of `setup`."""
    if len(setup) > 1 or _shared_tables(module):
        module = bare_copy(module)
    if len(setup) > 1:  # a loader takes only one
        name, steps = module.graph.unique_name(MAIN_OP), [module.graph[step] for step in setup]
        setup = [module.graph.add("NoOp", name=name, control_inputs=steps).name]
    module, (inputs, outputs) = _with_distinct_names(module, [inputs, outputs])
    meta, source = message_class("MetaGraphDef")(meta_info_def={"tags": tags}), source_of(module)
    definition = meta.signature_def[signature]
    definition.method_name = _PREDICT
    for infos, tensors in ((definition.inputs, inputs), (definition.outputs, outputs)):
        for key, (name, type) in tensors.items():
            infos[key].name, infos[key].dtype = name, int(type.dtype.base)
            infos[key].tensor_shape.MergeFromString(shape_to_proto(type.anonymous().shape).SerializeToString())
    files = _list_assets(meta, {name: file for name, file in source.assets.items() if name in module.graph})
    like = Source(Form(Container.SAVED_MODEL), made=Made(files), inputs=source.inputs, unpacked=source.unpacked)
    return _enclose(module, meta, setup, like)


def as_frozen_model(
    frozen: Module, original: Module, signatures: Collection[str], setup: Sequence[str], saver: Any, made: Made
) -> Module:
    """A graph that was frozen from a SavedModel, inside what remains of that. `saver` has a MetaGraph's new fields."""
    meta = message_class("MetaGraphDef")()
    meta.CopyFrom(meta_graph_of(original))
    meta.meta_info_def.tags[:] = original.tags
    for field in ("object_graph_def", "saver_def"):
        meta.ClearField(field)
    meta.meta_info_def.ClearField("function_aliases")
    for key in set(meta.signature_def) - (set(signatures) - {INIT_SIGNATURE}):
        del meta.signature_def[key]
    for definition in meta.signature_def.values():
        _restate(definition, frozen, original)
    for key in [key for key in meta.collection_def if not _still_holds(meta, key, frozen, original)]:
        del meta.collection_def[key]
    meta.MergeFrom(saver)
    source = source_of(original)
    files = {path: file for path, file in (source.made.files if source.made else {}).items() if isinstance(file, Path)}
    like = replace(source, form=replace(source.form, container=Container.SAVED_MODEL))
    return _enclose(frozen, meta, setup, replace(like, made=replace(made, files={**files, **made.files})))


def describe_saver(names: Sequence[str], variables: Sequence[Mapping[str, object]]) -> Any:
    """The fields of a MetaGraph for a saver, given its input, its save tensor and its restore op, if it has one."""
    meta = message_class("MetaGraphDef")()
    if names:
        saver = meta.saver_def
        saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name = names
        saver.version = saver.V2
    for fields in variables:
        entry = message_class("VariableDef")(**fields).SerializeToString()
        meta.collection_def["variables"].bytes_list.value.append(entry)
    return meta


def collected_constants(module: Module) -> list[str]:
    """The constants that collections name, as TensorFlow Transform's do to describe its outputs."""
    collections = sorted(meta_graph_of(module).collection_def.items())
    names = (name for _, collection in collections for name in collection.node_list.value)
    return [name for name in names if (node := module.graph.get(name)) and node.op == "Const"]


def _enclose(module: Module, meta: Any, setup: Sequence[str], like: Source) -> Module:
    for table in _shared_tables(module):  # or `tf.saved_model.load` would give each node a table of its own
        table.attrs["use_node_name_sharing"] = True
    if setup:
        meta.collection_def[MAIN_OP].node_list.value.extend(setup)
    head = type(meta)(meta_info_def=meta.meta_info_def)  # in the order of the fields' numbers
    meta.ClearField("meta_info_def")
    graph = wire.nest(_GRAPH_TAG, serialize(module, Container.GRAPH))
    meta_graph = [head.SerializeToString(deterministic=True), *graph, meta.SerializeToString(deterministic=True)]
    version = message_class("SavedModel")(saved_model_schema_version=1).SerializeToString()
    [model] = open_message(like.form, b"".join([version, *wire.nest(_META_GRAPH_TAG, meta_graph)]))
    model._source = replace(like, saved_model=source_of(model).saved_model)
    model._message_classes = module._message_classes
    return model


def _list_assets(meta: Any, assets: Mapping[str, Path]) -> dict[Path, Path | bytes]:
    """Have loaders feed the assets. Return the files by their places in the folder."""
    places: dict[Path, Path] = {}
    for tensor, file in assets.items():
        names = (Path("assets", f"{number}_{file.name}" if number else file.name) for number in count())
        place = next(name for name in names if places.setdefault(name, file) == file)
        asset = meta.asset_file_def.add(filename=place.name, tensor_info={"name": tensor})
        entry = {"type_url": "type.googleapis.com/tensorflow.AssetFileDef", "value": asset.SerializeToString()}
        meta.collection_def["saved_model_assets"].any_list.value.add(**entry)  # where older loaders look
    return {**places}


def _restate(definition: Any, frozen: Module, original: Module) -> None:
    """Take the pinned inputs out of a signature. A variable that it gives may now be a constant."""
    for key, info in list(definition.inputs.items()):
        if info.name in original.graph and info.name not in frozen.inputs:
            del definition.inputs[key]
            definition.defaults.pop(key, None)
    for info in (*definition.inputs.values(), *definition.outputs.values()):
        if DType(info.dtype).is_ref and info.name in frozen.graph:
            info.dtype = int(frozen.graph.value(info.name).dtype)


def _still_holds(meta: Any, key: str, frozen: Module, original: Module) -> bool:
    """Whether all that a collection names is still what it was."""
    if key in _REBUILT or any(v.variable_name in original.graph for v in parsed_entries(meta, key, "VariableDef")):
        return False
    pairs = ((original.graph.get(name), frozen.graph.get(name)) for name in meta.collection_def[key].node_list.value)
    return all(old and new and old.op == new.op for old, new in pairs)


def _shared_tables(module: Module) -> list[Node]:
    """The HashTableV2 nodes that have the `shared_name` of another."""
    names = {node: node.attrs.get("shared_name") for node in module.nodes() if node.op == "HashTableV2"}
    counts = Counter(names.values())
    return [node for node, name in names.items() if name and counts[name] > 1]


def _with_distinct_names(module: Module, sides: list[Tensors]) -> tuple[Module, list[Tensors]]:
    """Rename, in a copy, the nodes of a signature whose names differ from another's only in case.

    `tf.saved_model.load` copies nodes under names that are unique in any case, and then looks for the old ones.
    """
    taken = Counter(node.name.lower() for node in module.graph)
    used = {split_port(name)[0]: None for side in sides for name, _ in side.values()}
    if not (clashing := [name for name in used if taken[name.lower()] > 1]):
        return module, sides
    copy, renamed = bare_copy(module), {}
    for name in clashing:
        renamed[name] = next(new for n in count(1) if (new := f"{name}_{n}").lower() not in taken)
        taken[renamed[name].lower()] += 1
        copy.graph[name].name = renamed[name]

    def current(tensor: str) -> str:
        name, port = split_port(tensor)
        return f"{renamed.get(name, name)}:{port}"

    return copy, [{key: (current(name), type) for key, (name, type) in side.items()} for side in sides]
