"""Tensor lists."""

from typing import Any

from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.reducing import largest, running_sum
from graphxform.export.registry import translates
from graphxform.export.tensor_lists import UNSET, TensorList, is_uniform, item_type
from graphxform.ir.node import Node
from graphxform.ir.value import Value


def _blank(b: Builder, value: Value, stated: Expr, length: Expr) -> TensorList:
    """A list of unset items, which are zeros as far as their shape is known."""
    type = item_type(b, value)
    shape = list(type.shape or ())
    sizes = [b.constant(size if isinstance(size, int) else 0) for size in shape]
    if is_uniform(b, value):
        return TensorList(moves.fill(b, [length, *sizes], 0, type.dtype), is_blank=True)
    if stated.rank:
        sizes = [size.at_least(moves.item(stated.as_index(), axis)) for axis, size in enumerate(sizes)]
    rows = moves.fill(b, [length, *sizes], 0, type.dtype)
    return TensorList(rows, moves.fill(b, [length, len(shape)], UNSET, b.index), is_blank=True)


@translates("TensorListReserve")
def reserve(node: Node, b: Builder, stated: Expr, length: Expr) -> TensorList:
    return _blank(b, node.outputs[0], stated, moves.index(length))


@translates("EmptyTensorList")
def empty(node: Node, b: Builder, stated: Expr, _: Expr) -> TensorList:
    return _blank(b, node.outputs[0], stated, b.constant(0))


@translates("TensorListFromTensor")
def from_tensor(node: Node, b: Builder, x: Expr, _: Expr) -> TensorList:
    return TensorList(moves.ranked(x, len(item_type(b, node.outputs[0]).shape or ()) + 1))


@translates("TensorListLength")
def length(node: Node, b: Builder, items: TensorList) -> Expr:
    return items.length


@translates("TensorListStack")
def stack(node: Node, b: Builder, items: TensorList, stated: Expr) -> Expr:
    return items.rows if items.sizes is None else items.fitted(items.common_shape(stated))


@translates("TensorListGather")
def gather(node: Node, b: Builder, items: TensorList, positions: Expr, stated: Expr) -> Expr:
    positions = moves.flatten(positions)
    picked = TensorList(moves.gather(items.rows, positions), items.sizes and moves.gather(items.sizes, positions))
    return stack(node, b, picked, stated)


@translates("TensorListGetItem")
def get_item(node: Node, b: Builder, items: TensorList, position: Expr, stated: Expr) -> Expr:
    position = moves.scalar(position)
    if items.sizes is None:
        return moves.gather(items.rows, position)
    own = moves.gather(items.sizes, position)
    row = TensorList(moves.gather(items.rows, moves.unsqueeze(position, [0])))
    return moves.squeeze(row.fitted((own >= 0).choose(own, items.common_shape(stated))), [0])


def _written(node: Node, items: TensorList, positions: Expr, new: TensorList) -> TensorList:
    """A list in which some items are those of another."""
    b = positions.builder
    if items.sizes is None and is_uniform(b, node.outputs[0]):
        return TensorList(moves.scatter_rows(items.rows, positions, new.rows))
    rows = items.grown(moves.shape_of(new.rows, 1))
    rows = moves.scatter_rows(rows, positions, new.grown(moves.shape_of(rows, 1)))
    return TensorList(rows, moves.scatter_rows(items.all_sizes(), positions, new.all_sizes()))


def _resized(node: Node, items: TensorList, size: Expr) -> TensorList:
    b = size.builder

    def resized(rows: Expr, filler: int) -> Expr:
        return moves.cut(moves.pad_axis(rows, 0, 0, (size - items.length).at_least(0), filler), [0], [0], [size])

    is_plain = items.sizes is None and is_uniform(b, node.outputs[0])
    return TensorList(resized(items.rows, 0), None if is_plain else resized(items.all_sizes(), UNSET), items.is_blank)


def _single(items: TensorList, x: Expr) -> TensorList:
    return TensorList(moves.unsqueeze(moves.ranked(x, items.rows.rank - 1), [0]))


@translates("TensorListResize")
def resize(node: Node, b: Builder, items: TensorList, size: Expr) -> TensorList:
    return _resized(node, items, moves.index(size))


@translates("TensorListSetItem")
def set_item(node: Node, b: Builder, items: TensorList, position: Expr, x: Expr) -> TensorList:
    position = moves.index(position)
    if node.attrs.get("resize_if_index_out_of_bounds"):
        items = _resized(node, items, items.length.at_least(position + 1))
    return _written(node, items, moves.vector(b, [position]), _single(items, x))


@translates("TensorListPushBack")
def push(node: Node, b: Builder, items: TensorList, x: Expr) -> TensorList:
    return _written(node, _resized(node, items, items.length + 1), moves.vector(b, [items.length]), _single(items, x))


@translates("TensorListPopBack")
def pop(node: Node, b: Builder, items: TensorList, stated: Expr) -> list[Any]:
    last = items.length - 1
    return [_resized(node, items, last), get_item(node, b, items, last, stated)]


@translates("TensorListScatterIntoExistingList")
def scatter_into(node: Node, b: Builder, items: TensorList, x: Expr, positions: Expr) -> TensorList:
    positions = moves.flatten(positions.as_index())
    needed = largest(positions, -1) + 1
    return _written(
        node,
        _resized(node, items, items.length.at_least(needed)),
        positions,
        TensorList(moves.ranked(x, items.rows.rank)),
    )


@translates("TensorListScatter TensorListScatterV2")
def scatter(node: Node, b: Builder, x: Expr, positions: Expr, stated: Expr, size: Expr | None = None) -> TensorList:
    blank = _blank(b, node.outputs[0], stated, moves.index(size).at_least(0) if size else b.constant(0))
    return scatter_into(node, b, blank, x, positions)


@translates("TensorListConcat TensorListConcatV2")
def concat(
    node: Node, b: Builder, items: TensorList, stated: Expr | None = None, leading: Expr | None = None
) -> list[Expr]:
    if items.sizes is None:
        return [moves.merge_leading(items.rows, 2), moves.expand(moves.dim(items.rows, 1), [items.length])]
    shape = items.common_shape(stated)
    lengths, usual = moves.item(items.sizes, 0, 1), moves.item(shape, 0)
    given = moves.flatten(leading.as_index()) if leading else b.constant([])
    given = moves.cut(moves.concat([given, moves.expand(usual, [items.length])], 0), [0], [0], [items.length])
    lengths = (lengths >= 0).choose(lengths, given)
    longest = largest(lengths, 0)
    rows = items.fitted(moves.vector(b, [longest, moves.cut(shape, [0], [1], [moves.END])]))
    is_real = moves.count_to(b, longest) < moves.unsqueeze(lengths, [1])
    return [moves.compress(moves.merge_leading(rows, 2), moves.flatten(is_real)), lengths]


@translates("TensorListSplit")
def split(node: Node, b: Builder, x: Expr, _: Expr, lengths: Expr) -> TensorList:
    lengths = moves.ranked(lengths, 1).as_index()
    starts = running_sum(lengths, 0, exclusive=True)
    places = moves.count_to(b, largest(lengths, 0))
    column = moves.unsqueeze(lengths, [1])
    picks = (places < column).choose(moves.unsqueeze(starts, [1]) + places, moves.dim(x, 0))  # a row of zeros
    rest = moves.expand(moves.shape_of(x, 1), [moves.dim(lengths, 0), x.rank - 1])
    return TensorList(moves.gather(moves.pad_axis(x, 0, 0, 1), picks), moves.concat([column, rest], 1))
