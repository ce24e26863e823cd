"""Gelu, LayerNormalization, LSTM and GRU are single ops in an ONNX file where that is proved, and only there."""

import itertools
from collections import Counter

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import building, graph_of, normal, placeholder, session, v1

WIDTH, UNITS = 3, 4
SIZES = [(2, 5), (1, 1), (3, 0), (0, 2), (0, 0)]  # of the batch, and of the sequence


@pytest.fixture
def check(tmp_path):
    """Converts a graph whose outputs are `y`, `y_1`, ..., compares it on each feed, and counts the file's ops."""

    def check(graph, feeds, *, outputs=1, tolerance=1e-5, **options):
        names = ["y", *(f"y_{number}" for number in range(1, outputs))]
        source, written = tmp_path / "model.pb", tmp_path / "model.onnx"
        source.write_bytes(graph.as_graph_def().SerializeToString())
        gx.convert(source, written, outputs=names, **options)
        with session(graph) as original:
            wanted = [original.run([f"{n}:0" for n in names], {f"{k}:0": v for k, v in f.items()}) for f in feeds]
        return compare(written, feeds, wanted, tolerance)

    return check


def compare(path, feeds, wanted, tolerance=1e-5):
    onnx.checker.check_model(path, full_check=True)
    runtime = onnxruntime.InferenceSession(path)
    for feed, expected in zip(feeds, wanted, strict=True):
        for got, each in zip(runtime.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(got, each, rtol=1e-5, atol=tolerance, strict=True)
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def weights():
    """A source of constants, no two alike."""
    random = np.random.default_rng(1)
    return lambda *shape: random.normal(size=shape).astype(np.float32)


# Gelu


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1 + tf.tanh(0.7978845608 * x * (1 + cubic * x * x)))


GELUS = {
    "keras": keras.activations.gelu,
    "keras tanh": lambda x: keras.activations.gelu(x, approximate=True),
    "bert": lambda x: x * (0.5 * (1 + tf.math.erf(x / np.sqrt(2)))),
    "factored tanh after a bias": lambda x: tanh_gelu(x + normal(5)),
}
NOT_GELUS = {
    "another cubic": lambda x: tanh_gelu(x, 0.045),
    "another slope": lambda x: x * 0.5 * (1 + tf.math.erf(x * 0.7)),
    "another factor": lambda x: tf.abs(x) * 0.5 * (1 + tf.math.erf(x / np.sqrt(2))),
}
GELU_FEEDS = [{"x": normal(4, 5) * scale} for scale in (0, 1, 5, 1e20)] + [{"x": normal(0, 5)}]


@pytest.mark.parametrize("name", [*GELUS, *NOT_GELUS])
def test_gelu(check, name):
    graph = graph_of((GELUS | NOT_GELUS)[name], [None, 5])
    assert check(graph, GELU_FEEDS, opset=20)["Gelu"] == (name in GELUS)
    assert "Gelu" not in check(graph, GELU_FEEDS, opset=17)


def test_gelu_stays_whole_while_other_ops_are_legalized(check):
    graph = graph_of(lambda x: tf.nn.gelu(x) + tf.math.erfc(x), [None, 5])
    assert check(graph, GELU_FEEDS[:3], opset=20)["Gelu"] == 1


# Layer normalization


def contrib_norm(x, axes=(2,), shape=(6,), of=lambda x: x):
    new = weights()
    mean, variance = tf.nn.moments(of(x), list(axes), keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, new(*shape), new(*shape), 1e-12)


def keras_norm(x, axis=-1):
    new = weights()
    return keras.ops.layer_normalization(x, new(x.shape[axis]), new(x.shape[axis]), axis=axis, epsilon=1e-3)


def divided_norm(x):
    deviation = x - tf.reduce_mean(x, -1, keepdims=True)
    return deviation / tf.sqrt(tf.reduce_mean(deviation**2, -1, keepdims=True) + 1e-5)


def tf_keras_norm(x, axis=2, scale=1.0):
    """As tf-keras writes it."""
    new, shape = weights(), tf.shape(x)
    rows, width = 1, 1
    for at in range(3):
        rows, width = (rows * shape[at], width) if at < axis else (rows, width * shape[at])
    ones, zeros = tf.fill([rows], scale), tf.fill([rows], 0.0)
    channels = tf.reshape(x, [1, rows, width, 1])
    result = v1.nn.fused_batch_norm(channels, ones, zeros, epsilon=1e-3, data_format="NCHW")[0]
    return tf.reshape(result, shape) * new(*x.shape[axis:]) + new(*x.shape[axis:])


NORMS = {
    "keras": keras_norm,
    "contrib": contrib_norm,
    "contrib over two axes": lambda x: contrib_norm(x, (1, 2)),
    "divided": divided_norm,
    "tf-keras": tf_keras_norm,
    "tf-keras over two axes": lambda x: tf_keras_norm(x, 1),
}
NOT_NORMS = {
    "another axis": lambda x: keras_norm(x, 1),
    "another tensor's moments": lambda x: contrib_norm(x, of=tf.abs),
    "a scale for each row": lambda x: contrib_norm(x, shape=(6, 1)),
    "a scaled batch norm": lambda x: tf_keras_norm(x, scale=2.0),
}


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("name", [*NORMS, *NOT_NORMS])
def test_layer_norm(check, name, batch):
    graph = graph_of((NORMS | NOT_NORMS)[name], [batch, 6, 6])
    ops = check(graph, [{"x": normal(2, 6, 6)}, *([] if batch else [{"x": normal(0, 6, 6)}])])
    assert ops == {"LayerNormalization": 1} if name in NORMS else "LayerNormalization" not in ops


@pytest.mark.parametrize("name", ["keras", "contrib", "tf-keras"])
def test_layer_norm_of_open_sequences_at_a_large_mean(check, name):
    """The inputs themselves are rounded to a thousandth. Subtracting squares would lose every digit."""
    ops = check(graph_of(NORMS[name], [None, None, 6]), [{"x": normal(2, 5, 6) + 1e4}], tolerance=1e-2)
    assert ops == {"LayerNormalization": 1}


# Keras' recurrent layers

RANDOM = {"bias_initializer": "random_normal"}


def keras_layers(x):
    """Three LSTMs and four GRUs, and one of each that ONNX's ops do not compute."""
    layers, start = keras.layers, keras.layers.Dense(UNITS)(x[:, 0])
    return [
        *layers.LSTM(UNITS, return_sequences=True, return_state=True, **RANDOM)(x, initial_state=[start, -start]),
        *layers.GRU(UNITS, return_state=True, go_backwards=True, **RANDOM)(x, initial_state=start),
        layers.GRU(UNITS, return_sequences=True, reset_after=False, **RANDOM)(x),
        layers.Bidirectional(layers.LSTM(UNITS, use_bias=False))(x),
        layers.Bidirectional(layers.GRU(UNITS, return_sequences=True, **RANDOM))(x),
        layers.LSTM(UNITS, activation="relu")(x),
        layers.GRU(UNITS, recurrent_activation="hard_sigmoid")(x),
    ]


def test_keras_layers(tmp_path):
    x = keras.Input((None, WIDTH), name="x")
    model, archive = keras.Model(x, keras_layers(x)), keras.export.ExportArchive()
    archive.track(model)
    serve = archive.add_endpoint("serve", model, [tf.TensorSpec([None, None, WIDTH], name="x")])
    archive.write_out(str(tmp_path / "saved"), verbose=False)
    gx.convert(tmp_path / "saved", tmp_path / "model.onnx")
    feeds = [{"x": normal(*sizes, WIDTH)} for sizes in SIZES if sizes[1]]  # Keras takes no empty sequence
    ops = compare(tmp_path / "model.onnx", feeds, [[y.numpy() for y in serve(feed["x"])] for feed in feeds])
    assert (ops["LSTM"], ops["GRU"], ops["Loop"]) == (3, 4, 2)


# TensorFlow 1's cells, and loops written by hand. A cell takes an input and its states, and gives an output and those.


def lstm(new, x, states, *, squash=tf.tanh, update=lambda c, i, j, f: c * f + i * j, shown=None):
    c, h = states
    gates = tf.nn.bias_add(tf.concat([x, h], 1) @ new(x.shape[1] + UNITS, 4 * UNITS), new(4 * UNITS))
    i, j, f, o = tf.split(gates, 4, 1)
    c = update(c, tf.sigmoid(i), squash(j), tf.sigmoid(f + 1.0))
    h = tf.tanh(c) * tf.sigmoid(o)
    return h if shown is None else [c, h][shown], [c, h]


def gru(new, x, states, *, blend=lambda u, h, n: u * h + (1 - u) * n):
    h, other = states
    gates = tf.sigmoid(tf.concat([x, h], 1) @ new(x.shape[1] + UNITS, 2 * UNITS) + new(2 * UNITS))
    r, u = tf.split(gates, [UNITS, -1], 1)
    h = blend(u, h, tf.tanh(tf.concat([x, r * h], 1) @ new(x.shape[1] + UNITS, UNITS) + new(UNITS)))
    return h, [h, other]


def two_grus(new, x, states):
    lower, _ = gru(new, x, states)
    upper, _ = gru(new, lower, states[::-1])
    return upper, [lower, upper]


def summed_gru(new, x, states):
    h, _ = gru(new, x, states)
    return h, [h, states[1] + h]


def variant(cell, **changes):
    return lambda *arguments: cell(*arguments, **changes)


CELLS = {
    "lstm": (lstm, {"LSTM": 1}),
    "lstm with swapped gates": (variant(lstm, update=lambda c, i, j, f: c * i + f * j), {"LSTM": 1}),
    "gru": (gru, {"GRU": 1}),
    "gru with the other blend": (variant(gru, blend=lambda u, h, n: h + u * (n - h)), {"GRU": 1}),
    "two grus": (two_grus, {"GRU": 2}),
    "another activation": (variant(lstm, squash=tf.nn.softsign), {"Loop": 1}),
    "the candidate as a gate": (variant(lstm, update=lambda c, i, j, f: c * j + i * f), {"Loop": 1}),
    "coupled gates": (variant(lstm, update=lambda c, i, j, f: c * f + (1 - f) * j), {"Loop": 1}),
    "the cell state recorded": (variant(lstm, shown=0), {"Loop": 1}),
    "no blend": (variant(gru, blend=lambda u, h, n: u * h + u * n), {"Loop": 1}),
    "the state also summed": (summed_gru, {"Loop": 1}),
}


def dynamic_rnn(cell, *, is_masked=False, is_functional=False, batch=None, length=None, filler=0.0):
    """The loop of `tf.nn.dynamic_rnn`, which Keras 3 has taken away. It runs for at most `limit` steps."""
    with building(functional=is_functional) as graph:
        x, limit = placeholder("x", shape=[length, batch, WIDTH]), placeholder("limit", tf.int32, [])
        first = [placeholder(name, shape=[batch, UNITS]) for name in ("c", "h")]
        lengths = placeholder("lengths", tf.int32, [batch]) if is_masked else None
        size, blank = tf.shape(x)[0], tf.fill([tf.shape(x)[1], UNITS], filler)
        items = tf.TensorArray(tf.float32, size, element_shape=x.shape[1:]).unstack(x)
        bound = tf.minimum(size, limit)

        def step(time, record, states):
            output, updated = cell(weights(), items.read(time), states)
            if is_masked:
                output = v1.where(time >= lengths, blank, output)
                pairs = zip(states, updated, strict=True)
                updated = [old if old is new else v1.where(time >= lengths, old, new) for old, new in pairs]
            return time + 1, record.write(time, output), updated

        record = tf.TensorArray(tf.float32, size, element_shape=[batch, UNITS])
        time, record, states = tf.while_loop(lambda time, *_: time < bound, step, (0, record, first))
        for result in (time, *states, record.stack() if batch else record.gather(tf.range(time))):
            tf.identity(result, "y")
    return graph


def feed_of(batch, length, limit=9, lengths=None):
    new = weights()
    feed = {"x": new(length, batch, WIDTH), "c": new(batch, UNITS), "h": new(batch, UNITS)}
    return feed | {"limit": np.array(limit, np.int32)} | ({} if lengths is None else {"lengths": np.int32(lengths)})


def loops_in(ops):
    return {op: ops[op] for op in ("LSTM", "GRU", "Loop") if ops[op]}


@pytest.mark.parametrize("name", CELLS)
def test_cells(check, name):
    cell, wanted = CELLS[name]
    feeds = [feed_of(*sizes) for sizes in SIZES if sizes[1]] + [feed_of(2, 5, limit=3)]
    assert loops_in(check(dynamic_rnn(cell), feeds, outputs=4)) == wanted


@pytest.mark.parametrize("is_functional", [False, True])
@pytest.mark.parametrize("name", ["lstm", "two grus"])
def test_a_loop_that_stops_early_or_never_runs(check, name, is_functional):
    cell, wanted = CELLS[name]
    feeds = [feed_of(2, length, limit) for length, limit in itertools.product((0, 1, 5), (-1, 0, 3, 9))]
    assert loops_in(check(dynamic_rnn(cell, batch=2, is_functional=is_functional), feeds, outputs=4)) == wanted


@pytest.mark.parametrize("batch", [3, None])
@pytest.mark.parametrize("name", ["lstm", "gru", "two grus"])
def test_sequence_lengths(check, name, batch):
    cell, wanted = CELLS[name]
    feeds = [feed_of(3, 5, limit, lengths) for limit in (3, 9) for lengths in ([5, 2, 0], [0, 0, 0], [-1, 7, 1])]
    feeds += [feed_of(3, 5, 0, [1, 2, 3]), feed_of(3, 0, 9, [0, 1, 0])] if batch else [feed_of(0, 5, 9, [])]
    assert loops_in(check(dynamic_rnn(cell, is_masked=True, batch=batch), feeds, outputs=4)) == wanted


def test_sequence_lengths_with_fixed_shapes(check):
    graph = dynamic_rnn(lstm, is_masked=True, batch=3, length=5)
    assert loops_in(check(graph, [feed_of(3, 5, 4, [5, 2, 0])], outputs=4)) == {"LSTM": 1}


def test_another_filler_than_zero_stays_a_loop(check):
    graph = dynamic_rnn(lstm, is_masked=True, filler=1.0)
    assert loops_in(check(graph, [feed_of(3, 5, 9, [5, 2, 0])], outputs=4)) == {"Loop": 1}


def test_a_state_with_a_batch_of_one_is_broadcast(check):
    feeds = [feed_of(3, 5, limit) | {"c": normal(1, UNITS)} for limit in (0, 9)]
    assert loops_in(check(dynamic_rnn(lstm), feeds, outputs=3)) == {"LSTM": 1}
