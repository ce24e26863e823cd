"""Reading a node as `x * scale + offset`, with one number for each channel or one for all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.operation import Array
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.rewriting.constants import Scope


class Affine(NamedTuple):
    """`x * scale + offset`, in double precision. None stands for a part that is absent."""

    scale: Array | None = None
    offset: Array | None = None

    @property
    def parts(self) -> list[Array]:
        """Those of the two that are present."""
        return [part for part in self if part is not None]

    def then(self, later: "Affine") -> "Affine":
        """This map followed by another."""
        scale, offset = self
        if later.scale is not None:
            scale = later.scale if scale is None else scale * later.scale
            offset = None if offset is None else offset * later.scale
        if later.offset is not None:
            offset = later.offset if offset is None else offset + later.offset
        return Affine(scale, offset)

    def reshaped(self, *shape: int) -> "Affine":
        """The same numbers along another axis."""
        return Affine(*(None if part is None else np.reshape(part, shape) for part in self))


class Step(NamedTuple):
    """A node that maps `source` by constants, which are shaped to broadcast against it."""

    node: Node
    source: Value
    affine: Affine
    waits: list[Node]


# By op and the slot of the operand that varies.
_ARITHMETIC: dict[tuple[str, int], Callable[[Array], Affine]] = {
    **{("Mul", slot): lambda c: Affine(scale=c) for slot in (0, 1)},
    **{(op, slot): lambda c: Affine(offset=c) for op in ("Add", "AddV2") for slot in (0, 1)},
    **{(op, 0): lambda c: Affine(scale=1 / c) for op in ("Div", "RealDiv")},
    ("Sub", 0): lambda c: Affine(offset=-c),
    ("Sub", 1): lambda c: Affine(np.array(-1.0), c),
}
_BIASES = frozenset({"BiasAdd", "BiasAddV1"})
_GLOBAL_NORM = "BatchNormWithGlobalNormalization"
NORMS = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", _GLOBAL_NORM})
STEP_OPS = NORMS | _BIASES | {op for op, _ in _ARITHMETIC}
AXES_AFTER_CHANNELS = {"NHWC": 0, "NDHWC": 0, "NCHW": 2, "NCDHW": 3}


def read_step(node: Node, scope: Scope, rank: int | None = None) -> Step | None:
    """What a node does to its one varying input, whose rank may be known."""
    if node.op not in STEP_OPS or not scope.may_replace(node) or node.outputs[0].dtype not in FLOATS:
        return None
    inputs = node.inputs
    slot = int((node.op, 1) in _ARITHMETIC and scope.constant(inputs[1]) is None)
    operands, waits = [], list[Node]()
    for value in inputs[:slot] + inputs[slot + 1 :]:
        constant = scope.constant(value)
        if constant is None or not is_per_channel(constant.shape) or (array := constant.array()) is None:
            return None
        operands.append(array.astype(np.float64))
        waits += constant.waits
    if (node.op, slot) in _ARITHMETIC:
        affine: Affine | None = _ARITHMETIC[node.op, slot](operands[0])
    elif any(operand.shape != (operands[0].size,) for operand in operands):
        return None
    else:
        affine = _bias(node, operands[0], rank) if node.op in _BIASES else _norm(node, operands, scope)
    return affine and Step(node, inputs[slot], affine, waits)


def is_per_channel(shape: tuple[int, ...]) -> bool:
    """Whether a shape has elements, along one axis at most."""
    return 0 not in shape and sum(size != 1 for size in shape) <= 1


def _bias(node: Node, bias: Array, rank: int | None) -> Affine | None:
    if node.attrs.get("data_format") != "NCHW":
        return Affine(offset=bias)
    return None if rank is None else Affine(offset=bias).reshaped(-1, *[1] * (rank - 2))


def _norm(node: Node, operands: list[Array], scope: Scope) -> Affine | None:
    if node.op == _GLOBAL_NORM:
        mean, variance, beta, gamma = operands
        gamma = gamma if node.attrs["scale_after_normalization"] else np.ones_like(gamma)
        epsilon, layout = node.attrs["variance_epsilon"], "NHWC"
    else:
        gamma, beta, mean, variance = operands
        epsilon, layout = node.attrs["epsilon"], node.attrs["data_format"]
        if node.attrs["is_training"] or layout not in AXES_AFTER_CHANNELS or gives_statistics(node, scope):
            return None
    scale = gamma / np.sqrt(variance + epsilon)
    return Affine(scale, beta - mean * scale).reshaped(-1, *[1] * AXES_AFTER_CHANNELS[layout])


def gives_statistics(node: Node, scope: Scope) -> bool:
    """Whether any output but the first is needed. Preserving a node preserves them all."""
    return scope.context.is_preserved(node) or any(value.is_used for value in node.outputs[1:])
