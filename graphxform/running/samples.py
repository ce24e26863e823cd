"""The feeds of each trial: the user's values, or seeded ones that suit the graph."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.dialect.types import TensorType, show_shape, show_type
from graphxform.errors import RunError
from graphxform.running.input_spec import (
    Generator,
    InputSpec,
    Place,
    Sampler,
    is_float,
    row_splits,
    sparse_indices,
    sparse_shape,
)
from graphxform.running.pairing import ClashError, Input
from graphxform.running.settings import given_value
from graphxform.running.usage import InputUsage
from graphxform.running.values import Dims, Style

# How the indices, values and shape of a sparse tensor end in a signature of TensorFlow 1, and of TensorFlow 2.
_SPARSE_PARTS = [("/indices", "/values", "/dense_shape"), ("", "_1", "_2")]

_SparseGenerator = Callable[[int, Sampler, Dims], Array]


@dataclass(frozen=True)
class Trial:
    """What decides one set of inputs."""

    seed: int
    style: Style
    sizes: Dims  # of open dimensions, by axis; the last serves all further axes
    is_edge: bool = False
    is_mixed: bool = False  # each input may take another style
    defaults: Literal["usual", "kept", "replaced"] = "usual"  # usually, only those of floats are replaced


class Samples:
    """Gives each trial its feeds. `places` has the tensors that take each input, in the graphs of the sides."""

    def __init__(self, inputs: Sequence[Input], places: Mapping[str, Sequence[Place]], sides: int) -> None:
        self._sparse = _sparse_parts({item.label: item.type for item in inputs})
        self._named_sizes: dict[str | None, int] = {}  # as given values fix them; None stands for the batch
        self._fixed: dict[str, Array] = {}
        self._drawn: dict[str, tuple[TensorType, Generator]] = {}
        self._filled: set[str] = set()  # given one element, for a shape that is open
        self._row_splits: set[str] = set()
        self._lacks: list[str] = []
        self.sometimes_unfed: set[str] = set()
        self.usually_unfed: set[str] = set()
        for item in inputs:
            self._plan(item, places.get(item.label, ()), is_shared=len(item.tensors) == sides)
        if self._lacks:
            raise RunError("; and ".join(self._lacks[:4]))

    @property
    def drawn(self) -> list[str]:
        """The inputs whose values differ from trial to trial."""
        return [label for label in self._drawn if label not in self._filled and label not in self.usually_unfed]

    @property
    def labels(self) -> list[str]:
        """The inputs that are fed in some trial. The others keep their defaults."""
        return [*self._fixed, *self._drawn]

    def shapes(self, sizes: Dims) -> dict[str, Dims]:
        """The shapes of the drawn inputs. Dimensions that have one name get one size."""
        named = dict(self._named_sizes)

        def size(axis: int, dim: int | str | None) -> int:
            if isinstance(dim, int):
                return dim
            chosen = sizes[min(axis, len(sizes) - 1)]
            return chosen if dim is None and axis else named.setdefault(dim, chosen)

        shapes = {}
        for label, (type, _) in self._drawn.items():
            shapes[label] = tuple(size(*place) for place in enumerate(type.shape or ()))
            if label in self._row_splits and not type.is_static:
                shapes[label] = (shapes[label][0] + 1,)
        return shapes

    def elements(self, sizes: Dims) -> int:
        """The number of elements of the largest drawn input."""
        return max(map(math.prod, self.shapes(sizes).values()), default=0)

    def feeds(self, trial: Trial) -> dict[str, Array]:
        """The same values for the same trial, whatever other inputs there are."""
        feeds = dict(self._fixed)
        for label, shape in self.shapes(trial.sizes).items():
            type, generator = self._drawn[label]
            rng, style = np.random.default_rng([zlib.crc32(label.encode()), trial.seed]), trial.style
            if trial.is_mixed and rng.random() < 0.5:
                style = list(Style)[rng.integers(len(Style))]
            feeds[label] = np.asarray(generator(Sampler(rng, style, trial.sizes), shape)).astype(
                numpy_dtype(type.dtype)
            )
        unfed = {"usual": self.usually_unfed, "kept": self.sometimes_unfed | self.usually_unfed, "replaced": set()}
        return {label: array for label, array in feeds.items() if label not in unfed[trial.defaults]}

    def _plan(self, item: Input, places: Sequence[Place], *, is_shared: bool) -> None:
        label, type = item.label, item.type
        if not type.dtype or type.dtype.is_handle:
            raise RunError(f"the input {label!r} cannot be fed, since it is {show_type(type)}")
        if (known := item.given if item.given is not None else item.pinned) is not None:
            self._fix(label, given_value(label, known, type), type)
            return
        if item.is_optional and item.is_only_new:
            return
        spec = InputSpec(label, type, places)
        if (setting := spec.for_inference(is_shared=is_shared)) is not None:
            self._fix(label, given_value(label, setting, type), type)
            if item.can_be_unfed and not item.has_same_default:  # an equal one may only turn training on
                self.sometimes_unfed.add(label)
        elif part := self._sparse.get(label):
            width = InputUsage.sparse_width(*places[0]) if places else None
            shape = [None, 2] if part is sparse_indices else [2]
            self._drawn[label] = type.with_shape(shape), partial(part, width or 1)
        elif spec.is_row_splits:
            self._drawn[label] = type, row_splits
            self._row_splits.add(label)
        elif item.is_optional and (spec.lack or not is_float(type.dtype)):
            if item.can_be_unfed and not spec.lack:  # such as a size, which may have to fit other inputs
                self._drawn[label] = spec.type(), spec.generator()
                self.usually_unfed.add(label)
        elif spec.lack:
            self._lacks.append(spec.lack)
        else:
            self._drawn[label] = spec.type(), spec.generator()
            if item.can_be_unfed:
                self.sometimes_unfed.add(label)

    def _fix(self, label: str, array: Array, type: TensorType) -> None:
        if not array.shape and type.shape:  # one element fills the shape
            self._drawn[label] = type, lambda _, shape: np.broadcast_to(array, shape)
            self._filled.add(label)
            return
        if not type.merge(TensorType(type.dtype, array.shape)):
            raise ClashError(
                f"the value for {label!r} has the shape {show_shape(array.shape)}, not {show_shape(type.shape)}"
            )
        self._fixed[label] = array
        for axis, (dim, size) in enumerate(zip(type.shape or (), array.shape, strict=False)):
            if isinstance(dim, str) or (dim is None and axis == 0):
                self._named_sizes.setdefault(dim, size)


def _sparse_parts(types: Mapping[str, TensorType]) -> dict[str, _SparseGenerator]:
    """Return how to draw the inputs that are the indices or the shape of a sparse matrix."""
    parts: dict[str, _SparseGenerator] = {}
    for label, endings in product(types, _SPARSE_PARTS):
        indices, values, shape = names = [label.removesuffix(endings[0]) + ending for ending in endings]
        if indices != label or not all(name in types for name in names):
            continue
        is_typed = types[indices] == TensorType(DType.int64, [None, 2]) and types[shape] == TensorType(DType.int64, [2])
        if endings[0] or (is_typed and types[values].rank == 1):
            parts |= {indices: sparse_indices, shape: sparse_shape}
    return parts
