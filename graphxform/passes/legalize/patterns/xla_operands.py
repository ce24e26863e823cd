"""Reading and padding the operands of XLA's ops, whose settings are tensors and may depend on open sizes."""

from collections.abc import Sequence

from graphxform import DType
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term


def items(x: Term) -> list[Term]:
    """The elements of a short tensor of integers, each as a constant if it is known."""
    b, fact = x.builder, x.builder.rw.analyses.fact(x.builder.value_of(x))
    if fact.size is None:
        b.rw.decline(tensors.NEEDS_SHAPE)
    array = fact.array()
    flat = x if fact.type.rank == 1 else x.reshape([-1])
    return [
        b.number(item, DType.int32 if abs(item) < 2**31 else x.dtype)
        if isinstance(item, int)
        else tensors.gather(flat, b.integers(place))
        for place, item in enumerate([None] * fact.size if array is None else array.ravel().tolist())
    ]


def lengths(x: Term) -> list[Term]:
    """Elements that are sizes, as int32."""
    return [item.to(DType.int32) for item in items(x)]


def settings(x: Term) -> list[int]:
    """The elements of a tensor that has to be known ahead, such as strides."""
    known = [item.known for item in items(x)]
    if any(item is None for item in known):
        x.builder.rw.decline(tensors.NEEDS_SHAPE)  # XLA takes nothing else that varies
    return [int(item) for item in known if item is not None]


def same_sizes(x: Term, y: Term) -> list[bool]:
    """For each axis of two tensors, whether they are proved to be as long."""
    shapes = (x.builder.rw.shape(x.builder.value_of(each)) or () for each in (x, y))
    return [one is not None and one == other for one, other in zip(*shapes, strict=True)]


def padded(x: Term, low: Sequence[Term], high: Sequence[Term], interior: Sequence[Term], value: Term | None) -> Term:
    """A tensor with a value between its elements and around them. A negative margin crops."""
    b, sizes, high = x.builder, tensors.dims(x), list(high)
    for axis, gap in enumerate(interior):
        if gap.known != 0:
            after = [gap if each == axis + 1 else 0 for each in range(len(sizes) + 1)]
            high[axis] -= sizes[axis].at_most(1) * gap  # none follows the last element
            sizes[axis] *= gap + 1
            x = tensors.reshape(tensors.pad(tensors.unsqueeze(x, [axis + 1]), [0] * len(after), after, value), sizes)
    if sizes:
        x = tensors.pad(x, [each.at_least(0) for each in low], [each.at_least(0) for each in high], value)
    crops = [any(each.at_most(0).known != 0 for each in pair) for pair in zip(low, high, strict=True)]
    if not any(crops):
        return x
    kept = [(size + low[n] + high[n]).at_least(0) if crops[n] else b.integers(-1) for n, size in enumerate(sizes)]
    return tensors.cut(x, [(-each).at_least(0) for each in low], kept)
