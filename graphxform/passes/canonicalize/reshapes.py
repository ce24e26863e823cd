"""Rules for a Reshape, Squeeze or ExpandDims that follows another."""

import numpy as np

from graphxform import Node, Rewriter, Value, rule
from graphxform.dialect.traits import RESHAPING
from graphxform.passes.canonicalize.operands import same_shape

_INT32_MAX = 2**31 - 1


@rule(*RESHAPING, counts="chains shortened")
def cancel_reshapes(node: Node, rw: Rewriter) -> Value | None:
    """The second restores the shape that the first was given."""
    source = rw.producer(node.inputs[0], *RESHAPING, shared=True).inputs[0]
    return source if same_shape(source, node.outputs[0], rw) else None


@rule(*RESHAPING, counts="chains shortened")
def join_reshapes(node: Node, rw: Rewriter) -> Value | None:
    """One Reshape does the work of both."""
    inner = rw.producer(node.inputs[0], *RESHAPING)
    source, shape = inner.inputs[0], rw.shape(node.outputs[0])
    sizes = [dim if isinstance(dim, int) else -1 for dim in shape or ()]
    is_spelt = sizes.count(-1) <= 1 and not (-1 in sizes and 0 in sizes) and max(sizes, default=0) <= _INT32_MAX
    if shape is not None and is_spelt:  # a runtime then knows as much of the result as it did from the two
        return rw.op("Reshape", source, np.array(sizes, np.int32))
    if node.op == "Reshape" and (inner.op != "Reshape" or _ignores_input_shape(node.inputs[1], rw)):
        return rw.op("Reshape", source, node.inputs[1], like=node)
    return None


def _ignores_input_shape(target: Value, rw: Rewriter) -> bool:
    """Whether only the number of elements matters. Beside a zero, -1 stands for what the other dimensions leave."""
    elements = rw.analyses.fact(target).array()
    sizes = [None] if elements is None else elements.ravel().tolist()
    return None not in sizes and (-1 not in sizes or all(isinstance(size, int) and size for size in sizes))
