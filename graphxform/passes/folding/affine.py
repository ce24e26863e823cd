"""Maps of the form `x * scale + offset`, and whether composing them in a float type changes what they compute."""

from typing import NamedTuple

import numpy as np

from graphxform import DType
from graphxform.dialect.operation import Array

_ZERO = np.zeros(())


class Affine(NamedTuple):
    """`x * scale + offset`, in double precision. None stands for a part that is absent.

    `cancelled` is the largest term that went into the offset and that `x` could have cancelled exactly before.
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
        # TensorFlow flushes subnormal numbers to zero, except in float16, whose last few have too few digits.
        self._smallest = float(info.smallest_subnormal) * self._ratio if dtype == DType.float16 else float(info.tiny)

    def holds(self, whole: Affine, detail: Array) -> bool:
        """Whether a map keeps details of this size in its result, and does not overflow on the way there."""
        offset = _ZERO if whole.offset is None else np.abs(whole.offset)
        # Where no constant tells the size of what matters, it is taken to be one.
        kept = np.minimum(np.where(detail == 0, 1, detail), np.maximum(offset, 1))
        if not np.all(whole.cancelled <= np.minimum(kept * self._ratio, self._largest / self._ratio)):
            return False
        return all(np.all(np.abs(part) <= self._largest) for part in whole.parts)

    def scales(self, numbers: Array, scale: Array) -> Array | None:
        """Numbers times a scale, or None if one would overflow, or be flushed to zero from well above that."""
        scaled = np.asarray(numbers * scale.astype(numbers.dtype))
        sizes = np.abs(scaled)
        if not sizes.max(initial=0) <= self._largest:
            return None
        small = sizes < self._smallest
        lost = small.any() and (small & (np.abs(numbers) >= self._smallest * self._ratio) & (scale != 0)).any()
        return None if lost else scaled
