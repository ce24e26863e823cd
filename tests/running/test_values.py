"""The styles in which one array is drawn."""

import ml_dtypes
import numpy as np
import pytest

from graphxform.running.values import Style, draw


def drawn(dtype, style, shape=(8, 64), **options):
    return draw(np.dtype(dtype), shape, style, np.random.default_rng(0), **options)


@pytest.mark.parametrize("style", Style)
def test_every_style_fits_every_dtype_and_shape(style):
    for dtype in ("f2", "f4", "f8", "c8", "i1", "i8", "u1", "u8", "?", ml_dtypes.bfloat16):
        for shape in ((), (0,), (3,), (0, 2), (2, 0), (1, 1), (2, 3, 4)):
            values = drawn(dtype, style, shape, thresholds=[1e6])
            assert (values.dtype, values.shape) == (dtype, shape) and np.isfinite(values).all()


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_the_styles_hold_what_they_are_named_for(dtype):
    assert not drawn(dtype, Style.ZEROS).any()
    assert drawn(dtype, Style.NEGATIVE).max() < 0
    assert drawn(dtype, Style.LARGE).min() < -50 and drawn(dtype, Style.LARGE).max() > 50
    assert len(np.unique(drawn(dtype, Style.TIES))) < 12
    padded = drawn(dtype, Style.PADDED)
    assert padded.any() and not padded[:, -1].any() and not padded.any(axis=1).all()
    near = drawn(dtype, Style.THRESHOLDS, thresholds=[18])
    assert (near == 18).any() and (near > 18).any() and ((near > 10) & (near < 18)).any()


@pytest.mark.parametrize("style", Style)
def test_indices_stay_in_their_range_unless_asked(style):
    values = drawn("i8", style, within=range(1000))
    if style is Style.OUT_OF_RANGE:
        assert (values.min(), values.max()) == (-1, 1000)
    elif style is Style.THRESHOLDS:
        assert (values.min(), values.max()) == (0, 999)
    else:
        assert values.min() >= 0 and values.max() < 1000
