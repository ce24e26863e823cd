"""Tensors as MLIR's elements attributes. Imported only when one is printed, because it needs numpy."""

import math
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from graphxform.dialect.dtypes import DType
from graphxform.dialect.mlir.literals import PROTO_PREFIX, decimal, quote
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import mlir_element
from graphxform.errors import TensorError

_ELIDED = "dense_resource<__elided__>"
_SHOWN_ELEMENTS, _SHOWN_BYTES = 16, 512  # what `elide` leaves
_LISTED_ELEMENTS = 100  # more are printed in hexadecimal, as MLIR does
# MLIR's versions differ on how hexadecimal packs what is smaller than a byte.
_ALWAYS_LISTED = {DType.string, DType.bool_, DType.int2, DType.uint2, DType.int4, DType.uint4, DType.float4_e2m1fn}


def format_tensor(tensor: Tensor, *, elide: bool) -> str:
    """A tensor with its type, in text whose size is in proportion to that of its encoding."""
    type = tensor.type
    count = math.prod(dim for dim in tensor.shape or () if isinstance(dim, int))
    size = tensor.stored_bytes
    array = _decode(tensor, count, size)
    if array is not None and not count:
        text = "dense<>"
    elif array is not None and _is_splat(array):
        text = f"dense<{_element(array[(0,) * array.ndim + (None,)], tensor.dtype)}>"
        text = _ELIDED if elide and len(text) > _SHOWN_BYTES else text
    elif elide and (count > _SHOWN_ELEMENTS or size > _SHOWN_BYTES):
        text = _ELIDED
    elif array is None:
        text = _as_proto(tensor)
    elif count > _LISTED_ELEMENTS and tensor.dtype not in _ALWAYS_LISTED:
        text = f'dense<"0x{array.tobytes().hex().upper()}">'
    else:
        text = f"dense<{_nested(array, tensor.dtype)}>"
    return f"{text} : {type}"


def _decode(tensor: Tensor, count: int, size: int) -> NDArray[Any] | None:
    """The elements, unless `dense` cannot hold them, or they are a few values of which the last repeats at length."""
    if tensor.dtype != DType.string and mlir_element(tensor.dtype).startswith("!"):
        return None
    try:
        if count > max(size, _LISTED_ELEMENTS) and _listed_count(tensor) > 1:
            return None
        return tensor.numpy()
    except (TensorError, DecodeError):
        return None


def _listed_count(tensor: Tensor) -> int:
    fields = _proto(tensor).ListFields()
    return sum(len(values) // (2 if "complex" in f.name else 1) for f, values in fields if f.name.endswith("_val"))


def _proto(tensor: Tensor) -> Any:
    return TensorProto.FromString(b"".join(tensor.chunks))


def _as_proto(tensor: Tensor) -> str:
    """TensorFlow's form for any tensor: the TensorProto as text, behind a prefix, in hexadecimal."""
    try:
        text = text_format.MessageToString(_proto(tensor), as_one_line=True)
    except DecodeError:
        return _ELIDED
    return f'#tf_type<tensor_proto : "0x{(PROTO_PREFIX + text).encode().hex().upper()}">'


def _is_splat(array: NDArray[Any]) -> bool:
    if not any(array.strides):
        return True
    if array.dtype == object:
        return len(set(array.flat)) == 1
    data = array.tobytes()  # bits, since 0.0 equals -0.0 and a NaN equals nothing
    return data == data[: array.itemsize] * array.size


def _nested(array: NDArray[Any], dtype: DType) -> str:
    flat = array.reshape(-1)
    items = [_element(flat[index : index + 1], dtype) for index in range(flat.size)]
    for length in reversed(array.shape):
        items = [f"[{', '.join(items[start : start + length])}]" for start in range(0, len(items), length)]
    return items[0]


def _element(one: NDArray[Any], dtype: DType) -> str:
    """The literal for the only element of a vector."""
    if dtype == DType.string:
        return quote(one[0])
    if dtype == DType.bool_:
        return "true" if one[0] else "false"
    if one.dtype.kind == "c":
        return f"({_float(one.real)},{_float(one.imag)})"
    return _float(one) if "float" in dtype.name else str(int(one[0]))


def _float(one: NDArray[Any]) -> str:
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        value = float(one[0])
    if math.isfinite(value):
        return decimal(value, double=one.itemsize == 8)
    return f"0x{one.tobytes()[::-1].hex().upper()}"
