"""Calls that XLA compiles keep their meaning, inlined or not."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import assert_same_behaviour, graph_of, repeat, run

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
INDICES = np.int32([-9, -1, 2, 9])
FLOATS = np.float32([np.nan, np.inf, -np.inf, 300, -200, 3e9, 1e19, 1.9, -1.9])


def asserted(x):
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(x > 0), [x])]):
        return tf.debugging.check_numerics(x + 1, "")


IMITATED = {
    "gather": (lambda i: tf.gather(TABLE, i), INDICES),
    "gather along the last axis": (lambda i: tf.gather(TABLE, i, axis=-1), np.int64([-1, 2**32 + 1])),
    "gather by batch": (lambda i: tf.gather(TABLE, i, batch_dims=1), INDICES),
    "old gather": (lambda i: tf.raw_ops.Gather(params=TABLE, indices=i), INDICES),
    "gather of rows": (lambda i: tf.gather_nd(TABLE, i[:, None]), INDICES),
    "gather of elements": (lambda i: tf.gather_nd(TABLE, tf.stack([i, i[::-1]], 1)), INDICES),
    "positions": (lambda x: tf.gather(TABLE, tf.range(tf.shape(x)[0])), FLOATS),
    "gather in a loop": (lambda i: repeat(2, lambda _, j: tf.gather(INDICES, j), i), INDICES),
    "gather in a call": (lambda i: tf.function(lambda j: tf.gather(TABLE, j))(i), INDICES),
    "checks": (asserted, FLOATS),
    **{
        f"cast to {dtype}": (lambda x, dtype=dtype: tf.cast(x, dtype), FLOATS)
        for dtype in ("int8", "uint8", "int32", "int64")
    },
    "cast of halves": (lambda x: tf.cast(x, tf.int32), np.float16([np.nan, np.inf, -np.inf, 65504])),
    "counter": (lambda x: repeat(3, lambda i, y: y + tf.cast(7 // (i + 1), tf.float32), x), FLOATS),
}
KEPT = {
    "scatter": (lambda i: tf.scatter_nd(i[:, None], TABLE, [3, 3]), INDICES),
    "segments": (lambda i: tf.math.unsorted_segment_sum(TABLE, i, 3), INDICES),
    "division": (lambda i: 7 // (i - 2), INDICES),
    "list": (lambda i: tf.TensorArray(tf.float32, 4).unstack(TABLE).read(i[3]), INDICES),
}


def deployed(formula, x):
    compiled = tf.function(formula, jit_compile=True, autograph=False)
    graph = graph_of(compiled, [None], x.dtype, functional=True)
    module = gx.load(graph)
    report = str(gx.transform(module, "deploy", outputs="y"))
    for grappler in (False, True):
        assert_same_behaviour(graph, gx.to_graph_def(module), [("y:0", {"x:0": x})], grappler=grappler)
    return [node for node in module.nodes() if node.op.endswith("PartitionedCall")], report


@pytest.mark.parametrize("name", IMITATED)
def test_an_inlined_call_takes_what_xla_took(name):
    calls, report = deployed(*IMITATED[name])
    assert not calls and "XLA no longer compiles" in report


@pytest.mark.parametrize("name", KEPT)
def test_a_call_stays_if_only_xla_takes_its_operands(name):
    [call], report = deployed(*KEPT[name])
    assert call.attrs["_XlaMustCompile"] and "out of range" in report


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"to": "graphdef"}])
def test_a_saved_model_that_stays_one_keeps_its_compiled_calls(tmp_path, options):
    model = tf.Module()
    model.table = tf.Variable(TABLE)
    inner = tf.function(lambda i: tf.gather(model.table, i), jit_compile=True)
    serve = tf.function(lambda i: {"y": inner(i) + 1}).get_concrete_function(tf.TensorSpec([None], tf.int32))
    tf.saved_model.save(model, str(tmp_path / "old"), serve)
    gx.convert(tmp_path / "old", tmp_path / "new", "deploy", **options)
    is_compiled = any(node.attrs.get("_XlaMustCompile") for node in gx.load(tmp_path / "new").nodes())
    assert is_compiled == ("to" not in options)
    if is_compiled:
        result = tf.saved_model.load(str(tmp_path / "new")).signatures["serving_default"](i=INDICES)["y"]
    else:
        [result] = run(gx.to_graph_def(gx.load(tmp_path / "new")), [("y:0", {"i:0": INDICES})])
    np.testing.assert_array_equal(result, TABLE[[0, 0, 2, 3]] + 1)
