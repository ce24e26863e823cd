"""A SavedModel stays one for an older TensorFlow, without what that does not know."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import v1
from tests.support import invoke

NEWER = (b"DisableCopyOnRead", b"debug_name", b"validate_shape\x12\x02(\x01")  # the last is that attribute, as true


class Counter(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def add(self, x):
        return self.total.assign_add(x)

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def reset(self, x):
        tf.raw_ops.AssignVariableOp(resource=self.total.handle, value=x, validate_shape=True)


@pytest.fixture
def source(tmp_path):
    counter = Counter()
    tf.saved_model.save(counter, tmp_path / "in", counter.add)
    assert all(word in (tmp_path / "in/saved_model.pb").read_bytes() for word in NEWER)
    return tmp_path / "in"


@pytest.mark.parametrize(
    ("options", "gone"),
    [("--target tf1.15", NEWER), ("--target tf1.15 --to saved-model", NEWER), ("-p downgrade-ops", NEWER[:2])],
)
def test_it_runs_saves_and_restores(source, tmp_path, options, gone):
    out = tmp_path / "out"
    assert invoke("convert", str(source), str(out), *options.split()).exit_code == 0
    assert not any(word in (out / "saved_model.pb").read_bytes() for word in gone)
    loaded = tf.saved_model.load(out)
    loaded.reset([5.0, 6.0])
    np.testing.assert_array_equal(loaded.add([1.0, 1.0]), [6, 7])
    with tf.Graph().as_default(), v1.Session() as session:
        meta = v1.saved_model.loader.load(session, ["serve"], str(out))
        signature, saver = meta.signature_def["serving_default"], meta.saver_def
        step = signature.outputs["output_0"].name, {signature.inputs["x"].name: [1, 1]}
        file = {saver.filename_tensor_name: str(tmp_path / "checkpoint")}
        np.testing.assert_array_equal(session.run(*step), [2, 3])
        session.run(saver.save_tensor_name, file)
        session.run(*step)
        session.run(saver.restore_op_name, file)
        np.testing.assert_array_equal(session.run(*step), [3, 4])


def test_a_file_still_gets_a_graph(source, tmp_path):
    assert invoke("convert", str(source), str(tmp_path / "out.pb"), "--target", "tf1.15").exit_code == 0
    assert not gx.load(tmp_path / "out.pb").exports.is_meta_graph


def test_the_report_says_that_custom_gradients_need_a_session(tmp_path):
    @tf.custom_gradient
    def square(x):
        return x * x, lambda upstream: upstream * x

    root = tf.Module()
    root.call = tf.function(lambda x: square(x + 1), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(root, tmp_path / "in", root.call)
    [outcome] = gx.convert(tmp_path / "in", tmp_path / "out", runtime="tf1.15")
    assert "load it into a session" in str(outcome.report)
