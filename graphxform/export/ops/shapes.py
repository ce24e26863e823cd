"""Ops that make tensors, report their shapes, or rearrange their elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.dialect.traits import RETURNS_INPUT
from graphxform.export import moves
from graphxform.export.builder import Builder, opened
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.registry import translates
from graphxform.ir.node import Node


@translates("Const", takes_halves=True)
def constant(node: Node, b: Builder) -> Expr:
    tensor = node.attrs.raw["value"].value
    return b.weights(tensor.numpy, tensor.dtype, tensor.shape)


@translates(REQUIRED_FEEDS, "PlaceholderWithDefault", takes_halves=True)
def placeholder(node: Node, b: Builder, default: Expr | None = None) -> Expr:
    """Those of the main graph are the model's inputs, and are translated only in a trial."""
    if default is None and node.graph.function:
        raise Unsupported("in a function")
    return default or b.input(node.outputs[0].dtype, None)


@translates(RETURNS_INPUT - {"RefIdentity"}, takes_halves=True)
def identity(node: Node, b: Builder, *inputs: Any) -> list[Any]:
    return list(inputs[: len(node.outputs)])


@translates("Shape ShapeN", takes_halves=True)
def shape(node: Node, b: Builder, *inputs: Expr) -> list[Expr]:
    return [moves.shape_of(_tensor(x)) for x in inputs]


@translates("Size", takes_halves=True)
def size(node: Node, b: Builder, x: Expr) -> Expr:
    return moves.count(_tensor(x))


@translates("Rank", takes_halves=True)
def rank(node: Node, b: Builder, x: Expr) -> Expr:
    return moves.count(moves.shape_of(_tensor(x)))


def _tensor(x: Any) -> Expr:
    if not isinstance(x, Expr):
        raise Unsupported("of tensor lists")
    return x


@translates("BroadcastArgs")
def broadcast_args(node: Node, b: Builder, one: Expr, other: Expr) -> Expr:
    one, other = moves.ranked(one, 1), moves.ranked(other, 1)
    length = moves.dim(one, 0).at_least(moves.dim(other, 0))
    one, other = (moves.pad(each, [length - moves.dim(each, 0)], [0], 1) for each in (one, other))
    return one.equals(1).choose(other, one)


@translates("Fill")
def fill(node: Node, b: Builder, sizes: Expr, value: Expr) -> Expr:
    return moves.expand(moves.scalar(value), sizes)


@translates("ZerosLike OnesLike")
def filled_like(node: Node, b: Builder, x: Expr) -> Expr:
    return moves.expand(moves.zero(b, x.dtype) if node.op == "ZerosLike" else b.constant(1, x.dtype), moves.shape_of(x))


@translates("BroadcastTo")
def broadcast_to(node: Node, b: Builder, x: Expr, sizes: Expr) -> Expr:
    return moves.expand(x, sizes)


@translates("Range")
def range_(node: Node, b: Builder, start: Expr, limit: Expr, step: Expr) -> Expr:
    """A runtime's own op adds up its steps, and for floats counts them in another precision."""
    start, limit, step = map(moves.scalar, (start, limit, step))
    if start.dtype in FLOATS:
        count = abs((limit - start) / step).apply("Ceil").to(b.index)
        return start + moves.count_to(b, count).to(start.dtype) * step
    # onnxruntime makes a Slice of a Gather at a Range, which counts negative bounds from the end. So count from 0.
    if step.known == 1:
        return moves.count_to(b, (limit - start).as_index()).to(start.dtype) + start
    span, stride = (step > 0).choose(limit - start, start - limit).at_least(0), abs(step)
    steps = span / stride + (~(span % stride).equals(0)).to(span.dtype)
    return moves.count_to(b, steps.as_index()).to(start.dtype) * step + start


@translates("LinSpace")
def lin_space(node: Node, b: Builder, start: Expr, stop: Expr, count: Expr) -> Expr:
    positions, last = moves.count_to(b, moves.index(count)), (moves.index(count) - 1).at_least(1)
    return positions.equals(last).choose(
        stop, start + (stop - start) / last.to(start.dtype) * positions.to(start.dtype)
    )


@translates("OneHot")
def one_hot(node: Node, b: Builder, indices: Expr, depth: Expr, on: Expr, off: Expr) -> Expr:
    """ONNX's OneHot counts a negative index from the end, where TensorFlow's sets nothing."""
    axis, classes = node.attrs["axis"], moves.count_to(b, moves.index(depth))
    if axis != -1:
        classes = moves.unsqueeze(classes, range(1, indices.rank + 1 - axis))
    return moves.unsqueeze(indices.as_index(), [axis]).equals(classes).choose(on, off)


@translates("Reshape")
def reshape(node: Node, b: Builder, x: Expr, sizes: Expr) -> Expr:
    proved = b.facts.shape(node.outputs[0])
    if proved is not None:
        known = [size if isinstance(size, int) else -1 for size in proved]
        if -1 not in known or (known.count(-1) == 1 and 0 not in known):
            return moves.reshape(x, known)
        # A runtime cannot work out a -1 beside a size that turns out to be 0.
        stated = b.facts[node.inputs[1]].array()
        items = [] if stated is None else stated.ravel().tolist()
        if -1 in items and known[items.index(-1)] >= 0:
            sizes = sizes.equals(-1).choose(b.constant(known[items.index(-1)], sizes.dtype), sizes)
    if sizes.load and x.shape is not None and {0, -1} <= set(listed := sizes.numbers("")):  # the zeros cancel
        count = moves.product(b, [each.at_least(1) for each in moves.dims(x)])
        rest = count / math.prod(max(each, 1) for each in listed)
        return moves.reshape(x, [rest if each < 0 else each for each in listed])
    return moves.reshape(x, moves.flatten(sizes))


@translates("ExpandDims")
def expand_dims(node: Node, b: Builder, x: Expr, axis: Expr) -> Expr:
    return moves.unsqueeze(x, axis.numbers("an axis"))


@translates("Squeeze")
def squeeze(node: Node, b: Builder, x: Expr) -> Expr:
    if axes := node.attrs["squeeze_dims"]:
        return moves.squeeze(x, sorted(set(map(x.axis, axes))) if x.shape else axes)
    if x.element_count is not None:
        return moves.squeeze(x, [axis for axis in range(x.rank) if x.size(axis) == 1])
    return b.moves.squeeze(x, [])


@translates("Transpose ConjugateTranspose")
def transpose(node: Node, b: Builder, x: Expr, order: Expr) -> Expr:
    axes = order.numbers("an order")
    return b.transpose(moves.ranked(x, len(axes)), [axis % len(axes) for axis in axes])


@translates("ConcatV2 Concat")
def concat(node: Node, b: Builder, *inputs: Expr) -> Expr:
    axis, parts = (inputs[0], inputs[1:]) if node.op == "Concat" else (inputs[-1], inputs[:-1])
    return moves.concat(parts, *axis.numbers("an axis"))


@translates("Pack")
def pack(node: Node, b: Builder, *inputs: Expr) -> Expr:
    return moves.stack(inputs, node.attrs["axis"])


@translates("Unpack")
def unpack(node: Node, b: Builder, x: Expr) -> list[Expr]:
    return [moves.item(x, position, node.attrs["axis"]) for position in range(len(node.outputs))]


@translates("Split")
def split(node: Node, b: Builder, axis: Expr, x: Expr) -> list[Expr]:
    [at], count = axis.numbers("an axis"), len(node.outputs)
    return moves.split(x, [moves.dim(x, at) / count] * count, count, at)


@translates("SplitV")
def split_at(node: Node, b: Builder, x: Expr, sizes: Expr, axis: Expr) -> list[Expr]:
    [at], count = axis.numbers("an axis"), len(node.outputs)
    parts = moves.elements(sizes, count)
    rest = moves.dim(x, at)
    for part in parts:
        rest = rest - part.at_least(0)
    return moves.split(x, [(part < 0).choose(rest, part) for part in parts], count, at)


@translates("Tile")
def tile(node: Node, b: Builder, x: Expr, multiples: Expr) -> Expr:
    return x if x.shape == () else b.moves.tile(x, multiples.as_index()).shaped(opened(x.shape))


@translates("ReverseV2")
def reverse(node: Node, b: Builder, x: Expr, axes: Expr) -> Expr:
    return moves.reverse(x, axes.numbers("axes"))


@translates("ReverseSequence")
def reverse_sequence(node: Node, b: Builder, x: Expr, lengths: Expr) -> Expr:
    batch, time = x.axis(node.attrs["batch_dim"]), x.axis(node.attrs["seq_dim"])
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (time, batch))]
    x, column = b.transpose(x, order), moves.unsqueeze(moves.ranked(lengths, 1).as_index(), [1])
    examples, steps = (moves.count_to(b, size) for size in moves.dims(x)[:2])
    picks = (steps < column).choose(column - 1 - steps, steps) + moves.unsqueeze(examples, [1]) * moves.dim(x, 1)
    return b.transpose(moves.gather(moves.merge_leading(x, 2), picks), np.argsort(order).tolist())


@translates("Roll")
def roll(node: Node, b: Builder, x: Expr, shifts: Expr, axes: Expr) -> Expr:
    for position, axis in enumerate(axes.numbers("axes")):
        size, shift = moves.dim(x, axis).at_least(1), moves.item(moves.flatten(shifts), position)
        turn = (shift % size.to(shift.dtype)).to(b.index)
        x = moves.gather(x, (moves.count_to(b, moves.dim(x, axis)) - turn) % size, axis)
    return x


def sides_of(amounts: Expr, count: int) -> tuple[list[Expr], list[Expr]]:
    """What a matrix of paddings or crops has before each of some axes, and after."""
    flat = moves.elements(moves.flatten(amounts), 2 * count)
    return flat[::2], flat[1::2]


@translates("Pad PadV2")
def pad(node: Node, b: Builder, x: Expr, amounts: Expr, value: Expr | None = None) -> Expr:
    if x.dtype == DType.string:
        raise Unsupported("of string")
    count = amounts.static(0) if x.shape is None else x.rank
    return moves.pad(x, *sides_of(amounts, count), value) if count else x


@translates("MirrorPad")
def mirror_pad(node: Node, b: Builder, x: Expr, amounts: Expr) -> Expr:
    x = moves.ranked(x, amounts.static(0) if x.shape is None else x.rank)
    before, after = sides_of(amounts, x.rank)
    repeats_edge = int(node.attrs["mode"] == "SYMMETRIC")
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        if (added := (first + last).known) is None or added:
            size = moves.dim(x, axis)
            positions = moves.count_to(b, size + first + last) - first
            positions = (positions < 0).choose(-positions - repeats_edge, positions)
            x = moves.gather(x, positions.at_most(size * 2 - 2 + repeats_edge - positions), axis)
    return x


@translates("DepthToSpace SpaceToDepth")
def blocks(node: Node, b: Builder, x: Expr) -> Expr:
    if node.attrs["data_format"] not in ("NHWC", "NCHW"):
        raise Unsupported(f"with data_format={node.attrs['data_format']}")
    axis = -1 if node.attrs["data_format"] == "NHWC" else 1
    x, side = moves.moved(moves.ranked(x, 4), axis, 1), node.attrs["block_size"]
    batch, depth, height, width = moves.dims(x)
    if node.op == "DepthToSpace":
        depth = depth / side**2
        x = b.transpose(moves.reshape(x, [batch, side, side, depth, height, width]), [0, 3, 4, 1, 5, 2])
        return moves.moved(moves.reshape(x, [batch, depth, height * side, width * side]), 1, axis)
    height, width = height / side, width / side
    x = b.transpose(moves.reshape(x, [batch, depth, height, side, width, side]), [0, 3, 5, 1, 2, 4])
    return moves.moved(moves.reshape(x, [batch, depth * side**2, height, width]), 1, axis)


@translates("SpaceToBatchND SpaceToBatch")
def space_to_batch(node: Node, b: Builder, x: Expr, *settings: Expr) -> Expr:
    block = _block_of(node, b, settings)
    count, (before, after) = len(block), sides_of(settings[-1], len(block))
    rest = [0] * (x.rank - 1 - count)
    x = moves.pad(x, [0, *before, *rest], [0, *after, *rest])
    batch, *sizes = moves.dims(x)
    outer = [size / step for size, step in zip(sizes, block, strict=False)]
    x = moves.reshape(x, [batch, *(each for pair in zip(outer, block, strict=True) for each in pair), *sizes[count:]])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.rank)]
    return moves.reshape(b.transpose(x, order), [moves.product(b, [batch, *block]), *outer, *sizes[count:]])


@translates("BatchToSpaceND BatchToSpace")
def batch_to_space(node: Node, b: Builder, x: Expr, *settings: Expr) -> Expr:
    block = _block_of(node, b, settings)
    count, (before, after) = len(block), sides_of(settings[-1], len(block))
    batch, *sizes = moves.dims(x)
    batch = batch / moves.product(b, block)
    x = moves.reshape(x, [*block, batch, *sizes])
    order = [
        count,
        *(each for axis in range(count) for each in (count + 1 + axis, axis)),
        *range(2 * count + 1, x.rank),
    ]
    whole = [size * step for size, step in zip(sizes, block, strict=False)]
    x = moves.reshape(b.transpose(x, order), [batch, *whole, *sizes[count:]])
    return moves.cut(x, range(1, count + 1), before, [size - crop for size, crop in zip(whole, after, strict=True)])


def _block_of(node: Node, b: Builder, settings: Sequence[Expr]) -> list[Expr]:
    if len(settings) == 1:
        return [b.constant(node.attrs["block_size"])] * 2
    return moves.elements(settings[0])
