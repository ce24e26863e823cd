"""The structure that the passes of the deploy preset leave."""

import pytest

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    arg,
    call,
    const,
    function,
    graph_def,
    node,
    op,
    placeholder,
    show,
    transformed,
    unary,
)


def test_prune_cuts_with_the_graphs_dtype_and_shape():
    source = graph_def(placeholder("x", I32, [None, 3]), op("h", "Neg", "x", T=I32), op("y", "Abs", "h", T=I32))
    graph = transformed(source, "prune", inputs="h", outputs="y").graph
    assert sorted(show(graph)) == ["h = Placeholder()", "y = Abs(h)"]
    assert graph["h"].outputs[0].type == gx.TensorType(I32, (None, 3))


def test_prune_cuts_one_port_and_keeps_an_unknown_shape_unknown():
    source = graph_def(placeholder("x"), op("u", "Unpack", "x", num=2), op("y", "Abs", "u:1"))
    graph = transformed(source, "prune prune", inputs="u:1", outputs="y").graph
    assert sorted(show(graph)) == [
        "u = IdentityN(u_1, u_1)",
        "u/barrier = Identity(u:1)",
        "u_1 = Placeholder()",
        "y = Abs(u/barrier)",
    ]
    assert graph["u_1"].attrs.raw["shape"].to_proto().shape.unknown_rank


def test_a_fetched_call_keeps_its_name_and_unused_functions_go():
    source = graph_def(placeholder("x"), call("y", "f", "x"), functions=[unary("f", "Tanh"), unary("g")])
    module = transformed(source, "deploy")
    assert show(module.graph) == ["x = Placeholder()", "y/n = Tanh(x)", "y = Identity(y/n)"]
    assert not module.functions


def test_equal_constants_merge_but_placeholders_do_not():
    nodes = [placeholder("p"), placeholder("q"), const("a", 2.0), const("b", 2.0)]
    source = graph_def(*nodes, op("y", "AddN", "p", "q", "a", "b", N=4))
    assert show(transformed(source, "merge-duplicate-nodes", outputs="y").graph)[-1] == "y = AddN(p, q, a, a)"


def test_pin_input_removes_the_branch_not_taken():
    branches = [op("s", "Switch", "x", "training"), op("f", "Tanh", "s"), op("t", "Neg", "s:1")]
    ends = [op("m", "Merge", "f", "t", N=2), op("y", "Abs", "m")]
    source = graph_def(placeholder("x"), placeholder("training", BOOL, []), *branches, *ends)
    graph = transformed(source, "pin-input(name=training, value=false) deploy").graph
    assert show(graph) == ["x = Placeholder()", "f = Tanh(x)", "y = Abs(f)"]
    with pytest.raises(gx.PassError, match="not a value"):
        transformed(source, "pin-input(name=training, value=maybe)")


def test_a_control_input_survives_and_a_branchs_anchor_stays():
    branch = [op("s", "Switch", "p", "p", T=BOOL), op("pivot", "Identity", "s:1", T=BOOL)]
    uses = [op("i", "Identity", "x", "^pivot"), op("y", "Abs", "i")]
    source = graph_def(placeholder("x"), placeholder("p", BOOL, []), *branch, *uses)
    graph = transformed(source, "remove-identities", outputs="y").graph
    assert show(graph)[-2:] == ["pivot = Identity(s:1)", "y = Abs(x, ^pivot)"]


@pytest.mark.parametrize("callee", [unary("f", "Tanh"), unary("f")])
def test_noinline_keeps_a_call_except_for_inference(callee):
    source = graph_def(placeholder("x"), call("y", "f", "x"), functions=[callee])
    source.library.function[0].attr["_noinline"].b = True
    assert transformed(source, "inline-calls").graph["y"].op == "PartitionedCall"
    assert transformed(source, "deploy").graph["y"].op != "PartitionedCall"


def test_constants_merge_by_their_bits_however_they_are_encoded():
    spelt, packed, filled, negative = (const(name, 0.0, 0.0) for name in "abcd")
    packed.attr["value"].tensor.ClearField("float_val")
    packed.attr["value"].tensor.tensor_content = bytes(8)
    del filled.attr["value"].tensor.float_val[1:]
    negative.attr["value"].tensor.float_val[1] = -0.0
    source = graph_def(spelt, packed, filled, negative, op("y", "AddN", *"abcd", N=4))
    assert show(transformed(source, "merge-duplicate-nodes", outputs="y").graph)[-1] == "y = AddN(a, a, a, d)"


def test_inlining_stops_short_of_exponential_growth():
    def doubling(name, callee):
        body = [call("p", callee, "a"), call("q", callee, "p:output:0")]
        return function(name, [arg("a")], body, [(arg("r"), "q:output:0")])

    library = [unary("f0", "Tanh"), *(doubling(f"f{level + 1}", f"f{level}") for level in range(30))]
    source = graph_def(placeholder("x"), call("y", "f30", "x"), functions=library)
    module = transformed(source, "inline-calls(max_nodes=100)")
    assert "f0" in module.functions and sum(map(len, module.graphs())) < 200
    assert not gx.verify(module)


@pytest.mark.parametrize("dtype", [gx.DType.uint8, gx.DType.quint8, gx.DType.uint4], ids=str)
@pytest.mark.parametrize("value", ["1.5", "256", "-1", "[1, 2, 3]", "[[1], 2]", "["])
def test_pin_input_refuses_what_does_not_fit(value, dtype):
    with pytest.raises(gx.PassError, match="not a value"):
        transformed(graph_def(placeholder("x", dtype, [2])), f'pin-input(name=x, value="{value}")')


def test_a_cut_takes_along_the_unneeded_readers_of_other_outputs():
    pair = node("pair", "Unique", "x", T=F32)
    source = graph_def(placeholder("x"), pair, op("y", "Abs", "pair"), node("idle", "Neg", "pair:1", T=I32))
    graph = transformed(source, "prune", inputs="pair:0", outputs="y").graph
    assert sorted(show(graph)) == ["pair = Placeholder()", "y = Abs(pair)"]
