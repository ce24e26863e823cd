"""Rows for cuDNN's recurrent ops. The CPU has no kernels for them, so their equations are the reference."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import F32, Match, Row, apply, grid, ids
from tests.oracle.support import normal

UNITS, WIDTH, STEPS = 3, 2, 4
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def canonical(rnn_mode, layers, directions, num_proj=0):
    """For each direction of each layer: its gates' matrices for the input and the state, a projection, and biases."""
    rng, gates, hidden = np.random.default_rng(1), GATES[rnn_mode], num_proj or UNITS

    def draw(*shape):
        return rng.uniform(-0.4, 0.4, shape).astype("f")

    widths = [WIDTH] * directions + [directions * hidden] * (directions * (layers - 1))
    return [
        (
            draw(gates, UNITS, width),
            draw(gates, UNITS, hidden),
            draw(bool(num_proj) + 0, hidden, UNITS),
            draw(2 * gates, UNITS),
        )
        for width in widths
    ]


def listed(cells):
    return [m for cell in cells for group in cell[:3] for m in group], [bias for cell in cells for bias in cell[3]]


def first_states(x, count, num_proj):
    rows = tf.tanh(tf.reduce_sum(x, [0, 2]))[:, None]
    return rows * normal(count, 1, num_proj or UNITS) / 3, (1 - rows) * normal(count, 1, UNITS) / 3


def network(x, lengths=None, *, op, rnn_mode, layers=1, directions=1, time_major=True, **attrs):
    x, cells = tf.tanh(x), canonical(rnn_mode, layers, directions, **attrs)
    states = first_states(x, len(cells), attrs.get("num_proj"))
    attrs |= {"rnn_mode": rnn_mode, "direction": "bidirectional" if directions == 2 else "unidirectional"}
    join = "CudnnRNNCanonicalToParams" + ("V2" if "num_proj" in attrs else "")
    parameters = apply(join, layers, UNITS, WIDTH, *listed(cells), **attrs)
    if not time_major:
        x, *states = (tf.transpose(each, [1, 0, 2]) for each in (x, *states))
        attrs["time_major"] = False
    y, hidden, cell, *_ = apply(op, x, *states, parameters, *([] if lengths is None else [lengths]), **attrs)
    results = [y, hidden, cell] if rnn_mode == "lstm" else [y, hidden]
    return results if time_major else [tf.transpose(each, [1, 0, 2]) for each in results]


def step(mode, x, hidden, cell, weights):
    """The equations of cuDNN's manual."""
    of_input, of_state, projection, biases = weights
    w = [x @ matrix.T + bias for matrix, bias in zip(of_input, biases, strict=False)]
    r = [hidden @ matrix.T + bias for matrix, bias in zip(of_state, biases[len(w) :], strict=True)]
    if mode == "gru":
        update = tf.sigmoid(w[1] + r[1])
        return (1 - update) * tf.tanh(w[2] + tf.sigmoid(w[0] + r[0]) * r[2]) + update * hidden, cell
    if mode != "lstm":
        return (tf.tanh if mode == "rnn_tanh" else tf.nn.relu)(w[0] + r[0]), cell
    cell = tf.sigmoid(w[1] + r[1]) * cell + tf.sigmoid(w[0] + r[0]) * tf.tanh(w[2] + r[2])
    hidden = tf.sigmoid(w[3] + r[3]) * tf.tanh(cell)
    return hidden @ projection[0].T if len(projection) else hidden, cell


def reference(x, lengths=None, *, op, rnn_mode, layers=1, directions=1, time_major=True, num_proj=0):
    x, cells, last = tf.tanh(x), canonical(rnn_mode, layers, directions, num_proj), []
    hiddens, memories = first_states(x, len(cells), num_proj)
    lengths = tf.fill(tf.shape(x)[1:2], tf.shape(x)[0]) if lengths is None else lengths
    is_inside = tf.range(tf.shape(x)[0])[:, None, None] < lengths[:, None]

    def run(number, x):
        def masked(old, given):
            new = step(rnn_mode, given[0], *old, cells[number])
            return tuple(tf.where(given[1], *pair) for pair in zip(new, old, strict=True))

        is_backward = number % directions == 1
        states = tf.scan(masked, (x, is_inside), (hiddens[number], memories[number]), reverse=is_backward)
        last.append([each[0 if is_backward else -1] for each in states])
        return tf.where(is_inside, states[0], 0.0)

    for layer in range(layers):
        x = tf.concat([run(layer * directions + way, x) for way in range(directions)], 2)
    return [x, *map(tf.stack, zip(*last, strict=True))][: 3 if rnn_mode == "lstm" else 2]


def parts(x, *, num_proj):
    weights, biases = listed(canonical("lstm", 2, 2, num_proj))
    sizes, attrs = (2, UNITS, WIDTH), {"direction": "bidirectional"}
    whole = np.concatenate([each.ravel() for each in weights + biases]) * x
    count = apply("CudnnRNNParamsSize", *sizes, T=F32, S=tf.int32, num_proj=num_proj, **attrs)
    if not num_proj:
        return count, apply("CudnnRNNParamsToCanonical", *sizes, whole, len(weights), **attrs)
    return count, apply(
        "CudnnRNNParamsToCanonicalV2", *sizes, whole, len(weights), len(biases), num_proj=num_proj, **attrs
    )


def known_parts(x, *, num_proj):
    weights, biases = listed(canonical("lstm", 2, 2, num_proj))
    return tf.constant([sum(each.size for each in weights + biases)]), [each * x for each in weights + biases]


_OPTIONS = {"build": network, "reference": reference, "dtypes": [F32], "match": Match.SUMMED, "slack": 4, "floor": 1}
ROWS = [
    Row("CudnnRNN", "ca2", each=grid(op=["CudnnRNN"], rnn_mode=GATES), never_empty="c", **_OPTIONS),
    Row("CudnnRNNV2", "Ca2", op="CudnnRNNV2", rnn_mode="gru", layers=2, directions=2, **_OPTIONS),
    Row(
        "CudnnRNNV3",
        "Ca2",
        ids("a", STEPS + 1),
        op="CudnnRNNV3",
        each=[
            {"rnn_mode": "lstm", "directions": 2},
            {"rnn_mode": "gru", "time_major": False},
            {"rnn_mode": "lstm", "layers": 2, "num_proj": 2},
        ],
        **_OPTIONS,
    ),
    Row(
        "CudnnRNNParams", "1", build=parts, reference=known_parts, each=grid(num_proj=[0, 2]), dtypes=[F32], finite=True
    ),
]
