"""Legalization patterns for the front end of TensorFlow's speech models."""

import numpy as np

from graphxform import Node, Rewriter
from graphxform.dialect.operation import Array
from graphxform.passes.legalize.patterns import fourier
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term

_LEAST_ENERGY = 1e-12  # of a band, before the logarithm


@decomposition("AudioSpectrogram")
def spectrogram(node: Node, rw: Rewriter, samples: Term) -> Term:
    """Whole frames under a periodic Hann window, filled up to a power of two."""
    b, size, stride = samples.builder, node.attrs["window_size"], node.attrs["stride"]
    limit = (tensors.dims(samples)[0] - (size - 1)).at_least(0)
    starts = tensors.count_to(b, limit, stride)
    positions = tensors.unsqueeze(starts, [1]) + b.integers(range(size))
    frames = tensors.gather(tensors.transpose(samples, [1, 0]), positions, 1)
    window = b.number(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size))
    real, imaginary = fourier.real_transform(frames * window, 1 << (size - 1).bit_length())
    power = real * real + imaginary * imaginary
    return power if node.attrs["magnitude_squared"] else power.sqrt()


@decomposition("Mfcc")
def cepstrum(node: Node, rw: Rewriter, power: Term, rate: Term) -> Term:
    """The cosine transform of the logarithms of mel bands."""
    if rw.analyses.constant(node.inputs[1]) is None:
        rw.decline("its sample rate is not a constant; cut there with --inputs, then convert the result with --pin")
    bands, bins = node.attrs["filterbank_channel_count"], fourier.last_size(power)
    limits = node.attrs["lower_frequency_limit"], node.attrs["upper_frequency_limit"]
    spacing = 0.5 * tensors.numbers(rate)[0] / max(bins - 1, 1)
    if spacing <= 0 or int(limits[1] / spacing) >= bins:
        rw.decline("its upper frequency limit is above half the sample rate")
    energies = fourier.times(power.sqrt(), _mel_weights(bins, spacing, bands, *limits))
    angles = np.outer(np.arange(bands) + 0.5, np.arange(node.attrs["dct_coefficient_count"])) * np.pi / bands
    return fourier.times(energies.at_least(_LEAST_ENERGY).log(), np.sqrt(2 / bands) * np.cos(angles))


def _mel_weights(bins: int, spacing: float, bands: int, lowest: float, highest: float) -> Array:
    """Triangles of equal width on the mel scale, with a row for each bin. The bins are `spacing` hertz apart."""
    numbers, (first, last) = np.arange(bins)[:, None], np.log1p(np.array([lowest, highest]) / 700)
    places = (np.log1p(numbers * spacing / 700) - first) / (last - first) * (bands + 1)
    is_used = (numbers >= int(1.5 + lowest / spacing)) & (numbers <= int(highest / spacing))
    return np.where(is_used, np.maximum(1 - abs(places - np.arange(1, bands + 1)), 0), 0)
