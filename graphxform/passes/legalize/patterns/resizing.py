"""Legalization patterns for resizing. Along each axis, an output pixel is a weighted sum of a few inputs: its taps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.operation import Array
from graphxform.rewriting.casting import cast_to
from graphxform.rewriting.tensors import known_sizes

_RESIZED = "resizings made weighted sums"
_TABLE_SIZE = 1024  # TensorFlow looks up bicubic weights, at this many steps between two pixels
_Taps = tuple[Array, Array]  # positions and weights, with a row for each pixel of the result


@rule("ResizeArea", counts=_RESIZED)
def resize_area(node: Node, rw: Rewriter) -> Value:
    def taps(axis: int, old: int, new: int) -> _Taps:
        step = _step(node, old, new) or rw.decline("it stretches one pixel")
        edges = np.arange(new + 1, dtype=np.float32)[:, None] * step
        positions = np.floor(edges[:-1]) + np.arange(int(step) + 2)
        return positions, np.maximum(np.minimum(positions + 1, edges[1:]) - np.maximum(positions, edges[:-1]), 0) / step

    return _resampled(node, taps, rw)


@rule("ResizeBicubic", counts=_RESIZED)
def resize_bicubic(node: Node, rw: Rewriter) -> Value:
    is_centred = node.attrs["half_pixel_centers"]

    def taps(axis: int, old: int, new: int) -> _Taps:
        shift = np.float32(0.5 * is_centred)
        centres = (np.arange(new, dtype=np.float32)[:, None] + shift) * _step(node, old, new) - shift
        positions = np.floor(centres) + np.arange(-1, 3)
        distances = np.abs(np.rint(centres * _TABLE_SIZE) / _TABLE_SIZE - positions)
        if is_centred:
            return positions, _normalized(_cubic(distances, -0.5), positions, old)
        return positions, _cubic(distances, -0.75)

    return _resampled(node, taps, rw)


@rule("ScaleAndTranslate", counts=_RESIZED)
def scale_and_translate(node: Node, rw: Rewriter) -> Value:
    scales, shifts = (rw.constant(value) for value in node.inputs[2:])
    radius, kernel = _KERNELS.get(node.attrs["kernel_type"].lower()) or rw.decline()

    def taps(axis: int, old: int, new: int) -> _Taps:
        step = np.float32(1) / scales[axis] if scales[axis] > 0 else rw.decline()
        width = max(step, np.float32(1)) if node.attrs["antialias"] else np.float32(1)
        centres = (np.arange(new, dtype=np.float32)[:, None] + np.float32(0.5)) * step - step * shifts[axis]
        first = np.clip(np.ceil(centres - radius * width - 0.5), 0, old - 1)
        positions = first + np.arange(min(int(2 * radius * width) + 2, old), dtype=np.float32)
        weights = kernel(np.abs(positions + np.float32(0.5) - centres) * (np.float32(1) / width))
        return positions, _normalized(weights * ((centres >= 0) & (centres <= old)), positions, old)

    return _resampled(node, taps, rw)


def _resampled(node: Node, taps: Callable[[int, int, int], _Taps], rw: Rewriter) -> Value:
    old_sizes, new_sizes = known_sizes(rw, node.inputs[0], slice(1, 3)), rw.constant(node.inputs[1])
    if len(old_sizes) != 2 or new_sizes.shape != (2,) or new_sizes.min() < 1:
        rw.decline()
    image = cast_to(node.inputs[0], DType.float32, rw)
    for axis in (1, 0):
        positions, weights = taps(axis, old_sizes[axis], int(new_sizes[axis]))
        gathered = rw.op("GatherV2", image, np.clip(positions, 0, old_sizes[axis] - 1).astype(np.int32), axis + 1)
        image = rw.op("Sum", rw.op("Mul", gathered, weights.reshape(weights.shape + (1,) * (2 - axis))), axis + 2)
    return image


def _step(node: Node, old: int, new: int) -> np.float32:
    corner = int(node.attrs["align_corners"] and new > 1)
    return np.float32((old - corner) / (new - corner))


def _normalized(weights: Array, positions: Array, size: int) -> Array:
    """The weights of the taps inside the image, scaled to add up to one."""
    inside = weights * ((positions >= 0) & (positions < size))
    total = inside.sum(axis=1, keepdims=True)
    return np.asarray(inside / np.where(total == 0, 1, total))


def _cubic(x: Array, a: float) -> Array:
    near, far = ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _mitchell(x: Array) -> Array:
    return np.select([x < 1, x < 2], [(7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9])


def _lanczos(x: Array, radius: int) -> Array:
    return np.where(x <= radius, np.sinc(x) * np.sinc(x / radius), 0)


_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, partial(_cubic, a=-0.5)),
    "mitchellcubic": (2, _mitchell),
}
