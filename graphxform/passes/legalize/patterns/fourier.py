"""Fourier transforms as products of real matrices."""

import math

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term

Pair = tuple[Term, Term]  # the real and the imaginary part

_MAX_POINTS = 2048  # of one matrix, which grows with the square


def times(x: Term, matrix: Array) -> Term:
    """The product of the last axis with a matrix."""
    b = x.builder
    product = x.apply("ExpandDims", b.integers(-2)).apply("BatchMatMulV2", b.number(matrix, x.dtype))
    return product.apply("Squeeze", squeeze_dims=[-2])


def last_size(x: Term) -> int:
    """The size of the last axis. Declines unless it is static."""
    size = tensors.sizes_of(x)[-1]
    return x.builder.rw.decline(tensors.NEEDS_SHAPE) if size is None else size


def real_transform(x: Term, length: int) -> Pair:
    """The lower half of the spectrum of a real signal, which is cropped or filled up with zeros to a length."""
    bins = length // 2 + 1
    if length > _MAX_POINTS:
        x = _fitted(x, length)
        real, imaginary = transform((x, x.apply("ZerosLike")), length)
        return _fitted(real, bins), _fitted(imaginary, bins)
    rows = min(tensors.sizes_of(x)[-1] or length, length)
    x, (cosines, sines) = _fitted(x, rows), _waves(rows, bins, length)
    return times(x, cosines), times(x, 0 - sines)


def inverse_real_transform(spectrum: Pair, length: int) -> Term:
    """The real signal that has this as the lower half of its spectrum."""
    bins = np.arange(length // 2 + 1)
    real, imaginary = (_fitted(part, len(bins)) for part in spectrum)
    # Each bin but the first and the middle one stands for its mirror image too.
    weights = np.where((bins == 0) | (2 * bins == length), 1, 2) / length
    if length > _MAX_POINTS:
        factor = real.builder.number(weights, real.dtype)
        return transform((_fitted(real * factor, length), _fitted(imaginary * -factor, length)), length)[0]
    cosines, sines = _waves(len(bins), length, length)
    return times(real, weights[:, None] * cosines) - times(imaginary, weights[:, None] * sines)


def along_axes(signal: Pair, lengths: dict[int, int], *, is_inverse: bool) -> Pair:
    """The transform along some axes, which count from the end. Each is cropped or filled up to its length."""
    for axis, length in lengths.items():
        order = list(range(len(tensors.sizes_of(signal[0]))))
        order[axis], order[-1] = order[-1], order[axis]
        real, imaginary = (_fitted(tensors.transpose(part, order), length) for part in signal)
        if is_inverse:  # which is the same with the parts exchanged
            imaginary, real = (part / length for part in transform((imaginary, real), length))
        else:
            real, imaginary = transform((real, imaginary), length)
        signal = tensors.transpose(real, order), tensors.transpose(imaginary, order)
    return signal


def transform(signal: Pair, length: int) -> Pair:
    """The spectrum of a complex signal. A long one is folded into a matrix, and transformed along each axis."""
    if length <= _MAX_POINTS:
        return _rotated(signal, length)
    b = signal[0].builder
    rows = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if (columns := length // rows) > _MAX_POINTS:
        b.rw.decline(f"its length, {length}, is no product of two numbers up to {_MAX_POINTS}")

    def swapped(pair: Pair) -> Pair:
        return tensors.transpose(pair[0], [0, 2, 1]), tensors.transpose(pair[1], [0, 2, 1])

    folded, shape = [-1, rows, columns], signal[0].apply("Shape")
    real, imaginary = _rotated(swapped((signal[0].reshape(folded), signal[1].reshape(folded))), rows)
    cosines, sines = (b.number(each, real.dtype) for each in _waves(columns, rows, length))
    twiddled = real * cosines + imaginary * sines, imaginary * cosines - real * sines
    real, imaginary = swapped(_rotated(swapped(twiddled), columns))
    return real.apply("Reshape", shape), imaginary.apply("Reshape", shape)


def _rotated(signal: Pair, length: int) -> Pair:
    (real, imaginary), (cosines, sines) = signal, _waves(length, length, length)
    return times(real, cosines) + times(imaginary, sines), times(imaginary, cosines) - times(real, sines)


def _waves(rows: int, columns: int, length: int) -> tuple[Array, Array]:
    """The cosines and sines of `2 pi * row * column / length`."""
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    angles = 2 * np.pi * steps / length
    return np.cos(angles), np.where(2 * steps % length, np.sin(angles), 0)  # exact zeros keep an angle's sign


def _fitted(x: Term, size: int) -> Term:
    """A tensor whose last axis is cropped or filled up to a size. An open one must not be shorter, as in a kernel."""
    *others, old = tensors.sizes_of(x)
    if old is None or old > size:
        return tensors.cut(x, [0] * (len(others) + 1), [*[-1] * len(others), size])
    return tensors.pad(x, [0] * (len(others) + 1), [*[0] * len(others), size - old])
