"""What TensorFlow makes of graphs after the deploy preset."""

import tensorflow as tf

from tests.oracle.support import X, assert_same_behaviour, building, convert, ops_outside, placeholder, variable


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
