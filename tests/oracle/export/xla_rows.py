"""Rows for the ops of XLA."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tests.oracle.export.rows import FEW, Row, fed


def compiled(build):
    """Only XLA has kernels for these ops."""
    return lambda *inputs, **attrs: tf.function(lambda *given: build(*given, **attrs), jit_compile=True)(*inputs)


def xla_row(name, *inputs, build, **options):
    return Row(name, *inputs, build=build, reference=compiled(build), **options)


ROWS = [
    xla_row(
        "XlaDynamicSlice",
        "CD",
        fed([1, 2], [-3, 9], [7, 0]),
        build=lambda x, starts: gen_xla_ops.xla_dynamic_slice(x, starts, [2, 3]),
        dtypes=FEW,
    ),
]
