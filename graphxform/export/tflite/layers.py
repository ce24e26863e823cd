"""The primitives on images, in TensorFlow Lite. `export/primitives.py` says what each does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphxform.export import moves, reducing
from graphxform.export.expressions import Expr
from graphxform.export.windows import Window


def _settings(window: Window, *, is_dilated: bool = True) -> dict[str, Any]:
    axes = "dhw"[-len(window.sizes) :]
    settings: dict[str, Any] = {"padding": "VALID" if window.explicit else "SAME"}
    settings |= {f"stride_{axis}": stride for axis, stride in zip(axes, window.strides, strict=True)}
    dilations = {f"dilation_{axis}_factor": each for axis, each in zip(axes, window.dilations, strict=True)}
    return settings | dilations if is_dilated else settings


def _channels_last(window: Window, x: Expr, filler: Any = None) -> Expr:
    """The input of a built-in op, which can only pad as SAME does."""
    return moves.moved(window.padded(x, filler) if window.explicit else x, 1, -1)


def _channels_first(result: Expr, x: Expr, channels: int | None) -> Expr:
    return moves.moved(result.shaped([x.size(0), *[None] * (x.rank - 2), channels]), -1, 1)


def convolve(window: Window, x: Expr, weights: Expr, groups: int) -> Expr | None:
    b, taken, given = x.builder, weights.static(-2), weights.static(-1)
    if not taken * given or (x.rank == 5 and groups > 1):
        return None
    image, bias, settings = _channels_last(window, x), b.constant(np.zeros(given), x.dtype), _settings(window)
    if x.rank == 5:
        result = image.apply("CONV_3D", weights, bias, **settings)
    elif taken == 1 and x.size(1) != 1 and groups > 1:
        filters = moves.reshape(weights, [1, *window.sizes, given])
        result = image.apply("DEPTHWISE_CONV_2D", filters, bias, depth_multiplier=given // groups, **settings)
    else:
        result = image.apply("CONV_2D", moves.moved(weights, -1, 0), bias, **settings)
    return _channels_first(result, x, given)


def convolve_back(window: Window, x: Expr, weights: Expr, groups: int, sizes: Sequence[Expr]) -> Expr | None:
    b, channels = x.builder, weights.static(-2)
    if groups > 1 or max(window.dilations) > 1 or np.any(window.explicit or 0):
        return None
    shape, image = moves.vector(b, [moves.dim(x, 0), *sizes, channels]), moves.moved(x, 1, -1)
    if x.rank == 5:
        [result] = b.emit("CONV_3D_TRANSPOSE", [shape, weights, image], [x.dtype], _settings(window))
    else:
        operands = [shape, moves.moved(weights, 2, 0), image]
        [result] = b.emit("TRANSPOSE_CONV", operands, [x.dtype], _settings(window, is_dilated=False))
    return _channels_first(result, x, channels)


def pool(window: Window, x: Expr, is_max: bool) -> Expr | None:
    if x.rank != 4:
        return None
    image = _channels_last(window, x, reducing.limit(x.dtype, lowest=True))
    settings = _settings(window, is_dilated=False) | {"filter_height": window.sizes[0], "filter_width": window.sizes[1]}
    return _channels_first(image.apply("MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D", **settings), x, x.size(1))
