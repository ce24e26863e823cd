"""raise-control-flow and lower-control-flow keep results, feeds and effects."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.dialect.control_flow import CALL_FORMS, V1_CONTROL_FLOW
from tests.oracle.support import (
    X,
    assert_same_behaviour,
    building,
    convert,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)
from tests.support import ops_of

FUNCTIONAL = {op for op in CALL_FORMS if "Call" not in op}


def nested(x, p, n):
    def step(i, h):
        inner = tf.while_loop(lambda j, _: j < i, lambda j, g: (j + 1, tf.tanh(g) + x), [0, h])[1]
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: inner * 2, lambda: tf.constant(X))

    return tf.cond(p, lambda: tf.while_loop(lambda i, _: i < n, step, [0, x])[1], lambda: -x)


def growing(x, p, n):
    shapes = [tf.TensorShape([]), tf.TensorShape([None])]
    return tf.shape(v1.while_loop(lambda i, _: i < n, lambda i, h: (i + 1, tf.concat([h, x], 0)), [0, x], shapes)[1])


def chained(x, p, n):
    """Conditionals on one predicate, whose Switches become shared."""
    a, b = tf.cond(p, lambda: (x + 1, x * 3), lambda: (x, x - 1))
    return tf.cond(p, lambda: (x + 1) * a, lambda: b)


def cases(x, p, n):
    return tf.switch_case(n, [lambda: x, lambda: tf.exp(x), lambda: nested(x, p, n)])


def arrays(x, p, n):
    return tf.scan(lambda total, item: total * 2 + item, x)


def differentiated(x, p, n):
    return tf.gradients(tf.cond(p, lambda: tf.tanh(x) * x, lambda: tf.exp(x)), x)[0]


def accumulating(x, p, n):
    return tf.cond(p, lambda: tf.raw_ops.AccumulateNV2(inputs=[x, x * 2], shape=[3]), lambda: x)


def counting(x, p, n):
    count = variable("count", 0.0)

    def step(i):
        with tf.control_dependencies([tf.cond(p, lambda: count.assign_add(1.0), lambda: count.assign_add(10.0))]):
            return i + 1

    with tf.control_dependencies([count.assign(100.0)]):
        end = tf.while_loop(lambda i: i < n, step, [0], parallel_iterations=1)
    with tf.control_dependencies(tf.nest.flatten(end)):
        return x + count.read_value()


def counting_tests(x, p, n):
    """The effect in the condition waits for the loop's variable only through a constant."""
    count = variable("count", 0.0)

    def goes_on(i):
        with tf.control_dependencies([i]), tf.control_dependencies([count.assign_add(1.0)]):
            return i < n

    with tf.control_dependencies([count.assign(tf.reduce_sum(x))]):
        start = tf.identity(0)
    end = tf.while_loop(goes_on, lambda i: i + 1, [start], parallel_iterations=1)
    with tf.control_dependencies(tf.nest.flatten(end)):
        return x + count.read_value()


def model(compute, *, functional=False, in_function=False):
    with building(functional=functional) as graph:
        inputs = placeholder("x", shape=[3]), placeholder("p", tf.bool, []), placeholder("n", tf.int32, [])
        tf.identity((tf.function(compute, autograph=False) if in_function else compute)(*inputs), name="y")
    return graph.as_graph_def()


STEPS = [("y:0", {"x:0": X, "p:0": p, "n:0": n}) for p in (True, False) for n in (0, 1, 4)]
MODELS = [nested, growing, chained, cases, arrays, counting]


@with_and_without_grappler
@pytest.mark.parametrize("first", ["none", "deploy"])
@pytest.mark.parametrize("compute", [*MODELS, differentiated, accumulating, counting_tests])
def test_raising_and_lowering_again(compute, first, grappler):
    before = model(compute)
    raised = convert(before, f"{first} raise-control-flow", inputs="x,p,n", outputs="y")
    lowered = convert(raised, "lower-control-flow", outputs="y")
    assert (
        ops_of(raised).isdisjoint(V1_CONTROL_FLOW)
        and ops_of(lowered).isdisjoint(FUNCTIONAL)
        and not lowered.library.function
    )
    for after in (raised, lowered):
        assert_same_behaviour(before, after, STEPS, grappler=grappler)


@with_and_without_grappler
@pytest.mark.parametrize("form", ["lowered", "kernel", "in a function"])
@pytest.mark.parametrize("compute", MODELS)
def test_lowering_and_raising_again(compute, form, grappler):
    before = model(compute, functional=True, in_function=form == "in a function" and compute is not counting)
    if form == "kernel":
        before = convert(before, "remove-attribute(attribute_name=_lower_using_switch_merge)", outputs="y")
    lowered = convert(before, "lower-control-flow", outputs="y")
    raised = convert(lowered, "raise-control-flow", outputs="y")
    assert ops_of(lowered).isdisjoint(FUNCTIONAL) and ops_of(raised).isdisjoint(V1_CONTROL_FLOW)
    for after in (lowered, raised):
        assert_same_behaviour(before, after, STEPS, grappler=grappler)


@with_and_without_grappler
@pytest.mark.parametrize("kind", ["loop", "conditional"])
def test_no_output_gains_a_feed_or_an_effect(kind, grappler):
    with building() as graph:
        x, z, count = placeholder("x", shape=[3]), placeholder("z", shape=[3]), variable("count", 0.0)
        tf.identity(count.read_value(), name="total")

        def step(a, b):
            return a * 2, b + count.assign_add(1.0)

        if kind == "loop":
            _, a, b = v1.while_loop(
                lambda i, *_: i < 3, lambda i, *h: (i + 1, *step(*h)), [0, x, z], parallel_iterations=1
            )
        else:
            a, b = tf.cond(tf.reduce_sum(x) > 0, lambda: step(x, z), lambda: (x, z))
        tf.identity(a, name="a"), tf.identity(b, name="b")
    steps = [("count/Assign", {}), ("a:0", {"x:0": X}), ("total:0", {}), ("b:0", {"x:0": X, "z:0": X}), ("total:0", {})]
    for pipeline in ("raise-control-flow", "raise-control-flow lower-control-flow raise-control-flow"):
        after = convert(graph, pipeline)
        assert ops_of(after).isdisjoint(V1_CONTROL_FLOW)
        results = assert_same_behaviour(graph, after, steps, grappler=grappler)
        assert results[2] == 0 < results[4]


def test_an_input_of_a_lowered_op_keeps_its_wait_to_itself():
    with building(functional=True) as graph:
        x, count = placeholder("x", shape=[3]), variable("count", 0.0)
        tf.identity(count.read_value(), name="total")
        with tf.control_dependencies([count.assign_add(1.0)]):
            late = tf.identity(x)
        a, b = tf.cond(tf.reduce_sum(x) > 0, lambda: (-x, -late), lambda: (x, late))
        tf.identity(a, name="a"), tf.identity(b, name="b")
    steps = [("count/Assign", {}), ("a:0", {"x:0": X}), ("total:0", {})]
    assert assert_same_behaviour(graph, convert(graph, "remove-identities"), steps)[2] == 0


def test_grappler_keeps_the_effects_behind_a_branch_that_a_constant_rules_out():
    with building(functional=True) as graph:
        x, count = placeholder("x", shape=[3]), variable("count", 0.0)
        tf.identity(count.read_value(), name="total")
        with tf.control_dependencies([count.assign_add(1.0)]):
            late = tf.exp(x)
        tf.identity(tf.cond(tf.constant(True), lambda: -x, lambda: late), name="y")
    steps = [("count/Assign", {}), ("y:0", {"x:0": X}), ("total:0", {})]
    for pipeline in ("lower-control-flow", "lower-control-flow raise-control-flow"):
        assert run(convert(graph, pipeline), steps, grappler=True)[2] == run(graph, steps)[2] == 1


def test_a_merge_keeps_its_name_and_its_index():
    before = model(chained)
    after = convert(before, "raise-control-flow", outputs="y,cond/Merge:1")
    assert ops_of(after).isdisjoint(V1_CONTROL_FLOW)
    assert_same_behaviour(before, after, [(["cond/Merge:0", "cond/Merge:1"], feeds) for _, feeds in STEPS])


def on_a_ref(x, p, n):
    count = variable("count", 0, resource=False)
    return tf.while_loop(lambda i: i < n, lambda i: i + tf.cond(p, lambda: v1.assign_add(count, 1), lambda: 1), [0])[0]


@pytest.mark.parametrize(
    ("compute", "names", "reason"),
    [
        (on_a_ref, "y", "ref variable"),
        (lambda x, p, n: tf.gradients(nested(x, p, n), x)[0], "y", "stacks"),
        (lambda x, p, n: tf.cond(p, lambda: tf.exp(x), lambda: x), "y,cond/Exp", "preserved name"),
    ],
)
def test_what_cannot_be_raised_stays_whole(compute, names, reason):
    module = gx.load(before := model(compute))
    assert reason in str(gx.transform(module, "raise-control-flow", outputs=names))
    assert {n.name for n in before.node if n.op in V1_CONTROL_FLOW} == {
        n.name for n in module.graph if n.op in V1_CONTROL_FLOW
    }


@pytest.mark.parametrize("value", [np.int32(2), np.float32(0), np.zeros(2, "f"), np.zeros(0, "?")])
def test_a_kernel_takes_any_predicate(value):
    with building(functional=True) as graph:
        x = placeholder("x", shape=[3])
        branches = [tf.function(f).get_concrete_function(x) for f in (lambda a: a + 1, lambda a: a - 1)]
        test = placeholder("p", tf.as_dtype(value.dtype))
        tf.raw_ops.If(
            cond=test, input=[x], Tout=[tf.float32], then_branch=branches[0], else_branch=branches[1], name="y"
        )
    after = convert(graph, "lower-control-flow")
    assert "If" not in ops_of(after)
    assert_same_behaviour(graph, after, [("y:0", {"x:0": X, "p:0": value})])


def test_a_loop_with_session_state_fits_an_island_once_raised():
    def staging(x, p, n):
        def step(i, h):
            with tf.control_dependencies([tf.raw_ops.Stage(values=[h], shared_name="area")]):
                return i + 1, tf.tanh(h)

        return tf.while_loop(lambda i, _: i < n, step, [0, x])[1]

    before = model(staging)
    assert not gx.transform(gx.load(before), "wrap-islands", outputs="y").changed
    after = convert(before, "raise-control-flow wrap-islands", outputs="y")
    assert "While" in ops_of(after) and all(node.op != "While" for node in after.node)
    assert_same_behaviour(before, after, STEPS)
