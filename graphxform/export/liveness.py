"""Which nodes a writer translates. Only results count, so control edges and assertions are left out."""

from collections.abc import Collection, Iterable, Iterator

from graphxform.export.facts import Facts
from graphxform.export.fusions import Fusion, find_fusions
from graphxform.ir.boundary import Boundary
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value

Step = tuple[Node, Fusion | None]  # a node, and the single op that computes it together with those before it


def live_steps(facts: Facts, graph: Graph, wanted: Iterable[Value], given: Collection[Value]) -> list[Step]:
    """The nodes that compute some values from the given ones, in execution order."""
    fusions, needed, pending = find_fusions(facts, graph), set[Node](), list(wanted)
    while pending:
        value = pending.pop()
        node = value.node
        if value not in given and node not in needed and facts.propagated(value) is None:
            needed.add(node)
            pending += fusions[node].inputs if node in fusions else node.inputs
    return [
        (node, fusions.get(node))
        for node in graph.execution_order()
        if node in needed and not isinstance(node, Boundary)
    ]


def all_steps(facts: Facts, graph: Graph, wanted: Iterable[Value], given: Collection[Value]) -> Iterator[Step]:
    """The steps of a graph, and those of every function that they run."""
    functions, seen = graph.module.functions, set[str]()
    pending = [(graph, list(wanted), given)]
    while pending:
        for node, fusion in live_steps(facts, *pending.pop()):
            yield node, fusion
            for name in node.callees:
                if name in functions and name not in seen and fusion is None:
                    seen.add(name)
                    results = [value for result in functions[name].results for value in result.inputs]
                    pending.append((functions[name].graph, results, ()))
