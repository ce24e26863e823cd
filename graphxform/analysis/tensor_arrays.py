"""Where the handle and the flow of a tensor array go: through TensorFlow 1 control flow, and into functions."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from graphxform.analysis.effects import is_call
from graphxform.analysis.reach import bodies_of
from graphxform.analysis.value_flow import ValueFlow, passed_as
from graphxform.dialect.containers import ARRAY_ACCESSES, ARRAY_WRITES
from graphxform.dialect.control_flow import CALL_FORMS, FOR
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value


@dataclass
class AliasSet:
    """All the values that one handle, or one flow, becomes."""

    sources: dict[Value, list[Value]] = field(default_factory=dict)  # for each, those that it may be a copy of
    ends: list[tuple[Value, Use]] = field(default_factory=list)  # the uses that do not pass it on

    @property
    def is_pure(self) -> bool:
        """Whether nothing else can arrive at any of the values."""
        return all(source in self.sources for sources in self.sources.values() for source in sources)


class ArrayTracer:
    """Follows handles and flows in a module that is not edited meanwhile, and never through a faulty node.

    Unlike `ValueFlow` over all callers, it enters a function from one call only, since lowering gives that call a copy.
    """

    def __init__(self, faulty: Collection[Node]) -> None:
        self._faulty = faulty
        self._uses: dict[Node, dict[Value, list[Use]]] = {}
        self._sites: dict[Graph, Node] = {}  # of the array that is being followed
        self._functions: Mapping[str, Function] = {}
        self._flow = ValueFlow(self._caller_of)

    def follow(self, start: Value, sites: dict[Graph, Node]) -> AliasSet:
        """Follow a handle or a flow. `sites` gains each function that it enters, with the one call that leads there."""
        aliases, pending, self._sites = AliasSet({start: []}), [start], sites
        self._functions = start.node.graph.module.functions
        for value in pending:
            for use in self._uses_of(value):
                successors = self._successors(use, start.node.graph)
                if not successors:
                    aliases.ends.append((value, use))
                for new in successors:
                    if new not in aliases.sources:
                        is_written = new.node.op in ARRAY_WRITES
                        aliases.sources[new] = [new.node.inputs[-1]] if is_written else self._flow.predecessors(new)
                        pending.append(new)
        return aliases

    def _caller_of(self, function: str) -> list[Node]:
        site = self._sites.get(self._functions[function].graph)
        return [site] if site else []

    def _uses_of(self, value: Value) -> Iterable[Use]:
        if value.node not in self._uses:
            by_value = self._uses[value.node] = {}
            for output, use in value.node.output_uses():
                by_value.setdefault(output, []).append(use)
        return self._uses[value.node].get(value, ())

    def _successors(self, use: Use, home: Graph) -> list[Value]:
        node, slot = use
        if node in self._faulty:
            return []
        if node.op in ARRAY_WRITES and slot == len(node.inputs) - 1:
            return [node.outputs[0]]
        if is_call(node):
            graphs = [argument.node.graph for argument in passed_as(node, slot)]
            if not graphs or home in graphs or any(self._sites.get(graph, node) is not node for graph in graphs):
                return []
            if CALL_FORMS.get(node.op) is FOR or not all(r.value for body in bodies_of(node) for r in body.results):
                return []
            self._sites.update(dict.fromkeys(graphs, node))
        return self._flow.successors(use)


def accesses_of(handles: AliasSet) -> list[Node] | None:
    """The nodes that work on an array, or None if its handle also goes elsewhere or is mixed with another."""
    is_known = handles.is_pure and all(use.node.op in ARRAY_ACCESSES and not use.slot for _, use in handles.ends)
    return [use.node for _, use in handles.ends] if is_known else None
