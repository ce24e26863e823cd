"""Moving the elements of tensors, and arithmetic on their shapes. What is static is worked out at once.

Sizes have the builder's index dtype. An op that names axes works behind a view, and so keeps a Transpose put off.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from graphxform.dialect.dtypes import INDEX_DTYPES, LEAST_WEIGHTS, DType
from graphxform.dialect.types import Dim
from graphxform.export.builder import Builder, is_small_constant
from graphxform.export.expressions import Expr, Operand
from graphxform.export.primitives import Combination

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
    return x if x.shape is not None else x.builder.copy(x).shaped([None] * rank)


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
        whole = b.moves.shape(x).shaped([None])
        return cut(whole, [0], [start], [END if end is None else end]) if start or end is not None else whole
    axes = list(range(x.rank))[start:end]
    if None not in (sizes := [x.size(axis) for axis in axes]):
        return b.constant(sizes)
    base, axes, _ = behind(x, axes)
    whole = b.moves.shape(base).shaped([x.rank])
    return whole if axes == list(range(x.rank)) else gather(whole, b.constant(axes))


def dim(x: Expr, axis: int) -> Expr:
    """The size of one axis, as a scalar."""
    if (size := x.size(axis)) is not None:
        return x.builder.constant(size)
    base, [axis], _ = behind(x, [axis])
    return item(x.builder.moves.shape(base).shaped([None if x.shape is None else x.rank]), axis)


def dims(x: Expr) -> list[Expr]:
    """The size of each axis."""
    return [dim(x, axis) for axis in range(x.rank)]


def count(x: Expr) -> Expr:
    """The number of elements."""
    return dim(flatten(x), 0) if x.shape is None else product(x.builder, dims(x))


def static(size: Size) -> int | None:
    """A size as a number, if it is one."""
    known = size if isinstance(size, int) else size.known
    return None if known is None else int(known)


def product(b: Builder, sizes: Sequence[Size]) -> Expr:
    """The product of some scalars."""
    result = b.constant(sizes[0] if sizes else 1)
    for size in sizes[1:]:
        result = result * size
    return result


def item(x: Expr, index: int, axis: int = 0) -> Expr:
    """The slice at one position of an axis: an element of a vector, or a row or a column of a matrix."""
    return gather(x, x.builder.constant(index), axis)


def elements(x: Expr, count: int | None = None) -> list[Expr]:
    """The first integers of a vector as scalar indices. By default all, whose number must be static."""
    x = x.as_index()
    return [item(x, position) for position in range(x.static(0) if count is None else count)]


def scalar(x: Expr) -> Expr:
    """A tensor of one element as a scalar."""
    return x if x.shape is not None and not x.shape else reshape(x, [])


def index(x: Expr) -> Expr:
    """A tensor of one integer as a scalar index."""
    return scalar(x).as_index()


def vector(b: Builder, parts: Sequence[Size]) -> Expr:
    """Numbers, scalars and vectors end to end."""
    known = [part if isinstance(part, int) else part.known for part in parts]
    if all(each is not None for each in known):
        return b.constant([number for each in known for number in np.ravel(each).tolist()])  # type: ignore[arg-type]
    pieces = [b.constant(part).as_index() for part in parts]
    pieces = [unsqueeze(piece, [0]) if piece.rank == 0 else piece for piece in pieces]
    return concat(pieces, 0)


def count_to(b: Builder, limit: Size) -> Expr:
    """The integers from 0 up to a limit."""
    limit = b.constant(limit)
    size = static(limit.at_least(0)) if limit.load else None
    if size is not None and size <= _MAX_RANGE:
        return b.constant(np.arange(size))
    return b.moves.count_to(limit.at_least(0)).shaped([size])


def stated(sizes: Expr | Sequence[Size]) -> list[Dim] | None:
    """The shape that some sizes stand for."""
    if not isinstance(sizes, Expr):
        parts = [[size] if isinstance(size, int) else stated(size) for size in sizes]
        return None if None in parts else [None if size == -1 else size for part in parts for size in part or ()]
    if (known := sizes.known) is not None:
        return [size if size >= 0 else None for size in known.ravel().tolist()]
    length = 1 if sizes.shape is not None and not sizes.shape else sizes.size(0)
    return None if length is None else [None] * length


def _sizes(b: Builder, sizes: Expr | Sequence[Size]) -> Expr:
    return sizes.as_index() if isinstance(sizes, Expr) else vector(b, sizes)


# Rearranging


def reshape(x: Expr, sizes: Expr | Sequence[Size]) -> Expr:
    """The same elements in another shape."""
    b, shape = x.builder, stated(sizes)
    vector = _sizes(b, sizes)
    if (known := vector.known) is not None and x.element_count is not None:
        with suppress(ValueError):  # it fails, if it is ever run
            shape = list(np.broadcast_to(False, x.shape).reshape(known).shape)  # type: ignore[arg-type]
            vector = b.constant(shape)
            if load := x.load:
                return b.weights(lambda: load().reshape(known), x.dtype, shape, x.label)
    if vector.load is None and shape and shape.count(None) == 1 and 0 not in shape and not isinstance(sizes, Expr):
        vector = b.constant([-1 if size is None else size for size in shape])
    if x.view and (wide := [at for axis, at in enumerate(x.view.order) if x.size(axis) != 1]) == sorted(wide):
        x = x.view.base  # whose elements are in the same order
    return b.moves.reshape(x, vector).shaped(shape)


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
        return x.builder.moves.unsqueeze(x, axes)
    shape = list(x.shape)
    for axis in sorted(axis % (len(x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape) if x.load else x.builder.moves.unsqueeze(x, axes).shaped(shape)  # type: ignore[arg-type]


def squeeze(x: Expr, axes: Sequence[int]) -> Expr:
    """A tensor without some axes of size 1."""
    if not axes:
        return x
    base, axes, order = behind(x, axes)
    return without_axes(x.builder.moves.squeeze(base, axes), base, axes, order)


def without_axes(result: Expr, base: Expr, axes: Sequence[int], order: Sequence[int] | None) -> Expr:
    """The result of an op that removed some axes from what lies behind a view, as the rest of that view shows it."""
    if base.shape is None:
        return result
    kept = [axis for axis in range(base.rank) if axis not in axes and axis - base.rank not in axes]
    result.shaped([base.shape[axis] for axis in kept])
    return viewed(result, order and [kept.index(axis) for axis in order if axis in kept])


def expand(x: Expr, sizes: Expr | Sequence[Size]) -> Expr:
    """A tensor broadcast to a shape of at least its rank."""
    shape, sizes = stated(sizes), _sizes(x.builder, sizes)
    if (known := sizes.known) is not None and known.min(initial=1) == 0:  # onnxruntime would drop an Expand from 1 to 0
        return x.builder.constant(np.zeros(known), x.dtype)
    return x.builder.moves.expand(x, sizes).shaped(shape)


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
    if all(is_small_constant(part) or (part.load and part.dtype == DType.string) for part in parts):
        return b.constant(np.concatenate([part.known for part in parts], axis), parts[0].dtype)
    parts, order = b.unviewed(parts)
    axis = order[axis] if order else axis
    result = b.moves.concat(parts, axis)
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
    shapes = [resized(base, {axis: size}) for size in stated(sizes) or [None] * count]
    parts = x.builder.moves.split(base, _sizes(x.builder, sizes), count, axis)
    return [viewed(part.shaped(shape), order) for part, shape in zip(parts, shapes, strict=True)]


def cut(x: Expr, axes: Sequence[int], starts: Sequence[Size], ends: Sequence[Size], steps: Sequence[Size] = ()) -> Expr:
    """A slice along some axes."""
    b, (base, axes, order) = x.builder, behind(x, axes)
    bounds = [[b.constant(each).as_index() for each in some] for some in (starts, ends, steps or [1] * len(axes))]
    sizes: dict[int, Dim] = {}
    picks, kept = {}, []
    for place, (axis, *own) in enumerate(zip(axes, *bounds, strict=True)):
        numbers, size = list(map(static, own)), base.size(axis)
        if None not in numbers and size is not None:
            picks[axis % base.rank] = pick = slice(*numbers)
            if range(size)[pick] == range(size):
                continue
        sizes[axis] = None if size is None or None in numbers else len(range(size)[slice(*numbers)])
        kept.append(place)
    if not kept:
        return x
    if (load := x.load) and len(picks) == len(axes):
        index = tuple(picks.get(axis, slice(None)) for axis in range(x.rank))
        return b.weights(lambda: load()[index], x.dtype, resized(x, sizes), x.label)
    starts, ends, steps = ([some[place] for place in kept] for some in bounds)
    result = b.moves.cut(base, [axes[place] for place in kept], starts, ends, steps)
    return viewed(result.shaped(resized(base, sizes)), order)


def reverse(x: Expr, axes: Sequence[int]) -> Expr:
    """A tensor that runs backwards along some axes."""
    return cut(x, axes, [-1] * len(axes), [-END] * len(axes), [-1] * len(axes))


def pad(x: Expr, before: Sequence[Size], after: Sequence[Size], value: Operand = None) -> Expr:
    """A tensor with more elements before and after each of its axes, by default zeros."""
    b = x.builder
    x, _, order = behind(ranked(x, len(before)), [])
    back = np.argsort(order).tolist() if order else range(len(before))
    first, last = ([b.constant(side[axis]).as_index() for axis in back] for side in (before, after))
    sizes: dict[int, Dim] = {}
    for axis, pair in enumerate(zip(first, last, strict=True)):
        if (parts := list(map(static, pair))) != [0, 0]:
            parts.append(x.size(axis))
            sizes[axis] = None if None in parts else sum(parts)  # type: ignore[arg-type]
    if not sizes:
        return viewed(x, order)
    filler = None if value is None else b.constant(value, x.dtype)
    return viewed(b.moves.pad(x, first, last, filler).shaped(resized(x, sizes)), order)


def pad_axis(x: Expr, axis: int, before: Size, after: Size, value: Operand = None) -> Expr:
    """A tensor with more elements before and after one axis."""
    sides: list[list[Size]] = [[0] * x.rank, [0] * x.rank]
    sides[0][axis], sides[1][axis] = before, after
    return pad(x, sides[0], sides[1], value)


def gather(x: Expr, indices: Expr, axis: int = 0, *, wraps: bool = False) -> Expr:
    """The slices at some positions of an axis. A negative one counts from the end, if it is constant or `wraps`."""
    b, positions = x.builder, indices if indices.dtype in INDEX_DTYPES else indices.as_index()
    if is_small_constant(positions):
        picks = np.asarray(positions.known)
        wraps = bool((picks < 0).any())
        if is_small_constant(x) and (size := x.static(axis)) and ((-size <= picks) & (picks < size)).all():
            table = np.asarray(x.known)
            if picks.size <= size or picks.size * table.size < LEAST_WEIGHTS * size:  # a repetition stays one
                return b.constant(np.take(table, picks, axis), x.dtype)
    if x.dtype == DType.string and (x.shape is None or x.rank > 1):  # runtimes take strings only from a vector
        return rearranged(x, lambda places: gather(places, positions, axis, wraps=wraps))
    if x.shape is None or positions.shape is None:
        return b.moves.gather(x, positions, axis, wraps)
    order = None
    if positions.rank == 1:
        x, [axis], order = behind(x, [axis])
    axis, shape = axis % x.rank, list(x.shape or ())
    result = b.moves.gather(x, positions, axis, wraps)
    return viewed(result.shaped([*shape[:axis], *positions.shape, *shape[axis + 1 :]]), order)


def rearranged(x: Expr, move: Callable[[Expr], Expr]) -> Expr:
    """A tensor whose elements are moved as a function moves their places. This serves strings too."""
    return gather(flatten(x), move(places_of(x)))


def places_of(x: Expr) -> Expr:
    """For each element of a tensor, its place in row-major order."""
    return reshape(count_to(x.builder, count(x)), shape_of(x))


def compress(x: Expr, mask: Expr) -> Expr:
    """The rows of a tensor for which a vector is true."""
    return gather(x, flatten(true_places(ranked(mask, 1))))


def true_places(mask: Expr) -> Expr:
    """A matrix with the indices of each true element."""
    if mask.shape:
        return mask.builder.moves.true_places(mask).shaped([None, mask.rank])
    places = mask.builder.moves.true_places(unsqueeze(mask, [0])).shaped([None, None])
    return cut(places, [1], [1], [END])


def scatter_rows(x: Expr, rows: Expr, updates: Expr, combination: Combination = "Update") -> Expr:
    """A tensor with some rows updated in turn, so that a repeated one adds up, or keeps its last update."""
    rows = ranked(rows.as_index(), 1)
    return x.builder.moves.scatter_rows(x, rows, ranked(updates, x.rank), combination).shaped(x.shape)


def resized(x: Expr, sizes: Mapping[int, Dim]) -> list[Dim] | None:
    """The shape of a tensor, with other sizes for some axes."""
    if x.shape is None:
        return None
    return [sizes.get(axis, sizes.get(axis - x.rank, old)) for axis, old in enumerate(x.shape)]
