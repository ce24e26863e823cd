"""What `--target` tells its user to do next: each command is complete, and each piece of advice helps."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import graphxform as gx
from graphxform.targets.commands import quoted
from tests.support import (
    F32,
    I32,
    TESTDATA,
    arg,
    array,
    call,
    chain,
    const,
    function,
    graph_def,
    invoke,
    node,
    op,
    ops_of,
    placeholder,
    saved,
    shape,
    shapes,
)

pytestmark = pytest.mark.usefixtures("scratch_checkout")


def next_options(source, destination="out.pb", pipeline=None, **options):
    """The options of the ovc command that a conversion prints."""
    [outcome] = gx.convert(source, destination, pipeline, runtime="openvino", **options)
    words = shlex.split(outcome.next_command)
    return dict(zip(words[2::2], words[3::2], strict=True))


def test_a_cut_at_several_ports_is_fed_through_its_placeholders():
    split = [const("axis", 0, dtype=I32), node("s", "Split", "axis", "n0", T=F32, num_split=2)]
    source = saved(*chain("Digamma", "Sin")[:2], *split, op("y", "Mul", "s", "s:1"))
    assert next_options(source, inputs="s:0,s:1")["--input"] == "s_0:0[1,3],s_1:0[1,3]"


def test_nothing_ahead_of_a_cut_is_fed():
    options = next_options(saved(*chain("Sin", "Cos")), pipeline="none", inputs="n0", outputs="y,y:0")
    assert (options["--input"], options["--output"]) == ("n0:0", "y:0")


def with_default(*source):
    return [*source, node("image", "PlaceholderWithDefault", "d", dtype=F32, shape=shape([2])), op("y", "Sin", "image")]


def from_a_pipeline():
    types = {"output_types": [F32], "output_shapes": shapes([2])}
    iterator = node("iterator", "IteratorFromStringHandleV2", "handle", **types)
    return with_default(placeholder("handle", 7, []), iterator, node("d", "IteratorGetNext", "iterator", **types))


def test_an_optional_input_is_fed_if_an_input_pipeline_is_its_default():
    assert next_options(saved(*from_a_pipeline()))["--input"] == "image:0[2]"
    computed = saved(*with_default(placeholder("x", F32, [2]), op("d", "Cos", "x")))
    assert next_options(computed)["--input"] == "x:0[2]"
    assert next_options(computed, inputs="image")["--input"] == "image:0[2]"


def test_the_converter_does_not_overwrite_its_input():
    assert next_options(saved(*chain("Sin")), "out.xml")["--output_model"] == "out.converted.xml"


def advised_cut(*arguments):
    """The options of the cut that a refused conversion advises."""
    lines = [line for line in invoke(*arguments).stdout.splitlines() if "a cut" in line]
    return shlex.split(lines[0].partition(":")[2]) if lines else None


def test_a_cut_keeps_the_other_outputs():
    source = saved(*chain("Relu", "Tanh", "Sin", "Digamma"), op("z", "Cos", "n0"))
    assert advised_cut("convert", source, "out.pb", "--target", "onnx") == ["--outputs", "n2,z"]


def test_a_cut_keeps_the_weights_rather_than_the_most_nodes():
    layer = [array("w", np.ones((3, 4), np.float32)), op("y", "MatMul", "n4", "w")]
    source = saved(*chain("Sin", "Cos", "Tanh", "Relu", "Digamma", "Sin")[:-1], *layer)
    assert advised_cut("convert", source, "out.pb", "--target", "openvino") == ["--inputs", "n4"]


def test_the_inputs_of_a_cut_can_be_named():
    split = [const("axis", 0, dtype=I32), node("s", "Split", "axis", "n0", T=F32, num_split=2)]
    source = saved(*chain("Digamma", "Sin")[:2], *split, op("y", "Sub", "s", "s:1"))
    assert (
        invoke("convert", source, "out.pb", "--to", "graphdef", "--inputs", "x=s:0,z=s:1", "-p", "deploy").exit_code
        == 0
    )
    graph = gx.load("out.pb").graph
    assert [value.name for value in graph["y"].inputs] == ["x:0", "z:0"] and len(graph) == 3
    assert "still an input or an output" in invoke("convert", source, "out.onnx", "--inputs", "y=n0").stderr


def test_no_cut_is_advised_that_would_leave_a_refused_node():
    source = saved(*chain("Digamma", "Relu", "Tanh", "Sin", "Cos"), op("z", "Lgamma", "x"))
    assert advised_cut("convert", source, "out.pb", "--target", "onnx", "--outputs", "y") == ["--inputs", "n0"]
    assert advised_cut("convert", source, "out.pb", "--target", "onnx", "--outputs", "y,z") is None


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("ops", ["Digamma Relu Tanh Sin Cos", "Relu Tanh Sin Cos Digamma"])
def test_a_cut_inside_a_call_can_be_followed(ops, is_packed):
    sources = [
        "a",
        *(f"n{index}:{'activations' if kind == 'Relu' else 'y'}:0" for index, kind in enumerate(ops.split())),
    ]
    steps = [op(f"n{index}", kind, sources[index]) for index, kind in enumerate(ops.split())]
    body = function("f", [arg("a")], steps, [(arg("r"), sources[-1])])
    module = gx.load(graph_def(placeholder("x", F32, [2]), call("c", "f", "x"), op("y", "Neg", "c"), functions=[body]))
    source = "model" if is_packed else "in.pb"
    gx.save(gx.pack(module) if is_packed else module, source)
    arguments = ["convert", source, "out.pb", "--target", "onnx"]
    cut = advised_cut(*arguments)
    assert cut[1].startswith("c/n") and invoke(*arguments, *cut).exit_code == 0 and "Digamma" not in ops_of("out.pb")
    assert "next: graphxform convert" in invoke("check", source, "--target", "onnx", *cut).stdout


def test_a_cut_can_be_given_the_shape_that_it_is_asked_for():
    resize = [const("size", 4, 4, dtype=I32), op("y", "ResizeArea", "n0", "size")]
    source = saved(*chain("Digamma", "Sin", sizes=(1, None, None, 3))[:2], *resize)
    arguments = ["convert", source, "out.pb", "--target", "openvino", "--inputs", "n0"]
    assert "fix the shape of 'n0' with --input-shape" in invoke(*arguments).stderr
    assert "n0:0[1,8,8,3]" in invoke(*arguments, "--input-shape", "n0=1,8,8,3").stdout


def test_check_takes_a_signature():
    gx.save(gx.pack(gx.load(saved(*chain("Erfc"))), signature="predict"), "models/one")
    result = invoke("check", "models", "--target", "onnx", "--signature", "other")
    assert "no signature 'other'" in result.stdout and "would not load" not in result.stdout
    result = invoke("check", "models/one", "--target", "onnx", "--signature", "predict")
    assert invoke(*shlex.split(result.stdout.splitlines()[-1])[2:]).exit_code == 0


def test_check_gives_the_next_command_for_the_only_model_of_a_folder():
    Path("models").mkdir()
    saved(*chain("Sin"), name="models/a.pb")
    assert "next: ovc models/a.pb" in invoke("check", "models", "--target", "openvino").stdout


def test_an_input_pipeline_goes_for_tflite():
    [outcome] = gx.convert(saved(*from_a_pipeline()), "out.pb", runtime="tflite")
    assert "--inputs image:0 " in outcome.next_command and "IteratorGetNext" not in ops_of("out.pb")


def test_in_a_tree_a_cut_is_told_with_its_model():
    Path("models").mkdir()
    saved(*chain("Relu", "Tanh", "Sin", "Digamma"), name="models/a.pb")
    [outcome] = gx.convert("models", "out", runtime="onnx")
    assert "a.pb" in str(outcome.error) and "--outputs n2" in str(outcome.error)


def test_an_old_tensorflow_is_not_warned_of_attributes_that_it_knows():
    product = node("y", "MatMul", "x", "x", T=F32, grad_a=False, transpose_a=True)
    [outcome] = gx.convert(saved(placeholder("x", F32, [2, 2]), product), "out.pb", runtime="tensorflow-1.15")
    assert outcome.report.passes[-1].changed and not outcome.report.passes[-1].notes


def test_an_optional_input_that_is_fed_is_not_said_to_be_a_constant():
    source = saved(*with_default(const("d", 1.0, 2.0)))
    for inputs in (None, "image"):
        [outcome] = gx.convert(source, "out.pb", runtime="openvino", inputs=inputs)
        assert ("takes the default" in str(outcome.report)) == (inputs is None)


def test_flex_ops_are_not_advised_for_variables():
    variable = [node("v", "VarHandleOp", dtype=F32, shape=shape([2])), node("y", "ReadVariableOp", "v", dtype=F32)]
    [outcome] = gx.convert(saved(*variable), "out.pb", runtime="tflite")
    assert "freeze it" in str(outcome.error) and "Flex" not in str(outcome.report)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", ["a\u00a0b", "a\u3000b", "a b", "it's", "$HOME`x`!", 'a"b\\', "a\tb\u200b"])
def test_a_shell_reads_the_printed_path_as_it_is(name, scratch_folder):
    printed = invoke("convert", TESTDATA / "classifier.pb", f"{name}.pb", "--target", "openvino").output
    command = printed.split("\n")[-2].removeprefix("next: ")
    read = subprocess.check_output(["bash", "-c", f'ovc() {{ printf %s "$1"; }}; {command}'])
    assert os.fsdecode(read) == f"{name}.pb"


@pytest.mark.parametrize(
    ("word", "spelt"),
    [
        ("x:0[1,?]", '"x:0[1,?]"'),
        ("C:\\my models\\a&b.pb", '"C:\\my models\\a&b.pb"'),
        ("C:\\out\\", '"C:\\out\\\\"'),
        ("%PATH%.pb", '""^%"PATH"^%".pb"'),
        ("plain.pb", "plain.pb"),
    ],
)
def test_cmd_exe_gets_double_quotes(word, spelt):
    assert quoted(word, for_windows=True) == spelt
