"""What a TensorFlow Lite file holds, read with LiteRT's own schema and run in its interpreter."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

import graphxform as gx
from graphxform.export.tflite import file
from protos import generate_tflite_schema
from tests.oracle.support import as_graph_def, graph_of, normal, run
from tests.support import invoke

pytestmark = pytest.mark.usefixtures("scratch_checkout")
NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
IMAGE, FILTER, BIAS = normal(2, 8, 8, 16), normal(3, 3, 16, 32) / 9, normal(32)


class Written:
    """A converted model."""

    def __init__(self, source, *options):
        if isinstance(source, tf.Graph):
            gx.save(gx.load(as_graph_def(source)), source := "in.pb")
            options = (*options, "--outputs", "y")
        self.result = invoke("convert", source, "out.tflite", *options)
        assert self.result.exit_code == 0, self.result.output
        self.data = Path("out.tflite").read_bytes()
        self.model = schema.ModelT.InitFromPackedBuf(self.data, 0)
        self.interpreter = Interpreter(model_content=self.data)
        codes = self.model.operatorCodes
        self.versions = {NAMES[code.builtinCode]: code.version for code in codes}
        self.ops = [NAMES[codes[op.opcodeIndex].builtinCode] for g in self.model.subgraphs for op in g.operators]

    def __call__(self, signature=None, **feeds):
        return self.interpreter.get_signature_runner(signature)(**feeds)


def assert_close(graph, written, x, tolerance=1e-4):
    np.testing.assert_allclose(written(x=x)["y"], run(graph, [("y:0", {"x:0": x})])[0], atol=tolerance, rtol=1e-5)


def layers(x):
    hidden = tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, FILTER, 1, "SAME"), BIAS))
    return tf.nn.relu(tf.reduce_mean(hidden, [1, 2]) @ tf.constant(normal(32, 64)) + normal(64))


def test_our_schema_is_part_of_literts():
    ours, theirs = json.loads(generate_tflite_schema.SCHEMA.read_text()), generate_tflite_schema.schema()
    assert ours["enums"] == theirs["enums"]
    assert all(fields.items() <= theirs["tables"][table].items() for table, fields in ours["tables"].items())


def test_biases_and_activations_are_fused_and_inputs_can_be_resized():
    graph = graph_of(layers, [None, None, None, 16])
    written = Written(graph)
    assert written.ops == ["CONV_2D", "MEAN", "FULLY_CONNECTED"]
    assert set(written.versions.values()) == {1}
    assert written.interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, -1, -1, 16]
    for x in (IMAGE, normal(1, 5, 3, 16)):
        assert_close(graph, written, x)


def test_a_layer_that_something_else_reads_keeps_its_own_result():
    def forked(x):
        product = x @ tf.constant(normal(3, 3))
        return tf.nn.relu(product + normal(3)) + product

    assert_close(graph := graph_of(forked, [4, 3]), Written(graph), normal(4, 3))


def test_a_filter_with_holes_is_dilated():
    graph = graph_of(
        lambda x: tf.nn.depthwise_conv2d(x, normal(3, 3, 16, 1), [1] * 4, "SAME", dilations=[3, 2]), IMAGE.shape
    )
    written = Written(graph)
    assert written.versions == {"DEPTHWISE_CONV_2D": 2}
    assert [1, 3, 3, 16] in [tensor.shape.tolist() for tensor in written.model.subgraphs[0].tensors]
    assert_close(graph, written, IMAGE)


@pytest.mark.parametrize("is_outside", [False, True])
def test_weights_are_aligned_inside_the_flatbuffer_and_outside(is_outside, monkeypatch):
    if is_outside:
        monkeypatch.setattr(file, "MAX_BYTES", 5000)
    written = Written(graph := graph_of(layers, IMAGE.shape))
    places = [written.data.index(each.tobytes()) for each in (FILTER.transpose(3, 0, 1, 2), BIAS)]
    assert [place % 16 for place in places] == [0, 0]
    assert (places[0] in [buffer.offset for buffer in written.model.buffers]) == is_outside
    assert_close(graph, written, IMAGE)


@pytest.mark.parametrize(("step", "share"), [("convert-precision(dtype=float16)", 0.56), ("quantize-weights", 0.33)])
def test_small_weights_stay_small_and_constant(step, share):
    whole = len(Written(graph_of(layers, IMAGE.shape)).data)
    gx.convert("in.pb", "small.pb", step)
    written = Written("small.pb", "--outputs", "y")
    assert len(written.data) < share * whole
    assert Counter(written.ops) == {"DEQUANTIZE": 2, "CONV_2D": 1, "MEAN": 1, "FULLY_CONNECTED": 1}
    assert_close(gx.to_graph_def(gx.load("small.pb")), written, IMAGE)


def test_weights_keep_a_scale_for_each_channel():
    levels, scales = np.random.default_rng(0).integers(-127, 128, (3, 3, 16, 2), np.int8), normal(16, 1) / 99
    graph = graph_of(
        lambda x: tf.nn.depthwise_conv2d(x, tf.cast(levels, "float32") * scales, [1] * 4, "SAME"), IMAGE.shape
    )
    written = Written(graph)
    assert written.versions == {"DEQUANTIZE": 5, "DEPTHWISE_CONV_2D": 1}
    assert_close(graph, written, IMAGE)


def trained(x, by_channel):
    """A convolution with a norm, a residual sum, a pool and a dense layer."""

    def weights(w):
        if not by_channel:
            return tf.quantization.fake_quant_with_min_max_vars(w, w.min(), w.max(), narrow_range=True)
        size = abs(w).reshape(-1, w.shape[-1]).max(0)
        return tf.quantization.fake_quant_with_min_max_vars_per_channel(w, -size, size, narrow_range=True)

    def rounded(y, low, high):
        return tf.quantization.fake_quant_with_min_max_args(y, low, high)

    x = rounded(x, -3, 3)
    y = tf.nn.conv2d(x, weights(FILTER[..., :16]), 1, "SAME")
    y = rounded(tf.nn.relu((y * normal(16) if by_channel else y) + BIAS[:16]), 0, 5)
    y = tf.reshape(tf.nn.max_pool2d(rounded(x + y, -3, 7), 4, 4, "VALID"), [-1, 64])
    return rounded(y @ weights(normal(64, 10) / 9) + normal(10), -9, 9)


@pytest.mark.parametrize("by_channel", [True, False])
def test_a_model_that_was_trained_with_fake_quant_computes_in_integers(by_channel):
    graph = graph_of(lambda x: trained(x, by_channel), IMAGE.shape)
    written = Written(graph, "--verify")
    main, codes = written.model.subgraphs[0], written.model.operatorCodes
    floats = [
        op for op in main.operators if any(main.tensors[at].type == schema.TensorType.FLOAT32 for at in op.inputs)
    ]
    assert [NAMES[codes[op.opcodeIndex].builtinCode] for op in floats] in (["QUANTIZE"], ["QUANTIZE"] * 2)
    assert main.tensors[main.operators[-1].inputs[0]].quantization.scale == pytest.approx([18 / 255])
    assert_close(graph, written, IMAGE, tolerance=2.01 * 18 / 255)


class Streaming(tf.Module):
    def __init__(self):
        self.weights, self.total = tf.Variable(normal(32, 32)), tf.Variable(tf.ones([2, 32]))
        self.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([2, 32])])
    def add(self, x):
        before = self.total + 0
        for _ in tf.range(2):
            self.total.assign_add(x @ self.weights)
        if x[0, 0] > 0:
            self.calls.assign_add(1)
        self.total.scatter_nd_update([[0, 1]], [7.0])
        return {"before": before}

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def peek(self, scale):
        return {"seen": self.total @ self.weights * tf.reduce_sum(scale), "calls": self.calls + 0}


def test_signatures_share_their_weights_and_their_variables():
    model = Streaming()
    tf.saved_model.save(model, "model", {"peek": model.peek, "serving_default": model.add})
    written = Written("model", "--input-shape", "scale=3")
    assert [each.signatureKey for each in written.model.signatureDefs] == [b"serving_default", b"peek"]
    names = [tensor.name for subgraph in written.model.subgraphs for tensor in subgraph.tensors]
    assert len(set(names)) == len(names)
    assert written.data.count(model.weights.numpy().T.tobytes()) == 1
    scale = np.float32([1, 2, 3])
    for x in (abs(normal(2, 32)), -abs(normal(2, 32)), abs(normal(2, 32))):
        for got, wanted in (
            (written("peek", scale=scale), model.peek(scale)),
            (written("serving_default", x=x), model.add(x)),
        ):
            assert got.keys() == wanted.keys()
            for key, value in wanted.items():
                np.testing.assert_allclose(got[key], value, rtol=1e-4, atol=1e-2)
    assert list(Written("model", "--signature", "peek").interpreter.get_signature_list()) == ["peek"]
    assert "verify: " in Written("model", "--verify").result.output


def test_a_loop_whose_only_state_is_in_a_variable_runs():
    model, specs = tf.Module(), [tf.TensorSpec([], tf.resource), tf.TensorSpec([])]
    model.power = tf.Variable(1.0)

    def read(handle):
        return tf.reshape(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32), [])

    def double(handle, limit):
        tf.raw_ops.AssignVariableOp(resource=handle, value=read(handle) * 2)
        return handle, limit

    @tf.function(input_signature=specs[1:])
    def next_power(x):
        test = tf.function(lambda handle, limit: read(handle) < limit).get_concrete_function(*specs)
        body = tf.function(double).get_concrete_function(*specs)
        tf.raw_ops.While(input=[model.power.handle, x], cond=test, body=body)  # `tf.while_loop` would add a counter
        return {"y": model.power + 0}

    tf.saved_model.save(model, "model", next_power)
    assert Written("model")(x=np.float32(10))["y"] == next_power(10.0)["y"] == 16


def test_a_signature_that_is_refused_is_named():
    model, spec = tf.Module(), [tf.TensorSpec([2])]
    model.plain, model.odd = tf.function(lambda x: x * 2, spec), tf.function(lambda x: tf.math.digamma(x), spec)
    tf.saved_model.save(model, "model", {"plain": model.plain, "odd": model.odd})
    result = invoke("convert", "model", "out.tflite")
    assert result.exit_code == 1 and "signature 'odd'" in result.output and "--signature" in result.output
    assert not Path("out.tflite").exists()


def test_a_variable_without_a_value_is_refused():
    graph = graph_of(
        lambda x: (
            x + tf.raw_ops.ReadVariableOp(resource=tf.raw_ops.VarHandleOp(dtype="float32", shape=[]), dtype="float32")
        ),
        [2],
    )
    with pytest.raises(gx.Error, match="no first value"):
        gx.save(gx.load(as_graph_def(graph)), "out.tflite")


def test_a_detector_may_find_nothing():
    def detector(x):
        found = tf.boolean_mask(x, tf.reduce_sum(x, [1, 2, 3]) > 0)
        return tf.nn.softmax(layers(found))

    written = Written(graph := graph_of(detector, IMAGE.shape))
    for x in (abs(IMAGE), -abs(IMAGE), IMAGE * np.float32([0, 1])[:, None, None, None] ** 2):
        assert_close(graph, written, x)


def test_a_shape_may_follow_the_values_of_an_input():
    graph = graph_of(lambda x: tf.reshape(x * 2, [tf.cast(x[0], "int32"), -1]) + 1, [12])
    written = Written(graph)
    for rows in (3, 4, 6):
        assert_close(graph, written, np.full(12, rows, "f"))


def test_a_loop_may_swap_its_variables():
    def fibonacci(x):
        return tf.stack(
            tf.while_loop(lambda i, *_: i < x[0], lambda i, a, b, c: (i + 1, b, a + b, a), [0.0, x, x + 1, x])[1:]
        )

    written = Written(graph := graph_of(fibonacci, [None]))
    assert "WHILE" in written.ops
    for x in ([5, 1], [0, 1, 2], [2]):
        assert_close(graph, written, np.float32(x))


def test_an_input_with_a_default_has_to_be_fed_and_the_report_says_so():
    written = Written(graph_of(lambda x: x * tf.compat.v1.placeholder_with_default(2.0, [], "scale"), [1]), "--verify")
    assert "has to be fed" in written.result.output
    assert written(x=np.float32([3]), scale=np.float32(5))["y"] == 15


def test_an_op_without_a_translation_is_refused_or_custom():
    gx.save(gx.load(as_graph_def(graph_of(lambda x: tf.linalg.svd(x, compute_uv=False), [2, 2]))), "in.pb")
    assert "TensorFlow's own converter" in invoke("convert", "in.pb", "out.tflite").stderr
    assert invoke("convert", "in.pb", "out.tflite", "--allow-unsupported").exit_code == 0
    model = schema.ModelT.InitFromPackedBuf(Path("out.tflite").read_bytes(), 0)
    assert [code.customCode for code in model.operatorCodes] == [b"Svd"]
    assert flexbuffers.Loads(bytes(model.subgraphs[0].operators[0].customOptions))["compute_uv"] is False
