"""Applying an op's shape rule and its kernel to what is known of its inputs."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dims import product
from graphxform.dialect.dtypes import FLOATS, FRACTION_BITS, INDEX_DTYPES, DType
from graphxform.dialect.operation import MAX_ELEMENTS, MAX_RANK, Array, Fact, Inferred, Operation
from graphxform.dialect.semantics import Kernel, find_kernel, find_shape_rule
from graphxform.dialect.traits import ACCUMULATING, APPROXIMATED
from graphxform.dialect.types import Shape, TensorType, element_count
from graphxform.errors import ShapeError, TensorError

SMALL = 1024  # the most elements that a tensor may have for shape inference to follow its values

_MAX_DIMENSION = 2**63 - 1
# What a built-in rule or kernel meets when attributes or constants are such that TensorFlow would fail.
_MALFORMED = (TensorError, ArithmeticError, IndexError, ValueError)


def evaluate(op: Operation) -> list[Fact]:
    """What is known of each output. Raises ShapeError if the inputs cannot go together."""
    types = infer_types(op)
    if all(map(_is_small, op.facts)) and all((element_count(type.shape) or 0) <= SMALL for type in types):
        arrays = fold(op, partly=True, limit=SMALL)
        if arrays is not None:
            return [_fact(type, array) for type, array in zip(types, arrays, strict=True)]
    if (query := _FROM_SHAPE.get(op.name)) and all(type.dtype != DType.resource for type in op.inputs):
        return [_fact(type, query(fact.type.shape)) for type, fact in zip(types, op.facts, strict=True)]
    return [Fact(type) for type in types]


def infer_types(op: Operation) -> list[TensorType]:
    """The type of each output. Without a rule, only the dtypes are known."""
    rule = find_shape_rule(op.name)
    try:
        result = rule(op) if rule else None
    except ShapeError:
        raise
    except _MALFORMED:
        result = None
    given = result if isinstance(result, list) else [result]
    given += [None] * (len(op.output_dtypes) - len(given))
    hashable = (each if each is None or isinstance(each, (TensorType, tuple)) else tuple(each) for each in given)
    return list(map(_typed, op.output_dtypes, hashable))


def fold(op: Operation, *, partly: bool = False, limit: int = MAX_ELEMENTS) -> list[Array] | None:
    """The value of each output, or None if the op has no kernel or the kernel declines.

    With `partly`, integer inputs may be partly known where the kernel allows, and so may the outputs be.
    No output has more than `limit` elements. Outputs may be read-only views of the inputs.
    """
    kernel = find_kernel(op.name)
    if kernel is None:
        return None
    try:
        if (arrays := _arguments(op.facts, kernel, partly)) is None:
            return None
        with np.errstate(all="ignore"):
            if (result := kernel.function(op.limited(limit), *arrays)) is None:
                return None
            results = result if isinstance(result, list) else [result]
            if max(map(np.size, results), default=0) > limit:
                return None
            return [_as_dtype(item, dtype) for item, dtype in zip(results, op.output_dtypes, strict=True)]
    except (ShapeError, *_MALFORMED):
        return None


def rounds_as_tensorflow(op: str, inputs: Sequence[Fact]) -> bool:
    """Whether the kernel of an op gives TensorFlow's very bits for these constants."""
    if op not in ACCUMULATING:
        return op not in APPROXIMATED
    dtype, terms = inputs[0].type.dtype.base, inputs[0].array()
    if dtype not in FLOATS or terms is None:
        return True
    sizes = np.abs(terms.astype(np.float64))
    with np.errstate(all="ignore"):
        bound = np.maximum(sizes, 1).prod() if op in ("Prod", "Cumprod") else sizes.sum()
        return bool(bound <= 2 ** FRACTION_BITS[dtype] and not (sizes % 1).any())


def _arguments(facts: Sequence[Fact], kernel: Kernel, partly: bool) -> list[Array] | None:
    if all(fact.is_constant for fact in facts):
        return [array for fact in facts if (array := fact.array()) is not None]
    lenient = range(len(facts))[kernel.partial] if partly else range(0)
    if not all(fact.is_constant or slot in lenient for slot, fact in enumerate(facts)):
        return None
    if not all(fact.is_constant or (fact.type.dtype in INDEX_DTYPES and _is_small(fact)) for fact in facts):
        return None
    arrays = []
    for slot, fact in enumerate(facts):
        array = fact.array()
        if array is None:
            array = np.full([dim for dim in fact.type.shape or () if isinstance(dim, int)], None, object)
        arrays.append(array.astype(object) if slot in lenient and fact.type.dtype in INDEX_DTYPES else array)
    return arrays


def _as_dtype(result: object, dtype: DType) -> Array:
    """A kernel's result in the output's dtype; or as objects, if some element is not known."""
    if type(result) is np.ndarray and result.dtype == numpy_dtype(dtype):
        return result
    array = np.asarray(result, object) if result is None or isinstance(result, str | bytes) else np.asarray(result)
    if array.dtype == object and dtype != DType.string and not all(isinstance(item, int) for item in array.flat):
        if dtype not in INDEX_DTYPES:
            raise ValueError("only indices can be partly known")
        return array
    return array.astype(numpy_dtype(dtype), copy=False)


def _is_small(fact: Fact) -> bool:
    return fact.size is not None and fact.size <= SMALL


def _fact(type: TensorType, array: Array | None) -> Fact:
    if array is None:
        return Fact(type)
    try:
        array = _as_dtype(array, type.dtype)
    except _MALFORMED:  # a size that overflows the output's dtype
        return Fact(type)
    informative = array.size <= SMALL and (array.dtype != object or any(item is not None for item in array.flat))
    return Fact(type.with_shape(array.shape), array if informative or not array.size else None)


@lru_cache(maxsize=4096)
def _typed(dtype: DType, inferred: Inferred) -> TensorType:
    dims, subtypes = (inferred.shape, inferred.subtypes) if isinstance(inferred, TensorType) else (inferred, ())
    if dims is not None and (len(dims) > MAX_RANK or any(isinstance(d, int) and d > _MAX_DIMENSION for d in dims)):
        dims = None
    return TensorType(dtype, dims, subtypes if dtype.is_handle else ())


def _dims(shape: Shape | None) -> Array | None:
    return None if shape is None else np.array(shape, object)


def _rank(shape: Shape | None) -> Array | None:
    return None if shape is None else np.array(len(shape), object)


def _size(shape: Shape | None) -> Array | None:
    return None if shape is None else np.array(product(shape), object)


# Ops whose values depend only on the shapes of their inputs, one input for each output.
_FROM_SHAPE = {"Shape": _dims, "ShapeN": _dims, "Rank": _rank, "Size": _size}
