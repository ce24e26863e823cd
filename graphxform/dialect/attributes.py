"""Attribute values: immutable, shared between nodes, and written back as they were read."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.attr_value_pb2 import AttrValue

from graphxform import wire
from graphxform.dialect.dtypes import DType
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import Shape, shape_from_proto, shape_to_proto
from graphxform.errors import EditError

MAX_NESTING = 20  # of functions in attributes: each takes up to four of the 100 levels that protobuf reads

_TENSOR_TAG = wire.tag(8)
_KINDS_WITH_DTYPES = frozenset({"list(type)", "tensor", "list(tensor)", "func", "list(func)"})
_SHARED_BYTES = 256
_RECURRING = frozenset({DType, bool, int, str})


class NestingError(EditError):
    """Function attributes lie too deep within each other."""

    def __init__(self, message: str = f"function attributes are nested more than {MAX_NESTING} deep") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class FuncRef:
    """An attribute that names a library function, with the attributes that it binds there."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class AttrPlaceholder:
    """In a generic function, an attribute whose value the caller supplies under this name."""

    name: str


class Attr:
    """One AttrValue.

    `kind` is spelt as in an OpDef: "int", "list(type)" and so on. An empty list is just "list", and
    a value that is unset or mixes kinds is "". `value` is immutable, with lists as tuples.
    """

    __slots__ = ("chunks", "kind", "size", "value")

    def __init__(self, kind: str, value: Any, chunks: Iterable[wire.Buffer]) -> None:
        self.kind = kind
        self.value = value
        self.chunks = tuple(chunks)
        self.size = sum(map(len, self.chunks))

    @classmethod
    def parse(cls, data: wire.Buffer) -> Attr:
        """Read a serialized AttrValue. A tensor stays a view of `data`."""
        if data and data[0] == _TENSOR_TAG:
            _, body, end = wire.field_at(data, 0)
            if end == len(data):
                return cls("tensor", Tensor.parse(data[body:]), [data])
        data = bytes(data)  # caches hold on to these, and must not hold a whole file through a view
        return cls(*_read(AttrValue.FromString(data)), [data])

    @classmethod
    def from_proto(cls, proto: Any) -> Attr:
        """Read an AttrValue message."""
        data = proto.SerializeToString(deterministic=True)
        return _parse_shared(data) if len(data) <= _SHARED_BYTES else cls.parse(data)

    @classmethod
    def of(cls, value: Any, kind: str = "") -> Attr:
        """Encode a Python or numpy value. Without a `kind`, the value's own type decides."""
        if isinstance(value, Attr):
            return value
        return _encode_shared(value, kind) if type(value) in _RECURRING else cls._encode(value, kind)

    @classmethod
    def _encode(cls, value: Any, kind: str) -> Attr:
        if hasattr(value, "WhichOneof") and value.DESCRIPTOR.name == "AttrValue":
            return cls.from_proto(value)
        if kind in ("", "list", "placeholder") or isinstance(value, AttrPlaceholder):
            kind = _kind_of(value)
        if kind == "tensor":
            tensor = Tensor.of(value)
            return cls(kind, tensor, wire.nest(_TENSOR_TAG, tensor.chunks))
        try:
            return cls.from_proto(_write(value, kind))
        except (TypeError, ValueError) as error:
            if isinstance(error, EditError):
                raise
            raise EditError(f"expected {kind}, not {value!r}") from None
        except (RecursionError, DecodeError):
            raise NestingError from None

    def __repr__(self) -> str:
        return f"Attr({self.kind}, {self.value!r})"

    def to_proto(self) -> Any:
        """This value as an AttrValue message."""
        return AttrValue.FromString(b"".join(self.chunks))

    def to_python(self) -> Any:
        """This value as users see it: a fresh list for a list, and a numpy array for a tensor."""
        if self.kind.startswith("list"):
            return [_exposed(item) for item in self.value]
        return _exposed(self.value)

    def is_a(self, kind: str) -> bool:
        """Whether TensorFlow takes this value for an attribute of that kind."""
        return self.kind == kind or (kind.startswith("list") and self.kind in ("list", "") and not self.value)

    def items(self, kind: str) -> tuple[Any, ...]:
        """The values of one kind that this attribute holds, whether alone or in a list."""
        if self.kind == kind:
            return (self.value,)
        return self.value if self.kind[5:-1] == kind else ()

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """Every dtype that this attribute names, or that its tensors have, at any depth."""
        if self.kind == "type":
            return (self.value,)
        if self.kind not in _KINDS_WITH_DTYPES:
            return ()
        tensors = (tensor.dtype for attr in self.nested() for tensor in attr.items("tensor"))
        return (*(dtype for attr in self.nested() for dtype in attr.items("type")), *tensors)

    def nested(self) -> Iterator[Attr]:
        """This attribute, and all those that its function references bind, at any depth."""
        yield self
        for reference in self.items("func"):
            for bound in reference.attrs.values():
                yield from bound.nested()

    def map(self, convert: Callable[[Any], Any]) -> Attr:
        """This attribute with `convert` applied to each item at any depth; itself if none changes."""

        def visit(item: Any) -> Any:
            if isinstance(item, FuncRef):
                bound = {name: attr.map(convert) for name, attr in item.attrs.items()}
                item = item if bound == item.attrs else FuncRef(item.name, bound)
            return convert(item)

        is_list = self.kind.startswith("list")
        old = self.value if is_list else (self.value,)
        new = [visit(item) for item in old]
        if all(map(operator.is_, old, new)):
            return self
        return Attr.of(new if is_list else new[0], self.kind)


_parse_shared = lru_cache(maxsize=8192)(Attr.parse)  # caches of what depends on attributes go by identity
_encode_shared = lru_cache(maxsize=4096, typed=True)(Attr._encode)


def _exposed(item: Any) -> Any:
    if isinstance(item, Tensor) and not item.dtype.is_handle:
        return item.numpy()
    if isinstance(item, FuncRef):
        return FuncRef(item.name, {name: attr.to_python() for name, attr in item.attrs.items()})
    return item


def _read_string(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _read_func(proto: Any) -> FuncRef:
    reference = FuncRef(proto.name, {name: Attr.from_proto(proto.attr[name]) for name in sorted(proto.attr)})
    if _depth(reference) > MAX_NESTING:
        raise NestingError
    return reference


def _depth(reference: FuncRef) -> int:
    return 1 + max((_depth(inner) for attr in reference.attrs.values() for inner in attr.items("func")), default=0)


def _write_func(value: Any) -> Any:
    if not isinstance(getattr(value, "name", value), str):
        raise TypeError
    bound = value.attrs if isinstance(value, FuncRef) else {}
    attrs = {name: Attr.of(item).to_proto() for name, item in bound.items()}
    return {"name": getattr(value, "name", value), "attr": attrs}


def _write_float(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise TypeError
    return float(value)


def _write_bool(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError
    return bool(value)


def _write_tensor(value: Any) -> Any:
    return Attr.of(value, "tensor").to_proto().tensor


# For each kind: its field in AttrValue and in ListValue, how to read an item, and how to write one.
_KINDS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "string": ("s", _read_string, lambda value: value.encode() if isinstance(value, str) else value),
    "int": ("i", int, operator.index),
    "float": ("f", float, _write_float),
    "bool": ("b", bool, _write_bool),
    "type": ("type", DType, lambda value: int(DType.of(value))),
    "shape": ("shape", shape_from_proto, lambda dims: shape_to_proto(None if dims is None else Shape(dims))),
    "tensor": ("tensor", lambda proto: Tensor.parse(proto.SerializeToString()), _write_tensor),
    "func": ("func", _read_func, _write_func),
    "placeholder": ("placeholder", AttrPlaceholder, lambda value: value.name),
}
_KIND_OF_FIELD = {name: kind for kind, (name, _, _) in _KINDS.items()}
_KIND_OF_CLASS: list[tuple[Any, str]] = [
    (DType, "type"),
    (bool, "bool"),
    (str | bytes, "string"),
    (numbers.Integral, "int"),
    (numbers.Real, "float"),
    (Shape | None, "shape"),
    (FuncRef, "func"),
    (AttrPlaceholder, "placeholder"),
    (Tensor, "tensor"),
]


def _read(proto: Any) -> tuple[str, Any]:
    which = proto.WhichOneof("value")
    if which is None:
        return "", ()
    if which != "list":
        kind = _KIND_OF_FIELD[which]
        return kind, _KINDS[kind][1](getattr(proto, which))
    lists = [(_KIND_OF_FIELD[descriptor.name], items) for descriptor, items in proto.list.ListFields()]
    values = tuple(_KINDS[kind][1](item) for kind, items in lists for item in items)
    if len(lists) > 1:
        return "", values
    return (f"list({lists[0][0]})" if lists else "list"), values


def _write(value: Any, kind: str) -> Any:
    if kind == "list":
        return AttrValue(list={})
    if not kind.startswith("list("):
        if value is None and kind != "shape":
            raise TypeError
        name, _, write = _KINDS[kind]
        return AttrValue(**{name: write(value)})
    if isinstance(value, str | bytes) or kind[5:-1] not in _KINDS:
        raise TypeError
    name, _, write = _KINDS[kind[5:-1]]
    return AttrValue(list={name: [write(item) for item in value]})


def _kind_of(value: Any) -> str:
    for classes, kind in _KIND_OF_CLASS:
        if isinstance(value, classes):
            return kind
    if isinstance(value, list | tuple):
        kinds = {_kind_of(item) for item in value}
        if kinds == {"int", "float"}:
            kinds = {"float"}
        if len(kinds) <= 1:
            return f"list({kinds.pop()})" if kinds else "list"
    elif isinstance(value, type) or hasattr(value, "as_datatype_enum") or hasattr(value, "isbuiltin"):
        return "type"  # numpy's scalar classes, a tf.DType, or a numpy dtype
    elif hasattr(value, "__array__"):
        return "tensor"
    raise EditError(f"{value!r} cannot be an attribute")
