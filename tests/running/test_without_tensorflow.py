"""All that happens before a model runs, and engines that misbehave."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import graphxform as gx
from graphxform.running import engine
from graphxform.running.distance import distance
from tests.support import (
    BOOL,
    TESTDATA,
    arg,
    array,
    call,
    function,
    graph_def,
    invoke,
    node,
    op,
    placeholder,
)

STRING = gx.DType.string
CLASSIFIER = str(TESTDATA / "classifier.pb")


@pytest.fixture
def python_with(tmp_path):
    """Makes a Python whose `tensorflow` module is the given source, or that has none."""

    def make(source):
        if source is not None:
            (tmp_path / "tensorflow.py").write_text(source)
        script = tmp_path / "python"
        script.write_text(f'#!/bin/sh\necho a banner\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" -S "$@"\n')
        script.chmod(0o755)
        return str(script)

    return make


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (None, "has no TensorFlow; run pip install"),
        ("import os; print('noise'); os.abort()", "was ended by a signal (Abort"),
        ("import os, sys; print('no AVX', file=sys.stderr, flush=True); os._exit(3)", "status 3 while loading"),
        ("import threading; threading.Event().wait()", "gave no answer in 2 s"),
    ],
)
def test_a_missing_or_failing_engine_gives_one_line(source, words, python_with):
    result = invoke("compare", CLASSIFIER, CLASSIFIER, "--python", python_with(source), "--timeout", "2")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr and "noise" not in result.stderr


def test_verify_without_an_engine_writes_nothing(python_with, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHXFORM_PYTHON", python_with(None))
    result = invoke("convert", str(TESTDATA), str(tmp_path / "out"), "--verify")
    assert (result.exit_code, result.stderr.count("\n"), (tmp_path / "out").exists()) == (1, 1, False)


def test_the_engine_is_a_standalone_script_for_python_3_7():
    tree = ast.parse(Path(engine.__file__).read_text(), feature_version=(3, 7))
    # `feature_version` lets through `a: T = b, c`, which needs brackets before Python 3.8.
    assert not [
        item for item in ast.walk(tree) if isinstance(item, ast.AnnAssign) and isinstance(item.value, ast.Tuple)
    ]
    assert not [item for item in ast.walk(tree) if "graphxform" in (getattr(item, "module", None) or "")]


@given(
    arrays.arrays(arrays.scalar_dtypes().filter(lambda dtype: dtype.kind in "biufc"), arrays.array_shapes(min_dims=0))
)
def test_an_array_survives_the_pipe_and_is_at_no_distance_from_itself(values):
    copy = engine.decode(*engine.encode(values))
    assert copy.tobytes() == values.tobytes() and distance(values, copy) == (0, 0, None)


@pytest.mark.parametrize(
    ("old", "new", "relative"),
    [
        ([10.0, 1e-9], [10.1, 2e-9], 0.01),
        ([-1e9, 2.0], [-1e9, 3.0], 0.5),
        ([-1e9, 2.0], [-1e9 + 64, -2.0], 0.02),
        ([1.0, 1e-20], [1.0, 2e-20], 1e-20),
        ([np.nan, 1.0], [0.0, 1.0], np.inf),
        ([0.0], [0.5], 1),
        ([1.0], [[1.0]], np.inf),
    ],
)
def test_the_relative_error(old, new, relative):
    assert distance(np.array(old), np.array(new)).relative == pytest.approx(relative)


def text(name, value):
    module = gx.Module()
    module.graph.constant(value, name=name)
    return gx.to_graph_def(module).node[0]


READER = function("f", [arg("p", STRING)], [node("bad", "ReadFile", "p")], [(arg("r", STRING), "bad:contents:0")])
DANGERS = {
    "writes files": [node("bad", "WriteFile", "path", "path")],
    "reads files": [call("inner", "f", "path", Tin=[STRING], Tout=[STRING]), node("bad", "NoOp", "^inner")],
    "calls Python": [node("bad", "PyFuncStateless", token="pyfunc_0", Tin=[], Tout=[])],
    "(PrintV2) writes files": [node("bad", "PrintV2", "path", output_stream="file://log")],
    "not one of TensorFlow's": [node("bad", "Custom")],
}


@pytest.mark.parametrize("danger", DANGERS)
def test_a_model_that_does_more_than_compute_is_refused_if_the_outputs_need_it(danger, python_with):
    nodes = [placeholder("x", sizes=[2]), text("path", "log"), *DANGERS[danger], op("y", "Neg", "x", "^bad")]
    model, python = graph_def(*nodes, op("z", "Neg", "x"), functions=[READER]), python_with(None)
    with pytest.raises(gx.Error, match=r"'bad(@f)?'.*--trust") as refusal:
        gx.compare(model, model, outputs="y", python=python)
    assert danger in str(refusal.value)
    for allowed in ({"outputs": "z"}, {"outputs": "y", "trust": True}):
        with pytest.raises(gx.Error, match="needs an engine"):
            gx.compare(model, model, **allowed, python=python)


def test_an_asset_outside_the_model_is_not_its_own(scratch_checkout, python_with):
    asset = Path("testdata/saved_model/assets/labels.txt")
    asset.rename("elsewhere.txt")
    asset.symlink_to(Path("elsewhere.txt").absolute())
    with pytest.raises(gx.Error, match="reads files that are not the model's own"):
        gx.compare(TESTDATA / "saved_model", "testdata/saved_model", python=python_with(None))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "the shape of 'x' is not known; give --input-shape x=DIMS"),
        (["--input-shape", "xx=2"], "there is no input 'xx'; did you mean 'x'?"),
        (["--input-shape", "x=2", "--outputs", "yy"], "has no output 'yy'; did you mean 'y'?"),
        (["--feed", "x=one"], "'one' is not a value for 'x'"),
        (["--feed", "x=1", "--feed", "x:0=2"], "more than once"),
        (["--feed", "m.pb"], "not a whole .npz file"),
        (["--feed", "x=1", "--tolerance", "nan"], "the tolerance must be"),
    ],
)
def test_what_is_missing_or_wrong_is_named(options, words, scratch_checkout):
    gx.save(gx.load(graph_def(placeholder("x"), op("y", "Neg", "x"))), "m.pb")
    result = invoke("compare", "m.pb", "m.pb", *options)
    assert result.exit_code == 2 and words in result.stderr


def test_inputs_are_pinned_and_shaped_before_the_pipeline(scratch_checkout):
    nodes = [placeholder("x", sizes=[None, 2]), placeholder("flag", BOOL, []), array("k", np.float32([1, 2]))]
    nodes += [op("s", "Switch", "x", "flag"), op("a", "Mul", "s:1", "k"), op("y", "Merge", "s", "a", N=2)]
    gx.save(gx.load(graph_def(*nodes)), "m.pb")
    options = ["--input-shape", "x:0=5x2", "--pin", "flag=False", "-p", "deploy", "--outputs", "y"]
    assert invoke("convert", "m.pb", "out.pb", *options).exit_code == 0
    graph = gx.load("out.pb").graph
    assert graph["x"].attrs["shape"] == (5, 2) and not graph.find("Switch|Mul") and "flag" not in graph


@pytest.mark.parametrize("name", ["x", "serving_default_x:0"])
def test_a_frozen_input_is_shaped_by_its_key_or_its_tensor(name, scratch_checkout):
    result = invoke("convert", "testdata/saved_model", "out.pb", "--input-shape", f"{name}=4,2")
    assert result.exit_code == 0 and gx.load("out.pb").graph["x"].attrs["shape"] == (4, 2)
