"""What TensorFlow makes of graphs after the deploy preset."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tensorflow.python.framework.function import Defun

from tests.oracle.random_graphs import NODES, PICK, RandomGraph, least_feeds
from tests.oracle.support import (
    X,
    assert_equal,
    assert_same_behaviour,
    both_kinds_of_control_flow,
    building,
    convert,
    normal,
    ops_outside,
    placeholder,
    run,
    v1,
    variable,
)
from tests.support import ops_of


def test_calls_in_a_branch_and_a_loop_stay_there():
    split = tf.function(lambda a: (tf.constant(2.0), tf.unstack(a, 3)[2]))
    with building() as graph:
        x, p = placeholder("x", shape=[3]), placeholder("p", tf.bool, [])
        chosen = tf.cond(p, lambda: split(x)[0], lambda: tf.constant(7.0))
        _, total = tf.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, s + tf.add(*split(x * s))), (0, 1.0))
        tf.add(chosen, total, name="y")
    after = convert(graph, "deploy", outputs="y")
    assert_same_behaviour(graph, after, [("y:0", {"x:0": X, "p:0": p}) for p in (True, False)])
    assert not after.library.function


def test_nested_stateful_calls_keep_their_order():
    with building() as graph:
        v = variable("v", 1.0)
        bump = tf.function(lambda: v.assign_add(1.0))
        with tf.control_dependencies([tf.function(lambda: bump() * bump())()]):
            tf.identity(v.read_value(), name="y")
    after = convert(graph, "deploy", outputs="y, v/Assign")
    assert_same_behaviour(graph, after, [("v/Assign", {}), ("y:0", {}), ("y:0", {})])
    assert "StatefulPartitionedCall" not in ops_outside(after)


@pytest.mark.parametrize("fed", [["split:1"], ["split:0"], ["split:0", "split:2"]], ids="+".join)
@pytest.mark.parametrize("reads_others", [False, True])
def test_cut_ports_are_fed_under_their_own_names(fed, reads_others):
    with building() as graph:
        parts = tf.split(placeholder("x", shape=[9]), 3, name="split")
        tf.stack([-part for part in parts if reads_others or part.name in fed], name="y")
    feeds = {name: X + index for index, name in enumerate(fed)} | ({"x:0": np.arange(9)} if reads_others else {})
    after = convert(graph, "deploy deploy", inputs=fed, outputs="y")
    assert_same_behaviour(graph, after, [("y:0", feeds), (fed, feeds)])
    assert ("Split" in ops_outside(after)) == reads_others


@pytest.mark.parametrize("pipeline", ["prune", "prune prune", "prune wrap-islands", "deploy"])
def test_a_cut_port_is_enough_to_feed_if_its_reader_is_only_waited_for(pipeline):
    with building() as graph:
        z, parts = placeholder("z", shape=[3]), tf.split(placeholder("x", shape=[9]), 3, name="split")
        with tf.control_dependencies([tf.nn.softmax(parts[2])]):
            waiting = tf.tanh(z)
        tf.identity(waiting, name="y")
    after = convert(graph, pipeline, inputs="split:2", outputs="y")
    [result] = run(after, [("y:0", {"split:2": X, "z:0": X})], grappler=True)
    np.testing.assert_allclose(result, np.tanh(X), rtol=1e-6)
    assert "Split" not in ops_outside(after)


@pytest.mark.parametrize(("stride", "is_fused"), [(2, True), (3, False)])
def test_a_pad_stays_where_same_padding_would_shift_the_windows_of_conv3d(stride, is_fused):
    with building() as graph:
        padded = tf.pad(placeholder("x", shape=[1, 3, 1, 6, 1]), [[0, 0], [1, 1], [0, 0], [0, 0], [0, 0]])
        tf.nn.conv3d(padded, np.ones((3, 1, 1, 1, 1), np.float32), [1, 1, 1, stride, 1], "VALID", name="y")
    after = convert(graph, "simplify", outputs="y")
    assert_same_behaviour(graph, after, [("y:0", {"x:0": np.arange(18).reshape(1, 3, 1, 6, 1)})])
    assert ("Pad" not in ops_outside(after)) == is_fused


@pytest.mark.parametrize("kind", ["legacy", "partitioned", "island"])
def test_a_fetched_call_returns_its_argument_and_the_right_port(kind):
    def body(a, b):
        return tf.unique(a)[1], b, tf.unstack(a, 3)[1]

    with building() as graph:
        wrap = Defun(tf.float32, tf.float32) if kind == "legacy" else tf.function
        results = wrap(body)(placeholder("x", shape=[3]), placeholder("z", shape=[3]))
    names = [result.name for result in results]
    source = convert(graph, outputs=names) if kind == "island" else graph
    after = convert(source, "inline-calls", outputs=names)
    assert_same_behaviour(graph, after, [(names, {"x:0": X, "z:0": -X})])
    assert not after.library.function


@pytest.mark.parametrize("legacy", [False, True])
def test_control_edges_into_and_out_of_a_call_keep_their_order(legacy):
    def double():
        with tf.control_dependencies([v.assign(v.read_value() * 2)]):
            return tf.constant(0.0)

    with building() as graph:
        v = variable("v", 1.0)
        with tf.control_dependencies([v.assign_add(3.0)]):
            called = (Defun() if legacy else tf.function)(double)()
        with tf.control_dependencies([called]):
            tf.identity(v.read_value(), name="y")
    after = convert(graph, "deploy", outputs="y, v/Assign")
    assert assert_same_behaviour(graph, after, [("v/Assign", {}), ("y:0", {}), ("y:0", {})])[1:] == [8, 22]
    assert not after.library.function


@pytest.mark.parametrize("nested", [False, True])
def test_an_inlined_call_still_runs_the_effects_behind_every_input(nested):
    pair = tf.function(lambda a, b: (-a, -b))
    with building() as graph:
        v = variable("v", 1.0)
        with tf.control_dependencies([v.assign_add(1.0)]):
            late = tf.constant(5.0)
        first, _ = (tf.function(lambda a, b: pair(a, b)) if nested else pair)(placeholder("x", shape=[]), late)
        tf.identity(first, name="y")
        tf.identity(v.read_value(), name="seen")
    after = convert(graph, "deploy", outputs="y, seen, v/Assign")
    assert assert_same_behaviour(graph, after, [("v/Assign", {}), ("y:0", {"x:0": 2}), ("seen:0", {})])[-1] == 2
    assert not after.library.function


def test_merging_joins_no_mutations_and_no_random_ops():
    with building() as graph:
        v, one = variable("v", 0, resource=False), tf.constant(1)
        tf.group([v1.assign_add(v, one, use_locking=True) for _ in range(2)], name="bump")
        tf.subtract(tf.random.uniform([4]), tf.random.uniform([4]), name="noise")
    after = convert(graph, "deploy", outputs="bump, noise, v, v/Assign")
    *_, count, noise = run(after, [("v/Assign", {}), ("bump", {}), ("v:0", {}), ("noise:0", {})])
    assert count == 2 and noise.any()


def test_pruning_a_body_keeps_its_effects():
    def body(a):
        tf.sin(a)
        v.assign_add(a)
        return -a

    with building() as graph:
        v = variable("v", 1.0)
        tf.identity(tf.function(body)(placeholder("x", shape=[])), name="y")
        tf.identity(v.read_value(), name="seen")
    after = convert(graph, "prune", outputs="y, seen, v/Assign")
    assert assert_same_behaviour(graph, after, [("v/Assign", {}), ("y:0", {"x:0": 2}), ("seen:0", {})])[-1] == 3
    assert "Sin" not in ops_of(after)


@pytest.mark.parametrize(
    ("dtype", "shape", "text", "value"),
    [
        (tf.float32, [2], "0.5", [0.5, 0.5]),
        (tf.half, None, "-2", -2),
        (tf.int64, [None, 2], "[[1, -2], [3, 4]]", [[1, -2], [3, 4]]),
        (tf.string, [], "[a b", "[a b"),
        (tf.string, [2], "['a', 'b']", ["a", "b"]),
        (tf.complex64, [], "1+2j", 1 + 2j),
    ],
)
def test_a_pinned_input_is_as_if_it_were_fed(dtype, shape, text, value):
    with building() as graph:
        tf.identity(placeholder("x", dtype, shape), name="y")
    after = convert(graph, f'pin-input(name=x, value="{text}")')
    assert_equal(run(after, [("y:0", {})]), run(graph, [("y:0", {"x:0": value})]))


@both_kinds_of_control_flow
def test_pinning_removes_the_training_branch(functional):
    with building(functional=functional) as graph:
        x, training = placeholder("x", shape=[3]), v1.placeholder_with_default(True, [], "training")
        tf.identity(tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: tf.tanh(x)), name="y")
    after = convert(graph, "pin-input(name=training, value=false) deploy", outputs="y")
    assert_equal(run(after, [("y:0", {"x:0": X})]), run(graph, [("y:0", {"x:0": X, "training:0": False})]))
    assert ops_of(after) <= {"Placeholder", "Tanh", "Identity"}


@settings(max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(NODES, st.lists(PICK, min_size=1, max_size=4))
def test_random_graphs_keep_their_results_and_effects(nodes, fetched):
    built = RandomGraph(nodes)
    outputs = [built.pick(index) for index in fetched]
    steps = [("init", {})]
    for tensors in [*([output] for output in outputs), outputs]:
        steps += [([tensor.name for tensor in tensors], least_feeds(tensors, [])), (built.reads, {})]
    names = [tensor.name for tensor in outputs] + built.reads + ["init"]
    inputs = list(least_feeds(outputs, []))
    assert_same_behaviour(built.graph, convert(built.graph, "deploy", inputs=inputs, outputs=names), steps)


@pytest.mark.parametrize("reader", ["bias", "norm", "relu"])
@pytest.mark.parametrize("is_inside", [False, True])
@pytest.mark.parametrize(("groups", "channels"), [(1, 4), (2, 4), (2, None)])
def test_a_convolution_in_groups_that_leaves_xla_is_not_fused(reader, is_inside, groups, channels):
    def read(x, b):
        if reader == "norm":
            return v1.nn.fused_batch_norm(x, b, b, b, b * b, is_training=False)[0]
        return tf.nn.bias_add(x, b) if reader == "bias" else tf.nn.relu(x) * b

    def convolve(x, b):
        y = tf.nn.conv2d(x, normal(2, 2, 4 // groups, 4), 1, "SAME")
        return read(y, b) if is_inside else y

    with building(functional=True) as graph:
        x, b = placeholder("x", shape=[1, 3, 3, channels]), placeholder("b", shape=[4])
        y = tf.function(convolve, jit_compile=True, autograph=False)(x, b)
        tf.tanh(y if is_inside else read(y, b), name="y")
    after, steps = convert(graph, "deploy", outputs="y"), [("y:0", {"x:0": normal(1, 3, 3, 4), "b:0": [1, 2, 3, 4]})]
    for grappler in (False, True):
        assert_equal(run(after, steps, grappler=grappler), run(graph, steps), exact=False, tolerance=1e-5)
    assert not after.library.function
    assert ("Identity" in ops_outside(after)) == (groups > 1 and reader != "relu")


def test_what_simplify_adds_to_a_branch_is_known_to_be_there():
    with building() as graph:
        x, v = placeholder("x", shape=[3]), variable("v", X, resource=False)

        def branch(x):
            return tf.where(True, x + v1.assign_add(v, X), tf.exp(x))

        chosen = tf.cond(placeholder("p", tf.bool, []), lambda: branch(x), lambda: branch(-x))
        tf.add(tf.raw_ops.AccumulateNV2(inputs=[chosen, chosen], shape=[3]), 1.0, name="y")
    after = convert(graph, "simplify wrap-islands", outputs="y, v/Assign")
    assert_same_behaviour(graph, after, [("v/Assign", {}), *(("y:0", {"x:0": X, "p:0": p}) for p in (True, False))])
    assert "SelectV2" not in ops_of(after)
