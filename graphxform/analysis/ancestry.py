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
    masks = dict.fromkeys(order, 0)
    changed = bool(marked)
    while changed:
        changed = False
        for node in order:
            mask = masks[node]
            for producer in producers(node):
                more = masks.get(producer, 0)
                more = more | 1 << index[producer] if producer in index else more
                mask = mask | more if mask else more  # a chain shares one mask
            if mask != masks[node]:
                masks[node], changed = mask, True
    return masks
