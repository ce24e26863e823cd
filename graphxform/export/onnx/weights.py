"""Four-bit weights. ONNX has no type for them before opset 21, so ops unpack them, which a runtime folds."""

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.export import moves
from graphxform.export.expressions import Expr
from graphxform.export.levels import fits_four_bits

_LEAST_PACKED = 2048  # elements; fewer save less than the ops take
_BASE, _OFFSET = 16, 8


def unpacked(x: Expr) -> Expr | None:
    """Weights of int8 as float32, from bytes that hold two each, if they fit."""
    if not x.load or (count := x.element_count or 0) < _LEAST_PACKED or not fits_four_bits(x):
        return None
    half = (count + 1) // 2

    def load() -> Array:
        low, high = np.resize(np.asarray(x.known) + _OFFSET, (2, half)).astype(np.uint8)
        return np.asarray(high * np.uint8(_BASE) + low)

    pairs = x.builder.weights(load, DType.uint8, [half], x.label).to(DType.float32)
    high = (pairs * (1 / _BASE)).apply("Floor")
    levels = moves.concat([pairs - high * _BASE, high], 0) - _OFFSET
    return moves.reshape(moves.cut(levels, [0], [0], [count]) if count % 2 else levels, moves.dims(x))
