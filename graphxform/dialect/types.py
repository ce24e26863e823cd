"""Tensor types, and TensorFlow's rules for merging two of them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from graphxform.dialect.dtypes import DType

Dim = int | None


class Shape(tuple[Dim, ...]):
    """The dimensions of a ranked tensor, None for a dynamic one. An unranked shape is plain None."""

    __slots__ = ()

    def __new__(cls, dims: Iterable[Dim] = ()) -> Shape:
        return super().__new__(cls, [None if dim is None or dim < 0 else operator.index(dim) for dim in dims])


def shape_from_proto(proto: Any) -> Shape | None:
    """The shape in a TensorShapeProto."""
    return None if proto.unknown_rank else Shape(dim.size for dim in proto.dim)


def shape_to_proto(shape: Shape | None) -> Any:
    """A shape as a TensorShapeProto."""
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if dim is None else dim} for dim in shape])


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorType:
    """What is known of a tensor: its dtype, its shape and, for a resource or variant, its contents."""

    dtype: DType
    shape: Shape | None
    subtypes: tuple[TensorType, ...]

    def __init__(self, dtype: object, shape: Iterable[Dim] | None = None, subtypes: Iterable[TensorType] = ()) -> None:
        object.__setattr__(self, "dtype", dtype if isinstance(dtype, DType) else DType.of(dtype))
        object.__setattr__(self, "shape", shape if shape is None or isinstance(shape, Shape) else Shape(shape))
        object.__setattr__(self, "subtypes", tuple(subtypes))

    def __str__(self) -> str:
        dims = ["*"] if self.shape is None else ["?" if dim is None else str(dim) for dim in self.shape]
        contents = f"<{', '.join(map(str, self.subtypes))}>" if self.subtypes else ""
        return f"tensor<{'x'.join([*dims, _mlir_element(self.dtype)])}{contents}>"

    __repr__ = __str__

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if it is known."""
        return None if self.shape is None else len(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether the rank and every dimension are known."""
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    def with_dtype(self, dtype: object) -> TensorType:
        """This type with another dtype. Subtypes stay only on a handle."""
        new = DType.of(dtype)
        return TensorType(new, self.shape, self.subtypes if new.is_handle else ())

    def with_shape(self, shape: Iterable[Dim] | None) -> TensorType:
        """This type with another shape."""
        return TensorType(self.dtype, shape, self.subtypes)

    def merge(self, other: TensorType, *, ignore_ref: bool = False) -> TensorType | None:
        """All that the two types say together, or None if no tensor has both.

        These are TensorFlow's cast-compatibility rules. `ignore_ref` lets this type, but not
        `other`, be a ref to the common dtype. Variants always match, and keep this type's subtypes.
        """
        if self == other:
            return self
        dtype = self.dtype.base if ignore_ref and self.dtype != other.dtype else self.dtype
        if dtype != other.dtype:
            return None
        subtypes = _merge_subtypes(self, other) if dtype.base == DType.resource else self.subtypes
        if subtypes is None:
            return None
        if self.shape is None or other.shape is None:
            return TensorType(dtype, other.shape if self.shape is None else self.shape, subtypes)
        if len(self.shape) != len(other.shape):
            return None
        pairs = list(zip(self.shape, other.shape, strict=True))
        if any(a is not None and b is not None and a != b for a, b in pairs):
            return None
        return TensorType(dtype, [b if a is None else a for a, b in pairs], subtypes)


def _merge_subtypes(a: TensorType, b: TensorType) -> tuple[TensorType, ...] | None:
    if not a.subtypes or not b.subtypes:
        return a.subtypes or b.subtypes
    if len(a.subtypes) != len(b.subtypes):
        return None
    merged = tuple(filter(None, map(TensorType.merge, a.subtypes, b.subtypes)))
    return merged if len(merged) == len(a.subtypes) else None


@cache
def unranked(dtype: DType) -> TensorType:
    """The shared type of a tensor of which only the dtype is known."""
    return TensorType(dtype)


OPAQUE = unranked(DType.opaque)

_MLIR_BUILTINS = {
    DType.bool_: "i1",
    DType.float16: "f16",
    DType.bfloat16: "bf16",
    DType.float32: "f32",
    DType.float64: "f64",
    DType.complex64: "complex<f32>",
    DType.complex128: "complex<f64>",
    **{DType[f"int{bits}"]: f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{DType[f"uint{bits}"]: f"ui{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{d: f"f{d.name[5]}{d.name[7:].upper()}" for d in DType if d.name.startswith(("float8_", "float4_"))},
}
_MLIR_REF_STEMS = {DType.float16: "half", DType.float32: "f32", DType.float64: "f64"}


def _mlir_element(dtype: DType) -> str:
    if dtype.is_ref:
        return f"!tf_type.{_MLIR_REF_STEMS.get(dtype.base, str(dtype.base).replace('_', ''))}ref"
    return _MLIR_BUILTINS.get(dtype, f"!tf_type.{dtype}")
