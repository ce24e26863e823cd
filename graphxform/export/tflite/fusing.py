"""Fusing built-in ops: a bias and an activation go into the op before them."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.export.expressions import Expr, Operation
from graphxform.export.tflite.weights import is_constant

BIAS_SLOTS = {"CONV_2D": 2, "CONV_3D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
ACTIVATION = "fused_activation_function"
# Not TRANSPOSE_CONV, for which that would take a runtime of 2023.
_ACTIVATED = (BIAS_SLOTS.keys() - {"TRANSPOSE_CONV"}) | {"ADD", "SUB", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D"}

_Private = Callable[[Expr | None], Operation | None]


def fuse(operations: list[Operation], readers: Counter[Expr]) -> None:
    """Make each operation that can be fused do the work of those before it, which nothing then reads."""

    def private(x: Expr | None) -> Operation | None:
        is_private = x and readers[x] == 1 and x.home is operations and x.dtype == DType.float32
        producer = x.producer if x and is_private else None
        return None if producer is None or producer.domain or ACTIVATION in producer.attrs else producer

    for operation in operations:
        if operation.op == "ADD":
            _fuse_bias(operation, private)
        elif operation.op in ("RELU", "RELU6"):
            _fuse_activation(operation, private)


def _fuse_activation(activation: Operation, private: _Private) -> None:
    if (source := private(activation.inputs[0])) and source.op in _ACTIVATED:
        activation.attrs = {**source.attrs, ACTIVATION: activation.op}
        activation.op, activation.inputs = source.op, source.inputs


def _fuse_bias(addition: Operation, private: _Private) -> None:
    for x, bias in (addition.inputs, addition.inputs[::-1]):
        layer = private(x)
        if not (x and bias and layer and layer.op in BIAS_SLOTS and (channels := x.size(-1))):
            continue
        slot = BIAS_SLOTS[layer.op]
        old = next(iter(layer.inputs[slot:]), None)
        if (old and not (old.load and not old.load().any())) or not is_constant(bias):
            continue
        if (
            bias.rank <= x.rank
            and all(size == 1 for size in (bias.shape or ())[:-1])
            and (vector := _as_vector(bias, channels))
        ):
            addition.op, addition.inputs, addition.attrs = layer.op, [*layer.inputs[:slot], vector], layer.attrs
            return


def _as_vector(bias: Expr, channels: int) -> Expr | None:
    if not (load := bias.load):
        return bias if list(bias.shape or ()) == [channels] else None
    return bias.builder.weights(lambda: np.broadcast_to(load().ravel(), channels), bias.dtype, [channels], bias.label)
