"""After wrap-islands, each output needs only the feeds that it needed before."""

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle.support import (
    X,
    building,
    check_islands,
    islands,
    ops_inside,
    ops_outside,
    placeholder,
    v1,
    with_and_without_grappler,
)


@with_and_without_grappler
def test_logits_do_not_need_the_labels_of_the_loss(grappler):
    with building() as graph:
        weights = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
        logits = tf.tanh(placeholder("x") @ weights, name="logits")
        tf.reduce_sum(tf.square(logits - placeholder("labels")), name="loss")
    steps = [("logits:0", {"x:0": [X]}), (["loss:0", "logits:0"], {"x:0": [X], "labels:0": [[1, 0]]})]
    wrapped = check_islands(graph, steps, grappler=grappler, outputs="logits,loss")
    assert len(islands(wrapped)) == 2
    assert ops_outside(wrapped) == {"Placeholder", "PartitionedCall", "Identity"}


@with_and_without_grappler
def test_a_default_is_used_or_cut_off(grappler):
    with building() as graph:
        scale = v1.placeholder_with_default(tf.exp(placeholder("log_scale")), None, "scale")
        tf.multiply(placeholder("x"), scale, name="y")
    steps = [("y:0", {"x:0": X, "scale:0": 3}), ("y:0", {"x:0": X, "log_scale:0": 1})]
    assert "Mul" in ops_inside(check_islands(graph, steps, grappler=grappler))


def test_an_inner_tensor_named_as_an_input_cuts_the_graph():
    with building() as graph:
        tf.sin(tf.tanh(tf.exp(placeholder("x")), name="hidden"), name="y")
    steps = [("y:0", {"hidden:0": X}), (["y:0", "hidden:0"], {"x:0": X})]
    assert ops_inside(check_islands(graph, steps, inputs="hidden", outputs="y")) == {"Exp", "Sin"}


@pytest.mark.parametrize("port", [0, 1])
def test_feeding_one_port_does_not_call_for_the_other(port):
    with building() as graph:
        halves = tf.split(placeholder("x"), 2, name="split")
        tf.sin(halves[0], name="y0")
        tf.cos(halves[1], name="y1")
    steps = [(f"y{port}:0", {f"split:{port}": X}), (["y0:0", "y1:0"], {"x:0": [1, 2]})]
    assert len(islands(check_islands(graph, steps, inputs=f"split:{port}", outputs="y0,y1"))) == 2


def test_reading_a_fed_tensor_does_not_wait_for_its_node():
    with building() as graph:
        hidden = tf.tanh(placeholder("x"), name="hidden")
        tf.sin(hidden, name="reads")
        with tf.control_dependencies([hidden]):
            tf.cos(tf.constant(1.0), name="waits")
    steps = [("reads:0", {"hidden:0": X}), (["reads:0", "waits:0"], {"x:0": X})]
    assert {"Sin", "Cos"} <= ops_inside(check_islands(graph, steps, inputs="hidden", outputs="reads,waits"))


def test_a_fed_placeholder_counts_as_done():
    with building() as graph:
        x = placeholder("x")
        tf.sin(x, name="reads")
        with tf.control_dependencies([x]):
            tf.cos(tf.constant(1.0), name="waits")
    assert len(islands(check_islands(graph, [("reads:0", {"x:0": X}), ("waits:0", {"x:0": X})]))) == 1


def test_kept_nodes_are_fetched_with_their_own_feeds():
    with building() as graph:
        top = tf.math.top_k(tf.tanh(placeholder("x"), name="layer/tanh"), 2, name="layer/top")
        tf.add(top.values, placeholder("bias"), name="y")
    steps = [(["layer/tanh:0", "layer/top:1"], {"x:0": X}), ("y:0", {"x:0": X, "bias:0": 1})]
    assert {"Tanh", "TopKV2", "AddV2"} <= ops_inside(check_islands(graph, steps, keep="layer/*"))


def test_a_constant_output_needs_no_feed():
    with building() as graph:
        shared = tf.exp(tf.constant(1.0))
        tf.sin(shared, name="version")
        tf.multiply(placeholder("x"), shared, name="y")
    assert len(islands(check_islands(graph, [("version:0", {}), ("y:0", {"x:0": X})]))) == 2
