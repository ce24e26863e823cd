"""From a binary GraphDef to a Module."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, partial
from sys import intern
from typing import Any

from tensorboard.compat.proto.function_pb2 import FunctionDef
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.op_def_pb2 import OpDef

from graphxform import wire
from graphxform.dialect.attributes import Attr
from graphxform.dialect.signatures import MAX_LIST_LENGTH, Signature
from graphxform.dialect.types import TensorType
from graphxform.errors import LoadError, NotFoundError
from graphxform.formats import fields
from graphxform.formats.limits import Allowance
from graphxform.ir.boundary import Argument, ControlResult, Result
from graphxform.ir.closure import closure
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node
from graphxform.ir.store import Edge, place
from graphxform.ir.value import Value
from graphxform.ir.verifier import accept_faults
from graphxform.wire import Span


def read_module(
    data: bytes, spans: Sequence[Span], custom_ops: Mapping[str, Signature] | None = None, *, only_called: bool = False
) -> Module:
    """Build the module of the GraphDef at `spans`. Its large attributes stay views of `data`.

    With `only_called`, it lacks the functions that no node leads to, as a frozen graph does.
    """
    (nodes, libraries), rest = wire.split(data, spans, fields.GRAPH_NODE, fields.GRAPH_LIBRARY)
    module = Module()
    module._rest = GraphDef.FromString(rest)
    module._custom_ops = custom_ops or {}
    (functions,), library_rest = wire.split(data, libraries, fields.LIBRARY_FUNCTION)
    if libraries:
        module._rest.library.SetInParent()
        module._rest.library.MergeFromString(library_rest)
    read: _NodeReader = partial(_read_node, data)
    if only_called and functions and not module._rest.library.gradient:
        functions = _called(data, nodes, functions, read := cache(read))
    bodies: dict[Function, tuple[Span, list[Span]]] = {}
    for span in functions:
        _declare_function(module, data, span, bodies)
    # Only now are all signatures known: any node may have any function as its op.
    allowance = Allowance(sum(end - start for start, end in spans), len(data))
    _read_nodes(module.graph, read, nodes, allowance)
    for function, (_, body) in bodies.items():
        _read_nodes(function.graph, read, body, allowance)
        _connect_results(function, allowance)
    accept_faults(module)
    return module


# Nodes


def _read_nodes(graph: Graph, read: "_NodeReader", spans: list[Span], allowance: Allowance) -> None:
    nodes: dict[str, Node] = {}
    declared: dict[tuple[str, _Settings], tuple[int, Sequence[TensorType]]] = {}
    for start, end in spans:
        name, op, references, settings = read(start, end)
        if name in nodes or name in graph._named:
            raise _named_twice(graph, name)
        node = nodes[name] = Node(name, op, settings.attrs, settings.device)
        node._graph, node._extra, node._spelling = graph, settings.extra, references
        if known := declared.get((op, settings)):
            width, types = known
            allowance.spend(width, name)
        else:
            width = signature.width(node._attrs) if (signature := node.signature) else 0
            allowance.spend(width, name)
            types = node.declared_types() or ()
            declared[op, settings] = width, types
        if len(types) == 1:
            node._outputs = (Value(node, 0, types[0]),)
        else:
            node._outputs = tuple([Value(node, port, type) for port, type in enumerate(types)])
    graph._store.add_all(nodes.values())
    graph._register_all(nodes.values())
    resolved: dict[str, Sequence[Value]] = {}
    for node in nodes.values():
        _connect(graph, node, node._spelling or (), resolved, allowance)


def _named_twice(graph: Graph, name: str) -> LoadError:
    return LoadError(f"{graph} has two nodes named {name!r}")


class _Settings:
    """What a NodeDef holds besides its name, op and inputs. Most nodes of a graph have the same as some other."""

    __slots__ = ("attrs", "device", "extra")

    def __init__(self, attrs: dict[str, Attr], device: str, extra: bytes) -> None:
        self.attrs, self.device, self.extra = attrs, device, extra


_NodeReader = Callable[[int, int], tuple[str, str, list[str], _Settings]]
_NO_SETTINGS = _Settings({}, "", b"")
_TEXTS = frozenset({fields.NODE_NAME, fields.NODE_OP, fields.NODE_INPUT})


def _read_node(data: bytes, start: int, end: int) -> tuple[str, str, list[str], _Settings]:
    """Protobuf writes the name, the op and the inputs first, and so the settings can be known by their bytes."""
    name = op = ""
    references: list[str] = []
    others: list[wire.Buffer] = []
    while start < end:
        tag, body = data[start], start + 2
        if tag in _TEXTS and body <= end and (size := data[start + 1]) < 0x80:
            stop = body + size
        elif (
            tag not in _TEXTS
            and not others
            and end - start <= fields.SMALL_BYTES
            and (settings := _read_small_settings(data[start:end]))
        ):
            return name, op, references, settings
        else:
            tag, body, stop = wire.field_at(data, start)
        if stop > end:
            raise wire.CutShortError(f"the field at byte {start} is cut short")
        if tag == fields.NODE_INPUT:
            references.append(data[body:stop].decode())
        elif tag == fields.NODE_NAME:
            name = data[body:stop].decode()
        elif tag == fields.NODE_OP:
            op = intern(data[body:stop].decode())
        else:
            others.append(data[start:stop] if stop - body <= fields.SMALL_BYTES else memoryview(data)[start:stop])
        start = stop
    return name, op, references, _read_settings(others) if others else _NO_SETTINGS


@lru_cache(maxsize=8192)
def _read_small_settings(data: bytes) -> _Settings | None:
    """None if the bytes hold more than settings."""
    found = list(wire.fields(data))
    if any(tag in _TEXTS for tag, *_ in found):
        return None
    return _read_settings([data[head:stop] for _, head, _, stop in found])


def _read_settings(whole_fields: list[wire.Buffer]) -> _Settings:
    attrs, device, extra = {}, "", b""
    for field in whole_fields:
        tag, body, _ = wire.field_at(field, 0)
        if tag == fields.NODE_ATTR:
            key, attr = (_read_small_attr if isinstance(field, bytes) else _read_attr)(field[body:])
            attrs[key] = attr
        elif tag == fields.NODE_DEVICE:
            device = intern(str(field[body:], "utf-8"))
        else:
            extra += field
    if extra:
        # Damage is better reported now than written out again; so is nesting, as deep as a function's node lies.
        in_function = wire.field(fields.LIBRARY_FUNCTION, wire.field(fields.FUNCTION_NODE, extra))
        GraphDef.FromString(wire.field(fields.GRAPH_LIBRARY, in_function))
    return _Settings(attrs, device, extra)


def _read_attr(entry: wire.Buffer) -> tuple[str, Attr]:
    key, parts = "", []
    for tag, _, body, end in wire.fields(entry):
        if tag == fields.ENTRY_KEY:
            key = str(entry[body:end], "utf-8")
        elif tag == fields.ENTRY_VALUE:
            parts.append(entry[body:end])
    return intern(key), Attr.parse(parts[0] if len(parts) == 1 else b"".join(parts))


_read_small_attr = lru_cache(maxsize=8192)(_read_attr)


# Edges


def _connect(
    graph: Graph, node: Node, references: Sequence[str], resolved: dict[str, Sequence[Value]], allowance: Allowance
) -> None:
    inputs: list[Value] = []
    plain = graph._named if graph.function is None else {}  # where a node's name means its first output
    for reference in references:
        if reference[:1] == "^":
            place(graph._named.get(reference[1:]) or graph._dangling_vertex(reference[1:]), node, Edge.control())
            node._controls = None
            continue
        if (source := plain.get(reference)) is not None and source._outputs and ":" not in reference:
            place(source, node, Edge(source._outputs[0], len(inputs)))
            inputs.append(source._outputs[0])
            continue
        values = resolved.get(reference)
        if values is None:
            values = _resolve(graph, reference, allowance) or graph._dangling_vertex(reference).outputs
            resolved[reference] = values
        if len(values) > 1:
            allowance.spend(len(values), node._name)
        for value in values:
            place(value._node, node, Edge(value, len(inputs)))
            inputs.append(value)
    node._spelling, node._inputs = tuple(references), tuple(inputs)


def _resolve(graph: Graph, reference: str, allowance: Allowance) -> Sequence[Value]:
    """What a data input names: one value, or several for `node:list` in a function, or none."""
    try:
        if graph.function:
            return _resolve_in_function(graph, reference, allowance)
        name, port = split_port(reference)
        node = graph._named.get(name)
        if node is None:
            return ()
        if len(node._outputs) <= port < MAX_LIST_LENGTH and node.binding.outputs is None:
            allowance.spend(port - len(node._outputs), name)  # an unknown op gains every output up to this one
        return [node.output(port)]
    except NotFoundError:
        return ()


def _resolve_in_function(graph: Graph, reference: str, allowance: Allowance) -> Sequence[Value]:
    name, _, label = reference.partition(":")
    node = graph._named.get(name)
    if isinstance(node, Argument):
        if not label or (label == "0" and not node.is_polymorphic):
            return [node.value]
        return [node.output(label)] if node.is_polymorphic else ()
    if node is None or not label:
        return ()
    if (signature := node.signature) and label == signature.sole_label and node._outputs:
        return node._outputs[:1]
    binding = node.binding
    if ":" in label or binding.outputs is None:
        return [node.output(label)]
    allowance.spend(len(binding.ports), name)
    return [node.outputs[port] for known, port in binding.ports.items() if known.startswith(f"{label}:")]


# Functions


def _called(data: bytes, nodes: list[Span], functions: list[Span], read: _NodeReader) -> list[Span]:
    """The functions that some nodes refer to, however indirectly."""
    names, bodies = {}, {}
    for span in functions:
        (signatures, body), _ = wire.split(data, [span], fields.FUNCTION_SIGNATURE, fields.FUNCTION_NODE)
        names[span] = OpDef.FromString(b"".join(data[start:end] for start, end in signatures)).name
        bodies[names[span]] = body

    def callees(spans: Iterable[Span]) -> set[str]:
        kinds = {read(*span)[1::2] for span in spans}
        attrs = (attr for _, settings in kinds for attr in settings.attrs.values() if "func" in attr.kind)
        references = (reference for attr in attrs for nested in attr.nested() for reference in nested.items("func"))
        return {op for op, _ in kinds}.union(reference.name for reference in references)

    wanted = closure(callees(nodes), lambda name: callees(bodies.get(name, ())))
    return [span for span in functions if names[span] in wanted]


def _declare_function(module: Module, data: bytes, span: Span, bodies: dict[Function, tuple[Span, list[Span]]]) -> None:
    (body,), head = wire.split(data, [span], fields.FUNCTION_NODE)
    rest = FunctionDef.FromString(head)
    name = rest.signature.name
    if earlier := module._functions.get(name):
        first, again = (FunctionDef.FromString(data[start:end]) for start, end in (bodies[earlier][0], span))
        if first != again:
            raise LoadError(f"the library has two different functions named {name!r}")
        module._file_order.append(earlier)
        return
    function = module._functions[name] = Function(module, name, _take_attrs(rest), rest)
    module._file_order.append(function)
    bodies[function] = span, body
    _declare_ports(function, rest)


def _declare_ports(function: Function, rest: Any) -> None:
    """Move the arguments and results out of the FunctionDef `rest`, into vertices."""
    signature = rest.signature
    for index, arg_def in enumerate(signature.input_arg):
        entry = _copy(rest.arg_attr[index]) if index in rest.arg_attr else None
        argument = Argument(_copy(arg_def), {} if entry is None else _take_attrs(entry))
        argument._attr_entry = entry
        if index in rest.resource_arg_unique_id:
            argument.resource_id = rest.resource_arg_unique_id.pop(index)
        if entry is not None:
            del rest.arg_attr[index]
        if argument.name in function.graph._named:
            raise _named_twice(function.graph, argument.name)
        function._attach(argument)
    for names in ([arg_def.name for arg_def in signature.output_arg], signature.control_output):
        if len(set(names)) < len(names):
            raise LoadError(f"{function.graph} has two results of the same name")
    for arg_def in signature.output_arg:
        function._attach(Result(_copy(arg_def), {}))
    for name in signature.control_output:
        function._attach(ControlResult(name))
    for name in sorted(set(rest.control_ret) - set(signature.control_output)):
        function._attach(ControlResult(name, in_signature=False))
    for field in ("name", "input_arg", "output_arg", "control_output"):
        if rest.HasField("signature"):
            signature.ClearField(field)


def _connect_results(function: Function, allowance: Allowance) -> None:
    graph, rest = function.graph, function._rest
    for result in function.results:
        if result.name in rest.ret:
            _connect(graph, result, [rest.ret.pop(result.name)], {}, allowance)
    for control in function.control_results:
        if control.name in rest.control_ret:
            _connect(graph, control, ["^" + rest.control_ret.pop(control.name)], {}, allowance)


def _take_attrs(message: Any) -> dict[str, Attr]:
    attrs = {name: Attr.from_proto(message.attr[name]) for name in sorted(message.attr)}
    message.ClearField("attr")
    return attrs


def _copy(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
