"""Orders of axes, and what it takes to run a node with its tensors in other orders."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from graphxform import Shape, TensorType

# For each axis of a tensor, the one that it was in the original, as in a Transpose. Empty if none has moved.
Order = tuple[int, ...]
ORIGINAL: Order = ()

_Item = TypeVar("_Item")


@dataclass
class LayoutRewrite:
    """How to convert a node: it computes the same elements, but reads and gives their axes in other orders."""

    reads: dict[int, Order] = field(default_factory=dict)  # by slot
    gives: dict[int, Order] = field(default_factory=dict)  # by port
    attrs: dict[str, Any] = field(default_factory=dict)
    constants: dict[int, Any] = field(default_factory=dict)  # new contents, by slot
    rows: dict[int, Order] = field(default_factory=dict)  # the slots that have a row for each axis, and must be sorted
    broadcast: dict[int, Order] = field(default_factory=dict)  # the slots of lower rank, which must be lined up again
    measures: dict[int, Order] = field(default_factory=dict)  # the ports that give a shape, which must be sorted back


def order_for(layout: str, rank: int) -> Order:
    """The order that brings a tensor from the other layout into this one."""
    if rank < 3:
        return ORIGINAL
    return (0, *range(2, rank), 1) if layout == "NHWC" else (0, rank - 1, *range(1, rank - 1))


def as_order(axes: Sequence[int]) -> Order:
    """The one spelling of an order."""
    return ORIGINAL if list(axes) == sorted(axes) else tuple(axes)


def arranged(items: Sequence[_Item], order: Order) -> list[_Item]:
    """One item for each axis, in another order."""
    return [items[axis] for axis in order] if order else list(items)


def arranged_type(type: TensorType, order: Order) -> TensorType:
    """The type of a tensor in another order."""
    fits = type.shape is not None and len(order) in (0, len(type.shape))
    return type.with_shape(arranged(type.shape or (), order) if fits else None)


def between(given: Order, wanted: Order) -> Order:
    """The permutation of the Transpose that brings a tensor from one order into another."""
    return as_order([given.index(axis) for axis in wanted or range(len(given))]) if given else wanted


def without(order: Order, dropped: Collection[int]) -> Order:
    """The order that is left once some of the original axes are gone."""
    return as_order([axis - sum(gone < axis for gone in dropped) for axis in order if axis not in dropped])


def as_reshape(shape: Shape | None, given: Order, wanted: Order) -> list[int] | None:
    """The sizes for a Reshape that does the work of a Transpose, if only axes of size one move."""
    if shape is None or 0 in shape or sum(not isinstance(size, int) for size in shape) > 1:
        return None
    sizes = [1] * (len(wanted) - len(shape)) + [size if isinstance(size, int) else -1 for size in shape]
    before, after = ([axis for axis in order or range(len(sizes)) if sizes[axis] != 1] for order in (given, wanted))
    return arranged(sizes, wanted) if before == after else None
