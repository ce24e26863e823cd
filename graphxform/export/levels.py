"""Weights that are eight-bit integers."""

import numpy as np

from graphxform.dialect.dtypes import LEAST_WEIGHTS, DType
from graphxform.dialect.operation import Array
from graphxform.export.expressions import Expr

SIGN_BIT = 128
EXACT_LIMIT = 2**24  # float32 has every integer up to this


def flipped(levels: Expr) -> Expr:
    """A constant of uint8 less 128 as int8, or the converse."""
    dtype = DType.int8 if levels.dtype == DType.uint8 else DType.uint8

    def load() -> Array:
        return (np.asarray(levels.known).view(np.uint8) ^ np.uint8(SIGN_BIT)).view(str(dtype))

    return levels.builder.weights(load, dtype, levels.shape, levels.label)


def fits_four_bits(x: Expr) -> bool:
    """Whether a tensor is weights of int8 that could be stored in half the space."""
    if x.dtype != DType.int8 or not x.load or (x.element_count or 0) < LEAST_WEIGHTS:
        return False
    levels = x.load()
    return bool(levels.min() >= -8 and levels.max() < 8)
