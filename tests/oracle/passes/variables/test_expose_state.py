"""expose-state: a caller that keeps the state gets what a session that keeps it gave."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from tests.oracle.support import X, assert_equal, building, placeholder, run, session, v1, variable

CALLS = [X, -2 * X, X + 1]


def straight(x, v):
    y = tf.tanh(v + x)
    with tf.control_dependencies([v.assign(y)]):
        return y + v.read_value()


def scattered(x, v):
    with tf.control_dependencies([v1.scatter_add(v, [2, 0], x[:2])]):
        picked = tf.gather(v, [0, 0, 2])
    with tf.control_dependencies([v.assign_sub(picked * 0.5)]):
        return picked * v


def in_a_branch(x, v):
    return tf.cond(x[0] > 0, lambda: v.assign_add(x) * 2, lambda: v - x)


def in_a_loop(x, v):
    def body(i, total):
        with tf.control_dependencies([v.assign_add(tf.sin(total))]):
            total += v.read_value()
        with tf.control_dependencies([total]):
            return i + 1, total

    return tf.while_loop(lambda i, _: i < 3, body, [0, x])[1]


def behind_calls(x, v):
    @tf.function(autograph=False)
    def step(x):
        old = v.read_value()
        v.assign(old * 0.5 + x)
        return old

    return tf.function(lambda x: step(x) - step(step(x) * 2), autograph=False)(x)


def nested(x, v):
    def body(i, total):
        branches = [lambda: v.assign_add(total) + 0, lambda: behind_calls(total, v), lambda: total * v]
        return i + 1, tf.tanh(tf.switch_case(i, branches))

    return tf.function(lambda x: tf.while_loop(lambda i, _: i < 3, body, [0, x])[1] + v, autograph=False)(x)


def loop_that_reads(x, v):
    def model(x):
        [y] = tf.while_loop(lambda y: tf.reduce_sum(y * y + v * v) < 90, lambda y: [y * 2 + v], [x])
        v.assign(tf.tanh(y))
        return y

    return tf.function(model, autograph=False)(x)


def build(model, *, resource=True, functional=True):
    with building(functional=functional) as graph:
        v = variable("v", [1.0, 2.0, -1.0], resource=resource)
        tf.identity(model(placeholder("x", shape=[3]), v), name="y")
        v1.global_variables_initializer()
    return graph.as_graph_def()


def check(graph, pipeline, **names):
    module = gx.load(graph)
    assert gx.transform(module, pipeline, **names).passes[-1 if "islands" in pipeline else 0].changed
    needed = gx.load(gx.to_graph_def(module))
    gx.transform(needed, "prune remove-unused-functions")
    assert not any(v.dtype.is_ref or v.dtype == gx.DType.resource for n in needed.nodes() for v in n.outputs)
    expected = run(graph, [("init", {}), *(("y:0", {"x:0": x}) for x in CALLS)])[1:]
    for grappler in (False, True):
        with session(gx.to_graph_def(module), grappler=grappler) as running:
            state = running.run("state_initial/v:0")
            for x, wanted in zip(CALLS, expected, strict=True):
                y, state = running.run(["y:0", "state_out/v:0"], {"x:0": x, "state_in/v:0": state})
                assert_equal(y, wanted, exact=False)


@pytest.mark.parametrize("pipeline", ["expose-state", "expose-state deploy"])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        *(
            (model, {})
            for model in (straight, scattered, in_a_branch, in_a_loop, behind_calls, nested, loop_that_reads)
        ),
        *((model, {"resource": False}) for model in (straight, scattered)),
        *((model, {"functional": False}) for model in (in_a_branch, in_a_loop)),
    ],
)
def test_three_calls_give_the_same_results(model, options, pipeline):
    check(build(model, **options), pipeline, outputs="y")


@pytest.mark.parametrize("resource", [False, True])
def test_the_outputs_need_no_naming(resource):
    check(build(straight, resource=resource), "expose-state")


def test_islands_are_opened():
    check(build(straight), "wrap-islands expose-state", outputs="y")


@settings(max_examples=8)
@given(st.lists(st.sampled_from([straight, scattered, in_a_branch, in_a_loop, behind_calls]), min_size=2, max_size=3))
def test_any_sequence_of_updates_keeps_its_order(steps):
    def model(x, v):
        for step in steps:
            x = tf.tanh(step(x, v))
        return x

    check(build(lambda x, v: tf.function(lambda x: model(x, v), autograph=False)(x)), "expose-state", outputs="y")


def test_a_saved_model_starts_from_its_checkpoint(tmp_path):
    model = tf.Module()
    model.gain, model.total = tf.Variable(2.0, name="gain"), tf.Variable(np.ones(3, np.float32), name="total")
    step = tf.function(lambda x: {"y": model.total.assign_add(x * model.gain) + 0}, autograph=False)
    step(X)
    tf.saved_model.save(model, tmp_path / "model", step.get_concrete_function(tf.TensorSpec([3], name="x")))
    with pytest.raises(gx.PassError, match="freeze the model"):
        gx.transform(gx.load(tmp_path / "model"), "expose-state")
    frozen = gx.freeze(gx.load(tmp_path / "model"))
    gx.transform(frozen, "expose-state deploy")
    assert (frozen.inputs, frozen.outputs) == (["x:0", "state_in/total:0"], ["y:0", "state_out/total:0"])
    feeds = {"x:0": X, "state_in/total:0": frozen.graph["state_initial/total"].attrs["value"]}
    graph = v1.GraphDef.FromString(gx.to_graph_def(frozen).SerializeToString())
    assert_equal(run(graph, [("y:0", feeds)]), [step(X)["y"].numpy()])


def test_a_ref_variable_in_a_tensorflow_1_branch_is_refused():
    with pytest.raises(gx.PassError, match=r"'cond/.*TensorFlow 1 loop or branch"):
        gx.transform(gx.load(build(in_a_branch, resource=False, functional=False)), "expose-state", outputs="y")
