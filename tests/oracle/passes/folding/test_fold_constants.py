"""fold-constants keeps what a session computes, and what it does on the way."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.oracle.support import (
    X,
    assert_same_behaviour,
    both_kinds_of_control_flow,
    building,
    convert,
    ops_outside,
    placeholder,
    run,
    v1,
    variable,
    wiring,
)

FEEDS = [{"x:0": X, "p:0": p} for p in (True, False)]


def check(build, pipeline="fold-constants", *, functional=False, resource=False, add_shapes=False):
    """Fold `y = build(x, p, v)`, and compare y, and the variable v after each run."""
    with building(functional=functional) as graph:
        x, p, v = placeholder("x", shape=[3]), placeholder("p", tf.bool, []), variable("v", 1.0, resource=resource)
        tf.identity(build(x, p, v), "y")
        tf.identity(v, "state")
        tf.group(v.initializer, name="init")
    before, outputs = graph.as_graph_def(add_shapes=add_shapes), "y,state,init"
    after = convert(before, pipeline, outputs=outputs)
    steps = [("init", {}), *(step for feeds in FEEDS for step in [("y:0", feeds), ("state:0", {})])]
    assert_same_behaviour(before, after, steps)
    if pipeline == "fold-constants":
        assert wiring(convert(after, pipeline, outputs=outputs)) == wiring(after)
    return after


def known(truth):
    """A predicate that TensorFlow's Python does not resolve itself."""
    return tf.raw_ops.Less(x=tf.raw_ops.Neg(x=1.0), y=0.0 if truth else -2.0)


def loop(body, start, trips=3):
    return v1.while_loop(lambda i, _: i < trips, lambda i, a: (i + 1, body(a)), (0, start))[1]


def after(effect, value):
    with tf.control_dependencies([effect]):
        return tf.identity(value)


def bump(v):
    return v1.assign_add(v, 1.0)


def static_shape(value):
    return tf.cast(tf.raw_ops.Shape(input=value), tf.float32)


CONDITIONALS = {
    "plain": lambda k, x, p, v: v1.cond(k, lambda: x + 1, lambda: x * 2),
    "constants": lambda k, x, p, v: v1.cond(k, lambda: tf.constant(1.0), lambda: tf.constant(2.0)) * 3,
    "known_outside": lambda k, x, p, v: v1.cond(k, lambda: v1.cond(p, lambda: x, lambda: -x), lambda: x * 2),
    "known_inside": lambda k, x, p, v: v1.cond(p, lambda: v1.cond(k, lambda: tf.ones(3), lambda: -x), lambda: x * 2),
    "in_loop": lambda k, x, p, v: loop(lambda a: v1.cond(k, lambda: a + x, lambda: tf.ones(3)), x),
    "around_loop": lambda k, x, p, v: v1.cond(k, lambda: loop(lambda a: a * x, x), lambda: x),
    "update": lambda k, x, p, v: v1.cond(k, lambda: after(bump(v), x), lambda: x * v),
    "update_in_loop": lambda k, x, p, v: loop(lambda a: v1.cond(k, lambda: after(bump(v), a), lambda: a), x),
    "assertion": lambda k, x, p, v: v1.cond(k, lambda: after(tf.Assert(k, [x]), x), lambda: -x),
    "gradient": lambda k, x, p, v: tf.gradients(v1.cond(k, lambda: x * x, lambda: tf.sin(x)), x)[0],
    "loop_gradient": lambda k, x, p, v: tf.gradients(loop(lambda a: v1.cond(k, lambda: a * x, lambda: -a), x), x)[0],
    "case": lambda k, x, p, v: v1.case([(known(False), lambda: x), (k, lambda: -x)], lambda: x * 2, exclusive=True),
    "index": lambda k, x, p, v: tf.switch_case(tf.cast(k, tf.int32) * 7, [lambda: x + 1, lambda: -x]),
    "effect_in_predicate": lambda k, x, p, v: v1.cond(after(bump(v), k), lambda: tf.ones(3), lambda: x),
    "effect_outside": lambda k, x, p, v: (lambda b: v1.cond(k, lambda: x + b, lambda: x))(after(bump(v), 1.0)),
    "effect_before": lambda k, x, p, v: (lambda b: v1.cond(k, lambda: b + 1, lambda: -b))(after(bump(v), x)),
}
UNRESOLVED = {"known_outside", "known_inside", "loop_gradient", "effect_outside"}


@pytest.mark.parametrize("truth", [True, False])
@pytest.mark.parametrize(
    ("name", "form"),
    [(name, form) for name in CONDITIONALS for form in ("refs", "functional")] + [("update", "resources")],
)
def test_conditionals(name, form, truth):
    options = {"functional": form == "functional", "resource": form != "refs", "add_shapes": truth}
    folded = check(lambda *given: CONDITIONALS[name](known(truth), *given), **options)
    if name not in UNRESOLVED:
        nodes = [*folded.node]
        assert all("LoopCond" in node.input[1] for node in nodes if node.op.endswith("Switch"))
        assert not any(node.op.endswith(("If", "Case")) for node in nodes)


@tf.function(input_signature=[tf.TensorSpec([], tf.float32)], autograph=False)
def doubled(a):
    return a * (tf.constant(1.0) + 1)


OTHERS = {
    "invariant": lambda x, p, v: (lambda c: loop(lambda a: a + c * c, x))(tf.constant(2.0)),
    "constant_body": lambda x, p, v: loop(lambda a: tf.ones(3) * 2, x),
    "zero_trips": lambda x, p, v: loop(lambda a: tf.constant(5.0) + 1, 1.0, trips=0) * 2,
    "unchanged_variable": lambda x, p, v: loop(lambda a: after(bump(v), a), 2.0) * 2,
    "different_constants": lambda x, p, v: doubled(tf.constant(1.0)) + doubled(tf.constant(5.0)),
    "one_constant": lambda x, p, v: doubled(after(bump(v), 4.0)) * 2,
    "effect_behind_argument": lambda x, p, v: (lambda c: v1.cond(p, lambda: -c, lambda: c * 2))(after(bump(v), 4.0)),
    "query_after_effect": lambda x, p, v: static_shape(after(bump(v), x)),
    "query_in_branch": lambda x, p, v: v1.cond(p, lambda: static_shape(x), lambda: -static_shape(x)),
}


@both_kinds_of_control_flow
@pytest.mark.parametrize("name", OTHERS)
def test_loops_functions_and_queries(name, functional):
    assert "Shape" not in ops_outside(check(OTHERS[name], functional=functional, resource=True))


@both_kinds_of_control_flow
@pytest.mark.parametrize(
    "pipeline", ["standard fold-constants", "fold-constants standard", "tie-dynamic-shapes fold-constants"]
)
def test_with_islands_and_ties(pipeline, functional):
    def build(x, p, v):
        some = tf.boolean_mask(x, x > 0)
        return CONDITIONALS["update"](known(True), x, p, v) + tf.reduce_sum(some * static_shape(x))

    check(build, pipeline, functional=functional, resource=True)


def test_a_failing_assertion_still_fails():
    with building() as graph:
        x = placeholder("x", shape=[3])
        tf.identity(static_shape(after(tf.Assert(known(False), [x]), x)), "y")
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        run(convert(graph, "fold-constants", outputs="y"), [("y:0", {"x:0": X})])


def test_a_fed_input_does_not_run_its_default():
    with building() as graph:
        default = tf.debugging.check_numerics(placeholder("unfed", shape=[3]), "")
        tf.identity(static_shape(v1.placeholder_with_default(default, [3], "x")), "y")
    folded = convert(graph, "fold-constants", outputs="y")
    assert_same_behaviour(graph, folded, [("y:0", {"x:0": X}), ("y:0", {"unfed:0": X})])
    assert wiring(convert(folded, "fold-constants", outputs="y")) == wiring(folded)


def test_fed_constants_and_defaults_stay_open():
    with building() as graph:
        c, p = tf.constant(2.0, name="c"), v1.placeholder_with_default(False, [], "p")
        tf.identity(v1.cond(p, lambda: -c, lambda: c * c), "y")
    steps = [("y:0", feeds) for feeds in ({}, {"c:0": 3}, {"p:0": True})]
    assert assert_same_behaviour(graph, convert(graph, "fold-constants", inputs="c", outputs="y"), steps) == [4, 9, -2]


def test_a_stale_hint_is_not_believed():
    with building() as graph:
        hidden = tf.nn.relu(placeholder("x", shape=[None]))
        hidden.set_shape([7])
        tf.raw_ops.Shape(input=hidden, name="y")
    folded = convert(graph.as_graph_def(add_shapes=True), "fold-constants")
    np.testing.assert_array_equal(run(folded, [("y:0", {"x:0": X})]), [[3]])


STEPS = st.lists(st.tuples(st.sampled_from("c+s^eTFPKL"), *[st.integers(0, 30)] * 3), min_size=2, max_size=9)


def grow(steps, pool, p, v):
    """Each step adds a scalar that is made of earlier ones. A conditional's first branch repeats the steps after it."""
    pool = list(pool)
    for position, (kind, *picks) in enumerate(steps):
        a, b, c = (pool[-1 - pick % len(pool)] for pick in picks)

        def nested(rest=steps[position + 1 : position + 3], start=(a, b)):
            return grow(rest, start, p, v)

        if kind in "TFPK":
            predicate = p if kind == "P" else a < c if kind == "K" else known(kind == "T")
            pool.append(v1.cond(predicate, nested, lambda c=c: c))
        elif kind == "L":
            pool.append(loop(lambda carried, nested=nested: carried + nested(), c, trips=picks[0] % 3))
        elif kind in "^e":
            pool.append(after(b if kind == "^" else v1.assign_add(v, 1.0, use_locking=True), a))
        else:
            size = tf.cast(tf.raw_ops.Size(input=a), tf.float32) if kind == "s" else None
            pool.append(tf.constant(float(picks[0])) if kind == "c" else a + b if size is None else size)
    return pool[-1]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(STEPS, st.just(False))
@example([("F", 27, 0, 25), ("e", 6, 8, 25), ("P", 6, 23, 28), ("s", 28, 0, 19), ("F", 14, 8, 26)], True)
def test_random_graphs(steps, functional):
    check(lambda x, p, v: grow(steps, [x[0], tf.constant(2.0)], p, v), functional=functional, resource=functional)
