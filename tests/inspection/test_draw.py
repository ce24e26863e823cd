"""gx.draw and `graphxform draw`."""

import html
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.errors import printable
from tests.support import (
    F32,
    ROOT,
    TESTDATA,
    arg,
    call,
    const,
    function,
    graph_def,
    invoke,
    load,
    node,
    op,
    placeholder,
    shape,
    shapes,
    transformed,
    unary,
)

CLASSIFIER = TESTDATA / "classifier.pb"
needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")


def boxes(dot):
    """The lines of each box, by its identifier."""
    found = re.findall(r"^ *(n\d+) \[(.*)$", dot, re.M)
    return {key: [html.unescape(line) for line in re.findall(r">([^<>]+)</", label)] for key, label in found}


def headings(dot):
    return [lines[0] for lines in boxes(dot).values()]


def arrows(dot):
    """Each arrow as the headings at its ends, and its label or "dashed"."""
    named = boxes(dot)
    found = re.findall(r"(n\d+) -> (n\d+) \[(?:label=< (.*) >|style=(dashed))", dot)
    return [(named[tail][0], named[head][0], label or style) for tail, head, label, style in found]


def frames(dot):
    return re.findall(r"graph \[label=<(.*?)>", dot)


def chain(count, name="n{}".format):
    names = ["x", *map(name, range(count))]
    return [placeholder("x", sizes=[2]), *(op(names[i + 1], "Relu", names[i]) for i in range(count))]


run = partial(invoke, "draw")


# What a picture shows


def test_edges_have_inferred_types_and_control_edges_are_dashed():
    nodes = placeholder("x", sizes=[None, 3]), op("a", "Relu", "x"), node("wait", "NoOp"), op("b", "Neg", "a", "^wait")
    assert sorted(arrows(gx.draw(load(*nodes)))) == [
        ("NoOp", "Neg", "dashed"),
        ("Placeholder", "Relu", "f32[?,3]"),
        ("Relu", "Neg", "f32[?,3]"),
    ]


def test_a_hint_gives_the_shape_of_an_unknown_op():
    dot = gx.draw(load(node("a", "Custom", _output_shapes=shapes([7])), op("b", "Neg", "a")))
    assert arrows(dot) == [("Custom", "Neg", "?[7]")]


def test_parallel_edges_merge():
    nodes = placeholder("x", sizes=[2]), op("u", "Unpack", "x", num=2), op("s", "AddV2", "u", "u:1", "^u")
    assert arrows(gx.draw(load(*nodes)))[1:] == [("Unpack", "AddV2", "2 of f32[]")]


def test_weights_fold_into_their_users():
    nodes = placeholder("x"), const("w", *range(9)), op("read", "Identity", "w"), const("half", 0.5)
    dot = gx.draw(load(*nodes, op("m", "Mul", "x", "read"), op("y", "AddV2", "m", "half")))
    assert list(boxes(dot).values())[1:] == [["Mul", "m", "w: f32[9]"], ["AddV2", "y", "half = 0.5", "→ f32"]]


def test_scopes_and_islands_are_frames():
    assert "conv1/" in frames(gx.draw(CLASSIFIER))
    dot = gx.draw(transformed(CLASSIFIER, "standard"))
    assert any(title.startswith("island") for title in frames(dot))
    assert ("Conv2D", "BiasAdd", "f32[?,8,8,4]") in arrows(dot)


def test_a_saved_model_shows_the_computation_behind_its_call():
    dot = gx.draw(TESTDATA / "saved_model")
    assert len(headings(dot)) < 8
    assert "SaveV2" not in dot
    assert "that the outputs do not need" in dot
    assert any(tail == "Placeholder" and "Call" not in head for tail, head, _ in arrows(dot))
    assert "SaveV2" in gx.draw(TESTDATA / "saved_model", everything=True, boxes=200)


def test_branches_and_loops_lead_to_their_op():
    dot = gx.draw(TESTDATA / "functional.pb")
    pairs = {(tail, head) for tail, head, _ in arrows(dot)}
    assert {("Sub", "StatelessIf"), ("Sin", "StatelessCase"), ("Less", "StatelessWhile"), ("Argument", "Less")} <= pairs


def test_a_loop_reads_downwards():
    assert gx.draw(TESTDATA / "dataflow.pbtxt").count("dir=back") == 1


def test_training_and_saving_are_left_out_and_counted():
    module = load(
        placeholder("x"),
        node("w", "VariableV2", dtype=F32, shape=shape([])),
        const("w/Initializer/zeros", 0.0),
        op("w/Assign", "Assign", "w", "w/Initializer/zeros"),
        const("gradients/one", 1.0),  # merged with the model's own constant
        op("y", "Mul", "x", "w"),
        op("loss", "AddV2", "y", "gradients/one"),
        op("gradients/y_grad", "Neg", "loss"),
        op("step", "ApplyGradientDescent", "w", "gradients/one", "gradients/y_grad"),
        node("train", "NoOp", "^step"),
        node("save", "SaveV2", "w"),
        node("watch", "ScalarSummary", "loss"),
    )
    dot = gx.draw(module)
    assert headings(dot) == ["Placeholder", "Mul", "AddV2"]
    counts = ["1 gradient node", "2 initializer nodes", "2 optimizer nodes", "1 saver node", "1 summary node"]
    assert re.findall(r"Left out: (.*?)<", dot) == counts
    assert "SaveV2" in headings(gx.draw(module, everything=True))


def test_machinery_is_drawn_if_there_is_nothing_else():
    assert headings(gx.draw(load(const("w", 1.0), node("save", "SaveV2", "w")))) == ["SaveV2"]


# Large graphs


def test_scopes_open_as_far_as_the_boxes_allow():
    module = load(*chain(31, lambda i: f"layer{i // 10}/n{i}"))
    assert headings(gx.draw(module, boxes=6)) == ["layer0/", "layer1/", "layer2/", "Placeholder", "Relu"]
    assert frames(gx.draw(module, boxes=32)) == ["layer0/", "layer1/", "layer2/"]


def test_a_graph_without_scopes_is_cut_between_its_blocks():
    nodes = [placeholder("out0", sizes=[2])]
    for i in range(1, 1500):
        nodes += op(f"a{i}", "Relu", f"out{i - 1}"), op(f"b{i}", "Neg", f"a{i}")
        nodes.append(op(f"out{i}", "AddV2", f"b{i}", f"out{i - 1}"))
    dot = gx.draw(load(*nodes))
    assert 10 < len(boxes(dot)) <= 50
    assert all(re.fullmatch(r"a\d+ … out\d+", heading) for heading in headings(dot)[:-3])


def test_a_hub_keeps_few_arrows():
    dot = gx.draw(load(placeholder("flag"), *(op(f"n{i}", "Neg", "flag") for i in range(20))))
    assert len(arrows(dot)) == 2
    assert "18 more arrows out" in dot
    assert dot.count("from flag") == 18


def test_a_very_wide_graph_has_few_boxes_abreast():
    names = [f"n{i}" for i in range(500)]
    dot = gx.draw(load(placeholder("x"), *(op(name, "Neg", "x") for name in names), op("y", "AddN", *names, N=500)))
    assert len(boxes(dot)) <= 10


def test_calls_that_multiply_stay_bounded():
    def twice(i):
        calls = [call("p", f"f{i + 1}", "a"), call("q", f"f{i + 1}", "p:output:0")]
        return function(f"f{i}", [arg("a")], calls, [(arg("r"), "q:output:0")])

    module = load(placeholder("x"), call("y", "f0", "x"), functions=[*map(twice, range(40)), unary("f40", "Neg")])
    assert len(boxes(gx.draw(module))) <= 50


def test_very_deep_scopes():
    assert len(boxes(gx.draw(load(*chain(3, lambda i: "s/" * 3000 + f"n{i}"))))) == 4


# Neighbourhoods and functions


@pytest.mark.parametrize(("depth", "count"), [(0, 1), (1, 3), (3, 7), (99, 21)])
def test_around(depth, count):
    dot = gx.draw(load(*chain(20)), around="n10:0", depth=depth)
    assert len(boxes(dot)) == count
    assert dot.count("penwidth=3") == 1
    assert ("not shown" in dot) == (depth < 99)


def test_around_a_scope_or_a_weight():
    assert headings(gx.draw(CLASSIFIER, around="conv1", depth=0)) == ["Dequantize", "Conv2D", "BiasAdd", "Relu"]
    assert headings(gx.draw(CLASSIFIER, around="conv1/levels", depth=1)) == ["Const", "Dequantize"]


def test_around_a_node_inside_a_function():
    module = load(placeholder("x"), call("y", "f", "x"), functions=[unary("f", "Neg"), unary("unused", "Abs")])
    assert ("Placeholder", "Neg", "f32") in arrows(gx.draw(module, around="n@f"))
    assert headings(gx.draw(module, around="n@unused")) == ["Argument", "Abs", "Result"]
    assert headings(gx.draw(module, function="f")) == ["Argument", "Neg", "Result"]
    assert headings(gx.draw(module, function="f", around="n", depth=0)) == ["Neg"]
    with pytest.raises(gx.NotFoundError, match="several functions; say which, as in 'n@f', 'n@unused'"):
        gx.draw(module, around="n")
    assert headings(gx.draw(transformed(CLASSIFIER, "standard"), around="conv1/Relu", depth=0)) == ["Relu"]


@pytest.mark.parametrize(
    ("options", "nearest"),
    [
        ({"around": "inptu"}, "input"),
        ({"around": "n@doubel"}, "double"),
        ({"around": "nn@double"}, "n"),
        ({"function": "doubel"}, "double"),
    ],
)
def test_unknown_names(options, nearest):
    with pytest.raises(gx.NotFoundError, match=f"did you mean '{nearest}'"):
        gx.draw(load(placeholder("input"), functions=[unary("double")]), **options)


@pytest.mark.parametrize("options", [{"depth": -1}, {"boxes": 0}])
def test_impossible_numbers(options):
    with pytest.raises(gx.Error, match="must"):
        gx.draw(CLASSIFIER, **options)


# Odd graphs

RECURSIVE = function("f", [arg("a")], [call("again", "f", "a")], [(arg("r"), "again:output:0")])
PASSING = function("f", [arg("a")], [], [(arg("r"), "a")])


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (graph_def(op("y", "Neg", "gone:1", "^lost")), "missing"),
        (graph_def(op("a", "Neg", "b"), op("b", "Abs", "a"), op("c", "Exp", "c")), "Abs"),
        (graph_def(node("a", "Custom"), node("b", "Other", "a:5")), "Other"),
        (graph_def(placeholder("x"), call("y", "f", "x"), functions=[RECURSIVE]), "calls f"),
        (graph_def(placeholder("x"), call("y", "absent", "x")), "calls absent"),
        (graph_def(placeholder("x"), call("y", "f", "x", "x"), functions=[unary("f", "Neg")]), "Neg"),
        (graph_def(call("y", "f", "y"), op("z", "Neg", "y"), functions=[PASSING]), "Neg"),
        (graph_def(functions=[unary("f", "Neg"), unary("g", "Abs")]), "function g"),
        (graph_def(functions=[RECURSIVE]), "calls f"),
        (gx.Module(), "The graph is empty."),
    ],
)
def test_faulty_graphs_draw(message, shown):
    assert shown in gx.draw(message)


HOSTILE = [
    'a"b',
    "<b>x</b>",
    r"\N\G\l\n",
    "end\\",
    "&amp;&#10;&",
    "two\nlines",
    "nul\0",
    "\x1b[31m",
    "]]>",
    "é{|}",
    "]",
]


def hostile_graph():
    text = gx.Tensor.of(b'"<\\N>&\x1b\xff').to_proto()
    nodes = [node(f"{name}/{name}", name, "text") for name in HOSTILE] + [node(f"{name}/ ", " ") for name in HOSTILE]
    return graph_def(node("text", "Const", value=text, dtype=gx.DType.string), *nodes)


def test_names_stay_text_in_dot():
    dot = gx.draw(hostile_graph())
    assert all(line.isprintable() for line in dot.split("\n"))
    assert {printable(name).replace("\\", "\\\\") for name in HOSTILE} <= set(headings(dot))


@needs_graphviz
def test_names_stay_text_in_svg(tmp_path):
    gx.draw(hostile_graph(), tmp_path / "out.svg")
    texts = {text.text for text in ElementTree.parse(tmp_path / "out.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert {printable(name) + end for name in HOSTILE for end in ("", "/")} <= texts
    assert 'text = ""<\\N>&\\x1b\ufffd"' in texts


@st.composite
def tangles(draw):
    parts = st.sampled_from(["a", "b", "gradients", "", '"<'])
    names = draw(st.lists(st.lists(parts, min_size=1, max_size=4).map("/n".join), min_size=1, max_size=25, unique=True))
    ops = st.sampled_from(["Const", "Identity", "NoOp", "Placeholder", "Merge", "NextIteration", "SaveV2", "f", "X"])
    inputs = st.lists(st.tuples(st.sampled_from(["", "^"]), st.sampled_from([*names, "gone"])).map("".join), max_size=3)
    nodes = [op(f"n{name}", draw(ops), *(re.sub(r"^\^?", r"\g<0>n", i) for i in draw(inputs))) for name in names]
    return graph_def(*nodes, functions=[draw(st.sampled_from([unary("f", "Neg"), PASSING, RECURSIVE]))])


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(tangles(), st.integers(1, 12), st.booleans())
def test_any_graph_fits_its_boxes_and_is_left_as_it_was(message, most, is_close_up):
    module = gx.load(message)
    dot = gx.draw(module, boxes=most, around=message.node[0].name if is_close_up else None)
    assert len(boxes(dot)) <= most
    assert len(arrows(dot)) == dot.count(" -> ")
    assert gx.to_graph_def(module) == message


def test_types_stay_as_they_were():
    module = gx.load(CLASSIFIER)
    gx.draw(module)
    assert module.graph["conv1/Relu"].outputs[0].shape is None


def test_hash_seeds_do_not_matter():
    script = "import graphxform as gx; print(ascii(gx.draw('testdata/functional.pb', boxes=12)))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, check=True)
    assert done.stdout.decode().strip() == ascii(gx.draw(TESTDATA / "functional.pb", boxes=12))


# Files


@needs_graphviz
def test_png(tmp_path):
    gx.draw(CLASSIFIER, tmp_path / "new/out.PNG")
    assert (tmp_path / "new/out.PNG").read_bytes().startswith(b"\x89PNG")


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(gx.SaveError, match="install Graphviz"):
        gx.draw(CLASSIFIER, tmp_path / "out.svg")
    assert gx.draw(CLASSIFIER, tmp_path / "out.gv") == (tmp_path / "out.gv").read_text(encoding="utf-8")


@pytest.mark.skipif(os.name != "posix", reason="the stand-in is a shell script")
def test_a_failure_of_graphviz_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "dot").write_text("#!/bin/sh\necho half; echo 'out of' >&2; echo memory >&2; exit 1\n")
    (tmp_path / "dot").chmod(0o755)
    (tmp_path / "out.svg").write_text("old")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(gx.SaveError, match=r"failed: out of memory$"):
        gx.draw(CLASSIFIER, tmp_path / "out.svg")
    assert (tmp_path / "out.svg").read_text() == "old"


@pytest.mark.parametrize(
    ("name", "reason"),
    [("model.dot", "this is an input"), ("out.jpg", "must end in"), ("model.dot/a.dot", "cannot write")],
)
def test_bad_targets(tmp_path, name, reason):
    model = shutil.copy(CLASSIFIER, tmp_path / "model.dot")
    result = run(model, tmp_path / name)
    assert (result.exit_code, reason in result.output) == (1, True)
    assert model.read_bytes() == CLASSIFIER.read_bytes()


# The command


def test_the_command_prints_what_the_function_returns():
    assert run(CLASSIFIER).output == gx.draw(CLASSIFIER)
    assert run(CLASSIFIER, "--around", "pool", "--depth", 0).output == gx.draw(CLASSIFIER, around="pool", depth=0)
    assert run(CLASSIFIER, "-p", "standard", "--boxes", 4).output == gx.draw(
        transformed(CLASSIFIER, "standard"), boxes=4
    )


def test_outputs_choose_the_part_to_draw():
    assert "Softmax" not in run(CLASSIFIER, "--outputs", "logits").output


@pytest.mark.parametrize("arguments", [["--depth", 1], ["--boxes", 0], ["--around", "pol"], ["--function", "f"], [""]])
def test_wrong_usage(arguments):
    assert run(CLASSIFIER, *arguments).exit_code == 2
