"""convert-precision against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.passes.precision.to_half import LAYERS, PRECISION_NEUTRAL
from tests.oracle.support import building, convert, placeholder, run, v1, with_and_without_grappler


def normal(*shape, dtype=np.float32):
    return (np.random.default_rng(sum(shape)).normal(size=shape) / 3).astype(dtype)


def network(dtype, functional):
    """A classifier with a batch norm, an embedding, a branch and a loop."""
    kind = dtype.as_numpy_dtype
    with building(functional=functional) as graph:
        x = placeholder("x", dtype, [None, 6, 6, 4])
        statistics = normal(8), normal(8), normal(8), normal(8) ** 2 + 1
        h = tf.nn.conv2d(x, normal(3, 3, 4, 8, dtype=kind), 1, "SAME")
        h = tf.nn.max_pool(tf.nn.relu(v1.nn.fused_batch_norm(h, *statistics, is_training=False)[0]), 2, 2, "SAME")
        h = tf.reduce_mean(h, [1, 2]) + tf.gather(normal(20, 8, dtype=kind), [3, 7]) + tf.cast(tf.range(8), dtype) / 8
        shared = tf.constant(normal(8, 8, dtype=kind))

        def step(i, state):
            left, right = tf.split(state @ shared, 2, 1)
            joined = tf.concat([tf.tanh(right), tf.sigmoid(left)], 1)
            return i + 1, v1.cond(i > 0, lambda: joined @ normal(8, 8, dtype=kind), lambda: joined * 0.5)

        tf.nn.softmax(v1.while_loop(lambda i, _: i < 3, step, [0, h])[1] @ shared, name="y")
    return graph, [("y:0", {"x:0": normal(2, 6, 6, 4, dtype=kind)})]


def product_dtypes(graph_def):
    return {str(n.attrs["T"]) for n in gx.load(graph_def).nodes() if n.op in ("MatMul", "Conv2D")}


@with_and_without_grappler
@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("compute", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [("float16", 1e-3), ("bfloat16", 1e-2)])
def test_there_and_back(dtype, error, compute, functional, grappler):
    graph, steps = network(tf.float32, functional)
    [expected] = run(graph, steps)
    half = convert(graph, f"convert-precision(dtype={dtype}, compute={compute}, minimum_size=64)", outputs=["y"])
    back = convert(half, "convert-precision(dtype=float32)", outputs=["y"])
    assert (product_dtypes(half), product_dtypes(back)) == ({dtype if compute else "float32"}, {"float32"})
    for result in (run(converted, steps, grappler=grappler)[0] for converted in (half, back)):
        assert result.dtype == np.float32 and 0 < np.abs(result - expected).max() < error


@with_and_without_grappler
@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=["float16", "bfloat16"])
def test_a_model_that_was_built_in_half_precision(dtype, functional, grappler):
    graph, steps = network(dtype, functional)
    wide = convert(graph, "convert-precision(dtype=float32)", outputs=["y"])
    [result], [expected] = run(wide, steps, grappler=grappler), run(graph, steps)
    assert product_dtypes(wide) == {"float32"} and result.dtype == expected.dtype
    np.testing.assert_allclose(result.astype(np.float32), expected.astype(np.float32), atol=0.01)


def test_the_listed_ops_exist():
    assert all(gx.Module().find_signature(op) for op in LAYERS | PRECISION_NEUTRAL)
