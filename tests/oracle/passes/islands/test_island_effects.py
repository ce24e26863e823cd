"""After wrap-islands, effects happen as often as before, and in the same order."""

import pytest
import tensorflow as tf

from tests.oracle.support import (
    X,
    both_kinds_of_variable,
    building,
    check_islands,
    convert,
    ops_inside,
    ops_outside,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)


@with_and_without_grappler
@both_kinds_of_variable
def test_writes_keep_their_number_and_order(resource, grappler):
    with building() as graph:
        x, total = placeholder("x"), variable("total", 1.0, resource=resource)
        with tf.control_dependencies([total.assign_add(tf.square(x))]):
            doubled = total.assign(total.read_value() * 2)
        with tf.control_dependencies([doubled]):
            tf.sin(x, name="writes")
        tf.cos(x, name="pure")
        tf.add(total, 0.5, name="reads")
    steps = [("total/Assign", {})]
    for name in ("writes:0", "pure:0", "writes:0", ["writes:0", "pure:0"]):
        steps += [(name, {"x:0": 3}), ("reads:0", {})]
    wrapped = check_islands(graph, steps, grappler=grappler)
    assert ("AssignAddVariableOp" if resource else "Square") in ops_inside(wrapped)


@with_and_without_grappler
def test_an_assertion_guards_only_its_own_output(grappler):
    with building() as graph:
        x = placeholder("x")
        with tf.control_dependencies([tf.debugging.Assert(x > 0, ["not positive"])]):
            tf.sqrt(x, name="guarded")
        tf.abs(x, name="free")
    wrapped = check_islands(graph, [("free:0", {"x:0": -1}), ("guarded:0", {"x:0": 4})], grappler=grappler)
    assert "Assert" in ops_inside(wrapped)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        run(wrapped, [("guarded:0", {"x:0": -1})], grappler=grappler)


@with_and_without_grappler
@pytest.mark.parametrize("accumulate", [False, True], ids=["inlined", "called"])
def test_seeded_random_ops_continue_across_runs_and_fetch_sets(accumulate, grappler):
    with building() as graph:
        v1.set_random_seed(1)
        first, second = tf.random.uniform([3], seed=2), tf.random.normal([3], seed=3)
        if accumulate:
            first = tf.raw_ops.AccumulateNV2(inputs=[first, first], shape=[3])
        tf.sin(first, name="a")
        tf.cos(second, name="b")
        tf.add(first, second, name="c")
    fetches = ["a:0", "a:0", "b:0", ["a:0", "b:0"], "c:0", ["c:0", "a:0"], "b:0", "a:0"]
    wrapped = check_islands(graph, [(names, {}) for names in fetches], grappler=grappler)
    assert {"RandomUniform", "RandomStandardNormal"} <= ops_inside(wrapped)


@with_and_without_grappler
def test_a_queue_stays_outside_and_loses_nothing(grappler):
    with building() as graph:
        queue = tf.queue.FIFOQueue(10, [tf.float32], shapes=[[]])
        queue.enqueue_many(tf.square(placeholder("x")), name="put")
        tf.sqrt(queue.dequeue(), name="take")
        tf.negative(queue.size(), name="size")
    steps = [("put", {"x:0": X}), *[(name, {}) for name in ("size:0", "take:0", "size:0", "take:0", "size:0")]]
    wrapped = check_islands(graph, steps, grappler=grappler)
    assert "Sqrt" in ops_inside(wrapped)
    assert {"FIFOQueueV2", "QueueDequeueV2"} <= ops_outside(wrapped)


@with_and_without_grappler
def test_tables_are_initialized_outside_and_read_inside(grappler):
    with building() as graph:
        fixed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
        growing = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
        keys = placeholder("words", tf.string)
        tf.add(fixed.lookup(keys), growing.lookup(keys), name="y")
        tf.group(growing.insert(keys, fixed.lookup(keys) * 10), name="insert")
        v1.tables_initializer(name="init")
    look_up = ("y:0", {"words:0": ["a", "b", "c"]})
    wrapped = check_islands(graph, [("init", {}), look_up, ("insert", {"words:0": ["b"]}), look_up], grappler=grappler)
    assert "LookupTableFindV2" in ops_inside(wrapped)


def test_a_python_function_is_called_once_for_each_fetch():
    calls = []
    with building() as graph:
        x = placeholder("x")
        logged = v1.py_func(lambda value: calls.append(float(value)) or value, [x], tf.float32)
        tf.sin(logged, name="a")
        tf.cos(logged, name="b")
        tf.tanh(x, name="silent")
    wrapped = convert(graph)
    run(wrapped, [("a:0", {"x:0": 1}), ("silent:0", {"x:0": 2}), (["a:0", "b:0"], {"x:0": 3})])
    assert "PyFunc" in ops_inside(wrapped)
    assert calls == [1, 3]


def test_a_target_without_outputs_still_runs():
    with building() as graph:
        tf.group(tf.raw_ops.Assert(condition=placeholder("x") > 0, data=["not positive"]), name="check")
    wrapped = check_islands(graph, [("check", {"x:0": 1})])
    assert "Assert" in ops_inside(wrapped)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        run(wrapped, [("check", {"x:0": -1})])
