"""What the user has said about running a model, and reading the values that they gave."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.dialect.literals import parse_elements, parse_shape
from graphxform.dialect.npz import read_arrays
from graphxform.dialect.operation import Array
from graphxform.dialect.types import Shape, TensorType, show_type
from graphxform.errors import PipelineError, RunError
from graphxform.gate.inputs import Role
from graphxform.pipeline.preserved_names import Names, as_list
from graphxform.running.process import TIMEOUT

Feeds = Mapping[str, Any] | str | os.PathLike[str] | None
Shapes = Mapping[str, str | Iterable[int | None]] | None


@dataclass(frozen=True)
class Settings:
    """The options that `compare`, `run` and `convert --verify` share. A name may be `OLD=NEW`."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    shapes: Mapping[str, Shape | None] = field(default_factory=dict)
    feeds: Mapping[str, Any] = field(default_factory=dict)
    signature: str | None = None
    tolerance: float | None = None
    python: str | None = None
    trust: bool = False
    timeout: float = TIMEOUT
    pins: Mapping[str, object] | None = None  # all that a conversion has pinned, if we saw it
    needs_all_outputs: bool = True  # False for a conversion, which chooses among the outputs that nobody declared
    batch_size_changed: bool = False  # so that the first model takes the second one's batch in several runs

    @classmethod
    def of(
        cls,
        *,
        inputs: Names = None,
        outputs: Names = None,
        input_shapes: Shapes = None,
        feeds: Feeds = None,
        signature: str | None = None,
        tolerance: float | None = None,
        python: str | os.PathLike[str] | None = None,
        trust: bool = False,
        timeout: float | None = None,
    ) -> Settings:
        """Check the options, and read the file of feeds if there is one."""
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise PipelineError(f"the tolerance must be a number from 0 up, not {tolerance}")
        if timeout is not None and not 0 < timeout <= 1e6:
            raise PipelineError(f"the timeout must be a number of seconds, up to a million, not {timeout}")
        shapes = {name: parse_shape(s) if isinstance(s, str) else Shape(s) for name, s in (input_shapes or {}).items()}
        values = read_arrays(Path(feeds), Role.FEED) if isinstance(feeds, str | os.PathLike) else dict(feeds or {})
        names, program = (tuple(as_list(inputs)), tuple(as_list(outputs))), None if python is None else str(python)
        return cls(*names, shapes, values, signature, tolerance, program, trust, timeout or TIMEOUT)


def given_value(name: str, value: Any, type: TensorType) -> Array:
    """A feed as an array of its input's dtype. Text is read as `pin-input` reads it."""
    array = parse_elements(value, type) if isinstance(value, str) else _converted(value, type.dtype)
    if array is None:
        shown = repr(value[:60]) if isinstance(value, str | bytes) else f"an array of {np.asarray(value).dtype}"
        hint = "; a list goes in brackets" if isinstance(value, str) and "," in value and "[" not in value else ""
        raise RunError(f"{shown} is not a value for {name!r}, which is {show_type(type)}{hint}")
    return array


def _converted(value: Any, dtype: DType) -> Array | None:
    """Floats may be rounded. An integer must come through unchanged."""
    array = np.asarray(value, object if dtype == DType.string else None)
    if dtype == DType.string:
        items = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return np.array(items, object).reshape(array.shape) if all(isinstance(i, bytes) for i in items) else None
    if array.dtype.kind in "OSU" or (array.dtype.kind == "c" and "complex" not in dtype.name):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(numpy_dtype(dtype))
    return None if converted.dtype.kind in "iub" and not np.array_equal(converted, array) else converted
