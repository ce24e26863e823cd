"""The networkx graph that holds every vertex and edge. There is no other adjacency."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import networkx

    from graphxform.ir.node import Node
    from graphxform.ir.value import Value

CONTROL = "control"
Key = int | str  # a data edge's slot, or CONTROL

_control_order = count()


class Edge(Mapping[str, Any]):
    """What networkx shows as an edge's data. It reads the type from the value, so it is never stale.

    `index` is a data edge's slot. On a control edge it only orders the consumer's control inputs.
    """

    __slots__ = ("index", "value")

    def __init__(self, value: Value | None, index: int) -> None:
        self.value = value
        self.index = index

    @classmethod
    def control(cls) -> Edge:
        """A control edge that comes after all earlier ones."""
        return cls(None, next(_control_order))

    def copy(self) -> dict[str, Any]:
        """The data as a plain dict, which is what networkx's copies get."""
        if self.value is None:
            return {"kind": "control"}
        return {"kind": "data", "port": self.value.port, "slot": self.index, "type": self.value.type}

    def __deepcopy__(self, memo: object) -> dict[str, Any]:
        return self.copy()

    def __getitem__(self, key: str) -> Any:
        return self.copy()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return 1 if self.value is None else 4

    def __repr__(self) -> str:
        return repr(self.copy())


Neighbours = dict["Node", dict[Key, Edge]]


class Store:
    """A frozen MultiDiGraph, edited through the dicts that networkx documents for its subclasses.

    Going round `add_edge` keeps the graph read-only for users, keeps `Edge` objects as edge data,
    and never creates a vertex by accident. A vertex holds its own two rows of the adjacency, as `_pred` and `_succ`.
    Edits are noted in `edited`, which tells the verifier where to look.
    """

    __slots__ = ("_by_op", "_nx", "_places", "edited", "order", "pred", "revision", "rewired", "succ", "vertices")

    def __init__(self) -> None:
        self.vertices: dict[Node, dict[str, Any]] = {}
        self.succ: dict[Node, Neighbours] = {}
        self.pred: dict[Node, Neighbours] = {}
        self.edited: dict[Node, None] = {}
        self.rewired = False
        self.revision = 0  # rises with each edit, which tells whether an analysis still holds
        self.order: tuple[Sequence[Node], Node | None] | None = None  # from `sort_vertices`, until the next edit
        self._by_op: dict[str, dict[Node, int]] | None = None
        self._places = 0
        self._nx: Any = None

    @property
    def nx(self) -> networkx.MultiDiGraph[Node]:
        """The MultiDiGraph that owns these very dicts.

        It is put around them on first use, because importing networkx takes longer than converting most models.
        """
        if self._nx is None:
            import networkx

            self._nx = networkx.freeze(networkx.MultiDiGraph())
            self._nx._node, self._nx._adj, self._nx._pred = self.vertices, self.succ, self.pred
            self._nx.__networkx_cache__ = None  # edits made here would not clear it
        return cast("networkx.MultiDiGraph[Node]", self._nx)

    def by_op(self) -> dict[str, dict[Node, int]]:
        """The vertices of each op in use, in file order, each with a number that rises in that order."""
        if self._by_op is None:
            index: defaultdict[str, dict[Node, int]] = defaultdict(dict)
            for number, node in enumerate(self.vertices):
                index[node._op][node] = number
            self._by_op, self._places = dict(index), len(self.vertices)
        return self._by_op

    def reindex(self) -> None:
        """Take note that vertices have changed their ops or their places."""
        self.order = self._by_op = None

    def add(self, node: Node) -> None:
        """Add a vertex without edges."""
        self.vertices[node], self.succ[node], self.pred[node] = {}, node._succ, node._pred
        if self._by_op is not None:
            self._by_op.setdefault(node._op, {})[node] = self._places
            self._places += 1
        self.edited[node] = self.order = None
        self.revision += 1

    def add_all(self, nodes: Collection[Node]) -> None:
        """Add vertices without the bookkeeping of an edit, for a graph that is still being read."""
        self.vertices.update({node: {} for node in nodes})
        self.succ.update({node: node._succ for node in nodes})
        self.pred.update({node: node._pred for node in nodes})
        self.reindex()

    def discard(self, node: Node) -> None:
        """Remove a vertex that has no edges left."""
        del self.vertices[node], self.succ[node], self.pred[node]
        if self._by_op is not None:
            del self._by_op[node._op][node]
            if not self._by_op[node._op]:
                del self._by_op[node._op]
        self.edited.pop(node, None)
        self.order = node._inputs = node._controls = None
        self.revision += 1

    def move_to_end(self, nodes: Iterable[Node]) -> None:
        """Put vertices last, in this order. The order of the vertices is that of the file."""
        for node in nodes:
            self.vertices[node] = self.vertices.pop(node)
        self.reindex()

    def hand_over(self, nodes: Collection[Node], other: Store) -> None:
        """Move vertices to `other`, with their edges, which must all be among them."""
        tables: list[Any] = [(self.vertices, other.vertices), (self.succ, other.succ), (self.pred, other.pred)]
        for ours, theirs in tables:
            theirs.update(zip(nodes, map(ours.pop, nodes), strict=True))
        other.edited.update({node: self.edited.pop(node) for node in filter(self.edited.__contains__, nodes)})
        self.reindex()
        other.reindex()
        self.revision += 1

    def link(self, producer: Node, consumer: Node, edge: Edge) -> None:
        """Add an edge, unless it is a control edge that is already there."""
        place(producer, consumer, edge)
        self._note(consumer, edge)
        if producer.graph.function:  # which may have no name for the output that is now read
            self.edited[producer] = None
        self.order, self.rewired = None, True

    def unlink(self, producer: Node, consumer: Node, key: Key) -> Edge:
        """Remove an edge and return it."""
        parallel = producer._succ[consumer]
        edge = parallel.pop(key)
        if not parallel:
            del producer._succ[consumer], consumer._pred[producer]
        self._note(consumer, edge)
        if self.order and self.order[1]:  # the cycle may be gone; an order without one still holds
            self.order = None
        return edge

    def relink(self, old: Value, consumer: Node, slot: int, new: Value) -> None:
        """Have one slot read another value. The time does not depend on how many inputs the consumer has."""
        inputs = consumer._inputs
        self.unlink(old._node, consumer, slot)
        self.link(new._node, consumer, Edge(new, slot))
        if inputs is not None:
            consumer._inputs = inputs if isinstance(inputs, list) else list(inputs)
            consumer._inputs[slot] = new

    def unlink_inputs(self, consumer: Node) -> None:
        """Remove every edge into a vertex."""
        for producer in consumer._pred:
            del producer._succ[consumer]
        consumer._pred.clear()
        self.edited[consumer] = self.order = consumer._spelling = consumer._inputs = consumer._controls = None

    def _note(self, consumer: Node, edge: Edge) -> None:
        self.edited[consumer] = consumer._spelling = None
        self.revision += 1
        if edge.value is None:
            consumer._controls = None
        else:
            consumer._inputs = None


def place(producer: Node, consumer: Node, edge: Edge) -> None:
    """`Store.link` without the bookkeeping of an edit, for a graph that is still being read."""
    key, incoming = CONTROL if edge.value is None else edge.index, consumer._pred
    if producer in incoming:
        incoming[producer].setdefault(key, edge)
    else:
        incoming[producer] = producer._succ[consumer] = {key: edge}
