"""Rows for spectrograms and the complex numbers in them."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import F32, In, Match, Row, apply, grid

SUMMED = {"match": Match.SUMMED, "dtypes": [F32], "slack": 4}
signal = tf.signal


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def filtered(x):
    spectra = signal.stft(x, 8, 3)[..., :-1]
    spectra = tf.pad(spectra / tf.cast(tf.abs(spectra) + 1, spectra.dtype), [[0, 0], [0, 0], [0, 1]])
    return signal.inverse_stft(spectra, 8, 3)


def moved(x, y):
    z = tf.complex(x, y)
    first, second = tf.split(tf.concat([tf.transpose(z), -tf.transpose(z)], 0), 2)
    return parts(tf.where(tf.transpose(x) > 0, first, tf.square(second)) + tf.reduce_sum(z)), tf.size(z), tf.shape(z)


def complex_transforms(x, y):
    return parts(signal.fft(tf.complex(x, y))), parts(signal.ifft(tf.complex(x, y)))


def on_several_axes(x, y):
    z = tf.complex(x, y)
    spectra = [signal.fft2d(z), signal.ifft3d(z), signal.rfft2d(x, [4, 4]), signal.rfft3d(x)]
    return list(map(parts, spectra)), signal.irfft2d(z, [2, 6]), signal.irfft3d(z)


def long_transforms(x, *, length):
    x = tf.tile(x, [1, 500]) * np.cos(np.arange(4500, dtype="f") ** 2)
    spectrum = signal.rfft(x, [length])
    return tf.stack(parts(spectrum)), signal.irfft(spectrum * (1 + 2j), [length])


def cepstrum(x, **attrs):
    return apply("Mfcc", tf.tile(x * x, [1, 1, 13]), 16_000, **attrs)


ROWS = [
    Row("stft", "aN", build=lambda x: tf.abs(signal.stft(x, 6, 4, pad_end=True)), **SUMMED),
    Row("inverse_stft", In("aN", then=np.tanh), build=filtered, never_empty="a", **SUMMED),
    Row("dct", "a6", build=lambda x: signal.idct(signal.dct(x, norm="ortho") * 2), never_empty="a", **SUMMED),
    Row("moved complex", "ab", "ab", build=moved, **SUMMED),
    Row(
        "complex quotient",
        "n",
        "n",
        build=lambda x, y: parts(tf.complex(y, x) / tf.complex(abs(x) + 1, y)),
        floor=1,
        **SUMMED,
    ),
    Row("FFT", "a6", "a6", build=complex_transforms, floor=1, **SUMMED),
    Row("FFT2D", "235", "235", build=on_several_axes, floor=1, **SUMMED),
    Row("long RFFT", "a9", build=long_transforms, each=grid(length=[4096, 4515]), **SUMMED),
    Row("AudioSpectrogram", "nB", each=grid(window_size=[6, 8], stride=[3], magnitude_squared=[False, True]), **SUMMED),
    Row(
        "Mfcc",
        "ab5",
        build=cepstrum,
        each=[{}, {"filterbank_channel_count": 9, "dct_coefficient_count": 4, "upper_frequency_limit": 8000}],
        **SUMMED,
    ),
]
