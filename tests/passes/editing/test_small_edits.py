"""The passes that make one edit on request: names, attributes, ops, devices and order."""

import pytest

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    TESTDATA,
    call,
    const,
    graph_def,
    node,
    op,
    placeholder,
    rules,
    shapes,
    show,
    transformed,
    unary,
)

CHAIN = graph_def(placeholder("x"), op("h", "Tanh", "x"), op("y", "Relu", "h", _class=["loc:@h"]))
CALLING = graph_def(placeholder("x"), op("h", "Tanh", "x"), call("y", "f", "h"), functions=[unary("f", "Tanh")])


def reloaded(source, pipeline, **names):
    return gx.load(gx.to_graph_def(transformed(source, pipeline, **names)))


def test_obfuscation_spares_names_given_with_a_port_and_colocations_follow():
    source = graph_def(*CHAIN.node, op("z", "Relu", "y"))
    module = reloaded(source, "obfuscate-names", inputs="x:0", outputs="y:0")
    assert show(module.graph) == ["x = Placeholder()", "0 = Tanh(x)", "y = Relu(0)", "1 = Relu(y)"]
    assert module.graph["y"].attrs["_class"] == ["loc:@0"]


def test_obfuscation_steps_round_names_that_are_taken_or_dangling():
    source = graph_def(placeholder("0"), op("3", "AddV2", "0", "1:1"), op("2", "Tanh", "3"), op("y", "Relu", "2"))
    expected = ["0 = Placeholder()", "2 = AddV2(0, 1:1)", "3 = Tanh(2)", "y = Relu(3)"]
    assert [line.replace("1:1:0", "1:1") for line in show(reloaded(source, "obfuscate-names").graph)] == expected


def test_obfuscation_reaches_function_bodies():
    assert show(reloaded(CALLING, "obfuscate-names").functions["f"].graph) == ["0 = Tanh(a)", "return 0"]


@pytest.mark.parametrize("before", ["none", "consolidate-attrs"])
def test_an_attribute_is_removed_from_one_op_or_all(before):
    hint = {"_output_shapes": shapes([2])}
    source = graph_def(placeholder("x", sizes=[2], **hint), op("y", "Relu", "x", **hint))
    for which, left in (("op_name=Relu", ["x"]), ("", [])):
        result = gx.to_graph_def(
            transformed(source, f"{before} remove-attribute(attribute_name=_output_shapes {which})")
        )
        assert [n.name for n in result.node if "_output_shapes" in n.attr] == left


def test_a_graph_that_lacks_a_needed_attribute_is_not_saved():
    with pytest.raises(gx.SaveError, match="lacks the attribute 'T'"):
        reloaded(CHAIN, "remove-attribute(attribute_name=T)")


def test_renaming_an_attribute_lets_an_existing_one_win():
    source = graph_def(node("a", "Mine", old=1), node("b", "Mine", old=1, new=2), node("c", "Other", old=1))
    module = reloaded(source, "rename-attribute(old_attribute_name=old, new_attribute_name=new, op_name=Mine)")
    assert [dict(n.attrs) for n in module.graph] == [{"new": 1}, {"new": 2}, {"old": 1}]


def test_a_later_rename_may_mend_what_an_earlier_one_broke():
    source = graph_def(placeholder("x"), node("y", "Mine", "x", dtype=F32))
    pipeline = "rename-op(old_op_name=Mine, new_op_name=Relu) "
    pipeline += "rename-attribute(old_attribute_name=dtype, new_attribute_name=T, op_name=Relu)"
    module = reloaded(source, pipeline)
    assert (module.graph["y"].op, rules(module)) == ("Relu", [])


@pytest.mark.parametrize(("new", "label"), [("MyTanh", "y"), ("Relu", "activations")])
def test_an_op_is_renamed_in_function_bodies_too(new, label):
    result = gx.to_graph_def(transformed(CALLING, f"rename-op(old_op_name=Tanh, new_op_name={new})"))
    [function] = result.library.function
    assert (result.node[1].op, function.node_def[0].op, function.ret["r"]) == (new, new, f"n:{label}:0")


def test_a_renamed_output_is_preserved_under_its_new_name():
    module = gx.load(CHAIN)
    module.outputs = ["h:0"]
    renames = "rename-node(old_node_name=h, new_node_name=g) rename-node(old_node_name=g:0, new_node_name=out)"
    gx.transform(module, f"{renames} obfuscate-names")
    assert show(module.graph) == ["x = Placeholder()", "out = Tanh(x)", "0 = Relu(out)"]
    assert (module.outputs, module.graph["0"].attrs["_class"]) == (["out:0"], ["loc:@out"])


@pytest.mark.parametrize(("old", "new", "message"), [("h", "y", "already has"), ("hh", "z", "did you mean 'h'")])
def test_a_rename_that_cannot_be_done_is_refused(old, new, message):
    with pytest.raises(gx.PassError, match=message):
        transformed(CHAIN, f"rename-node(old_node_name={old}, new_node_name={new})")


def test_a_node_of_a_signature_is_not_renamed():
    module = gx.load(TESTDATA / "saved_model")
    name = next(name for name, place in module.exports.inputs.items() if "signature" in place)
    with pytest.raises(gx.PassError, match=r"signature .* refers to it"):
        gx.transform(module, f"rename-node(old_node_name={name}, new_node_name=z)")


def test_devices_are_set_everywhere_or_where_there_is_none():
    source = graph_def(placeholder("x", device="/gpu:0"), call("y", "f", "x"), functions=[unary("f")])
    for only, first in (("true", "/gpu:0"), ("false", "/cpu:0")):
        module = reloaded(source, f'set-device(device="/cpu:0", if_default={only})')
        assert [n.device for n in module.nodes()] == [first, "/cpu:0", "/cpu:0"]
    with pytest.raises(gx.PipelineError, match="not a device"):
        transformed(source, "set-device(device=fast)")


def test_sorting_handles_loops_and_function_bodies():
    for name in ("dataflow.pbtxt", "functional.pb"):
        source = gx.to_graph_def(gx.load(TESTDATA / name))
        for nodes in (source.node, *(function.node_def for function in source.library.function)):
            nodes.reverse()
        for graph in reloaded(source, "sort-by-execution-order").graphs():
            place = {n: index for index, n in enumerate(graph)}
            late = {p.op for n in graph for p in n.producers if place.get(p, -1) > place[n]}
            assert late <= {"NextIteration"}


def test_sorting_leaves_a_cycle_alone():
    source = graph_def(op("a", "Relu", "b"), op("b", "Relu", "a"))
    assert gx.to_graph_def(transformed(source, "sort-by-execution-order")) == source


BRANCH = [
    placeholder("p", BOOL),
    op("switch", "Switch", "p", "p", T=BOOL),
    op("pivot", "Identity", "switch:1", T=BOOL),
    const("one", 1.0, inputs=["^pivot"]),
]


def test_control_inputs_go_unless_they_anchor_a_branch():
    source = graph_def(*BRANCH, node("check", "NoOp"), op("y", "Relu", "one", "^check", "^gone"))
    lines = show(reloaded(source, "remove-control-dependencies").graph)
    assert lines[3:] == ["one = Const(^pivot)", "check = NoOp()", "y = Relu(one)"]


def test_removed_nodes_hand_on_their_control_edges():
    source = graph_def(
        placeholder("x"),
        node("c", "NoOp"),
        op("a", "Identity", "x", "^c"),
        op("b", "CheckNumerics", "a", message="bad"),
        node("after", "NoOp", "^b"),
        op("y", "Identity", "b", _class=["loc:@b"]),
    )
    module = reloaded(source, "remove-nodes(op=Identity, op=CheckNumerics)")
    assert show(module.graph)[2:] == ["after = NoOp(^c)", "y = Identity(x, ^c)"]
    assert rules(module) == []


def test_the_pivot_of_a_branch_is_not_removed():
    source = graph_def(*BRANCH, op("y", "Relu", "one"))
    assert gx.to_graph_def(transformed(source, "remove-nodes(op=Identity, op=Switch, max_inputs=2)")) == source


def test_every_output_is_rewired_and_the_producers_of_later_inputs_stay():
    source = graph_def(
        placeholder("x"),
        const("k", 2.0),
        const("unread", 3.0),
        node("both", "IdentityN", "x", "k", T=[F32, F32]),
        op("scaled", "Mul", "both", "unread"),
        op("y", "AddV2", "scaled", "both:1"),
    )
    module = reloaded(source, "remove-nodes(op=IdentityN, op=Mul, max_inputs=2)")
    assert show(module.graph) == ["x = Placeholder()", "k = Const()", "unread = Const()", "y = AddV2(x, k)"]


@pytest.mark.parametrize(
    ("middle", "read", "reason"),
    [
        (node("m", "Cast", "x", SrcT=I32, DstT=F32), "m", "changes the dtype"),
        (node("m", "Mine", "x"), "m:1", "later output"),
        (node("m", "Mine", "x", "x"), "m", "max_inputs"),
    ],
)
def test_nodes_that_cannot_be_bypassed_stay(middle, read, reason):
    module = gx.load(graph_def(placeholder("x", I32), middle, op("y", "Relu", read)))
    [part] = gx.transform(module, f"remove-nodes(op={middle.op})").passes
    assert not part.changed and reason in next(iter(part.skipped))


def test_nodes_are_removed_from_function_bodies():
    assert show(reloaded(CALLING, "remove-nodes(op=Tanh)").functions["f"].graph) == ["return a"]
