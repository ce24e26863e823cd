"""The savers, initializers and train ops of TensorFlow 1 training graphs survive wrap-islands."""

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle.support import (
    assert_equal,
    both_kinds_of_variable,
    building,
    check_islands,
    ops_inside,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)

BATCH = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
FEATURES = {"x:0": BATCH}
LABELLED = FEATURES | {"labels:0": BATCH[::-1]}

LAYERS = {
    "plain": lambda h, w: h @ w,
    "cond": lambda h, w: tf.cond(tf.reduce_sum(h) > 0, lambda: h @ w, lambda: tf.sin(h @ w)),
    "while": lambda h, w: tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ w)), (0, h))[1],
    "gather": lambda h, w: h * tf.gather(w, [0, 2, 1, 0]),
}


def training_graph(layer, *, resource, functional=False, sharded=False):
    with building(functional=functional) as graph:
        v1.set_random_seed(1)
        weights = variable("w", tf.random.normal([3, 3], seed=2), resource=resource)
        bias = variable("b", tf.zeros([3]), resource=resource)
        hidden = LAYERS[layer](tf.exp(placeholder("x", shape=[4, 3])), weights)
        logits = tf.add(tf.nn.softsign(hidden), bias, name="logits")
        tf.argmax(logits, 1, name="classes")
        loss = tf.reduce_mean(tf.square(logits - placeholder("labels", shape=[4, 3])), name="loss")
        v1.train.AdamOptimizer(0.1).minimize(loss, name="train")
        v1.global_variables_initializer()
        saver = v1.train.Saver(sharded=sharded).as_saver_def()
    return graph, saver


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("style", ["ref", "resource", "functional"])
def test_training_takes_the_same_steps(style, layer):
    graph, _ = training_graph(layer, resource=style != "ref", functional=style == "functional")
    steps = [("init", {}), *[("train", LABELLED), ("loss:0", LABELLED)] * 2, ("logits:0", FEATURES)]
    inside = ops_inside(check_islands(graph, steps, keep=["loss", "logits"]))
    # A gradient reaches into a conditional or loop of TensorFlow 1, which holds back all between the two.
    assert ("Exp" if layer in ("cond", "while") and style != "functional" else "Softsign") in inside


@with_and_without_grappler
@pytest.mark.parametrize(("resource", "sharded"), [(False, False), (True, False), (True, True)])
def test_checkpoints_pass_between_the_original_and_the_result(resource, sharded, grappler, tmp_path):
    graph, saver = training_graph("plain", resource=resource, sharded=sharded)
    train = [("init", {}), ("train", LABELLED), ("logits:0", FEATURES)]
    wrapped = check_islands(graph, train, grappler=grappler, keep="logits")
    for index, (writer, reader) in enumerate([(graph, wrapped), (wrapped, graph)]):
        path = {saver.filename_tensor_name: str(tmp_path / f"model{index}")}
        saved = run(writer, [*train, (saver.save_tensor_name, path)], grappler=grappler)
        restored = run(reader, [(saver.restore_op_name, path), ("logits:0", FEATURES)], grappler=grappler)
        assert_equal(restored[1], saved[2], exact=False)


@both_kinds_of_variable
def test_a_variable_can_be_initialized_from_another(resource):
    with building() as graph:
        first = variable("first", tf.exp(1.0), resource=resource)
        second = variable(
            "second",
            v1.cond(v1.is_variable_initialized(first), first.read_value, lambda: first.initial_value) * 2,
            resource=resource,
        )
        tf.multiply(tf.sin(placeholder("x")), second + first, name="y")
        v1.global_variables_initializer()
    assert "Sin" in ops_inside(check_islands(graph, [("init", {}), ("y:0", {"x:0": 1})]))
