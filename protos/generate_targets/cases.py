"""Graphs to try, with their inputs, built from example nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.util import tf_inspect

from .example import Input
from .examples import EXAMPLES
from .signatures import TODAY, allowed, is_type

# The formats that examples are not written in, each with its counterpart that has the channels last.
CHANNELS_FIRST = {"NCHW": "NHWC", "NCDHW": "NDHWC", "CHANNELS_FIRST": "CHANNELS_LAST"}
_PREFERRED = ("float32", "int32")
_PER_AXIS = ("strides", "ksize", "explicit_paddings")


@dataclass
class Case:
    """A graph under construction, and what to feed it and fetch from it."""

    graph: tf.Graph = field(default_factory=tf.Graph)
    feeds: dict[str, np.ndarray] = field(default_factory=dict)
    fetches: list[tf.Tensor] = field(default_factory=list)

    def feed(self, value: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        tensor = tf.placeholder(dtype, value.shape, name=f"in{len(self.feeds)}")
        self.feeds[tensor.name] = value
        return tensor


def default_types(op: str) -> dict[str, str]:
    """The value of each type attribute in an op's example."""
    types = {}
    for attr in filter(is_type, TODAY[op].attr):
        if attr.name in EXAMPLES[op].attrs:
            types[attr.name] = EXAMPLES[op].attrs[attr.name]
        elif attr.default_value.type:
            types[attr.name] = tf.as_dtype(attr.default_value.type).name
        else:
            types[attr.name] = next(name for name in (*_PREFERRED, *sorted(allowed(attr))) if name in allowed(attr))
    return types


def add_node(case: Case, op: str, changes: dict[str, Any]) -> None:
    """Add an op's example to a case, with some attributes changed."""
    example, signature = EXAMPLES[op], TODAY[op]
    attrs = {**example.attrs, **default_types(op), **changes}
    if op.startswith("FusedBatchNorm") and "D" in attrs.get("data_format", ""):
        example = example.with_depth()
    if attrs.get("padding") == "EXPLICIT":
        attrs["explicit_paddings"] = [[0, 0], [1, 0], [0, 1], [0, 0]] if _shapes_are_free(op) else [[0, 0]] * 4
    channels_first = attrs.get("data_format") in CHANNELS_FIRST
    for name in set(_PER_AXIS) & set(attrs):
        attrs[name] = np.ravel(_rotated(attrs[name]) if channels_first else attrs[name]).tolist()
    inputs = []
    for seed, (arg, given) in enumerate(zip(signature.input_arg, example.inputs)):
        dtype = tf.as_dtype(arg.type or attrs[arg.type_attr])
        inputs.append(_tensor(case, given, dtype, 10 * seed, channels_first))
    inferred = {arg.type_attr for arg in signature.input_arg}
    # The function takes only keywords, and names its first parameters differently from some ops' inputs.
    function = getattr(tf.raw_ops, op)
    arguments = dict(zip(tf_inspect.getfullargspec(function).args, inputs))
    function(**arguments, **{name: value for name, value in attrs.items() if name not in inferred})
    case.fetches += case.graph.get_operations()[-1].outputs[example.outputs]


def with_channels_first(op: str, result: np.ndarray) -> np.ndarray:
    """What an op gives with the channels first, from what it gives with the channels last."""
    return np.moveaxis(result, -1, 1) if result.ndim > 3 and "BackpropFilter" not in op else result


def _shapes_are_free(op: str) -> bool:
    """Whether padding can grow without a mismatch, which it cannot where an input has the padded result's shape."""
    return "Backprop" not in op and "Grad" not in op


def _rotated(per_axis: Any) -> list[Any]:
    return [per_axis[0], per_axis[-1], *per_axis[1:-1]]


def _tensor(case: Case, given: Input, dtype: tf.DType, seed: int, channels_first: bool) -> tf.Tensor:
    value = given.array(dtype, seed)
    if channels_first and given.layout:
        value = np.moveaxis(value, -1, 1).copy() if given.layout == "image" else np.array(_rotated(value))
    return case.feed(value, dtype) if given.fed else tf.constant(value, dtype)
