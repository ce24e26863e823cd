"""How far apart two tensors are."""

import math
from typing import NamedTuple

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.dialect.types import show_shape

_ROUNDED = 1e-6  # of an element's own size
_DWARFED = 100


class Distance(NamedTuple):
    """The largest errors. Both are infinite where there is a `mismatch`, which no tolerance excuses."""

    absolute: float = 0.0
    relative: float = 0.0
    mismatch: str | None = None

    def __or__(self, other: "Distance") -> "Distance":
        absolute, relative = max(self.absolute, other.absolute), max(self.relative, other.relative)
        return Distance(absolute, relative, self.mismatch or other.mismatch)


def distance(old: Array, new: Array) -> Distance:
    """The error of `new`, also relative to the size of `old`.

    That size is the largest magnitude in `old`, since an element near zero has the rounding error of its neighbours.
    A large element that is reproduced exactly, such as the -1e9 of a mask, counts for at most 1. One that is reproduced
    but for rounding counts for at most 100 times the others, whose errors it would otherwise hide.
    """
    if old.shape != new.shape:
        return mismatch(f"the shape is {show_shape(new.shape)}, not {show_shape(old.shape)}")
    if old.dtype != new.dtype:
        return mismatch(f"the dtype is {_name(new)}, not {_name(old)}")
    differs = np.asarray(old != new)
    if old.dtype.kind in "fc":
        differs = differs & ~(np.isnan(old) & np.isnan(new))
    if not differs.any():
        return Distance()
    if old.dtype == object:
        return mismatch(f"{differs.sum():,} of {old.size:,} strings differ")
    wide = np.complex128 if old.dtype.kind == "c" else np.float64
    ours, theirs = old[differs].astype(wide), new[differs].astype(wide)
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return mismatch("NaN or infinity stands against another value")
    is_whole = old.dtype.kind in "iub"
    errors, sizes = np.abs(ours - theirs), np.abs(ours)
    absolute = max(float(errors.max()), float(is_whole))  # a float64 cannot tell all int64s apart
    least = min(float(np.abs(old[np.isfinite(old)].astype(wide)).max()), 1.0) or float(np.abs(theirs).max())
    is_off = errors > _ROUNDED * sizes
    hidden = errors[is_off].max(initial=0) / sizes[is_off].max(initial=least) / _DWARFED
    return Distance(absolute, float(max(absolute / sizes.max(initial=least), hidden)))


def top_choices(old: Array, new: Array) -> tuple[int, int] | None:
    """If the tensors look like class scores: in how many rows the largest is the same, and the number of rows."""
    if old.shape != new.shape or old.dtype.kind != "f" or new.dtype.kind != "f" or not old.size:
        return None
    if old.shape[-1:] <= (1,) or np.isnan(old).all():
        return None
    is_rows = math.prod(old.shape[1:-1]) == 1
    if not is_rows and not (old.min() >= 0 and np.allclose(old.sum(-1), 1, atol=1e-2)):
        return None
    return int((old.argmax(-1) == new.argmax(-1)).sum()), old.size // old.shape[-1]


def mismatch(text: str) -> Distance:
    """Return the distance of two results that cannot be measured against each other."""
    return Distance(math.inf, math.inf, text)


def _name(array: Array) -> str:
    return "string" if array.dtype == object else array.dtype.name
