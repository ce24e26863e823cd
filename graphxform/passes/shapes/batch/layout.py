"""How the batch passes through ops that move elements about."""

import math
from collections.abc import Iterator, Sequence

from graphxform import Node
from graphxform.dialect.types import Dim
from graphxform.passes.shapes.batch.arithmetic import across
from graphxform.passes.shapes.batch.roles import Assign, Batched, Resize, Role
from graphxform.passes.shapes.batch.step import MIXES, Labels, Step, follows

_PICKS = "it picks some examples out of the batch"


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


@follows("ExpandDims")
def _expand_dims(step: Step) -> Sequence[Role]:
    labels: list[int | None] = [*step.axes(0)]
    labels.insert(step.constants(1)[0] % (len(labels) + 1), None)
    return step.follow({0: step.axes(0)}, labels)


@follows("Squeeze")
def _squeeze(step: Step) -> Sequence[Role]:
    role, shape, listed = step.batched(0), step.shape(0), step.op.attr("squeeze_dims")
    if not listed and _product(shape) is None:
        step.lose("which dimensions it removes is not known")
    gone = {axis % len(shape) for axis in listed} or {axis for axis, size in enumerate(shape) if size == 1}
    if role.axis in gone:
        step.lose("it removes the dimension of the batch, and what follows is written for a single example")
    if not listed and role.multiple == 1:  # or it would also remove the dimension of a batch of one
        if not gone:
            step.lose("it does nothing but remove the dimension of a batch of one")
        step.edits.append(Assign("squeeze_dims", tuple(sorted(gone))))
    return [role.at(role.axis - sum(axis < role.axis for axis in gone))]


@follows("Transpose ConjugateTranspose")
def _transpose(step: Step) -> Sequence[Role]:
    axes = step.axes(0)
    return step.follow({0: axes}, [axis % len(axes) for axis in step.constants(1)])


@follows("ConcatV2 Concat")
def _concat(step: Step) -> Sequence[Role]:
    slots = list(range(len(step.roles)))
    [axis] = step.constants(slots.pop(0 if step.node.op == "Concat" else -1))
    axes = step.axes(slots[0])
    axis %= len(axes)
    if not any(isinstance(role, Batched) and role.axis == axis for role in step.roles):
        return step.follow(dict.fromkeys(slots, axes), axes)
    if not all(step.roles[slot] for slot in slots):
        step.lose("it adds rows to the batch that belong to no example")
    roles = [step.batched(slot) for slot in slots]
    if any((role.axis, role.inner) != (axis, roles[0].inner) or not role.multiple for role in roles):
        step.lose("its inputs hold the examples in different ways")
    return [Batched(axis, sum(role.outer or 0 for role in roles), roles[0].inner)]


@follows("Split")
def _split(step: Step) -> Sequence[Role]:
    role, count = step.batched(1), len(step.node.outputs)
    if step.constants(0)[0] % len(step.shape(1)) != role.axis or count == 1:
        return [role] * count
    if role.outer is None or role.outer % count:
        step.lose(_PICKS)
    return [Batched(role.axis, role.outer // count, role.inner)] * count


@follows("SplitV")
def _split_unevenly(step: Step) -> Sequence[Role]:
    return [across(step, step.constants(2))] * len(step.node.outputs)


@follows("Pack")
def _pack(step: Step) -> Sequence[Role]:
    labels: list[int | None] = [*step.axes(0)]
    labels.insert(step.op.attr("axis") % (len(labels) + 1), None)
    return step.follow(dict.fromkeys(range(len(step.roles)), step.axes(0)), labels)


@follows("Unpack")
def _unpack(step: Step) -> Sequence[Role]:
    role, axis = step.batched(0), step.op.attr("axis") % len(step.shape(0))
    if axis == role.axis:
        step.lose("it takes the batch apart into a fixed number of examples")
    return [role.at(role.axis - (axis < role.axis))] * len(step.node.outputs)


@follows("Pad PadV2 MirrorPad")
def _pad(step: Step) -> Sequence[Role]:
    role, amounts = step.batched(0), step.op.integers(1) or []
    if amounts[2 * role.axis : 2 * role.axis + 2] != [0, 0]:
        step.lose("it may pad the dimension of the batch")
    return [role]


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
        step.lose(_PICKS)
    step.resize(2, role.axis, takes_any=True)
    return [role]


@follows("StridedSlice")
def _strided_slice(step: Step) -> Sequence[Role]:
    role, shape, strides = step.batched(0), step.shape(0), step.constants(3)

    def has(mask: str, entry: int) -> bool:
        return bool(step.op.attr(f"{mask}_mask") >> entry & 1)

    indexing = sum(not (has("ellipsis", entry) or has("new_axis", entry)) for entry in range(len(strides)))
    axis = result_axis = 0
    for entry, stride in enumerate(strides):
        if has("ellipsis", entry):
            if role.axis < axis + (skipped := len(shape) - indexing):
                break
            axis, result_axis = axis + skipped, result_axis + skipped
        elif has("new_axis", entry):
            result_axis += 1
        elif axis < role.axis:
            axis, result_axis = axis + 1, result_axis + (not has("shrink_axis", entry))
        else:
            if has("shrink_axis", entry) or stride != 1:
                step.lose(_PICKS)
            _keep_whole(step, entry, shape[axis], has("begin", entry), has("end", entry))
            break
    return [role.at(result_axis + role.axis - axis)]


def _keep_whole(step: Step, entry: int, size: Dim, from_start: bool, to_end: bool) -> None:
    begin, end = ((step.op.integers(slot) or [None] * (entry + 1))[entry] for slot in (1, 2))
    covers = end is not None and (end == size or (isinstance(end, int) and isinstance(size, int) and end > size))
    if not (from_start or begin == 0) or not (to_end or covers) or step.marked(2) not in (None, entry):
        step.lose(_PICKS)
    if not to_end:
        step.edits.append(Assign("end_mask", step.op.attr("end_mask") | 1 << entry))


@follows("Gather GatherV2 ResourceGather")
def _gather(step: Step) -> Sequence[Role]:
    indices, shared = step.axes(1), step.op.attr("batch_dims", 0)
    if not (step.roles[0] or shared or step.node.op == "GatherV2"):
        return [step.batched(1)]
    table = step.axes(0)
    shared += len(indices) if shared < 0 else 0
    axis = step.constants(2)[0] % len(table) if step.node.op == "GatherV2" else shared
    if isinstance(role := step.roles[0], Batched) and role.axis == axis:
        step.lose(_PICKS)
    own: Labels = [("index", each) for each in indices[shared:]]
    return step.follow({0: table, 1: [*table[:shared], *own]}, [*table[:axis], *own, *table[axis + 1 :]])


@follows("GatherNd")
def _gather_nd(step: Step) -> Sequence[Role]:
    return step.lose(_PICKS) if step.roles[0] else [across(step, [-1], slot=1)]


@follows("OneHot")
def _one_hot(step: Step) -> Sequence[Role]:
    role, axis = step.batched(0), step.op.attr("axis")
    return [role.at(role.axis + (0 <= axis <= role.axis))]


@follows("ReverseSequence")
def _reverse_sequence(step: Step) -> Sequence[Role]:
    axes, reversed_axis = step.axes(0), step.op.attr("seq_dim")
    kept = [None if axis == reversed_axis else axis for axis in axes]
    return step.follow({0: axes, 1: [step.op.attr("batch_dim")]}, kept)
