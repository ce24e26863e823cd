"""flatten-atrous-conv, quantize-weights and round-weights, against TensorFlow and the Graph Transform Tool."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import both_kinds_of_control_flow, building, convert, normal, placeholder, run, v1


def flattened(graph, *sizes):
    """Compare the results for inputs of some sizes, and return the module."""
    module = gx.load(graph)
    gx.transform(module, "flatten-atrous-conv", outputs=["y"])
    steps = [("y:0", {"x:0": normal(2, *size, 3)}) for size in sizes]
    for got, wanted in zip(run(gx.to_graph_def(module), steps), run(graph, steps), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)
    return module


def atrous(x, padding, taps=(3, 2), convolve=tf.nn.conv2d):
    w = normal(*taps, 3, 2)
    return tf.nn.with_space_to_batch(x, [2, 3], padding, lambda x, _, p: convolve(x, w, [1] * 4, p), w.shape)


@pytest.mark.parametrize("convolve", [tf.nn.conv2d, v1.nn.depthwise_conv2d_native])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("sizes", [[(9, 10)], [(9, 10), (8, 12)]], ids=["static", "dynamic"])
def test_flattening_keeps_the_padding(convolve, padding, sizes):
    with building() as graph:
        x = placeholder("x", shape=[None, *(sizes[0] if len(sizes) == 1 else (None, None)), 3])
        tf.identity(atrous(x, padding, convolve=convolve), "y")
    result = flattened(graph, *sizes).graph
    [convolution] = result.find("Conv2D|DepthwiseConv2dNative")
    assert convolution.attrs["padding"] == padding and convolution.inputs[0].node is result["x"]
    assert not result.find("SpaceToBatchND|BatchToSpaceND|Shape")


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("crops", "op"), [([[1, 0], [0, 1]], "Conv2D"), ([[0, 0], [3, 0]], "BatchToSpaceND")])
def test_uneven_paddings(padding, crops, op):
    with building() as graph:
        y = tf.space_to_batch(placeholder("x"), [2, 2], [[3, 1], [0, 2]])
        tf.batch_to_space(tf.nn.conv2d(y, normal(2, 3, 3, 2), 1, padding), [2, 2], crops, name="y")
    assert flattened(graph, (8, 8)).graph["y"].op == op


@both_kinds_of_control_flow
def test_loops_and_branches(functional):
    def body(i, x):
        return i + 1, v1.cond(i > 0, lambda: tf.nn.atrous_conv2d(x, normal(3, 3, 3, 3) / 9, 2, "SAME"), lambda: x)

    with building(functional=functional) as graph:
        tf.identity(v1.while_loop(lambda i, _: i < 2, body, [0, placeholder("x", shape=[2, 5, 5, 3])])[1], "y")
    assert "BatchToSpaceND" not in {node.op for node in flattened(graph, (5, 5)).nodes()}
    steps = [("y:0", {"x:0": normal(2, 5, 5, 3)})]
    for pipeline in ("quantize-weights(minimum_size=16)", "round-weights"):
        assert 0 < np.abs(run(convert(graph, pipeline), steps)[0] - run(graph, steps)[0]).max() < 0.05


def old_tool(graph, transform):
    engine = pytest.importorskip("tensorflow.python.util._pywrap_transform_graph")
    data = graph.as_graph_def().SerializeToString()
    return gx.load(engine.TransformGraphWithStringInputs(data, b"", b"w", transform.encode())).graph


def holding(weights):
    with building() as graph:
        tf.constant(weights, name="w")
    return graph


@pytest.mark.parametrize(
    "weights",
    [normal(64, 64), np.abs(normal(2000)) + 1, -np.abs(normal(2000)), np.arange(-255, 1786, dtype=np.float32) / 8],
    ids=["mixed", "positive", "negative", "ties"],
)
def test_quantizing_gives_the_old_tools_nodes_and_numbers(weights):
    graph = holding(weights)
    converted = convert(graph, "quantize-weights")
    ours, theirs = gx.load(converted).graph, old_tool(graph, "quantize_weights")
    assert {node.name: node.op for node in ours} == {node.name: node.op for node in theirs}
    for node in ours.find("Const"):
        np.testing.assert_allclose(node.attrs["value"], theirs[node.name].attrs["value"], rtol=0, atol=1e-30)
    step = (weights.max(initial=0) - weights.min(initial=0)) / 255
    assert np.abs(run(converted, [("w:0", {})])[0] - weights).max() <= step * 0.501


def test_quantized_zeros_stay_zeros():
    assert not run(convert(holding(np.zeros(1024, np.float32)), "quantize-weights"), [("w:0", {})])[0].any()


def test_rounding_gives_the_old_tools_numbers_below_the_maximum():
    weights = normal(4000)
    ours = gx.load(convert(holding(weights), "round-weights")).graph["w"].attrs["value"]
    theirs = old_tool(holding(weights), "round_weights")["w"].attrs["value"]
    below = weights < weights.max()
    np.testing.assert_allclose(ours[below], theirs[below], atol=1e-6)
    assert ours.max() < weights.max()
