"""Fusing built-in ops: a bias, a scale and an activation go into the op before them."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Operation
from graphxform.export.tflite import weights

_BIAS_SLOTS = {"CONV_2D": 2, "CONV_3D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
OUTPUT_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}  # of the weights
ACTIVATION = "fused_activation_function"
# Not TRANSPOSE_CONV, for which that would take a runtime of 2023.
_ACTIVATED = (_BIAS_SLOTS.keys() - {"TRANSPOSE_CONV"}) | {"ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D"}

_Private = Callable[[Expr | None], Operation | None]


def fuse(b: Builder, operations: list[Operation], readers: Counter[Expr]) -> None:
    """Make each operation that can be fused do the work of those before it, which nothing then reads."""

    def private(x: Expr | None) -> Operation | None:
        is_private = x and readers[x] == 1 and x.home is operations and x.dtype == DType.float32
        producer = x.producer if x and is_private else None
        return None if producer is None or producer.domain or ACTIVATION in producer.attrs else producer

    for operation in b.revisited(operations):
        if operation.op in OUTPUT_AXES:
            x, filters, *rest = operation.inputs
            if filters and (halves := weights.as_float16(filters, OUTPUT_AXES[operation.op])):
                operation.inputs = [x, halves, *rest]
        elif operation.op in ("ADD", "MUL"):
            _fuse_constant(operation, private)
        elif operation.op in ("RELU", "RELU6"):
            _fuse_activation(operation, private)


def _fuse_activation(activation: Operation, private: _Private) -> None:
    if (source := private(activation.inputs[0])) and source.op in _ACTIVATED:
        activation.attrs = {**source.attrs, ACTIVATION: activation.op}
        activation.op, activation.inputs = source.op, source.inputs


def _fuse_constant(operation: Operation, private: _Private) -> None:
    for x, constant in (operation.inputs, operation.inputs[::-1]):
        layer = private(x)
        if x and constant and layer and layer.op in _BIAS_SLOTS and (vector := _along_channels(constant, x)):
            inputs = _with_bias(layer, vector) if operation.op == "ADD" else _with_scale(layer, vector)
            if inputs:
                operation.op, operation.inputs, operation.attrs = layer.op, inputs, layer.attrs
                return


def _along_channels(constant: Expr, x: Expr) -> Expr | None:
    """An operand as a vector, if it is a constant that varies along the last axis at most."""
    channels, shape = x.size(-1), list(constant.shape or ())
    if not (channels and weights.is_constant(constant)) or len(shape) > x.rank or set(shape[:-1]) - {1}:
        return None
    if (load := constant.load) and shape[-1:] in ([], [1], [channels]):
        return x.builder.weights(lambda: np.broadcast_to(load().ravel(), channels), x.dtype, [channels], constant.label)
    return constant if shape == [channels] else None


def _bias_of(layer: Operation) -> Expr | None:
    bias = next(iter(layer.inputs[_BIAS_SLOTS[layer.op] :]), None)
    return None if bias and bias.load and not bias.load().any() else bias


def _with_bias(layer: Operation, bias: Expr) -> list[Expr | None] | None:
    return None if _bias_of(layer) else [*layer.inputs[: _BIAS_SLOTS[layer.op]], bias]


def _with_scale(layer: Operation, scale: Expr) -> list[Expr | None] | None:
    """Only eight-bit weights are left to scale: `fold-batch-norms` has had the others."""
    x, filters = layer.inputs[:2]
    if layer.op not in OUTPUT_AXES or not filters or _bias_of(layer) or not scale.load:
        return None
    scaled = weights.combined("Mul", filters, moves.unsqueeze(scale, range(1, filters.rank - OUTPUT_AXES[layer.op])))
    return [x, scaled, *layer.inputs[2:]] if scaled else None
