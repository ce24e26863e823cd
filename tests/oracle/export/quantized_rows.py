"""Rows for products of eight-bit integers."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import I32, In, Row, apply, grid

BYTES = (tf.int8, tf.uint8)


def widened(op, x, y, **attrs):
    x, y = tf.cast(x, I32), tf.cast(y, I32)
    return apply(op, [x, y], **attrs) if op == "Einsum" else apply(op, x, y, **attrs)


def convolved(x, y):
    return widened("Conv2D", x, y, strides=[1, 2, 1, 1], padding="SAME")


def in_int32(x, y, **attrs):
    return apply("BatchMatMulV3", x, y, Tout=I32, **attrs)


def near_the_ends(x):
    return np.where(x > 0, 127, -128)


ROWS = [
    Row("product of int8", "acc", "cc", build=in_int32, each=grid(adj_x=[False, True], adj_y=[True]), dtypes=[tf.int8]),
    Row("product of bytes", "ab", In("bc", tf.int8), build=lambda x, y: widened("MatMul", x, y), dtypes=BYTES),
    Row(
        "einsum of bytes",
        "abc",
        "cda",
        build=lambda *xy: widened("Einsum", *xy, equation="abc,cde->edab"),
        dtypes=BYTES,
    ),
    Row("convolution of bytes", "aHW3", In("3234", tf.int8, then=near_the_ends), build=convolved, dtypes=BYTES),
]
