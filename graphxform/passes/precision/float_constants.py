"""The constants that a lossy pass may approximate."""

import numpy as np

from graphxform import DType, Node, Tensor, TensorType
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import elements_of
from graphxform.dialect.types import element_count
from graphxform.rewriting.guard import Guard

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def float32_weights(node: Node, minimum_size: int, guard: Guard) -> Array | None:
    """The elements of a Const, if they are float32, enough, and finite. The report names one that is unfit."""
    tensor = guard.analyses.constant(node.outputs[0]) if guard.may_replace(node) else None
    if tensor is None or tensor.dtype != DType.float32 or (element_count(tensor.shape) or 0) < max(minimum_size, 1):
        return None
    elements = elements_of(tensor)
    if elements is None:
        guard.context.skipped(node, "it is malformed, or far larger than its stored form")
    elif not float(elements.max(initial=0)) - float(elements.min(initial=0)) <= _MAX_FLOAT32:
        guard.context.skipped(node, "its range is not finite")
        return None
    return elements


def is_repeated(elements: Array) -> bool:
    """Whether a constant is one value many times over, which the file holds once."""
    return elements.size > 1 and not any(elements.strides)


def converted(elements: Array, dtype: DType) -> Tensor:
    """A constant in another float dtype. A repeated value is still held once."""
    if is_repeated(elements):
        return Tensor.of_type(np.asarray(elements.flat[0]), TensorType(dtype, elements.shape))
    return Tensor.of(elements, dtype)
