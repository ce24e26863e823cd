"""Choosing the shape and the values that suit one input, from its name, its type and what the graph does with it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from graphxform.analysis.training import flag_for_inference
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import INDEX_DTYPES, DType
from graphxform.dialect.operation import Array
from graphxform.dialect.types import TensorType
from graphxform.ir.value import Value
from graphxform.running.examples import example, features_of
from graphxform.running.usage import InputUsage
from graphxform.running.values import TYPICAL, Dims, Style, draw

Place = tuple[InputUsage, Value]  # the tensor that takes an input in one graph

_WHOLE_IN_FLOAT16 = 2048
_MOST_LENGTH, _MOST_PRODUCT = 32, 1 << 16
_ODD_TEXTS = [b"", b" ", b"0", b"-1", b"A", b" a  b ", "\N{LATIN CAPITAL LETTER E WITH ACUTE}t\N{EURO SIGN}".encode()]


@dataclass(frozen=True)
class Sampler:
    """All that decides the values of one input in one trial. `sizes` are those of open dimensions, by axis."""

    rng: np.random.Generator
    style: Style
    sizes: Dims

    def numbers(
        self, dtype: DType, shape: Dims, thresholds: Sequence[float] = (), within: range | None = None
    ) -> Array:
        """Return numbers or bools."""
        return draw(numpy_dtype(dtype), shape, self.style, self.rng, thresholds=thresholds, within=within)

    def texts(self, words: Sequence[bytes], shape: Dims) -> Array:
        """Return strings, most of them from `words` if there are any."""
        return np.array([self._text(words) for _ in range(math.prod(shape))], object).reshape(shape)

    def _text(self, words: Sequence[bytes]) -> bytes:
        if self.style is Style.ZEROS or (self.style is Style.PADDED and self.rng.random() < 0.5):
            return b""
        if self.style is Style.OUT_OF_RANGE:
            return _ODD_TEXTS[self.rng.integers(len(_ODD_TEXTS))]
        if self.style is Style.THRESHOLDS and words:
            return words[int(self.rng.choice([0, -1]))]
        is_sentence = self.style in (Style.PIXELS, Style.LARGE)
        picks = self.rng.integers(0, len(words) + len(words) // 4 + 1 if words else 100, 8 if is_sentence else 1)
        chosen = [words[pick] if pick < len(words) else b"%d" % pick for pick in picks]  # digits pass for a number too
        return b" ".join([*chosen, b"The End."]) if is_sentence else chosen[0]


Generator = Callable[[Sampler, Dims], Array]


class InputSpec:
    """What suits one input. The first of its `places` decides; without any, its name and its type must do."""

    def __init__(self, label: str, type: TensorType, places: Sequence[Place]) -> None:
        self._label, self._type, self._places = label, type, places
        self._place = places[0] if places else None
        self._parser = None
        if self._place and type.dtype == DType.string:
            self._parser = InputUsage.parser(*self._place)
        if type.shape is None and self._parser and features_of(self._parser):
            self._type = type.with_shape([] if self._parser.op == "ParseSingleExample" else [None])
        self._is_single = all(dim == 1 for dim in self._type.shape or ())

    def for_inference(self, *, is_shared: bool) -> float | None:
        """The value of a flag or a dropout setting, if the input is one."""
        dtype = self._type.dtype
        if not self._is_single or dtype == DType.string:
            return None
        if is_float(dtype):
            return InputUsage.without_dropout(*self._place) if self._place else None
        if (flag := flag_for_inference(self._label, dtype)) is not None:
            return flag
        is_mere_choice = is_shared and self._place and not self._place[0].can_train
        return False if dtype == DType.bool_ and not is_mere_choice else None

    @cached_property
    def lack(self) -> str | None:
        """What the user must say before values can be drawn."""
        label, dtype, parser = self._label, self._type.dtype, self._parser
        is_scalar = self._type.shape is not None and self._is_single
        if parser and not features_of(parser):
            how = "PATH" if "File" in parser.op or "Restore" in parser.op else "@FILE"
            return f"no value can be drawn for {label!r}, which {parser.op} reads; give --feed {label}={how}"
        if self._place and is_float(dtype) and is_scalar and InputUsage.ends_a_loop(*self._place):
            return f"no value can be drawn for {label!r}, which decides when a loop ends; give --feed {label}=VALUE"
        if self._type.shape is None and dtype != DType.bool_:
            return f"the shape of {label!r} is not known; give --input-shape {label}=DIMS, or a value with --feed"
        return None

    @cached_property
    def is_row_splits(self) -> bool:
        """Whether the input holds the offsets of a ragged tensor's rows."""
        if not self._place or self._type.rank != 1 or self._type.dtype not in INDEX_DTYPES:
            return False
        return InputUsage.is_row_splits(*self._place)

    def type(self) -> TensorType:
        """The input's type, with the channels that its first layer takes."""
        shape = tuple(self._type.shape or ())
        if self._place and len(shape) > 1 and not isinstance(shape[-1], int):
            shape = (*shape[:-1], InputUsage.channels(*self._place) or shape[-1])
        return self._type.with_shape(shape)

    def generator(self) -> Generator:
        """The function that draws the input's values."""
        dtype, place = self._type.dtype, self._place
        if dtype == DType.string:
            return self._strings
        if not place or dtype == DType.bool_:
            return lambda sampler, shape: sampler.numbers(dtype, shape)
        thresholds = sorted({point for usage, value in self._places for point in usage.thresholds(value)})
        if limit := InputUsage.index_limit(*place):
            most = _WHOLE_IN_FLOAT16 if is_float(dtype) else np.iinfo(numpy_dtype(dtype)).max + 1
            return lambda sampler, shape: sampler.numbers(dtype, shape, thresholds, range(min(limit, most)))
        if len(self._type.shape or ()) < (2 if is_float(dtype) else 3) and InputUsage.sets_dimensions(*place):
            return partial(_dimensions, dtype)
        if len(self._type.shape or ()) < 3 and "int" in dtype.name:
            if InputUsage.is_length(*place):
                return partial(_lengths, dtype, thresholds, _MOST_LENGTH)
            if InputUsage.is_compared(*place):
                return partial(_lengths, dtype, thresholds, None)
        return lambda sampler, shape: sampler.numbers(dtype, shape, thresholds)

    def _strings(self, sampler: Sampler, shape: Dims) -> Array:
        words = self._place[0].words if self._place else []
        features = features_of(self._parser) if self._parser else None
        if not features:
            return sampler.texts(words, shape)

        def values(dtype: DType, count: int) -> Array:
            return sampler.texts(words, (count,)) if dtype == DType.string else sampler.numbers(dtype, (count,))

        return np.array([example(features, values) for _ in range(math.prod(shape))], object).reshape(shape)


def row_splits(sampler: Sampler, shape: Dims) -> Array:
    """Return offsets that divide as many values as there are rows, so that both fit the batch of other inputs."""
    rows = shape[0] - 1
    return np.array([0, *sorted(sampler.rng.integers(0, rows + 1, max(rows - 1, 0))), rows][: shape[0]])


def sparse_indices(width: int, sampler: Sampler, shape: Dims) -> Array:
    """Return the indices of a sparse matrix that has one value in each row."""
    return np.stack([np.arange(shape[0]), sampler.rng.integers(0, width, shape[0])], 1)


def sparse_shape(width: int, sampler: Sampler, _: Dims) -> Array:
    """Return the shape of that matrix."""
    return np.array([sampler.sizes[0], width])


def is_float(dtype: DType) -> bool:
    """Whether a dtype is of real or complex floats."""
    return "float" in dtype.name or "complex" in dtype.name


def _dimensions(dtype: DType, sampler: Sampler, shape: Dims) -> Array:
    """Return sizes or scales whose product is small."""
    most = max(1, min(int(_MOST_PRODUCT ** (1 / max(math.prod(shape), 1))), _MOST_LENGTH))
    if is_float(dtype):
        return np.asarray(np.clip(sampler.numbers(dtype, shape), -most, most))
    return _lengths(dtype, (), most, sampler, shape)


def _lengths(dtype: DType, thresholds: Sequence[float], most: int | None, sampler: Sampler, shape: Dims) -> Array:
    """Return integers that may be lengths. The typical ones are from 1 to 3, and the others up to `most`, if given."""
    if sampler.style in TYPICAL:
        return sampler.rng.integers(1, min(sampler.sizes[1], 3, most or 3) + 1, shape)
    if most is None:
        return sampler.numbers(dtype, shape, thresholds)
    return sampler.numbers(dtype, shape, thresholds, range(min(sampler.sizes[1], most) + 1))
