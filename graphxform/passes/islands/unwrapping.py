"""Moving an island's nodes back into the graph that calls it."""

from typing import cast

from graphxform import Argument, ControlResult, Function, Graph, Node, Value
from graphxform.ir.islands import PROXY
from graphxform.ir.motion import CutEdge, move_nodes

_Instead = dict[Value | Node, Value | Node | None]  # for each value or vertex that goes


def unwrap(call: Node, island: Function) -> list[str]:
    """Replace a call by the island's nodes. Return the inner names that are gone, which colocations may hold.

    Each proxy gives way to the node that it stands for, so an island that was not edited gives back
    exactly the nodes and edges that went in. Other control edges of the call apply to the whole body.
    """
    graph, body = call.graph, island.graph
    awaited = {node.name: node for node in call.control_inputs}
    inner_proxies = {node: None for node in body if node.op == "NoOp" and PROXY in node.attrs and not node.producers}
    if awaited.keys() - {node.name for node in inner_proxies}:
        _interpose_identities(island)
    nodes = [node for node in body if node not in inner_proxies]
    gone = [vertex.name for vertex in (*inner_proxies, *island.arguments)]

    instead: _Instead = {node: awaited.pop(node.name, None) for node in inner_proxies}
    for argument, value in zip(island.arguments, call.inputs, strict=True):
        instead[argument.value], instead[argument] = value, value.node
    returned = [result.inputs[0] for result in island.results]
    instead.update({output: instead.get(value, value) for output, value in zip(call.outputs, returned, strict=True)})
    outer_proxies = _outer_proxies(call, returned, set(nodes), body)
    for proxy, node in outer_proxies.items():
        instead[proxy] = node
        instead.update(zip(proxy.outputs, node.outputs, strict=False))
    must_run = {result.name: result.control_inputs[0] for result in island.control_results}

    _, outward = move_nodes([call, *outer_proxies], graph, Graph(graph.module))
    _settle_names(nodes, {node: proxy.name for proxy, node in outer_proxies.items()}, graph)
    inward, _ = move_nodes(nodes, body, graph)
    for edge in inward:
        if source := instead[edge.value or edge.producer]:
            edge.reconnect(source)
    _gate(nodes, list(awaited.values()))

    ends = [instead.get(node, node) for node in (*must_run.values(), *(value.node for value in returned))]
    finish = [node for node in (*ends, *awaited.values()) if isinstance(node, Node)]
    _reconnect_users(call, outward, instead, must_run, finish)
    return gone


def _reconnect_users(
    call: Node, outward: list[CutEdge], instead: _Instead, must_run: dict[str, Node], finish: list[Node]
) -> None:
    """Reconnect the users of a call and of its proxies. Whatever waited for the call waits for all of `finish`."""
    for edge in outward:
        if edge.value or edge.producer is not call:
            source = instead[edge.value or edge.producer]
        elif isinstance(edge.consumer, ControlResult) and (kept := must_run.get(edge.consumer.name)):
            source = instead.get(kept, kept)
        else:
            source = None
        if source is None and call not in instead:  # one NoOp stands for the end of the call
            graph = edge.consumer.graph
            instead[call] = graph.add("NoOp", name=graph.unique_name(call.name), control_inputs=finish)
        edge.reconnect(source or cast(Node, instead[call]))


def _interpose_identities(island: Function) -> None:
    """Give each argument that is returned as it is a node, which can wait for the call's control inputs."""
    for result in island.results:
        if isinstance(result.inputs[0].node, Argument):
            result.set_input(0, island.graph.add("Identity", result.inputs))


def _outer_proxies(call: Node, returned: list[Value], nodes: set[Node], body: Graph) -> dict[Node, Node]:
    """The call's proxies that still stand for one whole node, with that node."""
    found: dict[Node, Node] = {}
    for proxy in call.consumers:
        if PROXY not in proxy.attrs or proxy.producers != (call,):
            continue
        values = tuple(returned[value.port] for value in proxy.inputs)
        node = values[0].node if values else body.get(proxy.name)
        if node is not None and node in nodes and (not values or values == node.outputs):
            found.setdefault(node, proxy)
    proxies = {proxy: node for node, proxy in found.items()}
    for user in call.consumers:
        if user not in proxies:
            user.attrs.pop(PROXY, None)  # it is an ordinary node from here on
    return proxies


def _settle_names(nodes: list[Node], inherited: dict[Node, str], graph: Graph) -> None:
    """Give each node its proxy's name, and make the others' names free in the graph."""
    body = nodes[0].graph if nodes else graph
    claimed = {name for node, name in inherited.items() if node.name != name}
    for node in [*nodes, *(vertex for name in sorted(claimed) if (vertex := body.get(name)))]:
        if node.name in graph or node.name in claimed:
            stem = node.name
            while (name := graph.unique_name(stem)) in body or name in claimed:
                stem = f"{name}_inner"
            body.rename(node, name)
    for node, name in inherited.items():
        body.rename(node, name)


def _gate(nodes: list[Node], controls: list[Node]) -> None:
    """Make the nodes that start the body wait."""
    members = set(nodes) if controls else set()
    if controls:
        for node in nodes:
            if members.isdisjoint(node.producers):
                for control in controls:
                    node.add_control_input(control)
