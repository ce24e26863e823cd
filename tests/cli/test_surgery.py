"""compose, weights and --plugin."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphxform as gx
from graphxform.cli import main
from graphxform.formats.messages import message_class
from tests.support import I32, call, graph_def, op, placeholder, runner, show, unary

pytestmark = pytest.mark.usefixtures("scratch_checkout")


def run(line):
    return runner().invoke(main, line, catch_exceptions=False)


def write(name, *nodes, **options):
    Path(name).write_bytes(graph_def(*nodes, **options).SerializeToString())


def test_the_ends_of_a_chain_keep_their_names():
    for name, kind in (("a.pb", "Tanh"), ("b.pb", "Sqrt")):
        write(name, placeholder("x"), call("y", "f", "x"), functions=[unary("f", kind)])
    result = json.loads(run("compose a.pb b.pb out.pbtxt --connect y:0=x --json").stdout)
    assert (result["inputs"], result["outputs"]) == (["x:0"], ["y:0"])
    module = gx.load("out.pbtxt")
    assert show(module.graph)[1:] == ["a/y = PartitionedCall(x)", "y = PartitionedCall(b/x)", "b/x = Identity(a/y)"]
    assert [module.functions[module.graph[name].callees[0]].graph["n"].op for name in ("a/y", "y")] == ["Tanh", "Sqrt"]


def test_one_tensor_feeds_two_inputs_and_an_inner_one_is_cut():
    write("a.pb", placeholder("x", sizes=[None]), op("h", "Tanh", "x"))
    write("b.pb", placeholder("p"), placeholder("q", sizes=[2]), op("inner", "Sin", "p"), op("y", "Add", "inner", "q"))
    assert "inputs: 'x:0'\noutputs: 'y:0'" in run("compose a.pb b.pb out.pb --connect h=inner,h=q").stdout
    assert {"inner = Identity(h)", "q = EnsureShape(h)"} < set(show(gx.load("out.pb").graph))


def test_no_node_stays_under_the_name_of_the_other_models_call():
    write("a.pb", placeholder("x"), call("c", "f", "x"), op("h", "Neg", "c"), functions=[unary("f")])
    write("b.pb", placeholder("p"), op("c/n", "Sin", "p"), op("y", "Neg", "c/n"))
    assert "b/c/n" in gx.compose("a.pb", "b.pb").graph


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("out.pb --connect h=n", 1, "'h:0' of a.pb is float32[3], but 'n' of b.pb takes int32[*]"),
        ("out.pb --connect h=two", 1, "is float32[3], but 'two' of b.pb takes float32[2]"),
        (
            "out.pb --connect h=tow",
            2,
            "b.pb: the main graph has no node 'tow'; did you mean 'two'? (its inputs: 'n:0', 'two:0')",
        ),
        ("out.pb --connect h=two --connect x=two:0", 2, "'two:0' is connected more than once"),
        ("out.pb --connect h", 2, "not of the form A_OUT=B_IN"),
        ("b.pb", 1, "b.pb: not written: this is an input"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, status, message):
    write("a.pb", placeholder("x", sizes=[3]), op("h", "Tanh", "x"))
    write("b.pb", placeholder("n", I32), placeholder("two", sizes=[2]))
    result = run(f"compose a.pb b.pb {arguments}")
    assert result.exit_code == status and message in result.stderr and not Path("out.pb").exists()


def test_a_composed_pair_is_packed_with_the_assets_of_both():
    [file] = Path(shutil.copytree("testdata/saved_model", "other"), "assets").iterdir()
    file.write_text("other\n")
    gx.save(gx.pack(gx.compose("testdata/saved_model", "other")), "out")
    assert Path("out/assets", f"1_{file.name}").read_text() == "other\n" != Path("out/assets", file.name).read_text()


def test_a_model_without_a_signature_to_take_gets_advice_that_works():
    write("a.pb", placeholder("x"), op("y", "Tanh", "x"))
    meta = message_class("MetaGraphDef")()
    meta.graph_def.MergeFromString(graph_def(placeholder("p"), op("q", "Sin", "p")).SerializeToString())
    Path("m.meta").write_bytes(meta.SerializeToString())
    assert "`graphxform convert --to graphdef --outputs NAME`" in run("compose a.pb m.meta out.pb").stderr
    assert run("convert m.meta b.pb --to graphdef --outputs q -p none").exit_code == 0
    assert run("compose a.pb b.pb out.pb --connect y=p").exit_code == 0


def test_weights_are_saved_and_overwrite_no_model():
    assert run("weights testdata/classifier.pb w.npz").exit_code == 0
    with np.load("w.npz") as saved:
        assert np.array_equal(saved["conv1/bias"], gx.load("testdata/classifier.pb").graph["conv1/bias"].attrs["value"])
    assert "is not overwritten" in run("weights testdata/classifier.pb testdata/functional.pb").stderr


PLUGIN = '''
import graphxform as gx

@gx.rule("Relu")
def to_maximum(node, rw):
    """Spell Relu out."""
    return rw.op("Maximum", node.inputs[0], 0)

class Mark(gx.Pass):
    text: str

    def run(self, module, context):
        module.graph.add("NoOp", name=self.text + "%s")
        context.changed("marks")
'''


def test_a_plugins_passes_and_rules_reach_the_workers_and_a_change_to_it_is_noticed():
    line = "convert testdata out --include *.pb --exclude saved_model* --plugin mine.py -j 1 --resume"
    line += " -p 'to-maximum mark(text=seen)'"
    Path("mine.py").write_text(PLUGIN % "_once")
    assert "2 converted" in run(line).stdout and "2 up to date" in run(line).stdout
    Path("mine.py").write_text(PLUGIN % "_twice")
    assert "2 converted" in run(line).stdout
    graph = gx.load("out/classifier.pb").graph
    assert graph["conv1/Relu"].op == "Maximum" and "seen_twice" in graph


def test_a_plugins_rule_has_a_manual():
    Path("mine.py").write_text(PLUGIN % "_manual")
    assert "Spell Relu out." in run("passes to_maximum --plugin mine.py").stdout


@pytest.mark.parametrize(
    ("source", "message"),
    [("\nimport nothing_like_it", "mine.py, line 2: ModuleNotFoundError"), ("def", "SyntaxError")],
)
def test_a_plugin_that_fails_is_named(source, message):
    Path("mine.py").write_text(source)
    result = run("convert testdata/classifier.pb out.pb --plugin mine.py")
    assert result.exit_code == 2 and message in result.stderr


def test_a_key_names_the_input_of_a_cut():
    assert run("convert testdata/classifier.pb head.pb -p prune --inputs features=pool --outputs logits").exit_code == 0
    assert [node.name for node in gx.load("head.pb").graph.with_ops({"Placeholder"})] == ["features"]
