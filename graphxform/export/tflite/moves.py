"""The primitives that move elements, in TensorFlow Lite. `export/primitives.py` says what each does."""

import math
from collections.abc import Sequence

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.expressions import Expr, Unsupported
from graphxform.export.primitives import Combination
from graphxform.export.tflite import weights

_MAX_RANK = 5  # of what is transposed, sliced or padded


def shape(x: Expr) -> Expr:
    return x.apply("SHAPE", dtype=DType.int32, out_type="INT32")


def reshape(x: Expr, sizes: Expr) -> Expr:
    while source := x.before("RESHAPE"):
        x = source
    if (known := sizes.known) is not None:
        if x.shape is not None and list(x.shape) == known.tolist():
            return x
        if not known.size:  # a runtime takes no empty tensor for a constant
            return squeeze(x, [])
        if narrow := weights.reshaped(x, known.tolist()):
            return narrow
    return x.builder.emit("RESHAPE", [x, sizes], [x.dtype], {})[0]


def unsqueeze(x: Expr, axes: Sequence[int]) -> Expr:
    if x.shape is None:
        for axis in [*sorted(axis for axis in axes if axis >= 0), *sorted((a for a in axes if a < 0), reverse=True)]:
            x = x.apply("EXPAND_DIMS", x.builder.constant(axis))
        return x
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        shape = [*x.shape[:axis], 1, *x.shape[axis:]]
        if sizes := _as_constant(x, shape):
            x = reshape(x, sizes)
        else:
            [x] = x.builder.emit("EXPAND_DIMS", [x, x.builder.constant(axis)], [x.dtype], {})
        x = x.shaped(shape)
    return x


def squeeze(x: Expr, axes: Sequence[int]) -> Expr:
    if axes and x.shape is not None:
        kept = [size for axis, size in enumerate(x.shape) if axis not in axes and axis - x.rank not in axes]
        if kept and (sizes := _as_constant(x, kept)):
            return reshape(x, sizes)
    return x.apply("SQUEEZE", squeeze_dims=tuple(axes))


def _as_constant(x: Expr, shape: Sequence[object]) -> Expr | None:
    """A shape as RESHAPE takes it, if it can work out the open sizes. XNNPACK takes over no other such op."""
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    is_solvable = -1 not in sizes or (sizes.count(-1) == 1 and 0 not in sizes)
    return x.builder.constant(sizes) if is_solvable else None


def transpose(x: Expr, order: Sequence[int]) -> Expr:
    if narrow := weights.transposed(x, order):
        return narrow
    if x.dtype == DType.string:
        return moves.rearranged(moves.ranked(x, len(order)), lambda places: x.builder.transpose(places, order))
    if len(order) <= _MAX_RANK:
        return x.builder.op("TRANSPOSE", x, list(order))
    x = moves.ranked(x, len(order))
    sizes, current = moves.dims(x), list(range(x.rank))
    for place, axis in enumerate(order):  # one axis at a time jumps over those before it
        if (at := current.index(axis)) != place:
            groups = [current[:place], current[place:at], [axis], current[at + 1 :]]
            x = moves.reshape(x, [moves.product(x.builder, [sizes[each] for each in group]) for group in groups])
            x = x.builder.settled(moves.swapped(x, 1, 2))
            current.insert(place, current.pop(at))
    return moves.reshape(x, [sizes[axis] for axis in order])


def expand(x: Expr, sizes: Expr) -> Expr:
    b = x.builder
    if sizes.size(0) == 0:
        return x
    if x.shape is not None and not x.shape:
        wide = x.to(b.kernel_dtype("FILL", x.dtype))
        return b.emit("FILL", [sizes, wide], [wide.dtype], {})[0].to(x.dtype)
    if x.dtype == DType.string:
        return moves.rearranged(x, lambda places: moves.expand(places, sizes))
    return with_indices("BROADCAST_TO", x, sizes)


def tile(x: Expr, multiples: Expr) -> Expr:
    return with_indices("TILE", x, multiples)


def with_indices(op: str, x: Expr, *indices: Expr, **options: object) -> Expr:
    """An op whose further inputs are not widened along with its first."""
    wide = x.to(x.builder.kernel_dtype(op, x.dtype))
    return x.builder.emit(op, [wide, *indices], [wide.dtype], options)[0].to(x.dtype)


def count_to(limit: Expr) -> Expr:
    return limit.builder.op("RANGE", 0, limit, 1)


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    return parts[0].apply("CONCATENATION", *parts[1:], axis=axis)


def split(x: Expr, sizes: Expr, count: int, axis: int) -> list[Expr]:
    b = x.builder
    if x.dtype == DType.string:
        return [moves.gather(moves.flatten(x), part) for part in moves.split(moves.places_of(x), sizes, count, axis)]
    return b.ops("SPLIT_V", x, sizes, axis, dtypes=[None] * count, num_splits=count)


def _as_middle(x: Expr, axis: int) -> Expr:
    """A tensor of too high a rank as one of three axes."""
    b, sizes = x.builder, moves.dims(x)
    return moves.reshape(x, [moves.product(b, sizes[:axis]), sizes[axis], moves.product(b, sizes[axis + 1 :])])


def _from_middle(changed: Expr, x: Expr, axis: int) -> Expr:
    sizes = moves.dims(x)
    return moves.reshape(changed, [*sizes[:axis], moves.dim(changed, 1), *sizes[axis + 1 :]])


def cut(x: Expr, axes: Sequence[int], starts: Sequence[Expr], ends: Sequence[Expr], steps: Sequence[Expr]) -> Expr:
    b = x.builder
    bounds = {axis % x.rank: own for axis, *own in zip(axes, starts, ends, steps, strict=True)}
    if x.rank > _MAX_RANK:
        for axis, own in bounds.items():
            x = _from_middle(moves.cut(_as_middle(x, axis), [1], *([each] for each in own)), x, axis)
        return x
    numbers = {axis: list(map(moves.static, own)) for axis, own in bounds.items()}
    if all(None not in own and own[2] == 1 and x.size(axis) for axis, own in numbers.items()):
        ranges = {axis: range(x.static(axis))[slice(*own)] for axis, own in numbers.items()}
        first = [ranges[axis].start if axis in ranges else 0 for axis in range(x.rank)]
        sizes = [len(ranges[axis]) if axis in ranges else x.size(axis) or -1 for axis in range(x.rank)]
        return with_indices("SLICE", x, b.constant(first), b.constant(sizes))
    whole = sum(1 << axis for axis in range(x.rank) if axis not in bounds)
    columns = zip(*(bounds.get(axis, [0, 0, 1]) for axis in range(x.rank)), strict=True)
    return with_indices(
        "STRIDED_SLICE", x, *(moves.vector(b, each) for each in columns), begin_mask=whole, end_mask=whole
    )


def pad(x: Expr, before: Sequence[Expr], after: Sequence[Expr], value: Expr | None) -> Expr:
    b = x.builder
    if x.rank > _MAX_RANK:
        for axis, pair in enumerate(zip(before, after, strict=True)):
            if list(map(moves.static, pair)) != [0, 0]:
                x = _from_middle(moves.pad_axis(_as_middle(x, axis), 1, *pair, value), x, axis)
        return x
    margins = [each for pair in zip(before, after, strict=True) for each in pair]
    amounts = moves.reshape(moves.vector(b, margins), [-1, 2])
    if value is None or value.known == 0:
        return with_indices("PAD", x, amounts)
    return with_indices("PADV2", x, amounts, value.to(b.kernel_dtype("PADV2", x.dtype)))


def gather(x: Expr, indices: Expr, axis: int, wraps: bool) -> Expr:
    if wraps:
        indices = (indices < 0).choose(indices + moves.dim(x, axis).to(indices.dtype), indices)
    return with_indices("GATHER", x, indices, axis=axis)


def scatter_rows(x: Expr, rows: Expr, updates: Expr, combination: Combination) -> Expr:
    b, count = x.builder, moves.dim(x, 0)
    if combination == "Update" and rows.size(0) == 1 and x.dtype != DType.string:
        start = moves.vector(b, [rows, *[0] * (x.rank - 1)])
        return x.apply("DYNAMIC_UPDATE_SLICE", updates, start)
    if combination == "Sum":
        wide = updates.to(b.kernel_dtype("SCATTER_ND", x.dtype))
        [sums] = b.emit("SCATTER_ND", [moves.unsqueeze(rows, [1]), wide, moves.shape_of(x)], [wide.dtype], {})
        sums = sums.shaped(x.shape).to(x.dtype)
        return sums if _is_zeros(x) else x + sums
    owners = moves.concat([moves.count_to(b, count), rows], 0)
    both = moves.concat([x, updates], 0)
    if combination == "Update":
        return moves.gather(both, _segments("Max", moves.count_to(b, moves.dim(owners, 0)), owners, count))
    result = _segments(combination, both, owners, count)
    if combination == "Prod" or x.dtype not in FLOATS:
        return result
    end = math.inf if combination == "Min" else -math.inf  # the kernels start from the last finite float
    return (_segments("Min", both.equals(end).to(DType.int32), owners, count) > 0).choose(end, result)


def _is_zeros(x: Expr) -> bool:
    while x.producer and x.producer.op in ("RESHAPE", "FILL"):
        x = x.producer.inputs[1 if x.producer.op == "FILL" else 0] or x
    return x.shape == () and x.known == 0


def _segments(kind: str, data: Expr, owners: Expr, count: Expr) -> Expr:
    if data.dtype in (DType.int64, DType.uint32):
        raise Unsupported(f"of {data.dtype}")
    found = with_indices(f"UNSORTED_SEGMENT_{kind.upper()}", data, owners, count)
    return found.shaped(moves.resized(data, {0: moves.static(count)}))


def true_places(mask: Expr) -> Expr:
    return mask.apply("WHERE", dtype=DType.int64).shaped([None, None])
