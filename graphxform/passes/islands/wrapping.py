"""Moving nodes into an island, behind one call."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from graphxform import Argument, ControlResult, DType, FuncRef, Function, Graph, Node, Result, TensorType, Value
from graphxform.dialect.state import EXPANDED_EARLY
from graphxform.ir.colocation import CLASS, colocated_names
from graphxform.ir.derived import OUTPUT_SHAPES, derive, inherit_hint
from graphxform.ir.hints import hinted
from graphxform.ir.islands import PROXY, mark_as_island
from graphxform.ir.motion import CutEdge, move_nodes
from graphxform.ir.names import NameMaker, is_legal_name, port_name

# These make an island cost nothing at run time. With the first, a session inlines the call as it builds its
# graph, instead of instantiating a second copy during the first step. The second is a ConfigProto with
# `disable_meta_optimizer`: without it, a call that does run as a kernel starts Grappler, whatever the session says.
_INLINE_EARLY = "_lower_as_multi_device_function"
_NO_OPTIMIZER = b"\x52\x05\x52\x03\x98\x01\x01"


def wrap(
    nodes: Sequence[Node],
    name_of: Callable[[Function], str],
    shapes: Mapping[Value, TensorType],
    *,
    stem: str,
    stateful: bool,
    fetched: Collection[Node] = (),
    anchored: Collection[Node] = (),
    must_run: Collection[Node] = (),
) -> Node:
    """Move nodes into a new island, and return its call.

    A proxy takes the name of each node that is `fetched`, that a node outside waits for, or that is
    `anchored` because one is colocated with it. Inside, proxies do the same for nodes left outside.
    If `shapes` has the types of the nodes' values, the call states those, and TensorFlow infers none through it.
    """
    graph = nodes[0].graph
    call_name = graph.unique_name(stem)  # while the names of the nodes are still taken
    island = graph.module.add_function(graph.module.unique_function_name("unfinished_island"))
    mark_as_island(island)
    island.is_stateful = stateful
    inward, outward = move_nodes(nodes, graph, island.graph)
    inputs, controls = _connect_inputs(island, inward)

    # Only one control result may name the call itself: `tf.saved_model.load` refuses a node that is named twice.
    direct = next((edge for edge in outward if isinstance(edge.consumer, ControlResult)), None)
    awaited = {edge.producer for edge in outward if not edge.value and edge is not direct}
    proxied = [node for node in nodes if node in fetched or node in awaited or node in anchored]
    with_data = {node: None for node in proxied if node in fetched and node.outputs}
    returned = _add_results(island, with_data, outward)
    signalling = [node for node in proxied if node not in with_data and (node in fetched or node in awaited)]
    _add_control_results(island, direct, [*signalling, *must_run])

    graph.module.rename_uncalled(island, graph.module.unique_function_name(name_of(island)))
    call = _add_call(graph, island, call_name, inputs, controls)
    _describe_outputs(call, returned)
    if shapes and any(value in shapes for node in nodes for value in node.outputs):
        _state_shapes(call, returned, shapes)
    outside: dict[Value | Node, Value | Node] = dict(zip(returned, call.outputs, strict=True))
    for node in proxied:
        outside[node] = proxy = _add_outer_proxy(node, call, [outside[v] for v in node.outputs if node in with_data])
        outside.update(zip(node.outputs, proxy.outputs, strict=False))
    for edge in outward:
        edge.reconnect(call if edge is direct else outside[edge.value or edge.producer])
    return call


def _add_call(graph: Graph, island: Function, name: str, inputs: list[Value], controls: list[Node]) -> Node:
    op = "StatefulPartitionedCall" if island.is_stateful else "PartitionedCall"
    dtypes = [argument.dtype for argument in island.arguments]
    attrs = {"f": FuncRef(island.name), "Tin": dtypes, "config_proto": _NO_OPTIMIZER}
    if EXPANDED_EARLY.isdisjoint(island.graph.by_op()):
        attrs[_INLINE_EARLY] = True
    else:
        island.attrs["_noinline"] = True
    return graph.add(op, inputs, name=name, attrs=attrs, control_inputs=controls)


def _connect_inputs(island: Function, inward: list[CutEdge]) -> tuple[list[Value], list[Node]]:
    """Add an argument for each value read from outside, and a proxy for each other node referred to."""
    body = island.graph
    colocated = dict.fromkeys(name for node in body.with_attr(CLASS) for name in colocated_names(node.attrs.raw))
    awaited = dict.fromkeys(edge.producer for edge in inward if not edge.value)
    proxies = {node: _add_inner_proxy(body, node.name) for node in awaited}
    arguments: dict[Value, Value] = {}
    for edge in inward:
        if edge.value and edge.value not in arguments:
            arguments[edge.value] = _add_argument(island, edge.value, edge)
    for edge in inward:
        edge.reconnect(arguments[edge.value] if edge.value else proxies[edge.producer])
    for name in colocated:
        if name not in body and is_legal_name(name):
            _add_inner_proxy(body, name)
    return list(arguments), list(awaited)


def _add_argument(island: Function, value: Value, edge: CutEdge) -> Value:
    """An argument states no shape of its own: TensorFlow would trust it more than it trusts a hint."""
    type = value.type if value.dtype else TensorType(_dtype_read(edge))
    argument = island.add_argument(island.graph.unique_name(_port_name(value)), type)
    source, vertex = value.node, argument.node
    if isinstance(source, Argument) and isinstance(vertex, Argument):
        vertex.attrs.update(source.attrs)
        vertex.resource_id = source.resource_id
        if source.handle_data:
            vertex.handle_data = source.handle_data
    return argument


def _add_results(island: Function, with_data: Iterable[Node], outward: list[CutEdge]) -> list[Value]:
    needed = {edge.value: edge for edge in outward if edge.value}
    values = list(dict.fromkeys([*(value for node in with_data for value in node.outputs), *needed]))
    names, taken = NameMaker(), {argument.name for argument in island.arguments}
    for value in values:
        name = names.make(_port_name(value), taken)
        taken.add(name)
        island.add_result(name, value, dtype=value.dtype or _dtype_read(needed[value]))
    return values


def _add_control_results(island: Function, direct: CutEdge | None, nodes: list[Node]) -> None:
    """The one that the enclosing function passes on keeps its name, which is how unwrapping finds it again."""
    inherited = {direct.consumer.name: direct.producer} if direct else {}
    names = NameMaker()
    for node in dict.fromkeys(nodes):
        if not direct or node is not direct.producer:
            inherited[names.make(node.name, inherited)] = node
    for name, node in inherited.items():
        island.add_control_result(node, name)


def _add_inner_proxy(body: Graph, name: str) -> Node:
    return body.add("NoOp", name=body.unique_name(name), attrs={PROXY: True})


def _add_outer_proxy(node: Node, call: Node, values: Sequence[Value | Node]) -> Node:
    op = "NoOp" if not values else "Identity" if len(values) == 1 else "IdentityN"
    controls = [] if values else [call]
    proxy = call.graph.add(op, values, name=node.name, attrs={PROXY: True}, control_inputs=controls, device=node.device)
    if values:
        _describe_outputs(proxy, node.outputs)
        if OUTPUT_SHAPES in node.attrs:
            proxy.attrs[OUTPUT_SHAPES] = node.attrs.raw[OUTPUT_SHAPES]
    return proxy


def _describe_outputs(node: Node, values: Sequence[Value]) -> None:
    """Pass on the types, and what hints there were."""
    for output, value in zip(node.outputs, values, strict=True):
        if value.dtype:
            output.type = value.type.with_dtype(output.dtype)
        inherit_hint(node, value.node)


def _state_shapes(call: Node, values: Sequence[Value], shapes: Mapping[Value, TensorType]) -> None:
    call.attrs["_disable_call_shape_inference"] = True
    for output, value in zip(call.outputs, values, strict=True):
        known = hinted(value, output.type)  # which a proxy repeats, so it must not be contradicted
        output.type = known.merge(known.with_shape(shapes[value].anonymous().shape)) or known
    derive(call, OUTPUT_SHAPES)


def _dtype_read(edge: CutEdge) -> DType:
    """The dtype of an unknown op's output, as its consumer takes it."""
    consumer = edge.consumer
    return consumer.dtype if isinstance(consumer, Result) else (consumer.binding.inputs or ())[edge.index]


def _port_name(value: Value) -> str:
    name = port_name(value.node.name)
    return f"{name}_{value.port}" if value.port else name
