"""From attribute values to MLIR's text."""

import math
import numbers
import struct
from collections.abc import Mapping
from types import EllipsisType
from typing import Any

from google.protobuf.message import Message
from tensorboard.compat.proto.full_type_pb2 import FullTypeId

from graphxform.dialect.attributes import Attr, AttrPlaceholder, FuncRef
from graphxform.dialect.dtypes import DType
from graphxform.dialect.mlir.literals import INT64, MAX_DEPTH, UNIT, decimal, dictionary, quote, symbol, to_float32
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import Shape, TensorType, mlir_element
from graphxform.errors import EditError


def format_attribute(value: Any, *, elide: bool = False) -> str:
    """An attribute value in MLIR's syntax. `elide` leaves out the elements of large tensors.

    As where an attribute has no signature, the value's own type decides its kind: a shape is a
    `Shape` or None, and any other tuple is a list.
    """
    return _format(value, elide, 0)


def _format(value: Any, elide: bool, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise EditError(f"the attribute is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Attr):
        value = value.value
    if isinstance(value, FuncRef):
        return f"#tf_type.func<{symbol(value.name)}, {_format(value.attrs, elide, depth)}>"
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        entries = {name: "" if item is UNIT else _format(item, elide, depth + 1) for name, item in value.items()}
        return dictionary(entries)
    if isinstance(value, list | tuple) and not isinstance(value, Shape):
        return f"[{', '.join([_format(item, elide, depth + 1) for item in value])}]"
    if isinstance(value, Tensor):
        from graphxform.dialect.mlir.elements import format_tensor

        return format_tensor(value, elide=elide)
    return _format_simple(value) or _format(Attr.of(value), elide, depth + 1)  # an array, or another library's dtype


def _format_simple(value: object) -> str | None:
    match value:
        case DType():
            return mlir_element(value)
        case TensorType():
            return str(value)
        case bool():
            return "true" if value else "false"
        case str() | bytes():
            return quote(value)
        case numbers.Integral():
            if int(value) not in INT64:
                raise EditError("an int attribute must fit in 64 bits")
            return f"{int(value)} : i64"
        case numbers.Real():
            single = to_float32(float(value))
            bits = f"0x{struct.pack('>f', single).hex().upper()}"
            return f"{decimal(single) if math.isfinite(single) else bits} : f32"
        case None:
            return "#tf_type.shape<*>"
        case Shape():
            return f"#tf_type.shape<{'x'.join(str(dim) if isinstance(dim, int) else '?' for dim in value)}>"
        case AttrPlaceholder():
            return f"#tf_type.placeholder<{quote(value.name)}>"
        case EllipsisType():
            return "unit"
        case Message() if value.DESCRIPTOR.name == "VersionDef":
            return f"#tf_type.version<{_version(value)}>"
        case Message() if value.DESCRIPTOR.name == "FullTypeDef":
            return f"#tf_type.full_type<{_full_type(value)}>"
    return None


def _version(version: Any) -> str:
    text = f"producer = {version.producer}, min_consumer = {version.min_consumer}"
    return f"{text}, bad_consumers = {list(version.bad_consumers)}" if version.bad_consumers else text


def _full_type(type: Any) -> str:
    if type.type_id not in FullTypeId.values():
        raise EditError(f"MLIR has no name for the full type {type.type_id}")
    text: str = FullTypeId.Name(type.type_id).removeprefix("TFT_").lower()
    if type.args:
        text += f"<{', '.join(map(_full_type, type.args))}>"
    if held := type.WhichOneof("attr"):
        text += f" {_format_simple(getattr(type, held))}"
    return text
