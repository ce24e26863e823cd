"""Targets, without the runtimes: verdicts, reports, commands, and users' own targets."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import graphxform as gx
from graphxform.targets.registry import BUILT_IN, find_target
from tests.support import (
    F32,
    applied,
    array,
    chain,
    const,
    graph_def,
    invoke,
    load,
    node,
    op,
    ops_of,
    placeholder,
    saved,
    show,
)

pytestmark = pytest.mark.usefixtures("scratch_checkout")


def legalized(nodes, target):
    return applied(graph_def(*nodes), f"legalize-ops(target={target})")


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_table_names_its_runtime_and_real_attributes(name):
    target, module = find_target(name), gx.Module()
    assert any(letter.isdigit() for letter in target.runtime) and "Conv2D" in target.ops
    known = {op: signature for op in target.ops if (signature := module.find_signature(op))}
    assert [
        (op, attr) for op, signature in known.items() for attr in target.ops[op] if attr not in signature.attrs
    ] == []


def test_only_what_is_refused_is_rewritten():
    module, report = legalized(chain("Softplus", "Expm1"), "onnx")
    assert {"Softplus", "Expm1"} & ops_of(module) == {"Softplus"} and not report.skipped
    assert not legalized(chain("Softplus", "Erfc"), "tensorflow-cpu")[1].changed


def test_a_pattern_that_leads_to_another_refusal_is_not_taken():
    gx.register_target("bare", ["Erf"])
    module, report = legalized(chain("Erfc"), "bare")
    assert show(module.graph) == show(load(*chain("Erfc")).graph)
    assert report.skipped == {"bare has no Erfc": ["y"]}


def test_tflite_keeps_the_gelu_that_it_fuses():
    def gelu(factor):
        inner = [
            op("minus", "Neg", "x"),
            const("c", factor),
            op("scaled", "Mul", "minus", "c"),
            op("e", "Erfc", "scaled"),
        ]
        return [*chain()[:1], *inner, const("h", 0.5), op("half", "Mul", "h", "x"), op("y", "Mul", "half", "e")]

    assert "Erfc" in ops_of(legalized(gelu(0.5**0.5), "tflite")[0])
    assert ops_of(legalized(gelu(0.7), "tflite")[0]).isdisjoint({"Erf", "Erfc"})


def test_a_converter_is_not_judged_on_what_it_drops():
    model = graph_def(*chain("Relu"), op("unused", "Digamma", "x"))
    assert gx.check(model, runtime="tflite", outputs="y")
    assert [problem.node for problem in gx.check(model, runtime="tflite").problems] == ["unused"]


def test_devices_and_new_attributes_go_for_an_old_tensorflow():
    product = node("y", "MatMul", "x", "x", T=F32, grad_a=True, grad_b=False, device="/gpu:0")
    module, report = legalized([placeholder("x", F32, [2, 2]), product], "tensorflow-1.15")
    assert not report.skipped and not module.graph["y"].device
    assert {"grad_a", "grad_b"}.isdisjoint(module.graph["y"].attrs)


def test_a_lossy_pattern_is_reported():
    [outcome] = gx.convert("testdata/classifier.pb", "out.pb", "none", runtime="onnx", outputs="probabilities")
    assert "Dequantize" not in ops_of("out.pb")
    assert ["lower-quantized"] in outcome.report.passes[-1].notes.values()


def test_convert_ends_with_the_next_command():
    result = invoke("convert", saved(*chain("Erfc", sizes=(None, 3))), "my model.pb", "--target", "ONNX")
    assert result.exit_code == 0 and "Erfc" not in ops_of("my model.pb")
    words = shlex.split(result.stdout.splitlines()[-1].removeprefix("next: "))
    assert words == ["graphxform", "convert", "my model.pb", "my model.onnx", "--inputs", "x:0", "--outputs", "y:0"]


def test_a_saved_model_is_frozen_for_a_target():
    gx.convert(saved(*chain("Relu")), "packed", "none", to="saved-model")
    result = invoke("convert", "packed", "out.pb", "--target", "tflite", "--json")
    assert "out.tflite --inputs x:0 --outputs y:0" in json.loads(result.stdout)["next"]
    invoke("convert", "testdata/saved_model", "cpu.pb", "--target", "tensorflow-cpu")
    assert gx.load("cpu.pb").graph["weights"].op == "Const"


def test_the_reader_of_an_asset_is_blamed_and_not_the_variable_with_its_path():
    with pytest.raises(gx.Error, match="not written: 'call/ReadFile': onnx has no ReadFile"):
        gx.save(gx.load("testdata/saved_model"), "out.onnx")


def test_what_is_left_is_named_and_needs_a_flag():
    arguments = ["convert", saved(*chain("Relu", "Tanh", "Sin", "Digamma")), "out.pb", "--target", "tflite"]
    result = invoke(*arguments)
    assert result.exit_code == 1 and not Path("out.pb").exists()
    assert "'y': tflite has no Digamma; for Flex ops" in result.stderr and "--outputs n2" in result.stdout
    assert invoke(*arguments, "--allow-unsupported").exit_code == 0 and "Digamma" in ops_of("out.pb")
    assert invoke(*arguments, "--outputs", "n2").exit_code == 0


def test_a_missing_shape_is_asked_for():
    nodes = [
        placeholder("x", F32, [1, None, None, 3]),
        array("size", np.int32([4, 4])),
        op("y", "ResizeArea", "x", "size"),
    ]
    arguments = ["convert", saved(*nodes), "out.pb", "--target", "openvino"]
    assert "fix the shape of 'x' with --input-shape" in invoke(*arguments).stderr
    assert invoke(*arguments, "--input-shape", "x=1,8,8,3").exit_code == 0


@pytest.mark.parametrize(("sizes", "status"), [([3], 0), ([4], 1)])
def test_openvino_compares_only_shapes_that_fit(sizes, status):
    equal = op("y", "Equal", "a", "b", incompatible_shape_error=False)
    source = saved(placeholder("a", sizes=[2, 3]), placeholder("b", sizes=sizes), equal)
    result = invoke("convert", source, "out.pb", "--target", "openvino")
    assert result.exit_code == status and ("may not fit each other" in result.stderr) == bool(status)


def test_a_tree_goes_on_past_a_refused_model():
    Path("models").mkdir()
    saved(*chain("Digamma"), name="models/a.pb")
    saved(*chain("Erfc"), name="models/b.pb")
    for _ in range(2):  # a refusal is not taken for work done
        assert invoke("convert", "models", "out", "--target", "onnx", "--resume", "--jobs", "1").exit_code == 1
    assert [path.name for path in Path("out").glob("*.pb")] == ["b.pb"]


def test_check_leads_to_a_model_that_passes_it():
    result = invoke("check", saved(*chain("Erfc", sizes=(None, 3))), "--target", "onnx", "--input-shape", "x=1,3")
    assert (
        result.exit_code == 1 and "onnx would refuse it" in result.stdout and "'y': onnx has no Erfc" in result.stdout
    )
    assert invoke(*shlex.split(result.stdout.splitlines()[-1])[2:]).exit_code == 0
    assert b"Abs" in Path("in.onnx").read_bytes()
    assert invoke("convert", "in.pb", "legal.pb", "--target", "onnx").exit_code == 0
    again = invoke("check", "legal.pb", "--target", "onnx")
    assert again.exit_code == 0 and "onnx would take it" in again.stdout and "legal.onnx" in again.stdout


def test_check_says_what_converting_would_leave_and_changes_nothing():
    module = load(*chain("Erfc", "Digamma"))
    [verdict] = gx.check(module, runtime="onnx").to_dict()["models"]
    assert [(problem["node"], problem["fails"]) for problem in verdict["problems"]] == [
        ("n0", "target"),
        ("y", "target"),
    ]
    assert verdict["target"]["left"] == {"onnx has no Digamma": ["y"]} and verdict["target"]["command"] is None
    assert "Erfc" in ops_of(module)


def test_check_takes_a_tree_with_a_saved_model():
    commands = {v.source: v.target.command for v in gx.check("testdata", runtime="tensorflow-cpu").models}
    assert "convert testdata/saved_model saved_model.tensorflow-cpu.pb --target" in commands["testdata/saved_model"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert in.pb out.pb --target tflit", "did you mean 'tflite'"),
        ("convert in.pb out.pb --target opencv", "use 'onnx'"),
        ("convert in.pb out.pb --allow-unsupported", "name one with --target"),
        ("convert in.pb out --target onnx --to saved-model", "this target is given a GraphDef"),
        ("check in.pb --outputs y", "name one with --target"),
        ("check in.pb --target onnx --outputs z", "'z'"),
    ],
)
def test_wrong_usage(arguments, message):
    saved(*chain("Relu"))
    result = invoke(*arguments.split())
    assert result.exit_code == 2 and message in result.stderr


def test_a_users_rule_is_offered_only_what_the_users_target_refuses():
    @gx.rule("Neg")
    def subtract(node, rw):
        return rw.op("Sub", 0, node.inputs[0])

    gx.register_target(
        "My Chip", ["Neg", "Sub"], check=lambda n: "no" if n.op == "Neg" and n.name == "y" else None, rules=[subtract]
    )
    module, report = legalized(chain("Neg", "Neg"), "my_chip")
    assert (module.graph["n0"].op, module.graph["y"].op, report.skipped) == ("Neg", "Sub", {})
    with pytest.raises(gx.PipelineError, match="built-in"):
        gx.register_target("onnx", ["Neg"])
