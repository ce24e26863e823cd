"""The recipes of the ops that can work in either layout."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphxform import Node, Shape
from graphxform.analysis.analyses import Analyses
from graphxform.dialect.evaluation import SHAPE_QUERIES
from graphxform.dialect.families import ALIKE, BROADCASTING, REDUCTIONS, UNARY
from graphxform.dialect.forwarding import PASS_THROUGH, WITHOUT_REF
from graphxform.passes.layout.orders import Order, Recipe, arranged, as_order, as_reshape, order_for, without


class _UnknownError(Exception):
    """A recipe needs a rank or a number that is not proved."""


@dataclass(frozen=True)
class _Site:
    """A node, the layout to bring it into, and what is proved around it."""

    node: Node
    layout: str
    analyses: Analyses

    def shape(self, slot: int | None) -> Shape:
        """The shape of an input, or else of the first output."""
        shape = self.analyses.fact(self.node.outputs[0] if slot is None else self.node.inputs[slot]).type.shape
        if shape is None:
            raise _UnknownError
        return shape

    def order(self, slot: int | None) -> Order:
        """The order of an input in the new layout, or else of the first output."""
        if order := order_for(self.layout, len(self.shape(slot))):
            return order
        raise _UnknownError

    def numbers(self, slot: int) -> Any:
        fact = self.analyses.fact(self.node.inputs[slot])
        if not fact.is_constant or self.node in self.analyses.proved.contradictions:
            raise _UnknownError
        return fact.array()

    def alike(self, slots: Iterable[int], order: Order, **more: Any) -> Recipe:
        """The recipe in which some inputs and all outputs have one order."""
        return Recipe(dict.fromkeys(slots, order), dict.fromkeys(range(len(self.node.outputs)), order), **more)


def _axes(numbers: Any, order: Order) -> list[int]:
    """Axes, counted from the start."""
    axes = np.ravel(numbers).tolist()
    if not all(-len(order) <= axis < len(order) for axis in axes):
        raise _UnknownError
    return [axis % len(order) for axis in axes]


def _moved(numbers: Any, order: Order) -> Any:
    """Where some axes are in another order, in the form in which they were given."""
    return np.reshape([order.index(axis) for axis in _axes(numbers, order)], np.shape(numbers)).astype(int)


def _elementwise(site: _Site) -> Recipe | None:
    order = site.order(None)
    recipe = site.alike((), order)
    for slot, value in enumerate(site.node.inputs):
        shape = site.shape(slot)
        if len(shape) == len(order):
            recipe.reads[slot] = order
        elif site.node.op == "Select" and shape:  # a vector that chooses along the batch, which stays where it is
            continue
        elif any(size != 1 for size in shape):
            if site.analyses.constant(value) is None and as_reshape(shape, (), order) is None:
                return None
            recipe.broadcast[slot] = order
    if site.node.op == "AccumulateNV2" or site.node.op == "EnsureShape":
        if (stated := site.node.attrs["shape"]) is not None and len(stated) != len(order):
            return None
        recipe.attrs = {} if stated is None else {"shape": Shape(arranged(stated, order))}
    return recipe


def _forwarding(site: _Site) -> Recipe:
    return site.alike([0], site.order(0))


def _forwarding_several(site: _Site) -> Recipe:
    ranks = (site.analyses.fact(value).type.rank or 0 for value in site.node.inputs)
    orders = {slot: order for slot, rank in enumerate(ranks) if (order := order_for(site.layout, rank))}
    return Recipe(orders, orders)


def _merge(site: _Site) -> Recipe:
    order = site.order(None)
    if any(site.order(slot) != order for slot in range(len(site.node.inputs))):
        raise _UnknownError
    return Recipe(dict.fromkeys(range(len(site.node.inputs)), order), {0: order})


def _transpose(site: _Site) -> Recipe | None:
    """It reads any order, since its permutation can make up for that."""
    axes, rank = site.numbers(1), site.analyses.fact(site.node.inputs[0]).type.rank
    if axes.ndim != 1 or rank not in (None, len(axes)) or sorted(axes.tolist()) != list(range(len(axes))):
        return None
    return Recipe(gives={0: order_for(site.layout, len(axes))}, rows={1: as_order(axes.tolist())})


def _reshape(site: _Site) -> Recipe | None:
    order = site.order(None)
    sizes = as_reshape(site.shape(None), (), order)
    return None if sizes is None else Recipe(gives={0: order}, constants={1: sizes})


def _along_axes(site: _Site) -> Recipe:
    """Joining, splitting, reversing and scanning, which keep the rank and are told their axes in one input."""
    op, count = site.node.op, len(site.node.inputs)
    slot = 0 if op in ("Concat", "Split") else count - 1
    data = [0] if op == "SplitV" else [other for other in range(count) if other != slot]
    order = site.order(None)
    return site.alike(data, order, constants={slot: _moved(site.numbers(slot), order)})


def _row_for_each_axis(site: _Site) -> Recipe:
    order = site.order(0)
    return site.alike([0], order, rows=dict.fromkeys((1, 2) if site.node.op == "Slice" else (1,), order))


def _reduction(site: _Site) -> Recipe:
    order, axes = site.order(0), site.numbers(1)
    left = order if site.node.attrs.get("keep_dims") else without(order, set(_axes(axes, order)))
    return Recipe({0: order}, {0: left}, constants={1: _moved(axes, order)})


def _dropping_axes(site: _Site) -> Recipe | None:
    name, order = "squeeze_dims" if site.node.op == "Squeeze" else "axis", site.order(0)
    if (axes := site.node.attrs[name]) == []:
        return None
    recipe = site.alike((), without(order, set(_axes(axes, order))), attrs={name: _moved(axes, order).tolist()})
    recipe.reads[0] = order
    return recipe


def _adding_an_axis(site: _Site) -> Recipe:
    order, is_pack = site.order(None), site.node.op == "Pack"
    axis = site.node.attrs["axis"] if is_pack else site.numbers(1)
    given, moved = without(order, _axes(axis, order)), _moved(axis, order)
    if is_pack:
        return Recipe(dict.fromkeys(range(len(site.node.inputs)), given), {0: order}, {"axis": int(moved)})
    return Recipe({0: given}, {0: order}, constants={1: moved})


def _strided_slice(site: _Site) -> Recipe | None:
    order, steps, attrs = site.order(0), site.numbers(3).ravel().tolist(), site.node.attrs
    entries: list[int | None] = list(range(len(steps)))  # for each axis, the entry that slices it
    dots = [entry for entry in range(len(steps)) if attrs["ellipsis_mask"] >> entry & 1]
    start = dots[0] if dots else len(steps)
    entries[start : start + 1] = [None] * (len(order) - len(steps) + len(dots))
    if attrs["new_axis_mask"] or len(dots) > 1 or len(entries) != len(order) or not steps:
        return None
    moved = arranged(entries, order)

    def mask(name: str, of_whole_axes: int) -> int:
        return sum((of_whole_axes if e is None else attrs[name] >> e & 1) << axis for axis, e in enumerate(moved))

    masks = {name: mask(name, 1) for name in ("begin_mask", "end_mask")}
    masks |= {"ellipsis_mask": 0, "shrink_axis_mask": mask("shrink_axis_mask", 0)}
    dropped = [axis for index, axis in enumerate(order) if masks["shrink_axis_mask"] >> index & 1]
    rows = tuple(entry or 0 for entry in moved)  # the masks hide what a whole axis is given
    strides = [1 if entry is None else steps[entry] for entry in moved]
    return Recipe({0: order}, {0: without(order, dropped)}, masks, {3: strides}, {1: rows, 2: rows})


def _blocks(site: _Site) -> Recipe | None:
    """The ops around a dilated convolution. The batch is made up as before, unless the channels are divided too."""
    order, sizes, borders = site.order(0), site.numbers(1).tolist(), site.numbers(2).tolist()
    idle = (1, [0, 0])
    rows = [idle, *zip(sizes, borders, strict=False), *[idle] * (len(order) - len(sizes) - 1)]
    if len(rows) != len(order) or rows[1 if site.layout == "NHWC" else -1] != idle:
        return None
    rows = arranged(rows, order)[1 : -1 if site.layout == "NHWC" else None]
    return site.alike([0], order, constants={1: [size for size, _ in rows], 2: [border for _, border in rows]})


def _measuring(site: _Site) -> Recipe:
    orders = {slot: site.order(slot) for slot in range(len(site.node.inputs))}
    return Recipe(orders, measures=orders if site.node.op in ("Shape", "ShapeN") else {})


_OTHER_ELEMENTWISE = """Equal NotEqual Select SelectV2 ClipByValue EnsureShape FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars""".split()
_FAMILIES: list[tuple[Iterable[str], Callable[[_Site], Recipe | None]]] = [
    ([*UNARY, *BROADCASTING, *ALIKE, *_OTHER_ELEMENTWISE], _elementwise),
    ({*PASS_THROUGH, *WITHOUT_REF.values()} - {"IdentityN", "RefIdentity", "Merge"}, _forwarding),
    (["IdentityN"], _forwarding_several),
    (["Merge"], _merge),
    (["Reshape"], _reshape),
    (["Transpose"], _transpose),
    ("Concat ConcatV2 Split SplitV ReverseV2 Cumsum Cumprod".split(), _along_axes),
    ("Pad PadV2 MirrorPad Slice Tile".split(), _row_for_each_axis),
    ([*REDUCTIONS, "ArgMax", "ArgMin"], _reduction),
    (["Squeeze", "Unpack"], _dropping_axes),
    (["ExpandDims", "Pack"], _adding_an_axis),
    (["StridedSlice"], _strided_slice),
    (["SpaceToBatchND", "BatchToSpaceND"], _blocks),
    (SHAPE_QUERIES, _measuring),
]
EITHER_LAYOUT = {op: make for ops, make in _FAMILIES for op in ops}


def free_recipe(node: Node, layout: str, analyses: Analyses) -> Recipe | None:
    """How to bring a sound node of one of these ops from the other layout into this one, if enough is proved."""
    try:
        return EITHER_LAYOUT[node.op](_Site(node, layout, analyses))
    except _UnknownError:
        return None
