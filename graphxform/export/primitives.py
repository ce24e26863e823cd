"""What a format provides, so that the translations in `ops/` can be written once for all formats.

Besides these, a format has the elementwise ops of `elementwise.py`. Translations rarely call a primitive themselves:
`moves.py` first works out what is static, and knows the shape of each result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.export.expressions import Expr

if TYPE_CHECKING:
    from graphxform.export.windows import Window

Reduction = Literal["Sum", "Mean", "Prod", "Max", "Min", "L1"]
Combination = Literal["Update", "Sum", "Prod", "Max", "Min"]


class Moves(Protocol):
    """The primitives that move elements. Sizes and positions have the builder's index dtype."""

    def shape(self, x: Expr) -> Expr:
        """The size of each axis."""

    def reshape(self, x: Expr, sizes: Expr) -> Expr:
        """The same elements in another shape, in which one size may be -1."""

    def unsqueeze(self, x: Expr, axes: Sequence[int]) -> Expr:
        """A tensor with new axes of size 1, at these places of the result."""

    def squeeze(self, x: Expr, axes: Sequence[int]) -> Expr:
        """A tensor without these axes, or if none is named, without all of size 1."""

    def transpose(self, x: Expr, order: Sequence[int]) -> Expr:
        """A tensor with its axes in another order."""

    def expand(self, x: Expr, sizes: Expr) -> Expr:
        """A tensor broadcast to a shape."""

    def tile(self, x: Expr, multiples: Expr) -> Expr:
        """A tensor repeated along each axis."""

    def count_to(self, limit: Expr) -> Expr:
        """The integers from 0 up to a limit that is not negative."""

    def concat(self, parts: Sequence[Expr], axis: int) -> Expr:
        """Tensors end to end."""

    def split(self, x: Expr, sizes: Expr, count: int, axis: int) -> list[Expr]:
        """The `count` parts of a tensor that have these sizes."""

    def cut(
        self, x: Expr, axes: Sequence[int], starts: Sequence[Expr], ends: Sequence[Expr], steps: Sequence[Expr]
    ) -> Expr:
        """Python's slices of some axes."""

    def pad(self, x: Expr, before: Sequence[Expr], after: Sequence[Expr], value: Expr | None) -> Expr:
        """A tensor with more elements before and after each axis, by default zeros."""

    def gather(self, x: Expr, indices: Expr, axis: int, wraps: bool) -> Expr:
        """The slices at some positions. If it `wraps`, a position may be negative, and count from the end."""

    def scatter_rows(self, x: Expr, rows: Expr, updates: Expr, combination: Combination) -> Expr:
        """A tensor with some rows updated in turn, so that a repeated one adds up, or keeps its last update."""

    def true_places(self, mask: Expr) -> Expr:
        """A matrix with the indices of each true element of a tensor that is no scalar."""


class Calculations(Protocol):
    """The primitives that compute. Those that give None leave the work to a slower and general translation."""

    def reduce(self, x: Expr, reduction: Reduction, axes: Sequence[int], keep: bool) -> Expr:
        """A reduction over some axes. Max and Min may skip a NaN."""

    def running_sum(self, x: Expr, axis: Expr, exclusive: bool, reverse: bool) -> Expr:
        """The sums of the elements so far."""

    def position(self, x: Expr, axis: int, largest: bool) -> Expr:
        """Where the first largest, or the first least, element is."""

    def top(self, x: Expr, count: Expr, largest: bool) -> list[Expr]:
        """The first elements of the last axis when it is sorted, and their positions. The sort is stable."""

    def unique(self, x: Expr) -> list[Expr]:
        """The distinct elements of a vector in the order of appearance, and the place of each element among those."""

    def find_strings(self, x: Expr, keys: Array) -> Expr:
        """The place of each string among some distinct keys, or if it is none of them, their number."""

    def matmul(self, x: Expr, y: Expr) -> Expr:
        """The products of matrices, whose batches broadcast."""

    def byte_matmul(self, x: Expr, y: Expr) -> Expr | None:
        """The same for int8 or uint8, with exact sums in int32."""

    def softmax(self, x: Expr, is_log: bool) -> Expr:
        """Softmax or its logarithm, over the last axis."""

    def gelu(self, x: Expr, is_approximate: bool) -> Expr:
        """Gelu, or its approximation by tanh."""

    def layer_norm(self, x: Expr, scale: Expr, offset: Expr, epsilon: float) -> Expr:
        """A normalization over the last axes, whose shape the scale has."""

    def batch_norm(self, x: Expr, scale: Expr, offset: Expr, mean: Expr, variance: Expr, epsilon: float) -> Expr:
        """A normalization with given statistics for each position of axis 1."""

    def suppress(self, boxes: Expr, scores: Expr, count: Expr, overlap: Expr, least: Expr) -> Expr:
        """Non-maximum suppression for each row of scores. Gives the places of the kept ones among all scores."""

    def draw(self, sizes: Expr, dtype: DType, is_normal: bool) -> Expr:
        """Random numbers, from the standard normal distribution or evenly from 0 to 1."""


class Layers(Protocol):
    """The primitives on images with their channels first. None leaves the work to a slower and general translation."""

    def convolve(self, window: Window, x: Expr, weights: Expr, groups: int) -> Expr | None:
        """A convolution with TensorFlow's layout of weights."""

    def convolve_back(self, window: Window, x: Expr, weights: Expr, groups: int, sizes: Sequence[Expr]) -> Expr | None:
        """The transpose of the convolution of an image with these spatial sizes."""

    def pool(self, window: Window, x: Expr, is_max: bool) -> Expr | None:
        """The maximum or the mean of each window, without the padding."""
