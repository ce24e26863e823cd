"""compare, run and --verify, with a real engine."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import (
    both_kinds_of_control_flow,
    both_kinds_of_variable,
    building,
    convert,
    graph_of,
    placeholder,
    v1,
    variable,
)
from tests.support import invoke

pytestmark = pytest.mark.usefixtures("scratch_checkout")

CLASSIFIER = "testdata/classifier.pb"
W = np.random.default_rng(0).uniform(-1, 1, (4, 4)).astype("f")


def model(compute, *, functional=False):
    return graph_of(compute, [None, 4], functional=functional).as_graph_def()


def layer(x):
    return tf.tanh(tf.matmul(x, tf.constant(W, name="w")), name="act")


PLACES = {
    "main graph": lambda x: tf.nn.relu(layer(x)),
    "call": tf.function(layer),
    "branch": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: layer(x), lambda: -x),
    "loop": lambda x: tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, layer(h)), [0, x])[1],
}


@both_kinds_of_control_flow
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("changed", ["w", "act"])
def test_the_first_node_that_differs_is_named(changed, place, functional):
    old = model(PLACES[place], functional=functional)
    assert gx.compare(old, convert(old, "deploy")).same
    new = gx.load(old)
    [node] = [node for node in new.nodes() if node.name.removesuffix("_0").rpartition("/")[2] == changed]
    if changed == "w":
        node.attrs["value"] = W * 1.5
    else:
        node.op = "Sigmoid"
    result = gx.compare(old, new)
    assert result.verdict == "different"
    assert result.first_difference.node.partition("@")[0].endswith(node.name)


def test_a_name_that_folding_gave_another_meaning_is_not_blamed():
    old = model(lambda x: tf.nn.elu(tf.nn.relu(tf.matmul(x, W) * W[0] + W[1]) - 1, name="act"))
    new = gx.load(convert(old, "deploy"))
    assert not new.graph.find("Mul")
    new.graph["act"].op = "Relu"
    assert gx.compare(old, new).first_difference.node == "act"


@pytest.mark.parametrize(
    ("compute", "doubt"),
    [
        (lambda x: tf.sqrt(-1 - x * x), "all NaN"),
        (lambda x: x[:0], "empty"),
        (lambda x: x * 0, "the same for every input"),
        (lambda x: x + tf.random.uniform([4]), "does not repeat itself"),
    ],
)
def test_it_never_passes_on_nothing(compute, doubt):
    gx.save(gx.load(model(compute)), "m.pb")
    result = invoke("compare", "m.pb", "m.pb")
    assert result.exit_code == 2 and doubt in result.stdout
    assert invoke("convert", "m.pb", "out.pb", "--verify").exit_code == 1 and not Path("out.pb").exists()


def test_drawn_inputs_suit_the_graph():
    with building() as graph:
        ids, lengths = placeholder("ids", tf.int64, [None, None]), placeholder("lengths", tf.int32, [None])
        rows = tf.reverse_sequence(tf.gather(W[:3], tf.reshape(ids, tf.shape(ids))), lengths, 1)
        rows = v1.nn.dropout(rows, keep_prob=placeholder("p"))
        rows = v1.nn.dropout(rows, rate=v1.placeholder_with_default(0.5, [], "q"))
        noisy = tf.cond(placeholder("is_training", tf.bool), lambda: rows + tf.random.normal([]), lambda: rows)
        tf.identity(noisy, name="y")
        tf.nn.conv2d(placeholder("image", shape=[None] * 4), np.ones((40, 40, 5, 1), "f"), 1, "VALID", name="c")
        features = {"a": tf.io.FixedLenFeature([2], tf.float32), "b": tf.io.VarLenFeature(tf.string)}
        tf.identity(tf.io.parse_example(placeholder("examples", tf.string, [None]), features)["a"], name="z")
    result = gx.compare(graph, convert(graph, "pin-input(name=is_training, value=false) deploy"), outputs="y,c,z")
    assert result.same and [output.remark for output in result.outputs] == [None] * 3
    assert "is_training=False" in str(result)


def test_a_fixed_batch_shows_at_the_second_size():
    old, new = (model(lambda x, n=n: tf.reshape(x, [n, -1]) if n else tf.identity(x)) for n in (0, 2))
    assert "the shape is [2,6], not [3,4]" in str(gx.compare(old, new))


@both_kinds_of_variable
def test_a_checkpoint_with_a_table_and_state_against_its_frozen_graph(resource):
    with building() as graph, v1.Session() as session:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
        weights, count = variable("w", tf.random.normal([3]), resource=resource), variable("n", 0.0, resource=resource)
        y = tf.add(tf.gather(weights, table.lookup(placeholder("word", tf.string, [None]))), count.assign_add(1), "y")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y), var_list=[weights])
        for name in ("other", "model"):
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, f"./{name}")
    assert invoke("convert", "model.meta", "f.pb", "--to", "graphdef", "--outputs", "y", "--verify").exit_code == 0
    assert invoke("convert", "model.meta", "out.meta", "-p", "deploy", "--outputs", "y").exit_code == 0
    assert all(gx.compare("model.meta", new, outputs="y").same for new in ("f.pb", "out.meta"))
    assert gx.compare("model.meta", "f.pb", outputs="y", checkpoint="other").verdict == "different"
    with pytest.raises(gx.Error, match="'w' has no value"):
        gx.compare(graph, "f.pb")


def save(path, owner, **signatures):
    functions = {name: tf.function(f).get_concrete_function(spec) for name, (f, spec) in signatures.items()}
    tf.saved_model.save(owner, path, functions)


@pytest.mark.parametrize("from_file", [False, True])
def test_words_are_drawn_from_the_tables_of_a_saved_model(from_file):
    for path, words in (("old", ["ash", "elm", "oak"]), ("new", ["elm", "oak", "ash"])):
        Path("words.txt").write_text("\n".join(words))
        owner = tf.Module()
        owner.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
            if from_file
            else tf.lookup.KeyValueTensorInitializer(words, [0, 1, 2]),
            -1,
        )
        save(path, owner, serving_default=(lambda w, t=owner.table: t.lookup(w), tf.TensorSpec([None], tf.string)))
    assert invoke("convert", "old", "f.pb", "-p", "deploy", "--verify").exit_code == 0
    assert gx.compare("old", "f.pb").same and gx.compare("old", "new").verdict == "different"


def test_a_sparse_input_is_as_wide_as_its_weights():
    spec = tf.SparseTensorSpec([None, 4])
    for path, w in (("old", W), ("new", W * np.float32([[1], [2], [2], [2]]))):
        owner = tf.Module()
        owner.w = tf.Variable(w)
        save(path, owner, serving_default=(lambda a, o=owner: tf.sparse.sparse_dense_matmul(a, o.w), spec))
    assert gx.compare("old", "old").same and gx.compare("old", "new").verdict == "different"


def test_a_signature_that_is_missing_is_not_passed_over():
    signatures = {name: (lambda x, k=k: x * k, tf.TensorSpec([2])) for k, name in enumerate("abc", 1)}
    save("old", tf.Module(), **signatures)
    save("new", tf.Module(), a=signatures["a"], b=signatures["b"])
    result = gx.compare("old", "new")
    assert [(output.signature, output.verdict) for output in result.outputs if output.name == "*"] == [
        ("c", "different")
    ]
    assert gx.compare("old", "new", signature="a").same and gx.compare("new", "old").same
    assert invoke("convert", "old", "out", "-p", "remove-signatures(name=c)", "--verify").exit_code == 0
    with pytest.raises(gx.Error, match="new has no signature 'c'"):
        gx.compare("old", "new", signature="c")


def test_examples_of_unknown_rank_and_a_vector_of_strings_as_the_result():
    with building() as graph:
        parsed = v1.io.parse_example(placeholder("x", tf.string), {"a": tf.io.FixedLenFeature([], tf.float32)})
        tf.strings.as_string(parsed["a"], name="y")
    assert gx.compare(graph, graph, outputs="y").same


def test_drawn_strings_have_letters():
    graphs = []
    for compute in (tf.strings.lower, tf.strings.upper):
        with building() as graph:
            compute(placeholder("x", tf.string, [None]), name="y")
        graphs.append(graph)
    assert gx.compare(*graphs).verdict == "different"


def test_the_rounding_of_bfloat16_is_no_difference():
    graphs = []
    for compute in (lambda x: x / 3 * 7, lambda x: x * (7 / 3), lambda x: x * 3):
        with building() as graph:
            tf.identity(compute(placeholder("x", tf.bfloat16, [None, 4])), name="y")
        graphs.append(graph)
    assert [gx.compare(graphs[0], new).verdict for new in graphs[1:]] == ["same", "different"]


def test_one_element_that_fills_an_open_shape_counts_as_given():
    gx.save(gx.load(model(layer)), "m.pb")
    assert invoke("compare", "m.pb", "m.pb", "--feed", "x=1").exit_code == 0
    assert not invoke("run", "m.pb", "--feed", "x=1").stderr


def test_renamed_ends_are_paired_on_request():
    old = model(layer)
    new = convert(old, "rename-node(old_node_name=x, new_node_name=a) rename-node(old_node_name=y, new_node_name=b)")
    with pytest.raises(gx.Error, match="--inputs x=a"):
        gx.compare(old, new, outputs="y=b")
    assert gx.compare(old, new, inputs="x=a", outputs="y=b").same


def test_other_runtimes():
    import tf2onnx

    old, wrong = model(layer), model(lambda x: layer(x) * 1.01)
    gx.save(gx.load(old), "m.pb")
    Path("m.tflite").write_bytes(v1.lite.TFLiteConverter.from_frozen_graph("m.pb", ["x"], ["y"]).convert())
    tf2onnx.convert.from_graph_def(model(layer), input_names=["x:0"], output_names=["y:0"], output_path="m.onnx")
    for file in ("m.tflite", "m.onnx"):
        assert gx.compare(old, file).same
        assert gx.compare(wrong, file).worst.relative_error == pytest.approx(0.01, rel=0.05)


def test_each_signature_of_a_lite_file_can_be_run():
    names = ["other", "serving_default"]
    save("m", tf.Module(), **{name: (lambda x, k=k: x * k, tf.TensorSpec([2])) for k, name in enumerate(names, 2)})
    Path("m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("m", signature_keys=names).convert())
    assert all(gx.compare("m", "m.tflite", signature=name).same for name in [None, *names])
    printed = invoke("run", "m.tflite", "--signature", "other", "--feed", "x=[1,2]", "--json").stdout
    assert json.loads(printed) == {"output_0": [2, 4]}


def test_run_takes_feeds_and_saves_results():
    gx.save(gx.load(model(layer)), "m.pb")
    np.savez("in.npz", x=np.eye(4))
    assert invoke("run", "m.pb", "--feed", "in.npz", "--save", "out.npz").exit_code == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], np.tanh(W), rtol=1e-5)
    printed = json.loads(invoke("run", "m.pb", "--feed", "x=[[1,0,0,0]]", "--outputs", "MatMul", "--json").stdout)
    np.testing.assert_allclose(printed["MatMul"], W[:1])
    assert invoke("run", "m.pb", "--save", "m.pb").exit_code == 1 and gx.load("m.pb")


@pytest.mark.parametrize("lossy", ["", "round-weights"])
def test_verify_names_the_wrong_pass_and_writes_nothing(lossy):
    @gx.rule("Relu")
    def soften(node, rw):
        return rw.op("Softplus", node.inputs[0])

    gx.register_pass(type("Wrong", (gx.RulePass,), {"rules": [soften]}))
    result = invoke("convert", CLASSIFIER, "out.pb", "-p", f"repair deploy {lossy} wrong deploy standard", "--verify")
    assert result.exit_code == 1 and not Path("out.pb").exists()
    assert "wrong changed the results" in result.stderr and "'conv1/Relu'" in result.stderr


def test_verify_reports_what_a_lossy_pass_costs():
    words = ["convert", CLASSIFIER, "out.pb", "-p", "deploy round-weights(num_steps=4)", "--verify"]
    refused = invoke(*words, "--tolerance", "1e-4")
    assert refused.exit_code == 1 and "round-weights cost more" in refused.stderr and not Path("out.pb").exists()
    refused = invoke(*words)
    assert refused.exit_code == 1 and "the tolerance of 0.1" in refused.stderr and not Path("out.pb").exists()
    error = json.loads(invoke(*words, "--tolerance", "10", "--json").stdout)["verify"]["outputs"][0]["relative_error"]
    assert 0.1 < error < 10 and Path("out.pb").exists()
    assert invoke("convert", CLASSIFIER, "half.pb", "-p", "convert-precision(dtype=float16)", "--verify").exit_code == 0


@pytest.mark.parametrize(
    "options",
    [
        ["--pin", "flag=true", "--input-shape", "x=5,4", "-p", "deploy"],
        ["--input-shape", "x=1,4", "--input-shape", "z=8", "-p", "deploy"],
        ["-p", "rename-node(old_node_name=x, new_node_name=a) deploy rename-node(old_node_name=y, new_node_name=b)"],
        ["--inputs", "act", "--outputs", "y", "-p", "deploy"],
        ["--to", "saved-model", "--signature", "predict"],
        ["-p", "none"],
    ],
)
def test_verify_follows_what_a_conversion_does_to_the_ends(options):
    def compute(x):
        h = layer(x) + tf.reduce_sum(placeholder("z", shape=[3]))
        return tf.cond(placeholder("flag", tf.bool, []), lambda: h * 2, lambda: h)

    gx.save(gx.load(model(compute)), "m.pb")
    result = invoke("convert", "m.pb", "out", *options, "--verify")
    assert result.exit_code == 0 and "verify: the same results" in result.stdout, result.stderr


def test_verify_in_a_tree_costs_only_the_model_that_fails():
    Path("tree").mkdir()
    gx.save(gx.load(model(layer)), "tree/good.pb")
    gx.save(gx.load(model(lambda x: x * np.nan)), "tree/bad.pb")
    result = invoke("convert", "tree", "out", "-p", "deploy", "--verify", "-j", "1")
    assert result.exit_code == 1 and "verify: 1 model" in result.stdout
    assert [path.name for path in Path("out").glob("*.pb")] == ["good.pb"]
