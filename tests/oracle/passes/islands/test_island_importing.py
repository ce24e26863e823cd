"""Converted graphs in the company of others, and under TensorFlow 2."""

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle.support import X, assert_equal, building, convert, placeholder, run, v1


def model(weight=1.0, shape=None):
    with building() as graph:
        hidden = tf.multiply(placeholder("x", shape=shape), tf.constant([weight] * 3), name="hidden")
        tf.tanh(hidden, name="y")
    return graph.as_graph_def(add_shapes=True)


@pytest.mark.parametrize(
    ("changes", "names"),
    [({}, {}), ({"weight": 2.0}, {}), ({"shape": [3]}, {}), ({}, {"keep": "hidden"})],
    ids=["nothing", "weights", "shapes", "outputs"],
)
def test_two_graphs_share_one_tf_graph_whatever_they_differ_in(changes, names):
    first, second = model(), model(**changes)
    with building() as both:
        tf.import_graph_def(convert(first), name="first")
        tf.import_graph_def(convert(second, **names), name="second")
    expected = [run(graph, [("y:0", {"x:0": X})])[0] for graph in (first, second)]
    assert_equal(run(both, [(f"{scope}/y:0", {f"{scope}/x:0": X}) for scope in ("first", "second")]), expected)


def test_wrap_function_runs_a_converted_graph():
    with building() as graph:
        x = placeholder("x", shape=[3])
        looped = tf.while_loop(lambda i, _: i < 3, lambda i, value: (i + 1, tf.sin(value)), (0, x))[1]
        tf.add(tf.tanh(looped, name="logits"), placeholder("labels"), name="loss")
    wrapped = convert(graph, outputs="logits,loss")
    imported = v1.wrap_function(lambda: tf.import_graph_def(wrapped, name=""), [])
    logits = imported.prune("x:0", "logits:0")(tf.constant(X))
    assert_equal([logits.numpy()], run(graph, [("logits:0", {"x:0": X})]), exact=False)


def test_input_map_replaces_an_input():
    with building() as graph:
        tf.import_graph_def(convert(model()), input_map={"x:0": tf.constant(X)}, name="")
    assert_equal(run(graph, [("y:0", {})]), run(model(), [("y:0", {"x:0": X})]))


def test_outputs_keep_their_hinted_shapes():
    with building() as graph:
        tf.import_graph_def(convert(model(shape=[None, 3])), name="")
    assert graph.get_tensor_by_name("y:0").shape.as_list() == [None, 3]


def test_islands_that_differ_only_in_their_arguments_have_other_names():
    def variant(detour, extra):
        with building() as graph:
            x, y, z = (placeholder(name, shape=[3]) for name in "xyz")
            if extra:
                tf.exp(z, name="extra")
            trunk = tf.subtract(tf.identity(x) if detour else x, y, name="trunk")
            tf.sin(trunk, name="a"), tf.add(trunk, z, name="b")
        return convert(graph, "remove-identities standard")

    with building() as all_four:
        for index in range(4):
            tf.import_graph_def(variant(index % 2, index // 2), name=f"v{index}")
    results = run(all_four, [(f"v{index}/a:0", {f"v{index}/x:0": X, f"v{index}/y:0": -X}) for index in range(4)])
    assert_equal(results, [np.sin(2 * X)] * 4, exact=False)
