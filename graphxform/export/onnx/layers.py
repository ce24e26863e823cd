"""The primitives on images, in ONNX. `export/primitives.py` says what each does."""

from collections.abc import Sequence
from typing import Any

from graphxform.export import moves, reducing
from graphxform.export.expressions import Expr
from graphxform.export.windows import Window


def _settings(window: Window, x: Expr) -> dict[str, Any]:
    """The attributes for one of ONNX's ops, with the padding if they can say it."""
    attrs = {"kernel_shape": window.sizes, "strides": window.strides}
    before, after = window.padding(moves.dims(x)[2:])
    if (pads := moves.vector(x.builder, [*before, *after]).known) is not None:
        return attrs | {"pads": pads.tolist()}
    # onnxruntime's own SAME does not dilate, and shifts a window that is smaller than its stride.
    has_gaps = any(size < stride for size, stride in zip(window.sizes, window.strides, strict=True))
    return attrs if has_gaps or max(window.dilations) > 1 else attrs | {"auto_pad": "SAME_UPPER"}


def _says_padding(attrs: dict[str, Any]) -> bool:
    return "pads" in attrs or "auto_pad" in attrs


def _channels_first(weights: Expr) -> Expr:
    return weights.builder.transpose(weights, [weights.rank - 1, weights.rank - 2, *range(weights.rank - 2)])


def convolve(window: Window, x: Expr, weights: Expr, groups: int) -> Expr:
    attrs = _settings(window, x)
    x = x if _says_padding(attrs) else window.padded(x, None)
    return x.apply("Conv", _channels_first(weights), group=groups, dilations=window.dilations, **attrs)


def convolve_back(window: Window, x: Expr, weights: Expr, groups: int, sizes: Sequence[Expr]) -> Expr:
    before, after = window.crops(moves.dims(x)[2:], sizes)
    attrs = {"kernel_shape": window.sizes, "strides": window.strides, "dilations": window.dilations, "group": groups}
    if (crops := moves.vector(x.builder, [*before, *after]).known) is not None:
        attrs |= {"pads": crops.clip(0).tolist(), "output_padding": (-crops[len(sizes) :]).clip(0).tolist()}
        return x.apply("ConvTranspose", _channels_first(weights), **attrs)
    attrs["output_padding"] = [stride - 1 for stride in window.strides]
    whole = x.apply("ConvTranspose", _channels_first(weights), **attrs).shaped([None] * x.rank)
    return moves.cut(whole, range(2, x.rank), before, [start + size for start, size in zip(before, sizes, strict=True)])


def pool(window: Window, x: Expr, is_max: bool) -> Expr | None:
    if any(max(pair) >= size for pair, size in zip(window.explicit or (), window.sizes, strict=False)):
        return None
    attrs = _settings(window, x)
    if _says_padding(attrs):
        return x.apply("MaxPool" if is_max else "AveragePool", **attrs)
    return window.padded(x, reducing.limit(x.dtype, lowest=True)).apply("MaxPool", **attrs) if is_max else None
