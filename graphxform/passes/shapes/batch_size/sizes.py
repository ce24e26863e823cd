"""How the batch size passes through arithmetic on shapes, and becomes a dimension again."""

from collections.abc import Sequence

import numpy as np

from graphxform import TensorType
from graphxform.analysis.operations import operation
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.dialect.evaluation import fold
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.traits import FILLING, MOVED_INPUTS, MOVES_DATA, PADS
from graphxform.passes.shapes.batch_size.batch_info import BatchInfo, Sizes
from graphxform.passes.shapes.batch_size.layout import repeated
from graphxform.passes.shapes.batch_size.rule_context import RuleContext, transfer

_PICKING = MOVES_DATA - PADS  # which would add elements that are not sizes
_COMPUTING = frozenset({"Cast", "Mul", "Prod", "FloorDiv", "Add", "AddV2", "StopGradient"})
_COMPUTES = "it computes with the batch size"


@transfer("Shape ShapeN")
def _shape(site: RuleContext) -> Sequence[BatchInfo]:
    infos = [site.batched(slot) if info else None for slot, info in enumerate(site.infos)]
    return [Sizes(frozenset({info.axis}), info.multiple == 1) if info else None for info in infos]


@transfer("Size")
def _size(site: RuleContext) -> Sequence[BatchInfo]:
    site.batched(0)
    return [Sizes(frozenset({0}))]


@transfer("Rank TensorListLength")
def _same_for_any_batch(site: RuleContext) -> Sequence[BatchInfo]:
    site.unread.clear()
    return []


@transfer(FILLING)
def _fill(site: RuleContext) -> Sequence[BatchInfo]:
    axis = site.marked(0)
    return site.give_up("its shape depends on the examples") if axis is None else [repeated(site, axis)]


def works_on_sizes(site: RuleContext) -> bool:
    """Whether a node makes integers from sizes alone."""
    op, infos = site.node.op, site.infos
    if op not in _PICKING and op not in _COMPUTING:
        return False
    return any(infos[MOVED_INPUTS.get(op, slice(None))]) and all(
        info is None or isinstance(info, Sizes) for info in infos
    )


def follow_sizes(site: RuleContext) -> Sequence[BatchInfo]:
    """The batch infos of what a node makes of sizes. It is given the power of the batch size in each element."""
    op, slots = site.node.op, range(len(site.infos))
    if any(value.dtype not in INDEX_DTYPES for value in site.node.outputs):
        site.give_up(_COMPUTES)
    powers = {slot: _powers(site, slot) for slot in slots[MOVED_INPUTS.get(op, slice(1 if op == "Prod" else None))]}
    results = _moved(site, powers) if op in MOVED_INPUTS else [_computed(site, *powers.values())]
    if any(result.ndim > 1 or not np.isin(result, (0, 1)).all() for result in results):
        site.give_up(_COMPUTES)
    is_exact = (op in MOVED_INPUTS or op == "Cast") and all(
        info.is_exact for info in site.infos if isinstance(info, Sizes)
    )
    return [Sizes(frozenset(np.flatnonzero(each).tolist()), is_exact) if each.any() else None for each in results]


def _powers(site: RuleContext, slot: int) -> Array:
    info, shape = site.infos[slot], site.shape(slot)
    if site.op.integers(slot) is None:
        site.give_up(f"the length of its input {slot} is not known")
    powers = np.zeros([size for size in shape if isinstance(size, int)], np.int32)
    powers.flat[sorted(info.positions) if isinstance(info, Sizes) else []] = 1
    site.unread.discard(slot)
    return powers


def _moved(site: RuleContext, powers: dict[int, Array]) -> list[Array]:
    node, facts = site.node, list(site.op.facts)
    for slot, array in powers.items():
        facts[slot] = Fact(TensorType(facts[slot].type.dtype, array.shape), array)
    return fold(operation(node, facts)) or site.give_up("which sizes it picks is not known")


def _computed(site: RuleContext, first: Array, second: Array | None = None) -> Array:
    op = site.node.op
    if second is None:
        is_reduced = op == "Prod" and site.constants(1)
        return np.asarray(first.sum(keepdims=site.op.attr("keep_dims"))) if is_reduced else first
    if op == "Mul":
        return np.asarray(first + second)
    if op == "FloorDiv":
        sizes, divisors = site.op.constant(0), site.op.constant(1)
        if sizes is not None and divisors is not None and (divisors > 0).all():
            remainders = sizes // site.old**first % np.maximum(divisors // site.old**second, 1)  # for one example
            if not np.any(first * remainders):
                return np.asarray(first - second)
    elif np.all(first == second):
        return np.asarray(first | second)
    return site.give_up(_COMPUTES)
