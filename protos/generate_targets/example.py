"""The terms in which example nodes are written."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Input:
    """An input of an example. Its dtype follows from the op's signature."""

    shape: tuple[int, ...] = ()
    values: Any = None  # drawn at random if None
    fed: bool = True
    positive: bool = False
    layout: str = ""  # "image" if data_format orders its axes, "sizes" if it orders its elements

    def array(self, dtype: Any, seed: int) -> np.ndarray:
        """The values as an array of a `tf.DType`."""
        values = self._drawn(dtype, seed) if self.values is None else np.array(self.values)
        if dtype.is_quantized:
            return values.astype(dtype.name[1:])
        return values.astype(dtype.as_numpy_dtype)

    def _drawn(self, dtype: Any, seed: int) -> np.ndarray:
        """Small values of both signs and never zero, so that nothing overflows and anything can divide."""
        random = np.random.RandomState(seed)
        sizes = random.uniform(0.1, 2.4, self.shape)
        if not dtype.is_floating:
            sizes = np.ceil(sizes * 2)
        if not (self.positive or dtype.name.startswith(("uint", "quint"))):
            sizes = sizes * random.choice([-1, 1], self.shape)
        return np.asarray(sizes)


def data(*shape: int) -> Input:
    return Input(shape)


def image(*shape: int) -> Input:
    """Fed data with its channels last, which is transposed for other values of data_format."""
    return Input(shape, layout="image")


def fed(values: Any) -> Input:
    return Input(values=values)


def weights(*shape: int) -> Input:
    return Input(shape, fed=False, positive=len(shape) < 2)  # a vector may be a variance


def sizes(*values: int) -> Input:
    """A constant with an element for each axis of an image."""
    return Input(values=values, fed=False, layout="sizes")


class Example:
    """A node's inputs and attributes. A plain value is a constant input."""

    def __init__(self, *inputs: Any, **attrs: Any) -> None:
        self.inputs = [_input(each) for each in inputs]
        self.attrs = attrs
        self.outputs = slice(None)

    def first(self) -> Example:
        """Fetch only the output that inference uses."""
        self.outputs = slice(1)
        return self

    def with_depth(self) -> Example:
        """The same node on five-dimensional images, with only its first output."""
        inputs = [replace(x, shape=(2, *x.shape)) if x.layout == "image" else x for x in self.inputs]
        return Example(*inputs, **self.attrs).first()


def _input(value: Any) -> Input:
    return value if isinstance(value, Input) else Input(values=value, fed=False)
