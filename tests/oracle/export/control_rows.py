"""Rows for calls, branches, loops and tensor lists."""

import tensorflow as tf
from tensorflow.python.framework import function
from tensorflow.python.ops import functional_ops, list_ops

from tests.oracle.export.rows import F16, F32, FEW, I32, In, Row, apply, fed, ids
from tests.oracle.support import repeat

TRIPS, FLAG = fed(3, 0, 1, 4), fed(True, False, dtype=tf.bool)


def stateful(x):
    """Makes the op around it the stateful kind."""
    with tf.control_dependencies([tf.Assert(tf.size(x) >= 0, [0])]):
        return tf.identity(x)


def calls(x):
    return tf.function(lambda x: x + x, autograph=False)(x), tf.function(stateful, autograph=False)(x)


def conditionals(x, flag):
    return tf.cond(flag, lambda: (x[1:], x), lambda: (x, x)), tf.cond(flag, lambda: stateful(-x), lambda: x)


def cases(x, index):
    return [tf.switch_case(index, [lambda: x, lambda: x[:1], last]) for last in (lambda: -x, lambda: stateful(-x))]


def counted(x, start, limit, delta):
    body = function.Defun(I32, F32)(lambda i, x: x + tf.cast(i, F32))
    return [tf.reshape(each, [-1]) for each in functional_ops.For(start, limit, delta, [x], body)]


def swapping(x, y, trips):
    swapped = tf.while_loop(lambda i, *_: i < trips, lambda i, x, y, z: (i + 1, y, x, z), (0, x, y, x))
    return swapped, repeat(trips, lambda _, x: stateful(-x), x)


def nested(x, trips):
    def inner(j, y):
        return tf.cond(j > 0, lambda: y + x, lambda: -y)

    return repeat(trips, lambda i, y: repeat(i, inner, y), x)


def growing(x, trips):
    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    return tf.while_loop(lambda i, _: i < trips, lambda i, y: (i + 1, tf.concat([y, x], 0)), (0, x), shapes)


def stopping_early(x, trips):
    items = tf.TensorArray(x.dtype, 5, element_shape=x.shape)
    return repeat(trips, lambda i, items: items.write(i, x * tf.cast(i, x.dtype)), items).stack()


def of_varying_size(x, trips):
    items = tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 2])
    return repeat(trips, lambda i, items: items.write(i, x[: i + 1]), items).concat()


def widened_and_back(x, flag):
    y = tf.cast(tf.cast(x, tf.float64), x.dtype)
    return tf.cond(flag, lambda: y[1:], lambda: y)


def mapped(x):
    return tf.map_fn(lambda row: tf.map_fn(lambda each: -each, row), x), tf.scan(tf.maximum, x, reverse=True)


def partly_overwritten(x, trips):
    def filled(items, count):
        return repeat(count, lambda i, items: items.write(i, x * tf.cast(i + count, x.dtype)), items)

    blank = tf.TensorArray(x.dtype, 5, element_shape=x.shape)
    before, after = filled(blank.write(4, x), trips), filled(blank, trips).write(4, x)
    return before.stack(), after.stack(), filled(filled(blank, trips + 1), trips).stack()


def mapped_over_found(x, trips):
    return tf.map_fn(lambda row: -row, x[:trips])


def unset_items(x, at):
    shape, dtype = tf.shape(x), x.dtype
    items = list_ops.tensor_list_set_item(list_ops.tensor_list_reserve([-1, 2], 4, dtype), at, x)
    longer = list_ops.tensor_list_set_item(items, at + 3, -x, resize_if_index_out_of_bounds=True)
    stacks = [
        list_ops.tensor_list_stack(each, dtype) for each in (items, longer, apply("TensorListResize", items, at + 1))
    ]
    picked = list_ops.tensor_list_gather(items, [2, 0, 2], dtype, shape), list_ops.tensor_list_get_item(items, 1, dtype)
    return stacks, picked, list_ops.tensor_list_length(longer)


def pushed(x, y, flag):
    items = list_ops.tensor_list_push_back(list_ops.empty_tensor_list([-1], x.dtype), x)
    items = tf.cond(flag, lambda: list_ops.tensor_list_push_back(items, y), lambda: items)
    rest, last = list_ops.tensor_list_pop_back(items, x.dtype)
    joined = apply("TensorListConcat", items, element_dtype=x.dtype, element_shape=[None])
    return last, list_ops.tensor_list_length(rest), joined


def scattered(x, at):
    shape = tf.shape(x)[1:]
    first, second = apply("TensorListScatter", x, at, shape), apply("TensorListScatterV2", x, at, shape, 7)
    third = apply("TensorListScatterIntoExistingList", list_ops.tensor_list_from_tensor(x, shape), -x, at % 4)
    return [list_ops.tensor_list_stack(each, x.dtype) for each in (first, second, third)]


def pieces(x, lengths):
    items = list_ops.tensor_list_split(x, [-1, 2], lengths)
    return list_ops.tensor_list_get_item(items, 1, x.dtype), list_ops.tensor_list_concat(items, x.dtype, [None, 2])


def row(build, *inputs, dtypes=FEW, **options):
    return Row(build.__name__, *inputs, build=build, dtypes=dtypes, **options)


ROWS = [
    row(calls, "n"),
    row(conditionals, "ab", FLAG, dtypes=[*FEW, F16]),
    row(widened_and_back, "n", FLAG, dtypes=[F32, F16, I32, tf.uint8, tf.bool]),
    row(cases, "ab", fed(0, 1, 2, -1, 7)),
    row(counted, "n", fed(0, 5, 2), fed(4, -1, 2), fed(1, -2, 3), dtypes=[F32]),
    row(swapping, "ab", "ab", TRIPS, dtypes=[*FEW, F16]),
    row(nested, "ab", TRIPS),
    row(growing, "b", TRIPS, dtypes=[F32, tf.string]),
    row(stopping_early, "ab", TRIPS),
    row(stopping_early, "23", TRIPS, dtypes=[F32, F16]),
    row(of_varying_size, "b2", TRIPS),
    row(mapped, "abc"),
    row(partly_overwritten, "23", TRIPS),
    row(mapped_over_found, "42", TRIPS),
    row(unset_items, "b2", ids("", 4), dtypes=[*FEW, F16]),
    row(pushed, "b", "c", FLAG, dtypes=[*FEW, tf.bool]),
    row(scattered, "Cb", ids("C", 6)),
    row(pieces, In("52"), fed([2, 3, 0], [5, 0, 0], [1, 1, 3], dtype=tf.int64)),
]
