"""Ops that join several tensors into one, or split one into several."""

from graphxform.dialect.dims import axis_of, clash, quotient, same, same_dim, total
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.layout import items, less
from graphxform.dialect.types import Dim, Shape, merge_shapes, show_shape
from graphxform.errors import ShapeError


@rule("Concat ConcatV2")
def _concat(op: Operation) -> RuleResult:
    axis, parts = (op.integer(0), op.inputs[1:]) if op.name == "Concat" else (op.integer(-1), op.inputs[:-1])
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        return None
    if not isinstance(axis, int):
        return (None,) * len(shapes[0])
    axis = axis_of(axis, shapes[0])
    others = Shape(_with(shapes[0], axis, None))
    for shape in shapes[1:]:
        merged = merge_shapes(others, Shape(_with(shape, axis, None))) if len(shape) == len(others) else None
        if merged is None:
            raise clash(f"the shapes may differ only in dimension {axis}", _with(others, axis, shapes[0][axis]), shape)
        others = merged
    return _with(others, axis, total(shape[axis] for shape in shapes) if len(shapes) == len(parts) else None)


@rule("ParallelConcat")
def _parallel_concat(op: Operation) -> RuleResult:
    shape = op.attr("shape")
    return None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape)


@rule("Pack")
def _pack(op: Operation) -> RuleResult:
    shape = same(*(type.shape for type in op.inputs))
    if shape is None:
        return None
    axis = axis_of(op.attr("axis"), shape, extra=1)
    return (*shape[:axis], len(op.facts), *shape[axis:])


@rule("Unpack")
def _unpack(op: Operation) -> RuleResult:
    shape, count = op.shape(0), len(op.output_dtypes)
    if shape is None:
        return None
    axis = axis_of(op.attr("axis"), shape)
    same_dim(shape, axis, _with(shape, axis, count), axis)
    return [shape[:axis] + shape[axis + 1 :]] * count


@rule("Split")
def _split_evenly(op: Operation) -> RuleResult:
    axis, shape, count = op.integer(0), op.shape(1), len(op.output_dtypes)
    if shape is None or count == 1:
        return shape
    if not isinstance(axis, int):
        return [(None,) * len(shape)] * count
    axis = axis_of(axis, shape)
    whole = shape[axis]
    if isinstance(whole, int) and whole % count:
        raise ShapeError(f"dimension {axis} of the shape {show_shape(shape)} does not split into {count} equal parts")
    return [_with(shape, axis, quotient(whole, count))] * count


@rule("SplitV")
def _split_by_sizes(op: Operation) -> RuleResult:
    shape, axis, count = op.shape(0), op.integer(2), len(op.output_dtypes)
    if shape is None or count == 1:
        return shape
    if not isinstance(axis, int):
        return [(None,) * len(shape)] * count
    axis = axis_of(axis, shape)
    sizes, whole = list(Shape(items(op, 1, count))), shape[axis]
    given = total(size for size in sizes if size is not None)
    if isinstance(given, int) and isinstance(whole, int) and (given > whole if None in sizes else given != whole):
        raise clash("the parts do not add up to the whole", _with(shape, axis, given), shape)
    if sizes.count(None) == 1:  # whether it is -1 or not, it is what remains
        sizes[sizes.index(None)] = less(whole, given)
    return [_with(shape, axis, size) for size in sizes]


@rule("DynamicPartition")
def _partition(op: Operation) -> RuleResult:
    data, partitions = op.shape(0), op.shape(1)
    if data is None or partitions is None:
        return None
    same(data[: len(partitions)], partitions)
    return [(None, *data[len(partitions) :])] * len(op.output_dtypes)


@rule("DynamicStitch ParallelDynamicStitch")
def _stitch(op: Operation) -> RuleResult:
    count = len(op.facts) // 2
    pairs = [(op.shape(slot), op.shape(count + slot)) for slot in range(count)]
    known = [(indices, data) for indices, data in pairs if indices is not None and data is not None]
    for indices, data in known:
        same(indices, data[: len(indices)])
    row = same(*(data[len(indices) :] for indices, data in known))
    if row is None:
        return None
    if not all(fact.is_constant for fact in op.facts[:count]):
        return (None, *row)
    last = max(int(indices.max(initial=-1)) for indices in map(op.constant, range(count)) if indices is not None)
    return (last + 1, *row)


def _with(shape: Shape, axis: int, dim: Dim) -> tuple[Dim, ...]:
    return (*shape[:axis], dim, *shape[axis + 1 :])
