"""Decoding the attributes in which ops describe axes: data formats, StridedSlice masks, and einsum equations."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

# Each layout's spelling for two spatial axes, for three, and for any number.
DATA_FORMATS = {"NHWC": ("NHWC", "NDHWC", "CHANNELS_LAST"), "NCHW": ("NCHW", "NCDHW", "CHANNELS_FIRST")}
SLICE_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

_SPARE_LABELS = "0123456789" + "".join(map(chr, range(0x100, 0x200)))  # for the axes of an ellipsis


def is_plain_format(data_format: object) -> bool:
    """Whether a `data_format` is only an order of axes, unlike NCHW_VECT_C."""
    return any(data_format in spellings for spellings in DATA_FORMATS.values())


def channel_axis(data_format: object) -> int:
    """Where a `data_format` puts the channels: 1 or -1. An op without one has them last."""
    return 1 if data_format in (*DATA_FORMATS["NCHW"], "NCHW_VECT_C") else -1


def spatial_axes(data_format: object, rank: int) -> range:
    """The axes of an image that are neither the batch nor the channels."""
    return range(2, rank) if channel_axis(data_format) == 1 else range(1, rank - 1)


class SliceKind(Enum):
    """What one entry of a StridedSlice is, as in `x[..., None, 3, 1:5]`."""

    ELLIPSIS = auto()
    NEW_AXIS = auto()
    INDEX = auto()
    RANGE = auto()


class SliceEntry(NamedTuple):
    """One entry of a StridedSlice. A range that is open at an end ignores the bound that it is given."""

    kind: SliceKind
    has_open_begin: bool
    has_open_end: bool


def slice_entries(attr: Callable[[str], Any], count: int) -> list[SliceEntry]:
    """The entries of a StridedSlice, given a function that reads its attributes."""
    begin, end, ellipsis, new_axis, shrink = map(attr, SLICE_MASKS)
    masks = ((SliceKind.ELLIPSIS, ellipsis), (SliceKind.NEW_AXIS, new_axis), (SliceKind.INDEX, shrink))
    entries = []
    for position in range(count):
        kind = next((kind for kind, mask in masks if mask >> position & 1), SliceKind.RANGE)  # the first one wins
        entries.append(SliceEntry(kind, bool(begin >> position & 1), bool(end >> position & 1)))
    return entries


def sliced_axes(entries: Sequence[SliceEntry], rank: int) -> list[tuple[int | None, int | None]] | None:
    """An (entry, axis of the input) pair for each new axis and each axis of the input, in order.

    The axis is None for a new one, and the entry is None for an axis that is taken whole.
    Returns None if the entries do not fit the rank, or have two ellipses.
    """
    kinds = [entry.kind for entry in entries]
    whole = rank - kinds.count(SliceKind.INDEX) - kinds.count(SliceKind.RANGE)
    if whole < 0 or kinds.count(SliceKind.ELLIPSIS) > 1:
        return None
    axes, pairs = iter(range(rank)), list[tuple[int | None, int | None]]()
    for position, kind in enumerate(kinds):
        if kind is SliceKind.ELLIPSIS:
            pairs += [(None, next(axes)) for _ in range(whole)]
        else:
            pairs.append((position, None if kind is SliceKind.NEW_AXIS else next(axes)))
    return [*pairs, *((None, axis) for axis in axes)]


class EinsumTerm(NamedTuple):
    """One operand of an einsum equation, or its result: the labels before and after any ellipsis."""

    head: str
    has_ellipsis: bool
    tail: str

    @property
    def labels(self) -> str:
        """The labels that are written out."""
        return self.head + self.tail


def parse_einsum(equation: str) -> list[EinsumTerm]:
    """The terms of the operands, and last that of the result."""
    parts = (term.partition("...") for term in equation.replace(" ", "").replace("->", ",").split(","))
    return [EinsumTerm(head, bool(dots), tail) for head, dots, tail in parts]


def einsum_labels(equation: str, ranks: Sequence[int]) -> list[str]:
    """A label for each axis of each operand, and last of the result. Those of an ellipsis line up at its end."""
    terms = parse_einsum(equation)
    counts = [max(rank - len(term.labels), 0) for term, rank in zip(terms[:-1], ranks, strict=True)]
    return [
        term.head + (_SPARE_LABELS[:count][::-1] if term.has_ellipsis else "") + term.tail
        for term, count in zip(terms, [*counts, max(counts)], strict=True)
    ]
