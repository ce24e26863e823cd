"""Telling which constants hold the same elements, however they are encoded."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable

from graphxform import Tensor
from graphxform.dialect.arrays import content_of
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import elements_of

_SAMPLE = 16


def content_keys(tensors: Iterable[Tensor]) -> dict[Tensor, Hashable]:
    """Keys that are equal only for tensors that are equal bit for bit.

    A tensor is read whole only if another has the same dtype, shape and first elements.
    """
    keys: dict[Tensor, Hashable] = {tensor: (tensor.dtype, tensor.shape) for tensor in tensors}
    for refine in (_sample, _digest):
        counts = Counter(keys.values())
        keys = {tensor: (key, refine(tensor)) if counts[key] > 1 else key for tensor, key in keys.items()}
    return keys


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
