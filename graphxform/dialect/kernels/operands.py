"""Reading a kernel's operands as strictly as TensorFlow does. A check that fails makes the kernel decline."""

from functools import cache, lru_cache
from itertools import groupby, zip_longest
from typing import Any

import numpy as np

from graphxform.dialect.dtypes import COMPLEX, FLOATS, INDEX_DTYPES, DType
from graphxform.dialect.operation import Array, Operation

ALL = slice(None)
FIRST = slice(1)

INDICES = frozenset(INDEX_DTYPES)
SIGNED = INDICES | {DType.int8, DType.int16}
UNSIGNED = frozenset({DType.uint8, DType.uint16, DType.uint32, DType.uint64})
INTEGERS = SIGNED | UNSIGNED
WIDE_FLOATS = frozenset({DType.float32, DType.float64})
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
BOOL = frozenset({DType.bool_})

MAX_KERNEL_RANK = 8  # TensorFlow compiles many kernels once for each rank up to this
_MAX_BROADCAST_RANK = 5


def require(condition: object) -> None:
    """Decline unless a condition holds."""
    if not condition:
        raise ValueError("TensorFlow would fail, or its result is not certain")


def dtype_of(op: Operation, slot: int = 0) -> DType:
    """The dtype of an input, which its array does not tell if it is quantized or partly known."""
    return op.facts[slot].type.dtype.base


def is_partial(op: Operation, array: Array) -> bool:
    """Whether an operand with the dtype of the first input holds integers that may be unknown."""
    return array.dtype == object and dtype_of(op) in INDICES


def scalar(array: Array) -> int:
    """The value of an integer scalar."""
    require(array.ndim == 0 and array.dtype.kind in "iu")
    return int(array)


def vector(array: Array) -> list[int]:
    """The elements of an integer vector."""
    require(array.ndim == 1 and array.dtype.kind in "iu")
    return list(array.tolist())


def axis_in(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    require(-rank <= axis < rank)
    return axis % rank


def distinct_axes(axes: list[int], rank: int) -> tuple[int, ...]:
    """Axes counted from the front, of which none may come twice."""
    counted = tuple(axis_in(axis, rank) for axis in axes)
    require(len(set(counted)) == len(counted))
    return counted


def broadcast_shape(op: Operation, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the result of an op that broadcasts."""
    return op.reserve(_broadcast(*shapes))


@lru_cache(maxsize=1024)
def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    # TensorFlow merges neighbouring dimensions that broadcast alike, and has no kernels for many that do not.
    columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    patterns = [[size == 1 for size in column] for column in columns if set(column) != {1}]
    require(len(list(groupby(patterns))) <= _MAX_BROADCAST_RANK)
    try:
        return np.broadcast_shapes(*shapes)
    except RuntimeError as error:  # numpy broadcasts at most 32 dimensions
        raise ValueError(error) from None


def zero(op: Operation, like: Array) -> Array:
    """The scalar that TensorFlow fills a tensor with by default."""
    return np.array(b"", object) if op.output_dtypes[0] == DType.string else np.zeros((), like.dtype)


def flushed(array: Array) -> Array:
    """The array as TensorFlow's arithmetic sees it, which has the processor take subnormal numbers for zero."""
    if array.dtype.kind == "c":
        return normal(array)
    subnormal = _subnormal(array)
    return array if subnormal is None else np.where(subnormal, array * np.zeros((), array.dtype), array)


def normal(array: Array) -> Array:
    """An array that must have no subnormal numbers, because the op flushes them in some code paths only."""
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    require(all(_subnormal(part) is None for part in parts))
    return array


def _subnormal(array: Array) -> Array | None:
    """Where the subnormal numbers are, if there are any. Those of float16 do not count: it is computed in float32."""
    smallest = _smallest_normal(array.dtype)
    if smallest is None or not array.size:
        return None
    sizes = np.abs(array)
    if sizes.item(sizes.argmin()) >= smallest:  # for a short array, `min` takes several times as long
        return None
    found: Array = (array > -smallest) & (array < smallest) & (array != 0)
    return found if found.any() else None


@cache
def _smallest_normal(dtype: np.dtype[Any]) -> Any:
    if dtype.name not in ("float32", "float64", "bfloat16"):
        return None
    return np.finfo(np.float64 if dtype == np.float64 else np.float32).smallest_normal
