"""`gx.diff`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from graphxform.api import bulk_work
from graphxform.dialect.registry import op_def_bytes
from graphxform.formats import serving
from graphxform.formats.source import all_meta_graphs, source_of
from graphxform.inspection.difference.files import file_changes
from graphxform.inspection.difference.graphs import graph_changes
from graphxform.inspection.difference.messages import message_details, without
from graphxform.inspection.difference.report import Change, Detail, Difference, compare_named, unequal
from graphxform.inspection.opening import Tags, open_model
from graphxform.ir.module import Module


def diff(old: Any, new: Any, *, tags: Tags = None) -> Difference:
    """Compare two modules, or anything that `load` reads. The result is true if they differ.

    It prints as text, and has `to_dict()`. The order of nodes, the spelling of inputs and the encoding of
    tensors do not count. Without `tags`, every MetaGraph of two SavedModels is compared.
    """
    with bulk_work():
        before, after = _open(old, tags, new), _open(new, tags, old)
        if tags is None and not isinstance(old, Module) and not isinstance(new, Module):
            changes = list(_meta_graph_changes(before, after))
        else:
            changes = list(_module_changes(before, after))
        return Difference([*changes, *file_changes(before, after)])


def _open(model: Any, tags: Tags, other: Any) -> Module:
    """A module is one MetaGraph, so it is compared with its own counterpart if there is one."""
    module = open_model(model, tags)
    if tags is None and isinstance(other, Module) and not isinstance(model, Module):
        return _meta_graphs(module).get(_tags(other), module)
    return module


def _meta_graphs(module: Module) -> dict[str, Module]:
    """All the MetaGraphs of the file that a module was just read from, by their tags."""
    source = source_of(module)
    if source.saved_model is None or len(source.saved_model.spans) == 1:
        return {_tags(module): module}
    found: dict[str, Module] = {}
    for each in all_meta_graphs(source):
        key = _tags(each)
        found[f"{key} (number {len(found) + 1})" if key in found else key] = each
    return found


def _meta_graph_changes(old: Module, new: Module) -> Iterator[Change]:
    before, after = _meta_graphs(old), _meta_graphs(new)
    several = len(before) > 1 or len(after) > 1
    pairs = [(before.pop(key), after.pop(key)) for key in sorted(before.keys() & after.keys())]
    for pair in pairs or [(before.pop(_tags(old)), after.pop(_tags(new)))]:
        for change in _module_changes(*pair):
            yield replace(change, tags=list(pair[1].tags)) if several else change
    yield from compare_named("MetaGraph", before, after, lambda _old, _new: ())


def _module_changes(old: Module, new: Module) -> Iterator[Change]:
    if details := list(_model_details(old, new)):
        yield Change("changed", "model", "", details=details)
    before, after = serving.meta_graph_of(old), serving.meta_graph_of(new)
    yield from compare_named("signature", before.signature_def, after.signature_def, message_details)
    yield from compare_named("collection", before.collection_def, after.collection_def, message_details)
    yield from graph_changes(old, new)


def _model_details(old: Module, new: Module) -> Iterator[Detail]:
    yield from unequal("kind", source_of(old).form.container.value, source_of(new).form.container.value)
    yield from unequal("tags", _tags(old) or None, _tags(new) or None)
    yield from message_details(_graph_rest(old), _graph_rest(new))
    if old._meta_graph and new._meta_graph:  # otherwise the kind says it all
        yield from message_details(_meta_graph_rest(old), _meta_graph_rest(new))


def _tags(module: Module) -> str:
    return ",".join(sorted(set(module.tags)))


def _graph_rest(module: Module) -> Any:
    """The versions, the gradients and the debug info."""
    rest = without(module._rest)
    rest.library.gradient.sort(key=lambda entry: entry.function_name)
    rest.library.registered_gradients.sort(key=lambda entry: entry.registered_op_type)
    return rest


def _meta_graph_rest(module: Module) -> Any:
    """The saver, the object graph and the like. TensorFlow's ops are listed only because nodes have them."""
    rest = without(serving.meta_graph_of(module), "signature_def", "collection_def")
    info = rest.meta_info_def
    custom = sorted((without(op) for op in info.stripped_op_list.op if not op_def_bytes(op.name)), key=lambda o: o.name)
    info.ClearField("tags")
    info.ClearField("stripped_op_list")
    info.stripped_op_list.op.extend(custom)
    return rest
