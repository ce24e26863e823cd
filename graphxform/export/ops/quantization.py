"""Ops that round floats to a few levels, as in training for quantization."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops.arithmetic import round_half_up
from graphxform.export.reducing import reduce
from graphxform.export.registry import translates
from graphxform.ir.node import Node

FAKE_QUANTS = "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel"


@dataclass(frozen=True)
class Grid:
    """The values to which a FakeQuant rounds: `(level - zero) * scale` for each level from `first` to `last`."""

    scale: Expr
    zero: Expr
    first: int
    last: int
    inverse: Expr
    divides: bool  # by the scale; the other ops multiply by its inverse, which decides a tie
    is_void: Expr  # whether the range is from 0 to 0

    @classmethod
    def of(cls, node: Node, b: Builder, ends: Sequence[Expr]) -> "Grid":
        """That of a node with these further inputs."""
        low, high = ends or (b.constant(node.attrs[name], DType.float32) for name in ("min", "max"))
        first, last = int(node.attrs["narrow_range"]), 2 ** node.attrs["num_bits"] - 1
        scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
        zero = round_half_up(first - low / scale).at_least(first).at_most(last)
        divides = node.op == "FakeQuantWithMinMaxVars"
        return cls(scale, zero, first, last, inverse, divides, low.equals(0) & high.equals(0))

    @property
    def is_eight_bits(self) -> bool:
        """Whether the grid is constant, and its levels fit a byte."""
        steps = self.scale.known
        return steps is not None and self.last <= 255 and bool((steps > 0).all())

    def end(self, level: int) -> Expr:
        """The value of a level."""
        return (level - self.zero) * self.scale

    def rounded(self, x: Expr) -> Expr:
        """A tensor with each element at its level."""
        low, offset = self.end(self.first), self._offset()
        shifted = x.at_most(self.end(self.last)).at_least(low) - low
        steps = ((shifted / self.scale if self.divides else shifted * self.inverse) - offset + 0.5).apply("Floor")
        return steps * self.scale if self.is_eight_bits else self.is_void.choose(0, steps * self.scale)

    def stored(self, weights: Expr) -> Expr:
        """The levels of a constant, as uint8."""
        factor, scaled = (self.scale, np.divide) if self.divides else (self.inverse, np.multiply)
        settings = (self.end(self.first), self.end(self.last), factor, self._offset(), self.zero)
        low, high, step, offset, zero = (np.asarray(each.known) for each in settings)

        def levels() -> Array:
            shifted = np.clip(np.asarray(weights.known), low, high) - low
            return np.asarray(np.floor(scaled(shifted, step) - offset + np.float32(0.5)) + zero, np.uint8)

        return weights.builder.weights(levels, DType.uint8, weights.shape, weights.label)

    def _offset(self) -> Expr:
        return (-self.end(self.first) * self.inverse + 0.5).apply("Floor")


@translates("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def quantize_and_back(node: Node, b: Builder, x: Expr, low: Expr, high: Expr, bits: Expr | None = None) -> Expr:
    [width], axis = bits.numbers("a width") if bits else [node.attrs["num_bits"]], node.attrs["axis"]
    others = [each for each in range(x.rank) if each != axis]
    if not node.attrs["range_given"]:
        low, high = (reduce(x, "Min", others, keep=True), reduce(x, "Max", others, keep=True))
    elif axis != -1:
        low, high = (moves.unsqueeze(moves.ranked(each, 1), others) for each in (low, high))
    is_signed = node.attrs["signed_input"]
    first = int(node.attrs["narrow_range"]) - 2 ** (width - 1) if is_signed else 0
    last = 2 ** (width - 1 if is_signed else width) - 1
    largest = np.finfo(str(x.dtype)).max
    from_low, from_high = (
        (end * level > 0).choose(level / end, largest) for level, end in ((first, low), (last, high))
    )
    by_low = from_low < from_high
    scale, step = by_low.choose(from_low, from_high), by_low.choose(low / first, high / last)
    if node.attrs["range_given"]:
        x = x.at_most(by_low.choose(step * last, high)).at_least(by_low.choose(low, step * first))
    scaled = x * scale
    levels = (scaled + 0.5).apply("Floor") if node.attrs.get("round_mode") == "HALF_UP" else scaled.apply("Round")
    return levels * step
