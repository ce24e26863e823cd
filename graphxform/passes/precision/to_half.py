"""The rules of convert-precision that lead from float32 to half precision."""

import math
from typing import Any

import numpy as np

from graphxform import DType, Node, Rewriter, Tensor, Value
from graphxform.dialect.dtypes import KEEPS_PRECISION
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import elements_of
from graphxform.dialect.traits import ACTIVATIONS, BATCH_NORMS, EXTREMA, LAYERS, MOVES_DATA, SUMS
from graphxform.passes.precision.float_constants import converted, float32_weights, is_repeated
from graphxform.rewriting.casting import cast_to, retyped
from graphxform.targets.legality import Legality
from graphxform.targets.registry import find_target

# Layers do most of a network's arithmetic, and are worth a Cast of each input.
WORTH_CASTS = LAYERS - {"BatchMatMulV3"}  # whose operands have a dtype each
_NORMS = BATCH_NORMS - {"FusedBatchNorm"}  # which keep their statistics in float32
# These are as safe in half precision as their inputs are. What sums many terms, or can leave the range, is not here.
PRECISION_NEUTRAL = (MOVES_DATA | _NORMS | SUMS | EXTREMA | ACTIVATIONS) | frozenset(
    "BiasAdd Mul Neg Abs MaxPool MaxPool3D Identity Shape".split()
)
# The least magnitude that has full precision, and the greatest of all.
_RANGES = {DType.float16: (2.0**-14, 65504.0), DType.bfloat16: (2.0**-126, 2.0**127 * (2 - 2.0**-7))}
_MARK: dict[str, Any] = {KEEPS_PRECISION: True}


def store(node: Node, dtype: DType, minimum_size: int, rw: Rewriter) -> Value | None:
    """A float32 Const as one in half precision, and a Cast back."""
    elements = float32_weights(node, minimum_size, rw.guard)
    if elements is None or is_repeated(elements):
        return None
    if reason := _misfit(elements, dtype):
        rw.decline(reason)
    return _widened(rw.op("Const", name=f"_{dtype}", value=Tensor.of(elements, dtype)), rw)


def compute(node: Node, dtype: DType, rw: Rewriter) -> tuple[Node, list[Value]] | None:
    """A float32 op in half precision, and its results in the dtypes that they had."""
    attr = "Tparams" if "Tparams" in node.attrs else "T"
    if node.attrs[attr] != DType.float32 or any(value.dtype.is_ref for value in node.inputs):
        return None
    operands = node.inputs[:1] if node.op in _NORMS else [v for v in node.inputs if v.dtype == DType.float32]
    others = [value for value in operands if not _is_widened(value, dtype, rw)]
    constants = [tensor for value in others if (tensor := rw.analyses.constant(value))]
    if node.op not in WORTH_CASTS and (
        len(constants) < len(others) or len(others) == len(operands) or _is_sensitive(node)
    ):
        return None
    for elements in map(elements_of, constants):
        if elements is None or _misfit(elements, dtype):
            rw.decline(f"it reads a constant that does not fit in {dtype}")
    new = retyped(node, {attr: dtype}, rw, _narrowed)
    if not _has_kernel(new, attr, rw):
        rw.decline(f"TensorFlow has no CPU kernel for it in {dtype}")
    return new, [_widened(value, rw) if value.dtype == dtype else value for value in new.outputs]


def _misfit(elements: Array, dtype: DType) -> str | None:
    """Why a constant cannot be in a dtype, if so. Small values may vanish beside large ones, but not all may."""
    least, greatest = _RANGES[dtype]
    extent = float(np.maximum(elements.max(initial=0), -elements.min(initial=0)))
    if extent > greatest or math.isnan(extent):
        return f"its values would overflow in {dtype}"
    return f"all its values would underflow in {dtype}" if 0 < extent < least else None


def _is_sensitive(node: Node) -> bool:
    """Whether a node squares its input, or works out the statistics of a batch."""
    return (node.op == "Mul" and node.inputs[0] is node.inputs[1]) or bool(node.attrs.get("is_training"))


def _has_kernel(node: Node, attr: str, rw: Rewriter) -> bool:
    allowed = node.signature.attrs[attr].allowed if node.signature else ()
    violation = Legality(find_target("tensorflow-cpu"), rw.context, rw.analyses).why_illegal(node)
    return (not allowed or node.attrs[attr] in allowed) and (violation is None or violation.attr == "device")


def _is_widened(value: Value, dtype: DType, rw: Rewriter) -> bool:
    cast = value.node
    return cast.op == "Cast" and rw.guard.may_look_through(cast) and cast.inputs[0].dtype == dtype


def _narrowed(value: Value, dtype: DType, rw: Rewriter) -> Value:
    if value.dtype == dtype:
        return value
    if _is_widened(value, dtype, rw):
        return rw.producer(value, "Cast", shared=True).inputs[0]
    tensor = rw.analyses.constant(value)
    if tensor and (value.only_use or tensor.shape == ()):  # a shared one is not stored a second time
        return rw.op("Const", value=converted(rw.constant(value), dtype))
    return cast_to(value, dtype, rw)


def _widened(value: Value, rw: Rewriter) -> Value:
    return rw.op("Cast", value, DstT=DType.float32, **_MARK)
