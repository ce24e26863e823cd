"""Op signatures: what an OpDef declares, and the dtypes that follow from one node's attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType
from graphxform.dialect.types import TensorType, unranked
from graphxform.errors import EditError

MAX_LIST_LENGTH = 1 << 20  # of one op's inputs or outputs: a node claims it in a few bytes


class ArgSpec(NamedTuple):
    """One input or output of an op, which may stand for a list of tensors."""

    name: str
    dtype: DType
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @classmethod
    def from_proto(cls, arg: Any) -> ArgSpec:
        """Read an ArgDef."""
        return cls(arg.name, DType(arg.type), arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref)

    @property
    def length_attr(self) -> str:
        """The attribute that says how many tensors this is, if it is a list."""
        return self.number_attr or self.type_list_attr

    def length(self, attr: Attr | None) -> int:
        """How many tensors this list claims to be, given its `length_attr`; 0 if that does not tell."""
        if attr is None or not self.number_attr:
            return len(attr.items("type")) if attr else 0
        return max(attr.value, 0) if attr.kind == "int" else 0

    def dtypes(self, attrs: Mapping[str, Attr]) -> tuple[DType, ...] | None:
        """A dtype for each tensor, opaque where `attrs` does not tell. None if even their number is unknown."""
        dtypes: tuple[DType, ...] = (self.dtype,)
        if self.type_list_attr:
            listed = attrs.get(self.type_list_attr)
            if listed is None or self.number_attr or not listed.is_a("list(type)"):
                return None
            dtypes = listed.value
        elif self.type_attr:
            named = attrs.get(self.type_attr)
            dtypes = (named.value if named and named.kind == "type" else DType.opaque,)
        if self.number_attr:
            number = attrs.get(self.number_attr)
            if number is None or number.kind != "int" or not 0 <= number.value <= MAX_LIST_LENGTH:
                return None
            dtypes *= number.value
        return tuple(dtype.ref for dtype in dtypes) if self.is_ref else dtypes


class AttrSpec(NamedTuple):
    """One attribute of an op. An empty `allowed` permits anything."""

    kind: str
    default: Attr | None
    allowed: tuple[Any, ...]
    minimum: int  # of an int, or of the length of a list; 0 for none

    @classmethod
    def from_proto(cls, attr: Any) -> AttrSpec:
        """Read an AttrDef."""
        default = Attr.from_proto(attr.default_value) if attr.HasField("default_value") else None
        allowed = Attr.from_proto(attr.allowed_values) if attr.HasField("allowed_values") else None
        choices = allowed.value if allowed and allowed.kind.startswith("list") else ()
        has_minimum = attr.has_minimum and attr.type.startswith(("int", "list"))
        return cls(attr.type, default, choices, attr.minimum if has_minimum else 0)


class Binding(NamedTuple):
    """A signature with its attributes filled in. A side is None if the length of a list is unknown."""

    inputs: tuple[DType, ...] | None
    outputs: tuple[TensorType, ...] | None
    labels: tuple[str, ...]  # how a function body names each output: "argument:index"
    ports: Mapping[str, int]  # the inverse of `labels`


class Signature:
    """The inputs, outputs and attributes of an op or a library function."""

    def __init__(self, op_def: Any, *, has_side_effects: bool | None = None, can_duplicate: bool | None = None) -> None:
        self.has_side_effects = has_side_effects  # these two only as a custom op's registration states them
        self.can_duplicate = can_duplicate
        self.name: str = op_def.name
        self.inputs = tuple(map(ArgSpec.from_proto, op_def.input_arg))
        self.outputs = tuple(map(ArgSpec.from_proto, op_def.output_arg))
        self.attrs: dict[str, AttrSpec] = {attr.name: AttrSpec.from_proto(attr) for attr in op_def.attr}
        self.is_stateful: bool = op_def.is_stateful
        self.retired_in: int | None = op_def.deprecation.version if op_def.HasField("deprecation") else None
        self.takes_refs = any(arg.is_ref for arg in self.inputs)
        self.required_attrs = frozenset(name for name, spec in self.attrs.items() if spec.default is None)
        self._lists = tuple(arg for arg in self.inputs + self.outputs if arg.length_attr)
        named = (name for arg in self.inputs + self.outputs for name in (arg.type_attr, arg.length_attr))
        is_single = len(self.outputs) == 1 and not self.outputs[0].length_attr
        self.sole_label = f"{self.outputs[0].name}:0" if is_single else ""  # which most ops have, whatever the binding
        self.type_attrs = tuple(dict.fromkeys(filter(None, named)))

    def __repr__(self) -> str:
        return f"Signature({self.name!r})"

    def bind(self, attrs: Mapping[str, Attr]) -> Binding:
        """The inputs and outputs of a node with these attributes."""
        return _bind(self, *map(attrs.get, self.type_attrs))

    def width(self, attrs: Mapping[str, Attr]) -> int:
        """About how many inputs and outputs `bind` would list, without the cost of listing them."""
        width = len(self.inputs) + len(self.outputs)
        for arg in self._lists:
            spec = self.attrs.get(arg.length_attr)
            width += arg.length(attrs.get(arg.length_attr) or (spec.default if spec else None))
        return width

    def infer(self, inputs: Sequence[DType], given: Mapping[str, Attr]) -> dict[str, Attr]:
        """The attributes, such as `T` and `N`, that the dtypes of the inputs imply and `given` lacks."""
        inferred = _infer(self, tuple(inputs), *(given.get(arg.length_attr) for arg in self._lists))
        return {name: attr for name, attr in inferred.items() if name not in given}

    def _implied(self, inputs: Sequence[DType], given: Mapping[str, Attr]) -> dict[str, Attr]:
        inferred: dict[str, Attr] = {}
        position = 0
        for arg, length in zip(self.inputs, self._lengths(len(inputs), given), strict=True):
            dtypes = [dtype.base for dtype in inputs[position : position + length]]
            position += length
            if arg.number_attr:
                inferred[arg.number_attr] = Attr.of(length)
            if arg.type_list_attr and all(dtypes):
                inferred.setdefault(arg.type_list_attr, Attr.of(dtypes))
            if arg.type_attr and any(dtypes):
                inferred.setdefault(arg.type_attr, Attr.of(next(filter(None, dtypes))))
        return inferred

    def _lengths(self, total: int, given: Mapping[str, Attr]) -> list[int]:
        known = [arg.dtypes(given) for arg in self.inputs]
        free = [arg.length_attr for arg, dtypes in zip(self.inputs, known, strict=True) if dtypes is None]
        if len(set(free)) > 1:
            raise EditError(f"{self.name} takes several lists of inputs: give {' and '.join(sorted(set(free)))}")
        fixed = sum(len(dtypes) for dtypes in known if dtypes is not None)
        share = max(total - fixed, 0) // max(len(free), 1)
        if fixed + share * len(free) != total:
            names = ", ".join(f"{arg.name}..." if arg.length_attr else arg.name for arg in self.inputs)
            raise EditError(f"{self.name} takes the inputs ({names}), but got {total}")
        return [share if dtypes is None else len(dtypes) for dtypes in known]


@lru_cache(maxsize=1024)
def _infer(signature: Signature, inputs: tuple[DType, ...], *lengths: Attr | None) -> dict[str, Attr]:
    given = {arg.length_attr: attr for arg, attr in zip(signature._lists, lengths, strict=True) if attr}
    return signature._implied(inputs, given)


@lru_cache(maxsize=4096)
def _bind(signature: Signature, *values: Attr | None) -> Binding:
    attrs = {name: spec.default for name, spec in signature.attrs.items() if spec.default}
    attrs |= {name: value for name, value in zip(signature.type_attrs, values, strict=True) if value}
    inputs, outputs = _expand(signature.inputs, attrs), _expand(signature.outputs, attrs)
    labels = tuple(f"{arg.name}:{index}" for arg, index, _ in outputs or ())
    return Binding(
        None if inputs is None else tuple(dtype for _, _, dtype in inputs),
        None if outputs is None else tuple(unranked(dtype) for _, _, dtype in outputs),
        labels,
        {label: port for port, label in enumerate(labels)},
    )


def _expand(args: Sequence[ArgSpec], attrs: Mapping[str, Attr]) -> list[tuple[ArgSpec, int, DType]] | None:
    tensors: list[tuple[ArgSpec, int, DType]] = []
    for arg in args:
        dtypes = arg.dtypes(attrs)
        if dtypes is None:
            return None
        tensors += [(arg, index, dtype) for index, dtype in enumerate(dtypes)]
    return tensors
