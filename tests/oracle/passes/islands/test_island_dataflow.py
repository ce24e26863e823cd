"""wrap-islands on the conditionals and loops of TensorFlow 1."""

import pytest
import tensorflow as tf

from tests.oracle.support import (
    X,
    both_kinds_of_variable,
    building,
    check_islands,
    ops_inside,
    ops_outside,
    placeholder,
    repeat,
    run,
    v1,
    variable,
    with_and_without_grappler,
)


def nested_cond(x, n):
    return tf.cond(n > 0, lambda: tf.cond(n > 2, lambda: tf.sin(x), lambda: x * 2), lambda: tf.constant(X))


def cond_in_loop(x, n):
    return repeat(n, lambda i, value: tf.cond(i > 0, lambda: value + x, lambda: tf.sin(value)), x)


def loop_in_cond(x, n):
    return tf.cond(n > 1, lambda: repeat(n, lambda _, value: value * 2, x), lambda: -x)


def nested_loop(x, n):
    return repeat(n, lambda i, outer: repeat(i, lambda _, inner: inner + x, outer), x)


def scan(x, n):
    return tf.scan(lambda total, item: total + item * tf.cast(n, tf.float32), tf.map_fn(tf.sin, x))


def loop_gradient(x, n):
    return tf.gradients(scan(cond_in_loop(x, n), n), x)[0]


def switch_case(x, n):
    return tf.switch_case(n, [lambda: x + 1, lambda: tf.sin(x), lambda: x * 3])


@with_and_without_grappler
@pytest.mark.parametrize("body", [nested_cond, cond_in_loop, loop_in_cond, nested_loop, scan, loop_gradient])
def test_control_flow_goes_inside_whole(body, grappler):
    with building() as graph:
        tf.identity(body(placeholder("x", shape=[3]), placeholder("n", tf.int32, [])), name="y")
    steps = [("y:0", {"x:0": X, "n:0": n}) for n in (0, 1, 3)]
    wrapped = check_islands(graph, steps, grappler=grappler, outputs="y")
    assert "Merge" in ops_inside(wrapped)
    assert "Merge" not in ops_outside(wrapped)


@pytest.mark.parametrize("body", [nested_cond, cond_in_loop, loop_in_cond, nested_loop, scan, switch_case])
def test_unconsumed_exits_and_pivots_do_no_harm(body):
    with building() as graph:
        tf.tanh(body(placeholder("x", shape=[3]), placeholder("n", tf.int32, [])), name="y")
    assert "Tanh" in ops_inside(check_islands(graph, [("y:0", {"x:0": X, "n:0": n}) for n in (0, 1, 3)]))


def test_an_unconsumed_exit_needs_only_its_own_feeds():
    with building() as graph:
        count, value = tf.while_loop(
            lambda i, _: i < 3, lambda i, value: (i + 1, value * 2), (0, tf.sin(placeholder("x", shape=[3])))
        )
        tf.tanh(value, name="y")
    assert "Tanh" in ops_inside(check_islands(graph, [(count.name, {}), ("y:0", {"x:0": X})]))


@with_and_without_grappler
def test_a_dead_output_stays_dead_and_spares_the_live_one(grappler):
    with building() as graph:
        untaken, taken = tf.raw_ops.Switch(data=tf.exp(placeholder("x")), pred=placeholder("p", tf.bool))
        tf.sin(untaken, name="if_false")
        tf.cos(taken, name="if_true")
    steps = [("if_true:0", {"x:0": X, "p:0": True}), ("if_false:0", {"x:0": X, "p:0": False})]
    wrapped = check_islands(graph, steps, grappler=grappler)
    assert ops_inside(wrapped) == {"Exp"}
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not have value"):
        run(wrapped, [("if_false:0", {"x:0": X, "p:0": True})], grappler=grappler)


@with_and_without_grappler
@both_kinds_of_variable
def test_a_write_happens_only_on_the_branch_taken(resource, grappler):
    with building() as graph:
        total, n = variable("total", 0, resource=resource), placeholder("n", tf.int32, [])

        def add(amount):
            with tf.control_dependencies([total.assign_add(amount)]):
                return tf.identity(amount)

        tf.square(repeat(n, lambda i, last: tf.cond(i > 1, lambda: add(last + 1), lambda: last), 1), name="y")
        tf.negative(total, name="reads")
    steps = [("total/Assign", {})]
    for count in (1, 5, 0):
        steps += [("y:0", {"n:0": count}), ("reads:0", {})]
    assert "Square" in ops_inside(
        check_islands(graph, steps, grappler=grappler, keep="total/Assign", outputs="y,reads")
    )


def test_a_tensor_array_is_not_split_between_islands():
    with building() as graph:
        array = tf.TensorArray(tf.float32, 2, clear_after_read=False).write(0, tf.sin(placeholder("x")))
        tf.exp(array.read(0), name="first")
        tf.exp(array.write(1, placeholder("z")).stack(), name="both")
    steps = [("first:0", {"x:0": X}), (["first:0", "both:0"], {"x:0": X, "z:0": X})]
    assert "Sin" in ops_inside(check_islands(graph, steps))


def test_a_branch_can_be_kept():
    with building() as graph:
        x = tf.exp(placeholder("x"))
        tf.tanh(v1.cond(placeholder("p", tf.bool, []), lambda: tf.sin(x, name="kept"), lambda: -x), name="y")
    steps = [(["y:0", "cond/kept:0"], {"x:0": X, "p:0": True}), ("y:0", {"x:0": X, "p:0": False})]
    assert "Tanh" in ops_inside(check_islands(graph, steps, keep="cond/kept"))
