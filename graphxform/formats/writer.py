"""From a Module to a binary GraphDef. The module is only read."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef

from graphxform import wire
from graphxform.formats import fields
from graphxform.ir.boundary import HANDLE_DATA, Argument, Dangling
from graphxform.ir.derived import INPUT_SHAPES, implied_input_shapes, is_derived, settings_key, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_Written = dict[Hashable, tuple[bytes, bytes | list[wire.Buffer]]]  # the op and the settings, by `settings_key`


def write_module(module: Module) -> list[wire.Buffer]:
    """The serialized GraphDef, in chunks. Large attributes are not copied."""
    chunks = _write_nodes(module.graph, fields.GRAPH_NODE, written := _Written())
    rest = GraphDef()
    rest.CopyFrom(module._rest)
    functions = _in_file_order(module)
    if functions or rest.HasField("library"):
        library = [
            chunk for f in functions for chunk in wire.nest(fields.LIBRARY_FUNCTION, _write_function(f, written))
        ]
        library.append(rest.library.SerializeToString(deterministic=True))
        chunks += wire.nest(fields.GRAPH_LIBRARY, library)
    rest.ClearField("library")
    chunks.append(rest.SerializeToString(deterministic=True))
    return chunks


def _in_file_order(module: Module) -> list[Function]:
    """The functions that were read and are still there, repeats included, then those that were added."""
    current, read = set(module.functions.values()), set(module._file_order)
    added = [function for function in module.functions.values() if function not in read]
    return [function for function in module._file_order if function in current] + added


def _write_function(function: Function, written: _Written) -> list[wire.Buffer]:
    head = FunctionDef()
    head.CopyFrom(function._rest)
    if (signature := function._op_def()).ListFields():
        head.signature.CopyFrom(signature)
    attrs = function._attrs
    if is_derived(function, INPUT_SHAPES):
        attrs = {**attrs, INPUT_SHAPES: implied_input_shapes(function)}
    for name, attr in attrs.items():
        head.attr[name].CopyFrom(attr.to_proto())
    for index, argument in enumerate(function.arguments):
        if argument._attr_entry is not None:
            head.arg_attr[index].CopyFrom(argument._attr_entry)
        for name, attr in written_attrs(argument, argument._derived - {HANDLE_DATA}).items():
            head.arg_attr[index].attr[name].CopyFrom(attr.to_proto())
        if argument.resource_id is not None:
            head.resource_arg_unique_id[index] = argument.resource_id
    for result in function.results:
        for reference in _references(result, _spell_in_function)[:1]:
            head.ret[result.name] = reference
    for control in function.control_results:
        for reference in _references(control, _spell_in_function)[:1]:
            head.control_ret[control.name] = reference.removeprefix("^")
    return [head.SerializeToString(deterministic=True), *_write_nodes(function.graph, fields.FUNCTION_NODE, written)]


def _write_nodes(graph: Graph, tag: int, written: _Written) -> list[wire.Buffer]:
    chunks: list[wire.Buffer] = []
    field, spell = wire.field, _spell_in_graph if graph.function is None else _spell_in_function
    for node in graph:
        if (known := written.get(key := settings_key(node))) is None:
            known = written[key] = field(fields.NODE_OP, node._op.encode()), _write_settings(node)
        op, settings = known
        parts = [field(fields.NODE_NAME, node._name.encode()), op]
        for reference in node._spelling or _references(node, spell):
            parts.append(field(fields.NODE_INPUT, reference.encode()))
        if isinstance(settings, bytes):
            parts.append(settings)
            chunks.append(field(tag, b"".join(parts)))
        else:
            chunks += wire.nest(tag, [b"".join(parts), *settings])
    return chunks


def _write_settings(node: Node) -> bytes | list[wire.Buffer]:
    """All that follows a node's inputs: as one piece, unless an attribute is large."""
    chunks: list[wire.Buffer] = [wire.field(fields.NODE_DEVICE, node._device.encode())] if node._device else []
    largest = 0
    for name, attr in written_attrs(node).items():
        chunks += [_attr_header(name, attr.size), *attr.chunks]
        largest = max(largest, attr.size)
    chunks.append(node._extra)
    return chunks if largest > fields.SMALL_BYTES else b"".join(chunks)


@lru_cache(maxsize=1024)
def _attr_header(name: str, size: int) -> bytes:
    entry = wire.field(fields.ENTRY_KEY, name.encode()) + wire.header(fields.ENTRY_VALUE, size)
    return wire.header(fields.NODE_ATTR, len(entry) + size) + entry


def _references(node: Node, spell: Callable[[Value], str]) -> Sequence[str]:
    if node._spelling is not None:
        return node._spelling
    references = list(map(spell, node.inputs))
    for control in node.control_inputs:
        references.append("^" + control._name)
    return references


def _spell_in_graph(value: Value) -> str:
    return value.name if value._port else value._node._name


def _spell_in_function(value: Value) -> str:
    node = value._node
    if not value._port and (signature := node.signature) and signature.sole_label:
        return f"{node._name}:{signature.sole_label}"
    if isinstance(node, Argument | Dangling) and not value._label:
        return node._name
    labels = node.binding.labels
    return f"{node._name}:{labels[value._port] if value._port < len(labels) else value._label or value._port}"
