"""Tensor types, and TensorFlow's rules for merging two of them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from graphxform.dialect.dtypes import DType

Dim = int | str | None


class Shape(tuple[Dim, ...]):
    """The dimensions of a ranked tensor. An unranked shape is plain None.

    A dynamic dimension is None, or a name if it is known to equal the others of that name.
    """

    __slots__ = ()

    def __new__(cls, dims: Iterable[Dim] = ()) -> Shape:
        return tuple.__new__(cls, [dim if type(dim) is int and dim >= 0 else _dim(dim) for dim in dims])


def _dim(dim: Dim) -> Dim:
    if dim is None or isinstance(dim, str):
        return dim
    size = operator.index(dim)
    return size if size >= 0 else None


@lru_cache(maxsize=4096)
def element_count(shape: Shape | None) -> int | None:
    """How many elements a shape has, if it is fully known."""
    dims = [dim for dim in shape or () if isinstance(dim, int)]
    return None if shape is None or len(dims) < len(shape) else math.prod(dims)


def show_shape(shape: Iterable[Dim] | None) -> str:
    """A shape for a message: `[batch,?,3]`. Names that inference made up show as `?`."""
    if shape is None:
        return "<unknown rank>"
    return f"[{','.join(str(dim) if isinstance(dim, int) or is_given_name(dim) else '?' for dim in shape)}]"


def show_type(type: TensorType) -> str:
    """A type for a message: `float32[?,3]`, or `float32[*]` if the rank is unknown."""
    return f"{type.dtype or '?'}{'[*]' if type.shape is None else show_shape(type.shape)}"


def is_given_name(dim: Dim) -> bool:
    """Whether a dimension has a name that a user chose. Those are identifiers, and made-up ones never are."""
    return isinstance(dim, str) and dim.isidentifier()


def merge_shapes(a: Shape, b: Shape) -> Shape | None:
    """All that two shapes of one tensor say together, or None if they contradict each other."""
    if len(a) != len(b):
        return None
    dims = []
    for x, y in zip(a, b, strict=True):
        if isinstance(x, int) and isinstance(y, int) and x != y:
            return None
        dims.append(y if x is None or isinstance(y, int) else x)
    return Shape(dims)


def shape_from_proto(proto: Any) -> Shape | None:
    """The shape in a TensorShapeProto. A dynamic dimension keeps its name."""
    if proto.unknown_rank:
        return None
    return Shape(dim.name if dim.size < 0 and is_given_name(dim.name) else dim.size for dim in proto.dim)


def shape_to_proto(shape: Shape | None) -> Any:
    """A shape as a TensorShapeProto, with the names that a user chose."""
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    proto = TensorShapeProto()
    for dim in shape:
        proto.dim.add(size=dim if isinstance(dim, int) else -1, name=dim if is_given_name(dim) else "")
    return proto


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
        dims = ["*"] if self.shape is None else [str(dim) if isinstance(dim, int) else "?" for dim in self.shape]
        contents = f"<{', '.join(map(str, self.subtypes))}>" if self.subtypes and self.dtype.is_handle else ""
        return f"tensor<{'x'.join([*dims, mlir_element(self.dtype)])}{contents}>"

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

    def anonymous(self) -> TensorType:
        """This type without the names of dimensions."""
        return self.map_dims(lambda dim: dim if isinstance(dim, int) else None)

    def map_dims(self, convert: Callable[[Dim], Dim]) -> TensorType:
        """This type with each dimension converted, those of its subtypes too."""
        shape = None if self.shape is None else map(convert, self.shape)
        return TensorType(self.dtype, shape, [subtype.map_dims(convert) for subtype in self.subtypes])

    def merge(self, other: TensorType, *, ignore_ref: bool = False) -> TensorType | None:
        """All that the two types say together, or None if no tensor has both.

        These are TensorFlow's cast-compatibility rules. `ignore_ref` lets this type, but not
        `other`, be a ref to the common dtype. Variants always match, and keep this type's subtypes.
        """
        if self is other or self == other:
            return self
        dtype = self.dtype.base if ignore_ref and self.dtype != other.dtype else self.dtype
        if dtype != other.dtype:
            return None
        subtypes = _merge_subtypes(self, other) if dtype.base == DType.resource else self.subtypes
        if subtypes is None:
            return None
        if self.shape is None or other.shape is None:
            return TensorType(dtype, other.shape if self.shape is None else self.shape, subtypes)
        shape = merge_shapes(self.shape, other.shape)
        return None if shape is None else TensorType(dtype, shape, subtypes)


def _merge_subtypes(a: TensorType, b: TensorType) -> tuple[TensorType, ...] | None:
    if not a.subtypes or not b.subtypes:
        return a.subtypes or b.subtypes
    if len(a.subtypes) != len(b.subtypes):
        return None
    merged = tuple(filter(None, map(TensorType.merge, a.subtypes, b.subtypes)))
    return merged if len(merged) == len(a.subtypes) else None


@lru_cache(maxsize=4096)
def static_type(dtype: DType, dims: tuple[Dim, ...] | None) -> TensorType:
    """The shared type of a constant."""
    return TensorType(dtype, dims)


@cache
def unranked(dtype: DType) -> TensorType:
    """The shared type of a tensor of which only the dtype is known."""
    return TensorType(dtype)


OPAQUE = unranked(DType.opaque)

_MLIR_ELEMENTS = {
    DType.opaque: "!tf_type.tensor",  # TensorFlow's own spelling for a tensor of which nothing is known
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


@cache
def mlir_element(dtype: DType) -> str:
    """How MLIR spells a dtype."""
    if dtype.is_ref:
        return f"!tf_type.{_MLIR_REF_STEMS.get(dtype.base, str(dtype.base).replace('_', ''))}ref"
    return _MLIR_ELEMENTS.get(dtype, f"!tf_type.{dtype}")
