"""MetaGraphs: a GraphDef, with the signatures, savers, collections and objects that refer into it."""

from typing import Any, NamedTuple

from graphxform import wire
from graphxform.dialect.registry import find_op, op_def_bytes
from graphxform.dialect.signatures import Signature
from graphxform.dialect.state import VARIABLE_HINTS, VARIABLE_LABEL
from graphxform.formats.contexts import context_names, update_contexts
from graphxform.formats.messages import message_class
from graphxform.formats.reader import read_module
from graphxform.formats.references import CONTEXT_COLLECTIONS, find_exports, resolves, resolves_inside
from graphxform.formats.specs import restate_shapes
from graphxform.formats.writer import write_module
from graphxform.ir.module import Module

_GRAPH_TAG = wire.tag(2)


class MetaGraph(NamedTuple):
    """A MetaGraphDef without its GraphDef, and what the graph was like when the two were read."""

    rest: Any
    had_graph: bool
    ops: frozenset[str]
    context_frame: frozenset[str]
    context_members: frozenset[str]
    nodes: frozenset[str]  # of the main graph; only kept if there are contexts
    had_labels: bool = False  # on its variables


def read_tags(data: bytes, span: wire.Span) -> tuple[str, ...]:
    """The tags of a serialized MetaGraphDef."""
    return tuple(_split(data, span)[1].meta_info_def.tags)


def read_meta_graph(data: bytes, span: wire.Span, *, only_called: bool = False) -> Module:
    """The module in a serialized MetaGraphDef. Its large attributes stay views of `data`."""
    graphs, rest = _split(data, span)
    custom = {op.name: Signature(op) for op in rest.meta_info_def.stripped_op_list.op if find_op(op.name) is None}
    module = read_module(data, graphs, custom, only_called=only_called)
    module.tags = tuple(rest.meta_info_def.tags)
    module.exports = find_exports(rest, module)
    frame, members = (frozenset(n for n in names if resolves(module.graph, n)) for names in context_names(rest))
    nodes = frozenset(node.name for node in (module.graph if members else ()))
    ops = frozenset(node.op for node in module.nodes())
    module._meta_graph = MetaGraph(rest, bool(graphs), ops, frame, members, nodes, _has_labels(module))
    return module


def write_meta_graph(module: Module) -> list[wire.Buffer]:
    """The serialized MetaGraphDef, in chunks."""
    meta: MetaGraph = module._meta_graph
    rest = type(meta.rest)()
    rest.CopyFrom(meta.rest)
    if tuple(rest.meta_info_def.tags) != tuple(module.tags):
        rest.meta_info_def.tags[:] = module.tags
    for key in stale_collections(module):
        del rest.collection_def[key]
    if meta.context_members:
        update_contexts(rest, module.graph, meta.context_members, meta.nodes)
    restate_shapes(rest, module.exports)
    listed = rest.meta_info_def.stripped_op_list.op
    if listed:
        _update_op_list(listed, meta, module)
    graph = write_module(module)
    graph = wire.nest(_GRAPH_TAG, graph) if meta.had_graph or any(map(len, graph)) else []
    # In the order of the fields' numbers, as protobuf writes them.
    head = type(rest)(meta_info_def=rest.meta_info_def if rest.HasField("meta_info_def") else None)
    rest.ClearField("meta_info_def")
    return [head.SerializeToString(deterministic=True), *graph, rest.SerializeToString(deterministic=True)]


def _has_labels(module: Module) -> bool:
    return any(VARIABLE_LABEL in node.attrs for graph in module.graphs() for node in graph.with_ops({"VarHandleOp"}))


def _update_op_list(listed: Any, meta: MetaGraph, module: Module) -> None:
    """Add the ops that passes have brought in, and drop what they have removed for the sake of older runtimes."""
    used = {node.op for node in module.nodes()}
    for op in sorted(used - meta.ops - {op.name for op in listed}):
        if op_def := op_def_bytes(op):
            listed.add().MergeFromString(op_def)
    for entry in list(listed):
        if entry.name in (VARIABLE_HINTS & meta.ops) - used:
            listed.remove(entry)
        elif entry.name == "VarHandleOp" and meta.had_labels and not _has_labels(module):
            for attr in [attr for attr in entry.attr if attr.name == VARIABLE_LABEL]:
                entry.attr.remove(attr)


def stale_collections(module: Module) -> list[str]:
    """The collections of control-flow contexts, if nodes that they are built on are gone.

    One stale name fails the whole import. Only building new gradients needs them, so they are dropped
    rather than allowed to hold every pass back.
    """
    meta: MetaGraph | None = module._meta_graph
    if meta is None or all(resolves(module.graph, name) for name in meta.context_frame):
        return []
    return [key for key in CONTEXT_COLLECTIONS if key in meta.rest.collection_def]


def lost_exports(module: Module) -> list[str]:
    """What the MetaGraph refers to and the module no longer has."""
    exports = module.exports
    names = exports.places
    lost = [(name, place) for name, place in names.items() if not resolves(module.graph, name)]
    lost += [(name, place) for name, place in exports.functions.items() if name not in module.functions]
    captured = (pair for pair in sorted(exports.captured) if not resolves_inside(module, *pair))
    lost += [(f"{name}@{function}", "the object graph") for function, name in captured]
    return [f"{place} names {name!r}, which is gone" for name, place in lost]


def _split(data: bytes, span: wire.Span) -> tuple[list[wire.Span], Any]:
    (graphs,), rest = wire.split(data, [span], _GRAPH_TAG)
    return graphs, message_class("MetaGraphDef").FromString(rest)
