"""A model is refused on saving if TensorFlow could not load it with its new shapes, or run it with its variables."""

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.container_support import assert_both_loaders_give, serving
from tests.oracle.support import v1

raw = tf.raw_ops


def fed(name, *sizes, dtype=tf.float32):
    return v1.placeholder(dtype, sizes, name=name)


def hinted(tensor, *sizes):
    shapes = v1.AttrValue.ListValue(shape=[tf.TensorShape(sizes).as_proto()])
    tensor.op._set_attr("_output_shapes", v1.AttrValue(list=shapes))
    return tensor


def called_twice():
    product = tf.function(lambda a: a @ tf.ones([3, 2]), input_signature=[tf.TensorSpec(None)], autograph=False)
    return product(fed("x", None, 3)), product(fed("other", None, 3))


def quantized_reshape():
    return raw.QuantizedReshape(tensor=fed("x", 6, dtype=tf.quint8), shape=[2, 3], input_min=0.0, input_max=1.0)


def indices():
    return fed("x", None, 1, dtype=tf.int32)


CONTRADICTED = {  # the graph, the new shape of `x`, and the op that cannot take it
    "weights": (lambda: tf.nn.relu(fed("x", None, 3)) @ tf.ones([3, 2]), "2,4", "MatMul"),
    "reshape": (lambda: tf.reshape(tf.tanh(fed("x", 1, 6)), [1, 2, 3]), "2,6", "Reshape"),
    "function": (called_twice, "2,4", "BatchMatMulV2"),
    "hint": (lambda: fed("x", None) + hinted(fed("other", None), 3), "4", "AddV2"),
    "groups": (lambda: tf.nn.conv2d(fed("x", 1, 2, 2, 3), tf.ones([1, 1, 1, 6]), 1, "SAME"), "1,2,2,4", "Conv2D"),
    "scatter": (lambda: tf.scatter_nd(indices(), tf.ones([3]), [5]), "4,1", "ScatterNd"),
    "update": (lambda: tf.tensor_scatter_nd_add(tf.ones([5]), indices(), tf.ones([3])), "3,2,1", "TensorScatterAdd"),
    "stitch": (lambda: tf.dynamic_stitch([[0, 1]], [fed("x", None)]), "3", "DynamicStitch"),
    "image": (lambda: tf.io.decode_png(fed("x", dtype=tf.string)), "1", "DecodePng"),
    "quantized": (quantized_reshape, "7", "QuantizedReshape"),
}


def reshaped(build, pipeline):
    with tf.Graph().as_default() as graph:
        build()
    module = gx.load(graph)
    gx.transform(module, pipeline)
    return module


def run(message, fetch, feeds):
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(message, name="")
        return session.run(fetch, feeds)


@pytest.mark.parametrize("after", ["", "standard"])
@pytest.mark.parametrize(("build", "shape", "op"), CONTRADICTED.values(), ids=CONTRADICTED)
def test_a_contradicted_shape_is_refused_as_tensorflow_would(build, shape, op, after):
    module = reshaped(build, f'set-input-shape(name=x, shape="{shape}") {after}')
    with pytest.raises(gx.SaveError, match=rf"contradict the graph: node '\S+' \({op}\)"):
        gx.to_graph_def(module)
    with tf.Graph().as_default(), pytest.raises(ValueError, match=op):
        tf.import_graph_def(gx.to_graph_def(module, allow_invalid=True))


def test_inputs_may_disagree_until_all_have_their_shapes():
    module = reshaped(lambda: tf.add(fed("x", 2), fed("z", 2), name="y"), "set-input-shape(name=x, shape=3)")
    gx.transform(module, "set-input-shape(name=z, shape=3)")
    assert run(gx.to_graph_def(module), "y:0", {"x:0": [1, 2, 3], "z:0": [1, 1, 1]}).tolist() == [2, 3, 4]


def test_a_branch_that_the_shape_rules_out_may_contradict_it():
    def build():
        x = fed("x", None, None)
        tf.identity(tf.cond(tf.equal(tf.shape(x)[1], 1), lambda: tf.squeeze(x, 1), lambda: x[:, 0]), name="y")

    module = reshaped(build, 'set-input-shape(name=x, shape="1,2")')
    assert run(gx.to_graph_def(module), "y:0", {"x:0": [[5, 6]]}).tolist() == [5]


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    model, folder = tf.Module(), tmp_path_factory.mktemp("dense")
    model.w = tf.Variable(np.ones((3, 2), "f4"))
    model.call = tf.function(lambda x: {"y": x @ model.w}, input_signature=[tf.TensorSpec([None, None], name="x")])
    tf.saved_model.save(model, str(folder), model.call)
    return folder


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"to": "graphdef"}])
def test_the_shape_of_a_saved_model_must_fit_its_variables(dense, tmp_path, options):
    [outcome] = gx.convert(dense, tmp_path / "out", 'set-input-shape(name=x, shape="1,4")', **options)
    assert all(part in str(outcome.error) for part in (str(dense), "(MatMul)", "[1,4]", "[3,2]"))
    assert not (tmp_path / "out").exists()


def test_a_shape_that_fits_a_saved_model_is_written(dense, tmp_path):
    gx.convert(dense, tmp_path / "out", 'set-input-shape(name=x, shape="1,3")')
    assert_both_loaders_give(tmp_path / "out", {"y": np.float32([[3, 3]])}, x=np.ones((1, 3), "f4"))


def test_packing_does_not_hide_a_contradiction(tmp_path):
    module = reshaped(CONTRADICTED["weights"][0], 'set-input-shape(name=x, shape="2,4")')
    with pytest.raises(gx.SaveError, match="contradict"):
        gx.save(gx.pack(module), tmp_path / "out")


# Variables


def export(folder, use_resource, outputs):
    """A model with a variable that is saved and one that is not. `outputs` gives those of each signature."""
    with v1.Session(graph=tf.Graph()) as session:
        saved = v1.Variable(2.0, name="saved", use_resource=use_resource)
        loose = v1.Variable(0.0, name="loose", use_resource=use_resource, collections=[], trainable=False)
        x = fed("x")
        ends = outputs(x, saved, loose).items()
        signatures = {name: v1.saved_model.predict_signature_def({"x": x}, {"y": y}) for name, y in ends}
        session.run(saved.initializer)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return folder


either_kind = pytest.mark.parametrize("use_resource", [False, True], ids=["refs", "resources"])


@either_kind
@pytest.mark.parametrize("use", [lambda v: v, lambda v: v.assign_add(1.0), lambda v: v.assign(v + 1)])
def test_a_variable_without_a_value_is_not_frozen_away(tmp_path, use_resource, use):
    model = export(tmp_path / "model", use_resource, lambda x, saved, loose: {"run": x * saved + use(loose)})
    with serving(model) as call, pytest.raises(tf.errors.OpError, match="loose"):
        call("run", x=1)
    assert "neither restores nor initializes these variables: 'loose'" in str(gx.check(model))
    with pytest.raises(gx.PassError, match="'loose' gets its value from neither"):
        gx.freeze(gx.load(model), saved_model=True)
    [outcome] = gx.convert(model, tmp_path / "out", "standard")  # which is no worse than its source
    assert "cannot run this model" in str(outcome.report)


@either_kind
def test_a_signature_may_give_a_variable_its_value(tmp_path, use_resource):
    model = export(tmp_path / "model", use_resource, lambda x, a, b: {"set": x + b.assign(x), "get": x * a + b})
    assert gx.check(model)
    gx.save(gx.freeze(gx.load(model), saved_model=True), tmp_path / "out")
    with serving(tmp_path / "out") as call:
        assert [call("set", x=5), call("get", x=1)] == [{"y": 10}, {"y": 7}]


@either_kind
def test_an_edit_that_stops_a_variable_from_being_restored_is_refused(tmp_path, use_resource):
    module = gx.load(export(tmp_path / "model", use_resource, lambda x, saved, _: {"run": x * saved}))
    restore = module.graph["save/restore_all"]
    for step in restore.control_inputs:
        restore.remove_control_input(step)
    with pytest.raises(gx.SaveError, match="the signatures read 'saved', which nothing restores"):
        gx.save(module, tmp_path / "out")
    gx.save(module, tmp_path / "out", allow_invalid=True)
    with serving(tmp_path / "out") as call, pytest.raises(tf.errors.FailedPreconditionError):
        call("run", x=1)


@either_kind
def test_a_frozen_graph_that_is_read_back_keeps_its_initializer(tmp_path, use_resource):
    model = export(tmp_path / "model", use_resource, lambda x, saved, _: {"run": x + saved.assign_add(x)})
    module = gx.load(gx.to_graph_def(gx.freeze(gx.load(model))))
    gx.transform(module, "deploy", outputs="y")
    gx.save(gx.pack(module, outputs="y"), tmp_path / "out")
    assert_both_loaders_give(tmp_path / "out", {"y": np.float32(4)}, x=np.float32(1))
