"""The `attrs` of a node, an argument or a function, as Python and numpy values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from graphxform.dialect.attributes import Attr, FuncRef
from graphxform.dialect.dtypes import DType
from graphxform.dialect.signatures import Signature
from graphxform.dialect.tensors import Tensor
from graphxform.errors import EditError, NotFoundError, suggestion

# TensorFlow gives these a meaning on any op, and so no signature lists them.
_COMMON_KINDS = {"_class": "list(string)", "_input_shapes": "list(shape)", "_output_shapes": "list(shape)"}


class Attributed:
    """Whatever has attributes.

    A derived attribute is one that consolidation dropped because types imply it. It is absent from
    `attrs`, and is written out again from the types: see `graphxform.ir.derived`.

    Owners with equal attributes often share one `_attrs`, so an edit replaces it and never changes it.
    """

    __slots__ = ("_attrs", "_derived")

    def __init__(self, attrs: Mapping[str, Attr]) -> None:
        self._attrs = attrs
        self._derived: frozenset[str] = NOTHING_DERIVED

    @property
    def attrs(self) -> Attrs:
        """The attributes, as a mutable mapping."""
        return Attrs(self)

    def _attr_signature(self) -> Signature | None:
        return None

    def _replace_attrs(self, attrs: Mapping[str, Attr]) -> None:
        self._attrs = attrs

    def _rename_callees(self, names: Mapping[str, str]) -> None:
        def retarget(item: object) -> object:
            return replace(item, name=names[item.name]) if isinstance(item, FuncRef) and item.name in names else item

        self._attrs = {key: attr.map(retarget) for key, attr in self._attrs.items()}

    def _mark_derived(self, name: str) -> None:
        self._derived = _with(self._derived, name)


NOTHING_DERIVED: frozenset[str] = frozenset()


@lru_cache(maxsize=256)
def _with(names: frozenset[str], name: str) -> frozenset[str]:
    return names | {name}  # cached, so that nodes share the few sets that there are


class Attrs(MutableMapping[str, Any]):
    """Attributes by name.

    Iterating and `in` see only those that are set. Reading one that is not set gives the op's default.
    """

    __slots__ = ("_owner",)

    def __init__(self, owner: Attributed) -> None:
        self._owner = owner

    @property
    def raw(self) -> Mapping[str, Attr]:
        """The attributes that are set, undecoded. They can be assigned to any other `attrs` at no cost."""
        return MappingProxyType(self._owner._attrs)

    def __getitem__(self, name: str) -> Any:
        if name in self._owner._derived:
            raise NotFoundError(f"{self._owner!r} has no attribute {name!r}: it was consolidated into the types")
        attr = self._owner._attrs.get(name)
        if attr is None and (signature := self._owner._attr_signature()) and name in signature.attrs:
            attr = signature.attrs[name].default
        if attr is None:
            raise NotFoundError(f"{self._owner!r} has no attribute {name!r}{suggestion(name, self)}")
        return attr.to_python()

    def get(self, name: str, default: Any = None) -> Any:
        """The attribute, or else the op's default for it, or else `default`."""
        signature = self._owner._attr_signature()
        has_default = signature and name in signature.attrs and signature.attrs[name].default
        return self[name] if name in self or (has_default and name not in self._owner._derived) else default

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Set several attributes in one edit."""
        owner = self._owner
        given = dict(*(arg.raw if isinstance(arg, Attrs) else arg for arg in args), **kwargs)
        try:
            changes = encode_attrs(given, owner._attr_signature(), owner._attrs)
        except EditError as error:
            raise EditError(f"{owner!r}: {error}") from None
        derived, owner._derived = owner._derived, owner._derived.difference(changes) or NOTHING_DERIVED
        try:
            owner._replace_attrs({**owner._attrs, **changes})
        except EditError:
            owner._derived = derived
            raise

    def __delitem__(self, name: str) -> None:
        owner = self._owner
        if name in owner._derived:
            owner._derived -= {name}
        elif name in owner._attrs:
            owner._replace_attrs({key: attr for key, attr in owner._attrs.items() if key != name})
        else:
            raise NotFoundError(f"{owner!r} has no attribute {name!r}{suggestion(name, self)}")

    def pop(self, name: str, *default: Any) -> Any:
        """Remove an attribute and return it. One that consolidation dropped will not be written back."""
        if name not in self and name not in self._owner._derived and default:
            return default[0]
        value = self[name] if name in self else next(iter(default), None)
        del self[name]
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._owner._attrs

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._owner._attrs))

    def __len__(self) -> int:
        return len(self._owner._attrs)

    def __repr__(self) -> str:
        return repr({name: attr.value for name, attr in self._owner._attrs.items()})


def encode_attrs(
    values: Mapping[str, Any], signature: Signature | None, current: Mapping[str, Attr]
) -> dict[str, Attr]:
    """Encode each value as the kind that the signature asks for, or else as the kind that it is."""
    if isinstance(values, Attrs):
        values = values.raw
    if signature and signature.name == "Const" and "value" in values:
        values = _with_const_dtype(values, current)
    encoded = {}
    for name, value in values.items():
        spec = signature.attrs.get(name) if signature else None
        try:
            encoded[name] = Attr.of(value, spec.kind if spec else _COMMON_KINDS.get(name, ""))
        except EditError as error:
            raise EditError(f"attribute {name!r}: {error}") from None
    return encoded


def _with_const_dtype(values: Mapping[str, Any], current: Mapping[str, Attr]) -> Mapping[str, Any]:
    """Keep a Const's `dtype` and `value` in step.

    An array brings its own dtype, unless it is just the storage of the present one. Python values
    take the present one.
    """
    value = values["value"]
    if isinstance(value, Attr):
        if value.kind != "tensor":
            return values
        value = value.value
    dtype = Attr.of(values["dtype"], "type").value if "dtype" in values else None
    if dtype is None and "dtype" in current and not isinstance(value, Tensor):
        present = next(iter(current["dtype"].items("type")), None)
        if present and (not hasattr(value, "dtype") or DType.of(value.dtype) == present.storage):
            dtype = present
    tensor = Tensor.of(value, dtype)
    return {**values, "dtype": tensor.dtype, "value": tensor}
