"""The layout rewrites of the ops that can work in either layout."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from graphxform import Node, Shape, Value
from graphxform.analysis.analyses import Analyses
from graphxform.analysis.operations import operation
from graphxform.dialect.axes import MAPPED, PER_IMAGE, Labels, UnknownAxesError, axis_map
from graphxform.dialect.axis_attrs import SliceEntry, SliceKind, slice_entries, sliced_axes
from graphxform.dialect.operation import Array
from graphxform.dialect.traits import (
    SHAPE_QUERIES,
    WITHOUT_REF,
)
from graphxform.errors import Declined
from graphxform.passes.layout.orders import LayoutRewrite, Order, arranged, as_order, as_reshape, order_for, without

_GATHER_AXIS = 2  # a slot
_WHOLE = SliceEntry(SliceKind.RANGE, has_open_begin=True, has_open_end=True)


@dataclass(frozen=True)
class _Site:
    """A node, the layout to bring it into, and what is proved around it. Its methods decline if that is too little."""

    node: Node
    layout: str
    analyses: Analyses

    def shape(self, value: Value) -> Shape:
        shape = self.analyses.fact(value).type.shape
        if shape is None:
            raise Declined
        return shape

    def order(self, rank: int) -> Order:
        """The order of a tensor of this rank in the new layout."""
        if order := order_for(self.layout, rank):
            return order
        raise Declined

    def order_of(self, value: Value) -> Order:
        return self.order(len(self.shape(value)))

    def numbers(self, slot: int) -> Array:
        elements = self.analyses.fact(self.node.inputs[slot]).constant()
        if elements is None or self.node in self.analyses.proved.contradictions:
            raise Declined
        return elements


def _from_axis_map(site: _Site) -> LayoutRewrite | None:
    """Put the axes that the op's settings count in the new order, and have every tensor and setting follow."""
    node, analyses = site.node, site.analyses
    axes = axis_map(operation(node, [analyses.fact(value) for value in node.inputs]))
    if axes.counted is None:
        return None
    order = site.order(len(axes.counted))
    places = {label: place for place, label in enumerate(arranged(axes.counted, order))}

    def order_of(labels: Labels) -> Order:
        # The axis of a gather's indices takes the place of the one that they index.
        ranks = [places[label if label in places else axes.axis_inputs[_GATHER_AXIS][0]] for label in labels]
        return as_order(sorted(range(len(labels)), key=ranks.__getitem__))

    rewrite = LayoutRewrite(
        gives=dict(enumerate(map(order_of, axes.outputs))), rows=dict.fromkeys(axes.per_axis_inputs, order)
    )
    for slot, labels in axes.inputs.items():
        value = node.inputs[slot]
        if len(labels) == len(order) or (len(labels) > 1 and not axes.broadcast):
            rewrite.reads[slot] = order_of(labels)
        elif axes.broadcast and any(size != 1 for size in site.shape(value)):
            if analyses.constant(value) is None and as_reshape(site.shape(value), (), order) is None:
                return None
            rewrite.broadcast[slot] = order
    for slot, named in axes.axis_inputs.items():
        rewrite.constants[slot] = np.reshape(list(map(order.index, named)), site.numbers(slot).shape).astype(int)
    for name, named in axes.axis_attrs.items():
        moved = list(map(order.index, named))
        rewrite.attrs[name] = moved if isinstance(node.attrs[name], list) else moved[0]
    for name in axes.per_axis_attrs:
        if (stated := node.attrs[name]) is not None:
            if len(stated) != len(order):
                return None
            rewrite.attrs[name] = Shape(arranged(stated, order))
    return rewrite


def _identity_n(site: _Site) -> LayoutRewrite:
    ranks = (site.analyses.fact(value).type.rank or 0 for value in site.node.inputs)
    orders = {slot: order for slot, rank in enumerate(ranks) if (order := order_for(site.layout, rank))}
    return LayoutRewrite(orders, orders)


def _transpose(site: _Site) -> LayoutRewrite | None:
    """It reads any order, since its permutation can make up for that."""
    axes, rank = site.numbers(1), site.analyses.fact(site.node.inputs[0]).type.rank
    if axes.ndim != 1 or rank not in (None, len(axes)) or sorted(axes.tolist()) != list(range(len(axes))):
        return None
    return LayoutRewrite(gives={0: order_for(site.layout, len(axes))}, rows={1: as_order(axes.tolist())})


def _reshape(site: _Site) -> LayoutRewrite | None:
    result = site.node.outputs[0]
    order = site.order_of(result)
    sizes = as_reshape(site.shape(result), (), order)
    return None if sizes is None else LayoutRewrite(gives={0: order}, constants={1: sizes})


def _strided_slice(site: _Site) -> LayoutRewrite | None:
    """The new form has one entry for each axis. The masks hide the bounds that a whole axis is given."""
    order, steps = site.order_of(site.node.inputs[0]), site.numbers(3).ravel().tolist()
    entries = slice_entries(site.node.attrs.__getitem__, len(steps))
    pairs = sliced_axes(entries, len(order))
    if pairs is None or site.node.attrs["new_axis_mask"] or not steps:
        return None
    positions = arranged([position for position, _ in pairs], order)
    moved = [_WHOLE if position is None else entries[position] for position in positions]
    is_index = [entry.kind is SliceKind.INDEX for entry in moved]
    masks = {
        "begin_mask": _mask(entry.has_open_begin for entry in moved),
        "end_mask": _mask(entry.has_open_end for entry in moved),
        "ellipsis_mask": 0,
        "shrink_axis_mask": _mask(is_index),
    }
    rows = tuple(position or 0 for position in positions)
    strides = [1 if position is None else steps[position] for position in positions]
    return LayoutRewrite(
        {0: order}, {0: without(order, [*compress(order, is_index)])}, masks, {3: strides}, {1: rows, 2: rows}
    )


def _mask(bits: Iterable[bool]) -> int:
    return sum(bit << position for position, bit in enumerate(bits))


def _blocks(site: _Site) -> LayoutRewrite | None:
    """The ops around a dilated convolution. The batch is made up as before, unless the channels are divided too."""
    order, sizes, borders = site.order_of(site.node.inputs[0]), site.numbers(1).tolist(), site.numbers(2).tolist()
    idle = (1, [0, 0])
    rows = [idle, *zip(sizes, borders, strict=False), *[idle] * (len(order) - len(sizes) - 1)]
    if len(rows) != len(order) or rows[1 if site.layout == "NHWC" else -1] != idle:
        return None
    rows = arranged(rows, order)[1 : -1 if site.layout == "NHWC" else None]
    return LayoutRewrite(
        {0: order}, {0: order}, constants={1: [size for size, _ in rows], 2: [border for _, border in rows]}
    )


def _measuring(site: _Site) -> LayoutRewrite:
    orders = dict(enumerate(map(site.order_of, site.node.inputs)))
    return LayoutRewrite(orders, measures=orders if site.node.op in ("Shape", "ShapeN") else {})


EITHER_LAYOUT: dict[str, Callable[[_Site], LayoutRewrite | None]] = {
    **dict.fromkeys(MAPPED - PER_IMAGE.keys() - WITHOUT_REF.keys() - {"Print"}, _from_axis_map),
    **dict.fromkeys(SHAPE_QUERIES, _measuring),
    **dict.fromkeys(["SpaceToBatchND", "BatchToSpaceND"], _blocks),
    "IdentityN": _identity_n,
    "Reshape": _reshape,
    "Transpose": _transpose,
    "StridedSlice": _strided_slice,
}


def neutral_rewrite(node: Node, layout: str, analyses: Analyses) -> LayoutRewrite | None:
    """How to bring a sound node of one of these ops from the other layout into this one, if enough is proved."""
    try:
        return EITHER_LAYOUT[node.op](_Site(node, layout, analyses))
    except (Declined, UnknownAxesError):
        return None
