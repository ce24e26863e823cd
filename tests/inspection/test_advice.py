"""What `inspect` warns of, and that the commands it suggests work."""

import re
import shlex

import pytest
from click.testing import CliRunner

import graphxform as gx
from graphxform.cli import main
from tests.support import BOOL, F32, I32, TESTDATA, const, graph_def, node, op, placeholder, shape

X = placeholder("x", sizes=[None, 4, 4, 2])
ONES = const("ones", 1.0, 1.0)


def concerns(*nodes):
    return {concern.topic: concern for concern in gx.inspect(graph_def(*nodes)).concerns}


def variance(*axes):
    spread = [const("axes", *axes, dtype=I32), op("squares", "Square", "x"), op("variance", "Mean", "squares", "axes")]
    return [*spread, const("tiny", 1e-3), op("safe", "Add", "variance", "tiny"), op("factor", "Rsqrt", "safe")]


def fused(source, **attrs):
    return op("norm", "FusedBatchNorm", source, *["ones"] * 4, is_training=True, **attrs)


def dropout(*rate):
    sample = [op("size", "Shape", "x"), op("sample", "RandomUniform", "size", T=I32, dtype=F32)]
    mask = [op("keeps", "GreaterEqual", "sample", "rate"), node("mask", "Cast", "keeps", SrcT=BOOL, DstT=F32)]
    return [X, *rate, *sample, *mask, op("y", "Mul", "x", "mask")]


def streaming(*controls):
    return [
        placeholder("x", sizes=[]),
        node("v", "VarHandleOp", dtype=F32, shape=shape([]), shared_name="v"),
        const("zero", 0.0),
        node("v/restore", "AssignVariableOp", "v", "zero", dtype=F32),
        node("initialize_state", "NoOp", "^v/restore"),
        node("add", "AssignAddVariableOp", "v", "x", dtype=F32),
        node("total", "ReadVariableOp", "v", *controls, dtype=F32),
        op("y", "Tanh", "total", "^add"),
    ]


@pytest.mark.parametrize(
    ("axes", "is_found"), [((0, 1, 2), True), ((1, 2), False), ((3,), False), ((0, 1, 2, 3), False)]
)
def test_statistics_of_the_batch_are_told_from_those_of_an_example(axes, is_found):
    found = concerns(X, *variance(*axes), op("y", "Mul", "x", "factor"))
    assert ("training mode" in found) == is_found
    assert not is_found or "export the model" in found["training mode"].advice


def test_a_batch_norm_that_a_flag_selects_goes_with_the_flag():
    choice = [op("a", "Switch", "factor", "training"), op("b", "Switch", "x", "training")]
    nodes = X, placeholder("training", BOOL, []), *variance(0, 1, 2), *choice, op("y", "Merge", "a:1", "b", N=2)
    assert concerns(*nodes)["training mode"].advice == "pinning the flag drops them"


def test_a_layer_normalization_is_no_batch_norm():
    rows = [const("sizes", 1, 2, -1, 1, dtype=I32), op("rows", "Reshape", "x", "sizes")]
    assert concerns(X, ONES, *rows, fused("rows", data_format="NCHW")) == {}
    assert list(concerns(X, ONES, fused("x"))) == ["training mode"]


def test_dropout_is_found_by_what_it_computes():
    assert concerns(*dropout(const("rate", 0.5)))["dropout"].nodes == ["keeps"]
    assert concerns(*dropout(const("rate", 0.0))) == {}
    assert "name=rate, value=0" in concerns(*dropout(placeholder("rate")))["training flags"].advice
    kept = dropout(placeholder("p"), const("one", 1.0), op("rate", "Sub", "one", "p"))
    assert "name=p, value=1" in concerns(*kept)["training flags"].advice


def test_a_flag_may_stand_for_inference():
    nodes = X, placeholder("is_test", BOOL, []), op("y", "Switch", "x", "is_test")
    assert "value=true" in concerns(*nodes)["training flags"].advice


def test_state_is_exposed_only_if_that_works():
    assert "freezes" not in concerns(*streaming("^add"))["variables"].advice
    assert "expose-state" in concerns(*streaming("^add"))["state"].advice
    assert "expose-state" not in concerns(*streaming())["state"].advice


@pytest.mark.parametrize(
    ("model", "topic"),
    [
        (streaming("^add"), "state"),
        (dropout(placeholder("rate", sizes=[])), "training flags"),
        ([X, const("b", 1.0, 2.0, 3.0, 4.0), op("y", "BiasAdd", "x", "b", data_format="NCHW")], "layout"),
        (TESTDATA / "saved_model", "variables"),
    ],
)
def test_following_the_advice_ends_the_concern(model, topic, tmp_path):
    if isinstance(model, list):
        gx.save(gx.load(graph_def(*model)), model := tmp_path / "model.pb")
    [advice] = [concern.advice for concern in gx.inspect(model).concerns if concern.topic == topic]
    options = shlex.split(re.sub(" (freezes|makes) them.*", "", advice))
    result = CliRunner().invoke(main, ["convert", str(model), str(tmp_path / "out.pb"), *options])
    assert result.exit_code == 0, result.output
    after = gx.inspect(tmp_path / "out.pb").concerns
    assert not any(concern.advice.startswith("-") for concern in after if concern.topic == topic)
