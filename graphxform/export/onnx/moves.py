"""Moving the elements of ONNX tensors, and arithmetic on their shapes. What is static is worked out at once.

Sizes are int64. An op that names axes works behind a view, and so keeps a Transpose put off.
"""

from collections.abc import Sequence

import numpy as np

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.types import Dim
from graphxform.export.onnx.builder import Builder, is_small_constant
from graphxform.export.onnx.expressions import Expr, Operand

END = 2**63 - 1  # of a slice that takes all the rest
_MAX_RANGE = 4096  # elements that are written out

Size = Expr | int


def behind(x: Expr, axes: Sequence[int]) -> tuple[Expr, list[int], Sequence[int] | None]:
    """What lies behind a view, where some of the view's axes are in that, and the view's order."""
    if x.view is None:
        return x, list(axes), None
    return x.view.base, [x.view.order[axis] for axis in axes], x.view.order


def viewed(x: Expr, order: Sequence[int] | None) -> Expr:
    """A result that was computed behind a view, as that view would show it."""
    return x.builder.transpose(x, order) if order else x


def ranked(x: Expr, rank: int) -> Expr:
    """A tensor whose rank follows from the op that reads it."""
    return x if x.shape is not None else x.apply("Identity").shaped([None] * rank)


def swapped(x: Expr, one: int = -2, other: int = -1) -> Expr:
    """A tensor with two of its axes exchanged."""
    order = list(range(x.rank))
    order[one], order[other] = order[other], order[one]
    return x.builder.transpose(x, order)


def moved(x: Expr, source: int, destination: int) -> Expr:
    """A tensor with one axis moved."""
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return x.builder.transpose(x, order)


# Shapes


def shape_of(x: Expr, start: int = 0, end: int | None = None) -> Expr:
    """The sizes of some axes, as a vector."""
    b = x.builder
    if x.shape is None:
        return x.apply("Shape", dtype=DType.int64, start=start, **({} if end is None else {"end": end})).shaped([None])
    axes = list(range(x.rank))[start:end]
    if None not in (sizes := [x.size(axis) for axis in axes]):
        return b.constant(sizes)
    base, axes, _ = behind(x, axes)
    whole = base.apply("Shape", dtype=DType.int64).shaped([x.rank])
    return whole if axes == list(range(x.rank)) else gather(whole, b.constant(axes))


def dim(x: Expr, axis: int) -> Expr:
    """The size of one axis, as a scalar."""
    if (size := x.size(axis)) is not None:
        return x.builder.constant(size)
    base, [axis], _ = behind(x, [axis])
    return item(base.apply("Shape", dtype=DType.int64).shaped([None]), axis)


def dims(x: Expr) -> list[Expr]:
    """The size of each axis."""
    return [dim(x, axis) for axis in range(x.rank)]


def product(b: Builder, sizes: Sequence[Size]) -> Expr:
    """The product of some scalars."""
    result = b.constant(sizes[0] if sizes else 1)
    for size in sizes[1:]:
        result = result * size
    return result


def item(x: Expr, index: int) -> Expr:
    """One element of a vector, or one row of a matrix."""
    return gather(x, x.builder.constant(index))


def scalar(x: Expr) -> Expr:
    """A tensor of one element as a scalar."""
    return x if x.shape is not None and not x.shape else reshape(x, [])


def index(x: Expr) -> Expr:
    """A tensor of one integer as a scalar of int64."""
    return scalar(x).to(DType.int64)


def vector(b: Builder, parts: Sequence[Size]) -> Expr:
    """Numbers, scalars and vectors end to end."""
    known = [part if isinstance(part, int) else part.known for part in parts]
    if all(each is not None for each in known):
        return b.constant([number for each in known for number in np.ravel(each).tolist()])  # type: ignore[arg-type]
    pieces = [b.constant(part).to(DType.int64) for part in parts]
    pieces = [unsqueeze(piece, [0]) if piece.rank == 0 else piece for piece in pieces]
    return concat(pieces, 0)


def count_to(b: Builder, limit: Size) -> Expr:
    """The integers from 0 up to a limit."""
    limit = b.constant(limit)
    size = None if limit.known is None else max(int(limit.known), 0)
    if size is not None and size <= _MAX_RANGE:
        return b.constant(np.arange(size))
    return b.op("Range", 0, limit.at_least(0), 1).shaped([size])


def _stated(sizes: Expr) -> list[Dim] | None:
    """The shape that a vector of sizes stands for."""
    if (known := sizes.known) is not None:
        return [size if size >= 0 else None for size in known.tolist()]
    length = sizes.size(0) if sizes.shape else None
    return None if length is None else [None] * length


def _sizes(b: Builder, sizes: Expr | Sequence[Size]) -> Expr:
    return sizes.to(DType.int64) if isinstance(sizes, Expr) else vector(b, sizes)


# Rearranging


def reshape(x: Expr, sizes: Expr | Sequence[Size]) -> Expr:
    """The same elements in another shape. A size of 0 is 0, and not the input's as in ONNX."""
    b = x.builder
    sizes = _sizes(b, sizes)
    known = sizes.known
    if known is not None and (load := x.load):
        shape = np.broadcast_to(False, x.shape).reshape(known).shape  # type: ignore[arg-type]
        return b.weights(lambda: load().reshape(shape), x.dtype, shape, x.label)
    if x.view and (wide := [at for axis, at in enumerate(x.view.order) if x.size(axis) != 1]) == sorted(wide):
        x = x.view.base  # whose elements are in the same order
    zeros = {} if known is not None and known.all() else {"allowzero": 1}
    return x.apply("Reshape", sizes, **zeros).shaped(_stated(sizes))


def flatten(x: Expr) -> Expr:
    """All elements as a vector."""
    return x if x.shape is not None and len(x.shape) == 1 else reshape(x, [-1])


def merge_leading(x: Expr, count: int) -> Expr:
    """A tensor with its first axes as one."""
    if count == 1:
        return x
    sizes = dims(x)
    return reshape(x, [product(x.builder, sizes[:count]), *sizes[count:]])


def unsqueeze(x: Expr, axes: Sequence[int]) -> Expr:
    """A tensor with new axes of size 1, at these places of the result."""
    if not axes:
        return x
    if x.shape is None:
        return x.apply("Unsqueeze", list(axes))
    shape = list(x.shape)
    for axis in sorted(axis % (len(x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape) if x.load else x.apply("Unsqueeze", list(axes)).shaped(shape)  # type: ignore[arg-type]


def squeeze(x: Expr, axes: Sequence[int]) -> Expr:
    """A tensor without some axes of size 1."""
    if not axes:
        return x
    base, axes, order = behind(x, axes)
    return without_axes(base.apply("Squeeze", axes), base, axes, order)


def without_axes(result: Expr, base: Expr, axes: Sequence[int], order: Sequence[int] | None) -> Expr:
    """The result of an op that removed some axes from what lies behind a view, as the rest of that view shows it."""
    if base.shape is None:
        return result
    kept = [axis for axis in range(base.rank) if axis not in axes and axis - base.rank not in axes]
    result.shaped([base.shape[axis] for axis in kept])
    return viewed(result, order and [kept.index(axis) for axis in order if axis in kept])


def expand(x: Expr, sizes: Expr | Sequence[Size]) -> Expr:
    """A tensor broadcast to a shape of at least its rank."""
    sizes = _sizes(x.builder, sizes)
    if (known := sizes.known) is not None and known.min(initial=1) == 0:  # onnxruntime would drop an Expand from 1 to 0
        return x.builder.constant(np.zeros(known), x.dtype)
    return x.apply("Expand", sizes).shaped(_stated(sizes))


def fill(b: Builder, sizes: Expr | Sequence[Size], value: Operand, dtype: DType) -> Expr:
    """A tensor of one value."""
    return expand(b.constant(value, dtype), sizes)


def zero(b: Builder, dtype: DType) -> Expr:
    """What TensorFlow fills an unset element with."""
    return b.constant(np.array(b"", object) if dtype == DType.string else 0, dtype)


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    """Tensors end to end along an axis."""
    b = parts[0].builder
    if len(parts) == 1:
        return parts[0]
    if all(map(is_small_constant, parts)):
        return b.constant(np.concatenate([part.known for part in parts], axis), parts[0].dtype)
    parts, order = b.unviewed(parts)
    axis = order[axis] if order else axis
    result = b.op("Concat", *parts, axis=axis)
    if (shape := next((list(part.shape) for part in parts if part.shape is not None), None)) is not None:
        sizes = [size for part in parts if (size := part.size(axis)) is not None]
        shape[axis] = sum(sizes) if len(sizes) == len(parts) else None
    return viewed(result.shaped(shape), order)


def stack(parts: Sequence[Expr], axis: int) -> Expr:
    """Tensors side by side along a new axis."""
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def split(x: Expr, sizes: Expr | Sequence[Size], count: int, axis: int) -> list[Expr]:
    """The `count` parts of a tensor that have these sizes along an axis."""
    if count == 1:
        return [x]
    base, [axis], order = behind(x, [axis])
    parts = x.builder.ops("Split", base, _sizes(x.builder, sizes), dtypes=[None] * count, axis=axis)
    return [viewed(part.shaped(_resized(base, [axis])), order) for part in parts]


def cut(x: Expr, axes: Sequence[int], starts: Sequence[Size], ends: Sequence[Size], steps: Sequence[Size] = ()) -> Expr:
    """A slice along some axes."""
    if not axes:
        return x
    b, (base, axes, order) = x.builder, behind(x, axes)
    bounds = [vector(b, starts), vector(b, ends), b.constant(axes), vector(b, steps or [1] * len(axes))]
    if is_small_constant(x) and all(bound.load for bound in bounds):
        picks = [slice(None)] * x.rank
        for start, end, axis, step in zip(*(bound.numbers("") for bound in bounds), strict=True):
            picks[axis] = slice(start, end, step)
        return b.constant(x.known[tuple(picks)], x.dtype)  # type: ignore[index]
    return viewed(base.apply("Slice", *bounds).shaped(_resized(base, axes)), order)


def pad(x: Expr, before: Sequence[Size], after: Sequence[Size], value: Operand = None, mode: str = "constant") -> Expr:
    """A tensor with more elements before and after each of its axes, by default zeros."""
    b = x.builder
    x, _, order = behind(ranked(x, len(before)), [])
    back = np.argsort(order).tolist() if order else range(len(before))
    amounts = vector(b, [side[axis] for side in (before, after) for axis in back])
    known = amounts.known
    if known is not None and not known.any():
        return viewed(x, order)
    grown = range(x.rank) if known is None else np.flatnonzero(known.reshape(2, -1).any(0)).tolist()
    filler = [] if value is None else [b.constant(value, x.dtype)]
    return viewed(x.apply("Pad", amounts, *filler, mode=mode).shaped(_resized(x, grown)), order)


def pad_axis(x: Expr, axis: int, before: Size, after: Size, value: Operand = None) -> Expr:
    """A tensor with more elements before and after one axis."""
    sides: list[list[Size]] = [[0] * x.rank, [0] * x.rank]
    sides[0][axis], sides[1][axis] = before, after
    return pad(x, sides[0], sides[1], value)


def gather(x: Expr, indices: Expr, axis: int = 0) -> Expr:
    """The slices of a tensor at some positions of an axis."""
    b, positions = x.builder, indices if indices.dtype == DType.int32 else indices.to(DType.int64)
    if is_small_constant(x) and is_small_constant(positions) and (size := x.static(axis)):
        picks = np.asarray(positions.known)
        if ((-size <= picks) & (picks < size)).all():  # or else it fails, if it is ever run
            return b.constant(np.take(np.asarray(x.known), picks, axis), x.dtype)
    if x.dtype == DType.string and (x.shape is None or x.rank > 1):  # onnxruntime copies one string of each slice
        places = reshape(count_to(b, dim(flatten(x), 0)), shape_of(x))
        return gather(flatten(x), gather(places, positions, axis))
    if x.shape is None or positions.shape is None:
        return x.apply("Gather", positions, axis=axis)
    order = None
    if positions.rank == 1:
        x, [axis], order = behind(x, [axis])
    axis, shape = axis % x.rank, list(x.shape or ())
    return viewed(
        x.apply("Gather", positions, axis=axis).shaped([*shape[:axis], *positions.shape, *shape[axis + 1 :]]), order
    )


def compress(x: Expr, mask: Expr) -> Expr:
    """The rows of a tensor for which a vector is true."""
    return x.apply("Compress", mask, axis=0).shaped(_resized(x, [0]))


def scatter_rows(x: Expr, rows: Expr, updates: Expr, reduction: str = "none") -> Expr:
    """A tensor with some rows updated in turn, so that a repeated one adds up, or keeps its last update.

    ScatterND would be shorter, but onnxruntime runs that in threads which race for a repeated row.
    """
    if reduction in ("max", "min"):
        x.builder.require(18)
    updates = ranked(updates, x.rank)
    positions = expand(unsqueeze(rows.to(DType.int64), range(1, x.rank)), shape_of(updates))
    result = x.apply("ScatterElements", positions, updates, axis=0, reduction=reduction)
    if reduction in ("max", "min") and x.dtype in FLOATS:  # which skip a NaN
        result = result.apply("ScatterElements", positions, updates.apply("IsNaN").choose(updates, 0), reduction="add")
    return result.shaped(x.shape)


def reduce(x: Expr, op: str, axes: Sequence[int], *, keep: bool = False) -> Expr:
    """A reduction over some axes."""
    if not axes:
        return x
    base, axes, order = behind(x, axes)
    if op == "ReduceSum" or x.builder.opset >= 18:
        result = base.apply(op, axes, keepdims=int(keep))
    else:
        result = base.apply(op, axes=axes, keepdims=int(keep))
    if not keep:
        return without_axes(result, base, axes, order)
    return viewed(result.shaped(_resized(base, axes, 1)), order)


def _resized(x: Expr, axes: Sequence[int], size: Dim = None) -> list[Dim] | None:
    if x.shape is None:
        return None
    return [size if axis in axes or axis - x.rank in axes else old for axis, old in enumerate(x.shape)]
