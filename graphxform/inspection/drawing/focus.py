"""The neighbourhood of a node or a scope."""

from collections.abc import Callable, Iterable

from graphxform.errors import NotFoundError, listing, suggestion
from graphxform.inspection.drawing.items import Item, producers, users_of, without
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node


def find_focus(module: Module, name: str, within: Graph | None) -> list[Node]:
    """The node that `node` or `node@function` names, or else the nodes of such a scope. All are in one graph."""
    first = within or module.graph
    if found := _named(first, name):
        return found
    stem, at, function = name.rpartition("@")
    if at:
        graph = module.functions[function].graph
        return _named(graph, stem) or [graph[stem]]
    others = [] if within else module.graphs()[1:]
    candidates = [(graph, found) for graph in others if (found := _named(graph, name))]
    if len(candidates) > 1:
        spellings = [f"{name}@{graph.function.name}" for graph, _ in candidates if graph.function]
        raise NotFoundError(f"{name!r} is in several functions; say which, as in {listing(spellings)}")
    if candidates:
        return candidates[0][1]
    known = dict.fromkeys(node.name for graph in (first, *others) for node in graph)
    raise NotFoundError(f"{within or 'the model'} has no node {name!r}{suggestion(split_port(name)[0], known)}")


def _named(graph: Graph, name: str) -> list[Node]:
    if node := graph.get(name):
        return [node]
    prefix = name.removesuffix("/") + "/"
    return [node for node in graph if node.name.startswith(prefix) or node.name == prefix[:-1]]


def neighbourhood(items: list[Item], focus: list[Item], depth: int) -> list[Item]:
    """The focus, with the bodies that it calls, and what lies within `depth` edges upstream or downstream."""
    users = users_of(items, control=True)
    chosen = set(focus)
    centre = [item for item in items if item in chosen or any(body.call in chosen for body in item.bodies())]
    near = _within(centre, depth, users.__getitem__)
    near |= _within(centre, depth, producers)
    for item in near:
        item.unseen = len({*users[item], *producers(item)} - near)
    return without(items, users.keys() - near)


def _within(centre: list[Item], depth: int, step: Callable[[Item], Iterable[Item]]) -> set[Item]:
    reached, rim = set(centre), set(centre)
    while rim and depth:
        rim = {neighbour for item in rim for neighbour in step(item)} - reached
        reached |= rim
        depth -= 1
    return reached
