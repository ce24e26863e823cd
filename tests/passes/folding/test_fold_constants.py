import pytest

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    TensorProto,
    applied,
    arg,
    const,
    dims,
    func,
    funcs,
    function,
    graph_def,
    node,
    op,
    placeholder,
    shape,
    shapes,
    show,
    unary,
)  # fmt: skip

X = placeholder("x", sizes=[None, 3])
A, B = const("a", 2.0), const("b", 3.0)


def folded(*nodes, options="", functions=(), **interface):
    module, report = applied(graph_def(*nodes, functions=functions), f"fold-constants({options})", **interface)
    return module.graph, report


def lines(*nodes, **options):
    return sorted(show(folded(*nodes, **options)[0]))


def test_a_chain_becomes_one_constant_under_its_name():
    graph, _ = folded(X, A, B, op("c", "Mul", "a", "b"), op("d", "Neg", "c"), op("y", "Mul", "x", "d"))
    assert sorted(show(graph)) == ["d = Const()", "x = Placeholder()", "y = Mul(x, d)"]
    assert graph["d"].attrs["value"] == -6


def test_an_inner_result_gets_a_constant_wherever_it_is_still_read():
    chain = [op("c", "Mul", "a", "b"), op("d", "AddV2", "c", "c"), op("e", "Neg", "d"), op("f", "Abs", "e")]
    graph, _ = folded(X, A, B, *chain, op("y", "Mul", "x", "d"), op("z", "Mul", "x", "f"), options="exclude_op=Abs")
    assert {node.name: node.attrs["value"] for node in graph.find(op="Const")} == {"d": 12, "e": -12}
    assert sorted(node.name for node in graph) == ["d", "e", "f", "x", "y", "z"]


def test_control_dependencies_are_kept():
    gates = [node("g", "NoOp"), node("h", "NoOp"), const("a", 1.0, inputs=["^g"])]
    assert "y = Const(^h, ^g)" in lines(*gates, op("y", "Neg", "a", "^h"))


def test_a_preserved_node_with_several_outputs_keeps_them():
    graph, _ = folded(const("c", 1.0, 2.0), op("y", "Unpack", "c", num=2))
    assert [value.node.attrs["value"] for value in graph["y"].inputs] == [1, 2]


@pytest.mark.parametrize(
    "nodes",
    [
        [A, node("c", "PlaceholderWithDefault", "a", dtype=F32, shape=shape([])), op("y", "Neg", "c")],
        [A, op("y", "CheckNumerics", "a", message="")],
        [node("c", "Const", dtype=gx.DType.string, value=TensorProto(dtype=7)), node("y", "ReadFile", "c")],
        [A, node("y", "Mystery", "a")],
        [const("c", 0, dtype=I32), op("y", "FloorDiv", "c", "c", T=I32)],
        [X, op("y", "Shape", "x")],
    ],
    ids=["default", "effect", "file", "unknown", "error", "dynamic"],
)
def test_what_is_never_folded(nodes):
    assert not folded(*nodes)[1].changed


def test_a_fed_constant_is_not_one():
    assert not folded(A, op("y", "Neg", "a"), inputs="a")[1].changed


def test_proved_dimensions_fold_and_hinted_ones_only_on_request():
    query = [
        op("s", "Shape", "x"),
        const("one", 1, dtype=I32),
        node("y", "Gather", "s", "one", Tparams=I32, Tindices=I32),
    ]
    assert lines(X, *query) == ["x = Placeholder()", "y = Const()"]
    hinted = placeholder("x", _output_shapes=shapes([5, 3]))
    assert folded(hinted, *query)[0]["y"].op == "Gather"
    assert folded(hinted, *query, options="trust_hints=true")[0]["y"].attrs["value"] == 3


def test_a_folded_query_still_waits_for_effects_and_dies_with_its_branch():
    assert "y = Const(^checked)" in lines(
        X, op("checked", "CheckNumerics", "x", message=""), op("y", "Rank", "checked")
    )
    branch = lines(X, placeholder("p", BOOL), op("s", "Switch", "x", "p"), op("y", "Rank", "s:1"))
    assert {"y = Const(^s/anchor_1)", "s/anchor_1 = Identity(s:1)"} <= set(branch)


def test_a_constant_in_a_loop_stays_in_its_frame():
    loop = [op("in", "Enter", "x", frame_name="f"), op("m", "Merge", "in", "next", N=2)]
    invariant = [A, op("a_in", "Enter", "a", frame_name="f", is_constant=True), op("c", "Neg", "a_in")]
    rest = [op("p", "Mul", "m", "c"), op("next", "NextIteration", "p")]
    assert "c = Const(^a_in)" in lines(X, *loop, *invariant, *rest)


def conditional(predicate):
    branches = [op("t", "Tanh", "s:1"), op("f", "Relu", "s:0"), op("m", "Merge", "f", "t", N=2)]
    return [X, const("p", predicate, dtype=BOOL), op("s", "Switch", "x", "p"), *branches, op("y", "Abs", "m")]


@pytest.mark.parametrize(("predicate", "branch"), [(True, "t = Tanh(s)"), (False, "f = Relu(s)")])
def test_the_branch_not_taken_goes(predicate, branch):
    expected = [branch, f"m = Identity({branch[0]})", "s = Identity(x)", "x = Placeholder()", "y = Abs(m)"]
    assert lines(*conditional(predicate)) == sorted(expected)


def test_a_merge_keeps_its_index():
    assert folded(*conditional(True), op("z", "Neg", "m:1", T=I32))[0]["z"].attrs["value"] == -1


def test_a_dead_name_that_must_be_preserved_keeps_its_conditional():
    graph, report = folded(*conditional(True), keep="f")
    assert (graph["s"].op, list(report.skipped.values())) == ("Switch", [["s"]])


@pytest.mark.parametrize(
    ("selector", "kind", "attrs", "callee"),
    [
        (const("p", True, dtype=BOOL), "StatelessIf", {"Tcond": BOOL}, "f"),
        (const("p", 0.0), "StatelessIf", {"Tcond": F32}, "g"),
        (const("p", 0.0, 0.0), "If", {"Tcond": F32}, "f"),
        (const("p", 0, dtype=I32), "Case", {}, "f"),
        (const("p", -3, dtype=I32), "StatelessCase", {}, "g"),
    ],
)
def test_if_and_case_give_way_to_their_branch(selector, kind, attrs, callee):
    bodies = {"branches": funcs("f", "g")} if "Case" in kind else {"then_branch": func("f"), "else_branch": func("g")}
    choice = node("y", kind, "p", "x", Tin=[F32], Tout=[F32], **attrs, **bodies)
    graph, _ = folded(X, selector, choice, functions=[unary("f", "Tanh"), unary("g", "Neg")])
    assert show(graph)[1:] == [f"y/n = {'Tanh' if callee == 'f' else 'Neg'}(x)", "y = Identity(y/n)"]


def test_function_bodies_are_folded():
    f = function("f", [], [A, op("n", "Neg", "a:output:0")], [(arg("r"), "n:y:0")])
    assert show(folded(functions=[f])[0].module.functions["f"].graph) == ["n = Const()", "return n"]


def test_a_large_result_is_declined_unless_its_inputs_are_as_large():
    growing = [const("size", 1000, 1000, dtype=I32), A, op("y", "Fill", "size", "a")]
    graph, report = folded(*growing)
    assert (graph["y"].op, list(report.skipped.values())) == ("Fill", [["y"]])
    assert folded(*growing, options="max_bytes=4000000")[0]["y"].attrs["value"].shape == (1000, 1000)
    weights = const("w", *map(float, range(5000)))
    assert folded(weights, op("y", "Neg", "w"), options="max_bytes=100")[0]["y"].op == "Const"


def test_a_few_bytes_that_stand_for_a_huge_tensor_cost_nothing():
    huge = node(
        "c", "Const", dtype=F32, value=TensorProto(dtype=F32, tensor_shape=dims([1 << 20] * 2), float_val=[1, 2])
    )
    assert not folded(huge, const("axes", 0, 1, dtype=I32), op("y", "Sum", "c", "axes"), op("z", "Neg", "c"))[1].changed


def test_repeated_doubling_stops_at_the_limit():
    nodes = [const("n0", 1.0, 2.0), const("axis", 0, dtype=I32)]
    for i in range(60):
        nodes += [op(f"m{i}", "Neg", f"n{i}"), op(f"n{i + 1}", "ConcatV2", f"n{i}", f"m{i}", "axis", N=2)]
    assert gx.to_graph_def(folded(*nodes)[0].module).ByteSize() < 250_000


def test_a_merge_without_inputs_is_not_taken_for_dead():
    branch = [const("p", True, dtype=BOOL), op("s", "Switch", "x", "p"), op("y", "Neg", "s:1")]
    module = gx.load(graph_def(placeholder("x"), *branch, op("m", "Merge", N=2)))
    gx.transform(module, "fold-constants")
    assert not module.graph.find("Switch") and "m" in module.graph
