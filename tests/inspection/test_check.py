import json
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.formats.messages import message_class
from tests.inspection.faulty import CASES, after_x
from tests.strategies import graph_defs
from tests.support import TESTDATA, invoke, node, op, shapes


@pytest.mark.parametrize(("message", "rule", "fails", "has_fix"), CASES.values(), ids=CASES)
def test_each_problem_is_found_and_each_fix_mends(message, rule, fails, has_fix):
    checkup = gx.check(message)
    assert {(p.rule, p.fails, bool(p.fix)) for p in checkup.problems} == {(rule, fails, has_fix)}
    assert bool(checkup) == (fails is None)
    if has_fix:
        module = gx.load(message)
        gx.transform(module, checkup.problems[0].fix)
        assert gx.check(module).problems == []


def test_all_problems_come_at_once_and_one_command_mends_those_it_can(tmp_path):
    knots = [op(name, "Neg", source) for name, source in ("ab", "ba", "cd", "dc")]
    names = [op("_y", "Neg", "x", _class=["loc:@gone"]), op("__y", "Neg", "x"), node("z", "MyOp", "x")]
    (path := tmp_path / "my graph.pb").write_bytes(after_x(*knots, *names).SerializeToString())
    result = invoke("check", path, "--json")
    [model] = json.loads(result.stdout)["models"]
    assert (result.exit_code, model["loads"]) == (1, False)
    assert [(p["node"], p["rule"], p["severity"]) for p in model["problems"]] == [
        ("_y", "name", "error"),
        ("_y", "colocation", "error"),
        ("__y", "name", "error"),
        ("a", "cycle", "error"),
        ("c", "cycle", "error"),
        ("z", "custom-op", "warning"),
    ]
    assert f"to mend all errors but 2: {model['command']}" in invoke("check", path).stdout
    assert invoke(*shlex.split(model["command"])[1:]).exit_code == 0
    assert [p.rule for p in gx.check(tmp_path / "mended.my graph.pb").problems] == ["cycle", "cycle", "custom-op"]


def test_a_custom_op_is_a_warning_until_it_is_described(tmp_path, scratch_registries):
    (path := tmp_path / "g.pb").write_bytes(after_x(node("y", "MyOp", "x")).SerializeToString())
    (ops := tmp_path / "ops.pbtxt").write_text("op { name: 'MyOp' input_arg { name: 'x' type: DT_INT32 } }")
    result = invoke("check", path)
    assert result.exit_code == 0 and "once its custom ops are registered" in result.stdout
    result = invoke("check", path, "--op-defs", ops)
    assert result.exit_code == 1 and "input 0 must be int32" in result.stdout


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ({"name": "z:0"}, "signature 's' names 'z:0', which does not exist"),
        ({"name": "x:1"}, "signature 's' names 'x:1', which does not exist"),
        ({"name": "x:0", "dtype": "DT_INT32"}, "signature 's' says that 'x:0' is int32, but it is float32"),
    ],
)
def test_signatures_must_name_what_is_there(tensor, message):
    meta = message_class("MetaGraphDef")()
    meta.signature_def["s"].outputs["y"].CopyFrom(message_class("TensorInfo")(**tensor))
    meta.graph_def.MergeFromString(after_x().SerializeToString())
    assert [(p.message, p.severity) for p in gx.check(meta).problems] == [(message, "error")]


def test_a_tree_shows_only_the_models_with_problems(tmp_path):
    shutil.copytree(TESTDATA / "saved_model", tmp_path / "whole/1")
    shutil.copytree(TESTDATA / "saved_model", tmp_path / "hollow/1", ignore=shutil.ignore_patterns("variables"))
    (tmp_path / "cut.pb").write_bytes((TESTDATA / "classifier.pb").read_bytes()[:1000])
    (tmp_path / "notes.txt").write_text("to do")
    result = invoke("check", tmp_path)
    assert result.exit_code == 1 and "whole" not in result.stdout
    assert "truncated" in result.stdout and "it has no weights" in result.stdout
    assert result.stdout.endswith("2 passed, 1 failed, 1 other file skipped\n")


def test_a_path_with_no_model_is_an_error(tmp_path):
    for path, cause in ((tmp_path, "no model"), (tmp_path / "absent.pb", "cannot read")):
        result = invoke("check", path)
        assert (result.exit_code, result.stdout) == (1, "") and cause in result.stderr


def test_names_stay_text(tmp_path):
    hostile = '\x1b[2J"<b>\n'
    (path := tmp_path / "g.pb").write_bytes(after_x(node(hostile, hostile, hostile + "?")).SerializeToString())
    result = invoke("check", path, color=True, env={"NO_COLOR": "1"})
    assert "\x1b" not in result.stdout and len(result.stdout.splitlines()) == 4
    assert json.loads(invoke("check", path, "--json").stdout)["models"][0]["problems"][0]["node"] == hostile


def test_a_module_is_checked_as_edited_and_left_as_it_is():
    module = gx.load(after_x(op("y", "Neg", "x", _output_shapes=shapes([3]))))
    assert gx.check(module) and "_output_shapes" in module.graph["y"].attrs
    module.graph["y"].attrs["_output_shapes"] = [[5]]
    assert [(p.node, p.fix) for p in gx.check(module).problems] == [("y", "repair")]


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(graph_defs(), st.integers(0, 99))
def test_every_user_of_a_deleted_node_is_named(message, pick):
    gone = message.node.pop(pick % len(message.node)).name
    users = {n.name for n in message.node if any(name.lstrip("^").split(":")[0] == gone for name in n.input)}
    assert {p.node for p in gx.check(message).problems if p.rule == "dangling-input"} == users


@pytest.mark.parametrize(("damage", "cause"), [(Path.unlink, "No such file"), (Path.touch, "cut short")])
def test_weights_that_are_not_whole_are_an_error(tmp_path, damage, cause):
    [shard] = (shutil.copytree(TESTDATA / "saved_model", tmp_path / "model") / "variables").glob("*.data-*")
    shard.write_bytes(shard.read_bytes()[:-1])
    damage(shard)
    [problem] = gx.check(tmp_path / "model").problems
    assert problem.fails == "load" and shard.name in problem.message and cause in problem.message
