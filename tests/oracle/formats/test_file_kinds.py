"""The files that TensorFlow really writes beside its graphs are each named for what they are."""

import pytest
import tensorflow as tf

import graphxform as gx
from graphxform.errors import OtherKindError
from graphxform.formats.detect import peek
from graphxform.formats.form import Container


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [1, 2])
        y = x * tf.Variable([1.0, 2.0])
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(session, str(folder / "model.ckpt"))
        tf.compat.v1.train.Saver(write_version=1).save(session, str(folder / "old.ckpt"))
        tf.compat.v1.summary.FileWriter(str(folder), session.graph).close()
        (folder / "model.tflite").write_bytes(
            tf.compat.v1.lite.TFLiteConverter.from_session(session, [x], [y]).convert()
        )
    tf.saved_model.save(tf.train.Checkpoint(v=tf.Variable(1.0)), str(folder / "saved"))
    return folder


@pytest.mark.parametrize(
    ("glob", "words"),
    [
        ("model.tflite", "TensorFlow Lite"),
        ("model.ckpt.index", "checkpoint's index"),
        ("model.ckpt.data-*", "checkpoint's data"),
        ("old.ckpt", "checkpoint of the older format"),
        ("checkpoint", "list of a folder's checkpoints"),
        ("events.*", "event file"),
        ("saved/fingerprint.pb", "fingerprint"),
        ("saved/variables/variables.data-*", "checkpoint's data"),
    ],
)
def test_other_files_are_named(glob, words, folder):
    [path] = folder.glob(glob)
    for read in (peek, gx.load):
        with pytest.raises(OtherKindError, match=words):
            read(path)


def test_the_models_among_them_are_found(folder):
    assert peek(folder / "model.ckpt.meta") is Container.META_GRAPH
    assert peek(folder / "saved/saved_model.pb") is Container.SAVED_MODEL
    assert list(gx.load(folder / "saved/saved_model.pb").tags) == ["serve"]
    with pytest.raises(gx.LoadError, match=r"prefix, not a file; give .*model\.ckpt\.meta"):
        gx.load(folder / "model.ckpt")
