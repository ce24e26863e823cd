"""From a Module to a binary GraphDef. The module is only read."""

from collections.abc import Sequence
from functools import lru_cache

from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef

from graphxform import wire
from graphxform.dialect.attributes import Attr
from graphxform.formats import fields
from graphxform.ir.boundary import HANDLE_DATA, Argument, Dangling
from graphxform.ir.derived import INPUT_SHAPES, implied_input_shapes, is_derived, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value


def write_module(module: Module) -> list[wire.Buffer]:
    """The serialized GraphDef, in chunks. Large attributes are not copied."""
    chunks = _write_nodes(module.graph, fields.GRAPH_NODE)
    rest = GraphDef()
    rest.CopyFrom(module._rest)
    functions = _in_file_order(module)
    if functions or rest.HasField("library"):
        library = [chunk for f in functions for chunk in wire.nest(fields.LIBRARY_FUNCTION, _write_function(f))]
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


def _write_function(function: Function) -> list[wire.Buffer]:
    head = FunctionDef()
    head.CopyFrom(function._rest)
    if (signature := function._op_def()).ListFields():
        head.signature.CopyFrom(signature)
    attrs = function._attrs
    if is_derived(function, INPUT_SHAPES):
        attrs = attrs | {INPUT_SHAPES: implied_input_shapes(function)}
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
        for reference in _references(result, in_function=True)[:1]:
            head.ret[result.name] = reference
    for control in function.control_results:
        for reference in _references(control, in_function=True)[:1]:
            head.control_ret[control.name] = reference.removeprefix("^")
    return [head.SerializeToString(deterministic=True), *_write_nodes(function.graph, fields.FUNCTION_NODE)]


def _write_nodes(graph: Graph, tag: int) -> list[wire.Buffer]:
    chunks: list[wire.Buffer] = []
    field, in_function = wire.field, graph.function is not None
    for node in graph:
        parts = [field(fields.NODE_NAME, node._name.encode()), _write_shared(fields.NODE_OP, node._op)]
        for reference in _references(node, in_function=in_function):
            parts.append(field(fields.NODE_INPUT, reference.encode()))
        if node._device:
            parts.append(_write_shared(fields.NODE_DEVICE, node._device))
        large: list[wire.Buffer] = []
        for name, attr in written_attrs(node).items():
            if attr.size <= fields.SMALL_BYTES and attr.kind != "tensor":  # which may be a view of a whole file
                parts.append(_write_small_attr(name, attr))
            else:
                large += [b"".join(parts), *_write_attr(name, attr)]
                parts = []
        parts.append(node._extra)
        if large:
            chunks += wire.nest(tag, [*large, b"".join(parts)])
        else:
            chunks.append(field(tag, b"".join(parts)))
    return chunks


@lru_cache(maxsize=1024)
def _write_shared(tag: int, text: str) -> bytes:
    return wire.field(tag, text.encode())


def _write_attr(name: str, attr: Attr) -> list[wire.Buffer]:
    entry = _write_shared(fields.ENTRY_KEY, name) + wire.header(fields.ENTRY_VALUE, attr.size)
    return [wire.header(fields.NODE_ATTR, len(entry) + attr.size) + entry, *attr.chunks]


@lru_cache(maxsize=8192)
def _write_small_attr(name: str, attr: Attr) -> bytes:
    return b"".join(_write_attr(name, attr))


def _references(node: Node, *, in_function: bool) -> Sequence[str]:
    if node._spelling is not None:
        return node._spelling
    references = list(map(_spell_in_function if in_function else _spell_in_graph, node.inputs))
    for control in node.control_inputs:
        references.append("^" + control._name)
    return references


def _spell_in_graph(value: Value) -> str:
    return value.name if value._port else value._node._name


def _spell_in_function(value: Value) -> str:
    node = value._node
    if (signature := node.signature) and signature.sole_label and not value._port:
        return f"{node._name}:{signature.sole_label}"
    if isinstance(node, Argument | Dangling) and not value._label:
        return node._name
    labels = node.binding.labels
    return f"{node._name}:{labels[value._port] if value._port < len(labels) else value._label or value._port}"
