"""What raising, lowering and trimming make of a graph.

`tests/oracle/passes/control_flow/test_control_flow.py` checks the numbers.
"""

import pytest

import graphxform as gx
from graphxform.dialect.control_flow import FUNCTIONAL, V1_CONTROL_FLOW
from tests.support import (
    BOOL,
    F32,
    I32,
    arg,
    const,
    func,
    funcs,
    function,
    graph_def,
    node,
    op,
    placeholder,
    show,
    unary,
)

X, P, INDEX = placeholder("x", sizes=[3]), placeholder("p", BOOL, []), placeholder("index", I32, [])
CONDITIONAL = [X, P, op("s", "Switch", "x", "p"), op("a", "Neg", "s"), op("b", "Tanh", "s:1")]
CONDITIONAL += [op("y", "Merge", "a", "b", N=2)]
LOOP = [
    placeholder("x", sizes=[]),
    placeholder("limit", sizes=[]),
    op("enter", "Enter", "x", frame_name="f"),
    op("bound", "Enter", "limit", frame_name="f", is_constant=True),
    op("h", "Merge", "enter", "next", N=2),
    op("less", "Less", "h", "bound"),
    node("go", "LoopCond", "less"),
    op("s", "Switch", "h", "go"),
    op("step", "Exp", "s:1"),
    op("next", "NextIteration", "step"),
    op("y", "Exit", "s"),
]


def after(nodes, pipeline, functions=(), outputs="y"):
    module = gx.load(graph_def(*nodes, functions=functions))
    report = str(gx.transform(module, pipeline, outputs=outputs))
    assert not gx.verify(module)
    return module, report


def ops(graph):
    return [n.op for n in graph]


def body(call, role):
    return call.graph.module.functions[call.attrs[role].name].graph


def conditional(**attrs):
    branches = {"then_branch": func("f"), "else_branch": func("g")}
    choice = node("c", "StatelessIf", "p", "x", Tcond=BOOL, Tin=[F32], Tout=[F32], **branches, **attrs)
    return [X, P, choice, op("y", "Sin", "c")]


BRANCHES = [unary("f", "Tanh"), unary("g", "Neg")]


def test_a_conditional_becomes_an_if():
    module, _ = after([*CONDITIONAL, op("z", "Sin", "y")], "raise-control-flow", outputs="z")
    assert sorted(show(module.graph)) == [
        "cond = StatelessIf(p, x)",
        "p = Placeholder()",
        "x = Placeholder()",
        "y = Identity(cond)",
        "z = Sin(y)",
    ]
    assert show(body(module.graph["cond"], "then_branch")) == ["b = Tanh(x)", "return b"]
    assert show(body(module.graph["cond"], "else_branch")) == ["a = Neg(x)", "return a"]


def test_a_frame_becomes_a_while_with_a_counter_and_its_invariants():
    module, _ = after(LOOP, "raise-control-flow")
    loop = module.graph["while"]
    assert (loop.op, module.graph["y"].inputs) == ("StatelessWhile", (loop.outputs[2],))
    assert [value.node.attrs["value"] for value in loop.inputs[:2]] == [0, -1]
    assert [value.node.name for value in loop.inputs[2:]] == ["x", "limit"]
    assert show(body(loop, "cond")) == ["less = Less(x, limit)", "return less"]
    assert "step = Exp(x)" in show(body(loop, "body"))


@pytest.mark.parametrize(
    ("nodes", "outputs", "reason"),
    [
        (CONDITIONAL, "y,a", "preserved name"),
        ([*CONDITIONAL[:4], op("b", "Mystery", "s:1"), CONDITIONAL[5]], "y", "not registered"),
        ([*LOOP[:-1], op("y", "Exit", "s", "^less")], "y", "do not nest"),
    ],
    ids=["preserved", "unknown", "tangled"],
)
def test_what_is_not_raised_is_untouched(nodes, outputs, reason):
    module, report = after(nodes, "raise-control-flow", outputs=outputs)
    assert reason in report
    assert gx.to_graph_def(module) == graph_def(*nodes)


def test_an_if_becomes_switches_and_a_merge():
    module, _ = after(conditional(), "lower-control-flow remove-identities", BRANCHES)
    merge = module.graph["y"].inputs[0].node
    assert merge.op == "Merge" and not module.functions
    assert {value.node.op for value in merge.inputs} == {"Tanh", "Neg"}
    for value in merge.inputs:
        source = value.node.inputs[0]
        source = source.node.inputs[0] if source.node.op == "Identity" else source
        assert (source.node.op, source.port) == ("Switch", value.node.op == "Tanh")


def test_a_while_becomes_a_frame_in_which_invariants_are_constant():
    module, _ = after(LOOP, "raise-control-flow lower-control-flow")
    entering = {enter.inputs[0].node.name: enter.attrs["is_constant"] for enter in module.graph.with_ops({"Enter"})}
    assert (entering["x"], entering["limit"]) == (False, True)
    assert ops(module.graph).count("LoopCond") == 1 and not module.functions


@pytest.mark.parametrize("nodes", [CONDITIONAL, LOOP], ids=["conditional", "loop"])
def test_the_two_forms_alternate(nodes):
    module, _ = after(nodes, "none")
    for step, gone in [("raise-control-flow", V1_CONTROL_FLOW), ("lower-control-flow", FUNCTIONAL)] * 2:
        assert gx.transform(module, step, outputs="y").changed
        assert gone.isdisjoint(n.op for n in module.nodes()) and not gx.verify(module)


def test_what_a_select_on_a_constant_reads_is_kept_from_grappler():
    nodes = [const("no", False, dtype=BOOL), op("n", "SelectV2", "no:output:0", "a", "a")]
    selecting = function("f", [arg("a")], nodes, [(arg("r"), "n:output:0")])
    module, _ = after(conditional(), "lower-control-flow", [selecting, BRANCHES[1]])
    [select] = module.graph.with_ops({"SelectV2"})
    assert [n for n in module.graph if n.attrs.get("_grappler_do_not_remove")] == [select.inputs[1].node]


def test_a_marked_op_is_not_lowered():
    module, report = after(conditional(_XlaMustCompile=True), "lower-control-flow", BRANCHES)
    assert "_XlaMustCompile" in report and "StatelessIf" in ops(module.graph)


def test_a_loop_without_variables_is_not_lowered():
    never = function("never", [], [const("no", False, dtype=BOOL)], [(arg("r", BOOL), "no:output:0")])
    nodes = [node("y", "While", T=[], cond=func("never"), body=func("idle"))]
    assert "no variables" in after(nodes, "lower-control-flow", [never, function("idle", [], [], [])])[1]


def case():
    """Three branches, of which only the last reads the constant `k`. Only result 0, which nothing reads, needs `z`."""
    inputs, results = [arg("z"), arg("a"), arg("k")], [(arg("spare"), "cos:y:0"), (arg("r"), "n:z:0")]
    functions = [
        function(f"f{index}", inputs, [op("cos", "Cos", "z"), op("n", kind, "a", other)], results)
        for index, (kind, other) in enumerate([("Mul", "a"), ("AddV2", "a"), ("Sub", "k")])
    ]
    attrs = {"Tin": [F32] * 3, "Tout": [F32] * 2, "branches": funcs("f0", "f1", "f2")}
    choice = node("c", "StatelessCase", "index", "z", "x", "k", **attrs)
    return [X, INDEX, placeholder("z"), const("k", 2.0), choice, op("y", "Sin", "c:1")], functions


def test_a_case_becomes_nested_conditionals():
    nodes, functions = case()
    module, _ = after(nodes, "lower-control-flow", functions)
    assert [ops(module.graph).count(kind) for kind in ("Equal", "Merge", "Cos")] == [2, 2, 0]
    gx.transform(module, "raise-control-flow", outputs="y")
    assert [ops(graph).count("StatelessIf") for graph in module.graphs()].count(1) == 2


def test_a_case_is_trimmed_in_all_its_branches():
    nodes, functions = case()
    module, _ = after(nodes, "simplify-loops", functions)
    assert {"c = StatelessCase(index, x)", "y = Sin(c)"} < set(show(module.graph))
    bodies = [module.functions[f"f{index}"] for index in range(3)]
    assert [sorted(ops(each.graph)) for each in bodies] == [["Mul"], ["AddV2"], ["Const", "Sub"]]
    assert {(len(each.arguments), len(each.results)) for each in bodies} == {(1, 1)}
