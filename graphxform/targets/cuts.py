"""Where to cut a graph, so that the nodes which a runtime refuses are left to other code."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import takewhile

from graphxform.analysis.reach import downstream, read_for, upstream, upstream_to, with_callees
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.types import element_count
from graphxform.ir.closure import closure
from graphxform.ir.names import NameMaker
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.report import Note, NoteKind
from graphxform.targets.legality import Legality

_MAX_TENSORS = 4  # or one for each of the model's inputs
_NO_WEIGHTS = (DType.string, DType.int32, DType.int64, DType.bool_)


def cut_advice(refused: Collection[Node], legality: Legality) -> str | None:
    """The option that keeps most of the network, if a few tensors part the refused nodes from at least half of it."""
    network = _Network(refused, legality)
    cuts = [("--outputs", *network.before()), ("--inputs", *network.after())]
    for flag, lost, values in sorted(cuts, key=lambda cut: network.size(cut[1])):
        is_few = 0 < len(values) <= max(_MAX_TENSORS, len(network.features) if flag == "--inputs" else 0)
        is_most = 2 * network.size(lost)[0] <= network.size(network.working)[0]
        if not (is_few and is_most and all(map(network.is_plain, values))):
            continue
        if flag == "--outputs":
            names = [_name(v) for v in (*values, *(node.outputs[0] for node in network.results if node not in lost))]
        else:
            names = network.named(values)
            needed = read_for if any("=" in name for name in names) else upstream_to  # a named cut ends the waiting
            if not network.culprits.isdisjoint(needed(network.results, set(values))):
                continue
        return Note.of(NoteKind.CUT, f"a cut leaves them out: {flag} {shlex.quote(','.join(dict.fromkeys(names)))}")
    return None


def _name(value: Value) -> str:
    return value.name.removesuffix(":0")


def _weights_in(nodes: Iterable[Node]) -> int:
    tensors = (node.attrs.raw["value"].value for node in nodes if node.op == "Const" and "value" in node.attrs.raw)
    counts = (element_count(each.shape) or 0 for each in tensors if each.dtype not in _NO_WEIGHTS and each.shape[1:])
    return sum(count for count in counts if count > 1)


class _Network:
    """The nodes of the main graph that work on the inputs, with the weights that each is the first to read."""

    def __init__(self, refused: Collection[Node], legality: Legality) -> None:
        module, self._analyses = legality.context.module, legality.analyses
        graph = module.graph
        homes = self._analyses.calls.with_callers(f.name for node in refused if (f := node.graph.function))
        self.culprits = {node for node in graph if node in refused or not homes.isdisjoint(node.callees)}
        self.working = downstream(graph.with_ops(PLACEHOLDERS)).intersection(legality.seen())
        self.working |= upstream(self.working) & downstream(self.working)  # with the parts of fused ops
        self.order = [node for node in graph.execution_order() if node in self.working]
        self.features = [node for node in self.order if node.op in PLACEHOLDERS]
        self.results = [node for node in self.order if legality.context.is_output(node) and node.outputs]
        self._tail = downstream(self.culprits) & self.working
        self._weights, seen = Counter[Node](), set(self.working)

        def unseen(reader: Node) -> list[Node]:
            return [value.node for value in reader.inputs if value.node not in seen]

        for node in self.order:
            own = closure([node], unseen)
            called = with_callees(module, node.callees).intersection(module.functions)
            self._weights[node] = _weights_in([*own, *(n for name in called for n in module.functions[name].graph)])
            seen |= own
        self._has_weights = any(self._weights.values())

    def size(self, nodes: Collection[Node]) -> tuple[int, int]:
        """The weights of some nodes, and their number. That also stands for the first, if the model has no weights."""
        return sum(self._weights[node] for node in nodes) if self._has_weights else len(nodes), len(nodes)

    def is_plain(self, value: Value) -> bool:
        return not (self._analyses.is_confined(value) or value.dtype.is_handle)

    def before(self) -> tuple[set[Node], list[Value]]:
        """What is lost by stopping ahead of the refused nodes, and the outputs for that."""
        read = (v for node in self.order if node in self._tail for v in node.inputs if v.node in self.working)
        return self._tail, [v for v in dict.fromkeys(read) if v.node not in self._tail and v.node not in self.features]

    def after(self) -> tuple[set[Node], list[Value]]:
        """What is lost by starting behind the refused nodes, and the inputs for that."""
        sources = self._sources()
        idle = downstream(self.culprits - self.working) - self.working  # such as those on a seed
        starts = [n for n in self.order if n in self.culprits or any(v.node in idle for v in n.inputs)]
        groups: dict[frozenset[Node], list[Node]] = {}
        for node in starts:
            groups.setdefault(sources[node], []).append(node)
        head = set[Node]()
        for features, own in groups.items():
            head |= self._widened(own, [node for node in self.order if sources[node] <= features])
        read = (v for node in self.order if node not in head for v in node.inputs)
        return head, [v for v in dict.fromkeys(read) if v.node in head and v.node in self._tail]

    def named(self, values: list[Value]) -> list[str]:
        """The inputs of a cut. Those that replace encoded or augmented features get the names of those."""
        sources, maker, names = self._sources(), NameMaker(), []
        taken = {node.name for node in read_for(self.results, set(values))}
        for value in values:
            behind = upstream([value.node])
            if any(v.dtype == DType.string or n.op == "VarHandleOp" for n in behind for v in n.outputs):
                stem = "_X_".join(node.name for node in self.features if node in sources[value.node])
                if sum(sources[other.node] == sources[value.node] for other in values) > 1 or stem in taken:
                    stem += f"_{_name(value).rpartition('/')[2].replace(':', '_')}"
                taken.add(key := maker.make(stem, taken))
                names.append(f"{key}={_name(value)}")
            else:
                names.append(_name(value))
        return names

    def _sources(self) -> dict[Node, frozenset[Node]]:
        """The inputs that each node depends on."""
        found: dict[Node, frozenset[Node]] = {}
        for node in self.order:
            own = frozenset([node] if node.op in PLACEHOLDERS else [])
            found[node] = own.union(*(found.get(producer, ()) for producer in node.producers))
        return found

    def _widened(self, starts: list[Node], region: list[Node]) -> set[Node]:
        """All up to some nodes, and on through a region without weights to where the fewest tensors lead out.

        From there it goes on to the end of the name scope, so that what is fed is the output of a layer.
        """
        head, added = upstream(starts) & self.working, list[Node]()
        if not self._has_weights:
            return head
        taken, crossing = set(head), {v for node in head for v in node.outputs if self._leads_out(v, head)}
        stops = [(self._awkwardness(crossing), 0, starts[-1])]
        for node in region:
            is_ready = all(v.node in taken or v.node not in self.working for v in node.inputs)
            if is_ready and node not in taken and not self._weights[node] and node not in self.results:
                taken.add(node)
                added.append(node)
                crossing = {v for v in (*crossing, *node.outputs) if self._leads_out(v, taken)}
                stops.append((self._awkwardness(crossing), len(added), node))
        least, count, last = min(stops, key=lambda stop: stop[:2])
        pairs = zip(*(node.name.split("/")[:-1] for node in (starts[-1], last)), strict=False)
        scope = "".join(f"{part}/" for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        if not any(weights and node.name.startswith(scope) for node, weights in self._weights.items()):
            count = max([count, *(at for cost, at, node in stops if cost == least and node.name.startswith(scope))])
        return head.union(added[:count])

    def _leads_out(self, value: Value, nodes: set[Node]) -> bool:
        return any(use.node in self.working and use.node not in nodes for use in value.uses)

    def _awkwardness(self, values: Collection[Value]) -> tuple[bool, bool, int]:
        """A node that is named under one of its readers may have been made by a pass, and not be in the model."""
        is_made = any(v.node.name.startswith(f"{use.node.name}/") for v in values for use in v.uses)
        return is_made or not all(map(self.is_plain, values)), any(v.dtype == DType.string for v in values), len(values)
