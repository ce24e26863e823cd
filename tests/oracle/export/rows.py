"""What a row of the table of ops is, and how it becomes a graph, feeds and TensorFlow's results. It knows no writer.

A shape is a string with a character for each axis. A digit is a static size, and a letter one that may be left open.
A small letter also takes the sizes 0 and 1, and a capital never falls below its usual size.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from enum import Enum, auto
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import graph_util, kernels, op_def_registry

from graphxform.running.values import Style, draw
from tests.oracle.support import building, placeholder, session

F16, BF16, F32, F64, I32, I64 = tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.int32, tf.int64
FLOATS = (F32, F64, F16, BF16)
INTEGERS = (I32, I64, tf.int8, tf.uint8, tf.int16, tf.uint16, tf.uint32, tf.uint64)
EVERY = (*FLOATS, *INTEGERS, tf.bool, tf.string)
WIDE = (F32, F64, I32, I64)
SOME = (F32, F16, I64, tf.uint8, tf.bool, tf.string)  # one of each kind
FEW = (F32, I64)

SIZES = {"a": 2, "b": 3, "c": 4, "d": 5, "h": 7, "w": 6, "n": 19}
_ORDINARY = (Style.SIGNED, Style.WIDE, Style.TIES, Style.PADDED, Style.NEGATIVE, Style.ZEROS, Style.PIXELS)
_HUGE, _SPECIAL = "huge", "special"
_TOLERANCES = {"float64": 1e-12, "float32": 4e-6, "float16": 2e-3, "bfloat16": 1.6e-2}


class Match(Enum):
    """How floats have to agree. Everything else is always exact."""

    EXACT = auto()
    CLOSE = auto()  # relative to each element
    SUMMED = auto()  # relative to the largest element, since terms cancel; it is fed no huge floats, NaN or inf


class In(NamedTuple):
    """A placeholder, by default of the row's dtype."""

    shape: str
    dtype: Any = None
    within: tuple | None = None  # the least whole number, and a limit, which may be a letter
    then: Callable[..., Any] | None = None  # makes the drawn array one that the op takes
    choices: tuple = ()  # fed in turn instead


def apply(op, *inputs, **attrs):
    """An op's outputs, also where `tf.raw_ops` has renamed an input."""
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(inspect.signature(function).parameters, inputs, strict=False)), **attrs)


def ids(shape, limit, least=0, dtype=I32, then=None):
    return In(shape, dtype, (least, limit), then)


def fed(*choices, dtype=I32):
    """A setting that only a run tells."""
    return In("".join(map(str, np.shape(choices[0]))), dtype, choices=choices)


def grid(**options):
    """Every combination of some attributes."""
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


class Row:
    """An op, or with `build` a function, on inputs: a string is the shape of a placeholder, and a number a constant.

    One graph holds it for each dtype and each of `each`. An op is given those of the dtypes that it has a kernel for.
    """

    def __init__(
        self, name, *inputs, dtypes=EVERY, match=Match.EXACT, each=({},), build=None, refused=(), **options: Any
    ):
        self.name, self.match, self.each, self.refused = name, match, each, refused
        self.inputs = [In(each) if isinstance(each, str) else each for each in inputs]
        self.is_finite = options.pop("finite", False) or match is Match.SUMMED
        self.is_ordered = options.pop("ordered", False)  # fed no NaN, which has no set place in an order
        self.needs_sizes = options.pop("needs_sizes", False)  # so that open shapes are refused
        self.never_empty = options.pop("never_empty", "")  # letters
        self.slack = options.pop("slack", 1)  # for an op that magnifies roundings
        self.floor = options.pop("floor", 0)  # the size below which the error is absolute
        self.build = build or (lambda *inputs, **attrs: apply(name, *inputs, **attrs))
        self.reference = options.pop("reference", None)  # builds what TensorFlow runs, if its CPU lacks the op
        self.attrs = options
        self.dtypes = [each for each in dtypes if each not in refused and (build or _has_kernel(name, each))]


def rows(names, *inputs, **options):
    return [Row(name, *inputs, **options) for name in names.split()]


def _has_kernel(op, dtype):
    attrs = op_def_registry.get(op).attr
    typed = next((a for name in ("T", "Tparams", "Tvalues", "dtype", "Tidx") for a in attrs if a.name == name), None)
    number = dtype.as_datatype_enum
    if typed is None:
        return dtype == F32
    return number in (typed.allowed_values.list.type or [number]) and any(
        kernel.device_type == "CPU"
        and not kernel.label
        and all(number in each.allowed_values.list.type for each in kernel.constraint if each.name == typed.name)
        for kernel in kernels.get_registered_kernels_for_op(op).kernel
    )


class Run(NamedTuple):
    feeds: dict
    results: dict
    has_usual_sizes: bool


class Case:
    """A row's graph."""

    def __init__(self, row, dtypes=None, build=None):
        self.row, self.fed, self.outputs = row, {}, []
        with building(functional=True) as graph:
            for dtype in dtypes or row.dtypes:
                inputs = [self._input(each, slot, dtype) for slot, each in enumerate(row.inputs)]
                for number, attrs in enumerate(row.each):
                    for port, result in enumerate(tf.nest.flatten((build or row.build)(*inputs, **row.attrs, **attrs))):
                        self.outputs.append(tf.identity(result, f"y{number}_{dtype.name}_{port}").op.name)
        self.open = graph_util.extract_sub_graph(graph.as_graph_def(), [*self.outputs, *self.fed])

    def _input(self, given, slot, dtype):
        if not isinstance(given, In):
            return given
        dtype = given.dtype or dtype
        name = f"x{slot}_{dtype.name}"
        if name not in self.fed:
            self.fed[name] = given, dtype
            placeholder(name, dtype, [int(size) if size.isdigit() else None for size in given.shape])
        return tf.compat.v1.get_default_graph().get_tensor_by_name(f"{name}:0")

    def fixed(self, run):
        """The graph with the sizes of a run."""
        graph = deepcopy(self.open)
        for node in self._placeholders(graph):
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(run.feeds[node.name].shape).as_proto())
        return graph

    def with_constants(self, run):
        """The graph with open sizes and the run's settings as constants, or if it has none, its later inputs."""
        names = [name for name, (given, _) in self.fed.items() if given.choices]
        names = names or [name for name in self.fed if not name.startswith("x0_")]
        graph = deepcopy(self.open)
        for node in (node for node in self._placeholders(graph) if node.name in names):
            node.op = "Const"
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(run.feeds[node.name]))
            del node.attr["shape"]
        return graph if names else None

    def transposed(self, run):
        """A graph whose inputs come through Transposes, which a writer may put off, and the run for it."""
        feeds = {f"{name}/fed": np.moveaxis(x, -1, 0).copy() if x.ndim else x for name, x in run.feeds.items()}

        def source(name, dtype, x):
            given = placeholder(f"{name}/fed", dtype, feeds[f"{name}/fed"].shape)
            return tf.transpose(given, [*range(1, x.ndim), 0]) if x.ndim > 1 else given

        return self._rewired(run, source, tf.identity), run._replace(feeds=feeds)

    def without_ranks(self, run):
        """A graph in which nothing proves the ranks of the inputs, and whose results are flat, and the run for it."""
        feeds = {f"{name}/fed": x.ravel() for name, x in run.feeds.items()}
        feeds |= {f"{name}/shape": np.int32(x.shape) for name, x in run.feeds.items()}

        def source(name, dtype, _):
            return tf.reshape(placeholder(f"{name}/fed", dtype, [None]), placeholder(f"{name}/shape", I32, [None]))

        results = {
            name: np.array(y, object if isinstance(y, bytes) else None).ravel() for name, y in run.results.items()
        }
        return self._rewired(run, source, lambda y, name: tf.reshape(y, [-1], name)), Run(feeds, results, False)

    def _placeholders(self, graph):
        return [node for node in graph.node if node.name in self.fed]

    def _rewired(self, run, source, sink):
        with building() as graph:
            sources = {name: source(name, self.fed[name][1], x) for name, x in run.feeds.items()}
            results = tf.import_graph_def(self.open, sources, [f"{name}:0" for name in self.outputs], "inner")
            for name, result in zip(self.outputs, results, strict=True):
                sink(result, name)
        return graph_util.extract_sub_graph(graph.as_graph_def(), self.outputs)

    def runs(self):
        """The feeds that TensorFlow takes, with its results."""
        rng, runs = np.random.default_rng(0), []
        styles = [*_ORDINARY, _HUGE, _HUGE, _SPECIAL, _SPECIAL]
        letters = sorted({size for given, _ in self.fed.values() for size in given.shape if size.isalpha()})
        sizes = [SIZES] * len(styles)
        sizes += [{each: _other_size(each, rng) for each in letters} for _ in range(6 if letters else 0)]
        sizes += [{each: size} for each in letters if each.islower() for size in (int(each in self.row.never_empty), 1)]
        with session(Case(self.row, build=self.row.reference).open if self.row.reference else self.open) as running:
            run = running.make_callable([f"{name}:0" for name in self.outputs], [f"{name}:0" for name in self.fed])
            for turn, own in enumerate(sizes):
                style = styles[turn] if turn < len(styles) else styles[turn % 3]
                feeds = {name: self._drawn(*each, SIZES | own, style, turn, rng) for name, each in self.fed.items()}
                with suppress(tf.errors.OpError):
                    runs.append(Run(feeds, dict(zip(self.outputs, run(*feeds.values()), strict=True)), own is SIZES))
        return runs

    def _drawn(self, given, dtype, sizes, style, turn, rng):
        shape, kind = tuple(_size(size, sizes) for size in given.shape), np.dtype(dtype.as_numpy_dtype)
        if given.choices:
            return np.array(given.choices[turn % len(given.choices)]).astype(kind)
        if given.within:
            least, limit = given.within
            values = rng.integers(least, max(_size(str(limit), sizes), least + 1), shape)
        elif dtype == tf.string:
            values = rng.choice(np.array([b"", b"a", b"bc", b"def"], object), shape)
        elif style in _ORDINARY or dtype == tf.bool or (dtype.is_floating and self.row.is_finite):
            values = draw(kind, shape, style if style in _ORDINARY else Style.WIDE, rng)
        else:
            values = _extreme(dtype, shape, style, rng)
            values = np.where(np.isnan(values), 0.5, values) if dtype.is_floating and self.row.is_ordered else values
        with np.errstate(all="ignore"):
            values = np.asarray(values, kind if dtype == tf.string else None).astype(kind)
            return np.array(given.then(values) if given.then else values).astype(kind)

    def differences(self, run, results, *, saturates=False):
        """A line for each result that is not TensorFlow's. If it `saturates`, the last float counts as inf."""
        found = (
            (name, _difference(self.row, wanted, results[name], saturates)) for name, wanted in run.results.items()
        )
        shapes = [value.shape for value in run.feeds.values()][: len(self.row.inputs)]
        return [f"{name} for {shapes}: {difference}" for name, difference in found if difference]


def _size(size, sizes):
    return int(size) if size.isdigit() else sizes.get(size, SIZES[size.lower()])


def _other_size(letter, rng):
    usual = SIZES[letter.lower()]
    return int(rng.integers(1 if letter.islower() else usual, usual + 4))


def _extreme(dtype, shape, style, rng):
    if dtype.is_integer:
        low, high = int(dtype.min), int(dtype.max)
        marks = [
            high,
            high - 1,
            high // 2 + 2,
            high // 3,
            low,
            low + 1,
            low // 2,
            -1,
            0,
            1,
            3,
            2**31,
            2**32 + 1,
            2**53 + 1,
            -2,
        ]
        return rng.choice(np.array([each for each in marks if low <= each <= high], dtype.as_numpy_dtype), shape)
    if style == _HUGE:
        return rng.choice([-1, 1], shape) * 10 ** rng.uniform(*((-2, 4) if dtype == F16 else (-9, 12)), shape)
    return rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5], shape)


def _difference(row, wanted, got, saturates):
    wanted = np.asarray(wanted, object if isinstance(wanted, bytes) else None)
    if (wanted.dtype, wanted.shape) != (got.dtype, got.shape):
        return f"{got.dtype}{got.shape} instead of {wanted.dtype}{wanted.shape}"
    if tolerance := _TOLERANCES.get(wanted.dtype.name):
        tolerance *= 0 if row.match is Match.EXACT else row.slack
        least = 1e-4 if wanted.dtype == np.float16 else 1e-30  # TensorFlow takes a subnormal number for zero
        wanted, got = wanted.astype(float), got.astype(float)
        if saturates:
            got, wanted = (np.where(abs(x) == np.finfo("f").max, np.copysign(np.inf, x), x) for x in (got, wanted))
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if row.match is Match.SUMMED else 0
        is_same = np.isclose(got, wanted, tolerance, tolerance * max(largest, row.floor, least), equal_nan=True)
    else:
        is_same = np.asarray(wanted == got)
    if is_same.all():
        return None
    place = tuple(np.argwhere(~is_same)[0].tolist())
    return f"{got[place]} instead of {wanted[place]} at {place}, and {(~is_same).sum() - 1} more"
