"""--verify runs the written file, and random programs keep their results in it."""

import re
from pathlib import Path

import pytest

import graphxform as gx
from benchmarks.programs.command import main
from graphxform.running import process
from tests.support import F32, const, invoke, node, op, placeholder, saved, shape

pytestmark = pytest.mark.usefixtures("scratch_checkout")
each_format = pytest.mark.parametrize("format", ["onnx", "tflite"])


@pytest.mark.parametrize(
    "line",
    [
        "testdata/saved_model --outputs scores",
        "testdata/classifier.pb --outputs probabilities",
        "testdata/classifier.pb --outputs probabilities --input-shape image=2,8,8,3 -p deploy -p quantize-weights",
        "testdata/classifier.pb --outputs probabilities -p rename-nodes(pattern=probabilities,replacement=p)",
    ],
)
@each_format
def test_the_file_is_verified(line, format):
    source, *options = line.split()
    result = invoke("convert", source, f"out.{format}", "--verify", *options)
    assert (result.exit_code, "verify: " in result.output) == (0, True), result.output


@each_format
def test_keys_that_are_no_node_names_are_verified(format):
    source = saved(placeholder("x", F32, [None, 3]), op("y", "Tanh", "x"), op("z", "Sin", "x"))
    gx.save(gx.pack(gx.load(source), inputs={"an input": "x"}, outputs={"a b": "y", "a_b": "z"}), "model")
    for passes in ("deploy", "deploy quantize-weights"):
        result = invoke("convert", "model", f"out.{format}", "--verify", "-p", passes)
        assert (result.exit_code, "verify: " in result.output) == (0, True), result.output


@each_format
def test_inputs_and_outputs_of_bfloat16_are_verified(format, monkeypatch):
    source = saved(placeholder("x", gx.DType.bfloat16, [None, 3]), node("y", "Tanh", "x", T=gx.DType.bfloat16))
    result = invoke("convert", source, f"out.{format}", "--verify")
    assert (result.exit_code, "verify: " in result.output) == (0, True), result.output
    monkeypatch.setattr(process, "_idle", {})  # a new engine opens the file before it has imported TensorFlow
    assert gx.compare(source, f"out.{format}").same


def test_a_wrong_translation_is_caught():
    default = node("shift", "PlaceholderWithDefault", "one", dtype=F32, shape=shape([]))
    source = saved(
        placeholder("x", F32, [None, 3]),
        const("one", 1.0),
        default,
        op("h", "AddV2", "x", "shift"),
        op("y", "Tanh", "h"),
    )
    [outcome] = gx.convert(source, "right.onnx", verify=True)
    assert "onnxruntime" in str(outcome.error or outcome.comparison)
    gx.register_onnx_translation("Tanh")(lambda node, b, x: b.op("Softsign", x))
    [outcome] = gx.convert(source, "wrong.onnx", verify=True)
    assert "the file gives other results" in str(outcome.error) and not Path("wrong.onnx").exists()


@each_format
def test_random_programs_keep_their_results(format):
    result = invoke("--jobs", 0, "--count", 20, "-p", format, program=main)
    assert result.exit_code == 0, result.output
    assert int(re.search(r"steps compared: (\d+)", result.output)[1]) > 100
