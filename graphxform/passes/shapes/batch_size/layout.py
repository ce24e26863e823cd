"""How the batch passes through ops that move elements about."""

import math
from collections.abc import Iterator, Sequence

from graphxform import Node
from graphxform.analysis.training import is_layer_norm
from graphxform.dialect.axis_attrs import SliceEntry, SliceKind, slice_entries, sliced_axes
from graphxform.dialect.types import Dim
from graphxform.passes.shapes.batch_size.arithmetic import follow_axis_map
from graphxform.passes.shapes.batch_size.batch_info import Assign, Batched, BatchInfo, Resize
from graphxform.passes.shapes.batch_size.rule_context import MIXES, PICKS, RuleContext, transfer


@transfer("Reshape QuantizedReshape")
def _reshape(site: RuleContext) -> Sequence[BatchInfo]:
    info, shape, marked = site.batched(0), site.result_shape(), site.marked(1)
    places = [place for place in _places(site, info, marked) if marked in (None, place.axis)]
    if not places:
        site.give_up("no single dimension of its result is known to hold the examples")
    stated = site.op.integers(1) or [None] * len(shape)
    feeds_layer_norm = any(_normalizes_rows(use.node) for use in site.node.outputs[0].uses)

    def preference(place: Batched) -> tuple[bool, ...]:
        # A batch of one fits in several places, and each keeps the examples apart. This is the likeliest.
        is_alone = place.multiple == 1
        return feeds_layer_norm and place.axis == 1, is_alone, is_alone and place.axis == info.axis

    best = max(places, key=preference)
    others = [shape[axis] if item == -1 else item for axis, item in enumerate(stated)]
    others[best.axis] = -1
    if marked is None and stated[best.axis] != -1:
        loose = [item for item in others if isinstance(item, int)]
        site.edits.append(Resize(1, best.axis, tuple(loose) if len(loose) == len(others) and all(loose) else None))
    return [best]


def _normalizes_rows(node: Node) -> bool:
    """Whether a Reshape's reader is the batch norm within a layer normalization."""
    return is_layer_norm(node, lambda _: None) and node.attrs["is_training"] and node.attrs["data_format"] == "NCHW"


def _places(site: RuleContext, info: Batched, marked: int | None) -> Iterator[Batched]:
    """Each axis of a Reshape's result that can hold the examples, so that the others do not depend on their number."""
    old, new = site.shape(0), site.result_shape()
    before, after = [*old[: info.axis], info.outer], [info.inner, *old[info.axis + 1 :]]
    for axis, size in enumerate(new):
        fits_before, outer = _divided(before, new[:axis])
        fits_after, inner = _divided(after, new[axis + 1 :])
        if isinstance(size, int):
            known = outer or inner
            if known and size and size % (known * site.old) == 0:
                rest = size // (known * site.old)
                yield Batched(axis, known, rest) if outer else Batched(axis, rest, known)
        elif (fits_before and fits_after) or (1 in (outer, inner) and (site.old == 1 or axis == marked)):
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


@transfer("Squeeze")
def _squeeze(site: RuleContext) -> Sequence[BatchInfo]:
    axes = site.axis_map()
    reason = "it removes the dimension of the batch, and what follows is written for a single example"
    infos = site.follow(axes, reason)
    if not axes.axis_attrs and site.batched(0).multiple == 1:  # or it would also remove that of a batch of one
        gone = tuple(axis for axis in site.axes(0) if axis not in axes.outputs[0])
        if not gone:
            site.give_up("it does nothing but remove the dimension of a batch of one")
        site.edits.append(Assign("squeeze_dims", gone))
    return infos


@transfer("ConcatV2 Concat")
def _concat(site: RuleContext) -> Sequence[BatchInfo]:
    axes = site.axis_map()
    if not any(isinstance(info, Batched) and info.axis in axes.mixed for info in site.infos):
        return site.follow(axes)
    if not all(site.infos[slot] for slot in axes.inputs):
        site.give_up("it adds rows to the batch that belong to no example")
    infos = [site.batched(slot) for slot in axes.inputs]
    if any(info.axis not in axes.mixed or info.inner != infos[0].inner or not info.multiple for info in infos):
        site.give_up("its inputs hold the examples in different ways")
    return [Batched(infos[0].axis, sum(info.outer or 0 for info in infos), infos[0].inner)]


@transfer("Split")
def _split(site: RuleContext) -> Sequence[BatchInfo]:
    info, count = site.batched(1), len(site.node.outputs)
    if info.axis not in site.axis_map().mixed:
        return follow_axis_map(site)
    if info.outer is None or info.outer % count:
        site.give_up(PICKS)
    return [Batched(info.axis, info.outer // count, info.inner)] * count


@transfer("Tile")
def _tile(site: RuleContext) -> Sequence[BatchInfo]:
    if not site.infos[0] and (axis := site.marked(1)) is not None:
        return [repeated(site, axis)]
    info = site.batched(0)
    times = None if site.infos[1] else (site.op.integers(1) or [None] * (info.axis + 1))[info.axis]
    if not isinstance(times, int):
        site.give_up("how often it repeats the batch is not known")
    return [Batched(info.axis, info.outer and info.outer * times, info.inner)]


def repeated(site: RuleContext, axis: int) -> Batched:
    """The batch info of a result that repeats something along an axis, a multiple of the batch size times."""
    size = site.result_shape()[axis]
    return Batched(axis, 1, size // site.old if isinstance(size, int) else None)


@transfer("BroadcastTo")
def _broadcast_to(site: RuleContext) -> Sequence[BatchInfo]:
    new, old = site.result_shape(), site.shape(0)
    if not site.infos[0] and (axis := site.marked(1)) is not None:
        if axis >= len(new) - len(old) and old[axis - len(new)] != 1:
            site.give_up("it broadcasts to the batch size a dimension that may not be 1")
        return [repeated(site, axis)]
    info = site.batched(0)
    axis = info.axis + len(new) - len(old)
    if new[axis] != old[info.axis]:
        site.give_up(MIXES)
    site.resize(1, axis)
    return [info.at(axis)]


@transfer("SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace")
def _blocks(site: RuleContext) -> Sequence[BatchInfo]:
    info = site.batched(0)
    count = math.prod(site.constants(1)) if site.node.op.endswith("ND") else site.op.attr("block_size") ** 2
    if info.axis == 0 and site.node.op.startswith("Space"):
        return [Batched(0, info.outer and info.outer * count, info.inner)]
    if info.axis or info.outer is None or info.outer % count:
        site.give_up(MIXES)
    return [Batched(0, info.outer // count, info.inner)]


@transfer("Slice")
def _slice(site: RuleContext) -> Sequence[BatchInfo]:
    info = site.batched(0)
    begin, size = ((site.op.integers(slot) or [None] * (info.axis + 1))[info.axis] for slot in (1, 2))
    if begin != 0 or size is None or size not in (-1, site.shape(0)[info.axis]):
        site.give_up(PICKS)
    site.resize(2, info.axis, takes_any=True)
    return [info]


@transfer("StridedSlice")
def _strided_slice(site: RuleContext) -> Sequence[BatchInfo]:
    info, shape, strides = site.batched(0), site.shape(0), site.constants(3)
    entries, result_axis = slice_entries(site.op.attr, len(strides)), 0
    for position, axis in sliced_axes(entries, len(shape)) or site.give_up(PICKS):
        is_index = position is not None and entries[position].kind is SliceKind.INDEX
        if axis != info.axis:
            result_axis += not is_index
            continue
        if position is not None:
            if is_index or strides[position] != 1:
                site.give_up(PICKS)
            _keep_whole(site, position, entries[position], shape[info.axis])
        break
    return [info.at(result_axis)]


def _keep_whole(site: RuleContext, position: int, entry: SliceEntry, size: Dim) -> None:
    """Have a range take the whole batch at any size. It must take all of the old one."""
    begin, end = ((site.op.integers(slot) or [None] * (position + 1))[position] for slot in (1, 2))
    reaches_end = end is not None and (end == size or (isinstance(end, int) and isinstance(size, int) and end > size))
    is_whole = (entry.has_open_begin or begin == 0) and (entry.has_open_end or reaches_end)
    if not is_whole or site.marked(2) not in (None, position):
        site.give_up(PICKS)
    if not entry.has_open_end:
        site.edits.append(Assign("end_mask", site.op.attr("end_mask") | 1 << position))
