"""`inspect` names the parts of ragged and sparse inputs, as TensorFlow flattens them."""

import pytest
import tensorflow as tf

import graphxform as gx

RAGGED = {"x": "values of ragged x", "x_1": "row splits of ragged x"}
SPARSE = {"x": "indices of sparse x", "x_1": "values of sparse x", "x_2": "dense shape of sparse x"}


@pytest.mark.parametrize(
    ("spec", "function", "parts"),
    [
        (tf.RaggedTensorSpec([None, None]), lambda x: tf.reduce_sum(x, 1), RAGGED),
        (tf.RaggedTensorSpec([None] * 3), lambda x: x.to_tensor(), RAGGED | {"x_2": "row splits of ragged x"}),
        (tf.SparseTensorSpec([None, 5]), lambda x: tf.sparse.reduce_sum(x, 1), SPARSE),
        ([tf.TensorSpec([None], tf.int64)] * 3, lambda x: tf.add_n(x), {}),
    ],
)
def test_parts(spec, function, parts, tmp_path):
    root = tf.Module()
    root.call = tf.function(function, input_signature=[spec])
    tf.saved_model.save(root, tmp_path / "saved", root.call)
    gx.convert(tmp_path / "saved", tmp_path / "frozen.pb", "deploy")
    saved, frozen = gx.inspect(tmp_path / "saved"), gx.inspect(tmp_path / "frozen.pb")
    assert saved.signatures["serving_default"].parts == parts
    assert {end.name: end.part for end in frozen.inputs if end.part} == parts
    assert all(part in str(saved) and part in str(frozen) for part in parts.values())
