"""The rule that removes a dropout mask which keeps every element.

TensorFlow draws a uniform float by filling the mantissa of a number in [1, 2) and subtracting one. So a sample is at
most `1 - epsilon`, and `1 + sample` is exact and below two. Rounding keeps order, so a chain of monotonic ops that
gives one result for the least and the greatest sample gives it for all.
"""

import numpy as np

from graphxform import DType, Node, Rewriter, TensorType, Value, rule
from graphxform.analysis.operations import operation
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import FLOATS, FRACTION_BITS
from graphxform.dialect.evaluation import fold
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.traits import ORDERINGS, UNIFORM
from graphxform.passes.canonicalize.operands import known

_KEYS = frozenset({"StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg"})
_THRESHOLDS = ORDERINGS | {"Floor"}
_MONOTONIC = frozenset({"Add", "AddV2", "Sub", "Mul", "Neg", "Cast", "Identity"})
_MAX_STEPS = 6


@rule(*_THRESHOLDS, counts="random masks settled")
def settle_mask(node: Node, rw: Rewriter) -> Value | None:
    """`floor(1 + u)` is ones, and `u >= 0` is true."""
    path = _path_to_sample(node, _MAX_STEPS)
    if not path:
        return None
    *steps, sampler = path
    dtype = sampler.outputs[0].dtype
    ends = np.array([0, 1 - 2.0 ** -FRACTION_BITS[dtype]], numpy_dtype(dtype))
    for source, step in zip(path[:0:-1], steps[::-1], strict=True):
        ends = _apply(step, source.outputs[0], ends, rw)
    if ends[0] != ends[1]:
        return None
    for source in path[1:]:
        rw.producer(source.outputs[0], source.op, shared=True)
    for key in sampler.inputs[1:2]:
        if key.node.op in _KEYS and rw.guard.may_look_through(key.node):
            rw.producer(key, shared=True)  # or the result would wait for it
    return rw.op("Fill", sampler.inputs[0], ends[0], T=node.outputs[0].dtype)


def _path_to_sample(node: Node, steps: int) -> list[Node]:
    """The nodes from this one back to a uniform sample, through monotonic ops on floats. Empty if there is none."""
    for value in node.inputs:
        source = value.node
        if value.dtype in FLOATS and source.op in UNIFORM:
            return [node, source]
        if value.dtype in FLOATS and source.op in _MONOTONIC and steps and (rest := _path_to_sample(source, steps - 1)):
            return [node, *rest]
    return []


def _apply(node: Node, sample: Value, ends: Array, rw: Rewriter) -> Array:
    """What a node makes of the two ends of a sample's range. Its other operand must be a finite scalar."""
    operands = [ends if value is sample else _scalar(value, rw) for value in node.inputs]
    if node.op == "Identity":
        return ends
    if node.signature is None or node.inputs.count(sample) > 1:
        rw.decline()
    facts = [Fact(TensorType(DType.of(array.dtype), array.shape), array) for array in operands]
    results = fold(operation(node, facts))
    return results[0] if results and np.isfinite(results[0]).all() else rw.decline()


def _scalar(value: Value, rw: Rewriter) -> Array:
    elements = known(value, rw)
    return rw.decline() if elements is None or elements.ndim or not np.isfinite(elements) else elements
