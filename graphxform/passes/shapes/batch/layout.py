"""How the batch passes through ops that move elements about."""

import math
from collections.abc import Iterator, Sequence

from graphxform import Node
from graphxform.dialect.axis_attrs import SliceEntry, SliceKind, slice_entries, sliced_axes
from graphxform.dialect.types import Dim
from graphxform.passes.shapes.batch.arithmetic import follow_axis_map
from graphxform.passes.shapes.batch.roles import Assign, Batched, Resize, Role
from graphxform.passes.shapes.batch.step import MIXES, PICKS, Step, follows


def _product(dims: Sequence[Dim]) -> int | None:
    numbers = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(numbers) if len(numbers) == len(dims) else None


@follows("Reshape QuantizedReshape")
def _reshape(step: Step) -> Sequence[Role]:
    role, shape, marked = step.batched(0), step.result_shape(), step.marked(1)
    places = [place for place in _places(step, role, marked) if marked in (None, place.axis)]
    if not places:
        step.lose("no single dimension of its result is known to hold the examples")
    stated = step.op.integers(1) or [None] * len(shape)
    is_layer_norm = any(_normalizes_rows(use.node) for use in step.node.outputs[0].uses)

    def preference(place: Batched) -> tuple[bool, ...]:
        # A batch of one fits in several places, and each keeps the examples apart. This is the likeliest.
        is_alone = place.multiple == 1
        return is_layer_norm and place.axis == 1, is_alone, is_alone and place.axis == role.axis

    best = max(places, key=preference)
    others = [shape[axis] if item == -1 else item for axis, item in enumerate(stated)]
    others[best.axis] = -1
    if marked is None and stated[best.axis] != -1:
        loose = [item for item in others if isinstance(item, int)]
        step.edits.append(Resize(1, best.axis, tuple(loose) if len(loose) == len(others) and all(loose) else None))
    return [best]


def _normalizes_rows(node: Node) -> bool:
    is_training = node.op.startswith("FusedBatchNorm") and node.attrs["is_training"]
    return bool(is_training and node.attrs["data_format"] == "NCHW" and _has_unit_scale(node))


def _has_unit_scale(norm: Node) -> bool:
    """Whether a batch norm scales by ones, as that within a layer normalization does."""
    scale = norm.inputs[1].node
    return scale.op == "Fill" or (scale.op == "Const" and bool((scale.attrs["value"] == 1).all()))


def _places(step: Step, role: Batched, marked: int | None) -> Iterator[Batched]:
    """Each axis of a Reshape's result that can hold the examples, so that the others do not depend on their number."""
    old, new = step.shape(0), step.result_shape()
    before, after = [*old[: role.axis], role.outer], [role.inner, *old[role.axis + 1 :]]
    for axis, size in enumerate(new):
        fits_before, outer = _divided(before, new[:axis])
        fits_after, inner = _divided(after, new[axis + 1 :])
        if isinstance(size, int):
            known = outer or inner
            if known and size and size % (known * step.old) == 0:
                rest = size // (known * step.old)
                yield Batched(axis, known, rest) if outer else Batched(axis, rest, known)
        elif (fits_before and fits_after) or (1 in (outer, inner) and (step.old == 1 or axis == marked)):
            yield Batched(axis, outer, inner)


def _divided(dims: Sequence[Dim], by: Sequence[Dim]) -> tuple[bool, int | None]:
    """Whether one product of dimensions surely divides another, and the quotient if it is static."""
    rest = [dim for dim in dims if not isinstance(dim, int)]
    for name in (dim for dim in by if not isinstance(dim, int)):
        if name is None or name not in rest:
            return False, None
        rest.remove(name)
    number, divisor = (math.prod(dim for dim in each if isinstance(dim, int)) for each in (dims, by))
    if not (number and divisor) or number % divisor:
        return False, None
    return True, None if rest else number // divisor


@follows("Squeeze")
def _squeeze(step: Step) -> Sequence[Role]:
    axes = step.axis_map()
    reason = "it removes the dimension of the batch, and what follows is written for a single example"
    roles = step.follow(axes, reason)
    if not axes.axis_attrs and step.batched(0).multiple == 1:  # or it would also remove that of a batch of one
        gone = tuple(axis for axis in step.axes(0) if axis not in axes.outputs[0])
        if not gone:
            step.lose("it does nothing but remove the dimension of a batch of one")
        step.edits.append(Assign("squeeze_dims", gone))
    return roles


@follows("ConcatV2 Concat")
def _concat(step: Step) -> Sequence[Role]:
    axes = step.axis_map()
    if not any(isinstance(role, Batched) and role.axis in axes.mixed for role in step.roles):
        return step.follow(axes)
    if not all(step.roles[slot] for slot in axes.inputs):
        step.lose("it adds rows to the batch that belong to no example")
    roles = [step.batched(slot) for slot in axes.inputs]
    if any(role.axis not in axes.mixed or role.inner != roles[0].inner or not role.multiple for role in roles):
        step.lose("its inputs hold the examples in different ways")
    return [Batched(roles[0].axis, sum(role.outer or 0 for role in roles), roles[0].inner)]


@follows("Split")
def _split(step: Step) -> Sequence[Role]:
    role, count = step.batched(1), len(step.node.outputs)
    if role.axis not in step.axis_map().mixed:
        return follow_axis_map(step)
    if role.outer is None or role.outer % count:
        step.lose(PICKS)
    return [Batched(role.axis, role.outer // count, role.inner)] * count


@follows("Tile")
def _tile(step: Step) -> Sequence[Role]:
    if not step.roles[0] and (axis := step.marked(1)) is not None:
        return [repeated(step, axis)]
    role = step.batched(0)
    times = None if step.roles[1] else (step.op.integers(1) or [None] * (role.axis + 1))[role.axis]
    if not isinstance(times, int):
        step.lose("how often it repeats the batch is not known")
    return [Batched(role.axis, role.outer and role.outer * times, role.inner)]


def repeated(step: Step, axis: int) -> Batched:
    """The role of a result that repeats something along an axis, as often as a multiple of the batch size says."""
    size = step.result_shape()[axis]
    return Batched(axis, 1, size // step.old if isinstance(size, int) else None)


@follows("BroadcastTo")
def _broadcast_to(step: Step) -> Sequence[Role]:
    new, old = step.result_shape(), step.shape(0)
    if not step.roles[0] and (axis := step.marked(1)) is not None:
        if axis >= len(new) - len(old) and old[axis - len(new)] != 1:
            step.lose("it broadcasts to the batch size a dimension that may not be 1")
        return [repeated(step, axis)]
    role = step.batched(0)
    axis = role.axis + len(new) - len(old)
    if new[axis] != old[role.axis]:
        step.lose(MIXES)
    step.resize(1, axis)
    return [role.at(axis)]


@follows("SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace")
def _blocks(step: Step) -> Sequence[Role]:
    role = step.batched(0)
    count = math.prod(step.constants(1)) if step.node.op.endswith("ND") else step.op.attr("block_size") ** 2
    if role.axis == 0 and step.node.op.startswith("Space"):
        return [Batched(0, role.outer and role.outer * count, role.inner)]
    if role.axis or role.outer is None or role.outer % count:
        step.lose(MIXES)
    return [Batched(0, role.outer // count, role.inner)]


@follows("Slice")
def _slice(step: Step) -> Sequence[Role]:
    role = step.batched(0)
    begin, size = ((step.op.integers(slot) or [None] * (role.axis + 1))[role.axis] for slot in (1, 2))
    if begin != 0 or size is None or size not in (-1, step.shape(0)[role.axis]):
        step.lose(PICKS)
    step.resize(2, role.axis, takes_any=True)
    return [role]


@follows("StridedSlice")
def _strided_slice(step: Step) -> Sequence[Role]:
    role, shape, strides = step.batched(0), step.shape(0), step.constants(3)
    entries, result_axis = slice_entries(step.op.attr, len(strides)), 0
    for position, axis in sliced_axes(entries, len(shape)) or step.lose(PICKS):
        is_index = position is not None and entries[position].kind is SliceKind.INDEX
        if axis != role.axis:
            result_axis += not is_index
            continue
        if position is not None:
            if is_index or strides[position] != 1:
                step.lose(PICKS)
            _keep_whole(step, position, entries[position], shape[role.axis])
        break
    return [role.at(result_axis)]


def _keep_whole(step: Step, position: int, entry: SliceEntry, size: Dim) -> None:
    """Have a range take the whole batch at any size. It must take all of the old one."""
    begin, end = ((step.op.integers(slot) or [None] * (position + 1))[position] for slot in (1, 2))
    reaches_end = end is not None and (end == size or (isinstance(end, int) and isinstance(size, int) and end > size))
    is_whole = (entry.has_open_begin or begin == 0) and (entry.has_open_end or reaches_end)
    if not is_whole or step.marked(2) not in (None, position):
        step.lose(PICKS)
    if not entry.has_open_end:
        step.edits.append(Assign("end_mask", step.op.attr("end_mask") | 1 << position))
