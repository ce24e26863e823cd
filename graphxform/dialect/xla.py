"""The dimension numbers of XLA's ops, which an attribute holds as a serialized message of `xla_data.proto`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError

from graphxform.wire import fields, read_varint

_Item = TypeVar("_Item")


class ConvolutionAxes(NamedTuple):
    """For each tensor, its axes in the order that Conv2D has them."""

    image: list[int]
    weights: list[int]
    result: list[int]


class IndexingAxes(NamedTuple):
    """How a gather or scatter addresses windows of its operand."""

    window: list[int]  # of the result or the updates; the others count the windows
    collapsed: list[int]  # of the operand, along which a window has one element and no axis
    indexed: list[int]  # of the operand, one for each component of an index
    components: int  # of the indices, which is their rank if each is a scalar
    paired: dict[int, int]  # from each batch axis of the operand to that of the indices

    def kept(self, rank: int) -> list[int]:
        """The axes of the operand that a window has."""
        return [axis for axis in range(rank) if axis not in self.collapsed and axis not in self.paired]

    def interleaved(self, counts: Sequence[_Item], window: Sequence[_Item]) -> list[_Item]:
        """What belongs to the two kinds of axes, in the order of the result or the updates."""
        merged = list(counts)
        for axis, item in zip(self.window, window, strict=True):
            merged.insert(axis, item)
        return merged


def dot_labels(message: str | bytes, left_rank: int, right_rank: int) -> tuple[list[int], list[int], list[int]]:
    """A label for each axis of a product's operands and of its result, as in an einsum."""
    numbers, left, right = _numbers(message), list(range(left_rank)), [left_rank + n for n in range(right_rank)]
    for own, other in zip(numbers[1] + numbers[3], numbers[2] + numbers[4], strict=True):
        right[other] = left[own]
    return left, right, numbers[3] + [label for label in left + right if (label in left) != (label in right)]


def convolution_axes(message: str | bytes, *, is_uniform: bool = False) -> ConvolutionAxes:
    """The layouts of a convolution. That of the UniformQuantized ops numbers its fields otherwise."""
    numbers = _numbers(message)
    if is_uniform:
        numbers = {field: numbers[own] for own, field in enumerate((7, 8, 11, 3, 4, 6, 9, 10, 12), 1)}
    one = {field: (numbers[field] or [0])[-1] for field in (3, 4, 7, 8, 9, 10)}
    axes = [one[7], *numbers[11], one[8]], [*numbers[6], one[3], one[4]], [one[9], *numbers[12], one[10]]
    if any(sorted(order) != list(range(len(axes[0]))) for order in axes):
        raise ValueError("the dimension numbers do not name each axis once")
    return ConvolutionAxes(*axes)


def indexing_axes(message: str | bytes) -> IndexingAxes:
    """The dimension numbers of a gather or a scatter, whose fields correspond."""
    numbers = _numbers(message)
    paired = dict(zip(numbers[5], numbers[6], strict=True))
    return IndexingAxes(numbers[1], numbers[2], numbers[3], (numbers[4] or [0])[-1], paired)


def _numbers(message: str | bytes) -> dict[int, list[int]]:
    """The integers in each field, whether they are packed or not."""
    data = message.encode(errors="surrogateescape") if isinstance(message, str) else message
    found: dict[int, list[int]] = defaultdict(list)
    try:
        for tag, _, start, end in fields(data):
            position = start
            while position < end:
                number, position = read_varint(data, position)
                found[tag >> 3].append(number)
    except DecodeError as error:
        raise ValueError(f"the dimension numbers are malformed: {error}") from None
    return found
