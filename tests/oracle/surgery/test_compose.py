import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import X, assert_equal, building, placeholder, run, v1, variable, with_and_without_grappler
from tests.support import F32, TESTDATA, const, graph_def, node, op, shape


def looping(step, trips, functional):
    with building(functional=functional) as graph:
        _, y = tf.while_loop(lambda i, _: i < trips, lambda i, v: (i + 1, step(v)), [0, placeholder("x", shape=[3])])
        tf.identity(y, "y")
    return graph


@with_and_without_grappler
@pytest.mark.parametrize("functional", [(False, False), (True, True), (False, True)])
def test_a_pair_with_a_loop_in_each_gives_the_results_of_running_them_in_turn(functional, grappler):
    first, second = looping(tf.sin, 2, functional[0]), looping(lambda v: v * 2 + 1, 3, functional[1])
    [between] = run(first, [("y:0", {"x:0": X})])
    both = gx.to_graph_def(gx.compose(first, second, {"y": "x"}))
    expected = run(second, [("y:0", {"x:0": between})])
    assert_equal(run(both, [("y:0", {"x:0": X})], grappler=grappler), expected, exact=False)


def counting(start, resource):
    with building() as graph:
        total = variable("total", start, resource=resource)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["k"], [start]), 0.0)
        graph.get_operation_by_name("hash_table")._set_attr("shared_name", v1.AttrValue(s=b"words"))
        tf.add(total.assign_add(placeholder("x", shape=[])), table.lookup(tf.constant("k")), "y")
        v1.global_variables_initializer(), v1.tables_initializer()
    return graph


@with_and_without_grappler
@pytest.mark.parametrize("resource", [False, True])
def test_each_model_keeps_its_own_state_and_one_initializer_sets_up_both(resource, grappler):
    both = gx.to_graph_def(gx.compose(counting(10.0, resource), counting(100.0, resource), {"x": "x"}))
    steps = [(["init", "init_all_tables"], {}), *[(["y:0", "b/y:0"], {"x:0": 1.0})] * 2]
    assert run(both, steps, grappler=grappler)[1:] == [[21, 201], [22, 202]]


@pytest.mark.parametrize("old_is_first", [False, True])
def test_an_old_graph_keeps_its_retired_ops_and_its_lax_placeholders(old_is_first):
    lax = node("x", "Placeholder", dtype=F32, shape=shape([]))
    old = graph_def(lax, const("one", 1.0), op("sum", "Add", "x", "one"), op("y", "BatchMatrixDiag", "sum"), producer=5)
    with building() as new:
        tf.negative(placeholder("x"), "y")
    both = gx.compose(*([old, new] if old_is_first else [new, old]), {"y": "x"})
    wanted = np.diag(-(X + 1) if old_is_first else 1 - X)
    assert run(gx.to_graph_def(both), [("y:0", {"x:0": X})])[0].tolist() == wanted.tolist()


@with_and_without_grappler
def test_two_saved_models_lie_side_by_side(grappler, tmp_path):
    model, x = TESTDATA / "saved_model", np.ones([1, 2], np.float32)
    (other := tmp_path / "other.txt").write_text("bird")
    assets = {"asset_path_initializer:0": str(model / "assets/labels.txt"), "b/asset_path_initializer:0": str(other)}
    fetches = ["labels:0", "b/labels:0", "scores:0", "b/scores:0"]
    steps = [("initialize_state", assets), (fetches, {"x:0": x, "b/x:0": -x})]
    _, results = run(gx.to_graph_def(gx.compose(model, model)), steps, grappler=grappler)
    assert results[:2] == [b"cat\ndog\n", b"bird"]
    assert_equal(results[2:], [tf.nn.softmax(sign * x * np.float32([2, -1])).numpy() for sign in (1, -1)], exact=False)


@with_and_without_grappler
def test_a_scope_with_a_loop_becomes_one_node(grappler):
    with building() as graph:
        x = placeholder("x", shape=[3])
        with tf.name_scope("twice"):
            _, y = tf.while_loop(lambda i, _: i < 1, lambda i, v: (i + 1, v * v), [0, x])
        tf.negative(y, "y")
    module = gx.load(graph)
    gx.transform(module, "prune replace-subgraph(scope=twice, op=Square)", outputs="y")
    assert [n.op for n in module.graph] == ["Placeholder", "Neg", "Square"]
    steps = [("y:0", {"x:0": X})]
    assert_equal(run(gx.to_graph_def(module), steps, grappler=grappler), run(graph, steps))
