"""Arithmetic on dimensions that may be unknown or symbolic, for shape rules to share.

A dimension is an int, None, or a name. Two dimensions with one name are equal whenever the graph
runs. Nothing follows from two different names, and nothing here ever equates them.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from graphxform.dialect.types import Dim, Shape, merge_shapes, show_shape
from graphxform.errors import ShapeError

Dims = Sequence[Dim]


def clash(what: str, a: Dims | None, b: Dims | None) -> ShapeError:
    """The error for two shapes that cannot go together."""
    return ShapeError(f"{what}: {show_shape(a)} and {show_shape(b)}")


def same(*shapes: Dims | None) -> Shape | None:
    """All that is known of tensors that an op requires to have one shape."""
    merged: Shape | None = None
    for shape in shapes:
        if shape is not None:
            both = Shape(shape) if merged is None else merge_shapes(merged, Shape(shape))
            if both is None:
                raise clash("the shapes must be equal", merged, shape)
            merged = both
    return merged


def same_dim(a: Dims, a_axis: int, b: Dims, b_axis: int) -> Dim:
    """All that is known of two dimensions that an op requires to be equal."""
    merged = merge_shapes(Shape([a[a_axis]]), Shape([b[b_axis]]))
    if merged is None:
        raise clash(f"dimensions {a_axis % len(a)} and {b_axis % len(b)} must be equal", a, b)
    return merged[0]


def broadcast(a: Dims | None, b: Dims | None) -> Shape | None:
    """The shape that two shapes broadcast to."""
    if a is None or b is None:
        return None
    dims: list[Dim] = []
    for x, y in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if x == 1 or y == 1 or x == y:
            dims.append(y if x == 1 else x)
        elif isinstance(x, int) and isinstance(y, int):
            raise clash("the shapes do not broadcast", a, b)
        else:  # an unknown dimension may turn out to be 1
            dims.append(x if isinstance(x, int) else y if isinstance(y, int) else None)
    return Shape(reversed(dims))


def either(a: Dims | None, b: Dims | None) -> Shape | None:
    """What is known of a tensor that has one shape or the other."""
    if a is None or b is None or len(a) != len(b):
        return None
    return Shape(x if x == y else None for x, y in zip(a, b, strict=True))


def total(dims: Iterable[Dim]) -> Dim:
    """The sum."""
    terms = [dim for dim in dims if dim != 0]
    numbers = [term for term in terms if isinstance(term, int)]
    return sum(numbers) if len(numbers) == len(terms) else terms[0] if len(terms) == 1 else None


def product(dims: Iterable[Dim]) -> Dim:
    """The product."""
    factors = [dim for dim in dims if dim != 1]
    numbers = [factor for factor in factors if isinstance(factor, int)]
    if len(numbers) == len(factors) or 0 in numbers:
        return math.prod(numbers)
    return factors[0] if len(factors) == 1 else None


def quotient(dim: Dim, divisor: Dim) -> Dim:
    """The quotient, rounded down."""
    if isinstance(dim, int) and isinstance(divisor, int) and divisor:
        return dim // divisor
    return dim if divisor == 1 else None


def axis_of(axis: int, shape: Dims, *, extra: int = 0) -> int:
    """An axis counted from the front. `extra` is the number of dimensions that the op adds."""
    rank = len(shape) + extra
    if not -rank <= axis < rank:
        raise ShapeError(f"the shape {show_shape(shape)} has no axis {axis}")
    return axis % rank
