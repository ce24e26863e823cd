"""Frozen and packed models give the results of the originals."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.formats.checkpoint import Checkpoint
from tests.oracle.container_support import assert_both_loaders_give, save_meta
from tests.oracle.support import (
    X,
    as_graph_def,
    assert_equal,
    both_kinds_of_control_flow,
    both_kinds_of_variable,
    building,
    placeholder,
    run,
    v1,
    variable,
    with_and_without_grappler,
)

SPEC = tf.TensorSpec([3], name="x")


def frozen(path, **options):
    report = gx.Report()
    return gx.freeze(gx.load(path), report=report, **options), report.passes[0]


def export(folder, compute, **members):
    """A TensorFlow 2 SavedModel, and its function."""
    model = tf.Module()
    for name, member in members.items():
        setattr(model, name, member)
    model.call = tf.function(compute, input_signature=[SPEC], autograph=False)
    tf.saved_model.save(model, str(folder), model.call)
    return model.call


def export_v1(folder, inputs, outputs, init=None):
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder), inputs, outputs, legacy_init_op=init)


def test_every_kind_of_tensor_is_read_from_a_checkpoint(tmp_path):
    dtypes = [tf.float16, tf.bfloat16, tf.float64, tf.int8, tf.uint64, tf.bool, tf.complex64]
    tensors = {dtype.name: tf.cast([[0, 1, 2], [3, 4, 5]], dtype) for dtype in dtypes}
    tensors |= {"words": tf.constant([[b"", b"\xff" * 200]]), "word": tf.constant("a"), "one": tf.constant(1.0)}
    tensors |= {"none": tf.zeros([0, 2])} | {f"{'long' * 200}/{n}": tf.constant(n) for n in range(40)}
    prefix = str(tmp_path / "model")
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=[*tensors], shape_and_slices=[""] * len(tensors), tensors=[*tensors.values()]
    )
    checkpoint = Checkpoint(tmp_path / "model")
    for key, tensor in tensors.items():
        np.testing.assert_array_equal(checkpoint.read(key).numpy(), tensor.numpy())
        assert checkpoint.read(key).dtype == tensor.dtype.as_datatype_enum


def test_slices_are_joined_across_shards(tmp_path):
    whole = np.arange(20000 * 2, dtype=np.float32).reshape(-1, 2)
    shards = []
    for start, length in [(0, 64), (64, 9000), (9064, 10936)]:
        shards.append(str(tmp_path / f"part{start}"))
        part, data = f"20000 2 {start},{length}:-", whole[start : start + length]
        tf.raw_ops.SaveV2(prefix=shards[-1], tensor_names=["w"], shape_and_slices=[part], tensors=[data])
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=shards, destination_prefix=str(tmp_path / "model"))
    checkpoint = Checkpoint(tmp_path / "model")
    assert_equal(checkpoint.read("w").numpy(), whole)
    assert_equal(checkpoint.read("w", "20000 2 60,10:1,1").numpy(), whole[60:70, 1:])


def test_variables_in_functions_branches_and_loops(tmp_path):
    a, b = tf.Variable(X, name="same"), tf.Variable([[1.0, 2, 3], [4, 5, 6]], name="same")

    def compute(x):
        total = tf.while_loop(lambda i, _: i < 2, lambda i, s: (i + 1, s * a + b.sparse_read(i)), (0, x))[1]
        chosen = tf.cond(x[0] > 0, lambda: total * a, lambda: b.gather_nd([1]))
        case = tf.switch_case(
            tf.cast(x[2], tf.int32), [lambda: a + 1, lambda: tf.function(lambda: b[0], autograph=False)()]
        )
        return {"y": chosen, "z": case, "size": tf.raw_ops.VariableShape(input=b.handle)}

    call = export(tmp_path / "model", compute, a=a, b=b)
    assert not gx.convert(tmp_path / "model", tmp_path / "frozen.pb", "none")[0].error
    module = gx.load(tmp_path / "frozen.pb")
    assert all(value.dtype != gx.DType.resource for node in module.nodes() for value in node.outputs)
    for x in (X, -X):
        expected = {key: value.numpy() for key, value in call(x).items()}
        assert_equal(run(gx.to_graph_def(module), [({key: f"{key}:0" for key in expected}, {"x:0": x})])[0], expected)
    assert not gx.convert(tmp_path / "frozen.pb", tmp_path / "1", to="saved-model")[0].error
    assert_both_loaders_give(tmp_path / "1", expected, x=-X)


@both_kinds_of_control_flow
@both_kinds_of_variable
def test_a_meta_graph_with_loops_and_partitions(tmp_path, resource, functional):
    with building(functional=functional):
        x, w = placeholder("x", shape=[3]), variable("w", X, resource=resource)
        parts = v1.get_variable("p", [5, 3], partitioner=v1.fixed_size_partitioner(2), use_resource=resource)
        rows = tf.reduce_sum(tf.nn.embedding_lookup(parts, [0, 4]), 0)
        looped = tf.while_loop(lambda i, _: i < 3, lambda i, s: (i + 1, s * w + tf.gather(w, i)), (0, x))[1]
        y = tf.add(tf.cond(x[0] > 0, lambda: looped * w, lambda: x), rows, name="y")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(x * w))
        expected = save_meta(tmp_path / "model", y, {x: X}, sharded=True)
    module, report = frozen(tmp_path / "model.meta", outputs="y")
    assert report.changes["variables frozen"] == 3
    assert_equal(run(gx.to_graph_def(module), [("y:0", {"x:0": X})])[0], expected)


def test_ref_forwarders_and_renamed_variables(tmp_path):
    with building():
        w = variable("w", X, resource=False)
        taken = tf.raw_ops.RefSwitch(data=w._ref(), pred=placeholder("p", tf.bool, []))[1]
        y = tf.identity(tf.raw_ops.RefIdentity(input=taken), name="y")
        save_meta(tmp_path / "model", y, {"p:0": True}, var_list={"other": w})
    (tmp_path / "model.meta").rename(tmp_path / "graph.meta")
    gx.convert(tmp_path / "graph.meta", tmp_path / "out.pb", outputs="y", checkpoint=tmp_path)
    assert_equal(run(gx.to_graph_def(gx.load(tmp_path / "out.pb")), [("y:0", {"p:0": True})])[0], X)


def test_keys_that_clash(tmp_path):
    with building():
        inner = tf.negative(placeholder("raw", shape=[3]), name="inner")
        first, second = tf.unstack([inner * variable("x", X), inner], name="y")
        export_v1(tmp_path / "model", {"x": inner}, {"x": first, "y": second, "a b": inner})
    module, report = frozen(tmp_path / "model")
    assert (module.inputs, module.outputs) == (["x:0"], ["a_b:0", "x_1:0", "y:0"])
    assert module.graph["x"].op == "Placeholder"
    assert len(report.notes) == 2
    assert_equal(run(gx.to_graph_def(module), [(module.outputs, {"x:0": X})])[0], [X, X * X, X])


def test_tables_and_updated_variables_keep_an_initializer(tmp_path):
    count, scale = tf.Variable(5.0), tf.Variable(2.0)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([2], [7.0]), 0.0)

    def compute(x):
        return {"y": table.lookup(tf.cast(x, tf.int32)) * scale + count.assign_add(1.0)}

    export(tmp_path / "model", compute, count=count, scale=scale, table=table)
    module, report = frozen(tmp_path / "model")
    assert report.changes["variables frozen"] == 1
    assert ["initialize_state"] in report.notes.values()
    gx.transform(module, outputs="y")
    step, expected = ("y:0", {"x:0": X}), np.array([6, 6, 20], np.float32)
    assert_equal(run(gx.to_graph_def(module), [("initialize_state", {}), step, step])[1:], [expected, expected + 1])
    gx.save(gx.pack(module), tmp_path / "1")
    assert_both_loaders_give(tmp_path / "1", {"y": expected}, x=X)


def test_an_updated_ref_variable_keeps_an_initializer(tmp_path):
    with building():
        x = placeholder("x", shape=[3])
        export_v1(tmp_path / "model", {"x": x}, {"y": v1.assign_add(variable("y", X, resource=False), x) + 0})
    module, _ = frozen(tmp_path / "model")
    step = ("y:0", {"x:0": X})
    assert_equal(run(gx.to_graph_def(module), [("initialize_state", {}), step, step])[1:], [2 * X, 3 * X])
    gx.save(gx.pack(module), tmp_path / "1")
    assert_both_loaders_give(tmp_path / "1", {"y": 2 * X}, x=X)


def test_an_initializer_has_the_last_word(tmp_path):
    with building():
        x, w = placeholder("x", shape=[3]), variable("w", X, resource=False)
        export_v1(tmp_path / "set", {"x": x}, {"y": x * w}, tf.group(v1.assign(w, tf.fill([3], 4.0))))
    module, _ = frozen(tmp_path / "set")
    assert_equal(run(gx.to_graph_def(module), [("y:0", {"x:0": X})])[0], 4 * X)
    with building():
        x, w = placeholder("x", shape=[3]), variable("w", X, resource=False)
        export_v1(tmp_path / "added", {"x": x}, {"y": x * w}, tf.group(v1.assign(w, w + 1)))
    with pytest.raises(gx.PassError, match="must first be restored"):
        frozen(tmp_path / "added")


def test_sparse_tensors_and_local_variables(tmp_path):
    with building():
        sparse = v1.sparse_placeholder(tf.float32, [None], "s")
        local = v1.Variable(3.0, collections=["local_variables"])
        export_v1(tmp_path / "model", {"in": sparse}, {"out": sparse * local}, v1.local_variables_initializer())
    feeds = {"in/indices:0": [[0], [1], [4]], "in/values:0": X, "in/dense_shape:0": [5]}
    assert_equal(run(gx.to_graph_def(frozen(tmp_path / "model")[0]), [("out/values:0", feeds)])[0], 3 * X)


def test_a_table_in_the_checkpoint_is_refused(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.float32, 0.0)
    export(tmp_path / "model", lambda x: {"y": table.lookup(tf.cast(x, tf.int32))}, table=table)
    with pytest.raises(gx.PassError, match="is restored in a way"):
        frozen(tmp_path / "model")


def test_a_variable_that_the_saver_leaves_out_is_refused(tmp_path):
    with building():
        saved = variable("saved", X)
        save_meta(tmp_path / "model", tf.add(saved, variable("unsaved", X), name="y"), {}, var_list=[saved])
    with pytest.raises(gx.PassError, match="'unsaved' gets its value from neither"):
        frozen(tmp_path / "model.meta", outputs="y")


def test_names_that_differ_only_in_case_still_load_once_packed(tmp_path):
    with building():
        x = placeholder("x", shape=[3])
        export_v1(tmp_path / "model", {"x": x}, {"tanh": -tf.tanh(x * variable("v", 2.0)), "X": -x, "Island": x + x})
    module = frozen(tmp_path / "model")[0]
    gx.transform(module)
    gx.save(gx.pack(module), tmp_path / "packed")
    assert_both_loaders_give(tmp_path / "packed", {"Island": 2 * X, "X": -X, "tanh": -np.tanh(2 * X)}, x=X)


@pytest.mark.parametrize("name", ["train", "is_training"])
@pytest.mark.parametrize(("functional", "resource"), [(False, False), (False, True), (True, True)])
def test_what_only_a_pinned_out_branch_updates_is_frozen(tmp_path, functional, resource, name):
    def train():
        with tf.control_dependencies([v1.assign_sub(mean, x)]):
            return tf.identity(x)

    with building(functional=functional):
        x, flag = placeholder("x", shape=[3]), placeholder("is_training", tf.bool, [])
        mean = variable("mean", [1.0, 2.0, 3.0], resource=resource)
        export_v1(tmp_path / "model", {"x": x, "train": flag}, {"y": tf.cond(flag, train, lambda: x - mean)})
    [outcome] = gx.convert(tmp_path / "model", tmp_path / "out.pb", f"pin-input(name={name}, value=false) deploy")
    assert outcome.error is None
    result = as_graph_def(gx.to_graph_def(gx.load(tmp_path / "out.pb")))
    assert_equal(run(result, [("y:0", {"x:0": X})]), [X - np.float32([1, 2, 3])])
    assert "initialize_state" not in {node.name for node in result.node}


def test_a_flag_that_reaches_nested_functions_is_pinned_before_freezing(tmp_path):
    model = tf.Module()
    model.count = tf.Variable(2.0)
    inner = tf.function(lambda x, flag: tf.cond(flag, lambda: x * model.count.assign_add(1.0), lambda: x * model.count))
    specs = [SPEC, tf.TensorSpec([], tf.bool, name="training")]
    model.call = tf.function(lambda x, training: {"y": inner(x, training)}, input_signature=specs)
    tf.saved_model.save(model, str(tmp_path), model.call)
    module = frozen(tmp_path, pin={"training": False})[0]
    assert module.inputs == ["x:0"] and "initialize_state" not in module.graph
    assert_equal(run(gx.to_graph_def(module), [("y:0", {"x:0": X})]), [2 * X])


AVERAGE = "w/ExponentialMovingAverage"


def averaged(folder, *savers, resource=False):
    """A graph of `y = x * w + b`, and a checkpoint in which `w` is 2, its average 3, and `b` 1."""
    with building():
        stored = {name: variable(name, value) for name, value in {"w": 2.0, AVERAGE: 3.0, "b": 1.0}.items()}
        save_meta(folder / "model", [], {}, var_list=stored)
    with building() as graph:
        w, b = (variable(name, 0.0, resource=resource) for name in "wb")
        tf.add(placeholder("x", shape=[3]) * w, tf.identity(b, name="bias"), name="y")
        v1.placeholder_with_default(False, [], "flag")
        for saver in savers:
            saver(w)
    return graph


def saver_of(key, **options):
    return lambda w: v1.train.Saver({key: w}, **options)


def assert_weight(model, folder, weight, *, grappler=False, **options):
    module, report = frozen(model, checkpoint=folder / "model", outputs="y", **options)
    assert_equal(run(gx.to_graph_def(module), [("y:0", {"x:0": X})], grappler=grappler)[0], weight * X + 1)
    assert [names for text, names in report.notes.items() if "moving averages" in text] == [["w"]] * (weight == 2)


def old_restore(w):
    w.assign(tf.raw_ops.Restore(file_pattern="model", tensor_name=AVERAGE, dt=tf.float32))


def restore_in_a_call(w):
    def read():
        return tf.raw_ops.RestoreV2(prefix="model", tensor_names=[AVERAGE], shape_and_slices=[""], dtypes=[tf.float32])

    w.assign(tf.function(read, autograph=False)()[0])


SAVERS = {
    "plain": saver_of(AVERAGE),
    "sharded": saver_of(AVERAGE, sharded=True),
    "reshaping": saver_of(AVERAGE, reshape=True),
    "Restore": old_restore,
    "call": restore_in_a_call,
    "RestoreSlice": lambda w: w.assign(
        tf.raw_ops.RestoreSlice(file_pattern="model", tensor_name=AVERAGE, shape_and_slice="", dt=tf.float32)
    ),
}


@with_and_without_grappler
@both_kinds_of_variable
@pytest.mark.parametrize("saver", SAVERS.values(), ids=SAVERS)
def test_a_graph_def_is_frozen_as_its_restore_op_says(tmp_path, saver, resource, grappler):
    graph = averaged(tmp_path, saver, resource=resource)
    assert_weight(graph, tmp_path, 3, grappler=grappler)
    assert_weight(graph, tmp_path, 3, grappler=grappler, pin={"flag": False})
    gx.transform(wrapped := gx.load(graph))
    assert_weight(gx.to_graph_def(wrapped), tmp_path, 3, grappler=grappler)


def test_names_decide_without_a_saver_and_a_warm_start_is_none(tmp_path):
    assert_weight(averaged(tmp_path), tmp_path, 2)
    graph = averaged(tmp_path, lambda w: v1.train.init_from_checkpoint(str(tmp_path / "model"), {"b": w}))
    assert_weight(graph, tmp_path, 2)


def test_the_user_chooses_among_restore_ops_that_disagree(tmp_path):
    graph = averaged(tmp_path, saver_of("w"), saver_of(AVERAGE, sharded=True), saver_of("w"))
    ways = f"'w': 'save/restore_all' loads 'w', 'save_1/restore_all' loads '{AVERAGE}'; .* --restore-op"
    with pytest.raises(gx.PassError, match=ways):
        assert_weight(graph, tmp_path, 2)
    assert frozen(graph, checkpoint=tmp_path / "model", outputs="bias")[1].changes["variables frozen"] == 1
    assert_weight(graph, tmp_path, 2, restore_op="save/restore_all")
    assert_weight(graph, tmp_path, 3, restore_op="save_1/restore_all")
    with pytest.raises(gx.NotFoundError, match="did you mean 'save_1/restore_all'"):
        assert_weight(graph, tmp_path, 3, restore_op="save_1/restoreall")
    with pytest.raises(gx.PassError, match=r"'y' restores no variable; .* 'save/restore_all', 'save_1/restore_all'"):
        assert_weight(graph, tmp_path, 3, restore_op="y")


def test_a_meta_graph_follows_its_saver_def_unless_another_restore_op_is_named(tmp_path):
    with averaged(tmp_path, saver_of(AVERAGE)).as_default():
        v1.train.Saver().export_meta_graph(str(meta := tmp_path / "model.meta"))
    assert_weight(meta, tmp_path, 2)
    gx.convert(meta, tmp_path / "out.pb", to="graphdef", outputs="y", restore_op="save/restore_all")
    assert_equal(run(gx.to_graph_def(gx.load(tmp_path / "out.pb")), [("y:0", {"x:0": X})])[0], 3 * X + 1)
