"""How the batch size passes through arithmetic on shapes, and becomes a dimension again."""

from collections.abc import Sequence

import numpy as np

from graphxform import TensorType
from graphxform.analysis.operations import operation
from graphxform.dialect.evaluation import INDEX_DTYPES, fold
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.traits import FILLING, MOVED_INPUTS, MOVES_DATA, PADS
from graphxform.passes.shapes.batch.layout import repeated
from graphxform.passes.shapes.batch.roles import Role, Sizes
from graphxform.passes.shapes.batch.step import Step, follows

_PICKING = MOVES_DATA - PADS  # which would add elements that are not sizes
_COMPUTING = frozenset({"Cast", "Mul", "Prod", "FloorDiv", "Add", "AddV2", "StopGradient"})
_COMPUTES = "it computes with the batch size"


@follows("Shape ShapeN")
def _shape(step: Step) -> Sequence[Role]:
    roles = [step.batched(slot) if role else None for slot, role in enumerate(step.roles)]
    return [Sizes(frozenset({role.axis}), role.multiple == 1) if role else None for role in roles]


@follows("Size")
def _size(step: Step) -> Sequence[Role]:
    step.batched(0)
    return [Sizes(frozenset({0}))]


@follows("Rank TensorListLength")
def _same_for_any_batch(step: Step) -> Sequence[Role]:
    step.unread.clear()
    return []


@follows(FILLING)
def _fill(step: Step) -> Sequence[Role]:
    axis = step.marked(0)
    return step.lose("its shape depends on the examples") if axis is None else [repeated(step, axis)]


def works_on_sizes(step: Step) -> bool:
    """Whether a node makes integers from sizes alone."""
    op, roles = step.node.op, step.roles
    if op not in _PICKING and op not in _COMPUTING:
        return False
    return any(roles[MOVED_INPUTS.get(op, slice(None))]) and all(
        role is None or isinstance(role, Sizes) for role in roles
    )


def follow_sizes(step: Step) -> Sequence[Role]:
    """The roles of what a node makes of sizes. It is given the power of the batch size in each element."""
    op, slots = step.node.op, range(len(step.roles))
    if any(value.dtype not in INDEX_DTYPES for value in step.node.outputs):
        step.lose(_COMPUTES)
    powers = {slot: _powers(step, slot) for slot in slots[MOVED_INPUTS.get(op, slice(1 if op == "Prod" else None))]}
    results = _moved(step, powers) if op in MOVED_INPUTS else [_computed(step, *powers.values())]
    if any(result.ndim > 1 or not np.isin(result, (0, 1)).all() for result in results):
        step.lose(_COMPUTES)
    is_exact = (op in MOVED_INPUTS or op == "Cast") and all(
        role.is_exact for role in step.roles if isinstance(role, Sizes)
    )
    return [Sizes(frozenset(np.flatnonzero(each).tolist()), is_exact) if each.any() else None for each in results]


def _powers(step: Step, slot: int) -> Array:
    role, shape = step.roles[slot], step.shape(slot)
    if step.op.integers(slot) is None:
        step.lose(f"the length of its input {slot} is not known")
    powers = np.zeros([size for size in shape if isinstance(size, int)], np.int32)
    powers.flat[sorted(role.positions) if isinstance(role, Sizes) else []] = 1
    step.unread.discard(slot)
    return powers


def _moved(step: Step, powers: dict[int, Array]) -> list[Array]:
    node, facts = step.node, list(step.op.facts)
    for slot, array in powers.items():
        facts[slot] = Fact(TensorType(facts[slot].type.dtype, array.shape), array)
    return fold(operation(node, facts)) or step.lose("which sizes it picks is not known")


def _computed(step: Step, first: Array, second: Array | None = None) -> Array:
    op = step.node.op
    if second is None:
        is_reduced = op == "Prod" and step.constants(1)
        return np.asarray(first.sum(keepdims=step.op.attr("keep_dims"))) if is_reduced else first
    if op == "Mul":
        return np.asarray(first + second)
    if op == "FloorDiv":
        sizes, divisors = step.op.constant(0), step.op.constant(1)
        if sizes is not None and divisors is not None and (divisors > 0).all():
            remainders = sizes // step.old**first % np.maximum(divisors // step.old**second, 1)  # for one example
            if not np.any(first * remainders):
                return np.asarray(first - second)
    elif np.all(first == second):
        return np.asarray(first | second)
    return step.lose(_COMPUTES)
