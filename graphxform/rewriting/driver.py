"""The worklist driver for local rewrites."""

from collections import deque
from collections.abc import Callable, Iterable

from graphxform.errors import PassError
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node

Rewrite = Callable[[Node], bool | None]

_REWRITES_PER_NODE = 20
_SPARE_REWRITES = 1000
_FEW_CONSUMERS = 8


def apply_patterns(target: Module | Graph, *rewrites: Rewrite) -> int:
    """Offer every node to each rewrite in turn, until none applies, and return how many did.

    A rewrite is a function of a node that edits the graph and returns True, or else leaves it alone.
    The nodes that an edit touched, and their consumers, are offered again. Rewrites that undo each
    other end in a PassError.
    """
    if not all(map(callable, rewrites)):
        raise TypeError("apply_patterns takes functions of a node; run a rule with `transform`")
    graphs = target.graphs() if isinstance(target, Module) else [target]
    return sum(_rewrite_graph(graph, rewrites) for graph in graphs)


def run_worklist(graph: Graph, nodes: Iterable[Node], offer: Callable[[Node], tuple[str, list[Node]] | None]) -> int:
    """Offer nodes until none is left, and return how many were rewritten.

    For a node that it rewrites, `offer` returns the name of the rewrite and the nodes to offer again.
    """
    worklist = deque(nodes)
    waiting = set(worklist)
    applied, limit = 0, _REWRITES_PER_NODE * len(graph) + _SPARE_REWRITES
    while worklist:
        node = worklist.popleft()
        waiting.remove(node)
        if node in graph and (outcome := offer(node)):
            applied += 1
            if applied > limit:
                raise PassError(f"the rewrites do not settle in {graph}: {outcome[0]} still applies to {node.name!r}")
            for touched in outcome[1]:
                if touched not in waiting and not isinstance(touched, Boundary):
                    waiting.add(touched)
                    worklist.append(touched)
    return applied


def _rewrite_graph(graph: Graph, rewrites: tuple[Rewrite, ...]) -> int:
    store = graph._store
    earlier, store.edited = store.edited, {}

    def offer(node: Node) -> tuple[str, list[Node]] | None:
        rewrite = next((rewrite for rewrite in rewrites if node in graph and rewrite(node)), None)
        if rewrite is None:
            return None
        edited, store.edited = store.edited, {}
        earlier.update(edited)
        return getattr(rewrite, "__name__", str(rewrite)), _affected(graph, node, edited)

    try:
        return run_worklist(graph, graph, offer)
    finally:
        store.edited = {node: None for node in earlier | store.edited if node in graph}


def _affected(graph: Graph, rewritten: Node, edited: dict[Node, None]) -> list[Node]:
    """Where a rewrite may have made another possible.

    A neighbour brings in its consumers only if it has few: a widely shared constant, which gains
    or loses a use in every rewrite, would otherwise make the driver quadratic.
    """
    affected = [node for node in (rewritten, *edited) if node in graph]
    succ = graph._store.succ
    for node in list(affected):
        if node is rewritten or len(succ[node]) <= _FEW_CONSUMERS:
            affected += succ[node]
    return affected
