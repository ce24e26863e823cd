"""Graphs that magnify the last bit of a float, so that regrouping or folding them would show."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.dialect.semantics import find_kernel
from graphxform.dialect.traits import ACCUMULATING, APPROXIMATED, BINARY, UNARY
from tests.oracle.support import (
    assert_same_behaviour,
    both_kinds_of_control_flow,
    building,
    convert,
    graph_of,
    ops_outside,
    raw_op,
    repeat,
    v1,
)

ONES = np.ones((1, 2), np.float32)
EYE = np.eye(2, dtype=np.float32)


def norm(x, beta, mean):
    image = tf.nn.conv2d(tf.reshape(x, [1, 1, 1, 2]), EYE[None, None], 1, "SAME")
    return v1.nn.fused_batch_norm(image, [1.0] * 2, [beta] * 2, [mean] * 2, [0.7] * 2, is_training=False)[0]


# Each with an input at which its terms cancel, or at which only the order of its factors keeps it in range.
DELICATE = {
    "mask": (lambda x: (1 - x) * -1e9 + [0.5, 2.0], ONES),
    "epsilon": (lambda x: (1 - x) + 1e-8, ONES),
    "one channel": (lambda x: (1 - x) + [1e-8, 1.0], ONES),
    "standardized": (lambda x: (x - 2024) / 1e-7 * 0.7 + 0.1, 2024 * ONES),
    "rounding": (lambda x: x + 2.0**23 - 2.0**23 + 0.5, 0.3 * ONES),
    "overflow": (lambda x: x * 1e25 * 1e25, 1e-30 * ONES),
    "underflow": (lambda x: x * 1e-25 * 1e-25, 1e30 * ONES),
    "end of a range": (lambda x: tf.pow((x - 18) / 237 * 100, 0.45), np.float32([[18, 255]])),
    "end of a unit range": (lambda x: tf.sqrt(1 - (x - 18) / 237), np.float32([[18, 255]])),
    "bins": (lambda x: tf.floor((x - 3) / 37 * 10), np.float32([[3, 40]])),
    "bins in a call": (lambda x: tf.function(lambda y: tf.cast(y, tf.int32))((x - 3) / 37 * 10), np.float32([[3, 40]])),
    "scaled mean": (lambda x: tf.matmul(x, np.full((2, 2), 1 / 7, "f")) * 1e9 - 1e9, 3.5 * ONES),
    "scaled mean, offset later": (lambda x: tf.matmul(x, EYE / 7) * 1e9 - tf.ones_like(x) * x / 7 * 1e9, 7 * ONES),
    "tiny beta": (lambda x: norm(x, 1e-5, 1000.0), 1000 * ONES),
    "tiny beta, small mean": (lambda x: norm(x, 1e-6, 3.0), 3 * ONES),
    "small weights": (lambda x: tf.matmul(x, np.float32([[1e-25, 1], [1e-25, 1]])) * 1e-20, 1e30 * ONES),
    "tiny weights": (lambda x: tf.matmul(x, np.full((2, 2), 1e-35, "f")) * 1e-5, 1e36 * ONES),
    "half subnormal": (lambda x: x / 1000 / 10000, np.float16([[6e4, 5e4]])),
    "half overflow": (lambda x: (x - 250) * 250 + 1, np.float16([[250, 270]])),
    "half weights": (lambda x: tf.matmul(x, np.full((2, 2), 1e-3, "e")) * 1e-4, np.float16([[1e4, 1e4]])),
}


@pytest.mark.parametrize("name", DELICATE)
@pytest.mark.parametrize("after_a_layer", [False, True])
def test_delicate_arithmetic_keeps_every_bit(name, after_a_layer):
    formula, x = DELICATE[name]
    layer = (lambda x: tf.matmul(x, EYE.astype(x.dtype.name))) if after_a_layer else tf.identity
    graph = graph_of(lambda x: formula(layer(x)), [1, 2], x.dtype)
    [result] = assert_same_behaviour(graph, convert(graph, "deploy", outputs="y"), [("y:0", {"x:0": x})])
    assert np.isfinite(result).all()


def exponents(sizes):
    return tf.cast(tf.math.ceil(tf.math.log(tf.cast(sizes, tf.float32)) / tf.math.log(2.0)), tf.int32)


POWERS = 2 ** np.arange(1, 30, dtype=np.int32)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + exponents(POWERS),
        lambda x: exponents(x + POWERS),
        lambda x: x + tf.function(lambda y: tf.cast(y, tf.int32))(tf.math.log(POWERS.astype("f")) / tf.math.log(2.0)),
        lambda x: x + tf.stack([tf.raw_ops.Size(input=tf.range(exponents(size))) for size in POWERS]),
        lambda x: x + tf.cast(tf.pow(np.arange(1, 30, dtype="f"), 3.0), tf.int32),
        lambda x: x + tf.cast(tf.math.rsqrt(1 / np.arange(1, 30, dtype="f") ** 2), tf.int32),
    ],
)
def test_a_float_that_decides_an_integer_is_rounded_by_tensorflow(build):
    graph = graph_of(build, [29], tf.int32, functional=True)
    module = gx.load(graph)
    assert "decides an integer" in str(gx.transform(module, "deploy", outputs="y"))
    assert_same_behaviour(graph, gx.to_graph_def(module), [("y:0", {"x:0": np.zeros(29, np.int32)})])


@both_kinds_of_control_flow
def test_a_float_is_followed_into_a_loop(functional):
    with building(functional=functional) as graph:
        base, decoy = tf.math.log(2.0), tf.exp(2.0)
        x = v1.placeholder(tf.float32, [], "x")
        tf.add(repeat(2, lambda _, y: tf.floor(y / base), x), decoy, "y")
    assert ops_outside(convert(graph, "fold-constants", outputs="y")) & {"Log", "Exp"} == {"Log"}


@pytest.mark.parametrize(("terms", "folds"), [([3.0, 5.0, 7.0], True), ([0.1, 0.2, 0.7], False), ([2.0**24, 1], False)])
@pytest.mark.parametrize("op", ["Sum", "Prod"])
def test_small_whole_numbers_add_up_exactly(op, terms, folds):
    graph = graph_of(lambda x: x + tf.floor(getattr(tf.raw_ops, op)(input=terms, axis=0)), [])
    folded = convert(graph, "fold-constants", outputs="y")
    assert (op not in ops_outside(folded)) == folds
    assert_same_behaviour(graph, folded, [("y:0", {"x:0": 0.0})])


def float_kernels():
    untried = APPROXIMATED | ACCUMULATING | {"Cast", "Invert", "LogicalNot", "LogicalAnd", "LogicalOr"}
    tried = [op for op in UNARY | BINARY if find_kernel(op) and op not in untried]
    return [(op, 1 if op in UNARY else 2) for op in sorted(tried) if not op.startswith(("Bitwise", "Left", "Right"))]


@pytest.mark.parametrize(("op", "count"), float_kernels())
def test_every_other_kernel_gives_tensorflows_bits(op, count):
    operands = np.random.default_rng(0).uniform(0.01, 9, (count, 1001)).astype(np.float32)
    with building() as graph:
        tf.identity(raw_op(op, *operands), "y")
    folded = convert(graph, "fold-constants", outputs="y")
    assert ops_outside(folded) == {"Const"}
    assert_same_behaviour(graph, folded, [("y:0", {})])
