"""fold-batch-norms keeps the results that TensorFlow computes."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import both_kinds_of_control_flow, building, placeholder, run, v1

raw = tf.raw_ops
STEPS = {"strides": [1, 1, 1, 1], "padding": "SAME"}


@pytest.fixture
def draw():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.uniform(0.5, 1.5, shape).astype(np.float32)


def for_cpu(source):
    """TensorFlow cannot convolve NCHW on a CPU, so transpose around each such convolution."""
    module = gx.load(source)
    graph = module.graph
    for node in graph.find("Conv2D"):
        if node.attrs["data_format"] == "NCHW":
            x = graph.add("Transpose", [node.inputs[0], graph.constant([0, 2, 3, 1])])
            y = graph.add("Conv2D", [x, node.inputs[1]], attrs=STEPS)
            graph.replace(node, graph.add("Transpose", [y, graph.constant([0, 3, 1, 2])]))
    return gx.to_graph_def(module)


def check(graph, feeds, outputs=("y",), tolerance=1e-5):
    """Compare the results, and count the ops that are left."""
    module = gx.load(graph)
    gx.transform(module, "fold-batch-norms", outputs=outputs)
    assert not gx.transform(module, "fold-batch-norms", outputs=outputs).changed
    steps = [([f"{name}:0" for name in outputs], feed) for feed in feeds]
    results = [tf.nest.flatten(run(for_cpu(version), steps)) for version in (gx.to_graph_def(module), graph)]
    for got, wanted in zip(*results, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=tolerance, atol=tolerance)
    return Counter(node.op for node in module.nodes() if node.op not in ("Const", "Placeholder", "Identity"))


def fused(x, statistics, op=raw.FusedBatchNormV3, **attrs):
    named = dict(zip(("scale", "offset", "mean", "variance"), statistics, strict=True))
    return op(x=x, **named, **{"is_training": False, "epsilon": 0.01} | attrs)


def finish(y, name="y"):
    return tf.identity(y, name)


# The shapes of the input and the weights, for six output channels.
LAYERS = {
    "Conv2D": ((2, 4, 4, 3), (2, 2, 3, 6), lambda x, w: raw.Conv2D(input=x, filter=w, **STEPS)),
    "Conv3D": ((1, 3, 3, 3, 2), (2, 2, 2, 2, 6), lambda x, w: tf.nn.conv3d(x, w, [1] * 5, "SAME")),
    "Depthwise": ((2, 4, 4, 3), (2, 2, 3, 2), lambda x, w: raw.DepthwiseConv2dNative(input=x, filter=w, **STEPS)),
    "Transposed": ((2, 4, 4, 3), (2, 2, 6, 3), lambda x, w: tf.nn.conv2d_transpose(x, w, [2, 8, 8, 6], 2)),
    "MatMul": ((2, 6), (6, 6), lambda x, w: raw.MatMul(a=x, b=w)),
    "transpose_b": ((2, 6), (6, 6), lambda x, w: raw.MatMul(a=x, b=w, transpose_b=True)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_arithmetic_folds_into_each_layer(kind, draw):
    x, w, layer = LAYERS[kind]
    with building() as graph:
        y = tf.nn.bias_add(layer(placeholder("x"), tf.identity(draw(*w))), draw(6))
        y = tf.multiply(draw(6), (y - draw(6)) / draw(1, 6)) * 0.5
        finish(tf.subtract(2.0, tf.add(draw(6), y)))
    left = check(graph, [{"x:0": draw(*x)}])
    assert left["BiasAdd"] == 1 and left.total() == 2


@pytest.mark.parametrize("op", [raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_fused_norms_fold_in_both_formats(op, layout, draw):
    with building() as graph:
        y = raw.Conv2D(input=placeholder("x"), filter=draw(2, 2, 3, 3), data_format=layout, **STEPS)
        finish(fused(tf.nn.bias_add(y, draw(3), layout), draw(4, 3), op, data_format=layout)[0])
    assert check(graph, [{"x:0": draw(2, 3, 3, 3)}]) == {"Conv2D": 1, "BiasAdd": 1}


@pytest.mark.parametrize("scales", [False, True])
def test_global_normalization(scales, draw):
    """TensorFlow has retired the op, so the reference is the arithmetic that replaced it."""
    gamma, beta, mean, variance = draw(4, 3)
    with building() as graph:
        convolved = raw.Conv2D(
            input=placeholder("x", shape=[None, 3, 3, 3]), filter=draw(2, 2, 3, 3), name="c", **STEPS
        )
        finish(tf.nn.batch_normalization(convolved, mean, variance, beta, gamma if scales else None, 0.01), "wanted")
    module = gx.load(graph)
    x, w = module.graph["c"].inputs
    inputs = [
        module.graph.add("Conv2D", [x, w], attrs=STEPS),
        *map(module.graph.constant, (mean, variance, beta, gamma)),
    ]
    attrs = {"variance_epsilon": 0.01, "scale_after_normalization": scales}
    module.graph.add("BatchNormWithGlobalNormalization", inputs, name="y", attrs=attrs)
    gx.transform(module, "fold-batch-norms", keep="c")
    assert gx.matches(module.graph["y"], ("BiasAdd", "Conv2D", "Const"))
    [(got, wanted)] = run(gx.to_graph_def(module), [(["y:0", "wanted:0"], {"x:0": draw(2, 3, 3, 3)})])
    np.testing.assert_allclose(got, wanted, rtol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(tf.float16, 1e-2), (tf.bfloat16, 5e-2), (tf.float64, 1e-13)])
def test_other_floats(dtype, tolerance, draw):
    w, scale, offset, x = (draw(*shape).astype(dtype.as_numpy_dtype) for shape in [(3, 4), (4,), (4,), (2, 3)])
    with building() as graph:
        finish(tf.matmul(placeholder("x", dtype, [2, 3]), tf.constant(w)) / tf.constant(scale) + tf.constant(offset))
    assert check(graph, [{"x:0": x}], tolerance=tolerance) == {"MatMul": 1, "BiasAdd": 1}


def test_shared_weights_and_statistics(draw):
    with building() as graph:
        x, w, statistics = placeholder("x"), tf.constant(draw(2, 2, 3, 3)), list(map(tf.constant, draw(4, 3)))
        a, b, c = (raw.Conv2D(input=x, filter=w, **STEPS) for _ in range(3))
        finish(tf.stack([fused(a, statistics)[0], fused(b, statistics[::-1])[0], c]))
    assert check(graph, [{"x:0": draw(2, 3, 3, 3)}]) == {"Conv2D": 3, "BiasAdd": 2, "Pack": 1}


def test_norms_that_train_or_give_statistics_stay(draw):
    with building() as graph:
        x = placeholder("x")
        a, b = (raw.Conv2D(input=x, filter=draw(2, 2, 3, 3), **STEPS) for _ in range(2))
        finish(fused(a, draw(4, 3), is_training=True)[0])
        y, mean, *_ = fused(b, draw(4, 3))
        finish(y + mean, "z")
    assert check(graph, [{"x:0": draw(2, 3, 3, 3)}], ("y", "z"))["FusedBatchNormV3"] == 2


def test_through_a_dilated_convolution_in_one_dimension(draw):
    with building() as graph:
        y = tf.space_to_batch(placeholder("x", shape=[2, 8, 3]), [2], [[2, 2]])
        y = tf.nn.bias_add(tf.nn.conv1d(y, tf.constant(draw(3, 3, 4)), 1, "VALID"), draw(4))
        finish(tf.batch_to_space(y, [2], [[0, 0]]) * draw(1, 1, 4) + draw(4))
    module = gx.load(graph)
    gx.transform(module, "fold-constants")
    left = check(gx.to_graph_def(module), [{"x:0": draw(2, 8, 3)}])
    assert (left["BiasAdd"], left["Mul"], left["AddV2"], left["Squeeze"]) == (1, 0, 0, 1)


@pytest.mark.parametrize("shape", [(3, 1), (1, 1, 1), (3, 3)])
def test_other_broadcasts_stay(shape, draw):
    with building() as graph:
        finish(tf.matmul(placeholder("x", shape=[3, 3]), draw(3, 3)) * draw(*shape))
    assert check(graph, [{"x:0": draw(3, 3)}]) == {"MatMul": 1, "Mul": 1}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_chain_without_a_layer_stays(layout, draw):
    with building() as graph:
        finish(1.0 - fused(placeholder("x") * 3.0, draw(4, 3), data_format=layout)[0] / 2.0)
    assert check(graph, [{"x:0": draw(2, 3, 3, 3)}]) == {"Mul": 1, "FusedBatchNormV3": 1, "RealDiv": 1, "Sub": 1}


@both_kinds_of_control_flow
def test_loops_and_branches(functional, draw):
    def layer(x):
        return tf.matmul(x, draw(3, 3)) * draw(3) - draw(3)

    with building(functional=functional) as graph:
        x, taken = placeholder("x", shape=[2, 3]), placeholder("taken", tf.bool, [])
        _, y = v1.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, layer(x)), [0, x])
        finish(v1.cond(taken, lambda: layer(y), lambda: (y + 1.0) * 2.0 * 3.0))
    left = check(graph, [{"x:0": draw(2, 3), "taken:0": taken} for taken in (False, True)])
    assert (left["BiasAdd"], left["Mul"], left["Sub"]) == (2, 2, 0)
