"""A tensor list as dense tensors.

The items are the rows of one tensor, padded with zeros to the largest. If they may differ in shape, a matrix has the
shape of each. ONNX's sequences would not do: they have no unset items, which TensorFlow reads as zeros.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from graphxform.dialect.dtypes import HALVES, DType
from graphxform.dialect.types import TensorType, element_count
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Dims, Expr, Unsupported
from graphxform.export.reducing import reduce
from graphxform.ir.value import Value

UNSET = -1  # each size of an item that was never written


def item_type(b: Builder, value: Value) -> TensorType:
    """The type in which the items of a list are held, whose rank must be proved."""
    subtypes = b.facts[value].type.subtypes
    if len(subtypes) != 1 or subtypes[0].shape is None:
        raise Unsupported("of a list whose items have an unknown rank", needs_shape=True)
    dtype = subtypes[0].dtype
    if dtype not in b.dtypes or dtype == DType.string:
        raise Unsupported(f"of a list of {dtype}")
    return subtypes[0].with_dtype(DType.float32 if dtype in HALVES else dtype)


def is_uniform(b: Builder, value: Value) -> bool:
    """Whether all the items of a list have one static shape."""
    return element_count(item_type(b, value).shape) is not None


@dataclass(frozen=True)
class TensorList:
    """The items, and unless each fills its row, their shapes."""

    rows: Expr
    sizes: Expr | None = None
    is_blank: bool = False  # whether nothing has been written yet

    @classmethod
    def stand_in(cls, b: Builder, value: Value) -> TensorList:
        """A list of which as much is known as of a value."""
        dtypes = [item_type(b, value).dtype, b.index]
        return cls.of_parts(b, value, map(b.input, dtypes, cls.shapes_of_parts(b, value)))

    @classmethod
    def of_parts(cls, b: Builder, value: Value, parts: Iterator[Expr]) -> TensorList:
        """The list for a value, from the next one or two tensors that a loop or a branch gives."""
        return cls(*(next(parts).shaped(shape) for shape in cls.shapes_of_parts(b, value)))  # type: ignore[arg-type]

    @staticmethod
    def shapes_of_parts(b: Builder, value: Value) -> list[Dims]:
        """The shapes of the tensors in which a loop or a branch passes a list on."""
        shape = item_type(b, value).shape or ()
        return [[None, *shape]] if is_uniform(b, value) else [[None] * (len(shape) + 1), [None, len(shape)]]

    def parts(self, value: Value) -> list[Expr]:
        """Those tensors, if this list is passed on as that value."""
        b = self.rows.builder
        if is_uniform(b, value):
            return [self.fitted(b.constant(item_type(b, value).shape))]
        return [self.rows, self.all_sizes()]

    @property
    def length(self) -> Expr:
        """The number of items."""
        return moves.dim(self.rows, 0)

    def all_sizes(self) -> Expr:
        """The shape of each item."""
        return self.sizes or moves.expand(moves.shape_of(self.rows, 1), [self.length, self.rows.rank - 1])

    def common_shape(self, stated: Expr | None = None, among: Expr | None = None) -> Expr:
        """The shape of an unset item: that of the set ones, or else what the list or its reader states."""
        fallback = moves.shape_of(self.rows, 1)
        if stated and stated.shape:  # and not a scalar, which stands for an unknown rank
            fallback = (stated.as_index() >= 0).choose(stated.as_index(), fallback)
        sizes = among or self.sizes
        if sizes is None or self.rows.rank == 1:
            return fallback
        largest = reduce(moves.pad_axis(sizes, 0, 0, 1, UNSET), "Max", [0])
        return (largest >= 0).choose(largest, fallback).shaped([self.rows.rank - 1])

    def grown(self, shape: Expr) -> Expr:
        """The rows, with room for an item of some shape."""
        missing = (shape - moves.shape_of(self.rows, 1)).at_least(0)
        return moves.pad(self.rows, [0] * self.rows.rank, [0, *moves.elements(missing, self.rows.rank - 1)])

    def fitted(self, shape: Expr) -> Expr:
        """The rows, padded or cut to the shape of an item."""
        count, own = self.rows.rank - 1, moves.shape_of(self.rows, 1)
        if own.load and shape.load and own.numbers("") == shape.numbers(""):
            return self.rows
        return moves.cut(self.grown(shape), range(1, count + 1), [0] * count, moves.elements(shape, count))
