"""Statements without control flow or state."""

import numpy as np
import tensorflow as tf

from benchmarks.programs.scope import WIDTH, Scope, v1


def elementwise(scope: Scope) -> tf.Tensor:
    a, b = scope.value(), scope.value()
    return scope.one_of(
        lambda: scope.random.choice([tf.negative, tf.abs, tf.nn.relu, tf.sigmoid, tf.nn.softmax])(a),
        lambda: scope.random.choice([tf.multiply, tf.maximum, tf.minimum])(a, b),
        lambda: scope.squash(scope.random.choice([tf.add, tf.subtract])(a, b)),
        lambda: tf.where(scope.predicate(), a, b),
        lambda: tf.add_n([a, b, scope.value()]) / 3,
    )


def forwarded(scope: Scope) -> tf.Tensor:
    value = scope.value()
    return scope.one_of(
        lambda: tf.identity(value),
        lambda: tf.stop_gradient(value),
        lambda: tf.raw_ops.Snapshot(input=value),
        lambda: tf.identity_n([scope.value(), value])[1],
        lambda: tf.debugging.check_numerics(value, "not finite"),
    )


def duplicated(scope: Scope) -> tf.Tensor:
    """The same statement twice."""
    statement = scope.random.choice([elementwise, chain, layer, reshaped])
    state = scope.random.getstate()
    first = statement(scope)
    scope.random.setstate(state)
    return scope.squash(first + statement(scope))


def reshaped(scope: Scope) -> tf.Tensor:
    """Arithmetic on shapes, and ops that take one."""
    a, b = scope.value(), scope.value()
    shape = tf.shape(b) if scope.chance(0.7) else tf.shape_n([a, b])[1]
    return scope.one_of(
        lambda: tf.reshape(tf.reshape(a, [-1]), shape),
        lambda: tf.reshape(tf.transpose(tf.reshape(a, [shape[0], 2, -1]), [0, 2, 1]), [-1, shape[1]]),
        lambda: tf.reshape(tf.transpose(a), [tf.reduce_prod(shape) // WIDTH, WIDTH]),
        lambda: tf.concat([a, b], 0)[1 : shape[0] + 1],
        lambda: tf.concat(tf.split(a, 2, 1)[::-1], 1),
        lambda: tf.tile(tf.reduce_mean(a, 0, keepdims=True), [shape[0], 1]),
        lambda: tf.gather(a, tf.range(shape[0] - 1, -1, -1)),
        lambda: tf.fill(shape, scope.constant([])),
        lambda: tf.broadcast_to(scope.constant([WIDTH]), shape),
        lambda: a / tf.cast(shape[scope.random.randrange(2)] + scope.integer(), tf.float32),
    )


def chain(scope: Scope) -> tf.Tensor:
    return scope.squash(_by_constants(scope, scope.value()))


def _by_constants(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """A run of arithmetic with moderate constants, for channels that come last."""
    for _ in range(scope.random.randint(1, 3)):
        x = _by_constant(scope, x)
    return x


def _by_constant(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    shape = scope.random.choice([[], [WIDTH], [1, WIDTH]])
    return scope.one_of(
        lambda: x * scope.constant(shape, -1.5, 1.5, x.dtype),
        lambda: x / scope.constant(shape, 0.7, 2, x.dtype),
        lambda: x + scope.constant(shape, dtype=x.dtype),
        lambda: x - scope.constant(shape, dtype=x.dtype),
        lambda: scope.constant(shape, dtype=x.dtype) - x,
        lambda: tf.nn.bias_add(x, scope.constant([WIDTH], dtype=x.dtype)),
    )


def layer(scope: Scope) -> tf.Tensor:
    return scope.squash(_layer(scope, scope.value()))


def _layer(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """A matrix product or a convolution, with a batch norm or other arithmetic after it."""

    def weights(*shape: int) -> tf.Tensor:
        return scope.constant(shape, -0.5, 0.5, x.dtype)

    if scope.chance(0.5):
        return _by_constants(scope, tf.matmul(x, weights(WIDTH, WIDTH), transpose_b=scope.chance(0.3)))
    image = tf.reshape(x, [1, -1, 1, WIDTH])
    image = scope.one_of(
        lambda: tf.nn.conv2d(image, weights(2, 1, WIDTH, WIDTH), 1, "SAME"),
        lambda: tf.nn.depthwise_conv2d(image, weights(2, 1, WIDTH, 1), [1, 1, 1, 1], "SAME"),
        lambda: image,
    )
    if scope.chance(0.7):
        scale, offset, mean = (scope.constant([WIDTH]) for _ in range(3))
        variance = scope.constant([WIDTH], 0.5, 2)
        image = v1.nn.fused_batch_norm(image, scale, offset, mean, variance, is_training=False)[0]
    return tf.reshape(_by_constants(scope, image) if scope.chance(0.5) else image, [-1, WIDTH])


def extreme(scope: Scope) -> tf.Tensor:
    """Arithmetic that is stable as it is written, but not if its constants are combined."""
    x, mask = scope.value(), scope.draft.inputs["mask"]
    return scope.one_of(
        lambda: tf.nn.softmax((1.0 - mask) * -1e9 + scope.constant([WIDTH]) + x),
        lambda: tf.math.log(1.0 - mask + 1e-8) / 20 * x,
        lambda: scope.squash(x + 1e9 - 1e9 + scope.constant([WIDTH])),  # `x` is absorbed whole, however it was rounded
        lambda: scope.squash((x * 1e-8 + 1e-8) * 1e8),
        lambda: scope.squash(_out_of_range(scope, x, scope.random.choice([1e9, 1e25]))),
    )


def _out_of_range(scope: Scope, x: tf.Tensor, large: float) -> tf.Tensor:
    """Scale by two factors whose product may overflow or underflow, although no tensor does."""
    factor = scope.random.choice([large, 1 / large])
    x = tf.abs(x / factor)
    if scope.chance(0.5):
        x = x * factor
    else:
        x = tf.matmul(x, (scope.array([WIDTH, WIDTH], -0.5, 0.5) * factor).astype(x.dtype.as_numpy_dtype))
    return tf.abs(x * factor) / factor


def in_half_precision(scope: Scope) -> tf.Tensor:
    """A float16 tensor. It is no value: what followed it would need its wide tolerance."""
    x = tf.cast(scope.value(), tf.float16)
    if scope.draft.is_extreme:
        return _out_of_range(scope, x, 2000)
    return scope.random.choice([_by_constants, _layer])(scope, x)


def accumulated(scope: Scope) -> tf.Tensor:
    """Both forms that `accumulate_n` has had. Their temporary variable needs a static shape, and a single use."""
    if scope.depth:
        return elementwise(scope)
    terms = [tf.ensure_shape(tf.reduce_mean(scope.value(), 0), [WIDTH]), scope.constant([WIDTH])]
    terms.append(scope.constant([WIDTH]))
    scope.random.shuffle(terms)
    if scope.chance(0.5):
        total = tf.raw_ops.AccumulateNV2(inputs=terms, shape=[WIDTH])
    else:
        variable = tf.raw_ops.TemporaryVariable(shape=[WIDTH], dtype=tf.float32)
        zeroed = v1.assign(variable, np.zeros(WIDTH, np.float32))
        with tf.control_dependencies([v1.assign_add(zeroed, term, use_locking=True) for term in terms]):
            total = tf.raw_ops.DestroyTemporaryVariable(ref=zeroed, var_name=variable.op.name)
    return scope.squash(scope.value() + total)
