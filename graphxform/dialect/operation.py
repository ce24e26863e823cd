"""One op as shape rules and kernels see it: its attributes, and what is known of its inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType
from graphxform.dialect.signatures import Signature
from graphxform.dialect.tensors import Tensor, elements_of
from graphxform.dialect.types import Dim, Shape, TensorType, element_count, show_shape
from graphxform.errors import ShapeError

MAX_RANK = 254  # TensorFlow's own limit
MAX_ELEMENTS = 2**31  # no GraphDef can hold more

Array = NDArray[Any]


class Fact:
    """What is known of a tensor before the graph runs.

    `elements` is a Tensor or an array if the tensor is a constant. For integers it may also be an
    array of objects, each an int, None if it is unknown, or the name of the dimension that it equals.
    """

    __slots__ = ("elements", "is_constant", "size", "type")

    def __init__(self, type: TensorType, elements: Tensor | Array | None = None) -> None:
        is_partial = isinstance(elements, np.ndarray) and elements.dtype.hasobject and type.dtype != DType.string
        self.type: Final = type
        self.elements: Final = elements
        self.is_constant: Final = elements is not None and not is_partial  # whether every element is known
        self.size: Final = element_count(type.shape)  # the number of elements, if it is known

    def array(self) -> Array | None:
        """The elements, decoded."""
        return self.elements.numpy() if isinstance(self.elements, Tensor) else self.elements

    def constant(self) -> Array | None:
        """The elements if all are known. None also for a tensor that is malformed, or too large to expand."""
        if not self.is_constant:
            return None
        return elements_of(self.elements) if isinstance(self.elements, Tensor) else self.elements

    def scalar(self) -> Any:
        """The value of a constant of rank 0 as a Python object, or None for anything else."""
        elements = self.constant() if self.type.rank == 0 else None
        return None if elements is None else elements.item()


class Operation:
    """The argument of a shape rule or a kernel. Inputs are counted by slot, from either end.

    `limit` is the most elements that a kernel may give one output.
    """

    __slots__ = ("_attrs", "_signature", "facts", "limit", "output_dtypes")

    def __init__(
        self, signature: Signature, attrs: Mapping[str, Attr], facts: Sequence[Fact], output_dtypes: Sequence[DType]
    ) -> None:
        self._signature = signature
        self._attrs = attrs
        self.facts = facts
        self.output_dtypes = output_dtypes
        self.limit = MAX_ELEMENTS

    def limited(self, limit: int) -> Operation:
        """This operation with another limit."""
        other = Operation(self._signature, self._attrs, self.facts, self.output_dtypes)
        other.limit = limit
        return other

    def reserve(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of a result that a kernel is about to build. The kernel declines here if it is too large."""
        if min(shape, default=0) < 0 or math.prod(shape) > self.limit:
            raise ValueError(f"a result cannot have the shape {list(shape)}")
        return tuple(shape)

    @property
    def name(self) -> str:
        """The name of the op."""
        return self._signature.name

    @property
    def inputs(self) -> list[TensorType]:
        """The types of the inputs."""
        return [fact.type for fact in self.facts]

    def attr(self, name: str, missing: Any = None) -> Any:
        """An attribute as a Python value, or the op's default for it, or `missing` if the op has no such."""
        attr = self._attrs.get(name)
        if attr is None and name in self._signature.attrs:
            attr = self._signature.attrs[name].default
        if attr is not None and attr.kind == "placeholder":
            raise ValueError(f"the attribute {name} is left to the function's callers")
        return missing if attr is None else attr.to_python()

    def slot(self, argument: str) -> int:
        """The first slot of the input with this name in the op's signature."""
        attrs = {name: spec.default for name, spec in self._signature.attrs.items() if spec.default} | dict(self._attrs)
        names = [arg.name for arg in self._signature.inputs]
        return sum(len(arg.dtypes(attrs) or ()) for arg in self._signature.inputs[: names.index(argument)])

    def shape(self, slot: int) -> Shape | None:
        """The shape of an input, or None if even its rank is unknown."""
        return self.facts[slot].type.shape

    def ranked(self, slot: int, rank: int) -> Shape:
        """The shape of an input that the op only takes with this rank."""
        shape = self.shape(slot)
        if shape is not None and len(shape) != rank:
            raise ShapeError(f"input {slot} has the shape {show_shape(shape)}, not {show_shape([None] * rank)}")
        return Shape([None] * rank) if shape is None else shape

    def constant(self, slot: int) -> Array | None:
        """The value of an input, if all of it is known."""
        return self.facts[slot].array() if self.facts[slot].is_constant else None

    def integers(self, slot: int) -> list[Dim] | None:
        """The elements of a short integer input, flattened, or None if even their number is unknown.

        Each is an int, which may be negative; the name of a dimension; or None, which may be any number.
        """
        fact = self.facts[slot]
        if fact.size is None or fact.size > 4 * MAX_RANK:
            return None
        array = fact.array()
        return [None] * fact.size if array is None else array.ravel().tolist()

    def known_integers(self, slot: int) -> list[int] | None:
        """The elements of a short integer input, flattened, if all are known."""
        items = self.integers(slot)
        known = [item for item in items or () if isinstance(item, int)]
        return known if items is not None and len(known) == len(items) else None

    def integer(self, slot: int) -> Dim:
        """The only element of an integer input, as far as it is known."""
        items = self.integers(slot)
        return items[0] if items and len(items) == 1 else None

    def as_shape(self, slot: int) -> Shape | None:
        """The shape that an integer vector spells out. Negative elements are dynamic dimensions."""
        items = self.integers(slot) if self.facts[slot].type.rank != 0 else None
        return None if items is None or len(items) > MAX_RANK else Shape(items)


# What a shape rule gives for one output: its dimensions, None for an unknown rank, or a type, whose
# subtypes say what a handle holds. For several outputs it gives a list, and those left out are unknown.
Inferred = tuple[Dim, ...] | TensorType | None
RuleResult = Inferred | list[Inferred]
