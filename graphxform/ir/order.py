"""Execution order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from graphxform.dialect.control_flow import MERGE, NEXT_ITERATION

if TYPE_CHECKING:
    from graphxform.ir.node import Node
    from graphxform.ir.store import Store


def is_back_edge(producer: Node, consumer: Node) -> bool:
    """Whether an edge closes a TensorFlow 1 loop, the only legal kind of cycle."""
    return producer._op in NEXT_ITERATION and consumer._op in MERGE


def sort_vertices(store: Store) -> tuple[Sequence[Node], Node | None]:
    """Return the vertices in topological order, ignoring back edges, and a node on an illegal cycle or None.

    A graph that is already in order keeps it.
    """
    if store.order is None:
        store.order = _sort(store.vertices, attrgetter("_pred"))
    return store.order


def in_order(nodes: Collection[Node]) -> Sequence[Node]:
    """Sort some vertices of one graph topologically, using only the edges among them."""
    return _sort(nodes, lambda node: {p: None for p in node._pred if p in nodes})[0]


def _sort(
    vertices: Iterable[Node], pred: Callable[[Node], Mapping[Node, object]]
) -> tuple[Sequence[Node], Node | None]:
    done: dict[Node, None] = {}
    on_cycle = None
    for start in vertices:
        if start in done:
            continue
        for producer in pred(start):
            if producer not in done:
                break
        else:  # as in most files, all its producers are placed already
            done[start] = None
            continue
        path = {start: iter(pred(start))}
        stack = [start]
        while stack:
            node = stack[-1]
            for producer in path[node]:
                if producer in done or is_back_edge(producer, node):
                    continue
                if producer not in path:
                    path[producer] = iter(pred(producer))
                    stack.append(producer)
                    break
                on_cycle = on_cycle or producer
            else:
                done[node] = None
                del path[stack.pop()]
    return tuple(done), on_cycle
