"""Values: the typed outputs of nodes, and their uses."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import Shape, TensorType, merge_shapes
from graphxform.errors import EditError

if TYPE_CHECKING:
    from graphxform.ir.node import Node


class Use(NamedTuple):
    """One place where a value is read: `node.inputs[slot]`."""

    node: Node
    slot: int

    @property
    def value(self) -> Value:
        """What is read there now."""
        return self.node._slots()[self.slot]


class Value:
    """One output of a node. Every edge that carries it shows this one type."""

    __slots__ = ("_label", "_node", "_port", "_type")

    def __init__(self, node: Node, port: int, type: TensorType, label: str = "") -> None:
        self._node = node
        self._port = port
        self._type = type
        self._label = label  # its name in a function body, where no signature supplies one

    def __repr__(self) -> str:
        return f"<Value {self.name!r}: {self._type}>"

    @property
    def node(self) -> Node:
        """The producer."""
        return self._node

    @property
    def port(self) -> int:
        """The position among the producer's outputs."""
        return self._port

    @property
    def name(self) -> str:
        """TensorFlow's name for the tensor, `node:port`."""
        return f"{self._node._name}:{self._port}"

    @property
    def type(self) -> TensorType:
        """Assign a type to state a shape or subtypes. The dtype follows the producer's attributes."""
        return self._type

    @type.setter
    def type(self, new: TensorType) -> None:
        if new.dtype != self._type.dtype:
            store = self._node.graph._store
            store.edited.update(dict.fromkeys([self._node, *self._node._succ]))
        self._type = new

    @property
    def dtype(self) -> DType:
        """Short for `type.dtype`."""
        return self._type.dtype

    @property
    def shape(self) -> Shape | None:
        """Short for `type.shape`."""
        return self._type.shape

    @property
    def uses(self) -> list[Use]:
        """A snapshot of the uses, safe to edit the graph over."""
        return list(self._uses())

    @property
    def is_used(self) -> bool:
        """Whether anything reads this value."""
        return any(self._uses())

    @property
    def only_use(self) -> Use | None:
        """The use, if there is exactly one. Unlike `len(uses)`, this stops at the second."""
        uses = self._uses()
        first = next(uses, None)
        return None if next(uses, None) else first

    def _differs_in_shape(self, other: Value) -> bool:
        """Whether the two are known to have different shapes."""
        ours, theirs = self._type, other._type
        if ours.shape is None or theirs.shape is None or ours.shape == theirs.shape:
            return False
        return merge_shapes(ours.shape, theirs.shape) is None

    def _exists(self) -> bool:
        """False once an edit has left the producer with fewer outputs."""
        return self._port < len(self._node._outputs) and self._node._outputs[self._port] is self

    def _uses(self) -> Iterator[Use]:
        for consumer, parallel in self._node._succ.items() or self._node._no_edges():
            for edge in parallel.values():
                if edge.value is self:
                    yield Use(consumer, edge.index)

    def replace_uses(self, new: Value | Node, *, except_in: Collection[Node] = ()) -> None:
        """Make every consumer read `new` instead, but for those in `except_in` and `new`'s own producer."""
        new = self._node.graph._own_value(new)
        spared = {new._node, *except_in}
        for use in self.uses:
            if use.node not in spared:
                self.redirect(use, new)

    def redirect(self, use: Use, new: Value) -> None:
        """Make one use of this value read `new` instead, in constant time."""
        graph = self._node.graph
        new = graph._own_value(new)
        edge = self._node._succ.get(use.node, {}).get(use.slot)
        if edge is None or edge.value is not self:
            raise EditError(f"input {use.slot} of {use.node.name!r} is not {self.name!r}")
        graph._store.relink(self, use.node, use.slot, new)
        if self._differs_in_shape(new):
            use.node.doubt_shapes()
