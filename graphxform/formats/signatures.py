"""Editing the signatures of a MetaGraph, both as a session reads them and as `tf.saved_model.load` does."""

from collections.abc import Callable, Mapping
from typing import Any

from graphxform.errors import EditError
from graphxform.formats.references import find_exports
from graphxform.formats.serving import meta_graph_of
from graphxform.ir.module import Module

# Makes a function that calls one, given the order of its first arguments and of its results. It returns the name.
Reorderer = Callable[[str, list[int], list[int]], str]

_PLAIN_OBJECT = {"identifier": "_generic_user_object", "version": {"producer": 1, "min_consumer": 1}}


def signature_keys(module: Module) -> dict[str, tuple[list[str], list[str]]]:
    """The input keys and the output keys of each signature that can be called."""
    every = sorted(meta_graph_of(module).signature_def.items())
    return {name: (sorted(s.inputs), sorted(s.outputs)) for name, s in every if not name.startswith("__")}


def remove_signature(module: Module, name: str) -> None:
    """Remove a signature. Its nodes and functions stay, though nothing may need them now."""
    meta = meta_graph_of(module)
    del meta.signature_def[name]
    if link := _link(meta, name):
        node_id = link.node_id
        _signature_map(meta).remove(link)
        _release(meta.object_graph_def, node_id)
    module.exports = find_exports(meta, module)


def rename_signature(module: Module, old: str, new: str) -> None:
    """Give a signature a name that is free."""
    meta = meta_graph_of(module)
    _rename_entries(meta.signature_def, {old: new})
    if link := _link(meta, old):
        link.local_name = new
    module.exports = find_exports(meta, module)


def rename_keys(
    module: Module, name: str, inputs: Mapping[str, str], outputs: Mapping[str, str], reorder: Reorderer
) -> None:
    """Give some keys of a signature new ones, which leave all distinct."""
    meta = meta_graph_of(module)
    if link := _link(meta, name):
        objects, old_id = meta.object_graph_def, link.node_id
        link.node_id = _add_rekeyed(objects, objects.nodes[old_id], inputs, outputs, reorder)
        _release(objects, old_id)
    definition = meta.signature_def[name]
    _rename_entries(definition.inputs, inputs)
    _rename_entries(definition.defaults, inputs)
    _rename_entries(definition.outputs, outputs)
    module.exports = find_exports(meta, module)


def _add_rekeyed(
    objects: Any, node: Any, inputs: Mapping[str, str], outputs: Mapping[str, str], reorder: Reorderer
) -> int:
    """Add the object of a signature with other keys, and return its index.

    A function takes and gives its tensors in the order of their sorted keys, so other keys need another function.
    """
    old = node.bare_concrete_function.concrete_function_name
    if old not in objects.concrete_functions:
        raise EditError("its object is no concrete function")
    bare, saved = _copy(node.bare_concrete_function), _copy(objects.concrete_functions[old])
    arguments = _rekey_inputs(bare, saved, inputs)
    results = _rekey_outputs(saved.output_signature.dict_value.fields, outputs)
    bare.concrete_function_name = reorder(old, arguments, results)
    objects.concrete_functions[bare.concrete_function_name].CopyFrom(saved)
    objects.nodes.add(bare_concrete_function=bare)
    return len(objects.nodes) - 1


def _rekey_inputs(bare: Any, saved: Any, keys: Mapping[str, str]) -> list[int]:
    """Rename a function's keywords. Return the old position of each argument."""
    words = list(bare.argument_keywords)
    if not keys:
        return list(range(len(words)))
    parts = saved.canonicalized_input_signature.tuple_value.values
    specs = parts[1].dict_value.fields if len(parts) == 2 else {}
    if len(specs) != len(words) or not set(keys) <= set(words):
        raise EditError("its function does not take one tensor for each key")
    fields = dict(zip(words, sorted(specs), strict=True))
    parameters = {word: _parameter(keys[word]) if word in keys else fields[word] for word in words}
    if len(set(parameters.values())) < len(words):
        raise EditError("two of its inputs would differ only in punctuation, which Python's loader ignores")
    for word, key in keys.items():
        specs[fields[word]].tensor_spec_value.name = key
    renamed = {fields[word]: parameters[word] for word in keys}
    _rename_entries(specs, renamed)
    order = sorted(range(len(words)), key=lambda index: parameters[words[index]])
    bare.argument_keywords[:] = [keys.get(words[index], words[index]) for index in order]
    _rename_parameters(bare.function_spec, {_parameter(old): new for old, new in renamed.items()})
    return order


def _rename_parameters(function_spec: Any, names: Mapping[str, str]) -> None:
    for pair in function_spec.fullargspec.named_tuple_value.values:
        if pair.key == "kwonlydefaults" and pair.value.HasField("dict_value"):
            _rename_entries(pair.value.dict_value.fields, names)
        elif pair.key == "kwonlyargs":
            items = pair.value.list_value.values
            for item, name in zip(items, sorted(names.get(i.string_value, i.string_value) for i in items), strict=True):
                item.string_value = name


def _rekey_outputs(specs: Any, keys: Mapping[str, str]) -> list[int]:
    """Rename the entries of a function's result. Return the old position of each tensor, or none if they stay."""
    if not set(keys) <= set(specs):
        raise EditError("its function does not give a result for each key")
    before = sorted(specs)
    after = sorted(before, key=lambda key: keys.get(key, key))
    if after != before and not all(spec.HasField("tensor_spec_value") for spec in specs.values()):
        raise EditError("it gives a sparse or ragged tensor, so its output keys must keep their alphabetical order")
    for key, new in keys.items():
        if specs[key].HasField("tensor_spec_value"):
            specs[key].tensor_spec_value.name = new
    _rename_entries(specs, keys)
    positions = {key: index for index, key in enumerate(before)}
    return [positions[key] for key in after] if after != before else []


def _parameter(key: str) -> str:
    """The Python name that TensorFlow gives a key."""
    name = "".join(letter if letter.isalnum() else "_" for letter in key)
    return name if name[:1].isalpha() else f"arg_{name}"


def _signature_map(meta: Any) -> Any:
    nodes = meta.object_graph_def.nodes
    found = (child.node_id for root in nodes[:1] for child in root.children if child.local_name == "signatures")
    return next((nodes[index].children for index in found if 0 <= index < len(nodes)), [])


def _link(meta: Any, name: str) -> Any:
    count = len(meta.object_graph_def.nodes)
    return next((link for link in _signature_map(meta) if link.local_name == name and 0 <= link.node_id < count), None)


def _release(objects: Any, node_id: int) -> None:
    """Empty a signature's object unless another holds it. It keeps its place, since objects go by their index."""
    if any(link.node_id == node_id for node in objects.nodes for link in (*node.children, *node.dependencies)):
        return
    name = objects.nodes[node_id].bare_concrete_function.concrete_function_name
    objects.nodes[node_id].CopyFrom(type(objects.nodes[node_id])(user_object=_PLAIN_OBJECT))
    named = {
        function
        for node in objects.nodes
        for function in (
            *node.function.concrete_functions,
            node.bare_concrete_function.concrete_function_name,
            node.captured_tensor.concrete_function,
        )
    }
    if name not in named:
        objects.concrete_functions.pop(name, None)


def _rename_entries(entries: Any, keys: Mapping[str, str]) -> None:
    """Rename some keys of a map of messages, all at once."""
    moved = {new: _copy(entries[old]) for old, new in keys.items() if old in entries}
    for old in keys:
        entries.pop(old, None)
    for key, message in moved.items():
        entries[key].CopyFrom(message)


def _copy(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
