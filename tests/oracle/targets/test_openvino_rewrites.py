"""The rewrites for OpenVINO keep TensorFlow's results, and its numbers are refused only where they may be too large."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.export.rows import F32, F64, I32, I64, Case
from tests.oracle.support import as_graph_def, building, placeholder, repeat, session
from tests.oracle.targets.openvino_limits import ROWS

REWRITTEN = [
    *"""swapping stopping_early items ScatterNd SparseTensorDenseAdd ReverseV2 Sum Max Min NonMaxSuppressionV3
    NonMaxSuppressionV4 CombinedNonMaxSuppression FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars""".split(),
    *("FakeQuantWithMinMaxVarsPerChannel", "first of Unique", "hard suppression", "pool without places"),
]
TABLE = np.ones((9, 2), "f")


def legalized(graph, outputs):
    module = gx.load(as_graph_def(graph))
    return module, gx.transform(module, "legalize-ops(target=openvino)", outputs=outputs).passes[-1]


@pytest.mark.parametrize("row", [row for row in ROWS if row.name in REWRITTEN], ids=lambda row: row.name)
def test_a_rewrite_keeps_tensorflows_results(row):
    case = Case(row, [dtype for dtype in row.dtypes if dtype in (F32, I32)])
    runs = [run for run in case.runs() if run.has_usual_sizes]
    module, _ = legalized(case.fixed(runs[0]), case.outputs)
    with session(as_graph_def(gx.to_graph_def(module))) as running:
        for run in runs:
            feeds = {f"{name}:0": value for name, value in run.feeds.items() if name in module.graph}
            results = running.run({name: f"{name}:0" for name in case.outputs}, feeds)
            assert not case.differences(run, {name: np.asarray(value) for name, value in results.items()})


def refusals(dtype, build):
    with building(functional=True) as graph:
        tf.identity(build(placeholder("x", dtype, [None, None])), "y")
    return list(legalized(graph, "y")[1].skipped)


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        (F32, lambda x: (tf.shape(x, I64)[0] * tf.shape(x, I64)[1] * 64 + 7) // 8),
        (F32, lambda x: tf.cast(tf.math.ceil(tf.shape(x)[0] / 2), I32) % 3),
        (F32, lambda x: tf.cast(tf.cast(tf.size(x), F32) * 0.75, I64) // 2),
        (F32, lambda x: tf.where(x > 0) // 2),
        (F32, lambda x: tf.reduce_sum(tf.cast(x > 0, I64))),
        (F32, lambda x: repeat(tf.size(x), lambda i, y: y + tf.cast(i % 2, F32), x)),
        (I32, lambda x: x * 1000 + 1),
        (I32, lambda x: tf.reduce_sum(x, 1) + tf.reduce_max(x)),
        (I32, lambda x: tf.minimum(tf.maximum(x, 0), 99) // 7),
        (I64, lambda x: tf.gather(TABLE, x) * tf.cast(x > 0, F32)[..., None]),
        (I64, lambda x: tf.gather(TABLE, tf.where(x < 0, x + 9, x))),
        (I64, lambda x: tf.cast(x + 1, I32)),
        (F64, lambda x: tf.cast(tf.transpose(x), F32)),
    ],
)
def test_numbers_that_fit_are_taken(dtype, build):
    assert not refusals(dtype, build)


@pytest.mark.parametrize(
    ("dtype", "build", "reason"),
    [
        (I32, lambda x: x * 1000003 % 97, "of integers in float32"),
        (F32, lambda x: tf.range(tf.size(x)) * 1000003 % 97, "of integers in float32"),
        (F32, lambda x: tf.cast(x, I32) // 3, "of integers in float32"),
        (F32, lambda x: repeat(tf.size(x), lambda _, y: y * 3, 1) // 2, "of integers in float32"),
        (I32, lambda x: tf.gather(TABLE, tf.where(x < 9, x, x % 7)), "of integers in float32"),
        (I32, lambda x: tf.one_hot(x, 2) + tf.one_hot(x % 2, 2), "of integers in float32"),
        (I32, lambda x: tf.gather(np.ones(50000, "i"), x) + x * 1000 % 7, "of integers in float32"),
        (I64, lambda x: tf.gather(TABLE, tf.where(x < 9, x, 0)), "int64 as int32"),
        (I64, lambda x: x * 1000 + 1, "int64 as int32"),
        (I64, lambda x: tf.cast(x, F32), "int64 as int32"),
        (F64, lambda x: tf.cast(x - 1.7e9, F32), "float64 as float32"),
        (F64, tf.transpose, "float64 as float32"),
    ],
)
def test_numbers_that_may_not_fit_are_refused(dtype, build, reason):
    assert any(reason in text for text in refusals(dtype, build))
