"""The primitives that compute, in TensorFlow Lite. `export/primitives.py` says what each does."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.operation import Array
from graphxform.export import moves, reducing
from graphxform.export.expressions import Expr
from graphxform.export.levels import EXACT_LIMIT
from graphxform.export.primitives import Reduction
from graphxform.export.tflite import weights
from graphxform.export.tflite.elementwise import XNNPACK_RANK
from graphxform.export.tflite.moves import with_indices

_REDUCTIONS = {"Sum": "SUM", "Mean": "MEAN", "Prod": "REDUCE_PROD", "Max": "REDUCE_MAX", "Min": "REDUCE_MIN"}
_MAX_RANK = 5  # of BATCH_MATMUL
_HALF_A_STEP = 2.0**-24 * 1.001  # a float32 that grows by this part of itself is rounded to the next


def reduce(x: Expr, reduction: Reduction, axes: Sequence[int], keep: bool) -> Expr:
    if reduction == "L1":
        return reducing.total(abs(x), axes, keep=keep)
    axes = [axis % x.rank for axis in axes] if x.shape else axes
    if len(x.shape or ()) > XNNPACK_RANK:  # which takes the op over, and then fails
        return _axis_by_axis(x, reduction, axes, keep)
    return with_indices(_REDUCTIONS[reduction], x, x.builder.constant(axes), keep_dims=keep)


def _axis_by_axis(x: Expr, reduction: Reduction, axes: Sequence[int], keep: bool) -> Expr:
    b, sizes = x.builder, moves.dims(x)
    for axis in [axis for axis in axes if x.size(axis) != 1]:
        block = [moves.product(b, sizes[:axis]), sizes[axis], moves.product(b, sizes[axis + 1 :])]
        x, sizes[axis] = reducing.reduce(moves.reshape(x, block), reduction, [1]), b.constant(1)
    return moves.reshape(x, [size for axis, size in enumerate(sizes) if keep or axis not in axes])


def running_sum(x: Expr, axis: Expr, exclusive: bool, reverse: bool) -> Expr:
    return x.apply("CUMSUM", axis, exclusive=exclusive, reverse=reverse)


def position(x: Expr, axis: int, largest: bool) -> Expr:
    if x.dtype in (DType.int64, DType.uint32):
        x, largest = x.equals(reducing.reduce(x, "Max" if largest else "Min", [axis], keep=True)), True
    return x.apply("ARG_MAX" if largest else "ARG_MIN", axis, dtype=DType.int32, output_type="INT32")


def top(x: Expr, count: Expr, largest: bool) -> list[Expr]:
    def ordered(y: Expr) -> Expr:
        if largest:
            return y
        return -y if y.dtype in FLOATS else -1 - y

    values, places = x.builder.ops("TOPK_V2", ordered(x), count, dtypes=[None, DType.int32])
    return [ordered(values.shaped(moves.resized(x, {-1: moves.static(count)}))), places]


def unique(x: Expr) -> list[Expr]:
    return x.builder.ops("UNIQUE", x, dtypes=[None, DType.int32], idx_out_type="INT32")


def find_strings(x: Expr, keys: Array) -> Expr:
    """The table's id is none of those that variables get, which count from 0. Importing into it again does nothing."""
    b, digest = x.builder, hashlib.sha256(repr(keys.tolist()).encode()).digest()
    options = {"table_id": 2**30 + int.from_bytes(digest) % 2**30, "key_dtype": "STRING", "value_dtype": "INT64"}
    table = b.emit("HASHTABLE", [], [DType.resource], options)[0].shaped([1])
    b.emit("HASHTABLE_IMPORT", [table, b.constant(keys, x.dtype), b.constant(range(len(keys)), DType.int64)], [], {})
    b.operations[-1].has_effect = True
    return b.emit("HASHTABLE_FIND", [table, x, b.constant(len(keys), DType.int64)], [DType.int64], {})[0]


def matmul(x: Expr, y: Expr) -> Expr:
    b = x.builder
    if x.dtype not in FLOATS or 0 in (x.size(-1), y.size(-2)):
        return reducing.total(moves.unsqueeze(x, [-1]) * moves.unsqueeze(y, [-3]), [-2])
    if y.rank == 2 and weights.is_constant(y):
        return x.apply("FULLY_CONNECTED", moves.swapped(y), None, keep_num_dims=x.rank > 2)
    if max(x.rank, y.rank) > _MAX_RANK:
        return _as_one_batch(x, y)
    (x, adj_x), (y, adj_y) = _unswapped(x), _unswapped(y)
    return b.op("BATCH_MATMUL", x, y, adj_x=adj_x, adj_y=adj_y)


def byte_matmul(x: Expr, y: Expr) -> Expr | None:
    """In float32, over so few terms at a time that the sums are exact. That is several times as fast as in integers."""
    depth = x.size(-1) or y.size(-2)
    if depth is None:
        if DType.uint8 in (x.dtype, y.dtype) or max(x.rank, y.rank) > _MAX_RANK:
            return None
        return x.builder.emit("BATCH_MATMUL", [x, y], [DType.int32], {})[0]
    step, x = _exact_depth(y, depth, EXACT_LIMIT // _magnitude(x.dtype)), x.to(DType.float32)
    if step >= depth:
        return (x @ y.to(x.dtype)).to(DType.int32)
    parts = [
        moves.cut(x, [-1], [at], [at + step]) @ moves.cut(y, [-2], [at], [at + step]).to(x.dtype)
        for at in range(0, depth, step)
    ]
    return sum((part.to(DType.int32) for part in parts[1:]), parts[0].to(DType.int32))


def _magnitude(dtype: DType) -> int:
    return 128 if dtype == DType.int8 else 255


def _exact_depth(y: Expr, depth: int, limit: int) -> int:
    """How many rows of a matrix can be taken together, if the magnitudes in each column may add up to a limit."""
    safe = limit // _magnitude(y.dtype)
    if depth <= safe or (levels := y.known) is None:
        return safe
    sizes = np.abs(levels, dtype=np.int16)
    for count in range(1, math.ceil(depth / safe)):
        step = math.ceil(depth / count)
        if all(sizes[..., at : at + step, :].sum(-2).max(initial=0) <= limit for at in range(0, depth, step)):
            return step
    return safe


def _unswapped(x: Expr) -> tuple[Expr, bool]:
    """A batch of matrices, and whether they are still to be transposed."""
    if x.view and x.view.order[-2] == x.rank - 1:
        return moves.swapped(x), True
    return x, False


def _as_one_batch(x: Expr, y: Expr) -> Expr:
    rank = max(x.rank, y.rank)
    x, y = (moves.unsqueeze(each, range(rank - each.rank)) for each in (x, y))
    pairs = zip(moves.dims(x)[:-2], moves.dims(y)[:-2], strict=True)
    batch = [one.equals(1).choose(other, one) for one, other in pairs]
    x, y = (moves.merge_leading(moves.expand(each, [*batch, *moves.dims(each)[-2:]]), rank - 2) for each in (x, y))
    return moves.reshape(x @ y, [*batch, moves.dim(x, 1), moves.dim(y, 2)])


def softmax(x: Expr, is_log: bool) -> Expr:
    if not is_log:
        return x.apply("SOFTMAX", beta=1.0)
    if x.size(-1):
        return x.apply("LOG_SOFTMAX")
    # The kernel crashes on rows without elements, so these get one more, which counts for nothing.
    padded = moves.pad_axis(x, -1, 0, 1, -math.inf)
    return moves.cut(padded.apply("LOG_SOFTMAX").shaped(padded.shape), [-1], [0], [-1])


def gelu(x: Expr, is_approximate: bool) -> Expr:
    return x.apply("GELU", approximate=is_approximate).shaped(x.shape)


def layer_norm(x: Expr, scale: Expr, offset: Expr, epsilon: float) -> Expr:
    axes = range(x.rank - scale.rank, x.rank)
    centred = x - reducing.reduce(x, "Mean", axes, keep=True)
    variance = reducing.reduce(centred.apply("SQUARE").shaped(x.shape), "Mean", axes, keep=True)
    return centred * (variance + epsilon).apply("RSQRT").shaped(variance.shape) * scale + offset


def batch_norm(x: Expr, scale: Expr, offset: Expr, mean: Expr, variance: Expr, epsilon: float) -> Expr:
    factor = scale / (variance + epsilon).apply("Sqrt")
    factor, shift = (
        moves.unsqueeze(moves.ranked(each, 1), range(1, x.rank - 1)) for each in (factor, offset - mean * factor)
    )
    return x * factor + shift


def suppress(boxes: Expr, scores: Expr, count: Expr, overlap: Expr, least: Expr) -> Expr:
    b = boxes.builder
    if scores.size(0) == 1:
        return _suppress_row(moves.squeeze(boxes, [0]), moves.squeeze(scores, [0]), count, overlap, least)

    def step(row: Expr, kept: Expr) -> tuple[None, list[Expr], list[Expr]]:
        own = _suppress_row(moves.gather(boxes, row), moves.gather(scores, row), count, overlap, least)
        return None, [moves.concat([kept, own + row * moves.dim(scores, 1)], 0)], []

    return b.loop(moves.dim(scores, 0), None, [b.constant([])], step)[0]


def _suppress_row(boxes: Expr, scores: Expr, count: Expr, overlap: Expr, least: Expr) -> Expr:
    """The kernel breaks ties in no set order, so it is given ranks. It also drops a box at the very threshold.

    And it takes a box again and again unless that suppresses itself. So the boxes without an area go around it.
    """
    b = boxes.builder
    candidates = moves.flatten(moves.true_places(scores > least)).to(b.index)
    size = moves.dim(candidates, 0)
    order = moves.gather(candidates, reducing.top(moves.gather(scores, candidates), size)[1])
    boxes = moves.gather(boxes, order)
    top, left, bottom, right = (moves.item(boxes, column, 1) for column in range(4))
    area = abs((bottom - top) * (right - left))
    competes = (area > 0) & (area + area < math.inf) & (overlap < 1)
    ranks = competes.choose((size - moves.count_to(b, size)).to(DType.float32), 0)
    threshold = (overlap + overlap * _HALF_A_STEP).at_least(np.finfo(np.float32).tiny).at_most(1)
    operands = [boxes, ranks, count.at_most(size).at_least(0), threshold, b.constant(0, DType.float32)]
    padded, found = b.emit("NON_MAX_SUPPRESSION_V4", operands, [DType.int32] * 2, {})
    winners = moves.cut(padded.shaped([None]), [0], [0], [found.shaped(())])
    passes = moves.pad((~competes).to(b.index), [0], [1])  # older runtimes crash on a scatter into nothing
    votes = moves.scatter_rows(passes, winners, winners * 0 + 1, "Sum")
    return moves.cut(moves.compress(order, votes > 0), [0], [0], [count.at_least(0)])


def draw(sizes: Expr, dtype: DType, is_normal: bool) -> Expr:
    b = sizes.builder
    b.kernel_dtype("EXP", dtype)  # which refuses float64
    [drawn] = b.emit("RANDOM_STANDARD_NORMAL" if is_normal else "RANDOM_UNIFORM", [sizes], [dtype], {})
    return drawn.shaped(moves.stated(sizes))
