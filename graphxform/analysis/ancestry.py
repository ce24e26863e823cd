"""Reachability from a few marked nodes, computed for all nodes at once."""

from collections.abc import Callable, Iterable, Sequence

from graphxform.ir.node import Node


def ancestry(
    order: Sequence[Node], marked: Sequence[Node], producers: Callable[[Node], Iterable[Node]]
) -> dict[Node, int]:
    """For each node a mask, whose bit `i` says that `marked[i]` is behind it. In a loop a node may be behind itself.

    `order` is topological, so only the back edges of loops need further sweeps.
    """
    index = {node: position for position, node in enumerate(marked)}
    if not marked:
        return dict.fromkeys(order, 0)
    masks: dict[Node, int] = {}
    ahead: list[tuple[Node, Node]] = []  # the edges that the first sweep met before their producers
    while True:
        is_first = not masks
        for node in order:
            mask = masks.get(node, 0)
            for producer in producers(node):
                if is_first and producer not in masks:
                    ahead.append((producer, node))
                more = masks.get(producer, 0)
                more = more | 1 << index[producer] if producer in index else more
                mask = mask | more if mask else more  # a chain shares one mask
            masks[node] = mask
        if not any(masks.get(producer, 0) & ~masks[node] for producer, node in ahead):
            return masks
