"""The order in which to inline a library, and how much each function would add."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

from graphxform.ir.graph import Graph
from graphxform.ir.module import Module

_BYTES_PER_NODE = 1024  # this many bytes of attribute data count as one extra node


class InliningCost:
    """The cost of inlining each function. It is a snapshot: later edits do not update it."""

    def __init__(self, module: Module) -> None:
        functions = module.functions
        calls = {name: _calls(function.graph) for name, function in functions.items()}
        groups = _components(calls)
        self.callers_first = [name for group in groups for name in group]
        cycles = (group for group in groups if len(group) > 1)
        self.recursive = {name for name in functions if name in calls[name]}.union(*cycles)
        self._copies = _calls(module.graph)
        for name in self.callers_first:
            # An exported function needs one more copy, and an uncalled one still counts once.
            if name in module.exports.functions:
                self._copies[name] += 1
            self._copies[name] = max(1, self._copies[name])
            for callee, count in calls[name].items():
                self._copies[callee] += count * self._copies[name]
        self._size: Counter[str] = Counter()
        for name in reversed(self.callers_first):
            inner = sum(count * self._size[callee] for callee, count in calls[name].items())
            self._size[name] = _weight(functions[name].graph) + inner

    def added_by(self, name: str) -> int:
        """How many nodes the extra copies of a function would add if every call were inlined."""
        return self._size[name] * (self._copies[name] - 1)


def _components(calls: dict[str, Counter[str]]) -> list[list[str]]:
    """The strongly connected components of the call graph, callers first."""
    sorter = TopologicalSorter[str](dict.fromkeys(calls, ()))
    for name, callees in calls.items():
        for callee in callees:
            sorter.add(callee, name)
    try:
        return [[name] for name in sorter.static_order()]
    except CycleError:
        import networkx  # slow to import, and recursion is rare

        network: networkx.DiGraph[str] = networkx.DiGraph()
        network.add_nodes_from(calls)
        network.add_edges_from((name, callee) for name, callees in calls.items() for callee in callees)
        groups = networkx.condensation(network)
        return [sorted(groups.nodes[group]["members"]) for group in networkx.topological_sort(groups)]


def _calls(graph: Graph) -> Counter[str]:
    return Counter(name for node in graph for name in node.callees if name in graph.module.functions)


def _weight(graph: Graph) -> int:
    stored = sum(attr.size for node in graph for attr in node.attrs.raw.values())
    return len(graph) + stored // _BYTES_PER_NODE
