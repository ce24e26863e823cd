"""Vertices that are not operations: a function's arguments and results, and inputs that name nothing.

They stand in `graph.nx`, so that every edge has two ends and every use of a value is found in one
way, but they are not among the graph's nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType, dtype_numbered
from graphxform.dialect.signatures import Signature
from graphxform.dialect.types import OPAQUE, TensorType, shape_from_proto, shape_to_proto
from graphxform.errors import EditError
from graphxform.ir.node import Node
from graphxform.ir.value import Value

HANDLE_DATA = "handle_data"


class Boundary(Node):
    """A vertex that is not written as a NodeDef."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}>"

    @property
    def signature(self) -> Signature | None:
        """Always None."""
        return None

    def _refresh_outputs(self, *, redeclare: bool) -> None:
        if self._op != f"<{type(self).__name__}>":
            raise EditError(f"{self!r} has no op")


class Dangling(Boundary):
    """The producer of an input that names nothing. Its name is that input, as it was spelt."""

    __slots__ = ()

    def __init__(self, reference: str) -> None:
        super().__init__(reference, "<Dangling>", {})
        self._outputs = (Value(self, 0, OPAQUE),)


class Port(Boundary):
    """An argument or a result: a vertex that is written as an ArgDef."""

    __slots__ = ("_arg_def",)

    def __init__(self, arg_def: Any, attrs: Mapping[str, Attr]) -> None:
        super().__init__(arg_def.name, f"<{type(self).__name__}>", attrs)
        self._arg_def = arg_def

    @property
    def dtype(self) -> DType:
        """The dtype in the function's signature: opaque if an attribute decides it."""
        dtype = dtype_numbered(self._arg_def.type)
        return dtype.ref if self._arg_def.is_ref else dtype

    @dtype.setter
    def dtype(self, dtype: object) -> None:
        new = DType.of(dtype)
        if self.dtype.is_handle and not new.is_handle:
            self._arg_def.ClearField("experimental_full_type")  # which describes what the handle held
        self._arg_def.type, self._arg_def.is_ref = new.base, new.is_ref
        for value in self._outputs:
            value.type = value.type.with_dtype(new)
        self.graph._store.edited[self] = None
        if function := self.graph.function:
            function._interface_changed()

    @property
    def is_polymorphic(self) -> bool:
        """Whether the caller's attributes decide its dtype, or how many tensors it is."""
        return bool(self._arg_def.type_attr or self._arg_def.number_attr or self._arg_def.type_list_attr)

    @property
    def handle_data(self) -> tuple[TensorType, ...]:
        """What the signature says a handle contains. Consolidation moves this into the value's type."""
        return tuple(TensorType(item.dtype, shape_from_proto(item.shape)) for item in self._arg_def.handle_data)

    @handle_data.setter
    def handle_data(self, subtypes: Iterable[TensorType]) -> None:
        set_handle_data(self._arg_def, subtypes)
        self._derived -= {HANDLE_DATA}


def set_handle_data(arg_def: Any, subtypes: Iterable[TensorType]) -> None:
    """Overwrite the `handle_data` of an ArgDef."""
    del arg_def.handle_data[:]
    for subtype in subtypes:
        arg_def.handle_data.add(dtype=int(subtype.dtype), shape=shape_to_proto(subtype.shape))


class Argument(Port):
    """One argument of a function. Its `attrs` are the function's `arg_attr` for it."""

    __slots__ = ("_attr_entry", "resource_id")

    def __init__(self, arg_def: Any, attrs: Mapping[str, Attr]) -> None:
        super().__init__(arg_def, attrs)
        self._outputs = (Value(self, 0, TensorType(self.dtype)),)
        self._attr_entry: Any = None  # the rest of its ArgAttrs message, if the file had one
        self.resource_id: int | None = None  # resource arguments with equal ids alias each other

    @property
    def value(self) -> Value:
        """What the body reads."""
        return self._outputs[0]


class Result(Port):
    """One result of a function. Its only input is the value returned."""

    __slots__ = ()

    @property
    def value(self) -> Value | None:
        """What the body returns; None in a function that fails to say."""
        return next(iter(self.inputs), None)


class ControlResult(Boundary):
    """A node that a function must run, whether or not a result needs it: this vertex's control input."""

    __slots__ = ("_in_signature",)

    def __init__(self, name: str, *, in_signature: bool = True) -> None:
        super().__init__(name, "<ControlResult>", {})
        self._in_signature = in_signature
