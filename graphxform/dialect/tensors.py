"""Constant tensors, kept in the bytes that they were read from."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from tensorboard.compat.proto.tensor_pb2 import TensorProto

from graphxform import wire
from graphxform.dialect.dtypes import DType, dtype_numbered
from graphxform.dialect.plugins import load_plugins
from graphxform.dialect.types import Dim, Shape, TensorType, element_count, shape_from_proto, shape_to_proto
from graphxform.errors import TensorError
from graphxform.mapping import mapping_of, streamed

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DTYPE_TAG = 1 << 3
_SHAPE_TAG = wire.tag(2)
CONTENT_TAG = wire.tag(4)
_HEAD = re.compile(rb"\x08[\0-\x7f]\x12([\0-\x7f])")  # a dtype, and the length of a shape
_LISTED = frozenset(DType)
_SHARED_BYTES = 128  # tensors up to this size are axes and sizes, which recur
_ALIGNED_BYTES = 1 << 14  # up to this size, a copy costs less than arithmetic on unaligned elements
_MAX_EXPANDED = 1 << 22  # elements that a few stored values may stand for
_CHECKED_BYTES = 4096  # protobuf reads a tensor up to this size whole, and so finds any damage at once


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A TensorProto whose elements are not decoded until `numpy` is called."""

    type: TensorType
    chunks: tuple[wire.Buffer, ...]
    _content: wire.Buffer | None = None  # the elements within the chunks, if they lie there as `tensor_content`
    _small: NDArray[Any] | None = None  # the elements, once they are decoded, if there are few

    @classmethod
    def parse(cls, data: wire.Buffer) -> Tensor:
        """Read the dtype and shape of a serialized TensorProto, and keep a view of the rest."""
        if (start := _HEAD.match(data)) and (end := start.end() + start[1][0]) < len(data):
            tag, body, stop = wire.field_at(data, end)
            if tag == CONTENT_TAG and body < stop == len(data):  # as TensorFlow writes weights
                return cls(_read_type(bytes(data[:end])), (data,), memoryview(data)[body:])
        head = data
        if len(data) > _CHECKED_BYTES:
            wanted = (_DTYPE_TAG, _SHAPE_TAG)
            head = b"".join(data[start:end] for tag, start, _, end in wire.fields(data) if tag in wanted)
        return cls(_read_type(bytes(head)), (data,))

    @classmethod
    def of(cls, value: object, dtype: object = None) -> Tensor:
        """Encode an array, a number, a string or nested lists of them.

        Without a `dtype`, an array keeps its own, and Python numbers become float32 or int32.
        """
        if isinstance(value, Tensor):
            if dtype is None or DType.of(dtype) == value.dtype:
                return value
            value = value.numpy()
        from graphxform.dialect import arrays

        return cls.parse(arrays.encode(value, None if dtype is None else DType.of(dtype)))

    @classmethod
    def viewing(cls, dtype: DType, dims: Sequence[Dim], content: wire.Buffer) -> Tensor:
        """A tensor whose elements stay where they are: in row-major order, as `tensor_content` holds them."""
        head = write_type(dtype, tuple(dims))
        return cls(_read_type(head), (head + wire.header(CONTENT_TAG, len(content)), content), content)

    @classmethod
    def adopting(cls, array: NDArray[Any], dtype: DType) -> Tensor:
        """As `of`, without a copy, for an array that nothing will change any more."""
        from graphxform.dialect import arrays

        if array.dtype != arrays.numpy_dtype(dtype) or array.dtype.hasobject or not array.size:
            return cls.of(array, dtype)
        return cls.viewing(dtype, array.shape, arrays.content_of(array))

    @classmethod
    def of_type(cls, value: object, type: TensorType) -> Tensor:
        """Encode a value as a tensor of this type, broadcasting it if the shape is static."""
        from graphxform.dialect import arrays

        tensor = cls.of(value, type.dtype)
        if type.merge(tensor.type):
            return tensor
        return cls.parse(arrays.encode_broadcast(tensor.numpy(), type))

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.parse, (b"".join(streamed(self.chunks)),)

    @property
    def dtype(self) -> DType:
        """Short for `type.dtype`."""
        return self.type.dtype

    @property
    def shape(self) -> Shape | None:
        """Short for `type.shape`."""
        return self.type.shape

    @property
    def stored_bytes(self) -> int:
        """The room that it takes in a file. A few stored values may stand for many elements."""
        return sum(map(len, self.chunks))

    def numpy(self) -> NDArray[Any]:
        """The elements, read-only. Quantized ones come as plain integers, and strings as bytes."""
        if self._small is not None:
            return self._small.view()
        from graphxform.dialect import arrays

        if self.dtype.is_handle or self.dtype not in _LISTED:
            load_plugins()
            for decoder in reversed(_decoders):
                if (array := decoder(self)) is not None:
                    return array
        for chunk in self.chunks:
            mapping_of(chunk)
        if (content := self._content) and len(content) > _SHARED_BYTES:
            return arrays.decode(
                self.dtype, self.shape, content=bytes(content) if len(content) <= _ALIGNED_BYTES else content
            )
        data = self.chunks[0] if len(self.chunks) == 1 else b"".join(self.chunks)
        if len(data) <= _SHARED_BYTES and (element_count(self.shape) or 0) <= _SHARED_BYTES:
            object.__setattr__(self, "_small", small := arrays.decode(self.dtype, self.shape, bytes(data)))
            return small.view()
        return arrays.decode(self.dtype, self.shape, data)

    def to_proto(self) -> Any:
        """This tensor as a TensorProto."""
        return TensorProto.FromString(b"".join(self.chunks))

    def relabelled(self, dtype: DType) -> Tensor:
        """The same bytes under another dtype, which must be stored in the same way."""
        if self._content and len(self.chunks) > 1:
            return self.viewing(dtype, self.shape or (), self._content)
        chunks: list[wire.Buffer] = [TensorProto(dtype=dtype).SerializeToString()]
        for chunk in self.chunks:
            position = 0
            for tag, start, _, end in wire.fields(chunk):
                if tag == _DTYPE_TAG:
                    chunks.append(chunk[position:start])
                    position = end
            chunks.append(chunk[position:])
        return Tensor(TensorType(dtype, self.shape), tuple(filter(len, chunks)))


@lru_cache(maxsize=1024)
def _read_type(data: bytes) -> TensorType:
    proto = TensorProto.FromString(data)
    return TensorType(dtype_numbered(proto.dtype), shape_from_proto(proto.tensor_shape))


@lru_cache(maxsize=1024)
def write_type(dtype: DType, dims: tuple[Dim, ...]) -> bytes:
    """A serialized TensorProto that lacks only its elements."""
    return bytes(TensorProto(dtype=dtype, tensor_shape=shape_to_proto(Shape(dims))).SerializeToString())


Decoder = Callable[[Tensor], "NDArray[Any] | None"]

_decoders: list[Decoder] = []


def register_decoder(decoder: Decoder) -> Decoder:
    """Decorate a function that decodes opaque tensors, such as variants, or returns None for those it does not know."""
    _decoders.append(decoder)
    return decoder


def elements_of(tensor: Tensor) -> NDArray[Any] | None:
    """The elements, or None if they are opaque, malformed, or far more than the file holds."""
    if tensor.dtype.is_handle or (element_count(tensor.shape) or 0) > max(_MAX_EXPANDED, tensor.stored_bytes):
        return None
    try:
        return tensor.numpy()
    except TensorError:
        return None
