"""Ops that rearrange, repeat or pad the elements of one tensor."""

import math
from collections import Counter

from graphxform.dialect.dims import Dims, axis_of, clash, product, quotient, same_dim, total
from graphxform.dialect.operation import MAX_RANK, Inferred, Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.types import Dim, Shape, show_shape
from graphxform.errors import ShapeError


@rule("Reshape")
def reshape(op: Operation) -> Inferred:
    """The shape of the first input, given the sizes in the second."""
    shape, sizes = op.shape(0), op.integers(1)
    if sizes is None or op.facts[1].type.rank == 0:
        return None
    dims = list(Shape(sizes))
    if shape is None:
        return tuple(dims)
    unknown = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    count = product(shape)
    if not unknown and isinstance(count, int) and count != product(dims):
        raise clash("the numbers of elements must be equal", shape, dims)
    if len(unknown) == 1:
        (axis,) = unknown
        found = _missing_factor(shape, dims, axis)
        dims[axis] = found if isinstance(found, int) or dims[axis] is None else dims[axis]
    elif dims.count(None) == 1 and -1 in sizes:
        dims[sizes.index(-1)] = _factor_beside_names(shape, dims)
    return tuple(dims)


def _missing_factor(shape: Dims, target: Dims, axis: int) -> Dim:
    """The one dimension of a reshaped tensor that is not given as a number."""
    (names, size), (_, rest) = _factors(shape), _factors(target)
    if rest == 0:
        return None
    if names and size:
        return names[0] if len(names) == 1 and size == rest else None
    if size % rest:
        raise clash(f"no size of dimension {axis} makes the numbers of elements equal", shape, target)
    return size // rest


def _factor_beside_names(shape: Dims, target: Dims) -> Dim:
    """What -1 stands for in a target that also has named dimensions.

    If the target has a zero, TensorFlow leaves the zeros out of both products. So names that cancel
    may be zero, but a name that is left over may not be the answer: were it zero too, -1 would mean 1.
    """
    (names, size), (target_names, rest) = _factors(shape), _factors(target)
    target_names.remove(None)
    cancels = Counter(names) == Counter(target_names)
    return size // rest if cancels and size and rest and size % rest == 0 else None


def _factors(dims: Dims) -> tuple[list[Dim], int]:
    """The dimensions that are not numbers, and the product of those that are."""
    return [dim for dim in dims if not isinstance(dim, int)], math.prod(dim for dim in dims if isinstance(dim, int))


@rule("Squeeze")
def _squeeze(op: Operation) -> RuleResult:
    shape = op.shape(0)
    if shape is None:
        return None
    axes = {axis_of(axis, shape) for axis in op.attr("squeeze_dims")}
    if not axes:  # every 1 goes, and an unknown dimension may be one
        return tuple(dim for dim in shape if dim != 1) if op.facts[0].type.is_static else None
    if any(isinstance(shape[axis], int) and shape[axis] != 1 for axis in axes):
        raise clash("only ones can be squeezed", shape, [1 if i in axes else dim for i, dim in enumerate(shape)])
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


@rule("ExpandDims")
def _expand_dims(op: Operation) -> RuleResult:
    shape, axis = op.shape(0), op.integer(1)
    if shape is None:
        return None
    if not isinstance(axis, int):
        return (None,) * (len(shape) + 1)
    axis = axis_of(axis, shape, extra=1)
    return (*shape[:axis], 1, *shape[axis:])


@rule("Transpose ConjugateTranspose")
def _transpose(op: Operation) -> RuleResult:
    shape = shape_for_rows(op, 1)
    if shape is None or len(shape) < 2:
        return shape
    return tuple(shape[axis_of(axis, shape)] if isinstance(axis, int) else None for axis in items(op, 1, len(shape)))


@rule("Tile")
def _tile(op: Operation) -> RuleResult:
    shape = shape_for_rows(op, 1)
    return None if shape is None else tuple(map(product, zip(shape, items(op, 1, len(shape)), strict=True)))


@rule("BroadcastTo")
def _broadcast_to(op: Operation) -> RuleResult:
    shape, target = op.shape(0), op.as_shape(1)
    if shape is None or target is None:
        return target
    if len(shape) > len(target):
        raise clash("broadcasting cannot lower the rank", shape, target)
    dims = list(target)
    for axis, dim in enumerate(shape, -len(shape)):
        if isinstance(dim, int) and dim > 1:
            dims[axis] = same_dim(shape, axis, target, axis)
    return tuple(dims)


@rule("ReverseV2 Roll")
def _permuting(op: Operation) -> RuleResult:
    return op.shape(0)


@rule("Reverse")
def _reverse_by_flags(op: Operation) -> RuleResult:
    return shape_for_rows(op, 1)


@rule("ReverseSequence")
def _reverse_sequence(op: Operation) -> RuleResult:
    shape = op.shape(0)
    if shape is None:
        return None
    axis = axis_of(op.attr("batch_dim"), shape)
    return (*shape[:axis], same_dim(shape, axis, op.ranked(1, 1), 0), *shape[axis + 1 :])


@rule("InvertPermutation")
def _invert_permutation(op: Operation) -> RuleResult:
    return op.ranked(0, 1)


@rule("Pad PadV2 MirrorPad MirrorPadGrad")
def _pad(op: Operation) -> RuleResult:
    shape = shape_for_rows(op, 1)
    if shape is None:
        return None
    margins = _margins(op, 1, len(shape))
    if op.name == "MirrorPadGrad":
        return tuple(map(less, shape, margins))
    return tuple(map(total, zip(shape, margins, strict=True)))


@rule("SpaceToBatch SpaceToBatchND")
def _space_to_batch(op: Operation) -> RuleResult:
    shape, blocks = _blocked(op)
    if shape is None or blocks is None:
        return None if shape is None else (None,) * len(shape)
    end = len(blocks) + 1
    padded = map(total, zip(shape[1:end], _margins(op, -1, len(blocks)), strict=True))
    space = [_divided(dim, block, shape) for dim, block in zip(padded, blocks, strict=True)]
    return (product([shape[0], *blocks]), *space, *shape[end:])


@rule("BatchToSpace BatchToSpaceND")
def _batch_to_space(op: Operation) -> RuleResult:
    shape, blocks = _blocked(op)
    if shape is None or blocks is None:
        return None if shape is None else (None,) * len(shape)
    end = len(blocks) + 1
    space = map(less, map(product, zip(shape[1:end], blocks, strict=True)), _margins(op, -1, len(blocks)))
    return (_divided(shape[0], product(blocks), shape), *space, *shape[end:])


def _blocked(op: Operation) -> tuple[Shape | None, list[Dim] | None]:
    """The input's shape, and the size of a block along each spatial dimension."""
    if op.name.endswith("ND"):
        return op.shape(0), op.integers(1)
    return op.ranked(0, 4), [op.attr("block_size")] * 2


@rule("SpaceToDepth DepthToSpace")
def _space_and_depth(op: Operation) -> RuleResult:
    layout, block = op.attr("data_format"), op.attr("block_size")
    shape = op.ranked(0, 5 if layout == "NCHW_VECT_C" else 4)
    dims: list[Dim] = [shape[0], *[None] * (len(shape) - 1)]
    depth, space = (3, (1, 2)) if layout == "NHWC" else (1, (2, 3))
    to_depth = op.name == "SpaceToDepth"
    for axis in space:
        dims[axis] = _divided(shape[axis], block, shape) if to_depth else product([shape[axis], block])
    if len(shape) == 4:
        dims[depth] = product([shape[depth], block**2]) if to_depth else _divided(shape[depth], block**2, shape)
    return tuple(dims)


def _divided(dim: Dim, divisor: Dim, shape: Dims) -> Dim:
    if isinstance(dim, int) and isinstance(divisor, int) and dim % divisor:
        raise ShapeError(f"the shape {show_shape(shape)} gives a size of {dim}, which is no multiple of {divisor}")
    return quotient(dim, divisor)


def _margins(op: Operation, slot: int, rank: int) -> list[Dim]:
    """For each dimension, the sum of what a matrix of paddings or crops has before and after it."""
    amounts = items(op, slot, 2 * rank)
    return [total(amounts[2 * axis : 2 * axis + 2]) for axis in range(rank)]


def shape_for_rows(op: Operation, *slots: int) -> Shape | None:
    """The shape of the first input, given that these others have a row for each of its dimensions."""
    for rows in map(op.shape, slots):
        if rows and isinstance(rows[0], int) and rows[0] <= MAX_RANK:
            return op.ranked(0, rows[0])
    return op.shape(0)


def items(op: Operation, slot: int, count: int) -> list[Dim]:
    """The elements of an integer input that must have this many."""
    known = op.integers(slot)
    if known is not None and len(known) != count:
        raise ShapeError(f"input {slot % len(op.facts)} has {len(known)} elements, not {count}")
    return [None] * count if known is None else known


def less(dim: Dim, amount: Dim) -> Dim:
    """The difference."""
    if isinstance(dim, int) and isinstance(amount, int):
        return dim - amount
    return dim if amount == 0 else None
