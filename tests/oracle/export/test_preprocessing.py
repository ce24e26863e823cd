"""Tables and Keras's layers for features, in the files of both writers."""

import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphxform as gx
from tests.oracle.export.runtimes import RUNTIMES
from tests.oracle.support import as_graph_def, building, placeholder, raw_op, run
from tests.support import invoke

pytestmark = pytest.mark.usefixtures("scratch_folder")
each_format = pytest.mark.parametrize("format", RUNTIMES)
WORDS = np.array([b"bc", b"", b"a", b"other", b"d e", b"<empty"], object)


def converted(source, format, *options):
    result = invoke("convert", source, f"out.{format}", *options)
    assert result.exit_code == 0, result.output
    written = RUNTIMES[format](Path(f"out.{format}"))
    return lambda **feeds: next(iter(written(feeds).values()))


def refusal(source, format, *options):
    result = invoke("convert", source, f"out.{format}", *options)
    assert result.exit_code == 1 and not Path(f"out.{format}").exists()
    return result.output


def saved_lookup(table, dtype=tf.string, **others):
    model, spec = tf.Module(), [tf.TensorSpec([None], dtype, "x")]
    model.table = table
    functions = {"serving_default": lambda x: table.lookup(x), **others}
    tf.saved_model.save(model, "model", {k: tf.function(f, input_signature=spec) for k, f in functions.items()})
    return "model"


def from_file(text, *layout, **options):
    Path("words.txt").write_bytes(text)
    default = {tf.string: "?"}.get(layout[2], -1)
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer("words.txt", *layout, **options), default)


@each_format
@pytest.mark.parametrize(
    ("text", "layout", "options", "keys"),
    [
        (b"a\r\nd e\nbc", (tf.string, -2, tf.int64, -1), {"value_index_offset": 2}, WORDS),
        (b"a\nbc\nother\n", (tf.string, -2, tf.int64, -1), {"vocab_size": 2}, WORDS),
        (b"0.5,a\n-1e3,bc,x\n", (tf.string, 1, tf.float32, 0), {"delimiter": ","}, WORDS),
        (b"a\nbc\n", (tf.int64, -1, tf.string, -2), {}, np.int64([1, -1, 0, 2])),
        (b"-5\t 7\n90\t8\n", (tf.int64, 0, tf.int64, 1), {"value_index_offset": 2}, np.int64([90, -5, 0])),
    ],
)
def test_a_table_is_filled_from_its_asset(format, text, layout, options, keys):
    table = from_file(text, *layout, **options)
    source = saved_lookup(table, layout[0])
    Path("words.txt").unlink()
    np.testing.assert_array_equal(converted(source, format)(x=keys), table.lookup(tf.constant(keys)))


def test_an_asset_that_leads_out_of_the_model_is_not_read():
    source = saved_lookup(from_file(b"a\n", tf.string, -2, tf.int64, -1))
    (asset := Path("model/assets/words.txt")).unlink()
    asset.symlink_to(Path("words.txt").absolute())
    assert "leads out of the model's folder" in refusal(source, "onnx")
    asset.unlink()
    asset.write_text("a\n\nb\n")
    assert "line 2 is empty" in refusal(source, "onnx")


@each_format
def test_a_table_of_tensorflow_1_reads_only_a_file_beside_its_graph(format):
    Path("words.txt").write_text("a\nbc\n")
    with building() as graph:
        table = raw_op("HashTable", key_dtype=tf.string, value_dtype=tf.int64)
        raw_op("InitializeTableFromTextFile", table, str(Path("words.txt").absolute()), key_index=-2, value_index=-1)
        found = raw_op("LookupTableFind", table, placeholder("x", tf.string, [None]), np.int64(-1))
        tf.add(found, raw_op("LookupTableSize", table), "y")
    Path("inner").mkdir()
    gx.save(gx.load(as_graph_def(graph)), "inner/in.pb")
    assert "no file beside the model" in refusal("inner/in.pb", format, "--outputs", "y")
    shutil.copy("words.txt", "inner")
    wanted = run(graph, [("InitializeTableFromTextFile", {}), ("y:0", {"x:0": WORDS})])[1]
    np.testing.assert_array_equal(converted("inner/in.pb", format, "--outputs", "y")(x=WORDS), wanted)


@each_format
def test_a_large_table_may_number_its_keys(format):
    with building() as graph:
        keys = tf.constant([f"w{number}" for number in range(300_000)])
        numbers = tf.cast(tf.range(tf.size(keys)), tf.int64)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, numbers), -1)
        tf.identity(table.lookup(placeholder("x", tf.string, [None])), "y")
    gx.save(gx.load(as_graph_def(graph)), "in.pb")
    assert converted("in.pb", format, "--outputs", "y")(x=np.array([b"w299999", b"x"], object)).tolist() == [299999, -1]


@each_format
@pytest.mark.parametrize("kind", ["scalars", "vectors", "dense"])
def test_a_table_that_the_checkpoint_restores_is_written(format, kind):
    default, values = ([0.0, 1], [[1.0, 2], [3, 4], [5, 6]]) if kind == "vectors" else (-1.0, [1.0, 2, 3])
    if kind == "dense":
        table = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, default, "<empty>", "<gone>", 8)
    else:
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, default)
    table.insert(["a", "bc", "other"], values)
    table.remove(tf.constant(["other"]))
    np.save("x.npy", WORDS[:4].astype(bytes))
    written = converted(saved_lookup(table), format, "--verify", "--feed", "x=@x.npy")
    np.testing.assert_array_equal(written(x=WORDS), table.lookup(tf.constant(WORDS)))


def test_a_table_that_another_signature_changes_is_refused():
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    table.insert(np.int64([3]), np.int64([4]))
    source = saved_lookup(table, tf.int64, add=lambda x: (table.insert(x, x), x)[1])
    assert "a run may change the table" in refusal(source, "tflite")
    assert converted(source, "tflite", "--signature", "serving_default")(x=np.int64([3, 4])).tolist() == [4, -1]


def exported(inputs, features):
    keras.utils.set_random_seed(0)
    model = keras.Model(inputs, layers.Dense(2)(layers.Dense(8, "tanh")(features)))
    model.export("model", verbose=False)
    return model


def feature(name, dtype, width=1):
    return keras.Input((width,), dtype=dtype, name=name)


@each_format
def test_a_tabular_model_is_right_and_verified(format):
    Path("colors.txt").write_text("a\nbc\n")
    inputs = {"color": feature("color", "string"), "zip": feature("zip", "int64"), "age": feature("age", "float32")}
    inputs["tags"] = feature("tags", "int64", 3)
    color, code, age, tags = inputs.values()
    features = [
        layers.StringLookup(vocabulary="colors.txt", output_mode="multi_hot")(color),
        layers.IntegerLookup(vocabulary=[7, 90210], num_oov_indices=3, output_mode="count")(tags),
        layers.Flatten()(layers.Embedding(50, 4)(layers.Hashing(50, mask_value=0)(code))),
        layers.HashedCrossing(9, output_mode="one_hot")((code, layers.Discretization([18.0, 65.0])(age))),
        layers.Normalization(mean=40.0, variance=100.0)(age),
    ]
    model = exported(inputs, layers.Concatenate()([keras.ops.cast(each, "float32") for each in features]))
    feeds = {
        "color": WORDS[:4, None],
        "zip": np.int64([[90210], [0], [-3], [2**62]]),
        "age": np.float32([[18], [-1], [70], [30]]),
        "tags": np.int64([[7, 7, 1], [-4, 90210, 0], [5, 6, 8], [2**40, 7, -1]]),
    }
    wanted = model({name: tf.constant(value) for name, value in feeds.items()})
    np.testing.assert_allclose(converted("model", format, "--verify")(**feeds), wanted, atol=1e-5)


@pytest.mark.parametrize("options", [{"output_sequence_length": 4}, {"output_mode": "tf_idf", "ngrams": 2}])
def test_text_is_vectorized_in_onnx(options):
    text, vectorizer = feature("text", "string"), layers.TextVectorization(**options)
    vectorizer.adapt(np.array(["the cat sat", "a Éa cat's hat"]))
    model = exported(text, keras.ops.cast(vectorizer(text), "float32"))
    lines = np.array([[each.encode()] for each in ("The\tCAT, sat!", "", " ÉA éa  cat's hat a a", "?")], object)
    written = converted("model", "onnx", "--verify")
    for batch in (lines, lines[1:2]):
        np.testing.assert_allclose(written(text=batch), model(tf.constant(batch)), atol=1e-5)


def advised_cut(output):
    [line] = [line for line in output.splitlines() if "a cut" in line]
    return shlex.split(line.partition(":")[2])


@each_format
def test_the_cut_for_strings_ends_with_their_layers_and_is_named_after_the_features(format):
    inputs = {name: feature(name, "string") for name in ("city", "color", "text")} | {"age": feature("age", "float32")}
    encoders = {
        "city": layers.Hashing(9),
        "color": layers.StringLookup(vocabulary=["a", "bc"], num_oov_indices=2),
        "text": layers.TextVectorization(vocabulary=["a", "b"], split="character", output_sequence_length=3),
    }
    embedded = [layers.Flatten()(layers.Embedding(9, 2)(layer(inputs[name]))) for name, layer in encoders.items()]
    model = exported(inputs, layers.Concatenate()([*embedded, inputs["age"]]))
    cut = advised_cut(refusal("model", format))
    feeds = {name: tf.constant(WORDS[:, None]) for name in encoders} | {"age": tf.ones([len(WORDS), 1])}
    encoded = {name: np.asarray(encoders.get(name, np.asarray)(value)) for name, value in feeds.items()}
    np.testing.assert_allclose(converted("model", format, *cut, "--verify")(**encoded), model(feeds), atol=1e-5)


def augmented():
    image = keras.Input((6, 6, 3), name="image")
    random = [layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)]
    features = keras.Sequential([*random, layers.Conv2D(2, 3), layers.Flatten(), layers.Dropout(0.5)])(image)
    return exported(image, features), np.random.default_rng(0).random((2, 6, 6, 3), np.float32)


@each_format
def test_augmentation_goes_with_either_advice(format):
    model, image = augmented()
    wanted, output = model(image, training=False), refusal("model", format)
    np.testing.assert_allclose(converted("model", format, *advised_cut(output))(image=image), wanted, atol=1e-5)
    assert b"seed_generator" not in Path(f"out.{format}").read_bytes()
    assert "model(x, training=False)" in output
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", lambda x: model(x, training=False), [tf.TensorSpec([None, 6, 6, 3], name="image")])
    archive.write_out("inactive", verbose=False)
    np.testing.assert_allclose(converted("inactive", format, "--verify")(image=image), wanted, atol=1e-5)
    assert b"seed_generator" not in Path(f"out.{format}").read_bytes()


def test_a_frozen_graph_keeps_no_seed_behind_a_cut():
    model, image = augmented()
    _, spelt = advised_cut(refusal("model", "onnx"))
    tensor = spelt.partition("=")[2]
    assert invoke("convert", "model", "out.pb", "-p", "deploy", "--inputs", tensor).exit_code == 0
    frozen = tf.compat.v1.GraphDef.FromString(Path("out.pb").read_bytes())
    assert not [node.name for node in frozen.node if "Var" in node.op]
    [result] = run(frozen, [("output_0:0", {f"{tensor}:0": image})])
    np.testing.assert_allclose(result, model(image, training=False), atol=1e-5)
