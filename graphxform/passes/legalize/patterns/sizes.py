"""Reading static sizes, for the legalization patterns that write them into constants."""

from graphxform import Rewriter, Value
from graphxform.pipeline.report import Note, NoteKind

NEEDS_SHAPE = Note.of(NoteKind.NEEDS_SHAPE, "its shape is not known")


def known_sizes(rw: Rewriter, value: Value, axes: slice = slice(None)) -> list[int]:
    """The sizes of some axes of a value. Declines unless they are proved, and none is zero."""
    shape = rw.shape(value)
    sizes = [size for size in (shape or ())[axes] if isinstance(size, int)]
    if shape is None or len(sizes) < len(shape[axes]):
        rw.decline(NEEDS_SHAPE)
    return rw.decline("it is empty") if 0 in sizes else sizes
