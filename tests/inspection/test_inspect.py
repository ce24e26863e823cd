"""gx.inspect and `graphxform inspect`."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

import graphxform as gx
from graphxform import inspect
from graphxform.dialect import arrays
from graphxform.formats.messages import message_class
from tests.support import (
    BOOL,
    F32,
    RESOURCE,
    TESTDATA,
    TensorProto,
    arg,
    call,
    const,
    dims,
    function,
    graph_def,
    invoke,
    node,
    op,
    placeholder,
    shape,
    shapes,
    transformed,
    unary,
)

CLASSIFIER, SAVED_MODEL = TESTDATA / "classifier.pb", TESTDATA / "saved_model"
NASTY = 'a"<b>\x1b[31m\nc'


run = partial(invoke, "inspect")


def names(model, key):
    return [item["name"] for item in inspect(model).to_dict()[key]]


def concerns(*nodes):
    return {concern["topic"]: concern for concern in inspect(graph_def(*nodes)).to_dict()["concerns"]}


def variable(name, sizes, kind="VariableV2", **attrs):
    return node(name, kind, dtype=F32, shape=shape(sizes), **attrs)


def trainer(*loss):
    return graph_def(
        placeholder("x", sizes=[None, 4]),
        placeholder("labels", sizes=[None, 3]),
        variable("w", [4, 3]),
        op("dense", "MatMul", "x", "w"),
        *loss,
        op("gradients/w", "MatMul", "x", "error", transpose_a=True),
        const("rate", 0.1),
        op("step", "ApplyGradientDescent", "w", "rate", "gradients/w"),
        node("train", "NoOp", "^step"),
        node("tag", "Const", dtype=gx.DType.string, value=TensorProto(dtype=gx.DType.string, string_val=[b"w"])),
        op("watch", "HistogramSummary", "tag", "w"),
        placeholder("save/filename", gx.DType.string),
        op("save/control_dependency", "Identity", "save/filename", T=gx.DType.string),
    )


def nested():
    outer = function("outer", [arg("a")], [call("inner_call", "inner", "a")], [(arg("r"), "inner_call:output:0")])
    library = [outer, unary("inner", "Tanh"), unary("spare", "Tanh")]
    return graph_def(placeholder("x", sizes=[2]), call("y", "outer", "x"), functions=library)


def test_a_frozen_graph_has_inputs_and_inferred_outputs():
    summary = inspect(CLASSIFIER).to_dict()
    assert (summary["kind"], summary["encoding"]) == ("GraphDef", "binary")
    assert summary["inputs"][0]["shape"] == [None, 8, 8, 3]
    assert summary["outputs"][0]["name"] == "probabilities" and summary["outputs"][0]["shape"][0] is None
    assert sum(summary["ops"].values()) == summary["nodes"]


def test_a_saved_model_shows_its_signature_and_not_its_saver():
    summary = inspect(SAVED_MODEL)
    assert "Signature serving_default: outputs" in str(summary)
    assert "saver_filename" not in names(SAVED_MODEL, "inputs")
    assert {end["reason"] for end in summary.to_dict()["outputs"]} == {"declared"}
    assert "--to graphdef freezes them" in str(summary)


@pytest.mark.parametrize("loss", ["SoftmaxCrossEntropyWithLogits", "Sub"])
def test_the_prediction_of_a_training_graph_comes_first(loss):
    model = trainer(op("error", loss, "dense", "labels"), op("total", "Square", "error"))
    assert names(model, "outputs") == ["dense", "total"]
    assert names(model, "inputs") == ["x", "labels"]
    assert "-p prune --outputs dense" in str(inspect(model))


def test_a_loss_gives_way_to_the_logits_that_it_flattens():
    flatten = [op("size", "Shape", "dense"), op("flat", "Reshape", "dense", "size"), op("spare", "Shape", "flat")]
    model = trainer(*flatten, op("error", "SoftmaxCrossEntropyWithLogits", "flat", "labels"))
    assert names(model, "outputs") == ["dense"]


def test_a_term_of_the_loss_is_no_prediction():
    terms = [op("error", "Sub", "dense", "labels"), op("size", "L2Loss", "dense"), op("total", "Add", "error", "size")]
    assert names(trainer(*terms), "outputs") == ["dense", "total"]


def test_a_loss_gives_way_to_the_probability_whose_logarithm_it_takes():
    log = [const("tiny", 1e-7), op("safe", "Maximum", "dense", "tiny"), op("log", "Log", "safe")]
    assert names(trainer(*log, op("error", "Mul", "log", "labels")), "outputs") == ["dense"]


def test_an_input_may_be_its_own_label():
    assert names(trainer(op("error", "Sub", "dense", "x"), op("total", "Square", "error")), "outputs")[0] == "dense"


def test_the_copy_for_inference_comes_first_and_labels_may_share_a_queue():
    queue = node("queue", "FIFOQueueV2", component_types=[F32, F32])
    batch = node("batch", "QueueDequeueV2", "queue", component_types=[F32, F32])
    test = [queue, batch, op("boxes", "MatMul", "batch", "w"), op("miss", "Sub", "boxes", "batch:1")]
    model = trainer(op("deep", "Tanh", "dense"), op("error", "Sub", "deep", "labels"), *test)
    assert names(model, "outputs") == ["boxes", "deep", "miss"]
    assert "-p prune --outputs boxes --inputs batch" in str(inspect(model))


def test_counters_and_shapes_are_no_outputs():
    model = graph_def(placeholder("x"), op("size", "Shape", "x"), op("y", "Relu", "x"))
    assert names(model, "outputs") == ["y"]


def test_leftovers_are_outputs_only_if_nothing_else_is():
    assert names(graph_def(placeholder("x"), const("c", 1.0), op("y", "Relu", "x")), "outputs") == ["y"]
    assert names(graph_def(placeholder("x"), const("c", 1.0)), "outputs") == ["c"]


def test_an_output_of_an_island_has_its_own_op():
    summary = inspect(transformed(CLASSIFIER, "standard")).to_dict()
    assert (summary["outputs"][0]["name"], summary["outputs"][0]["op"]) == ("probabilities", "Softmax")


def test_hints_complete_what_inference_cannot_tell():
    [output] = inspect(graph_def(placeholder("x"), op("y", "Relu", "x", _output_shapes=shapes([5])))).outputs
    assert output.shape == [5]


def test_parameters_count_constants_and_each_variable_once():
    handles = [variable(name, [10], "VarHandleOp", shared_name="v") for name in ("v", "again")]
    passed = node("passed", "_Arg", T=RESOURCE, index=0, _handle_dtypes=[F32], _handle_shapes=shapes([100]))
    summary = inspect(graph_def(const("c", 1.0, 2.0), variable("w", [4, 3]), *handles, passed)).to_dict()
    assert summary["parameters"] == {"float32": {"elements": 124, "bytes": 496, "constants": 1, "variables": 3}}
    assert [weight["name"] for weight in summary["largest"]] == ["passed", "w", "v", "c"]
    assert summary["inputs"] == []


def test_weights_are_not_decoded(monkeypatch):
    monkeypatch.setattr(arrays, "decode", lambda *_: pytest.fail("decoded"))
    weights = node("w", "Const", dtype=F32, value=TensorProto(dtype=F32, tensor_shape=dims([1000, 1000])))
    assert "4.0 MB" in str(inspect(graph_def(placeholder("x"), weights, op("y", "MatMul", "x", "w"))))


def test_each_concern_has_its_remedy():
    found = concerns(
        placeholder("x"),
        placeholder("learning", BOOL, []),
        placeholder("q", gx.DType.quint8),
        op("branch", "Switch", "x", "learning", device="/gpu:0"),
        node("mine", "MyOp", "branch"),
        variable("w", [1]),
        op("lost", "Relu", "nowhere"),
    )
    remedies = {
        "faults": "graphxform check",
        "custom ops": "--op-defs",
        "quantized types": "legalize-types",
        "variables": "--checkpoint",
        "training flags": "pin-input(name=learning, value=false)",
        "device pins": "remove-device",
    }
    assert list(found) == list(remedies)
    assert all(remedy in found[topic]["advice"] for topic, remedy in remedies.items())
    assert concerns(placeholder("mask", BOOL, [8]), node("y", "LogicalNot", "mask")) == {}


def test_several_meta_graphs_need_no_tags(tmp_path):
    model = message_class("SavedModel")()
    for tags in (["train"], ["eval", "gpu"]):
        meta = model.meta_graphs.add(meta_info_def={"tags": tags})
        meta.graph_def.ParseFromString(graph_def(placeholder(tags[0])).SerializeToString())
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    for source in (tmp_path, model, model.SerializeToString()):
        assert inspect(source).to_dict()["tag_sets"] == [["train"], ["eval", "gpu"]]
    assert "Tags: train; --tags also takes 'eval,gpu'" in run(tmp_path).output
    assert "Tags: eval,gpu" in run(tmp_path, "--tags", "gpu,eval").output
    assert run(tmp_path, "--tags", "serve").exit_code == 2


@pytest.mark.parametrize("stem", ["n", "long/" * 60, "\x1b" * 200, "\u540d" * 90])
def test_any_summary_fits_one_screen(stem):
    nodes = [placeholder(f"{stem}train", BOOL), node("not", "LogicalNot", f"{stem}train")]
    for index, dtype in enumerate(list(gx.DType)[1:]):
        name, value = f"{stem}{index}", TensorProto(dtype=dtype, tensor_shape=dims([2] * index))
        nodes += [placeholder(name, dtype, [7] * 3 * index, device=name), variable(f"v{name}", [index])]
        nodes += [node(f"c{name}", "Const", dtype=dtype, value=value), node(f"y{name}", f"Op{name}", name, "lost")]
    summary = inspect(graph_def(*nodes))
    lines = str(summary).split("\n")
    assert len(lines) <= 40 and max(len(line) + line.count("\u540d") for line in lines) <= 100
    assert " more" in str(summary) and len(summary.to_dict()["inputs"]) == len(gx.DType)


def test_a_node_has_attributes_producers_and_users():
    detail = inspect(CLASSIFIER, node="conv1/Relu:0").to_dict()
    assert (detail["op"], detail["attrs"]["T"], detail["inputs"][0]["op"]) == ("Relu", "float32", "BiasAdd")
    assert [user["name"] for user in detail["outputs"][0]["users"]] == ["pool"]


def test_a_node_is_found_inside_functions():
    assert inspect(nested(), node="inner_call").name == "inner_call@outer"
    detail = inspect(nested(), node="n@inner")
    assert detail.path == ["y", "inner_call@outer"] and detail.outputs[0].shape == [2]
    assert inspect(transformed(CLASSIFIER, "standard"), node="conv1/Relu").op == "Relu"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("n", "'n@inner', 'n@spare'"),
        ("iner_call", "mean 'inner_call'"),
        ("n@iner", "mean 'inner'"),
        ("z@inner", "no node"),
    ],
)
def test_an_unclear_node_is_an_error(name, message):
    with pytest.raises(gx.NotFoundError, match=message):
        inspect(nested(), node=name)


def test_ops_are_found_with_their_call_paths():
    found = inspect(nested(), op="Tanh")
    assert [(match.name, match.path) for match in found.nodes] == [
        ("n@inner", ["y", "inner_call@outer"]),
        ("n@spare", None),
    ]
    assert "In inner, called through y > inner_call@outer" in str(found)
    assert inspect(nested(), op="Relu").nodes == []
    with pytest.raises(gx.NotFoundError, match="did you mean 'Tanh'"):
        inspect(nested(), op="tanh")


def test_faulty_graphs_can_be_inspected():
    loop = function("f", [arg("a")], [call("n", "f", "a")], [(arg("r"), "n:output:0")])
    damaged = node("c", "Const", dtype=F32, value=TensorProto(dtype=F32, tensor_content=b"x"), nan=float("nan"))
    model = graph_def(op("a", "Relu", "b"), op("b", "Relu", "a"), damaged, call("y", "f", "gone"), functions=[loop])
    for options in ({}, {"node": "c"}, {"node": "y"}, {"node": "a@f"}, {"op": "PartitionedCall"}):
        report = inspect(model, **options)
        assert str(report) and json.dumps(report.to_dict(), allow_nan=False)
    assert "Functions: f" in str(inspect(graph_def(functions=[loop])))


def test_a_module_is_not_changed():
    module = gx.load(TESTDATA / "functional.pb")
    before = gx.to_graph_def(module), [value.type for node in module.nodes() for value in node.outputs]
    inspect(module)
    assert (gx.to_graph_def(module), [value.type for node in module.nodes() for value in node.outputs]) == before


@pytest.mark.parametrize("options", [(), ("--node", NASTY), ("--op", NASTY)])
def test_names_stay_text(tmp_path, options):
    path = tmp_path / "model.pb"
    path.write_bytes(
        graph_def(placeholder("x"), node(NASTY, NASTY, device=NASTY, **{NASTY: NASTY})).SerializeToString()
    )
    output = run(path, *options, color=True, env={"NO_COLOR": "1"}).output
    assert "\x1b" not in output and 'a"<b>\\x1b[31m\\nc' in output
    assert json.dumps(NASTY) in run(path, *options, "--json").output


def test_colour_is_only_for_a_terminal():
    assert "\x1b[" in run(CLASSIFIER, color=True, env={"NO_COLOR": ""}).output
    assert run(CLASSIFIER).output == f"{inspect(CLASSIFIER)}\n"


def test_exit_statuses(tmp_path):
    assert run(tmp_path / "missing.pb").exit_code == 1
    for arguments in ([""], [CLASSIFIER, "--node", "nothing"], [CLASSIFIER, "--node", "pool", "--op", "Relu"]):
        assert run(*arguments).exit_code == 2


def test_the_hash_seed_does_not_matter():
    paths = [str(TESTDATA / name) for name in ("dataflow.pbtxt", "functional.pb", "saved_model")]
    script = f"import graphxform as gx; print([gx.inspect(p).to_dict() for p in {paths}], gx.diff(*{paths[1:]}))"
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("skip", [op("skip", "Identity", "bicubic"), op("skip", "Tanh", "bicubic")])
def test_an_input_that_is_added_to_the_prediction_is_no_label(skip):
    image = [placeholder("bicubic", sizes=[None, 3]), skip, op("sharp", "Add", "dense", "skip")]
    assert names(trainer(*image, op("error", "Sub", "sharp", "labels")), "outputs") == ["sharp"]


def test_a_label_may_be_added_if_it_is_negated():
    model = trainer(op("minus", "Neg", "labels"), op("error", "Add", "dense", "minus"))
    assert names(model, "outputs") == ["dense"]
