"""Regenerate the graphs in this folder: pip install '.[oracle]' && python testdata/generate.py"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.ops import gen_functional_ops

v1 = tf.compat.v1
FOLDER = Path(__file__).resolve().parent


def classifier():
    """A small frozen network with eight-bit weights, and a loss that also needs labels."""
    random = np.random.default_rng(0)

    def weights(name, *shape):
        levels = tf.constant(random.integers(0, 256, shape).astype(np.uint8), tf.quint8, name=f"{name}/levels")
        return tf.quantization.dequantize(levels, -0.5, 0.5, mode="MIN_FIRST", name=f"{name}/weights")

    with tf.Graph().as_default() as graph:
        image = v1.placeholder(tf.float32, [None, 8, 8, 3], "image")
        labels = v1.placeholder(tf.float32, [None, 10], "labels")
        conv = tf.nn.conv2d(image, weights("conv1", 3, 3, 3, 4), 1, "SAME", name="conv1/Conv2D")
        biased = tf.nn.bias_add(conv, tf.constant([0.1] * 4, name="conv1/bias"), name="conv1/BiasAdd")
        pooled = tf.reduce_mean(tf.nn.relu(biased, name="conv1/Relu"), [1, 2], name="pool")
        logits = tf.matmul(pooled, weights("dense", 4, 10), name="logits")
        tf.nn.softmax(logits, name="probabilities")
        tf.reduce_sum(tf.math.squared_difference(logits, labels, name="error"), [0, 1], name="loss")
    return graph.as_graph_def(add_shapes=True)


def functional():
    """TensorFlow 2 control flow: a call, If, Case, While and For, and a function that takes a variable."""
    vector, scalar = tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)

    @tf.function
    def scale(x, variable):
        return x * variable

    @tf.function
    def add_index(i, x):
        return x + tf.cast(i, tf.float32)

    variable = tf.Variable([2.0])

    @tf.function
    def model(x, n):
        x = scale(x, variable)
        x = tf.cond(n > 0, lambda: x + 1, lambda: x - 1)
        x = tf.switch_case(n, [lambda: tf.tanh(x), lambda: tf.sin(x)])
        _, x = tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * 2), (0, x))
        return gen_functional_ops._for(0, n, 1, [x], add_index.get_concrete_function(scalar, vector))[0]

    return model.get_concrete_function(vector, scalar).graph.as_graph_def(add_shapes=True)


def dataflow():
    """TensorFlow 1 control flow: a conditional inside a loop."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None], "x")

        def body(y):
            return tf.cond(tf.reduce_sum(y) < 10, lambda: y * 2, lambda: y + 1)

        tf.identity(tf.while_loop(lambda y: tf.reduce_sum(y) < 30, body, [x]), name="y")
    v1.enable_control_flow_v2()
    return graph.as_graph_def()


def streaming():
    """A model that smooths its input from call to call, with its variable as freezing leaves one."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        level = v1.Variable([0.5, 0.5], name="level", use_resource=True)
        smooth = 0.75 * level + 0.25 * x
        with tf.control_dependencies([level.assign(smooth, read_value=False)]):
            tf.identity(smooth, name="y")
        tf.group(level.initializer, name="initialize_state")
    return v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y", "initialize_state"])


def saved_model(target):
    """A TensorFlow 2 SavedModel with a variable and an asset."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("labels.txt").write_text("cat\ndog\n")
        model = tf.Module()
        model.weights = tf.Variable([2.0, -1.0], name="weights")
        model.labels = tf.saved_model.Asset("labels.txt")
        model.labels._path = tf.constant("labels.txt")  # or the absolute path of the scratch folder is saved

        @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")])
        def classify(x):
            return {"scores": tf.nn.softmax(x * model.weights), "labels": tf.io.read_file(model.labels)}

        shutil.rmtree(target, ignore_errors=True)
        tf.saved_model.save(model, target, classify)


if __name__ == "__main__":
    (FOLDER / "classifier.pb").write_bytes(classifier().SerializeToString(deterministic=True))
    (FOLDER / "functional.pb").write_bytes(functional().SerializeToString(deterministic=True))
    (FOLDER / "dataflow.pbtxt").write_text(text_format.MessageToString(dataflow()))
    (FOLDER / "streaming.pbtxt").write_text(text_format.MessageToString(streaming()))
    saved_model(FOLDER / "saved_model")
