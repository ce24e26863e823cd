"""The networkx graph that holds every vertex and edge. There is no other adjacency."""

from __future__ import annotations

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


Adjacency = dict["Node", dict["Node", dict[Key, Edge]]]


class Store:
    """A frozen MultiDiGraph, edited through the dicts that networkx documents for its subclasses.

    Going round `add_edge` keeps the graph read-only for users, keeps `Edge` objects as edge data,
    and never creates a vertex by accident. Edits are noted in `edited`, which tells the verifier
    where to look.
    """

    __slots__ = ("_nx", "edited", "order", "pred", "revision", "rewired", "succ", "vertices")

    def __init__(self) -> None:
        self.vertices: dict[Node, dict[str, Any]] = {}
        self.succ: Adjacency = {}
        self.pred: Adjacency = {}
        self.edited: dict[Node, None] = {}
        self.rewired = False
        self.revision = 0  # rises with each edit, which tells whether an analysis still holds
        self.order: tuple[Sequence[Node], Node | None] | None = None  # from `sort_vertices`, until the next edit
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

    def add(self, node: Node) -> None:
        """Add a vertex without edges."""
        self.vertices[node] = {}
        self.succ[node] = {}
        self.pred[node] = {}
        self.edited[node] = self.order = None
        self.revision += 1

    def add_all(self, nodes: Collection[Node]) -> None:
        """Add vertices without the bookkeeping of an edit, for a graph that is still being read."""
        tables: list[dict[Node, Any]] = [self.vertices, self.succ, self.pred]
        for table in tables:
            table.update({node: {} for node in nodes})
        self.order = None

    def discard(self, node: Node) -> None:
        """Remove a vertex that has no edges left."""
        del self.vertices[node], self.succ[node], self.pred[node]
        self.edited.pop(node, None)
        self.order = node._inputs = None
        self.revision += 1

    def move_to_end(self, nodes: Iterable[Node]) -> None:
        """Put vertices last, in this order. The order of the vertices is that of the file."""
        for node in nodes:
            self.vertices[node] = self.vertices.pop(node)
        self.order = None

    def hand_over(self, nodes: Collection[Node], other: Store) -> None:
        """Move vertices to `other`, with their edges, which must all be among them."""
        tables: list[Any] = [(self.vertices, other.vertices), (self.succ, other.succ), (self.pred, other.pred)]
        for ours, theirs in tables:
            theirs.update(zip(nodes, map(ours.pop, nodes), strict=True))
        other.edited.update({node: self.edited.pop(node) for node in nodes if node in self.edited})
        self.order = other.order = None
        self.revision += 1

    def place(self, producer: Node, consumer: Node, edge: Edge) -> None:
        """`link` without the bookkeeping of an edit, for a graph that is still being read."""
        key, incoming = CONTROL if edge.value is None else edge.index, self.pred[consumer]
        if producer in incoming:
            incoming[producer].setdefault(key, edge)
        else:
            incoming[producer] = self.succ[producer][consumer] = {key: edge}

    def link(self, producer: Node, consumer: Node, edge: Edge) -> None:
        """Add an edge, unless it is a control edge that is already there."""
        self.place(producer, consumer, edge)
        self.edited[producer] = self.edited[consumer] = None
        self.rewired = True
        self.revision += 1
        self.order = consumer._spelling = consumer._inputs = None

    def unlink(self, producer: Node, consumer: Node, key: Key) -> Edge:
        """Remove an edge and return it."""
        parallel = self.succ[producer][consumer]
        edge = parallel.pop(key)
        if not parallel:
            del self.succ[producer][consumer], self.pred[consumer][producer]
        self.edited[producer] = self.edited[consumer] = None
        self.order = consumer._spelling = consumer._inputs = None
        self.revision += 1
        return edge

    def unlink_inputs(self, consumer: Node) -> None:
        """Remove every edge into a vertex."""
        for producer in self.pred[consumer]:
            del self.succ[producer][consumer]
            self.edited[producer] = self.edited[consumer] = None
            self.order = consumer._spelling = consumer._inputs = None
        self.pred[consumer].clear()
