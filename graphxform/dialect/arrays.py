"""Between TensorProto's encodings and numpy arrays. Imported only when a tensor's elements are needed."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from graphxform import wire
from graphxform.dialect.dtypes import DType
from graphxform.dialect.tensors import CONTENT_TAG, write_type
from graphxform.dialect.types import Shape, TensorType, element_count, shape_to_proto, show_shape
from graphxform.errors import DamagedTensorError, EditError, TensorError

_MAX_RANK = 32 if np.__version__.startswith("1.") else 64  # numpy's

# Where a tensor without `tensor_content` lists its values, and what one entry of that list holds.
_LISTS = {
    DType.float32: ("float_val", "f4"),
    DType.float64: ("double_val", "f8"),
    DType.complex64: ("scomplex_val", "f4"),
    DType.complex128: ("dcomplex_val", "f8"),
    DType.float16: ("half_val", "u2"),
    DType.bfloat16: ("half_val", "u2"),
    DType.bool_: ("bool_val", "?"),
    DType.int64: ("int64_val", "i8"),
    DType.uint32: ("uint32_val", "u4"),
    DType.uint64: ("uint64_val", "u8"),
}


@cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The numpy dtype that holds the elements of a tensor."""
    plain = dtype.base.storage
    if plain == DType.string:
        return np.dtype(object)
    if plain.name in np.sctypeDict:
        return np.dtype(plain.name)
    import ml_dtypes

    if not hasattr(ml_dtypes, plain.name):
        raise TensorError(f"numpy cannot hold a tensor of {dtype}")
    small: type[np.generic] = getattr(ml_dtypes, plain.name)
    return np.dtype(small)


def limits_of(dtype: DType) -> Any:
    """The `finfo` or the `iinfo` of a dtype."""
    element = numpy_dtype(dtype)
    if element.type.__module__ == "numpy":
        return np.finfo(element) if element.kind == "f" else np.iinfo(element)
    import ml_dtypes  # which takes longer to import than most conversions take

    return (ml_dtypes.finfo if "float" in dtype.name else ml_dtypes.iinfo)(element)


def decode(dtype: DType, shape: Shape | None, data: wire.Buffer = b"", content: wire.Buffer = b"") -> NDArray[Any]:
    """The elements of a serialized TensorProto, or those in its `tensor_content`, as a read-only array."""
    count, dims = element_count(shape), cast("tuple[int, ...]", shape)
    if count is None:
        raise TensorError("the tensor's shape is not fully known")
    if len(dims) > _MAX_RANK:
        raise TensorError(f"numpy cannot hold a tensor of rank {len(dims)}")
    try:
        for tag, _, body, end in wire.fields(data):
            if tag == CONTENT_TAG:
                content = data[body:end]
        if count and content:
            array = _from_content(dtype, count, content).reshape(dims)
        else:
            array = _fill(_from_list(dtype, TensorProto.FromString(bytes(data)))[:count], dims)
    except (DecodeError, ValueError) as error:
        raise DamagedTensorError(f"the tensor is damaged: {error}") from None
    array.flags.writeable = False
    return array


def _from_content(dtype: DType, count: int, content: wire.Buffer) -> NDArray[Any]:
    if dtype == DType.string:
        return _split_strings(count, content)
    element = numpy_dtype(dtype)
    if len(content) != count * element.itemsize:
        raise ValueError(f"it has {len(content)} bytes for {count} elements of {dtype}")
    return np.frombuffer(content, element)


def _split_strings(count: int, content: wire.Buffer) -> NDArray[Any]:
    sizes, position = [], 0
    for _ in range(count):
        size, position = wire.read_varint(content, position)
        sizes.append(size)
    if position + sum(sizes) != len(content):
        raise ValueError("its strings do not have the lengths that it states")
    strings = np.empty(count, object)
    for index, size in enumerate(sizes):
        strings[index] = bytes(content[position : position + size])
        position += size
    return strings


def _from_list(dtype: DType, proto: Any) -> NDArray[Any]:
    element = numpy_dtype(dtype)
    if dtype == DType.string:
        return np.array(list(proto.string_val), object)
    if dtype in _LISTS:
        field, entry = _LISTS[dtype]
        return np.array(list(getattr(proto, field)), "i4" if field == "half_val" else entry).astype(entry).view(element)
    if dtype.name.startswith("float"):
        return np.frombuffer(proto.float8_val, element)
    return np.array(list(proto.int_val), np.int32).astype(element)


def _fill(values: NDArray[Any], dims: Sequence[int]) -> NDArray[Any]:
    """A short list repeats its last value, and an empty one stands for zeros."""
    count = math.prod(dims)
    if len(values) == count:
        return values.reshape(dims)
    if not len(values):
        values = np.array([b""], object) if values.dtype == object else np.zeros(1, values.dtype)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), dims)  # takes no memory, however large
    if count * values.itemsize > wire.MAX_MESSAGE_BYTES:
        raise TensorError(f"the tensor lists {len(values)} values, and would take more than 2 GiB in full")
    return np.concatenate([values, np.broadcast_to(values[-1:], count - len(values))]).reshape(dims)


def encode(value: object, dtype: DType | None) -> bytes:
    """A value as a serialized TensorProto."""
    try:
        dtype = _natural_dtype(value) if dtype is None else dtype
        array = _convert(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise EditError(f"cannot make a tensor: {error}") from None
    body: list[wire.Buffer] = []
    if dtype == DType.string:
        strings = [item.encode() if isinstance(item, str) else item for item in array.flat]
        body = [TensorProto(string_val=strings).SerializeToString()]
    elif array.size:  # framed here, because protobuf would copy the elements twice more
        body = wire.nest(CONTENT_TAG, [content_of(array)])
    return b"".join([write_type(dtype, array.shape), *body])


def content_of(array: NDArray[Any]) -> memoryview:
    """The bytes of an array of numbers in row-major order. They are copied only if they lie otherwise."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def encode_broadcast(array: NDArray[Any], type: TensorType) -> bytes:
    """A serialized TensorProto of an array broadcast to a static type. A single value is stored once."""
    dims = [dim for dim in type.shape or () if isinstance(dim, int)]
    try:
        if not type.is_static:
            raise ValueError
        expanded = np.broadcast_to(array, dims)
    except ValueError:
        raise EditError(f"a value of shape {show_shape(array.shape)} cannot be a {type}") from None
    if array.size != 1 or not expanded.size:
        return encode(expanded, type.dtype)
    proto = TensorProto(dtype=type.dtype, tensor_shape=shape_to_proto(type.shape))
    _to_list(array.reshape(1), type.dtype, proto)
    return bytes(proto.SerializeToString())


def _to_list(values: NDArray[Any], dtype: DType, proto: Any) -> None:
    if dtype == DType.string:
        proto.string_val.extend(values)
    elif dtype in _LISTS:
        field, entry = _LISTS[dtype]
        getattr(proto, field).extend(values.view(entry).tolist())
    elif dtype.name.startswith("float"):
        proto.float8_val = values.tobytes()
    else:
        proto.int_val.extend(values.astype(np.int32).tolist())


def _natural_dtype(value: object) -> DType:
    array = np.asarray(value)
    dtype = DType.of(array.dtype)
    if hasattr(value, "dtype"):
        return dtype
    if dtype == DType.int64 and np.array_equal(array, array.astype(np.int32)):
        return DType.int32
    return DType.float32 if dtype == DType.float64 else dtype


def _convert(value: object, dtype: DType) -> NDArray[Any]:
    if dtype == DType.string:
        strings = np.asarray(value, object)
        if not all(isinstance(item, str | bytes) for item in strings.flat):
            raise TypeError("a string tensor holds only str and bytes")
        return strings
    given = np.asarray(value)
    if given.dtype.kind == "f" and given.dtype == numpy_dtype(dtype):
        return given
    if given.dtype.names:
        given = given[given.dtype.names[0]]
    if given.dtype.kind in "OSU" or (given.dtype.kind == "c" and not dtype.name.startswith("complex")):
        raise TypeError(f"the values are not {dtype} numbers")
    with np.errstate(invalid="ignore"):
        array = given.astype(numpy_dtype(dtype), copy=False)
    if "int" in dtype.name and array is not given and not np.array_equal(array.astype(given.dtype), given):
        raise ValueError(f"the values do not fit in {dtype}")
    if dtype.storage.name.startswith("uint") and array is not given and (given < 0).any():
        raise ValueError(f"the values do not fit in {dtype}")
    return array
