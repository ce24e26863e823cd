"""simplify-loops and unroll-loops against TensorFlow, and against TFLite."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import list_ops

import graphxform as gx
from tests.oracle.support import (
    assert_equal,
    assert_same_behaviour,
    building,
    convert,
    graph_of,
    placeholder,
    repeat,
    run,
    v1,
    variable,
    with_and_without_grappler,
)
from tests.support import node_defs

ROWS = np.random.default_rng(0).uniform(-1, 1, [3, 2, 4]).astype(np.float32)
KERNEL = np.random.default_rng(1).uniform(-1, 1, [8, 16]).astype(np.float32)

lowered_or_not = pytest.mark.parametrize("lowered", [False, True], ids=["kernel", "lowered"])
either_pass = pytest.mark.parametrize("pipeline", ["simplify-loops", "unroll-loops", "simplify-loops unroll-loops"])


def lstm(x):
    kernel, rows = tf.constant(KERNEL), list_ops.tensor_list_from_tensor(x, [-1, 4])

    def step(i, h, c, items):
        row = list_ops.tensor_list_get_item(rows, i, tf.float32, [-1, 4])
        new, keep, show, given = tf.split(tf.concat([row, h], 1) @ kernel, 4, 1)
        c = tf.sigmoid(keep) * c + tf.sigmoid(new) * tf.tanh(given)
        h = tf.sigmoid(show) * tf.tanh(c)
        return i + 1, h, c, list_ops.tensor_list_set_item(items, i, h)

    zeros, items = tf.zeros([tf.shape(x)[1], 4]), list_ops.tensor_list_reserve([-1, 4], 3, tf.float32)
    items = tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, [0, zeros, zeros, items])[3]
    return list_ops.tensor_list_stack(items, tf.float32, 3, [-1, 4])


def triangle(x):
    def outer(i, h):
        return i + 1, tf.while_loop(lambda j, _: j < i, lambda j, g: (j + 1, tf.sin(g) + x), [0, h])[1]

    return tf.while_loop(lambda i, _: i < 4, outer, [0, x])[1]


def unwritten(x):
    items = tf.TensorArray(tf.float32, 5, element_shape=[None, 4], infer_shape=False)
    return tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 2, a.write(i, x[i])), [0, items])[1].stack()


def growing(x):
    items = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    items = tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, x[i] * 2)), [0, items])[1]
    return tf.concat([items.concat(), items.gather([2, 0])[0]], 0) * tf.cast(items.size(), tf.float32)


def never(x):
    items = tf.TensorArray(tf.float32, 0, element_shape=[2, 4])
    return tf.while_loop(lambda i, _: i < 0, lambda i, a: (i + 1, a.write(i, x[i])), [0, items])[1].stack()


def branching(x):
    half = tf.constant(0.5)

    def step(i, h):
        return i + 1, tf.cond(tf.reduce_sum(h) > 0, lambda: (h * half, tf.cos(x)), lambda: (h + half, x))[0]

    return tf.while_loop(lambda i, _: i < 3, step, [0, x])[1]


def built(graph, lowered):
    message = graph.as_graph_def()
    for node in node_defs(message):
        if "_lower_using_switch_merge" in node.attr:
            node.attr["_lower_using_switch_merge"].b = lowered
    return message


def network(make, lowered=True):
    return built(graph_of(make, ROWS.shape, functional=True), lowered)


def changed(graph, pipeline, outputs):
    module = gx.load(graph)
    assert gx.transform(module, pipeline, outputs=outputs).changed
    if "unroll" in pipeline:
        assert not [n.op for n in module.nodes() if "While" in n.op or "List" in n.op]
    return gx.to_graph_def(module)


@with_and_without_grappler
@lowered_or_not
@either_pass
@pytest.mark.parametrize("make", [lstm, triangle, unwritten, growing, never, branching])
def test_the_results_stay(make, pipeline, lowered, grappler):
    before = network(make, lowered)
    assert_same_behaviour(before, changed(before, pipeline, ["y"]), [("y:0", {"x:0": ROWS})], grappler=grappler)


@with_and_without_grappler
@lowered_or_not
@either_pass
def test_each_output_keeps_its_effects(pipeline, lowered, grappler):
    with building(functional=True) as graph:
        x, total = placeholder("x", shape=[]), variable("total", 1.0)

        def step(i, a, b, spare):
            with tf.control_dependencies([total.assign(total * 2 + a)]):
                return i + 1, a + 1, b + total, spare * 2

        with tf.control_dependencies([total.assign_add(100.0)]):
            late = tf.identity(x)
        _, a, b, _ = tf.while_loop(lambda i, *_: i < 3, step, [0, x, late, x])
        names = [tf.identity(value, name).op.name for value, name in ((a, "a"), (b, "b"), (total, "read"))]
    before, feeds = built(graph, lowered), {"x:0": 0.5}
    steps = [step for name in ("a:0", "b:0") for step in (("total/Assign", {}), (name, feeds), ("read:0", {}))]
    after = changed(before, pipeline, [*names, "total/Assign"])
    if lowered:  # `late` races with the loop's own writes for `b`
        steps = steps[:3]
    assert_same_behaviour(before, after, steps, grappler=grappler)


def test_a_call_gains_no_effect_that_nothing_waits_for():
    """Such an effect runs only if the call's results are unread, as they would be in all copies but the last."""
    with building(functional=True) as graph:
        x, total = placeholder("x", shape=[]), variable("total", 0.0)

        def counted(a):
            tf.raw_ops.AssignAddVariableOp(resource=total.handle, value=1.0)
            return tf.tanh(a)

        call = v1.wrap_function(counted, [tf.TensorSpec([])])
        tf.identity(tf.function(lambda: repeat(3, lambda *_: call(x), x))(), "y")
        tf.identity(total, "read")
    after = convert(graph, "unroll-loops", outputs="y,read,total/Assign")
    steps = [("total/Assign", {}), ("y:0", {"x:0": 0.5}), ("read:0", {})]
    assert assert_same_behaviour(graph, after, steps)[-1] == 0


def test_iterations_that_run_one_at_a_time_stay_in_order():
    with building() as graph:
        total = variable("total", 1.0)

        def step(i, h):
            seen = total.read_value() * 2
            with tf.control_dependencies([total.assign_add(seen)]):
                return i + 1, h + seen

        tf.identity(tf.while_loop(lambda i, _: i < 3, step, [0, 0.0], parallel_iterations=1)[1], "y")
    after = convert(graph, "raise-control-flow unroll-loops", outputs="y,total/Assign")
    assert assert_same_behaviour(graph, after, [("total/Assign", {}), ("y:0", {})])[1] == 26


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("in_a_call", [False, True])
def test_iterations_draw_different_numbers(seed, in_a_call):
    def draw(_):
        return tf.random.uniform([4], seed=seed)

    with building(functional=True) as graph:
        each = tf.function(draw, autograph=False) if in_a_call else draw
        tf.identity(tf.map_fn(each, tf.zeros(3)), "y")
    module = gx.load(graph)
    report = gx.transform(module, "unroll-loops inline-calls", outputs="y")
    assert ("from a seed" in str(report)) == bool(module.graph.with_ops({"While"})) == bool(seed)
    assert len(np.unique(run(gx.to_graph_def(module), [("y:0", {})])[0], axis=0)) == 3


@either_pass
def test_an_output_of_a_lowered_loop_gains_no_feed(pipeline):
    with building(functional=True) as graph:
        starts = [0, placeholder("x", shape=[]), placeholder("other", shape=[]), 1.0]
        _, a, b, _ = tf.while_loop(lambda i, *_: i < 2, lambda i, a, b, c: (i + 1, a * 2, b * a, c + 1), starts)
        names = [tf.identity(a, "a").op.name, tf.identity(b, "b").op.name]
    assert_same_behaviour(graph, changed(graph, pipeline, names), [("a:0", {"x:0": 3.0})])


def test_a_conditional_that_only_writes_is_trimmed_beside_a_pure_one():
    with building(functional=True) as graph:
        x, total = placeholder("x", shape=[]), variable("total", 1.0)
        first = tf.cond(x > 0, lambda: x * 2, lambda: -x)

        def add():
            total.assign_add(first, read_value=False)
            return first, x

        tf.identity(tf.cond(x > 1, add, lambda: (x, first))[0], name="y")
        tf.identity(total, name="sum")
    after = convert(graph.as_graph_def(), "remove-identities simplify-loops", outputs=["y", "sum", "total/Assign"])
    assert [len(node.attr["Tout"].list.type) for node in after.node if node.op == "If"] == [1]
    steps = [("total/Assign", {}), ("y:0", {"x:0": 3}), ("y:0", {"x:0": -1}), ("sum:0", {})]
    assert assert_same_behaviour(graph.as_graph_def(), after, steps)[1:3] == [6, -1]


@pytest.mark.parametrize("pipeline", ["simplify-loops", "unroll-loops", "deploy"])
def test_tflite_takes_an_lstm(pipeline, tmp_path):
    before, path = network(lstm), tmp_path / "lstm.pb"
    path.write_bytes(convert(before, pipeline, outputs=["y"]).SerializeToString())
    interpreter = tf.lite.Interpreter(
        model_content=v1.lite.TFLiteConverter.from_frozen_graph(str(path), ["x"], ["y"]).convert()
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], ROWS)
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert_equal([result], run(before, [("y:0", {"x:0": ROWS})]), exact=False, tolerance=1e-5)
