"""Weights of four and eight bits and of bfloat16 stay as small as they came, and give TensorFlow's results."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.export.runtimes import RUNTIMES, written
from tests.oracle.export.test_lite_files import Written, assert_close
from tests.oracle.support import as_graph_def, convert, graph_of, normal, raw_op, run

pytestmark = pytest.mark.usefixtures("scratch_checkout")
each_format = pytest.mark.parametrize("format", RUNTIMES)


def levels(low, limit, *shape):
    return np.random.default_rng(0).integers(low, limit, shape, np.int8)


def exported(format, graph, folder, **options):
    """The size of a graph's file, and a function that runs it."""
    gx.save(gx.load(as_graph_def(graph)), folder / "in.pb")
    gx.convert(folder / "in.pb", path := folder / f"out.{format}", outputs=["y"], **options)
    return path.stat().st_size, lambda x: RUNTIMES[format](path)({"x": x})["y"]


def expected(graph, x):
    return run(graph, [("y:0", {"x:0": x})])[0]


def four_bit_layer(x, columns, group):
    """As Keras writes it: two weights to a byte, with a scale and a zero point for each group of rows."""
    rows = x.shape[-1]
    packed, groups = tf.constant(levels(-128, 128, rows, (columns + 1) // 2)), np.arange(rows) // group
    halves = [((tf.bitwise.right_shift(packed, np.int8(shift)) & 15) ^ 8) - 8 for shift in (0, 4)]
    weights = tf.reshape(tf.stack(halves, -1), [rows, -1])[:, :columns]
    count = groups[-1] + 1
    scale, zero = (
        tf.gather(each, groups) for each in (abs(normal(count, columns)) / 99, levels(-8, 8, count, columns))
    )
    return x @ (scale * (tf.cast(weights, tf.float32) - tf.cast(zero, tf.float32)))


@each_format
@pytest.mark.parametrize(("rows", "columns", "group"), [(256, 200, 128), (255, 201, 999), (250, 200, 128)])
def test_four_bit_weights_take_four_bits(format, rows, columns, group, tmp_path):
    graph, x = graph_of(lambda x: four_bit_layer(x, columns, group), [None, rows]), normal(3, rows)
    size, compute = exported(format, graph, tmp_path)
    assert size < 0.67 * rows * columns
    np.testing.assert_allclose(compute(x), expected(graph, x), atol=1e-5)


def test_groups_of_weights_are_dequantized_by_one_op():
    lite = Written(graph_of(lambda x: four_bit_layer(x, 200, 128), [None, 256]))
    assert lite.versions == {"DEQUANTIZE": 6, "RESHAPE": 1, "FULLY_CONNECTED": 1}


def test_deploy_leaves_four_bit_weights_packed():
    graph, x = graph_of(lambda x: four_bit_layer(x, 64, 32), [None, 64]), normal(3, 64)
    deployed = convert(graph, "deploy", outputs=["y"])
    assert deployed.ByteSize() <= as_graph_def(graph).ByteSize()
    np.testing.assert_allclose(expected(deployed, x), expected(graph, x), atol=1e-6)


def product(x, weights):
    return tf.matmul(x, weights, output_type=tf.int32)


def convolution(x, weights):
    image, filters = tf.cast(tf.reshape(x, [-1, 1, 1, len(weights)]), tf.int32), tf.cast(weights[None, None], tf.int32)
    return tf.nn.conv2d(image, filters, 1, "VALID")


@each_format
@pytest.mark.parametrize("layer", [product, convolution])
@pytest.mark.parametrize(("low", "limit"), [(-128, 128), (120, 128), (-8, 8)])
def test_long_sums_of_bytes_are_exact(format, layer, low, limit, tmp_path):
    weights = levels(low, limit, 3001, 12)
    x = np.stack([np.where(weights[:, 0] < 0, -127, 127), levels(-128, 128, 3001)]).astype(np.int8)
    size, compute = exported(format, graph := graph_of(lambda x: layer(x, weights), [None, 3001], tf.int8), tmp_path)
    assert size < 1.12 * weights.size
    np.testing.assert_array_equal(compute(x), expected(graph, x))


def test_a_product_of_bytes_is_one_of_matrices(tmp_path):
    graph = graph_of(lambda x: product(x, levels(-128, 128, 64, 32)), [None, 64], tf.int8)
    assert Written(graph).ops == ["CAST", "DEQUANTIZE", "FULLY_CONNECTED", "CAST"]
    written("onnx", graph, tmp_path)
    assert "MatMulInteger" in [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]


def in_bfloat16(x, weights):
    hidden = tf.tanh(tf.cast(x, tf.bfloat16) @ tf.constant(weights, tf.bfloat16) * 0.5 + 1)
    return tf.cast(tf.reshape(hidden * hidden, tf.shape(hidden) // [1, 2] * [2, 1]), tf.float32)


@pytest.mark.parametrize(("scale", "widening"), [(1 / 9, "DEQUANTIZE"), (1e-7, "CAST")])
def test_bfloat16_is_computed_in_float32_from_small_weights(scale, widening):
    lite = Written(graph := graph_of(lambda x: in_bfloat16(x, normal(64, 128) * scale), [None, 64]))
    assert lite.ops[:7] == ["CAST", "CAST", widening, "FULLY_CONNECTED", "TANH", "MUL", "RESHAPE"]
    assert len(lite.data) < 2.5 * 64 * 128
    assert_close(graph, lite, normal(3, 64), tolerance=0.02)


@each_format
def test_bfloat16_is_rounded_where_that_decides_a_step(format, tmp_path):
    graph = graph_of(lambda x: tf.cast(tf.floor(tf.cast(x, tf.bfloat16) * 3 + 0.75), tf.float32), [None])
    x = np.arange(0, 128, 0.25, np.float32)
    np.testing.assert_array_equal(exported(format, graph, tmp_path)[1](x), expected(graph, x))


def test_a_constant_that_widens_a_layer_is_no_bias():
    graph = graph_of(lambda x: x @ tf.constant(normal(3, 1)) + normal(5), [4, 3])
    assert_close(graph, Written(graph), normal(4, 3))


def test_six_stays_between_two_levels():
    def clipped(x):
        sums = tf.quantization.fake_quant_with_min_max_args(x, 0, 70)
        sums = tf.quantization.fake_quant_with_min_max_args(sums + sums, 0, 140)
        return tf.nn.relu6(tf.nn.max_pool2d(sums, 2, 2, "VALID"))

    graph = graph_of(clipped, [1, 4, 4, 2])
    assert_close(graph, Written(graph), abs(normal(1, 4, 4, 2)) * 5)


@each_format
@pytest.mark.parametrize("shapes", [{}, {"x": [2, 8, 8, 3]}])
def test_a_model_from_tensorflows_quantizer_converts(format, shapes, tmp_path):
    """Its input is an `_Arg`."""
    weights, small = levels(-127, 128, 192, 40), {"quantization_min_val": -128, "quantization_max_val": 127}
    whole = {"quantization_min_val": -(2**31), "quantization_max_val": 2**31 - 1}

    def model(x):
        rows = raw_op("UniformQuantize", tf.reshape(x, [-1, 192]), 0.02, 3, Tout=tf.qint8, **small)
        sides = {"lhs": small, "rhs": small, "output": whole}
        attrs = {f"{side}_{name}": end for side, ends in sides.items() for name, end in ends.items()}
        operands = [rows, tf.constant(weights, tf.qint8), 0.02, 3, 0.5, 0, 0.01, 0]
        sums = raw_op("UniformQuantizedDot", *operands, Tout=tf.qint32, **attrs)
        return raw_op("UniformDequantize", sums, 0.01, 0, Tout=tf.float32, **whole)

    graph, x = graph_of(model, [None, 8, 8, 3]), normal(2, 8, 8, 3)
    with_argument = as_graph_def(graph)
    source = with_argument.node[0]
    source.op, source.attr["T"].type, source.attr["index"].i = "_Arg", tf.float32.as_datatype_enum, 0
    source.attr["_output_shapes"].list.shape.append(source.attr["shape"].shape)
    del source.attr["dtype"], source.attr["shape"]
    size, compute = exported(format, with_argument, tmp_path, input_shapes=shapes)
    assert size < 1.4 * weights.size
    np.testing.assert_array_equal(compute(x), expected(graph, x))
    [shaped] = (
        node for node in convert(with_argument, "set-input-shape(name=x, shape=2x8x8x3)").node if node.name == "x"
    )
    assert (shaped.op, tf.TensorShape(shaped.attr["shape"].shape)) == ("Placeholder", x.shape)
