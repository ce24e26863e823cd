"""The graph of another format under construction: its tensors, with Python's operators, and its operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.dialect.types import Dim, Shape, element_count

if TYPE_CHECKING:
    from graphxform.export.builder import Builder

Dims = Sequence[Dim] | None
Operand = Any  # an Expr, a number, a list of numbers or an array


class Unsupported(Exception):
    """Ends a translation that does not apply. The reason follows "FORMAT has no OP", as in "of float64"."""

    def __init__(self, reason: str, *, needs_shape: bool = False, advice: str = "") -> None:
        super().__init__(reason)
        self.needs_shape, self.advice = needs_shape, advice


class View(NamedTuple):
    """A Transpose that is put off, in the hope that another cancels it. Axis `i` is the base's axis `order[i]`."""

    base: Expr
    order: tuple[int, ...]


class Quantization(NamedTuple):
    """That integers stand for `(level - zero) * scale`. The two vectors have one element, or run along an axis."""

    scale: Array
    zero: Array
    axis: int = 0


@dataclass(eq=False, slots=True)
class Expr:
    """A tensor: an input of a graph, a constant, the output of an operation, or a view of another tensor."""

    builder: Builder
    dtype: DType
    shape: Dims = None
    home: list[Operation] = field(default_factory=list)  # the operations of the graph that it is in
    producer: Operation | None = None
    load: Callable[[], Array] | None = None  # of a constant; weights are decoded only as they are written
    view: View | None = None
    transposed: Expr | None = None  # of a view: the output of its Transpose, once one was needed
    label: str = ""  # what it would like to be called
    quantization: Quantization | None = None
    unrounded: Expr | None = None  # of bfloat16: the float32 that it was computed in, which later ops read instead

    @property
    def known(self) -> Array | None:
        """The elements, if this is a constant."""
        return np.asarray(self.load()) if self.load else None

    @property
    def rank(self) -> int:
        """The rank, which must be known."""
        if self.shape is None:
            raise Unsupported("for a tensor of unknown rank", needs_shape=True)
        return len(self.shape)

    @property
    def element_count(self) -> int | None:
        """The number of elements, if it is static."""
        return None if self.shape is None else element_count(Shape(self.shape))

    def axis(self, axis: int) -> int:
        """An axis counted from the first. The tensor must have it."""
        if not -(rank := self.rank) <= axis < rank:
            raise Unsupported(f"for a tensor of rank {rank}", needs_shape=True)
        return axis % rank

    def size(self, axis: int) -> int | None:
        """The size of an axis, if it is static."""
        size = None if self.shape is None else self.shape[self.axis(axis)]
        return size if isinstance(size, int) else None

    def static(self, axis: int) -> int:
        """The size of an axis, which must be static."""
        if (size := self.size(axis)) is None:
            raise Unsupported("for a tensor of open size", needs_shape=True)
        return size

    def numbers(self, what: str) -> list[Any]:
        """The elements, which must be constant. `what` names them for a refusal."""
        if (known := self.known) is None:
            raise Unsupported(f"with {what} that only a run tells", needs_shape=True)
        return list(known.ravel().tolist())

    def before(self, op: str) -> Expr | None:
        """The first input of the operation that makes this tensor, if it has this op."""
        return self.producer.inputs[0] if self.producer and self.producer.op == op else None

    def shaped(self, shape: Dims) -> Expr:
        """Note more of this new tensor's shape, and return it."""
        if self.shape is None:
            self.shape = shape
        elif shape is not None and len(shape) == len(self.shape):
            pairs = zip(self.shape, shape, strict=True)
            self.shape = tuple(old if new is None or isinstance(old, int) else new for old, new in pairs)
        return self

    def to(self, dtype: DType) -> Expr:
        """Cast."""
        return self.builder.cast(self, dtype)

    def as_index(self) -> Expr:
        """Integers in the builder's dtype for sizes and positions. One that does not fit stays out of range."""
        return self.builder.as_index(self)

    def apply(self, op: str, *others: Operand, **attrs: Any) -> Expr:
        """Add an operation that has this as its first input."""
        return self.builder.op(op, self, *others, **attrs)

    def choose(self, then: Operand, otherwise: Operand) -> Expr:
        """Select by this condition."""
        return self.apply("Where", then, otherwise)

    def equals(self, other: Operand) -> Expr:
        """Compare element by element."""
        return self.apply("Equal", other)

    def at_least(self, other: Operand) -> Expr:
        """The maximum."""
        return self.apply("Max", other)

    def at_most(self, other: Operand) -> Expr:
        """The minimum."""
        return self.apply("Min", other)

    def __add__(self, other: Operand) -> Expr:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Expr:
        return self.apply("Sub", other)

    def __rsub__(self, other: Operand) -> Expr:
        return self.builder.op("Sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Expr:
        """Integers are truncated towards zero."""
        return self.apply("Div", other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.builder.op("Div", other, self)

    def __mod__(self, other: Operand) -> Expr:
        """For integers only. The result has the divisor's sign."""
        return self.apply("Mod", other)

    def __matmul__(self, other: Expr) -> Expr:
        return self.builder.calculations.matmul(self, other).shaped(product_shape(self, other))

    def __neg__(self) -> Expr:
        return self.apply("Neg")

    def __abs__(self) -> Expr:
        return self.apply("Abs")

    def __lt__(self, other: Operand) -> Expr:
        return self.apply("Less", other)

    def __le__(self, other: Operand) -> Expr:
        return self.apply("LessOrEqual", other)

    def __gt__(self, other: Operand) -> Expr:
        return self.apply("Greater", other)

    def __ge__(self, other: Operand) -> Expr:
        return self.apply("GreaterOrEqual", other)

    def __and__(self, other: Operand) -> Expr:
        return self.apply("And", other)

    def __or__(self, other: Operand) -> Expr:
        return self.apply("Or", other)

    def __xor__(self, other: Operand) -> Expr:
        return self.apply("Xor", other)

    def __invert__(self) -> Expr:
        return self.apply("Not")


@dataclass(eq=False, slots=True)
class Operation:
    """A node of the format. An input that is None is left out."""

    op: str
    inputs: Sequence[Expr | None]
    attrs: Mapping[str, Any]
    scope: str  # the name of the TensorFlow node that it comes from
    domain: str = ""
    outputs: Sequence[Expr] = ()
    has_effect: bool = False  # whether it stays even if nothing reads it, and keeps its place

    @property
    def bodies(self) -> list[Body]:
        """The graphs of a loop or a branch."""
        return [each for each in self.attrs.values() if isinstance(each, Body)]


class Body(NamedTuple):
    """A graph: the model's own, or that of a loop or a branch, which may also read the tensors around it."""

    inputs: Sequence[Expr]
    operations: list[Operation]
    outputs: Sequence[Expr]


def product_shape(x: Expr, y: Expr) -> Dims:
    """The shape of the products of two batches of matrices."""
    if x.shape is None or y.shape is None:
        return None
    return [*(broadcast([x.shape[:-2], y.shape[:-2]]) or ()), x.shape[-2], y.shape[-1]]


def broadcast(shapes: Sequence[Dims]) -> Dims:
    """The shape to which some shapes broadcast."""
    if len(shapes) == 1 or (len(shapes) == 2 and shapes[1] in ((), shapes[0])):
        return shapes[0]
    if any(shape is None for shape in shapes):
        return None
    result: list[Dim] = []
    for dims in zip_longest(*(reversed(shape or ()) for shape in shapes), fillvalue=1):
        wide = {dim for dim in dims if dim != 1} or {1}
        result.append(wide.pop() if len(wide) == 1 else next((dim for dim in wide if isinstance(dim, int)), None))
    return tuple(reversed(result))
