"""SavedModels of TensorFlow 1 and 2, converted and then used through both loaders."""

import subprocess
import sys
from functools import reduce

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import graphxform as gx
from tests.oracle.container_support import PIPELINES, arrays, converted, every_pipeline, message, serving
from tests.oracle.support import X, assert_equal, building, islands, ops_inside, placeholder, v1, variable

VECTOR = tf.TensorSpec([None], name="x")
WORDS = np.array([b"b", b"?", b"a"], object)
LEVELS = np.array([0, 7, 255], np.uint8)


def vocabulary(folder):
    (folder / "words.txt").write_text("a\nb\n")
    return str(folder / "words.txt")


def table(path):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1)


def stateful(folder):
    model = tf.Module()
    model.total, model.table = tf.Variable(1.0), table(vocabulary(folder))
    offsets = tf.constant([1.0, 2.0, 3.0])
    model.add = tf.function(lambda x: {"y": model.total.assign_add(tf.reduce_sum(x))}, [VECTOR])
    model.read = tf.function(lambda x: {"y": x * model.total + offsets}, [VECTOR])
    model.find = tf.function(lambda x: {"y": model.table.lookup(x)}, [tf.TensorSpec([None], tf.string)])
    aliases = tf.saved_model.SaveOptions(function_aliases={"reader": model.read})
    tf.saved_model.save(model, folder / "m", {"add": model.add, "read": model.read, "find": model.find}, aliases)
    return [("read", X), ("add", X), ("read", X), ("find", WORDS), ("add", X), ("read", X)]


def control_flow(folder):
    model = tf.Module()
    model.weight = tf.Variable(1.5)

    def loop(x):
        rows = tf.TensorArray(tf.float32, 3)
        for index in tf.range(3):
            x = tf.cond(index > 0, lambda x=x: tf.sin(x), lambda x=x: tf.tanh(x)) * model.weight
            rows = rows.write(index, x)
        return {"y": rows.stack()}

    model.loop = tf.function(loop, [VECTOR])
    model.fast = tf.function(lambda x: {"y": tf.reshape(x * model.weight, [-1, 1])}, [VECTOR], jit_compile=True)
    tf.saved_model.save(model, folder / "m", {"loop": model.loop, "fast": model.fast})
    return [("loop", X), ("fast", X)]


def differentiable(folder):
    model = tf.Module()
    model.weight, model.rows = tf.Variable(1.5), tf.Variable(np.eye(3, dtype=np.float32))

    @tf.custom_gradient
    def steep(x):
        y = tf.tanh(x)
        return y, lambda gradient: gradient * 10 * y

    model.custom = tf.function(lambda x: {"y": steep(x * model.weight) + 1}, [VECTOR])
    model.embed = tf.function(lambda x: {"y": tf.gather(model.rows, [0, 2]) * x}, [VECTOR])
    tf.saved_model.save(model, folder / "m", {"custom": model.custom, "embed": model.embed})
    return [("custom", X), ("embed", X)]


def composite(folder):
    model = tf.Module()
    model.ragged = tf.function(lambda x: x * 2, [tf.RaggedTensorSpec([None, None], tf.float32)])
    model.sparse = tf.function(lambda x: tf.sparse.transpose(x), [tf.SparseTensorSpec([None, None])])
    model.split = tf.function(lambda x: {"y": tf.RaggedTensor.from_row_lengths(x + 1, [1, 2]).to_tensor()}, [VECTOR])
    densify = tf.function(lambda x: {"y": model.ragged(x).to_tensor()}, model.ragged.input_signature)
    tf.saved_model.save(model, folder / "m", {"split": model.split, "densify": densify})
    return [("split", X)]


def quantized(folder):
    model = tf.Module()
    model.levels = tf.Variable(tf.bitcast(LEVELS, tf.quint8), trainable=False)

    def pack(x):
        packed = tf.quantization.quantize(x, -2, 2, tf.quint8).output
        return {"y": tf.identity(packed), "stored": tf.identity(model.levels)}

    model.pack = tf.function(pack, [VECTOR])
    tf.saved_model.save(model, folder / "m", {"pack": model.pack})
    return [("pack", X)]


def keras_export(folder):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(2), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    keras.Sequential([keras.Input([3], name="x"), *layers]).export(folder / "m", verbose=False)
    return [("serve", X[None])]


def signature(inputs, outputs):
    describe = v1.saved_model.build_tensor_info
    return v1.saved_model.build_signature_def(*(tf.nest.map_structure(describe, side) for side in (inputs, outputs)))


def old_style(folder, *, resource, init="main_op", text=False):
    with building(), v1.Session() as session:
        x, words = placeholder("x", shape=[None]), placeholder("words", tf.string, [None])
        total = variable("total", 1.0, resource=resource)
        hidden = tf.tanh(x * total, name="hidden")
        y = tf.while_loop(lambda y: tf.reduce_sum(tf.abs(y)) < 9, lambda y: y * 2, [tf.sin(hidden)])[0]
        signatures = {
            "read": signature({"x": x}, {"y": y, "hidden": hidden}),
            "head": signature({"x": hidden}, {"y": y}),
            "add": signature({"x": x}, {"y": tf.identity(v1.assign_add(total, tf.reduce_sum(x)))}),
            "find": signature({"x": words}, {"y": table(vocabulary(folder)).lookup(words) * 2}),
            "sparse": signature({"x": x}, {"y": tf.sparse.from_dense(tf.nn.relu(x))}),
        }
        session.run(v1.global_variables_initializer())
        session.run(total.assign(2.0))
        builder = v1.saved_model.Builder(str(folder / "m"))
        assets = v1.get_collection("asset_filepaths")
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, **{init: v1.tables_initializer()})
        builder.save(as_text=text)
    return [("read", X), ("head", X), ("add", X), ("find", WORDS), ("sparse", X), ("read", X)]


def ref_variables(folder):
    return old_style(folder, resource=False, init="legacy_init_op", text=True)


def resource_variables(folder):
    return old_style(folder, resource=True)


def ports(folder):
    """Signatures that feed and fetch single outputs of a node with several, in quantized types too."""
    with building(), v1.Session() as session:
        x, codes = placeholder("x", shape=[None]), placeholder("codes", tf.quint8, [None])
        values, indices = tf.unique(tf.abs(x))
        packed = tf.quantization.quantize(x, -2, 2, tf.quint8)
        both = tf.reduce_sum(values) + tf.cast(indices, tf.float32)
        signatures = {
            "whole": signature({"x": x}, {"y": both, "indices": indices, "packed": packed.output}),
            "values": signature({"x": values}, {"y": tf.sin(values)}),
            "limit": signature({"x": x}, {"y": packed.output_max}),
            "unpack": signature({"x": codes}, {"y": tf.quantization.dequantize(tf.identity(codes), 0, 1)}),
        }
        builder = v1.saved_model.Builder(str(folder / "m"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return [("whole", X), ("values", X), ("limit", X), ("unpack", LEVELS.view(tf.quint8.as_numpy_dtype))]


MODELS = [stateful, control_flow, differentiable, composite, quantized, keras_export]
MODELS += [ref_variables, resource_variables, ports]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The folder of a model, as it was saved or after a pipeline, and the calls that exercise it."""
    known = {}

    def make(model, pipeline=None):
        if (model, pipeline) not in known:
            folder = tmp_path_factory.mktemp(model.__name__)
            calls = make(model)[1] if pipeline else model(folder)
            if pipeline:
                converted(make(model)[0], folder / "m", pipeline)
            known[model, pipeline] = folder / "m", calls
        return known[model, pipeline]

    return make


def in_a_session(folder, calls):
    with serving(folder) as call:
        return [call(key, x=x) for key, x in calls]


def eagerly(folder, calls):
    model = tf.saved_model.load(str(folder))
    specs = {key: function.structured_input_signature[1]["x"] for key, function in model.signatures.items()}
    return [arrays(model.signatures[key](x=tf.constant(x, specs[key].dtype))) for key, x in calls]


@pytest.mark.parametrize("loader", [in_a_session, eagerly])
@pytest.mark.parametrize("model", MODELS)
def test_signatures_give_the_same_results(made, model, loader):
    expected = loader(*made(model))
    for pipeline in list(PIPELINES.values())[1:]:
        assert_equal(loader(*made(model, pipeline)), expected)


def shared_helper(folder):
    """Two signatures call a function that no object names."""
    model = tf.Module()
    helper = tf.function(lambda x: reduce(lambda h, _: tf.sin(h), range(30), x))
    model.plus = tf.function(lambda x: {"y": helper(x) + 2}, [VECTOR])
    model.minus = tf.function(lambda x: {"y": helper(x) - 2}, [VECTOR])
    tf.saved_model.save(model, folder / "m", {"plus": model.plus, "minus": model.minus})
    return [("plus", X), ("minus", X)]


@pytest.mark.parametrize("model", [control_flow, differentiable, keras_export, shared_helper])
def test_deploy_shrinks_the_message(made, model):
    before, after = made(model), made(model, "deploy")
    assert message(after[0]).ByteSize() < message(before[0]).ByteSize()
    for loader in (in_a_session, eagerly):
        assert_equal(loader(*after), loader(*before), exact=False)


@pytest.mark.parametrize("model", MODELS)
def test_no_pipeline_gives_an_equal_message(made, model):
    assert message(made(model, "none")[0]) == message(made(model)[0])


@pytest.mark.parametrize(
    ("model", "op"),
    [
        (stateful, "AssignAddVariableOp"),
        (control_flow, "While"),
        (differentiable, "ResourceGather"),
        (keras_export, "MatMul"),
        (ref_variables, "Sin"),
        (resource_variables, "Sin"),
    ],
)
def test_the_computation_moves_into_islands(made, model, op):
    assert op in ops_inside(message(made(model, "standard")[0]).meta_graphs[0].graph_def)


def test_only_a_change_drops_the_fingerprint(made):
    original, same, changed = (
        made(stateful, pipeline)[0] / "fingerprint.pb" for pipeline in (None, "none", "standard")
    )
    assert same.read_bytes() == original.read_bytes()
    assert same.with_name("saved_model.pb").read_bytes() == original.with_name("saved_model.pb").read_bytes()
    assert not changed.exists()


def test_aliases_still_name_functions(made):
    [meta] = message(made(stateful, "standard")[0]).meta_graphs
    [name] = meta.meta_info_def.function_aliases
    assert name in {function.signature.name for function in meta.graph_def.library.function}


@pytest.mark.parametrize("pipeline", [PIPELINES["standard"], PIPELINES["ties"]])
class TestLoadedObjects:
    @staticmethod
    def check(made, model, pipeline, use):
        results = [arrays(use(tf.saved_model.load(str(made(model, p)[0])))) for p in (pipeline, None)]
        assert_equal(*results)

    def test_functions_keep_their_order_inside_another_function(self, made, pipeline):
        def use(model):
            return tf.function(lambda x: [model.read(x), model.add(x)["y"] * 0, model.add(x) and model.read(x)])(X)

        self.check(made, stateful, pipeline, use)

    def test_ragged_and_sparse_arguments(self, made, pipeline):
        rows = tf.ragged.constant([[1.0], [2.0, 3.0]])
        self.check(made, composite, pipeline, lambda model: (model.ragged(rows), model.sparse(rows.to_sparse())))

    @pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "traced"])
    @pytest.mark.parametrize(
        ("model", "names"), [(control_flow, ["loop", "fast"]), (differentiable, ["custom", "embed"])]
    )
    def test_gradients(self, made, pipeline, model, names, wrap):
        def gradients(loaded, x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss = sum(tf.reduce_sum(getattr(loaded, name)(x)["y"]) for name in names)
            return [tf.convert_to_tensor(g) for g in tape.gradient(loss, [x, *tape.watched_variables()])]

        self.check(made, model, pipeline, lambda loaded: wrap(lambda x: gradients(loaded, x))(tf.constant(X)))

    @pytest.mark.parametrize("model", [stateful, differentiable])
    def test_saving_again_and_converting_that(self, made, pipeline, model, tmp_path):
        folder, calls = made(model, pipeline)
        loaded = tf.saved_model.load(str(folder))
        tf.saved_model.save(loaded, tmp_path / "again", dict(loaded.signatures))
        assert_equal(eagerly(converted(tmp_path / "again", tmp_path / "m", pipeline), calls), eagerly(*made(model)))


def test_checkpointed_variables_stay_quantized(made):
    model = tf.saved_model.load(str(made(quantized, "standard")[0]))
    assert {model.levels.dtype, *(tensor.dtype for tensor in model.pack(X).values())} == {tf.quint8}


@every_pipeline
def test_tags_select_a_meta_graph_and_the_others_are_kept(tmp_path, pipeline):
    builder = v1.saved_model.Builder(str(tmp_path / "in"))
    with building(), v1.Session() as session:
        x, weight = placeholder("x", shape=[None]), variable("weight", 3.0)
        session.run(weight.initializer)
        builder.add_meta_graph_and_variables(session, ["train", "cpu"], {"f": signature({"x": x}, {"y": x * weight})})
        builder.add_meta_graph(["serve"], {"f": signature({"x": x}, {"y": x + weight})})
    builder.save()
    for tags, untouched in ((None, 0), ("cpu,train", 1)):
        folder = converted(tmp_path / "in", tmp_path / str(untouched), pipeline, tags=tags)
        assert message(folder).meta_graphs[untouched] == message(tmp_path / "in").meta_graphs[untouched]
        assert bool(islands(message(folder).meta_graphs[1 - untouched].graph_def)) == (pipeline == "standard")
        for tag_set, expected in ((("serve",), X + 3), (("train", "cpu"), X * 3)):
            with serving(folder, tag_set) as call:
                assert_equal(call("f", x=X), {"y": expected})


@pytest.mark.parametrize("model", [ref_variables, stateful])
def test_text_is_the_same_without_tensorflow_and_loads(made, model, tmp_path):
    source, calls = made(model)
    script = (
        "import sys, graphxform as gx; m = gx.load(sys.argv[1]); gx.transform(m); gx.save(m, sys.argv[2], text=True)"
    )
    subprocess.run([sys.executable, "-c", script, source, tmp_path / "alone"], check=True)
    text = (converted(source, tmp_path / "m", text=True) / "saved_model.pbtxt").read_text()
    assert text == (tmp_path / "alone" / "saved_model.pbtxt").read_text()
    assert ("[type.googleapis.com/tensorflow.AssetFileDef]" in text) == (model is ref_variables)
    assert_equal(eagerly(tmp_path / "m", calls), eagerly(source, calls))


def test_tensorflows_messages_load_and_come_back_as_its_own(made):
    saved = message(made(stateful)[0])
    before = text_format.MessageToString(saved)
    for source in (saved, saved.meta_graphs[0]):
        module = gx.load(source)
        assert gx.to_meta_graph_def(module) == saved.meta_graphs[0]
        gx.transform(module)
        assert type(gx.to_meta_graph_def(module)) is v1.MetaGraphDef
        assert type(gx.to_graph_def(module)) is v1.GraphDef
    assert text_format.MessageToString(saved) == before
