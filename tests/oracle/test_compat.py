"""The Graph Transform Tool's recipes give the results of the original graph, where the old tool's often did not."""

import numpy as np
import pytest
import tensorflow as tf

from graphxform.compat import TransformGraph
from tests.oracle.support import (
    X,
    assert_same_behaviour,
    both_kinds_of_control_flow,
    both_kinds_of_variable,
    building,
    convert,
    placeholder,
    run,
    v1,
    variable,
)

IMAGE = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)

STRIP = 'strip_unused_nodes(type=float, shape="1,8,8,3")'
FOLD = "fold_constants(ignore_errors=true) fold_batch_norms fold_old_batch_norms"
RECIPES = {  # each with the error that it may bring
    "deployment": (f"{STRIP} remove_nodes(op=Identity, op=CheckNumerics) {FOLD}", 1e-5),
    "missing-kernels": (f"{STRIP} {FOLD}", 1e-5),
    "rounding": (f"{STRIP} {FOLD} round_weights(num_steps=256)", 0.03),
    "quantizing": (f"{STRIP} {FOLD} quantize_weights(minimum_size=64)", 0.03),
    "obfuscating": (f"{STRIP} obfuscate_names", 0),
    "tidying": (
        f"add_default_attributes {STRIP} remove_device remove_control_dependencies inline_partitionedcall {FOLD} "
        "flatten_atrous_conv merge_duplicate_nodes strip_unused_nodes sort_by_execution_order",
        1e-5,
    ),
}


@pytest.fixture(scope="module")
def network():
    """A frozen classifier as the old tool met them: a decoder in front, weights behind Identity, a loss behind."""
    random = np.random.default_rng(1)

    def weights(*shape, low=-0.5):
        return tf.identity(tf.constant(random.uniform(low, low + 1, shape).astype(np.float32)), name="read")

    with building() as graph:
        decoded = tf.cast(tf.io.decode_png(placeholder("png", tf.string, []), channels=3), tf.float32)
        image = tf.multiply(decoded[None], 1 / 255, name="Mul")
        first = tf.nn.conv2d(image, weights(3, 3, 3, 4), 1, "SAME")
        statistics = weights(4), weights(4), weights(4), weights(4, low=0.5)
        first = tf.nn.relu(v1.nn.fused_batch_norm(first, *statistics, is_training=False)[0])
        second = tf.nn.conv2d(tf.debugging.check_numerics(first, "bad"), weights(3, 3, 4, 4), 1, "SAME")
        second = tf.nn.batch_normalization(second, weights(4), weights(4, low=0.5), weights(4), weights(4), 1e-3)
        softmax = tf.nn.softmax(tf.reduce_mean(second, [1, 2]) @ weights(4, 5), name="softmax")
        tf.reduce_sum(softmax * placeholder("labels"), name="loss")
    return graph.as_graph_def()


@pytest.mark.parametrize("name", RECIPES)
def test_the_best_known_recipes_keep_the_results(network, name):
    recipe, error = RECIPES[name]
    result = TransformGraph(network, ["Mul"], ["softmax"], recipe.replace(") ", ")\n").splitlines())
    steps = [("softmax:0", {"Mul:0": IMAGE})]
    np.testing.assert_allclose(run(result, steps), run(network, steps), rtol=0, atol=error)
    assert type(result) is v1.GraphDef and result.versions == network.versions
    ops = {node.op for node in result.node}
    assert [node.name for node in result.node if node.op == "Placeholder"] == ["Mul"]
    assert FOLD not in recipe or not ops & {"FusedBatchNormV3", "Mul", "Rsqrt"}
    assert ("Dequantize" in ops) == (name == "quantizing")


@both_kinds_of_control_flow
@pytest.mark.parametrize(
    "transform",
    [
        "remove_nodes(op=Identity, op=IdentityN, max_inputs=4)",
        "remove_control_dependencies",
        "obfuscate_names",
        "sort_by_execution_order",
        "strip_unused_nodes",
        'set_device(device="/cpu:0")',
        "rename_op(old_op_name=AddV2, new_op_name=Add)",
        "remove_attribute(attribute_name=_output_shapes)",
    ],
    ids=lambda text: text.partition("(")[0],
)
def test_conditionals_and_loops_keep_working(transform, functional):
    with building(functional=functional) as graph:
        x, p = placeholder("x", shape=[3]), placeholder("p", tf.bool, [])
        chosen = tf.cond(p, lambda: tf.constant([1.0, 2.0, 3.0]), lambda: tf.identity_n([x, -x])[1])
        _, total = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.identity(y) + chosen), [0, x])
        tf.identity(total, name="y")
    result = TransformGraph(graph.as_graph_def(), ["x", "p"], ["y:0"], [transform])
    assert_same_behaviour(graph, result, [("y:0", {"x:0": X, "p:0": flag}) for flag in (True, False)])


def test_a_removed_node_still_makes_its_consumers_wait():
    with building() as graph:
        x = placeholder("x", shape=[])
        with tf.control_dependencies([v1.assert_positive(x)]):
            checked = tf.identity(x, name="checked")
        tf.negative(checked, name="y")
    result = TransformGraph(graph.as_graph_def(), ["x"], ["y"], ["remove_nodes(op=Identity)"])
    assert "checked" not in {node.name for node in result.node}
    with pytest.raises(tf.errors.InvalidArgumentError, match="x > 0"):
        run(result, [("y:0", {"x:0": -1.0})])


@pytest.mark.parametrize(
    "transform", ["obfuscate_names", "strip_unused_nodes", "rename_node(old_node_name=other, new_node_name=z)"]
)
def test_colocations_do_not_stop_the_import(transform):
    with building() as graph:
        x = placeholder("x", shape=[3])
        with v1.colocate_with(tf.negative(x, name="other")):
            tf.tanh(x, name="y")
    assert_same_behaviour(graph, TransformGraph(graph.as_graph_def(), ["x"], ["y"], [transform]), [("y:0", {"x:0": X})])


def test_functions_are_transformed_and_pruned():
    with building() as graph:
        x = placeholder("x", shape=[3])
        tf.identity(tf.function(lambda a: tf.tanh(tf.stop_gradient(a)))(x), name="y")
        tf.function(lambda a: -a)(x)
    result = TransformGraph(graph.as_graph_def(), ["x"], ["y"], ["strip_unused_nodes remove_nodes(op=StopGradient)"])
    [function] = result.library.function
    assert "StopGradient" not in {node.op for node in function.node_def}
    assert_same_behaviour(graph, result, [("y:0", {"x:0": X})])


@pytest.mark.parametrize("pipeline", ["obfuscate-names", "standard obfuscate-names unwrap-islands"])
@both_kinds_of_variable
def test_obfuscated_variables_keep_their_state(resource, pipeline):
    with building() as graph:
        first, second = (variable(name, value, resource=resource) for name, value in (("a", 1.0), ("b", 2.0)))
        tf.group(v1.global_variables_initializer(), name="start")
        tf.identity(v1.assign_add(first, 1.0) * second, name="y")
    result = convert(graph, pipeline, outputs="start,y")
    assert_same_behaviour(graph, result, [("start", {}), ("y:0", {}), ("y:0", {})])


def test_a_cut_takes_any_dtype_and_any_batch_size():
    with building() as graph:
        ids = tf.cast(placeholder("raw", shape=[None, 2]), tf.int64, name="ids")
        tf.negative(ids, name="y")
    steps = [("y:0", {"ids:0": np.ones((rows, 2), np.int64)}) for rows in (1, 3)]
    for options in ("", '(type=int64, shape="-1,2")'):
        result = TransformGraph(graph.as_graph_def(), ["ids"], ["y"], [f"strip_unused_nodes{options}"])
        assert_same_behaviour(graph, result, steps)


def test_a_node_with_several_outputs_can_be_cut():
    with building() as graph:
        left, right = tf.split(placeholder("raw", shape=[6]), 2, name="halves")
        tf.subtract(left, right, name="y")
    result = TransformGraph(graph.as_graph_def(), ["halves:0", "halves:1"], ["y"], ["strip_unused_nodes"])
    assert "Split" not in {node.op for node in result.node}
    np.testing.assert_array_equal(run(result, [("y:0", {"halves:0": X, "halves:1": 2 * X})]), [-X])
