import json
import os
import shutil
import subprocess
import sys

import pytest

import graphxform as gx
from tests.batch.support import contents
from tests.support import F32, TESTDATA, graph_def, invoke, node, op, placeholder, shape


@pytest.fixture(autouse=True)
def folder(scratch_folder):
    shutil.copy(TESTDATA / "classifier.pb", scratch_folder / "in.pb")
    return scratch_folder


def files(folder):
    return sorted(contents(folder))


def test_the_default_is_the_standard_pipeline():
    result = invoke("convert", "in.pb", "out.pb")
    heads = [line.partition(":")[0] for line in result.stdout.splitlines() if not line.startswith(" ")]
    assert heads == ["consolidate-attrs", "legalize-types", "wrap-islands", "wrote out.pb"]
    assert (result.exit_code, len(gx.load("out.pb").functions)) == (0, 2)


def test_json_says_the_same_for_programs():
    report = json.loads(
        invoke("convert", "in.pb", "out.pb", "--json", "--outputs", "logits:0,loss", "--keep", "po*").stdout
    )
    assert (report["status"], report["passes"][2]["changes"]["islands made"]) == ("converted", 2)
    assert {"logits", "loss", "pool"} <= {n.name for n in gx.load("out.pb").graph}


def test_the_target_picks_the_form(folder):
    for source, target in [("in.pb", "a.pbtxt"), ("a.pbtxt", "b.graph"), ("b.graph", "c.pb"), ("c.pb", "new/")]:
        assert invoke("convert", source, target, "-p", "none").exit_code == 0
    assert (folder / "b.graph").read_text().startswith("node {")
    assert (folder / "new/c.pb").read_bytes() == (folder / "in.pb").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["gone.pb", "out.pb"], 1, "gone.pb: cannot read"),
        (["in.pb", "in.pb"], 1, "never overwritten"),
        (["in.pb", "in.pb/out.pb"], 1, "in.pb/out.pb: cannot write"),
        (["in.pb", "x" * 300], 1, "cannot write"),
        (["in.pb", "out.pb", "-p", "legalise-types"], 2, "did you mean 'legalize-types'"),
        (["in.pb", "out.pb", "-p", "legalize-types(strct=1)"], 2, "did you mean 'strict'"),
        (["in.pb", "out.pb", "--outputs", "logit"], 2, "in.pb: the main graph has no node 'logit'; did you mean"),
        (["in.pb", "out.pb", "-p", "legalize-types(strict=true)"], 1, "in.pb: legalize-types: quantized types"),
        (["in.pb", "out.pb", "-p", "legalize-types(mode=retype)"], 1, "--allow-invalid"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(folder, arguments, status, message):
    result = invoke("convert", *arguments)
    [line] = result.output.splitlines()
    assert (result.exit_code, message in line) == (status, True)
    assert files(folder) == ["in.pb"]
    assert (folder / "in.pb").read_bytes() == (TESTDATA / "classifier.pb").read_bytes()


def test_allow_invalid_writes_a_retyped_graph():
    assert invoke("convert", "in.pb", "out.pb", "-p", "legalize-types(mode=retype)", "--allow-invalid").exit_code == 0
    assert gx.load("out.pb").graph["conv1/weights"].attrs["T"] == gx.DType.uint8


def test_a_tree_ends_with_a_summary_and_fails_if_any_model_does(folder):
    (folder / "sub dir").mkdir()
    shutil.copy(TESTDATA / "dataflow.pbtxt", folder / "sub dir/text.pb")
    (folder / "model.frozen").write_bytes((folder / "in.pb").read_bytes()[:-40])
    (folder / "config.yaml").write_text("version: 3")
    result = invoke("convert", ".", "out")
    assert (result.exit_code, "Error: model.frozen: " in result.output) == (1, True)
    assert result.stdout.endswith("2 converted, 1 failed, 1 other file skipped\n")
    assert (folder / "out/sub dir/text.pb").read_text().startswith("node {")
    counts = json.loads(invoke("convert", ".", "out", "--json", "--resume").stdout.splitlines()[-1])
    assert (counts["up-to-date"], counts["failed"], len(counts["models"])) == (2, 1, 4)


def test_a_folder_without_graphs_is_an_error(folder):
    (folder / "empty").mkdir()
    result = invoke("convert", "empty", "out")
    assert (result.exit_code, "no graph" in result.output) == (1, True)


def test_names_cannot_act_on_the_terminal(folder):
    (folder / "odd.pb").write_bytes(graph_def(node("a\x1b[2J", "Mystery")).SerializeToString())
    output = invoke("convert", "odd.pb", "out.pb", color=True).output
    assert "\x1b" not in output
    assert r"a\x1b[2J" in output


def test_the_same_input_gives_the_same_bytes_in_any_process(folder):
    for seed in "12":
        command = [sys.executable, "-m", "graphxform", "convert", TESTDATA, seed]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PYTHONHASHSEED": seed})
    assert "functional.pb" in files(folder / "1")
    for name in files(folder / "1"):
        assert (folder / "1" / name).read_bytes() == (folder / "2" / name).read_bytes()


def test_passes_lists_every_pass_with_its_options():
    listing = invoke("passes").stdout
    assert "legalize-types (exact)" in listing
    assert "mode=bridge (bridge or retype)" in listing
    assert "standard (preset)" in listing
    assert "An island runs all or nothing" in invoke("passes", "wrap_islands").stdout
    assert invoke("passes", "nothing-like-it").exit_code == 2


@pytest.mark.parametrize("flag", ["-p", "--outputs"])
def test_an_empty_value_is_wrong_usage(flag):
    assert invoke("convert", "in.pb", "out.pb", flag, "").exit_code == 2


def test_a_folder_of_one_version_goes_to_a_file_and_one_of_two_is_refused():
    shutil.copytree(TESTDATA / "saved_model", "served/1")
    assert invoke("convert", "served", "out.pb", "-p", "none").exit_code == 0
    assert "scores" in gx.load("out.pb").graph
    assert "within it, try '1'" in invoke("inspect", "served").output
    shutil.copytree(TESTDATA / "saved_model", "served/2")
    result = invoke("convert", "served", "other.pb")
    assert result.exit_code == 1 and "'1', '2'" in result.output and not os.path.exists("other.pb")


@pytest.mark.parametrize(
    ("odd", "remark"),
    [
        (op("y", "AssignAdd", "x", "x"), "`graphxform check` says why, and what mends them: 'y'"),
        (node("y", "VariableV2", dtype=F32, shape=shape([])), "give --checkpoint to freeze them: 'y'"),
    ],
)
def test_the_report_says_what_will_not_run(folder, odd, remark):
    (folder / "in.pb").write_bytes(graph_def(placeholder("x"), odd).SerializeToString())
    output = invoke("convert", "in.pb", "out.pb", "-p", "deploy", "--to", "graphdef").stdout
    assert remark in output and output.count("remove-identities") == 1


def test_a_name_inside_an_island_and_a_needless_signature_are_explained():
    invoke("convert", "in.pb", "wrapped.pb")
    assert "inside an island" in invoke("convert", "wrapped.pb", "out.pb", "--inputs", "pool").output
    result = invoke("convert", str(TESTDATA / "saved_model"), "out", "--to", "saved-model", "--signature", "s")
    assert result.exit_code == 2 and "keeps its signatures" in result.output
