"""How the rows of the table of ops change for OpenVINO. `docs/targets.md` states each of these limits."""

from copy import copy

import numpy as np
import tensorflow as tf

from tests.oracle.export import op_rows
from tests.oracle.export.image_rows import BOXES
from tests.oracle.export.rows import BF16, F16, F32, F64, I32, I64, In, Match, Row, apply, fed, grid, ids, rows

_SLACK = 25  # its functions are less precise
_PRECISE_AT_ZERO = ("Log1p", "Expm1", "Xlog1py")  # which is their purpose
_FINITE = ("Atan2", "Pow", "roots", "Mod", "FloorMod", "TruncateMod", "constant operands")
_NEVER_GIVES_EMPTY = "Conv2D Slice TopKV2 RandomUniform RandomUniformInt".split()
_ROUNDS_TO_HALVES = ("round trips",)  # OpenVINO keeps the digits of the float32


def _transforms(x):
    z, lengths = tf.complex(x, -x[::-1]), [4, 6]
    found = [apply(op, z) for op in ("FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D", "Conj")]
    found += [apply("RFFT2D", x, lengths), z + z, z - z[::1], z[:, 1:], tf.reshape(z, [-1]), tf.transpose(z)]
    return [part(each) for each in found for part in (tf.math.real, tf.math.imag)], apply("IRFFT2D", z, lengths)


def _small_casts(x):
    dtypes = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.uint32, tf.uint64, F16, BF16, F64)
    return [tf.cast(tf.cast(tf.cast(x > 0, F32) * 3, dtype), F32) + x for dtype in dtypes]


def _decoded(logits, lengths, **attrs):
    return apply("CTCGreedyDecoder", logits, lengths, **attrs)[:3]


def _suppressed(*inputs):
    return [apply("NonMaxSuppressionV5", *inputs, 0.5, 0.0, 0.0, pad_to_max_output_size=pads) for pads in (False, True)]


def _items(x, at):
    return x[at], x[:, at], x[None, at, 1:, at], x[..., at, at], x[at, ..., None, at], x[at:], x[:at, ::-1]


def _scanned(x, trips):
    items = tf.TensorArray(x.dtype, 4).unstack(x)
    return [
        tf.while_loop(lambda i, _: i < trips, lambda i, y, step=step: (i + step, y * 2 + items.read(i)), (first, x[0]))
        for first, step in [(0, 1), (1, 1), (0, 2)]
    ]


def _collected(x, trips):
    items = tf.TensorArray(x.dtype, 0, dynamic_size=True, element_shape=x.shape)
    tests = [lambda i, _: i < trips, lambda i, _: i < 3, lambda i, _: (i < trips) & (i < 2)]
    return [tf.while_loop(test, lambda i, items: (i + 1, items.write(i, -x)), (0, items))[1].stack() for test in tests]


def _on_sizes(x):
    rows, columns = tf.unstack(tf.shape(x, I64))
    return rows * columns // 2, tf.range(columns) % 3, tf.cast(tf.math.ceil(columns / 2), I32), tf.argmax(x) * 7 // 2


_SUMMED = {"match": Match.SUMMED, "dtypes": [F32]}
# The ops that only OpenVINO has, and the forms that it takes of ops whose rows it does not.
_OWN = [
    Row("transforms", "246", build=_transforms, floor=1, **_SUMMED),
    Row("small casts", "n", build=_small_casts, dtypes=[F32]),
    Row("items", "CCC", ids("", 4, -4), build=_items, dtypes=[F32]),
    Row("scanned", "4b", fed(4, 2, 0, 3), build=_scanned, **_SUMMED),
    Row("collected", "23", fed(2, 0, 3), build=_collected, dtypes=[F32]),
    Row("on sizes", "BC", build=_on_sizes, dtypes=[F32]),
    Row("first of Unique", "n", build=lambda x: [tf.unique(x)[0], *tf.unique_with_counts(-x)[::2]], dtypes=[F32]),
    Row("CTCGreedyDecoder", "hac", ids("a", "h"), build=_decoded, each=grid(merge_repeated=(False, True)), **_SUMMED),
    Row("CropAndResize", "ahw2", In("d4", F32, (-1, 10), lambda x: x / 8.1), ids("d", "a"), [3, 4], **_SUMMED),
    Row("hard suppression", BOXES, "n", fed(5, 30, 1), build=_suppressed, dtypes=[F32], ordered=True),
    Row("pool without places", "aHW2", build=lambda x: tf.nn.max_pool_with_argmax(x, 3, 2, "SAME")[0], **_SUMMED),
    Row("DynamicPartition", "db", ids("d", 3), num_partitions=4),
    Row("ListDiff", "n", "c"),
    Row("ApproximateEqual", "n", "n", tolerance=0.3, finite=True),
    Row("UnravelIndex", ids("n", 24), np.int32([2, 3, 4]), dtypes=[I32]),
    Row("Reverse", "ab", [False, True]),
    *rows("ToBool", In("")),
]
ROWS = [row for row in (*op_rows.ROWS, *op_rows.RANDOM, *_OWN) if row.name not in _ROUNDS_TO_HALVES]


def narrowed(row):
    """The row with the values and the precision that OpenVINO is held to. It is fed no NaN."""
    own = copy(row)
    own.is_ordered, own.slack = True, row.slack * _SLACK
    own.floor = row.floor if row.name in _PRECISE_AT_ZERO else max(row.floor, 0.1)
    own.match = Match.CLOSE if row.match is Match.EXACT else row.match
    if row.name == "StridedSliceGrad":  # whose last slice is empty
        own.each = row.each[:-1]
    own.is_finite |= row.name in _FINITE
    return own


def is_promised(row, run):
    """Whether OpenVINO is held to a run. It skips a node that reads an empty tensor, which leaves stale results."""
    if row.name in ("BroadcastArgs", "BlockLSTM"):  # whose integers are sizes
        return all(value.size and (value.dtype.kind == "f" or value.all()) for value in run.feeds.values())
    tensors = [value for name, value in run.feeds.items() if "0" not in row.inputs[int(name[1])].shape]
    return all(map(np.size, [*tensors, *(run.results.values() if row.name in _NEVER_GIVES_EMPTY else ())]))
