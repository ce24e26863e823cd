"""Statements that are right only if edge values keep their last bit, or if Grappler leaves a pair of ops apart."""

import numpy as np
import tensorflow as tf

from benchmarks.programs.detours import detour
from benchmarks.programs.scope import LEVELS, TABLE_ROWS, WIDTH, Scope


def _apart(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """The same tensor, behind ops that a pass removes."""
    return scope.one_of(lambda: tf.debugging.check_numerics(x, "not finite"), lambda: detour(x, scope.random))


def rescaled(scope: Scope) -> tf.Tensor:
    """Whole numbers brought into another range, whose ends and steps the next op magnifies."""
    x, low, span = scope.draft.inputs["level"], LEVELS[0], LEVELS[-1] - LEVELS[0]
    if scope.chance(0.5):
        x = tf.matmul(x, np.eye(WIDTH, dtype=np.float32)[::-1])
    unit = (x - low) / span
    return scope.one_of(
        lambda: tf.pow(unit * 100, 0.45) / 8,
        lambda: tf.sqrt(1 - unit),
        lambda: tf.floor(unit * scope.random.choice([3, 10, 79])) / 79,
        lambda: tf.cast(unit * 255 >= 255, tf.float32),
    )


def decided(scope: Scope) -> tf.Tensor:
    """An integer that the last bit of a constant float decides."""
    sizes = tf.constant([2.0 ** scope.random.randint(1, 30) for _ in range(WIDTH)])
    return scope.value() * scope.random.choice([tf.math.ceil, tf.floor])(tf.math.log(sizes) / tf.math.log(2.0)) / 31


def kept_apart(scope: Scope) -> tf.Tensor:
    """A layer and its bias, which Grappler would fuse wrongly."""
    x, bias = scope.value(), scope.constant([WIDTH])
    if scope.chance(0.3):
        return tf.nn.bias_add(_apart(scope, tf.matmul(x[:, :0], tf.zeros([0, WIDTH]))), bias)
    image = tf.nn.conv2d(tf.reshape(x, [1, -1, 1, WIDTH]), scope.constant([1, 1, 2, WIDTH]), 1, "SAME")
    image = scope.one_of(
        lambda: tf.nn.bias_add(tf.debugging.check_numerics(image, "not finite"), bias),
        lambda: image * scope.constant([WIDTH]) + bias,
    )
    return scope.squash(tf.reshape(image, [-1, WIDTH]))


def guarded(scope: Scope) -> tf.Tensor:
    """An epsilon that Grappler would absorb."""
    return tf.math.log(_apart(scope, 1.0 - scope.draft.inputs["mask"]) + 1e-10) / 24


def looked_up(scope: Scope) -> tf.Tensor:
    """Rows of a table, up to both of its ends."""
    return tf.gather(scope.constant([TABLE_ROWS, WIDTH]), scope.draft.inputs["ids"])


def large(scope: Scope) -> tf.Tensor:
    """A layer and a norm on large inputs."""
    x = tf.matmul(scope.draft.inputs["large"], scope.constant([WIDTH, WIDTH], -0.25, 0.25))
    return tf.nn.softsign(tf.nn.relu(x * scope.constant([WIDTH]) + scope.constant([WIDTH])) / 1e4)
