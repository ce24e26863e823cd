"""Seeded small models of four kinds, with the guards, paddings and thresholds that real ones have."""

from functools import partial

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
Rng = np.random.Generator

_ACTIVATIONS = [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.elu, tf.tanh, tf.sigmoid, tf.nn.softplus]


def generate(seed: int, index: int):
    """Return a GraphDef. Its inputs have open dimensions, and its outputs are its unconsumed nodes."""
    rng = np.random.default_rng([seed, index])
    with tf.Graph().as_default() as graph:
        outputs = [_images, _features, _tokens, _series][index % 4](rng)
        names = [tf.identity(output, name=f"output_{number}").op.name for number, output in enumerate(outputs)]
    whole = graph.as_graph_def()
    pruned = v1.graph_util.extract_sub_graph(whole, names)
    pruned.library.CopyFrom(whole.library)
    return pruned


def _pick(rng: Rng, choices):
    return choices[rng.integers(len(choices))]


def _weights(rng: Rng, *shape: int) -> np.ndarray:
    return rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape).astype("f")


def _dense(rng: Rng, x, units: int):
    return tf.nn.bias_add(tf.matmul(x, _weights(rng, x.shape[-1], units)), _weights(rng, units) / 2)


def _images(rng: Rng) -> list:
    x = v1.placeholder(tf.float32, [None, None, None, 3], "image")
    x = _pick(rng, [lambda: x, lambda: x / 127.5 - 1, lambda: (tf.clip_by_value(x, 0, 255) - [124, 116, 104]) / 58])()
    for _ in range(rng.integers(2, 4)):
        padding, stride = _pick(rng, ["SAME", "SAME", "CONSTANT", "REFLECT"]), int(rng.integers(1, 3))
        if padding != "SAME":
            x, padding = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], padding), "VALID"
        x = tf.nn.conv2d(x, _weights(rng, 3, 3, x.shape[-1], 4), stride, padding)
        scale, offset, mean, variance = rng.uniform(0.2, 1.2, (4, 4)).astype("f")
        x = v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
        x = _pick(rng, _ACTIVATIONS)(x)
        pools = [partial(pool, ksize=2, strides=2, padding="SAME") for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]
        x = _pick(rng, [*pools, tf.identity, lambda x: v1.image.resize_bilinear(x, tf.shape(x)[1:3] * 2)])(x)
    if rng.random() < 0.4:
        return [x]
    pooled = _pick(rng, [tf.reduce_mean, tf.reduce_max])(x, [1, 2], keepdims=True)
    return [tf.nn.softmax(_dense(rng, tf.squeeze(pooled, [1, 2]), 5))]


def _features(rng: Rng) -> list:
    x = v1.placeholder(tf.float32, [None, 4], "features")
    bound = float(_pick(rng, [0.5, 3, 10, 50, 1000]))
    steps = [
        lambda: tf.clip_by_value(x, -bound, bound) / bound,
        lambda: tf.math.log(tf.abs(x) + 1e-3),
        lambda: tf.sqrt(tf.maximum(x, 0)),
        lambda: tf.math.divide_no_nan(x, tf.reduce_sum(tf.abs(x), 1, keepdims=True)),
        lambda: tf.math.l2_normalize(x, 1, 1e-6),
        lambda: tf.where(x > bound, 1.0, tf.tanh(x)),
        lambda: tf.where(tf.equal(x, -1), 0.0, tf.atan(x)),
        lambda: tf.cast(tf.raw_ops.Bucketize(input=x, boundaries=[-bound, 0, 1.5, 2 * bound + 1]), tf.float32),
        lambda: tf.sin(tf.round(x)),
        lambda: tf.math.floormod(x, 3),
        lambda: tf.exp(tf.minimum(x, 2)),
        lambda: tf.math.log1p(tf.nn.relu(x - v1.placeholder_with_default(bound, [], "threshold"))),
    ]
    joined = tf.concat([steps[index]() for index in rng.choice(len(steps), 4, replace=False)], 1)
    scores = _dense(rng, _pick(rng, _ACTIVATIONS)(_dense(rng, joined, 8)), 4)
    return [scores, _pick(rng, [lambda: tf.argmax(scores, 1), lambda: tf.math.top_k(scores, 2)[0]])()]


def _tokens(rng: Rng) -> list:
    ids, size = v1.placeholder(tf.int32, [None, None], "ids"), int(_pick(rng, [12, 50, 300]))
    mask = tf.cast(_pick(rng, [tf.not_equal, tf.greater])(ids, 0), tf.float32)
    table = rng.normal(0, 1, (size, 6)).astype("f")
    x = _pick(
        rng,
        [
            lambda: tf.gather(table, ids),
            lambda: tf.gather(table, tf.clip_by_value(ids, 0, size - 1)),
            lambda: tf.matmul(tf.one_hot(ids, size), table),
        ],
    )()
    if rng.random() < 0.7:
        logits = tf.matmul(tf.matmul(x, _weights(rng, 6, 6)), x, transpose_b=True) / 6**0.5
        x += tf.matmul(tf.nn.softmax(logits + (1 - mask[:, None]) * -1e9), x)
    mean, variance = tf.nn.moments(x, [2], keepdims=True)
    x = (x - mean) * tf.math.rsqrt(variance + 1e-3)
    total, count = tf.reduce_sum(x * mask[..., None], 1), tf.reduce_sum(mask, 1, keepdims=True)
    pooled = _pick(rng, [lambda: total / tf.maximum(count, 1), lambda: tf.math.divide_no_nan(total, count)])()
    return [_dense(rng, pooled, 3)]


def _series(rng: Rng) -> list:
    x, lengths = v1.placeholder(tf.float32, [None, None, 3], "series"), v1.placeholder(tf.int32, [None], "lengths")
    mask = tf.sequence_mask(lengths, tf.shape(x)[1])[..., None]
    x = _pick(rng, [tf.identity, partial(tf.cumsum, axis=1), lambda x: x - tf.roll(x, 1, 1)])(tf.where(mask, x, 0.0))
    inner, outer = _weights(rng, 4, 4), _weights(rng, 3, 4)

    def step(time, state):
        return time + 1, tf.clip_by_value(tf.nn.elu(state @ inner + x[:, time] @ outer), -0.9, 5)

    first = tf.zeros([tf.shape(x)[0], 4])
    state = tf.while_loop(lambda time, _: time < tf.shape(x)[1], step, [0, first])[1]
    limit = float(_pick(rng, [1, 20, 300]))
    return [tf.cond(tf.reduce_max(tf.abs(x)) > limit, lambda: state * 0.5, lambda: state + 1)]
