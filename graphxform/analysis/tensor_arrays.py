"""Where the handle and the flow of a tensor array go: through TensorFlow 1 control flow, and into functions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from graphxform.analysis.reach import bodies_of, passed_as
from graphxform.dialect.containers import ARRAY_ACCESSES, ARRAY_WRITES
from graphxform.dialect.control_flow import CALL_FORMS, FOR, MERGE, WHILES
from graphxform.dialect.traits import FORWARDING
from graphxform.ir.boundary import Argument, Result
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Use, Value


@dataclass
class Web:
    """All the values that one handle, or one flow, becomes."""

    sources: dict[Value, list[Value]] = field(default_factory=dict)  # for each, those that it may be a copy of
    ends: list[tuple[Value, Use]] = field(default_factory=list)  # the uses that do not pass it on

    @property
    def is_pure(self) -> bool:
        """Whether nothing else can arrive at any of the values."""
        return all(source in self.sources for sources in self.sources.values() for source in sources)


class Tracer:
    """Follows values in a module that is not edited meanwhile. Nothing is followed through a faulty node."""

    def __init__(self, faulty: Collection[Node]) -> None:
        self._faulty = faulty
        self._uses: dict[Node, dict[Value, list[Use]]] = {}
        self._positions: dict[Node, int] = {}

    def follow(self, start: Value, sites: dict[Graph, Node]) -> Web:
        """Follow a handle or a flow. `sites` gains each function that it enters, with the one call that leads there."""
        web, pending = Web({start: []}), [start]
        for value in pending:
            for use in self._uses_of(value):
                onward = self._onward(use, sites, start.node.graph)
                if not onward:
                    web.ends.append((value, use))
                for new in onward:
                    if new not in web.sources:
                        web.sources[new] = self._sources(new, sites)
                        pending.append(new)
        return web

    def _uses_of(self, value: Value) -> Iterable[Use]:
        if value.node not in self._uses:
            by_value = self._uses[value.node] = {}
            for output, use in value.node.output_uses():
                by_value.setdefault(output, []).append(use)
        return self._uses[value.node].get(value, ())

    def _position(self, port: Node) -> int:
        if port not in self._positions and (function := port.graph.function):
            for ports in (function.arguments, function.results):
                self._positions.update({each: index for index, each in enumerate(ports)})
        return self._positions[port]

    def _onward(self, use: Use, sites: dict[Graph, Node], home: Graph) -> list[Value]:
        node, slot = use
        if node in self._faulty:
            return []
        if isinstance(node, Result):
            site, index = sites.get(node.graph), self._position(node)
            if site is None or node.graph.function not in bodies_of(site):
                return []
            return [site.outputs[index], *(passed_as(site, index) if site.op in WHILES else ())]
        if node.op == "IdentityN":
            return [node.outputs[slot]]
        if node.op in MERGE or (node.op in ARRAY_WRITES and slot == len(node.inputs) - 1):
            return [node.outputs[0]]
        if node.op in FORWARDING:
            return [] if slot else list(node.outputs)
        arguments = passed_as(node, slot)
        graphs = [argument.node.graph for argument in arguments]
        if not arguments or home in graphs or any(sites.get(graph, node) is not node for graph in graphs):
            return []
        if CALL_FORMS.get(node.op) is FOR or not all(r.value for body in bodies_of(node) for r in body.results):
            return []
        sites.update(dict.fromkeys(graphs, node))
        return [*arguments, node.outputs[slot]] if node.op in WHILES else arguments

    def _sources(self, value: Value, sites: dict[Graph, Node]) -> list[Value]:
        node, port = value.node, value.port
        if isinstance(node, Argument):
            node, port = sites[node.graph], self._position(node)
            if node.op not in WHILES:
                return [node.inputs[port + own_inputs(node)]]
        if node.op in MERGE:
            return list(node.inputs)
        if node.op in FORWARDING or node.op in ARRAY_WRITES:
            return [node.inputs[port if node.op == "IdentityN" else -1 if node.op in ARRAY_WRITES else 0]]
        returned = [body.results[port].inputs[0] for body in bodies_of(node)]
        return [node.inputs[port], *returned] if node.op in WHILES else returned


def own_inputs(call: Node) -> int:
    """How many leading inputs of a call do not become arguments."""
    return CALL_FORMS[call.op].own_inputs if call.op in CALL_FORMS else 0


def accesses_of(handles: Web) -> list[Node] | None:
    """The nodes that work on an array, or None if its handle also goes elsewhere or is mixed with another."""
    is_known = handles.is_pure and all(use.node.op in ARRAY_ACCESSES and not use.slot for _, use in handles.ends)
    return [use.node for _, use in handles.ends] if is_known else None
