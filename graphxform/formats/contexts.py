"""The control-flow contexts of TensorFlow 1: a MetaGraph's record of which loop or branch each node is in."""

from collections.abc import Collection, Iterator
from typing import Any

from graphxform.formats.messages import message_class
from graphxform.formats.references import CONTEXT_COLLECTIONS, parsed_entries, resolves
from graphxform.ir.graph import Graph


def context_names(meta: Any) -> tuple[set[str], set[str]]:
    """The nodes and tensors that contexts are built on, such as pivots and exits; and the tensors that they hold."""
    frame: set[str] = set()
    members: set[str] = set()
    for key, kind in CONTEXT_COLLECTIONS.items():
        for context in (inner for outer in parsed_entries(meta, key, kind) for inner in _with_nested(outer)):
            for field, value in context.ListFields():
                if field.name.endswith(("_name", "_names")) and field.name != "context_name":
                    frame.update([value] if isinstance(value, str) else value)
            external = context.values_def.external_values
            frame.update(external, external.values())
            members.update(context.values_def.values)
    return frame, members


def update_contexts(meta: Any, graph: Graph, members: Collection[str], old_nodes: Collection[str]) -> None:
    """Strike out those of `members` that are gone, and put each new node in the context of its first input.

    A stale member fails the import, and a missing one fails any gradient that is built through its loop.
    """
    gone = {name for name in members if not resolves(graph, name)}
    added = [node for node in graph.execution_order() if node.name not in old_nodes and node.inputs]
    if not gone and not added:
        return
    for key, kind in CONTEXT_COLLECTIONS.items():
        entries = meta.collection_def[key].bytes_list.value if key in meta.collection_def else []
        if len(entries) != len(outermost := list(parsed_entries(meta, key, kind))):
            continue
        for index, outer in enumerate(outermost):
            for context in _with_nested(outer):
                values = context.values_def
                held = [name for name in values.values if name not in gone]
                inside = set(held).difference(values.external_values, getattr(context, "loop_exit_names", ()))
                for node in added:
                    if node.inputs[0].name in inside:
                        held += [value.name for value in node.outputs]
                        inside.update(value.name for value in node.outputs)
                values.values[:] = held
            if outer != message_class(kind).FromString(entries[index]):
                entries[index] = outer.SerializeToString(deterministic=True)


def _with_nested(context: Any) -> Iterator[Any]:
    yield context
    for nested in context.nested_contexts:
        if which := nested.WhichOneof("ctxt"):
            yield from _with_nested(getattr(nested, which))
