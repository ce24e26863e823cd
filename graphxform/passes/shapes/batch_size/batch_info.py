"""The lattice of set-batch-size: how a tensor depends on the batch, or None if it does not. Also the edits it plans."""

from dataclasses import dataclass

from graphxform import Node


@dataclass(frozen=True)
class Batched:
    """The examples lie along an axis, which is a flattened `[outer, batch, inner]`. A dynamic factor is None.

    Of a tensor list, this describes the elements.
    """

    axis: int
    outer: int | None = 1
    inner: int | None = 1

    @property
    def multiple(self) -> int | None:
        """How much of the axis each example takes."""
        return None if self.outer is None or self.inner is None else self.outer * self.inner

    def at(self, axis: int) -> "Batched":
        """The same order of examples along another axis."""
        return Batched(axis, self.outer, self.inner)

    def is_ordered_as(self, other: "Batched") -> bool:
        """Whether two axes of one length hold the same example at each position."""
        pairs = [pair for pair in ((self.outer, other.outer), (self.inner, other.inner)) if None not in pair]
        return bool(pairs) and all(ours == theirs for ours, theirs in pairs)


@dataclass(frozen=True)
class Sizes:
    """An integer scalar or vector, whose elements at these positions are multiples of the batch size as it runs."""

    positions: frozenset[int]
    is_exact: bool = False  # whether each is the batch size itself


@dataclass(frozen=True)
class Array:
    """The handle of a tensor array."""

    node: Node


@dataclass(frozen=True)
class Unknown:
    """A tensor that depends on the batch in a way that cannot be followed, from this node on.

    It `is_misplaced` if the axis is surely no batch.
    """

    node: Node
    reason: str
    is_misplaced: bool = False


BatchInfo = Batched | Sizes | Array | Unknown | None


@dataclass(frozen=True)
class Grow:
    """An input that has no batch info must get a copy for each example."""

    slot: int
    info: Batched


@dataclass(frozen=True)
class Resize:
    """An element of an integer input is a multiple of the old batch size. `loose` is an input that fits any size."""

    slot: int
    position: int
    loose: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Restate:
    """A dimension of a shape attribute is a multiple of the old batch size."""

    attr: str
    axis: int


@dataclass(frozen=True)
class Assign:
    """An attribute must have another value, which fits any batch size."""

    attr: str
    value: int | tuple[int, ...]


Edit = Grow | Resize | Restate | Assign
