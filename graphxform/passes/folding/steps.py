"""Reading a node as `x * scale + offset`, with one number for each channel or one for all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphxform import Node
from graphxform.dialect.axis_attrs import channel_axis, is_plain_format
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import elements_of
from graphxform.dialect.traits import BATCH_NORMS, BIASES
from graphxform.passes.folding.affine import Affine
from graphxform.rewriting.guard import Guard


class Step(NamedTuple):
    """What a node does to its one varying input. The constants are shaped to broadcast against that."""

    affine: Affine
    offset_size: float  # the largest of the offsets that it adds last; zero if it only scales


# By op and the slot of the operand that varies.
_ARITHMETIC: dict[tuple[str, int], Callable[[Array], Affine]] = {
    **{("Mul", slot): lambda c: Affine(scale=c) for slot in (0, 1)},
    **{(op, slot): lambda c: Affine(offset=c) for op in ("Add", "AddV2") for slot in (0, 1)},
    **{(op, 0): lambda c: Affine(scale=1 / c) for op in ("Div", "RealDiv")},
    ("Sub", 0): lambda c: Affine(offset=-c),
    ("Sub", 1): lambda c: Affine(np.array(-1.0), c),
}
_GLOBAL_NORM = "BatchNormWithGlobalNormalization"
NORMS = BATCH_NORMS | {_GLOBAL_NORM}
_STEP_OPS = NORMS | BIASES | {op for op, _ in _ARITHMETIC}


def read_step(node: Node, guard: Guard, rank: int) -> Step | None:
    """What a node does to its one varying input, which has this rank."""
    if node.op not in _STEP_OPS or node.outputs[0].dtype not in FLOATS:
        return None
    inputs, constant = node.inputs, guard.analyses.constant
    slot = int((node.op, 1) in _ARITHMETIC and constant(inputs[1]) is None)
    operands = []
    for tensor in map(constant, inputs[:slot] + inputs[slot + 1 :]):
        if tensor is None or not _is_per_channel(tensor.shape or ()) or (array := elements_of(tensor)) is None:
            return None
        operands.append(array.astype(np.float64))
    if (node.op, slot) in _ARITHMETIC:
        affine = _ARITHMETIC[node.op, slot](operands[0])
    elif any(operand.ndim != 1 for operand in operands):
        return None
    elif node.op in NORMS:
        return None if obstacle_to_norm(node, guard) else _norm(node, operands)
    else:
        affine = Affine(offset=operands[0]).reshaped(*_along_channels(node.attrs.get("data_format"), rank))
    return Step(affine, 0 if affine.offset is None else float(np.abs(affine.offset).max()))


def _along_channels(data_format: object, rank: int) -> tuple[int, ...]:
    """The shape in which a vector broadcasts along the channels of an image."""
    return (-1, *[1] * (rank - 2)) if channel_axis(data_format) == 1 else (-1,)


def _is_per_channel(shape: tuple[object, ...]) -> bool:
    """Whether a shape has elements, along one axis at most."""
    return 0 not in shape and sum(size != 1 for size in shape) <= 1


def obstacle_to_norm(norm: Node, guard: Guard) -> str | None:
    """Why a fused batch norm is no step, if that is plain to see. Preserving a node preserves all its outputs."""
    if norm.attrs.get("is_training"):
        return "it is in training mode"
    if not all(map(guard.analyses.constant, norm.inputs[1:])):
        return "its parameters are not constant"
    if len(norm.outputs) > 1 and (guard.context.is_preserved(norm) or any(v.is_used for v in norm.outputs[1:])):
        return "it is preserved, or its other outputs are used"
    return None


def _norm(node: Node, operands: list[Array]) -> Step | None:
    if node.op == _GLOBAL_NORM:
        mean, variance, beta, gamma = operands
        gamma = gamma if node.attrs["scale_after_normalization"] else np.ones_like(gamma)
        epsilon, layout = node.attrs["variance_epsilon"], "NHWC"
    else:
        gamma, beta, mean, variance = operands
        epsilon, layout = node.attrs["epsilon"], node.attrs["data_format"]
    if not is_plain_format(layout) or len({operand.size for operand in operands}) > 1:
        return None
    shape = _along_channels(layout, len(layout))
    affine = Affine().then(Affine(offset=-mean)).then(Affine(gamma / np.sqrt(variance + epsilon), beta))
    return Step(affine.reshaped(*shape), float(np.abs(beta).max()))
