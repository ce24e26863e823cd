"""TensorFlow's element types."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property, lru_cache

from graphxform.errors import EditError, suggestion

_REF = 100


class DType(IntEnum):
    """An element type, numbered as in TensorFlow's `DataType`.

    Ref types, such as `DType.float32.ref`, and numbers from later TensorFlow versions are
    members too, made on first use.
    """

    opaque = 0  # not known, as for the outputs of an unknown op
    float32 = 1
    float64 = 2
    int32 = 3
    uint8 = 4
    int16 = 5
    int8 = 6
    string = 7
    complex64 = 8
    int64 = 9
    bool_ = 10
    qint8 = 11
    quint8 = 12
    qint32 = 13
    bfloat16 = 14
    qint16 = 15
    quint16 = 16
    uint16 = 17
    complex128 = 18
    float16 = 19
    resource = 20
    variant = 21
    uint32 = 22
    uint64 = 23
    float8_e5m2 = 24
    float8_e4m3fn = 25
    float8_e4m3fnuz = 26
    float8_e4m3b11fnuz = 27
    float8_e5m2fnuz = 28
    int4 = 29
    uint4 = 30
    int2 = 31
    uint2 = 32
    float4_e2m1fn = 33

    @classmethod
    def _missing_(cls, value: object) -> DType | None:
        if not isinstance(value, int):
            return None
        if value not in _UNLISTED:
            member = _UNLISTED[value] = int.__new__(cls, value)
            member._value_ = value
            member._name_ = f"{cls(value - _REF)}_ref" if _REF < value < 2 * _REF else f"dtype{value}"
        return _UNLISTED[value]

    @classmethod
    def of(cls, dtype: object) -> DType:
        """The DType for a name, a `DataType` number, a numpy dtype or a `tf.DType`."""
        if type(dtype) is DType:
            return dtype
        number = getattr(dtype, "as_datatype_enum", dtype)
        if isinstance(number, int):
            return cls(number)
        name = dtype if isinstance(dtype, str) else _numpy_name(dtype)
        base = name.removesuffix("_ref")
        if base not in _BY_NAME:
            raise EditError(f"{name!r} is not a dtype{suggestion(name, _BY_NAME)}")
        return _BY_NAME[base] if base == name else _BY_NAME[base].ref

    def __str__(self) -> str:
        return self._name_.removesuffix("_")

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __repr__(self) -> str:
        return f"DType.{self.base._name_}.ref" if self.is_ref else f"DType.{self._name_}"

    @cached_property
    def is_ref(self) -> bool:
        """Whether this is the type of a mutable TensorFlow 1 variable."""
        return _REF < self < 2 * _REF

    @cached_property
    def base(self) -> DType:
        """This type without its ref."""
        return DType(self - _REF) if _REF < self < 2 * _REF else self

    @cached_property
    def ref(self) -> DType:
        """The ref to this type."""
        return DType(self + _REF) if 0 < self < _REF else self

    @cached_property
    def is_quantized(self) -> bool:
        """Whether this is one of the five quantized types, or a ref to one."""
        return self in QUANTIZED

    @cached_property
    def is_variable(self) -> bool:
        """Whether a tensor of this type stands for a variable, a table or a queue: a ref or a resource handle."""
        return self.is_ref or self is DType.resource

    @cached_property
    def is_handle(self) -> bool:
        """Whether this is a resource or a variant: a container whose contents have types of their own."""
        return self in _HANDLES

    @cached_property
    def storage(self) -> DType:
        """The plain integer with the bits of a quantized type. Any other type is its own storage."""
        return _STORAGE.get(self, self)


dtype_numbered = lru_cache(maxsize=256)(DType)  # calling an enum is slow


def _numpy_name(dtype: object) -> str:
    import numpy as np

    try:
        described = np.dtype(dtype)  # type: ignore[call-overload]
    except TypeError:
        raise EditError(f"{dtype!r} is not a dtype") from None
    if described.names:  # how TensorFlow hands out quantized arrays
        return str(described.names[0])
    return "string" if described.kind in "OSUT" else str(described.name)


_UNLISTED: dict[int, DType] = {}
_BY_NAME = {str(dtype): dtype for dtype in DType} | {
    "float": DType.float32,
    "double": DType.float64,
    "half": DType.float16,
}
_STORAGE = {
    DType.qint8: DType.int8,
    DType.qint16: DType.int16,
    DType.qint32: DType.int32,
    DType.quint8: DType.uint8,
    DType.quint16: DType.uint16,
}
_STORAGE |= {quantized.ref: plain.ref for quantized, plain in _STORAGE.items()}
_HANDLES = frozenset({DType.resource, DType.variant, DType.resource.ref, DType.variant.ref})
QUANTIZED = frozenset(_STORAGE)
HALVES = frozenset({DType.float16, DType.bfloat16})
# Marks a Cast whose input is in half precision on purpose, so that folding it would undo `convert-precision`.
KEEPS_PRECISION = "_graphxform_precision"
FLOATS = HALVES | {DType.float32, DType.float64}
COMPLEX = frozenset({DType.complex64, DType.complex128})
INDEX_DTYPES = (DType.int32, DType.int64)  # of sizes and positions
FRACTION_BITS = {DType.bfloat16: 7, DType.float16: 10, DType.float32: 23, DType.float64: 52}
# The dtypes that weights are stored in to save room, and how many elements make that worth keeping.
BYTES = frozenset({DType.int8, DType.uint8})
NARROW = HALVES | BYTES | {DType.int16, DType.uint16}
LEAST_WEIGHTS = 256
