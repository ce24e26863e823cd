"""Our SavedModels under the loader of TensorFlow Serving, against the originals under `tf.saved_model.load`."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphxform as gx
from tests.oracle import c_loader
from tests.oracle.freezing.test_frozen_serving import (
    CALLS,
    COUNT,
    LOOK,
    PREDICT,
    X,
    assert_same,
    convert_and_move,
    tf1,
    tf2,
)

__all__ = ["tf1", "tf2"]  # fixtures

pytestmark = pytest.mark.skipif(not c_loader.LIBRARY.exists(), reason="this build of TensorFlow has no C library")

RANDOM = np.random.default_rng(0)
STEPS, SPEC = RANDOM.normal(size=(2, 4, 3)).astype("f4"), tf.TensorSpec([None, 4, 3], name="x")
KERAS_CALLS = [(name, {"x": STEPS}) for name in ("serving_default", "train", "train", "serving_default")]
WAYS = [("standard", False), ("deploy", False), ("none", True), ("standard", True), ("deploy", True)]


def in_python(folder, calls):
    model = tf.saved_model.load(str(folder))
    results = [model.signatures[name](**{k: tf.constant(v) for k, v in feeds.items()}) for name, feeds in calls]
    return [{key: value.numpy() for key, value in result.items()} for result in results]


def assert_serves(folder, calls, wanted):
    for grappler in (False, True):
        with c_loader.loaded(folder, grappler=grappler) as run:
            assert_same([run(*call) for call in calls], wanted)


@pytest.mark.parametrize(("pipeline", "freeze"), WAYS)
def test_variables_tables_and_assets_of_tensorflow_2(tf2, tmp_path, pipeline, freeze):
    assert_serves(convert_and_move(tf2, tmp_path, pipeline, freeze=freeze), CALLS, in_python(tf2, CALLS))


@pytest.mark.parametrize(("pipeline", "freeze"), WAYS)
def test_variables_tables_and_assets_of_tensorflow_1(tf1, tmp_path, pipeline, freeze):
    calls = [("predict", {"x": X}), ("bump", {"x": X}), ("bump", {"x": X}), LOOK]
    assert_serves(convert_and_move(tf1, tmp_path, pipeline, freeze=freeze), calls, in_python(tf1, calls))


def test_a_packed_graph_with_an_asset(tf1, tmp_path):
    gx.save(gx.pack(gx.freeze(gx.load(tf1), signature="look"), signature="look"), tmp_path / "packed")
    assert_serves(tmp_path / "packed", [LOOK], in_python(tf1, [LOOK]))


def test_a_packed_graph_with_weights(tf2, tmp_path):
    frozen = gx.freeze(gx.load(tf2), signature="predict")
    gx.transform(frozen, "deploy standard")
    gx.save(gx.pack(frozen, signature="predict"), tmp_path / "packed")
    assert_serves(tmp_path / "packed", [PREDICT], in_python(tf2, [PREDICT]))


def test_a_lost_asset_is_noticed(tf2, tmp_path):
    shutil.rmtree(shutil.copytree(tf2, tmp_path / "model") / "assets")
    with pytest.raises(c_loader.LoaderError, match=r"words\.txt"):
        assert_serves(tmp_path / "model", [COUNT], [])


# Keras 3


def network(*parts, name="net"):
    model = keras.Sequential([keras.Input((4, 3), name="x"), *parts], name=name)
    for weight in model.weights:
        weight.assign(RANDOM.uniform(0.2, 1, weight.shape))
    return model


@pytest.fixture(scope="module")
def keras_3(tmp_path_factory):
    """Nested models with like names, a shared layer, an optimizer, a seed, and statistics that training updates."""
    root = tf.Module()
    root.first, root.second = (network(layers.Dense(3, name="dense")) for _ in range(2))
    root.last = network(dropout := layers.Dropout(0.5, seed=1), layers.BatchNormalization(), layers.GRU(2), name="last")
    root.last.compile("adam", "mse")
    root.last.optimizer.build(root.last.trainable_variables)
    root.seed = dropout.seed_generator.state.value  # which Keras does not track
    root.scale = tf.Variable(3.0, name="net/dense/bias")

    def signature(training):
        def call(x):
            return {"y": root.scale * root.last(root.first(root.second(root.first(x))), training=training)}

        return tf.function(call, input_signature=[SPEC], autograph=False)

    folder = tmp_path_factory.mktemp("keras")
    tf.saved_model.save(root, str(folder), {"serving_default": signature(False), "train": signature(True)})
    return folder


@pytest.fixture(scope="module")
def keras_results(keras_3):
    return in_python(keras_3, KERAS_CALLS)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """One model, as `tf.saved_model.save` and as `export` write it."""
    folder, model = tmp_path_factory.mktemp("small"), network(layers.Dense(2, name="dense"))
    tf.saved_model.save(model, str(folder / "saved"), tf.function(lambda x: model(x)).get_concrete_function(SPEC))
    model.export(str(folder / "exported"), verbose=False)
    return folder


def test_the_keras_3_original_fails_and_check_says_so(keras_3):
    with pytest.raises(c_loader.LoaderError, match="Could not find variable"):
        assert_serves(keras_3, KERAS_CALLS, [])
    [problem] = gx.check(keras_3).to_dict()["models"][0]["problems"]
    assert (problem["rule"], problem["fails"]) == ("variable", "run")
    assert "Serving" in problem["message"] and "--freeze" in problem["message"]


@pytest.mark.parametrize("pipeline", ["none", "deploy"])
def test_freezing_cures_keras_3(keras_3, keras_results, tmp_path, pipeline):
    frozen = convert_and_move(keras_3, tmp_path, pipeline, freeze=True)
    assert_serves(frozen, KERAS_CALLS, keras_results)
    assert gx.check(frozen)


def test_keras_3_is_frozen_to_a_graph(keras_3, keras_results, tmp_path):
    gx.save(gx.pack(gx.freeze(gx.load(keras_3))), tmp_path / "packed")
    assert_serves(tmp_path / "packed", KERAS_CALLS[:1], keras_results[:1])


def test_keras_3_can_be_converted_first_and_frozen_later(keras_3, keras_results, tmp_path):
    [outcome] = gx.convert(keras_3, tmp_path / "wrapped", "standard")
    assert "--freeze" in str(outcome.report)
    assert_same(in_python(tmp_path / "wrapped", KERAS_CALLS), keras_results)
    assert_serves(convert_and_move(tmp_path / "wrapped", tmp_path, "none", freeze=True), KERAS_CALLS, keras_results)


def test_after_inlining_a_name_counts_only_if_it_fits_one_variable(keras_3, small, tmp_path):
    clear, ambiguous = gx.load(small / "saved"), gx.load(keras_3)
    for module in (clear, ambiguous):
        gx.transform(module, "inline-calls prune")
    gx.save(gx.freeze(clear, saved_model=True), tmp_path / "frozen")
    assert_serves(tmp_path / "frozen", KERAS_CALLS[:1], in_python(small / "saved", KERAS_CALLS[:1]))
    with pytest.raises(gx.PassError, match=r"'net/dense/.* gets its value from neither"):
        gx.freeze(ambiguous, saved_model=True)


def test_loading_and_saving_keras_3_loses_nothing(keras_3, tmp_path):
    gx.save(gx.load(keras_3), tmp_path / "copy")
    assert (tmp_path / "copy/saved_model.pb").read_bytes() == (keras_3 / "saved_model.pb").read_bytes()


@pytest.mark.parametrize(("pipeline", "freeze"), [("standard", False), ("deploy", True)])
def test_an_exported_keras_3_model(small, tmp_path, pipeline, freeze):
    assert gx.check(small / "exported")
    converted = convert_and_move(small / "exported", tmp_path, pipeline, freeze=freeze)
    assert_serves(converted, KERAS_CALLS[:1], in_python(small / "exported", KERAS_CALLS[:1]))


def test_keras_3_weights_are_listed_once_and_can_be_replaced(small, tmp_path):
    weights = {name: array for name, array in gx.read_weights(small / "saved").items() if array.dtype == "f4"}
    assert sorted(weights) == ["net/dense/bias", "net/dense/kernel"]
    assert gx.inspect(small / "saved").to_dict()["parameters"]["float32"]["variables"] == 2
    np.savez(tmp_path / "new.npz", **{name: 2 * array for name, array in weights.items()})
    frozen = convert_and_move(small / "saved", tmp_path, f'replace-weights(file="{tmp_path}/new.npz")', freeze=True)
    [before] = in_python(small / "saved", KERAS_CALLS[:1])
    assert_serves(frozen, KERAS_CALLS[:1], [{key: 2 * value for key, value in before.items()}])


def test_a_keras_3_original_is_run_with_its_weights(small, tmp_path):
    [outcome] = gx.convert(small / "saved", tmp_path / "frozen", "deploy", freeze=True, verify=True)
    assert outcome.error is None and outcome.comparison.same
    module = gx.freeze(gx.load(small / "saved"), saved_model=True)
    module.graph["net/dense/bias"].attrs["value"] = np.float32([5, 5])
    assert not gx.compare(small / "saved", module).same
