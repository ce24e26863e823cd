"""Telling which constants hold the same elements, however they are encoded."""

import hashlib
from collections.abc import Hashable, Iterable

from graphxform import Tensor
from graphxform.dialect.arrays import content_of
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import elements_of
from graphxform.distinct import refined_keys

_SAMPLE = 16


def content_keys(tensors: Iterable[Tensor]) -> dict[Tensor, Hashable]:
    """Keys that are equal only for tensors that are equal bit for bit.

    A tensor is read whole only if another has the same dtype, shape and first elements.
    """
    return refined_keys(tensors, lambda tensor: (tensor.dtype, tensor.shape), _sample, _digest)


def _sample(tensor: Tensor) -> Hashable:
    array = elements_of(tensor)
    return None if array is None else _bits(array.flat[:_SAMPLE])


def _digest(tensor: Tensor) -> Hashable:
    array = elements_of(tensor)
    if array is None:
        return "encoded", hashlib.sha256(b"".join(tensor.chunks)).digest()
    if array.size <= _SAMPLE or array.dtype == object:
        return _bits(array.ravel())
    return hashlib.sha256(content_of(array)).digest()


def _bits(flat: Array) -> Hashable:
    return tuple(flat) if flat.dtype == object else flat.tobytes()
