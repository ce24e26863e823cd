"""Small networks on their whole way: into a target, through the command that is printed, and run by the runtime."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import graphxform as gx
from tests.oracle.export.runtimes import RUNTIMES
from tests.oracle.support import building, placeholder, run, v1
from tests.support import invoke

layers = tf.keras.layers
X = np.random.default_rng(0).normal(size=(1, 6, 6, 4)).astype(np.float32)


def frozen(*parts):
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential([tf.keras.Input(X.shape[1:]), *parts])
    traced = tf.function(lambda x: tf.identity(model(x), "y")).get_concrete_function(tf.TensorSpec(X.shape, name="x"))
    return convert_variables_to_constants_v2(traced, lower_control_flow=False).graph


def convolutional():
    """Calls for XLA, an Erfc, and a resizing that no converter has."""
    first = layers.Conv2D(4, 1, data_format="channels_first")  # which only XLA runs on a CPU
    return frozen(
        first, layers.Conv2D(4, 3, groups=2, activation="gelu"), layers.Resizing(3, 2, "lanczos3", antialias=True)
    )


def recurrent():
    """Two loops that start from equal constants and lists, and are marked for lowering."""
    graph = frozen(layers.Reshape((6, 24)), layers.Bidirectional(layers.LSTM(3, return_sequences=True))).as_graph_def()
    for node in graph.node:
        if node.op in ("While", "StatelessWhile"):
            node.attr["_lower_using_switch_merge"].b = True
    return graph


def with_tensor_arrays():
    with building() as graph:
        x = placeholder("x", shape=X.shape)
        tf.math.log1p(tf.abs(v1.scan(lambda total, row: tf.tanh(total + row), x[0])), "y")
    return graph


def reversed_scan():
    """Its list is written backwards."""
    with building(functional=True) as graph:
        x = placeholder("x", shape=X.shape)
        tf.identity(v1.scan(lambda total, row: tf.tanh(total + row), x[0], x[0, 0], reverse=True), "y")
    return graph


def by_next_command(outcome, target):
    assert invoke(*shlex.split(outcome.next_command)[1:]).exit_code == 0
    return RUNTIMES[target](Path(f"out.{target}"))({"x": X})["y"]


@pytest.mark.parametrize("build", [convolutional, recurrent, with_tensor_arrays, reversed_scan])
@pytest.mark.parametrize("target", RUNTIMES)
def test_a_network_is_right_in_the_runtime(build, target, scratch_folder):
    graph, steps = build(), [("y:0", {"x:0": X})]
    gx.save(gx.load(graph), "in.pb")
    if build in (convolutional, with_tensor_arrays):
        assert not gx.check("in.pb", runtime=target, outputs="y")
    [outcome] = gx.convert("in.pb", "out.pb", runtime=target, outputs="y")
    assert outcome.error is None and gx.check("out.pb", runtime=target)
    [expected] = run(graph, steps)
    result = v1.GraphDef.FromString((scratch_folder / "out.pb").read_bytes())
    for grappler in (False, True):
        np.testing.assert_allclose(run(result, steps, grappler=grappler)[0], expected, atol=1e-5)
    np.testing.assert_allclose(by_next_command(outcome, target), expected, atol=1e-5)


def with_a_table(keys, values, default):
    """It looks up each key, and as many others."""
    with building() as graph:
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
        others = [key + "?" if isinstance(key, str) else key + 1 for key in keys]
        places = (
            tf.range(X.size) % (2 * len(keys)) * tf.cast(tf.reshape(placeholder("x", shape=X.shape), [-1]) < 9, "int32")
        )
        found = table.lookup(tf.gather(tf.constant([*keys, *others], table.key_dtype), tf.reshape(places, [2, -1])))
        tf.identity(found if found.dtype == tf.string else found + tf.cast(table.size(), found.dtype), "y")
    return graph, table.initializer.name


TABLES = [
    (["b", "a", "", "é"], np.int64([5, 6, 7, 8]), -1),
    (["b", "a"], ["yes", "no"], "unknown"),
    (np.int64([7, 3, -1]), np.float32([0.5, 1.5, 2.5]), 9.0),
    (np.int64([2**40, -(2**62), 5, 905, 12, 13]), list("uvwxyz"), "?"),
    (np.int32([4]), np.int32([1]), 0),
]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("target", RUNTIMES)
def test_a_table_is_part_of_the_file(table, target, scratch_folder):
    graph, initializer = with_a_table(*table)
    gx.save(gx.load(graph), "in.pb")
    [outcome] = gx.convert("in.pb", "out.pb", runtime=target, outputs="y")
    _, expected = run(graph, [(initializer, {}), ("y:0", {"x:0": X})])
    assert len(np.unique(expected)) == len(table[0]) + 1
    np.testing.assert_array_equal(by_next_command(outcome, target), expected)


def test_a_table_of_strings_is_refused_for_openvino():
    assert gx.check(with_a_table(*TABLES[0])[0], runtime="openvino").models[0].target.left
