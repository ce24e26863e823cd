"""What consolidate-attrs and prepare-for-export write imports into TensorFlow, and runs."""

import pytest
import tensorflow as tf

from tests.oracle.support import (
    X,
    assert_same_behaviour,
    building,
    convert,
    placeholder,
    session,
    variable,
    with_and_without_grappler,
)

PIPELINES = [
    "consolidate-attrs",
    "prepare-for-export",
    "consolidate-attrs prepare-for-export",
    "standard prepare-for-export",
]


@pytest.fixture(scope="module")
def hinted():
    """If, Case, a While whose value grows, a list and a call that takes a resource, all with their shapes."""
    with building(functional=True) as graph:
        x, n, weights = placeholder("x", shape=[None]), placeholder("n", tf.int32, []), variable("w", X)
        value = tf.function(lambda x: x * weights, autograph=False)(x)
        value = tf.cond(n > 1, lambda: value + weights, lambda: value[1:])
        value = tf.switch_case(n, [lambda: tf.map_fn(tf.sin, value), lambda: -value])
        invariants = (tf.TensorShape([]), tf.TensorShape([None]))
        _, value = tf.while_loop(
            lambda i, _: i < n, lambda i, v: (i + 1, tf.concat([v, weights], 0)), (0, value), invariants
        )
        tf.reshape(value, [1, -1], name="y")
    return graph.as_graph_def(add_shapes=True)


@pytest.mark.parametrize("pipeline", PIPELINES)
@with_and_without_grappler
def test_results_run(hinted, pipeline, grappler):
    steps = [("w/Assign", {}), *[("y:0", {"x:0": X, "n:0": n}) for n in (0, 1, 2)]]
    results = assert_same_behaviour(hinted, convert(hinted, pipeline), steps, grappler=grappler)
    assert [y.size for y in results[1:]] == [2, 5, 9]


@pytest.mark.parametrize("pipeline", PIPELINES[:3])
def test_tensorflow_infers_the_same_shapes(hinted, pipeline):
    def shapes(graph_def):
        with session(graph_def) as running:
            return {value.name: str(value.shape) for op in running.graph.get_operations() for value in op.outputs}

    assert shapes(convert(hinted, pipeline)) == shapes(hinted)
