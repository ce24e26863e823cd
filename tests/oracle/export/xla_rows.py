"""Rows for the ops of XLA."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as ops
from tensorflow.compiler.xla import xla_data_pb2

from tests.oracle.export.rows import BF16, F16, F32, FEW, I32, I64, Match, Row, fed, ids


def compiled(build):
    """Only XLA has kernels for these ops."""
    return lambda *inputs, **attrs: tf.function(lambda *given: build(*given, **attrs), jit_compile=True)(*inputs)


def xla_row(name, *inputs, build, dtypes=(F32,), **options):
    return Row(name, *inputs, build=build, reference=compiled(build), dtypes=dtypes, **options)


def numbers(kind, *values):
    """Dimension numbers, from a value for each field in the order of their declaration."""
    message = getattr(xla_data_pb2, f"{kind}DimensionNumbers")
    return message(**dict(zip(message.DESCRIPTOR.fields_by_name, values, strict=False))).SerializeToString()


def scalars(function, *dtypes):
    return tf.function(function, autograph=False).get_concrete_function(*(tf.TensorSpec([], each) for each in dtypes))


def binary(function, x):
    return scalars(lambda a, b: function(a, b), x.dtype, x.dtype)


def lowest(x):
    return tf.constant(-np.inf if x.dtype.is_floating else x.dtype.min, x.dtype)


def dots(x, y):
    narrow = [tf.cast(tf.clip_by_value(each * 50, -128, 127), tf.int8) for each in (x, y)]
    return [
        ops.xla_dot(x, y, numbers("Dot", [2], [0], [0], [2]), ""),
        ops.xla_dot(x, y, numbers("Dot", [0, 2], [2, 0]), ""),
        ops.xla_dot_v2(x, y, numbers("Dot", [], [], [2, 0], [0, 2]), "", F32),
        ops.xla_dot_v2(*narrow, numbers("Dot", [2], [0]), "", I32),
        ops.xla_einsum(x, y, "abc,cda->dab"),
    ]


def convolve(x, layouts, shape, strides, padding, spacing=None, rates=None, groups=1, batch_groups=1, dtype=F32):
    """The layouts spell the axes of the image, the weights and the result, with digits for the spatial ones."""
    fields = []
    for layout, letters in zip(layouts.split(), ("NC", "IO", "NC"), strict=True):
        fields += [*map(layout.index, letters), [layout.index(str(axis)) for axis in range(len(strides))]]
    weights = np.random.default_rng(0).integers(-9, 9, shape).astype(x.dtype.as_numpy_dtype)
    ones = [1] * len(strides)
    inputs = x, weights, strides, padding, spacing or ones, rates or ones, groups, numbers("Convolution", *fields), ""
    return ops.xla_conv(*inputs) if groups == 2 else ops.xla_conv_v2(*inputs, dtype, batch_groups)


def convolutions(x):
    plain, pixels = "N01C 01IO N01C", tf.cast(tf.clip_by_value(x * 50, -128, 127), tf.int8)
    return [
        convolve(x, plain, [3, 2, 4, 5], [2, 1], [[0, 1], [2, 1]]),
        convolve(x, "N10C OI01 C0N1", [6, 2, 2, 3], [1, 2], [[-1, 2], [1, -2]], rates=[2, 1], groups=2),
        convolve(x, plain, [3, 3, 1, 8], [1, 2], [[2, 1], [0, 0]], [2, 3], [1, 2], groups=4),
        convolve(tf.concat([x, -x], 0), plain, [2, 2, 4, 6], [1, 1], [[0, 0], [0, 0]], batch_groups=2),
        convolve(x[:, 0], "N0C I0O NC0", [4, 3, 2], [2], [[1, 1]], [2]),
        convolve(x[..., None], "N012C 012IO NC012", [2, 2, 3, 1, 2], [1, 2, 1], [[1, 0], [0, -1], [1, 1]]),
        convolve(pixels, plain, [2, 2, 4, 3], [1, 1], [[1, 0], [0, 1]], dtype=I32),
    ]


def gathers(x, indices):
    whole = tf.shape(x)
    return [
        ops.xla_gather(x, indices[..., 0], [1, whole[1], 4], numbers("Gather", [2, 3], [0], [0], 2), False),
        ops.xla_gather(x, indices, [2, 1, 3], numbers("Gather", [0, 2], [1], [2, 1], 2), False),
        ops.xla_gather(x, indices, [1, 2, 4], numbers("Gather", [1, 3], [0], [1, 0, 2], 1), False),
        ops.xla_gather(x[:3], indices, [1, 1, 2], numbers("Gather", [2], [1], [1, 2], 2, [0], [1]), False),
    ]


def scatters(x, indices, updates):
    def scatter(function, at, values, *fields):
        return ops.xla_scatter(x, at, values, binary(function, x), numbers("Scatter", *fields), False)

    return [
        scatter(tf.add, indices, updates, [1, 2], [0], [0, 1], 1),
        scatter(tf.maximum, indices[:, 0], tf.transpose(updates, [1, 0, 2]), [0, 2], [1], [1], 1),
        scatter(tf.multiply, indices, tf.sign(updates[:, 0, :3]), [1], [0, 1], [2, 0], 1),
        scatter(lambda _, new: new, indices, tf.ones_like(updates), [1, 2], [0], [1, 2], 1),
    ]


def reductions(x):
    one, flags = tf.ones([], x.dtype), x > 0
    return [
        ops.xla_reduce(x, one, [0, 2], binary(tf.add, x)),
        ops.xla_reduce(tf.sign(x), one, [1], binary(tf.multiply, x)),
        ops.xla_variadic_reduce([x], [lowest(x)], [1], binary(tf.maximum, x)),
        ops.xla_variadic_reduce_v2([x], [-1 - lowest(x)], [2], binary(tf.minimum, x)),
        ops.xla_reduce(flags, False, [0], binary(tf.logical_or, flags)),
        ops.xla_reduce(flags, True, [1], binary(tf.logical_and, flags)),
    ]


def extreme_position(x, beats, start):
    """As JAX has it."""

    def reducer(value, place, other, other_place):
        wins = beats(value, other) | tf.not_equal(value, value)
        is_first = wins | (tf.equal(value, other) & (place < other_place))
        return tf.where(wins, value, other), tf.where(is_first, place, other_place)

    places = tf.broadcast_to(tf.range(tf.shape(x)[1]), tf.shape(x))
    return ops.xla_variadic_reduce_v2([x, places], [start, 0], [1], scalars(reducer, x.dtype, I32, x.dtype, I32))


def windows(x):
    def slide(function, start, sizes, strides, padding, spacing=(1, 1, 1), rates=(1, 1, 1)):
        start = tf.cast(start, x.dtype)
        return ops.xla_reduce_window(x, start, sizes, strides, spacing, rates, padding, binary(function, x))

    return [
        slide(tf.maximum, lowest(x), [1, 3, 2], [1, 2, 2], [[0, 0], [1, 1], [0, 1]]),
        slide(tf.minimum, 1, [2, 2, 1], [1, 3, 2], [[0, 0], [-1, 2], [0, 0]], [1, 2, 1], [1, 2, 1]),
        slide(tf.add, 0, [1, 9, 1], [1, 2, 1], [[0, 0], [2, 3], [0, 0]]),
        slide(tf.add, 0, [1, 1, 4], [1, 1, 1], [[0, 0], [0, 0], [3, 0]]),
        slide(tf.add, 0, [1, 1, 4], [1, 1, 1], [[0, 0], [0, 0], [0, 3]]),
    ]


def ordered_bits(x):
    """The integer by which JAX sorts a float."""
    signed, unsigned = (I32, tf.uint32) if x.dtype == F32 else (tf.int16, tf.uint16)
    nan, zero = (tf.constant(each, x.dtype) for each in (np.nan, 0))
    bits = tf.bitcast(tf.where(tf.not_equal(x, x), nan, tf.where(tf.equal(x, zero), zero, x)), signed)
    mask = tf.bitwise.right_shift(tf.bitcast(tf.bitwise.right_shift(bits, 8 * signed.size - 1), unsigned), 1)
    return tf.bitwise.bitwise_xor(bits, tf.bitcast(mask, signed))


def sorts(x, ranks):
    def by_both(rank, other_rank, value, other):
        return (rank > other_rank) | (tf.equal(rank, other_rank) & (ordered_bits(value) < ordered_bits(other)))

    by_value = scalars(lambda a, b, *_: ordered_bits(a) < ordered_bits(b), x.dtype, x.dtype, I32, I32)
    return [
        ops.xla_variadic_sort([x, ranks], 0, by_value, True),
        ops.xla_variadic_sort([ranks, x], 1, scalars(by_both, I32, I32, x.dtype, x.dtype), True),
    ]


def filled_in_a_loop(x):
    """As text generation fills its cache."""

    def body(step, cache):
        row = ops.xla_dynamic_slice(cache, [step - 1, 0], [1, 3])
        return step + 1, ops.xla_dynamic_update_slice(cache, -row, [step, 1])

    return tf.while_loop(lambda step, _: step < 5, body, [0, x], [tf.TensorShape([]), tf.TensorShape([None, None])])[1]


ROWS = [
    xla_row(
        "XlaDynamicSlice",
        "CD",
        fed([1, 2], [-3, 9], [7, 0], [2**40, -(2**40)], dtype=I64),
        build=lambda x, starts: ops.xla_dynamic_slice(x, starts, tf.cast([2, tf.shape(x)[1] - 2], I64)),
        dtypes=FEW,
    ),
    xla_row(
        "XlaDynamicUpdateSlice",
        "H3W",
        "a3b",
        fed([1, 0, 2], [-3, 1, 9], [7, -1, 0]),
        build=lambda x, update, starts: [
            ops.xla_dynamic_update_slice(x, each, starts) for each in (update, x[-1:, 1:], x[::-1])
        ],
        dtypes=FEW,
    ),
    xla_row("XLA in a loop", "CD", build=filled_in_a_loop),
    Row("XLA in a compiled call", "CD", build=compiled(filled_in_a_loop), dtypes=[F32]),
    Row(
        "XLA skips in a compiled scatter",
        "DC3",
        ids("a2", 7, -2),
        build=compiled(
            lambda x, at: [
                scatter(x, at, tf.ones([tf.shape(at)[0], 3], x.dtype))
                for scatter in (tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max)
            ]
        ),
        dtypes=[F32],
        match=Match.SUMMED,
    ),
    xla_row(
        "XlaPad",
        "aC",
        "",
        build=lambda x, value: [
            ops.xla_pad(x, value, *amounts)
            for amounts in (([1, 0], [2, 1], [0, 0]), ([0, -2], [1, -1], [2, 1]), ([1, 3], [0, -5], [0, 0]))
        ],
        dtypes=FEW,
    ),
    xla_row(
        "XlaSharding",
        "ab",
        build=lambda x: [
            *ops.xla_optimization_barrier([ops.xla_sharding(x), -x]),
            *ops.xla_broadcast_helper(x[0:1, 0:1], x[None], [0, 2]),
        ],
    ),
    xla_row("XlaDot", "abc", "cda", build=dots, match=Match.SUMMED),
    xla_row("XlaConv", "AHW4", build=convolutions, match=Match.SUMMED),
    xla_row("XlaGather", "DC4", ids("a32", 9, -3), build=gathers, dtypes=FEW),
    xla_row("XlaScatter", "DC4", ids("a2", 6, -1), "a24", build=scatters, match=Match.SUMMED),
    xla_row("XlaReduce", "abc", build=reductions, dtypes=(F32, I32), match=Match.SUMMED),
    xla_row(
        "XLA's argmax",
        "aB",
        build=lambda x: [extreme_position(x, tf.greater, lowest(x)), extreme_position(x, tf.less, -1 - lowest(x))],
        dtypes=(F32, I32),
    ),
    xla_row("XlaReduceWindow", "aH4", build=windows, dtypes=(F32, I32), match=Match.SUMMED),
    xla_row(
        "XlaSort",
        "ab",
        build=lambda x: [ops.xla_sort(x), ops.xla_key_value_sort(x, 1 / tf.cast(x, F32) > 0)],
        dtypes=(F32, F16, I32, tf.uint8),
    ),
    xla_row("XlaVariadicSort", "ab", ids("ab", 2), build=sorts, dtypes=(F32, F16, BF16)),
]
