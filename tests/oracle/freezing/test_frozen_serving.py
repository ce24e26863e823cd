"""Frozen and packed SavedModels, and edited signatures, under both of TensorFlow's loaders."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.support import TESTDATA

v1 = tf.compat.v1
X, WORDS = np.float32([[1, -2, 3]]), np.array([b"b", b"?"], object)
WEIGHTS = np.random.default_rng(0).normal(size=(3, 4000)).astype("f4")


def replay(folder, calls, grappler=True):
    """The results of some calls in turn: from `tf.saved_model.load`, and then from a session."""
    model = tf.saved_model.load(str(folder))
    results = [model.signatures[name](**{k: tf.constant(v) for k, v in feeds.items()}) for name, feeds in calls]
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    with v1.Session(graph=tf.Graph(), config=config) as session:
        signatures = v1.saved_model.loader.load(session, ["serve"], str(folder)).signature_def
        assert {name for name in signatures if not name.startswith("__")} == set(model.signatures)
        for name, feeds in calls:
            fed = {signatures[name].inputs[key].name: value for key, value in feeds.items()}
            results.append(session.run({key: info.name for key, info in signatures[name].outputs.items()}, fed))
    return [{key: np.asarray(value) for key, value in result.items()} for result in results]


def assert_same(got, wanted):
    assert [sorted(result) for result in got] == [sorted(result) for result in wanted]
    for new, old in zip(got, wanted, strict=True):
        for key in old:
            np.testing.assert_allclose(new[key], old[key], rtol=1e-5, atol=1e-5)


def convert_and_move(source, tmp_path, pipeline, **options):
    """No path into the source, or into the first target, can help the result."""
    copy = shutil.copytree(source, tmp_path / "source")
    [outcome] = gx.convert(copy, tmp_path / "first", pipeline, **options)
    assert outcome.error is None
    shutil.rmtree(copy)
    return (tmp_path / "first").rename(tmp_path / "moved")


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def variables(folder):
    return [key for key, _ in tf.train.list_variables(str(folder / "variables/variables"))]


def text_table(path):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), -1)


@pytest.fixture(scope="module")
def tf2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tf2")
    (folder / "words.txt").write_text("a\nb\n")
    model = tf.Module()
    model.w, model.total, model.unused = tf.Variable(WEIGHTS), tf.Variable(5.0), tf.Variable(WEIGHTS)
    model.words, model.seen = (
        text_table(folder / "words.txt"),
        tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0),
    )
    model.seen.insert(["b"], tf.constant([7], tf.int64))

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([], name="y")])
    def predict(x, y=2.0):
        return {"scores": x @ model.w + y, "total": model.total * y}

    @tf.function(input_signature=[tf.TensorSpec([], name="x")])
    def add(x):
        return {"total": model.total.assign_add(x)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="words")])
    def count(words):
        model.seen.insert(words, model.seen.lookup(words) + 1)
        return {"ids": model.words.lookup(words), "counts": model.seen.lookup(words)}

    tf.saved_model.save(model, str(folder / "model"), {"predict": predict, "add": add, "count": count})
    (folder / "words.txt").unlink()
    return folder / "model"


PREDICT, ADD, COUNT = (
    ("predict", {"x": X, "y": np.float32(3)}),
    ("add", {"x": np.float32(2)}),
    ("count", {"words": WORDS}),
)
CALLS = [PREDICT, ADD, COUNT, ADD, COUNT, PREDICT]


@pytest.fixture(scope="module")
def wanted(tf2):
    return replay(tf2, CALLS)


@pytest.mark.parametrize(("pipeline", "grappler"), [("none", False), ("standard", True), ("deploy", True)])
def test_a_frozen_model_keeps_its_signatures_tables_and_state(tf2, wanted, tmp_path, pipeline, grappler):
    frozen = convert_and_move(tf2, tmp_path, pipeline, freeze=True)
    assert_same(replay(frozen, CALLS, grappler), wanted)
    assert {key.split("/")[0] for key in variables(frozen)} == {"total", "seen"}
    assert size(frozen) < 0.6 * size(tf2)


def test_a_frozen_model_can_be_frozen_again_and_saved_by_its_saver(tf2, wanted, tmp_path):
    gx.save(gx.freeze(gx.freeze(gx.load(tf2), saved_model=True), saved_model=True), tmp_path / "once")
    frozen = convert_and_move(tmp_path / "once", tmp_path, "none", freeze=True)
    assert_same(replay(frozen, CALLS), wanted)
    with v1.Session(graph=tf.Graph()) as session:
        meta = v1.saved_model.loader.load(session, ["serve"], str(frozen))
        assert session.run(v1.global_variables()) == [5]
        prefix = v1.train.Saver(saver_def=meta.saver_def).save(session, str(tmp_path / "saved"), write_meta_graph=False)
    assert [key for key, _ in tf.train.list_variables(prefix)] == variables(frozen)


def test_what_only_a_removed_signature_writes_is_frozen(tf2, tmp_path):
    frozen = convert_and_move(tf2, tmp_path, "deploy remove-signatures(name=*, keep=predict)", freeze=True)
    assert not list((frozen / "variables").iterdir())
    assert_same(replay(frozen, [PREDICT]), replay(tf2, [PREDICT]))


def test_a_pinned_input_leaves_its_signature(tf2, tmp_path):
    gx.save(gx.freeze(gx.load(tf2), saved_model=True, pin={"y": 3}), tmp_path / "pinned")
    assert_same(replay(tmp_path / "pinned", [("predict", {"x": X}), ADD]), replay(tf2, [PREDICT, ADD]))


@pytest.mark.parametrize("freeze", [False, True])
def test_signatures_and_keys_are_renamed_and_removed(tf2, tmp_path, freeze):
    pipeline = """remove-signatures(name=count) rename-signature(name=*, inputs="x=z/In", outputs="total=all")
        rename-signature(name=predict, to=serving_default) deploy"""
    edited = convert_and_move(tf2, tmp_path, pipeline, freeze=freeze)
    calls = [("add", {"z/In": np.float32(2)}), ("serving_default", {"z/In": X, "y": np.float32(3)})]
    before = [{"all" if k == "total" else k: v for k, v in result.items()} for result in replay(tf2, [ADD, PREDICT])]
    assert_same(replay(edited, calls), before)
    assert not any(node.op == "LookupTableInsertV2" for node in gx.load(edited).nodes())


def test_swapped_keys_are_verified(tf2, tmp_path):
    pipeline = 'rename-signature(name=predict, inputs="x=y, y=x", outputs="total=scores, scores=total")'
    edited = convert_and_move(tf2, tmp_path, pipeline, verify=True)
    got = replay(edited, [("predict", {"y": X, "x": np.float32(3)})])
    assert_same([{"total": r["scores"], "scores": r["total"]} for r in got], replay(tf2, [PREDICT]))


@pytest.fixture(scope="module", params=[False, True], ids=["refs", "resources"])
def tf1(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tf1")
    (folder / "words.txt").write_text("a\nb\n")
    with v1.Session(graph=tf.Graph()) as session, v1.variable_scope("m", use_resource=request.param):
        x, words = v1.placeholder(tf.float32, [None, 3]), v1.placeholder(tf.string, [None])
        w = v1.get_variable("w", initializer=WEIGHTS)
        parts = v1.get_variable("parts", [4], partitioner=v1.fixed_size_partitioner(2))
        bump = tf.concat([part.assign_add([1, 2]) for part in parts], 0)
        ends = {"predict": ({"x": x}, {"y": x @ w}), "bump": ({"x": x}, {"parts": bump + x[0, 0]})}
        ends["look"] = {"words": words}, {"ids": text_table(folder / "words.txt").lookup(words)}
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder / "model"))
        signatures = {name: v1.saved_model.predict_signature_def(*sides) for name, sides in ends.items()}
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, main_op=v1.tables_initializer())
        builder.save()
    (folder / "words.txt").unlink()
    return folder / "model"


LOOK = ("look", {"words": WORDS})


def test_a_tensorflow_1_model_is_frozen_with_its_partitioned_state(tf1, tmp_path):
    calls = [("predict", {"x": X}), ("bump", {"x": X}), ("bump", {"x": X}), LOOK]
    frozen = convert_and_move(tf1, tmp_path, "deploy", freeze=True)
    assert_same(replay(frozen, calls), replay(tf1, calls))
    assert variables(frozen) == ["m/parts"]


def test_packing_carries_the_assets_of_what_was_frozen(tf1, tmp_path):
    gx.save(gx.pack(gx.freeze(gx.load(tf1), signature="look"), signature="look"), tmp_path / "packed")
    assert_same(replay((tmp_path / "packed").rename(tmp_path / "moved"), [LOOK]), replay(tf1, [LOOK]))


@pytest.mark.parametrize("is_pinned", [False, True])
def test_packing_copies_the_file_of_a_table(tmp_path, is_pinned):
    (file := tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default() as graph:
        path = v1.placeholder(tf.string, [], name="path") if is_pinned else str(file)
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1)
        tf.identity(table.lookup(v1.placeholder(tf.string, [None], name="in")), name="out")
    gx.save(gx.load(graph), tmp_path / "graph.pb")
    pipeline = f'pin-input(name=path, value="{file}") deploy standard' if is_pinned else "standard"
    names = {
        "inputs": "words=in",
        "outputs": "ids=out",
        "signature": "look",
        "verify": is_pinned,
        "feeds": {"in": WORDS} if is_pinned else None,
    }
    [outcome] = gx.convert(tmp_path / "graph.pb", tmp_path / "packed", pipeline, to="saved-model", **names)
    assert "is copied into the model" in str(outcome.error or outcome.report)
    file.unlink()
    assert_same(replay((tmp_path / "packed").rename(tmp_path / "moved"), [LOOK]), [{"ids": [1, -1]}] * 2)


@pytest.mark.parametrize("target", ["graph.pb", "packed"])
def test_a_renamed_model_with_an_asset_is_verified(tmp_path, target):
    options = {"to": "saved-model", "checkpoint": TESTDATA / "saved_model"} if target == "packed" else {}
    pipeline = "rename-nodes(pattern=^, replacement=p/)"
    [outcome] = gx.convert(TESTDATA / "saved_model", tmp_path / target, pipeline, verify=True, **options)
    assert outcome.error is None and outcome.comparison.same
