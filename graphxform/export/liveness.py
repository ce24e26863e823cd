"""Which nodes a writer translates. Only results and variables count, so assertions and prints are left out."""

from collections.abc import Collection, Iterable, Iterator

from graphxform.analysis.reach import upstream_to
from graphxform.export.builder import Builder
from graphxform.export.fusions import Fusion, find_fusions
from graphxform.ir.boundary import Boundary
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value

Step = tuple[Node, Fusion | None]  # a node, and the single op that computes it together with those before it


def live_steps(
    b: Builder, graph: Graph, wanted: Iterable[Value], given: Collection[Value], awaited: Iterable[Node] = ()
) -> list[Step]:
    """The nodes that compute some values from the given ones, and that write variables on the way, in order."""
    facts, pending = b.facts, list(wanted)
    fusions, needed = find_fusions(facts, graph), set[Node]()
    if b.has_variables and (writes := facts.variable_writes(graph)):
        needed = writes & upstream_to([*pending, *awaited], given)
        pending += [value for node in needed for value in node.inputs]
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


def all_steps(b: Builder, graph: Graph, wanted: Iterable[Value], given: Collection[Value]) -> Iterator[Step]:
    """The steps of a graph, and those of every function that they run."""
    functions, seen = graph.module.functions, set[str]()
    pending = [live_steps(b, graph, wanted, given)]
    while pending:
        for node, fusion in pending.pop():
            yield node, fusion
            if fusion or node.op.startswith("Xla"):  # a pattern has to recognize a reducer as it is
                continue
            for name in node.callees:
                if (function := functions.get(name)) and name not in seen:
                    seen.add(name)
                    results = [value for result in function.results for value in result.inputs]
                    pending.append(live_steps(b, function.graph, results, (), ends_of(function)))


def ends_of(function: Function) -> list[Node]:
    """What a call of a function waits for."""
    return [*function.results, *function.control_results]
