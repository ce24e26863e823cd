"""Moving and reducing terms, whose sizes may be open. What is static becomes a constant."""

from collections.abc import Sequence

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.ir.value import Value
from graphxform.pipeline.report import Note, NoteKind
from graphxform.rewriting.rewriter import Rewriter
from graphxform.rewriting.terms import Builder, Term

Size = Term | int  # a scalar of int32

NEEDS_SHAPE = Note.of(NoteKind.NEEDS_SHAPE, "its shape is not known")


def numbers(x: Term) -> list[int]:
    """The elements of a constant. Declines for any other tensor."""
    known = x.builder.rw.constant(x.value) if x.value else np.asarray(x.known)
    return list(known.ravel().tolist())


def sizes_of(x: Term) -> list[int | None]:
    """The size of each axis, where it is static. Declines unless the rank is proved."""
    shape = x.builder.rw.shape(x.value) if x.value else np.asarray(x.known).shape
    if shape is None:
        x.builder.rw.decline(NEEDS_SHAPE)
    return [size if isinstance(size, int) else None for size in shape]


def known_sizes(rw: Rewriter, value: Value, axes: slice = slice(None)) -> list[int]:
    """The sizes of some axes of a value. Declines unless they are proved, and none is zero."""
    shape = rw.shape(value)
    sizes = [size for size in (shape or ())[axes] if isinstance(size, int)]
    if shape is None or len(sizes) < len(shape[axes]):
        rw.decline(NEEDS_SHAPE)
    return rw.decline("it is empty") if 0 in sizes else sizes


def dims(x: Term) -> list[Term]:
    """The size of each axis."""
    b, sizes = x.builder, sizes_of(x)
    shape = x.apply("Shape") if None in sizes else x
    return [gather(shape, b.integers(axis)) if size is None else b.integers(size) for axis, size in enumerate(sizes)]


def vector(b: Builder, sizes: Sequence[Size]) -> Term:
    """Scalars as a vector."""
    terms = [size if isinstance(size, Term) else b.integers(size) for size in sizes]
    if all(term.known is not None for term in terms):
        return b.number([term.known for term in terms], DType.int32)
    return b.add("Pack", terms)


def product(b: Builder, sizes: Sequence[Size]) -> Term:
    """The product of some sizes."""
    result = b.integers(1)
    for size in sizes:
        result = size if result.known == 1 and isinstance(size, Term) else result * size
    return result


def count_to(b: Builder, limit: Size, step: int = 1) -> Term:
    """The integers from 0 up to a limit."""
    return b.add("Range", [b.integers(0), limit if isinstance(limit, Term) else b.integers(limit), b.integers(step)])


def reshape(x: Term, sizes: Sequence[Size]) -> Term:
    """The same elements in another shape."""
    return x.apply("Reshape", vector(x.builder, sizes))


def unsqueeze(x: Term, axes: Sequence[int]) -> Term:
    """A tensor with new axes of size 1, at these places of the result, which are not negative."""
    for axis in sorted(axes):
        x = x.apply("ExpandDims", x.builder.integers(axis))
    return x


def transpose(x: Term, order: Sequence[int]) -> Term:
    """A tensor with its axes in another order."""
    return x if list(order) == sorted(order) else x.apply("Transpose", x.builder.integers(order))


def transpose_back(x: Term, order: Sequence[int]) -> Term:
    """The tensor that `transpose` would turn into this one."""
    return transpose(x, np.argsort(order).tolist())


def cut(x: Term, starts: Sequence[Size], sizes: Sequence[Size]) -> Term:
    """A block of a tensor. A size of -1 takes all the rest."""
    return x.apply("Slice", vector(x.builder, starts), vector(x.builder, sizes))


def pad(x: Term, before: Sequence[Size], after: Sequence[Size], value: Term | None = None) -> Term:
    """A tensor with more elements before and after each axis, by default zeros."""
    amounts = vector(x.builder, [each for pair in zip(before, after, strict=True) for each in pair]).reshape([-1, 2])
    if amounts.known is not None and not amounts.known.any():
        return x
    return x.apply("PadV2", amounts, value) if value else x.apply("Pad", amounts)


def gather(x: Term, indices: Term, axis: int = 0) -> Term:
    """The slices at some positions of an axis."""
    return x.apply("GatherV2", indices, x.builder.integers(axis))


def concat(parts: Sequence[Term], axis: int) -> Term:
    """Tensors end to end."""
    b = parts[0].builder
    return b.add("ConcatV2", [*parts, b.integers(axis)]) if parts[1:] else parts[0]


def split(x: Term, count: int, axis: int) -> list[Term]:
    """Equal parts of an axis."""
    b = x.builder
    return list(map(b.term, b.rw.add("Split", axis, b.value_of(x), num_split=count).outputs))


def reduce(x: Term, op: str, axes: Sequence[int], *, keep: bool = False) -> Term:
    """A reduction, such as Sum, over some axes."""
    return x.apply(op, x.builder.integers(axes), keep_dims=keep) if axes else x
