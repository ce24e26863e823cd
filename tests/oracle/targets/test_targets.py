"""Small networks on their whole way: into a target, through the command that is printed, and run by the runtime."""

import shlex
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.lite.python import tflite_convert
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import graphxform as gx
from tests.oracle.support import building, placeholder, run, v1
from tests.support import invoke

layers = tf.keras.layers
X = np.random.default_rng(0).normal(size=(1, 6, 6, 4)).astype(np.float32)


def frozen(*parts):
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential([tf.keras.Input(X.shape[1:]), *parts])
    traced = tf.function(lambda x: tf.identity(model(x), "y")).get_concrete_function(tf.TensorSpec(X.shape, name="x"))
    return convert_variables_to_constants_v2(traced, lower_control_flow=False).graph


def convolutional():
    """Calls for XLA, an Erfc, and a resizing that no converter has."""
    first = layers.Conv2D(4, 1, data_format="channels_first")  # which only XLA runs on a CPU
    return frozen(
        first, layers.Conv2D(4, 3, groups=2, activation="gelu"), layers.Resizing(3, 2, "lanczos3", antialias=True)
    )


def recurrent():
    """Two loops that start from equal constants and lists, and are marked for lowering."""
    graph = frozen(layers.Reshape((6, 24)), layers.Bidirectional(layers.LSTM(3, return_sequences=True))).as_graph_def()
    for node in graph.node:
        if node.op in ("While", "StatelessWhile"):
            node.attr["_lower_using_switch_merge"].b = True
    return graph


def with_tensor_arrays():
    with building() as graph:
        x = placeholder("x", shape=X.shape)
        tf.math.log1p(tf.abs(v1.scan(lambda total, row: tf.tanh(total + row), x[0])), "y")
    return graph


def reversed_scan():
    """Its list is written backwards."""
    with building(functional=True) as graph:
        x = placeholder("x", shape=X.shape)
        tf.identity(v1.scan(lambda total, row: tf.tanh(total + row), x[0], x[0, 0], reverse=True), "y")
    return graph


def in_onnx(words, monkeypatch):
    import onnxruntime

    assert invoke(*words[1:]).exit_code == 0
    return onnxruntime.InferenceSession("out.onnx").run(None, {"x": X})[0]


def in_tflite(words, monkeypatch):
    monkeypatch.setattr(sys, "argv", words)
    tflite_convert.run_main(None)
    interpreter = tf.lite.Interpreter("out.tflite")
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("build", [convolutional, recurrent, with_tensor_arrays, reversed_scan])
@pytest.mark.parametrize(("target", "runtime"), [("onnx", in_onnx), ("tflite", in_tflite)])
def test_a_network_is_right_in_the_runtime(build, target, runtime, scratch_folder, monkeypatch):
    graph, steps = build(), [("y:0", {"x:0": X})]
    gx.save(gx.load(graph), "in.pb")
    if build in (convolutional, with_tensor_arrays):
        assert not gx.check("in.pb", runtime=target, outputs="y")
    [outcome] = gx.convert("in.pb", "out.pb", runtime=target, outputs="y")
    assert outcome.error is None and gx.check("out.pb", runtime=target)
    [expected] = run(graph, steps)
    result = v1.GraphDef.FromString((scratch_folder / "out.pb").read_bytes())
    for grappler in (False, True):
        np.testing.assert_allclose(run(result, steps, grappler=grappler)[0], expected, atol=1e-5)
    np.testing.assert_allclose(runtime(shlex.split(outcome.next_command), monkeypatch), expected, atol=1e-5)


def with_a_table(keys, values):
    with building() as graph:
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -1)
        picked = tf.gather(keys, tf.cast(tf.reshape(placeholder("x", shape=X.shape), [-1]) > 0, tf.int32))
        tf.identity(table.lookup(picked), "y")
    return graph, table.initializer.name


def test_a_table_is_filled_in_tflite(scratch_folder, monkeypatch):
    graph, initializer = with_a_table(["a", "b"], np.int64([5, 6]))
    gx.save(gx.load(graph), "in.pb")
    assert not gx.check("in.pb", runtime="tflite", outputs="y")
    [outcome] = gx.convert("in.pb", "out.pb", runtime="tflite", outputs="y")
    expected, result = 5 + (X.ravel() > 0), v1.GraphDef.FromString((scratch_folder / "out.pb").read_bytes())
    for grappler in (False, True):
        got = run(result, [(initializer, {}), *[("y:0", {"x:0": X})] * 2], grappler=grappler)
        np.testing.assert_array_equal(got[1:], [expected] * 2)
    np.testing.assert_array_equal(in_tflite(shlex.split(outcome.next_command), monkeypatch), expected)


def test_a_table_of_other_dtypes_is_refused():
    assert gx.check(with_a_table(np.int64([1, 2]), np.int64([5, 6]))[0], runtime="tflite").models[0].target.left
    assert gx.check(with_a_table(["a", "b"], np.int64([5, 6]))[0], runtime="openvino").models[0].target.left
