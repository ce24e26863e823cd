"""Rows for the ops that prepare features: hashes, counts and text."""

import re
import string

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import F32, FEW, I32, I64, In, Match, Row, apply, fed, grid, ids

BOTH, TEXT = (False, True), {"dtypes": [tf.string]}
SPLITS = fed([0, 2, 2, 5], [0, 0, 0, 5], [0, 5, 5, 5], dtype=I64)
PAIRS = fed([[0, 1], [0, 3], [2, 0], [2, 1], [2, 2]], [[1, 0], [1, 1], [1, 2], [1, 3], [2, 3]], dtype=I64)
_WORDS = [
    "",
    " ",
    "The Cat, the\tHAT!",
    "  a\n\x0b\x0cb \r",
    "Éa ÀZ\u00a0ß.",
    ",,a,,b,",
    "<br /><br />aaa",
    "x-y]z\\",
    "12",
]
_SENTENCES = np.array([each.encode() for each in (*_WORDS, string.printable)], object)
_MARKS = [sign * (10**power + step) for power in range(19) for step in (-1, 0, 10**power // 7) for sign in (1, -1)]
KERAS_PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


def sentences(shape):
    rng = np.random.default_rng(0)
    return In(shape, then=lambda x: rng.choice(_SENTENCES, x.shape))


def hashed(x, num_buckets):
    return tf.strings.to_hash_bucket_fast(tf.as_string(x), num_buckets)


def crossed(pairs, values, dense, **attrs):
    sparse = tf.SparseTensor(pairs, values, [3, 4])
    crosses = (tf.sparse.cross_hashed(each, **attrs) for each in ([dense, dense[:, :1]], [dense, sparse, sparse]))
    return [(each.indices, each.values, each.dense_shape) for each in crosses]


def split(x, sep, op="StringSplitV2", **attrs):
    return apply(op, x, sep, **attrs)


_BUCKETS = grid(num_buckets=[7, 2**63 - 25])
_REPLACEMENTS = [
    (KERAS_PUNCTUATION, "", True),
    (f"[{re.escape(string.punctuation)}]", " ", True),
    ("[a-c1-]", "É", True),
    ("<br />", " ", True),
    ("aa", "a", True),
    (r"\.", "..", False),
    (",", "", False),
]
ROWS = [
    Row("hashed", "an", build=hashed, each=_BUCKETS, dtypes=[I32, I64]),
    Row("hashed lengths", In("n", I64, choices=[_MARKS]), build=hashed, each=_BUCKETS, dtypes=[I64]),
    Row("SparseCross", PAIRS, "5", "3a", build=crossed, each=[{"num_buckets": 11}, {"hash_key": 5}], dtypes=[I64]),
    Row("SparseReorder", fed([[2, 1], [0, 3], [2, 0], [1, 9]], dtype=I64), "4", np.int64([3, 10]), dtypes=FEW),
    Row(
        "SparseSlice",
        PAIRS,
        "5",
        np.int64([3, 4]),
        fed([0, 0], [1, 1], [2, 5], dtype=I64),
        fed([3, 2], [9, 9], [1, 1], [0, 2], dtype=I64),
        dtypes=FEW,
    ),
    Row("RaggedBincount", SPLITS, ids("5", 7), fed(5, 9), "0", each=grid(binary_output=BOTH), dtypes=FEW),
    Row("RaggedBincount", SPLITS, ids("5", 7), fed(5, 9), "5", dtypes=[F32], match=Match.SUMMED),
    Row(
        "SparseBincount",
        PAIRS,
        ids("5", 7),
        np.int64([3, 4]),
        fed(5, 9),
        "0",
        each=grid(binary_output=BOTH),
        dtypes=FEW,
    ),
    Row("SparseBincount", np.int64([[0], [2]]), ids("2", 7), np.int64([3]), 5, "2", dtypes=[I64]),
    Row("StringLower", sentences("an"), build=tf.strings.lower, **TEXT),
    Row("StringUpper", sentences("n"), build=tf.strings.upper, **TEXT),
    Row(
        "StaticRegexReplace",
        sentences("an"),
        build=tf.strings.regex_replace,
        each=[dict(zip(("pattern", "rewrite", "replace_global"), each, strict=True)) for each in _REPLACEMENTS],
        **TEXT,
    ),
    Row(
        "StaticRegexFullMatch",
        sentences("an"),
        build=tf.strings.regex_full_match,
        each=grid(pattern=[r"\d*", ".a.*", r"(?i)the\b.*"]),
        **TEXT,
    ),
    Row(
        "StringJoin",
        "ab",
        "",
        "ab",
        build=lambda *x, **a: tf.strings.join(x, **a),
        each=grid(separator=["", "_X_"]),
        **TEXT,
    ),
    Row(
        "StringSplitV2",
        sentences("n"),
        build=split,
        each=[{"sep": ""}, *grid(sep=[",", "aa"], maxsplit=[-1, 0, 2])],
        **TEXT,
    ),
    Row("StringSplit", sentences("n"), build=split, each=grid(sep=[" ", ", "]), op="StringSplit", **TEXT),
    Row(
        "StringNGrams",
        "5",
        SPLITS,
        build=lambda x, splits, widths: tf.strings.ngrams(
            tf.RaggedTensor.from_row_splits(x, splits, validate=False), widths
        ).to_tensor(),
        each=grid(widths=[2, [1, 2, 3]]),
        **TEXT,
    ),
]
