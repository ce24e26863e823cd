"""How a window slides over an image or a volume."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from graphxform.dialect.axis_attrs import channel_axis, is_plain_format, spatial_axes
from graphxform.export import moves
from graphxform.export.expressions import Expr, Unsupported
from graphxform.ir.node import Node


@dataclass(frozen=True)
class Window:
    """How a window slides over the spatial axes of an image that has its channels first."""

    sizes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    explicit: Sequence[tuple[int, int]] | None  # the padding, or None for SAME
    channels: int  # where TensorFlow has them

    @classmethod
    def of(cls, node: Node, rank: int, sizes: Sequence[int], strides: Sequence[int] | None = None) -> Window:
        data_format = node.attrs.get("data_format", "NHWC")
        if not is_plain_format(data_format):
            raise Unsupported(f"with data_format={data_format}")
        axes = spatial_axes(data_format, rank)
        strides, dilations = (
            strides or node.attrs["strides"],
            node.attrs.get("dilations") or node.attrs.get("rates") or [1] * rank,
        )
        pads = node.attrs["explicit_paddings"] if node.attrs["padding"] == "EXPLICIT" else [0] * 2 * rank
        others = [axis for axis in range(rank) if axis not in axes]
        if any(each[axis] != 1 for each in (strides, sizes) for axis in others if len(each) == rank):
            raise Unsupported("across examples or channels")
        explicit = None if node.attrs["padding"] == "SAME" else [(pads[2 * axis], pads[2 * axis + 1]) for axis in axes]
        spatial = [
            [each[axis] for axis in axes] if len(each) == rank else list(each) for each in (sizes, strides, dilations)
        ]
        return cls(spatial[0], spatial[1], spatial[2], explicit, channel_axis(data_format))

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def first(self, x: Expr) -> Expr:
        """An image with its channels first."""
        return moves.moved(moves.ranked(x, len(self.sizes) + 2), self.channels, 1)

    def back(self, x: Expr) -> Expr:
        """A result with its channels where TensorFlow has them."""
        return moves.moved(x, 1, self.channels)

    def padding(self, sizes: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        """What is added before and after each spatial axis of these sizes."""
        b, before, after = sizes[0].builder, [], []
        for axis, (size, stride, extent) in enumerate(zip(sizes, self.strides, self.extents, strict=True)):
            if self.explicit:
                pair = [b.constant(each) for each in self.explicit[axis]]
            else:
                added = (
                    b.constant(extent - 1) if 1 in (stride, extent) else (extent - 1 - (size - 1) % stride).at_least(0)
                )
                pair = [added / 2, added - added / 2]
            before.append(pair[0])
            after.append(pair[1])
        return before, after

    def padded(self, x: Expr, filler: Any) -> Expr:
        """An image with its padding."""
        before, after = self.padding(moves.dims(x)[2:])
        return moves.pad(x, [0, 0, *before], [0, 0, *after], filler)

    def crops(self, counts: Sequence[Expr], sizes: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        """How far so many windows reach out before and after each axis of these sizes. The latter may be negative."""
        before, _ = self.padding(sizes)
        steps = zip(counts, self.strides, self.extents, before, sizes, strict=True)
        return before, [(count - 1) * stride + extent - start - size for count, stride, extent, start, size in steps]

    def taps(self, x: Expr, filler: Any) -> Iterator[tuple[tuple[int, ...], Expr]]:
        """For each place in the window, the elements that come to lie there. This serves every dtype."""
        x = self.padded(x, filler)
        lasts = [(size - extent + 1).at_least(0) for size, extent in zip(moves.dims(x)[2:], self.extents, strict=True)]
        for place in product(*map(range, self.sizes)):
            starts = [each * dilation for each, dilation in zip(place, self.dilations, strict=True)]
            ends = [last + start for last, start in zip(lasts, starts, strict=True)]
            yield place, moves.cut(x, range(2, x.rank), starts, ends, self.strides)
