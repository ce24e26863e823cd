"""Drawing the elements of one array in a style that is good at finding one kind of fault. This knows no graph."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from graphxform.dialect.operation import Array

Dims = tuple[int, ...]


class Style(Enum):
    """A distribution of values. The comments describe floats; integers get the nearest counterpart."""

    UNIT = auto()  # from 0 to 1
    SIGNED = auto()  # from -1 to 1
    PIXELS = auto()  # from 0 to 255
    WIDE = auto()  # both signs, past the usual clips and into the flat parts of activations
    LARGE = auto()  # both signs, from 10 to 10,000
    SMALL = auto()  # both signs, at one scale from 1e-6 to 0.1, where an epsilon matters
    NEGATIVE = auto()  # below 0 and past a threshold, so that a lost `abs` or padding shows in a maximum
    ZEROS = auto()
    PADDED = auto()  # rows that end in zeros, one of them from its start
    TIES = auto()  # a few multiples of a half, each many times
    THRESHOLDS = auto()  # at, beside and well past the given thresholds, or the ends of the range
    WHOLE = auto()  # the whole numbers at and beside the thresholds, on which arithmetic is often exact
    CAPPED = auto()  # up to one threshold and no further, so that a maximum meets it exactly
    OUT_OF_RANGE = auto()  # with the integers just outside their range


TYPICAL = (Style.UNIT, Style.SIGNED, Style.PIXELS)  # the ranges that models are trained on
EDGES = tuple(style for style in Style if style not in TYPICAL)

_FLOAT_RANGES = {Style.UNIT: (0, 1), Style.SIGNED: (-1, 1), Style.PIXELS: (0, 255)}
_SCALAR_RANGES = {Style.UNIT: (0.25, 1), Style.SIGNED: (0.25, 1), Style.PIXELS: (-1, -0.25)}  # often a rate or a scale
_INTEGER_RANGES = {
    Style.UNIT: (0, 2),
    Style.SIGNED: (0, 100),
    Style.PIXELS: (-8, 8),
    Style.WIDE: (-100, 100),
    Style.LARGE: (-10_000, 10_000),
    Style.SMALL: (-1, 2),
    Style.NEGATIVE: (-8, 0),
}


def draw(
    dtype: np.dtype[Any],
    shape: Dims,
    style: Style,
    rng: np.random.Generator,
    *,
    thresholds: Sequence[float] = (),
    within: range | None = None,
) -> Array:
    """Return finite numbers or bools of a dtype and shape.

    `thresholds` are the values at which the reader of the array changes its behaviour. With `within`, the elements
    are whole numbers from that range, such as the indices of a table.
    """
    if dtype.kind == "b":
        return _bools(shape, style, rng)
    if within is None and dtype == np.uint8:
        within = range(256)
    if within is not None:
        values = _indices(shape, style, rng, thresholds, within)
    elif dtype.kind in "iu":
        values = _integers(shape, style, rng, thresholds)
    else:
        values = _floats(shape, style, rng, thresholds)
        if dtype.kind == "c":
            values = values + 1j * _floats(shape, style, rng, thresholds)
    if style is Style.ZEROS:
        values = np.zeros(shape)
    elif style is Style.PADDED:
        values = np.where(_padding(shape, rng), 0, values)
    if dtype.kind in "iu":
        values = np.clip(values, max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53))
    elif dtype == np.float16:
        values = np.clip(values, np.finfo(np.float16).min, np.finfo(np.float16).max)
    return np.asarray(values).astype(dtype)


def _floats(shape: Dims, style: Style, rng: np.random.Generator, thresholds: Sequence[float]) -> Array:
    if not shape and style in _SCALAR_RANGES:
        return rng.uniform(*_SCALAR_RANGES[style], shape)
    if style in _FLOAT_RANGES:
        return rng.uniform(*_FLOAT_RANGES[style], shape)
    if style is Style.LARGE:
        return np.asarray(rng.choice([-1, 1], shape) * 10 ** rng.uniform(1, rng.uniform(2, 4), shape))
    if style is Style.SMALL:
        return np.asarray(rng.uniform(-1, 1, shape) * 10 ** rng.uniform(-6, -1))
    if style is Style.NEGATIVE:
        return rng.uniform(-max(10 ** rng.uniform(0, 3.5), 3 * abs(_cap(rng, thresholds))), 0, shape)
    if style is Style.WHOLE:
        return _integers(shape, style, rng, thresholds)
    if style is Style.CAPPED:
        return np.asarray(np.minimum(rng.uniform(-0.5, 1.5, shape), 1) * _cap(rng, thresholds))
    if style is Style.TIES:
        return np.asarray(rng.integers(-5, 6, shape) / 2)
    if style is Style.THRESHOLDS:
        centres = rng.choice([0.0, *thresholds], shape)
        steps = rng.choice([0, 0, 0, 1e-3, 0.1, 2], shape) * rng.uniform(-1, 1, shape)
        return np.asarray(centres + steps * np.where(centres, centres, 1))
    if style is Style.PADDED:
        return rng.normal(0, 1, shape)
    return rng.normal(0, rng.uniform(3, 12), shape)


def _integers(shape: Dims, style: Style, rng: np.random.Generator, thresholds: Sequence[float]) -> Array:
    if style in (Style.THRESHOLDS, Style.WHOLE):
        return np.asarray(np.rint(rng.choice([0.0, *thresholds], shape)) + rng.choice([-1, 0, 0, 1], shape))
    if style is Style.CAPPED:
        return np.asarray(np.rint(_floats(shape, style, rng, thresholds)))
    return rng.integers(*_INTEGER_RANGES.get(style, (-2, 4)), shape)


def _indices(shape: Dims, style: Style, rng: np.random.Generator, thresholds: Sequence[float], within: range) -> Array:
    first, last = within[0], within[-1]
    values = rng.integers(first, last + 1, shape)
    if style in (Style.THRESHOLDS, Style.WHOLE):
        return np.asarray(np.clip(_integers(shape, style, rng, [first, last, *thresholds]), first, last))
    if style is Style.OUT_OF_RANGE:
        return np.where(rng.random(shape) < 0.5, rng.choice([first - 1, last + 1], shape), values)
    if style is Style.TIES:
        return rng.choice(rng.integers(first, last + 1, 2), shape)
    if style is Style.LARGE:
        return rng.integers(max(first, last - 2), last + 1, shape)
    if style is Style.SMALL:
        return rng.integers(first, min(last, first + 3) + 1, shape)
    return values


def _cap(rng: np.random.Generator, thresholds: Sequence[float]) -> float:
    return float(rng.choice([point for point in thresholds if point] or [1]))


def _bools(shape: Dims, style: Style, rng: np.random.Generator) -> Array:
    if style in (Style.ZEROS, Style.LARGE):
        return np.full(shape, style is Style.LARGE)
    if style is Style.PADDED:
        return np.asarray(~_padding(shape, rng))
    if style not in TYPICAL:
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.random(shape) < 0.75 if shape else style is Style.SIGNED)


def _padding(shape: Dims, rng: np.random.Generator) -> Array:
    """Return a mask of the tail of each row. Of several rows, one is masked whole."""
    if len(shape) < 2 or not shape[0]:
        return np.asarray(rng.random(shape) < 0.5)
    lengths = rng.integers(1, max(shape[1], 2), shape[0])
    if shape[0] > 1:
        lengths[rng.integers(shape[0])] = 0
    mask = np.arange(shape[1]) >= lengths[:, None]
    return np.broadcast_to(mask.reshape(shape[:2] + (1,) * (len(shape) - 2)), shape)
