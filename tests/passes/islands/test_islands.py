import networkx
import pytest
from hypothesis import given

import graphxform as gx
from tests.strategies import graph_defs
from tests.support import (
    BOOL,
    F32,
    RESOURCE,
    TESTDATA,
    AttrValue,
    GraphDef,
    applied,
    arg,
    by_name,
    call,
    const,
    function,
    graph_def,
    node,
    op,
    placeholder,
    shape,
    show,
    transformed,
    unary,
)  # fmt: skip

CHAIN = graph_def(placeholder("x"), op("h", "Tanh", "x"), op("y", "Relu", "h"))


def wrapped(source, **interface):
    return applied(source, "wrap-islands", **interface)


def islands(graph):
    return [
        graph.module.functions[n.attrs["f"].name].graph for n in graph.find("PartitionedCall|StatefulPartitionedCall")
    ]


def contents(graph):
    return sorted(sorted(n.name for n in island if "_graphxform_proxy" not in n.attrs) for island in islands(graph))


def outside(report):
    return sorted(name for names in report.skipped.values() for name in names)


def sources(graph, name):
    """The feeds and effects that fetching a node runs."""
    reached = networkx.ancestors(graph.nx, graph[name]) | {graph[name]}
    inner = [
        n for c in reached if c.op.endswith("PartitionedCall") for n in graph.module.functions[c.attrs["f"].name].graph
    ]
    return {n.name for n in [*reached, *inner] if n.op in ("Placeholder", "CheckNumerics", "Mystery")}


def test_the_body_moves_behind_one_call_as_the_same_objects():
    module = gx.load(CHAIN)
    h = module.graph["h"]
    gx.transform(module, "wrap-islands")
    assert show(module.graph) == ["x = Placeholder()", "island = PartitionedCall(x)", "y = Identity(island)"]
    [island] = islands(module.graph)
    assert show(island) == ["h = Tanh(x)", "y = Relu(h)", "return y"]
    assert island["h"] is h


def test_the_markers_are_those_that_saved_files_carry():
    written = gx.to_graph_def(wrapped(CHAIN)[0])
    assert written.library.function[0].signature.summary == "graphxform island 1"
    assert written.node[-1].attr["_graphxform_proxy"] == AttrValue(b=True)


def test_an_output_keeps_all_its_ports_and_its_shape_hints():
    module, _ = wrapped(graph_def(placeholder("x"), op("y", "Unpack", "x", num=2)))
    assert show(module.graph)[-1] == "y = IdentityN(island, island:1)"
    hinted = by_name(gx.to_graph_def(transformed(TESTDATA / "classifier.pb", "standard")))[0]
    assert [dim.size for dim in hinted["probabilities"].attr["_output_shapes"].list.shape[0].dim] == [-1, 10]


def test_a_body_without_results_is_a_stateful_call_with_a_control_result():
    module, _ = wrapped(graph_def(placeholder("p", BOOL), op("check", "Assert", "p", "p", T=[BOOL])))
    assert show(module.graph)[1:] == ["island = StatefulPartitionedCall(p)", "check = NoOp(^island)"]
    assert show(islands(module.graph)[0])[-1] == "return ^check"


def test_a_function_keeps_its_signature_and_its_effects_their_order():
    first = node("first", "AssignVariableOp", "v", "a", dtype=F32)
    second = node("second", "AssignAddVariableOp", "v", "a", "^first", dtype=F32)
    f = function("f", [arg("v", RESOURCE), arg("a")], [first, second], [(arg("r"), "a")], control=["second"])
    module, _ = wrapped(graph_def(functions=[f]))
    body = module.functions["f"].graph
    assert show(body) == ["island = StatefulPartitionedCall(v, a)", "return a", "return ^island"]
    assert show(islands(body)[0])[1:] == ["second = AssignAddVariableOp(v, a, ^first)", "return ^second"]
    assert gx.to_graph_def(module).library.function[0].signature == f.signature


def test_empty_generic_and_wrapped_bodies_are_skipped():
    generic = function("generic", [arg("a")], [op("n", "Identity", "a", T=AttrValue(placeholder="T"))], [])
    module, report = wrapped(graph_def(functions=[function("empty", [], [], []), generic, unary("f")]))
    assert (report.changes["islands made"], report.skipped) == (1, {"generic function": ["generic"]})
    [again] = gx.transform(module, "wrap-islands").passes
    assert (again.changes, again.skipped["already wrapped"]) == ({}, ["f"])


def check_wrapped_afresh(module, body, expected):
    flat = gx.load(gx.to_graph_def(module))
    gx.transform(flat, "unwrap-islands")
    gx.transform(module, "wrap-islands")
    assert contents(body(module)) == expected
    assert sum("island" in name for name in module.functions) == 1
    once = gx.to_graph_def(module)
    assert not gx.transform(module, "wrap-islands").passes[0].changes and gx.to_graph_def(module) == once
    gx.transform(module, "unwrap-islands")
    assert sorted(show(body(module))) == sorted(show(body(flat)))


@pytest.mark.parametrize("added", ["Neg", "Identity"])
def test_a_main_graph_with_an_island_and_further_nodes_is_wrapped(added):
    module, _ = wrapped(graph_def(placeholder("x"), op("h", "Tanh", "x"), op("y", "Relu", "h")))
    module.graph.add(added, module.graph["y"].outputs, name="z")
    check_wrapped_afresh(module, lambda m: m.graph, [["h", "y", "z"]])


def test_a_function_with_an_island_and_further_nodes_is_wrapped():
    module, _ = wrapped(graph_def(functions=[function("f", [arg("a")], [op("n", "Tanh", "a")], [(arg("r"), "n:y:0")])]))
    [result] = module.functions["f"].results
    result.set_input(0, result.graph.add("Neg", result.inputs, name="z"))
    check_wrapped_afresh(module, lambda m: m.functions["f"].graph, [["n", "z"]])


def test_islands_stay_closed_for_a_node_that_cannot_go_inside():
    module, _ = wrapped(graph_def(placeholder("x"), op("h", "Tanh", "x"), op("y", "Relu", "h")))
    module.graph.add("Mystery", module.graph["y"].outputs, name="z")
    [report] = gx.transform(module, "wrap-islands").passes
    assert not report.changes and "already wrapped" in report.skipped


def test_outputs_share_an_island_only_if_they_need_the_same_feeds_and_effects():
    shared = [placeholder("x"), placeholder("labels"), op("h", "Tanh", "x"), op("a", "Relu", "h"), op("b", "Abs", "h")]
    apart = [op("loss", "Mul", "h", "labels"), op("checked", "CheckNumerics", "h", message="")]
    assert contents(wrapped(graph_def(*shared, *apart))[0].graph) == [["a", "b", "h"], ["checked"], ["loss"]]


def test_a_named_input_stays_outside_and_cuts_the_island():
    module, _ = wrapped(graph_def(*CHAIN.node, op("z", "Abs", "y")), inputs=["y:0"])
    assert contents(module.graph) == [["h"], ["z"]]
    assert module.graph["y"].op == "Relu"


def test_a_placeholder_with_a_default_is_an_input():
    default = node("x", "PlaceholderWithDefault", "c", dtype=F32, shape=shape([]))
    assert contents(wrapped(graph_def(const("c", 1.0), default, op("y", "Relu", "x")))[0].graph) == [["y"]]


def test_keep_leaves_a_name_fetchable():
    assert "h" not in wrapped(CHAIN)[0].graph
    module, _ = wrapped(CHAIN, keep=["h*"])
    assert (module.graph["h"].op, contents(module.graph)) == ("Identity", [["h", "y"]])


def test_ref_variables_and_their_upkeep_stay_outside_with_reasons():
    variable = [node("v", "VariableV2", dtype=F32, shape=shape([])), op("read", "Identity", "v")]
    upkeep = [const("zero", 0.0), op("start", "Tanh", "zero"), op("assign", "Assign", "v", "start")]
    model = [node("init", "NoOp", "^assign"), placeholder("x"), op("y", "Mul", "x", "read")]
    module, report = wrapped(graph_def(*variable, *upkeep, *model))
    assert contents(module.graph) == [["y"]]
    assert outside(report) == ["assign", "init", "read", "start", "v", "zero"]
    assert any("ref variable" in reason and "v" in names for reason, names in report.skipped.items())


def test_an_unknown_op_stays_between_two_islands():
    nodes = [op("h", "Tanh", "x"), node("m", "Mystery", "h"), op("y", "Mul", "m:1", "h")]
    module, report = wrapped(graph_def(placeholder("x"), *nodes))
    assert (contents(module.graph), outside(report)) == ([["h"], ["y"]], ["m"])


def test_a_loop_with_a_conditional_goes_inside_whole():
    module, _ = wrapped(TESTDATA / "dataflow.pbtxt")
    assert [n.op for n in module.graph] == ["Placeholder", "PartitionedCall", "Identity"]


def test_an_output_that_may_be_dead_stays_outside():
    branch = [op("h", "Tanh", "x"), op("s", "Switch", "h", "p"), op("y", "Relu", "s:1")]
    module, report = wrapped(graph_def(placeholder("x"), placeholder("p", BOOL), *branch))
    assert (contents(module.graph), outside(report)) == ([["h"]], ["s", "y"])


def test_graphs_that_differ_only_in_weights_get_different_function_names():
    def names(weight):
        return set(wrapped(graph_def(const("w", weight), op("y", "Relu", "w")))[0].functions)

    assert names(1.0) == names(1.0) != names(2.0)


@pytest.mark.parametrize("name", ["classifier.pb", "functional.pb"])
def test_unwrapping_a_saved_file_gives_back_its_nodes_and_functions(name):
    original = GraphDef.FromString((TESTDATA / name).read_bytes())
    saved = gx.to_graph_def(transformed(original, "consolidate-attrs wrap-islands"))
    assert by_name(saved) != by_name(original)
    assert by_name(gx.to_graph_def(transformed(saved, "unwrap-islands"))) == by_name(original)


def test_unwrapping_leaves_other_calls_alone():
    source = graph_def(placeholder("x"), call("y", "f", "x"), functions=[unary("f")])
    assert gx.to_graph_def(transformed(source, "unwrap-islands")) == source


def test_unwrapping_follows_edits_made_since():
    module, _ = wrapped(CHAIN)
    graph = module.graph
    graph["y"].name = "out"
    graph["island"].add_control_input(graph.add("NoOp", name="h"))
    gx.transform(module, "unwrap-islands")
    assert show(graph) == ["x = Placeholder()", "h = NoOp()", "h_1 = Tanh(x, ^h)", "out = Relu(h_1)"]


@given(graph_defs())
def test_no_output_gains_or_loses_a_feed_or_an_effect(source):
    before, after = gx.load(source).graph, gx.load(gx.to_graph_def(wrapped(source)[0])).graph
    assert gx.verify(after.module) == []
    for output in (n.name for n in before if not n.is_used):
        assert sources(after, output) == sources(before, output)


@given(graph_defs())
def test_unwrapping_is_the_inverse(source):
    saved = gx.to_graph_def(wrapped(source)[0])
    assert by_name(gx.to_graph_def(transformed(saved, "unwrap-islands"))) == by_name(source)


def test_no_node_is_the_control_result_of_a_function_twice():
    writes = [node(name, "AssignVariableOp", "v", "a", dtype=F32) for name in "pqr"]
    source = graph_def(functions=[function("f", [arg("v", RESOURCE), arg("a")], writes, [], control=list("pqr"))])
    saved = gx.to_graph_def(wrapped(source)[0])
    assert [sorted(f.control_ret.values()) for f in saved.library.function] == [["island", "q", "r"], list("pqr")]
    assert by_name(gx.to_graph_def(transformed(saved, "unwrap-islands"))) == by_name(source)
