"""cuDNN's ops and the block cells become loops. Keras' own layers, on their path for the CPU, are the judge."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.export.rows import apply
from tests.oracle.export.runtimes import written
from tests.oracle.support import building, normal, placeholder, run

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

UNITS, WIDTH = 4, 3
X, LENGTHS = normal(3, 5, WIDTH).clip(-2, 2), np.int32([5, 2, 1])


def as_cudnn(mode, weights, x, lengths, state=None):
    """The op that Keras writes for a layer when it sees a GPU."""
    kernel, recurrent, bias = weights
    order = [1, 0, 2] if mode == "gru" else [0, 1, 2, 3]
    groups = [kernel.T, recurrent.T, *(bias if mode == "gru" else [0 * bias, bias])]
    parameters = np.concatenate([np.split(group, len(order))[gate].ravel() for group in groups for gate in order])
    zeros = tf.expand_dims(tf.zeros([tf.shape(x)[0], UNITS]) if state is None else state, 1)
    cell = zeros if mode == "lstm" else 0.0
    return apply("CudnnRNNV3", x, zeros, cell, parameters, lengths, rnn_mode=mode, time_major=False)


def keras_case(kind):
    """A graph with cuDNN's op, its feeds, and the layer's results."""
    layer = getattr(tf.keras.layers, kind)(
        UNITS, return_sequences=True, return_state=True, bias_initializer="he_normal"
    )
    mask = np.arange(X.shape[1]) < LENGTHS[:, None]
    outputs, state, *_ = layer(X, mask=tf.constant(mask))
    weights = layer.get_weights()
    with building() as graph:
        results = as_cudnn(
            kind.lower(), weights, placeholder("x", tf.float32, [None, None, WIDTH]), placeholder("n", tf.int32, [None])
        )
        tf.concat(results[:2], 1, "y")
    return graph, {"x": X, "n": LENGTHS}, np.concatenate([outputs * mask[..., None], state[:, None]], 1)


def onnx_ops(folder):
    onnx = pytest.importorskip("onnx")
    [path] = folder.glob("*.onnx")
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_gives_the_results_of_keras_on_the_cpu(kind):
    graph, feeds, wanted = keras_case(kind)
    module = gx.load(graph)
    assert gx.transform(module, "legalize-ops(target=tensorflow-cpu)", outputs="y").passes[0].skipped == {}
    for grappler in (False, True):
        [got] = run(gx.to_graph_def(module), [("y:0", {f"{k}:0": v for k, v in feeds.items()})], grappler=grappler)
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_saved_model_keeps_its_variables(tmp_path):
    layer = tf.keras.layers.LSTM(UNITS, return_sequences=True)
    wanted, model = layer(X), tf.Module()
    model.gain, model.state = tf.Variable(2.0), tf.Variable(tf.zeros([len(X), UNITS]))
    weights = layer.get_weights()

    @tf.function(input_signature=[tf.TensorSpec([None, None, WIDTH])], autograph=False)
    def predict(x):
        return as_cudnn("lstm", weights, x, tf.fill(tf.shape(x)[:1], tf.shape(x)[1]), model.state)[0] * model.gain

    model.predict = predict
    tf.saved_model.save(model, str(tmp_path / "gpu"), predict)
    gx.convert(tmp_path / "gpu", tmp_path / "cpu", runtime="tensorflow-cpu")
    loaded = tf.saved_model.load(str(tmp_path / "cpu"))
    np.testing.assert_allclose(loaded.predict(X), 2 * wanted, atol=1e-5)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_becomes_the_op_of_onnx(kind, tmp_path):
    graph, feeds, wanted = keras_case(kind)
    np.testing.assert_allclose(written("onnx", graph.as_graph_def(), tmp_path)(feeds)["y"], wanted, atol=1e-5)
    assert onnx_ops(tmp_path) & {kind, "Loop"} == {kind}


def test_a_plain_block_lstm_becomes_the_op_of_onnx(tmp_path):
    with building() as graph:
        state, weights = (
            normal(5, UNITS) / 3,
            [normal(WIDTH + UNITS, 4 * UNITS) / 3, *normal(3, UNITS), normal(4 * UNITS)],
        )
        x = placeholder("x", tf.float32, [None, 5, WIDTH])
        tf.identity(apply("BlockLSTM", np.int64(2), x, state, state, *weights, cell_clip=-1)[6], "y")
    [wanted] = run(graph, [("y:0", {"x:0": X})])
    np.testing.assert_allclose(written("onnx", graph.as_graph_def(), tmp_path)({"x": X})["y"], wanted, atol=1e-5)
    assert onnx_ops(tmp_path) & {"LSTM", "Loop"} == {"LSTM"}


@pytest.mark.parametrize(
    ("attrs", "count", "reason"),
    [
        ({"dropout": 0.5}, 80, "training mode"),
        ({"input_mode": "skip_input"}, 80, "no input weights"),
        ({}, 79, "it has 79 parameters, and its sizes call for 80"),
    ],
)
def test_what_cannot_be_right_is_left(attrs, count, reason):
    with building() as graph:
        x, state = placeholder("x", tf.float32, [None, 1, UNITS]), normal(2, 1, UNITS)
        tf.identity(apply("CudnnRNN", x, state, state, normal(count), rnn_mode="rnn_tanh", **attrs)[0], "y")
    module = gx.load(graph)
    [(why, names)] = gx.transform(module, "legalize-ops(target=tensorflow-cpu)", outputs="y").passes[0].skipped.items()
    assert reason in why and list(names) == ["CudnnRNN"] and not module.functions
