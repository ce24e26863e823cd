"""Moving nodes from one graph to another, as the same objects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from graphxform.errors import EditError
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value


@dataclass(frozen=True, slots=True)
class CutEdge:
    """An edge that a move left with an end in each graph. `value` is None on a control edge."""

    producer: Node
    value: Value | None
    consumer: Node
    index: int

    def reconnect(self, source: Value | Node) -> None:
        """Give the consumer a value, or a node to wait for, from its own graph, in the same position."""
        self.consumer.graph._link(source, self.consumer, self.index)


def move_nodes(nodes: Iterable[Node], source: Graph, target: Graph) -> tuple[list[CutEdge], list[CutEdge]]:
    """Move nodes, with the edges among them. Return the edges that led into them, and out of them.

    Neither graph is whole until every cut edge is reconnected or its consumer is gone. Colocations
    stay as they are written.
    """
    members = dict.fromkeys(nodes)
    if target._named and (taken := next((node for node in members if node._name in target._named), None)):
        raise EditError(f"{target} already has a node named {taken.name!r}")
    inside = members.keys()
    inward: list[CutEdge] = []
    outward: list[CutEdge] = []
    for node in members:
        if not inside >= node._pred.keys():
            for producer in [producer for producer in node._pred if producer not in members]:
                inward += _cut(source, producer, node)
        if not inside >= node._succ.keys():
            for consumer in [consumer for consumer in node._succ if consumer not in members]:
                outward += _cut(source, node, consumer)
    respell = (source.function is None) != (target.function is None)
    source._store.hand_over(members, target._store)
    for node in members:
        source._unregister(node)
        if respell:
            node._spelling = None
    target._register_all(members)
    return inward, outward


def _cut(graph: Graph, producer: Node, consumer: Node) -> list[CutEdge]:
    edges = [graph._store.unlink(producer, consumer, key) for key in list(producer._succ[consumer])]
    return [CutEdge(producer, edge.value, consumer, edge.index) for edge in edges]
