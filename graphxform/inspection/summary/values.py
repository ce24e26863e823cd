"""Names, types and attributes, as plain data and as short text."""

import math
from dataclasses import dataclass
from typing import Any

from graphxform.analysis.composites import composite_parts
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.value_flow import ValueFlow
from graphxform.dialect.attributes import Attr, AttrPlaceholder, FuncRef
from graphxform.dialect.dtypes import INDEX_DTYPES, DType
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import Dim, Shape, TensorType, element_count, is_given_name, show_shape, show_type
from graphxform.errors import TensorError
from graphxform.ir.boundary import Dangling
from graphxform.ir.value import Value

_FEW_ELEMENTS = 8
_FEW_BYTES = 1024


@dataclass(frozen=True)
class Typed:
    """A tensor by name. An unknown dtype, rank or dimension is None."""

    name: str
    dtype: str | None
    shape: list[Dim] | None

    def _type(self) -> str:
        return f"{self.dtype or '?'}{'[*]' if self.shape is None else show_shape(self.shape)}"


def type_fields(type: TensorType) -> tuple[str | None, list[Dim] | None]:
    """The `dtype` and `shape` of a `Typed`."""
    return str(type.dtype) if type.dtype else None, _dims(type.shape)


def value_name(value: Value) -> str:
    """A tensor's name within its graph, without `:0` unless that would be ambiguous."""
    name = value.node.name
    if isinstance(value.node, Dangling):
        return name
    if value._label:
        return f"{name}:{value._label}"
    return value.name if value.port or ":" in name else name


def parts_among(inputs: dict[str, Value]) -> dict[str, str]:
    """For the inputs that belong to a ragged or sparse tensor: what each is of which."""
    if not any(value.dtype in INDEX_DTYPES for value in inputs.values()):
        return {}
    flow = ValueFlow(CallGraph(next(iter(inputs.values())).node.graph.module).sites)
    return {name: str(part) for name, part in composite_parts(inputs, flow).items()}


def plain(item: Any) -> Any:
    """An attribute, or a part of one, as strict JSON can hold it."""
    if isinstance(item, Attr):
        return plain(item.value)
    if isinstance(item, Tensor):
        return {"dtype": str(item.dtype), "shape": _dims(item.shape), "elements": plain(_few_elements(item))}
    if isinstance(item, FuncRef):
        return {"function": item.name, "attrs": {name: plain(attr) for name, attr in item.attrs.items()}}
    if isinstance(item, list | tuple):
        return [plain(inner) for inner in item]
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, DType | AttrPlaceholder | complex) or (isinstance(item, float) and not math.isfinite(item)):
        return as_words(item)
    return item


def as_words(item: Any) -> str:
    """An attribute, or a part of one, as text. Only a tiny tensor is decoded."""
    if isinstance(item, Attr):
        if item.kind in ("float", "list(float)"):
            import numpy as np

            floats = ", ".join(str(np.float32(number)) for number in item.items("float"))  # 0.1, not 0.100000001
            return floats if item.kind == "float" else f"[{floats}]"
        return as_words(item.value) if item.kind or item.value else "(no value)"
    if isinstance(item, Tensor):
        elements, type = _few_elements(item), show_type(TensorType(item.dtype, item.shape))
        return type if elements is None else f"{type} {as_words(elements[0] if item.shape == () else elements)}"
    if isinstance(item, FuncRef):
        bound = ", ".join(f"{name}={as_words(attr)}" for name, attr in item.attrs.items())
        return f"@{item.name}({bound})" if bound else f"@{item.name}"
    if item is None or isinstance(item, Shape):
        return "[*]" if item is None else show_shape(item)
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(as_words, item))}]"
    if isinstance(item, AttrPlaceholder):
        return f"${item.name}"
    if isinstance(item, str | bytes):
        return repr(item).removeprefix("b")
    return str(item).lower() if isinstance(item, bool) else str(item)


def _dims(shape: Shape | None) -> list[Dim] | None:
    return None if shape is None else [dim if isinstance(dim, int) or is_given_name(dim) else None for dim in shape]


def _few_elements(tensor: Tensor) -> list[Any] | None:
    count = element_count(tensor.shape)
    if count is None or count > _FEW_ELEMENTS or tensor.stored_bytes > _FEW_BYTES or tensor.dtype.is_handle:
        return None
    try:
        array = tensor.numpy().ravel()
    except TensorError:
        return None
    return [float(str(number)) for number in array] if array.dtype.kind == "f" else list(array.tolist())
