"""Maps of the form `x * scale + offset`, and whether a float type can hold one as weights and a bias."""

from typing import Any, NamedTuple

import numpy as np

from graphxform import DType
from graphxform.dialect.dtypes import FRACTION_BITS
from graphxform.dialect.operation import Array

_ZERO = np.zeros(())
_PIECE = 1 << 15


class Affine(NamedTuple):
    """`x * scale + offset`, in double precision. None stands for a part that is absent.

    `largest_term` is the largest offset that any step added, in the units of the result. In `(x - 1e9) + 1` it is 1e9:
    where `x` cancels that term, the composed map has a rounding error in proportion to it, and the steps had none.
    """

    scale: Array | None = None
    offset: Array | None = None
    largest_term: Array = _ZERO

    @property
    def parts(self) -> list[Array]:
        """Those of the scale and the offset that are present."""
        return [part for part in (self.scale, self.offset) if part is not None]

    def then(self, later: "Affine") -> "Affine":
        """This map followed by another."""
        scale, offset, largest = self
        if later.scale is not None:
            scale = later.scale if scale is None else scale * later.scale
            offset, largest = None if offset is None else offset * later.scale, largest * np.abs(later.scale)
        if later.offset is not None:
            offset = later.offset if offset is None else offset + later.offset
            largest = np.maximum(largest, np.abs(later.offset))
        return Affine(scale, offset, np.maximum(largest, later.largest_term))

    def reshaped(self, *shape: int) -> "Affine":
        """The same numbers along another axis."""
        scale, offset = (None if part is None else part.reshape(shape) for part in (self.scale, self.offset))
        return Affine(scale, offset, self.largest_term.reshape(shape))


class Precision:
    """What folding may cost in a float type. The values that a layer takes and gives are assumed to be near one."""

    def __init__(self, dtype: DType) -> None:
        info = np.finfo("float32" if dtype == DType.bfloat16 else str(dtype))  # which have the same range
        self._third_of_digits = 2 ** (FRACTION_BITS[dtype] / 3)
        self._half_of_digits = 2 ** (FRACTION_BITS[dtype] / 2) / 2
        self._smallest_normal = float(info.tiny)
        # The most that a small number can lose. TensorFlow flushes subnormal numbers to zero, except in float16.
        self._underflow = float(info.smallest_subnormal if dtype == DType.float16 else info.tiny)

    def holds_offsets(self, whole: Affine) -> bool:
        """Whether a result keeps two thirds of its digits where the terms cancel."""
        return bool(whole.largest_term.max() <= self._third_of_digits)

    def absorbs(self, whole: Affine, offset: float) -> bool:
        """Whether an offset of this size loses over half of its digits to the other terms."""
        return bool(0 < offset * self._half_of_digits < whole.largest_term.max())

    def scaled(self, weights: Array, scale: Array) -> Array | None:
        """Weights times a scale, or None if they would grow so large that their rounding shows, or underflow.

        Weights that were nearly zero may underflow beside others that are not, as in the dead channels of a network.
        """
        scaled = np.asarray(weights * scale.astype(weights.dtype))
        (smallest, largest), ratio = _extreme_sizes(scaled), self._half_of_digits
        if not (largest <= ratio or largest <= np.abs(weights).max() < np.inf):
            return None
        if smallest < self._smallest_normal:
            sizes = np.abs(scaled)
            shrunk = (sizes < self._smallest_normal) & (weights != 0) & (scale != 0) & (np.abs(scale) < 1)
            is_flushed = (sizes < self._underflow * ratio) & (np.abs(weights) > self._underflow * ratio**2)
            is_coarse = largest < self._underflow * 4 * ratio**2
            if (shrunk & (is_flushed | is_coarse)).any():
                return None
        return scaled


def _extreme_sizes(array: Array) -> tuple[Any, Any]:
    """The least and the greatest absolute value, found in pieces that fit the cache. Both are NaN if any is."""
    flat, smallest, largest = array.reshape(-1), np.inf, 0.0
    for start in range(0, flat.size, _PIECE):
        sizes = np.abs(flat[start : start + _PIECE])
        smallest, largest = sizes.min(initial=smallest), sizes.max(initial=largest)
    return smallest, largest
