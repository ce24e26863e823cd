"""Maps of the form `x * scale + offset`, and whether composing them in a float type changes what they compute."""

from typing import NamedTuple

import numpy as np

from graphxform import DType
from graphxform.dialect.operation import Array

_ZERO = np.zeros(())


class Affine(NamedTuple):
    """`x * scale + offset`, in double precision. None stands for a part that is absent.

    `cancelled` is the largest earlier offset, in the units of the result. In `(x - 1e9) + 1` it is 1e9: where `x`
    cancels that term, the composed map has a rounding error in proportion to it, and the steps had none.
    """

    scale: Array | None = None
    offset: Array | None = None
    cancelled: Array = _ZERO

    @property
    def parts(self) -> list[Array]:
        """Those of the scale and the offset that are present."""
        return [part for part in (self.scale, self.offset) if part is not None]

    def then(self, later: "Affine") -> "Affine":
        """This map followed by another."""
        scale, offset, cancelled = self
        if offset is not None:
            cancelled = np.maximum(cancelled, np.abs(offset))
        if later.scale is not None:
            scale = later.scale if scale is None else scale * later.scale
            offset, cancelled = None if offset is None else offset * later.scale, cancelled * np.abs(later.scale)
        if later.offset is not None:
            offset = later.offset if offset is None else offset + later.offset
        return Affine(scale, offset, np.maximum(cancelled, later.cancelled))

    def reshaped(self, *shape: int) -> "Affine":
        """The same numbers along another axis."""
        scale, offset = (None if part is None else np.reshape(part, shape) for part in (self.scale, self.offset))
        return Affine(scale, offset, np.reshape(self.cancelled, shape))


class Precision:
    """What a float type can hold. Regrouping may cost up to half of its digits where terms cancel."""

    def __init__(self, dtype: DType) -> None:
        is_brain = dtype == DType.bfloat16  # which has the range of float32, and 8 bits
        info = np.finfo("float32" if is_brain else str(dtype))
        self._largest = float(info.max) * (1 - is_brain / 256)
        self._ratio = (2**-7 if is_brain else float(info.eps)) ** -0.5 / 2
        # The most that a small number can lose. TensorFlow flushes subnormal numbers to zero, except in float16.
        self._tiny, self._loss = (
            float(info.tiny),
            float(info.smallest_subnormal if dtype == DType.float16 else info.tiny),
        )

    def relaxed(self, detail: Array) -> Array:
        """The detail to keep after a layer, whose sums are rounded anyway: a small offset may lose digits, not all."""
        return np.asarray(np.where(detail, np.minimum(detail.max(), detail * self._ratio / 4), detail.max()))

    def holds(self, whole: Affine, detail: Array) -> bool:
        """Whether a map's rounding errors are small beside its last offset, `detail`, and no part of it overflows."""
        offset = _ZERO if whole.offset is None else np.abs(whole.offset)
        # Where no constant tells the size of what matters, it is taken to be one.
        kept = np.minimum(np.where(detail == 0, 1, detail), np.maximum(offset, 1))
        if not np.all(whole.cancelled <= np.minimum(kept * self._ratio, self._largest / self._ratio)):
            return False
        return all(np.all(np.abs(part) <= self._largest) for part in whole.parts)

    def scales(self, numbers: Array, scale: Array, *, are_weights: bool = False) -> Array | None:
        """Numbers times a scale, or None if one would overflow or underflow.

        Weights that were nearly zero may underflow beside others that are not, as in the dead channels of a network.
        """
        scaled = np.asarray(numbers * scale.astype(numbers.dtype))
        sizes = np.abs(scaled)
        if not sizes.max(initial=0) <= self._largest:
            return None
        if sizes.min(initial=self._tiny) < self._tiny:
            small = (sizes < self._tiny) & (numbers != 0) & (scale != 0) & (np.abs(scale) < 1)
            is_flushed = (sizes < self._loss * self._ratio) & (np.abs(numbers) > self._loss * self._ratio**2)
            is_coarse = (sizes.max() if are_weights else sizes) < self._loss * 4 * self._ratio**2
            if (small & (is_flushed | is_coarse)).any():
                return None
        return scaled
