"""Paths, names and values as people really type them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

import graphxform as gx
from graphxform.formats.messages import message_class
from tests.batch.support import GRAPH, contents, make_tree, meta_graph, write
from tests.support import arg, call, function, graph_def, invoke, op, placeholder


@pytest.fixture(autouse=True)
def tree(scratch_folder):
    write(Path("in.pb"), GRAPH.SerializeToString())
    meta = meta_graph("serve")
    meta.signature_def["default"].outputs["scores"].name = "y:0"
    del meta.signature_def["default"].outputs["y"]
    save_meta_graph(meta)
    return make_tree(Path("tree"))


def save_meta_graph(meta):
    write(Path("m/saved_model.pb"), message_class("SavedModel")(meta_graphs=[meta]).SerializeToString())


def process(*arguments, **options):
    command = [sys.executable, "-c", "import graphxform.cli; graphxform.cli.run()", *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options)


@pytest.mark.parametrize("prefix", ["", "tree/", "./tree/", "{cwd}/tree/", "~/tree/", "link/"])
@pytest.mark.parametrize("glob", ["{0}a.pb,{0}served/", "{0}a.p?, {0}served/*/saved_model.pb"])
def test_exclusions(tree, prefix, glob, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("link").symlink_to("tree")
    before = contents(tree)
    gx.convert(tree, in_place=True, exclude=glob.format(prefix.format(cwd=Path.cwd())))
    changed = [name for name, data in before.items() if contents(tree)[name] != data]
    assert sorted(changed) == ["run/model.meta", "text é/loop.pbtxt"]


@pytest.mark.parametrize("glob", ["tree/a[1].pb", "a[1].pb", "*.pb"])
def test_an_exclusion_may_be_a_plain_name_and_leaves_saved_models_in(tree, glob):
    (tree / "a.pb").rename(tree / "a[1].pb")
    names = [outcome.source.name for outcome in gx.convert(tree, "o", exclude=glob, dry_run=True)]
    assert ("a[1].pb" in names, "1" in names) == (False, True)


def test_a_glob_that_matches_nothing_gets_a_warning():
    result = invoke("convert", "tree", "o", "-j1", "--dry-run", "--exclude", "tree/a.pb,b.pb", "--exclude", "served")
    assert [line for line in result.output.splitlines() if "Warning" in line] == [
        "Warning: nothing in tree matches 'b.pb'"
    ]


@pytest.mark.parametrize(
    "shape", ["?x8x3", "-1X8X3", "Nonex8x3", "(None, 8, 3)", "[-1,8,3]", '"(?, 8, 3,)"', '"? x 8 x 3"']
)
def test_shapes(shape):
    module = gx.load("in.pb")
    gx.transform(module, f"set-input-shape(name=x, shape={shape})")
    assert list(module.graph["x"].attrs["shape"]) == [None, 8, 3]


@pytest.mark.parametrize("container", ["saved_model", "SavedModel", "saved-model"])
def test_containers(container):
    assert (invoke("convert", "in.pb", "o", "--to", container).exit_code, gx.load("o").tags) == (0, gx.load("m").tags)


def test_a_quoted_home(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("tree").absolute()))
    assert invoke("convert", "~/a.pb", "~/b.pb", "--report", "~/log").exit_code == 0
    assert invoke("diff", "~/b.pb", "tree/b.pb").exit_code == 0
    assert (Path("tree/log").exists(), Path("~").exists()) == (True, False)


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdin")
def test_standard_input_and_output():
    result = process("convert", "-", "-", input=Path("in.pb").read_bytes())
    invoke("convert", "in.pb", "out.pb")
    assert (result.stdout, result.stderr.splitlines()[-1]) == (Path("out.pb").read_bytes(), b"wrote -")
    for source in ("m", shutil.make_archive("m", "zip", "m")):
        assert "scores" in gx.load(process("convert", source, "-").stdout).graph


@pytest.mark.parametrize("name", ["scores", "scores:0"])
def test_signature_keys_are_names(name):
    assert invoke("convert", "m", "f.pb", "--outputs", name).exit_code == 0
    assert "scores" in gx.load("f.pb").graph
    assert invoke("convert", "m", "o", "--outputs", name, "--keep", name).exit_code == 0
    assert invoke("convert", "m", "g.pb", "--keep", name).exit_code == 0
    assert "Relu" in invoke("draw", "m", "--around", name).stdout
    assert gx.inspect("m", node=name).name == "y"


@pytest.mark.parametrize(
    ("name", "advice"), [("dense", "did you mean 'model/sequential/dense/BiasAdd'"), ("t", "inside the function 'f'")]
)
def test_an_unknown_name_gets_advice(name, advice):
    body = function("f", [arg("a")], [op("t", "Tanh", "a")], [(arg("r"), "t:y:0")])
    module = gx.load(graph_def(placeholder("x"), call("model/sequential/dense/BiasAdd", "f", "x"), functions=[body]))
    with pytest.raises(gx.Error, match=advice):
        gx.transform(module, outputs=name)


def test_an_input_that_the_outputs_do_not_read_is_said_to_be_that():
    meta = message_class("MetaGraphDef")(meta_info_def={"tags": ["train"]})
    meta.graph_def.MergeFromString(graph_def(*GRAPH.node, placeholder("labels")).SerializeToString())
    write(Path("model.meta"), meta.SerializeToString())
    result = invoke("convert", "model.meta", "f.pb", "--to", "graphdef", "--inputs", "labels", "--outputs", "y")
    assert (result.exit_code, "the outputs do not read 'labels'" in result.output) == (2, True)


def test_an_input_is_reshaped_by_its_key():
    meta = meta_graph("serve")
    meta.signature_def["default"].inputs["image"].name = "x:0"
    module = gx.load(meta)
    gx.transform(module, "set-input-shape(name=image, shape=1x2)")
    assert list(module.graph["x"].attrs["shape"]) == [1, 2]


def test_inspect_takes_a_glob():
    found = gx.inspect("tree/a.pb", node="conv1/*")
    assert (
        [match.name for match in found.nodes] == [n.name for n in gx.load("tree/a.pb").graph.find(name="conv1/*")] != []
    )


@pytest.mark.parametrize(("name", "warns"), [("o.json", True), ("o.JSON", True), ("o.bin", False)])
def test_a_target_named_like_another_format(name, warns):
    assert ("still a TensorFlow GraphDef" in invoke("convert", "in.pb", name).output) == warns


def test_a_name_that_the_terminal_cannot_spell():
    write(Path("in.pb"), graph_def(placeholder("名")).SerializeToString())
    assert b"\\u540d" in process("inspect", "in.pb", env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout


@pytest.mark.parametrize("name", ["../../secret", "/etc/secret", "a\\..\\..\\secret"])
def test_check_warns_of_an_asset_outside_the_model(name):
    meta = meta_graph("serve")
    meta.asset_file_def.add(filename=name, tensor_info={"name": "x:0"})
    save_meta_graph(meta)
    result = invoke("check", "m")
    assert (result.exit_code, "outside the model's folder" in result.output) == (0, True)


@pytest.mark.parametrize("command", [("convert", "in.pb", "o.pb"), ("inspect", "in.pb")])
def test_running_out_of_memory_gets_one_line(monkeypatch, command):
    def exhaust(*_):
        raise MemoryError

    monkeypatch.setattr("graphxform.formats.source.read_module", exhaust)
    result = invoke(*command)
    assert (result.exit_code, result.output.count("\n"), "out of memory" in result.output) == (1, 1, True)


def test_a_large_string_in_text_takes_little_memory():
    graph = graph_def(placeholder("x"))
    graph.node[0].attr["_data"].s = bytes(range(256)) * 2000
    text = text_format.MessageToBytes(graph)
    gx.load(text_format.MessageToBytes(GRAPH))  # the imports
    tracemalloc.start()
    module = gx.load(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (gx.to_graph_def(module) == graph, peak < 7 * len(text)) == (True, True)


_ESCAPES = st.sampled_from(
    ["a", "7", "f", "#", "'", "é", "\\\\", '\\"', "\\n", "\\1", "\\123", "\\x4", "\\xe9", "\\u00e9"]
)


@given(st.lists(_ESCAPES, min_size=1, max_size=12), st.integers(0, 8))
def test_long_strings_are_read_as_protobuf_reads_them(parts, shift):
    string = "g" * shift + ("".join(parts) + "-") * (10_000 // len(parts))
    text = f'# it\'s\nnode {{ name: "x" op: "NoOp" attr {{ key: "_s" value {{ s: "{string}" }} }} }}'
    try:
        expected = text_format.Parse(text, type(GRAPH)())
    except text_format.ParseError:
        with pytest.raises(gx.LoadError):
            gx.load(text.encode())
    else:
        assert gx.to_graph_def(gx.load(text.encode())) == expected


def test_the_command_that_mends_many_names_is_short_and_works():
    nodes = [op(f"layer {i}", "Relu", f"layer {i - 1}" if i else "x") for i in range(300)]
    write(Path("in.pb"), graph_def(placeholder("x"), op("layer_7", "Tanh", "x"), *nodes).SerializeToString())
    command = json.loads(invoke("check", "in.pb", "--json").stdout)["models"][0]["command"]
    assert (len(command) < 100, invoke(*shlex.split(command)[1:]).exit_code) == (True, 0)
    assert gx.check("mended.in.pb")
    assert (gx.load("mended.in.pb").graph["layer_7"].op, len(gx.load("mended.in.pb").graph)) == ("Tanh", 302)


@pytest.mark.parametrize("name", ["dense/Tanh", "dense/Tanh:0", "dense/Tanh@f"])
def test_a_saved_model_is_cut_at_a_layer_inside_a_function(name):
    layers = [op("dense/Tanh", "Tanh", "a"), op("head", "Relu", "dense/Tanh:y:0")]
    body = function("f", [arg("a")], layers, [(arg("r"), "head:activations:0")])
    meta = meta_graph("serve")
    meta.signature_def["default"].inputs["x"].dtype = 1
    meta.graph_def.ParseFromString(
        graph_def(placeholder("x"), call("y", "f", "x"), functions=[body]).SerializeToString()
    )
    save_meta_graph(meta)
    assert invoke("convert", "m", "f.pb", "--outputs", name, "-p", "deploy").exit_code == 0
    assert [(node.name, node.op) for node in gx.load("f.pb").graph] == [("x", "Placeholder"), ("dense/Tanh", "Tanh")]


@pytest.mark.skipif(os.name == "nt", reason="needs preexec_fn")
@pytest.mark.parametrize(("source", "written"), [("tree/a.pb", "out"), ("tree", "out/a.pb")])
def test_a_closed_stderr_does_not_stop_a_conversion(tmp_path, source, written):
    process("convert", source, "out", cwd=tmp_path, preexec_fn=lambda: os.close(2))
    assert (tmp_path / written).is_file()
