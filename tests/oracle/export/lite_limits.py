"""How the rows of the table of ops narrow for TensorFlow Lite. `docs/tflite.md` states each of these limits."""

from copy import copy
from functools import cache

import tensorflow as tf

from tests.oracle.export.rows import BF16, F32, F64, I64, In

# LiteRT computes in neither of the first two, and its Python cannot pass the third.
_LACKING = (F64, tf.uint64, BF16)
_REFUSED = {
    (tf.string,): """ConcatV2 DynamicStitch OneHot Pack Select SelectV2 SparseFillEmptyRows SparseToDense
        TensorScatterUpdate Unique UniqueWithCounts growing StaticRegexFullMatch StaticRegexReplace StringJoin
        StringLower StringNGrams StringSplit StringSplitV2 StringUpper""",
    (I64, tf.uint32): """BitwiseAnd BitwiseOr BitwiseXor SegmentMax SegmentMin SegmentProd TensorScatterMax
        TensorScatterMin UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd""",
    (F32, tf.int32, I64): "HistogramFixedWidth",
}
_LOSES_NAN = "Exp Softplus Maximum Minimum SegmentMax SegmentMin UnsortedSegmentMax UnsortedSegmentMin mapped".split()
_LOSES_NAN += ["log of Sigmoid"]
_NEVER_EMPTY = """LogMatrixDeterminant MatrixDeterminant MatrixInverse MatrixSolve Mean Softmax
    SoftmaxCrossEntropyWithLogits"""


def refused(row):
    """The dtypes for which TensorFlow has a row's op, and the writer has not."""
    dtypes = [dtype for some, names in _REFUSED.items() if row.name in names.split() for dtype in some]
    return [dtype for dtype in row.dtypes if dtype in dtypes]


@cache
def narrowed(row):
    """The row with only what the writer takes, or None if that is nothing."""
    own = copy(row)
    own.dtypes = [dtype for dtype in row.dtypes if dtype not in (*_LACKING, *refused(row))]
    own.each = [
        attrs for attrs in row.each if not any(value is dtype for value in attrs.values() for dtype in _LACKING)
    ]
    own.build = lambda *inputs, **attrs: _without_lacking(row.build(*inputs, **attrs))
    own.is_ordered |= row.name in _LOSES_NAN
    if row.name == "Fill":  # LiteRT's Python cannot pass an empty scalar string
        own.inputs = [row.inputs[0], In("", then=lambda x: x + b"!" if x.dtype == object else x)]
    if row.name in _NEVER_EMPTY.split():
        own.never_empty = "abcdn"
    return own if own.dtypes and row.name != "default" else None  # an input with a default has to be fed


def _without_lacking(results):
    return [each for each in tf.nest.flatten(results) if each.dtype not in _LACKING]
