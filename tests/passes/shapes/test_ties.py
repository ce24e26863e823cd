import pytest
from hypothesis import given

import graphxform as gx
from tests.strategies import graph_defs
from tests.support import (
    F32,
    TESTDATA,
    AttrValue,
    arg,
    call,
    func,
    function,
    graph_def,
    node,
    op,
    placeholder,
    shape,
    shapes,
    show,
    transformed,
    unary,
)  # fmt: skip

X = placeholder("x", sizes=[None, 2])
CHAIN = graph_def(X, op("h", "Tanh", "x"), op("y", "Relu", "h"))


def tied(source, options="", **interface):
    return transformed(source, f"infer-shapes tie-dynamic-shapes({options})", **interface)


def tied_names(graph):
    return [tie.inputs[0].name for tie in graph.find("Reshape")]


def test_users_read_the_tie_and_an_outputs_tie_takes_its_name():
    assert show(tied(CHAIN).graph) == [
        "x = Placeholder()",
        "h = Tanh(x/tie)",
        "y/untied = Relu(h/tie)",
        "x/shape = Shape(x)",
        "x/tie = Reshape(x, x/shape)",
        "h/shape = Shape(h)",
        "h/tie = Reshape(h, h/shape)",
        "y/shape = Shape(y/untied)",
        "y = Reshape(y/untied, y/shape)",
    ]


def test_the_markers_are_those_that_saved_files_carry():
    markers = [n.attr["_graphxform_tie"] for n in gx.to_graph_def(tied(CHAIN)).node[-3:]]
    assert markers == [AttrValue(s=role) for role in (b"tie", b"query", b"output")]


def test_an_output_with_several_results_keeps_them_all():
    graph = tied(graph_def(X, op("y", "Unpack", "x", num=2, axis=1))).graph
    assert show(graph)[-1] == "y = IdentityN(y/tie, y/1/tie)"


def test_static_unranked_and_mutable_results_are_left_alone():
    sources = [placeholder("a", sizes=[2]), placeholder("b"), node("c", "VariableV2", dtype=F32, shape=shape([None]))]
    handle = placeholder("d", gx.DType.variant, [None])
    source = graph_def(
        *sources, handle, op("y", "IdentityN", *"abd", T=[F32, F32, gx.DType.variant]), op("z", "Rank", "c")
    )
    assert gx.to_graph_def(tied(source)) == source


def test_the_skeleton_of_a_loop_is_left_alone():
    graph = tied(TESTDATA / "dataflow.pbtxt").graph
    ops = {graph[name].op for name in tied_names(graph)}
    assert {"Mul", "Exit"} <= ops
    assert not ops & {"Enter", "Merge", "Switch", "NextIteration"}


def test_bodies_are_tied_but_not_their_arguments():
    body = tied(graph_def(X, call("y", "f", "x"), functions=[unary("f", "Tanh")])).functions["f"].graph
    assert (tied_names(body), show(body)[-1]) == (["n:0"], "return n/tie")


def test_do_not_recurse_covers_all_that_a_body_calls():
    outer = function("outer", [arg("a")], [call("n", "inner", "a")], [(arg("r"), "n:output:0")])
    loop = node("w", "While", "x", T=[F32], cond=func("outer"), body=func("outer"))
    source = graph_def(X, loop, call("y", "other", "w"), functions=[outer, unary("inner"), unary("other")])
    module = tied(source, "do_not_recurse_op_names=While")
    assert [name for name, f in module.functions.items() if tied_names(f.graph)] == ["other"]
    assert "w:0" in tied_names(module.graph)


@pytest.mark.parametrize(
    ("name", "untied"),
    [("tf.If", "ab"), ("If", "ab"), ("StatelessIf", "b"), ("tf.LegacyCall", "c"), ("tf.While", "")],
)
def test_do_not_recurse_takes_the_names_that_mlir_prints(name, untied):
    def branch(kind, body):
        types = {"Tcond": F32, "Tin": [F32], "Tout": [F32]}
        return node(kind, kind, "x", "x", then_branch=func(body), else_branch=func(body), **types)

    source = graph_def(
        X, branch("If", "a"), branch("StatelessIf", "b"), node("y", "c", "x"), functions=map(unary, "abc")
    )
    module = tied(source, f"do_not_recurse_op_names={name}")
    assert "".join(name for name, f in module.functions.items() if not tied_names(f.graph)) == untied


def test_values_behind_an_unknown_op_are_tied_by_its_hint():
    custom = node("m", "Mystery", "x", _output_shapes=shapes([None, 3]))
    module = tied(graph_def(X, custom, op("h", "Tanh", "m"), op("y", "Relu", "h")))
    assert str(module.graph["h"].outputs[0].type) == "tensor<?x3xf32>" and "h:0" in tied_names(module.graph)


def test_sharing_uses_one_query_for_one_shape():
    graph = tied(CHAIN, "share=true").graph
    assert (len(tied_names(graph)), show(graph).count("x/shape = Shape(x)"), len(graph.find("Shape"))) == (3, 1, 1)


def test_sharing_gives_no_output_a_new_feed():
    named = AttrValue(shape={"dim": [{"size": -1, "name": "n"}]})
    inputs = [node(name, "Placeholder", dtype=F32, shape=named) for name in "ab"]
    graph = tied(graph_def(*inputs, op("y", "Relu", "a"), op("z", "Relu", "b")), "share=true").graph
    assert [graph[name].inputs[1].name for name in "yz"] == ["a/shape:0", "b/shape:0"]


def test_a_new_input_shape_ends_the_sharing_after_it():
    source = graph_def(X, placeholder("b", sizes=[1, 1]), op("y", "Mul", "x", "b"))
    module = tied(source, "share=true")
    gx.transform(module, 'set-input-shape(name=x, shape="?,2") set-input-shape(name=b, shape="5,1,1")')
    assert module.graph["y"].inputs[1].node.inputs == module.graph["y"].inputs[:1]
    assert module.graph.value("y").type.anonymous().shape == (5, None, 2)
    gx.transform(module, "untie-dynamic-shapes")
    assert show(module.graph) == show(gx.load(source).graph)


def test_sharing_stops_at_a_fed_tensor_and_does_not_rest_on_hints():
    assert len(tied(CHAIN, "share=true", inputs=["h"]).graph.find("Shape")) == 3
    hinted = [placeholder("x", _output_shapes=shapes([None])), op("y", "Relu", "x", _output_shapes=shapes([None]))]
    assert len(tied(graph_def(*hinted), "share=true").graph.find("Shape")) == 2


@pytest.mark.parametrize("share", ["true", "false"])
@pytest.mark.parametrize("name", ["classifier.pb", "functional.pb", "dataflow.pbtxt"])
def test_tying_twice_changes_nothing_and_untying_restores_the_graph(name, share):
    inferred = gx.to_graph_def(transformed(TESTDATA / name, "infer-shapes"))
    once = gx.to_graph_def(tied(inferred, f"share={share}"))
    assert once != inferred
    assert gx.to_graph_def(tied(once, f"share={share}")) == once
    assert gx.to_graph_def(transformed(once, "untie-dynamic-shapes")) == inferred


def test_a_tie_that_is_asked_for_by_name_stays():
    graph = transformed(gx.to_graph_def(tied(CHAIN)), "untie-dynamic-shapes", keep="h/tie").graph
    assert tied_names(graph) == ["h:0"]


@given(graph_defs())
def test_untying_is_the_inverse(source):
    before = gx.to_graph_def(transformed(source, "infer-shapes"))
    assert gx.to_graph_def(transformed(gx.to_graph_def(tied(before, "share=true")), "untie-dynamic-shapes")) == before
