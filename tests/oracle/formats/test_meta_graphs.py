"""MetaGraph files with their checkpoints: imported, restored, trained further and saved again."""

from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.container_support import PIPELINES, converted, every_pipeline, save_meta
from tests.oracle.support import (
    X,
    assert_equal,
    both_kinds_of_variable,
    building,
    ops_inside,
    placeholder,
    v1,
    variable,
)


def checkpoint(folder):
    save_meta(folder / "model")
    return folder / "model.meta"


@contextmanager
def restored(meta, **options):
    with v1.Session(graph=tf.Graph(), config=v1.ConfigProto(operation_timeout_in_ms=60_000)) as session:
        saver = v1.train.import_meta_graph(str(meta), **options)
        saver.restore(session, str(meta.with_name("model")))
        yield session, saver


def check(meta, pipeline, use, **options):
    """Check that `use(session, saver)` gives the same before and after a pipeline, and return the new file."""
    results = []
    for path in (meta, converted(meta, meta.with_name("new.meta"), pipeline)):
        with restored(path, **options) as (session, saver):
            results.append(use(session, saver))
    assert_equal(results[1], results[0])
    return path


def one(key):
    [item] = v1.get_collection(key)
    return item


def trainable(folder, resource):
    with building():
        x, labels = placeholder("x", shape=[None]), placeholder("labels", shape=[None])
        weight = variable("weight", 0.5, resource=resource)
        hidden = tf.cond(tf.reduce_sum(x) > 0, lambda: x * weight, lambda: x - weight)
        _, y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.tanh(y * weight)), (0, hidden))
        loss = tf.reduce_sum(tf.square(tf.sin(y) - labels))
        v1.train.AdamOptimizer(0.1).minimize(loss, v1.train.get_or_create_global_step())
        v1.summary.scalar("loss", loss)
        for key, value in {"x": x, "labels": labels, "y": y, "loss": loss, "note": "text", "count": 3}.items():
            v1.add_to_collection(key, value)
        return checkpoint(folder)


@every_pipeline
@pytest.mark.parametrize(
    ("resource", "options"),
    [(True, {}), (False, {"clear_devices": True, "import_scope": "inner"})],
    ids=["plain", "scoped"],
)
def test_training_goes_on_and_is_saved_again(tmp_path, pipeline, resource, options):
    def use(session, saver):
        feeds = {one("x"): X, one("labels"): -X}
        results = [session.run(one("y"), {one("x"): X}), one("note"), one("count")]
        for _ in range(2):
            session.run(one("train_op"), feeds)
            results.append(session.run([one("loss"), v1.summary.merge_all()], feeds))
        saver.restore(session, saver.save(session, str(tmp_path / "later")))
        results.append(session.run(v1.global_variables()))
        session.run(v1.global_variables_initializer())
        return [*results, session.run(v1.global_variables())]

    check(trainable(tmp_path, resource), pipeline, use, **options)


@pytest.mark.parametrize(
    ("control_flow", "pipeline"),
    [
        ("none", "standard"),
        *((kind, PIPELINES[key]) for kind in ("cond", "while", "nested") for key in ("ties", "unwrapped")),
    ],
)
def test_new_gradients_can_be_built(tmp_path, pipeline, control_flow):
    def branch(y):
        return tf.cond(tf.reduce_sum(y) > 0, lambda: tf.sin(y) * x, lambda: tf.cos(y) * y)

    def loop(y, body):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, body(y) * x), (0, y))[1]

    flows = {"none": tf.sin, "cond": branch, "while": lambda y: loop(y, tf.sin)}
    flows["nested"] = lambda y: loop(y, lambda y: loop(branch(y), tf.sin))
    with building():
        x, weight = placeholder("x", shape=[None]), variable("weight", 0.5)
        v1.add_to_collection("loss", tf.reduce_sum(flows[control_flow](tf.tanh(x * weight))))
        meta = checkpoint(tmp_path)

    def use(session, _):
        return session.run(tf.gradients(one("loss"), v1.trainable_variables()), {"x:0": X})

    undone = converted(check(meta, pipeline, use), tmp_path / "undone.meta", "untie-dynamic-shapes")
    check(undone, "none", use)


@every_pipeline
def test_clear_devices_reaches_every_device(tmp_path, pipeline):
    with building():
        x = tf.sin(placeholder("x", shape=[None]) * variable("weight", 0.5))
        meta = checkpoint(tmp_path)
        with tf.device("/job:worker/device:GPU:1"):
            y = tf.tanh(x) * 2
        v1.add_to_collection("y", y + 1)
        v1.train.export_meta_graph(str(meta), saver_def=v1.train.Saver().saver_def)
    check(meta, pipeline, lambda session, _: session.run(one("y"), {"x:0": X}), clear_devices=True)


@every_pipeline
def test_queue_runners_still_fill_their_queues(tmp_path, pipeline):
    with building():
        queue = v1.FIFOQueue(2, tf.float32, [[]])
        count = variable("count", 0.0, resource=False)
        v1.train.add_queue_runner(v1.train.QueueRunner(queue, [queue.enqueue(tf.square(count.assign_add(1)))]))
        v1.add_to_collection("y", tf.tanh(queue.dequeue_many(2)))
        meta = checkpoint(tmp_path)

    def use(session, _):
        coordinator = tf.train.Coordinator()
        threads = v1.train.start_queue_runners(session, coordinator)
        try:
            return [session.run(one("y")) for _ in range(2)]
        finally:
            coordinator.request_stop()
            coordinator.join(threads)

    check(meta, pipeline, use)


@every_pipeline
@both_kinds_of_variable
def test_quantized_and_partitioned_variables_are_restored(tmp_path, pipeline, resource):
    with building():
        levels = variable("levels", tf.constant(np.uint8([0, 9, 255]), tf.quint8), resource=resource)
        parts = v1.get_variable("parts", [3], partitioner=v1.fixed_size_partitioner(2), use_resource=resource)
        v1.add_to_collection("y", tf.quantization.dequantize(tf.identity(levels), 0, 1) * parts)
        meta = checkpoint(tmp_path)

    def use(session, _):
        return session.run([one("y"), v1.global_variables()]), [v.dtype.name for v in v1.global_variables()]

    check(meta, pipeline, use)


@every_pipeline
def test_a_custom_op_is_known_from_the_list_of_ops(pipeline):
    """The op is renamed for the conversion only, as if its library were loaded just where the model runs."""

    def rename(meta, old, new):
        bodies = [meta.graph_def.node, *(function.node_def for function in meta.graph_def.library.function)]
        for node in (node for body in bodies for node in body if node.op == old):
            node.op = new
        next(op for op in meta.meta_info_def.stripped_op_list.op if op.name == old).name = new

    with building():
        values, indices = tf.unique(tf.abs(placeholder("x", shape=[None])))
        v1.add_to_collection("y", tf.tanh(tf.gather(values, indices)))
        meta = v1.train.export_meta_graph(strip_default_attrs=True)
    rename(meta, "Unique", "HomeMade")
    module = gx.load(meta)
    assert [value.dtype for value in module.graph["Unique"].outputs] == [gx.DType.float32, gx.DType.int32]
    gx.transform(module, pipeline)
    meta = gx.to_meta_graph_def(module)
    assert ("Tanh" in ops_inside(meta.graph_def)) == (pipeline == "standard")
    rename(meta, "HomeMade", "Unique")
    with v1.Session(graph=tf.Graph()) as session:
        v1.train.import_meta_graph(meta)
        assert_equal(session.run(one("y"), {"x:0": X}), np.tanh(np.abs(X)), exact=False)
