"""What the rewriter does for a rule. The conformance suite runs rules in TensorFlow."""

import pickle

import pytest

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    applied,
    arg,
    const,
    function,
    graph_def,
    node,
    op,
    placeholder,
    shape,
    shapes,
    show,
)

X = placeholder("x", sizes=[None, 3])
TWICE = [op("a", "Neg", "x"), op("b", "Neg", "a"), op("y", "Abs", "b")]


@gx.rule("Erfc")
def erfc(node, rw):
    return rw.op("Sub", 1, rw.op("Erf", node.inputs[0]))


@gx.rule("Neg", counts="pairs removed")
def double_negation(node, rw):
    return rw.producer(node.inputs[0], "Neg").inputs[0]


def rewritten(step, *nodes, functions=(), **names):
    module, report = applied(graph_def(X, *nodes, functions=functions), step, **names)
    return module.graph, report


def test_the_result_takes_the_name_the_placement_and_the_hint():
    placed = {"device": "/cpu:1", "_class": ["loc:@x"], "_XlaScope": "s", "_output_shapes": shapes([None, 3])}
    graph, report = rewritten(erfc, op("y", "Erfc", "x", **placed))
    assert show(graph)[1:] == ["y/Erf = Erf(x)", "y/Const = Const()", "y = Sub(y/Const, y/Erf)"]
    assert {(n.device, *n.attrs["_class"], n.attrs["_XlaScope"]) for n in list(graph)[1:]} == {
        ("/cpu:1", "loc:@x", "s")
    }
    assert (graph["y"].attrs["_output_shapes"], report.changes) == ([(None, 3)], {"uses of erfc": 1})


def test_a_number_takes_the_dtype_that_the_op_wants():
    @gx.rule("Relu")
    def flatten(node, rw):
        return rw.op("Reshape", rw.op("Maximum", 0, node.inputs[0]), [-1, 3])

    graph, _ = rewritten(flatten, placeholder("h", gx.DType.float16), op("y", "Relu", "h", T=gx.DType.float16))
    assert [n.outputs[0].dtype for n in graph.find("Const")] == [gx.DType.float16, I32]


@pytest.mark.parametrize(("kept", "left"), [("y", ["y = Abs(x)"]), ("b", ["y = Abs(b)", "b = Identity(x)"])])
def test_an_old_value_is_forwarded_unless_the_name_is_needed(kept, left):
    assert show(rewritten(double_negation, *TWICE, keep=kept)[0])[1:] == left


@pytest.mark.parametrize(
    ("others", "names"),
    [([], {"inputs": "a"}), ([], {"keep": "a"}), ([op("z", "Abs", "a")], {}), ([node("z", "NoOp", "^a")], {})],
    ids=["fed", "preserved", "read", "awaited"],
)
def test_a_producer_that_others_see_is_not_matched(others, names):
    assert not rewritten(double_negation, *TWICE, *others, **names)[1].changed


def test_a_shared_producer_is_matched_on_request_and_stays():
    @gx.rule("Neg")
    def shared(node, rw):
        return rw.producer(node.inputs[0], "Neg", shared=True).inputs[0]

    assert show(rewritten(shared, *TWICE, op("z", "Abs", "a"))[0])[1:] == ["a = Neg(x)", "y = Abs(x)", "z = Abs(a)"]
    assert not rewritten(shared, *TWICE, inputs="a")[1].changed


def test_a_consumer_becomes_the_node_that_is_replaced():
    @gx.rule("Neg")
    def absorb(node, rw):
        return rw.op("Abs", node.inputs[0], like=rw.consumer("Abs"))

    assert show(rewritten(absorb, op("a", "Neg", "x"), op("y", "Abs", "a"))[0])[1:] == ["y = Abs(x)"]


def test_an_input_that_is_dropped_still_brings_its_effect_and_its_branch():
    @gx.rule("ZerosLike")
    def zero(node, rw):
        return rw.op("Const", value=0.0)

    graph, _ = rewritten(zero, op("c", "CheckNumerics", "x", message=""), op("y", "ZerosLike", "c"))
    assert "y = Const(^c)" in show(graph)
    graph, _ = rewritten(zero, placeholder("p", BOOL), op("s", "Switch", "x", "p"), op("y", "ZerosLike", "s:1"))
    assert {"y = Const(^s/anchor_1)", "s/anchor_1 = Identity(s:1)"} <= set(show(graph))


def test_a_rule_that_declines_late_leaves_no_trace():
    @gx.rule("Erfc")
    def hesitant(node, rw):
        rw.op("Sub", 1, rw.op("Erf", node.inputs[0]))
        rw.decline("it thought better of it")

    graph, report = rewritten(hesitant, op("y", "Erfc", "x"))
    assert gx.to_graph_def(graph.module) == graph_def(X, op("y", "Erfc", "x"))
    assert (report.changes, report.skipped) == ({}, {"it thought better of it": ["y"]})


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda node, rw: node.inputs[0].node.inputs[0], "'x:0' is no input of a matched node"),
        (lambda node, rw: rw.op("Shape", node.inputs[0]), "its result is int32, but 'y:0' is float32"),
        (lambda node, rw: rw.op("Tanh", node.inputs[0]) and 1 / 0, "ZeroDivisionError"),
        (lambda node, rw: 0.5, "not a value"),
        (lambda node, rw: rw.op("LeakyRelu", node.inputs[0], alpah=0.0), "did you mean 'alpha'"),
        (lambda node, rw: rw.add("Assert", True, node.inputs[0]) and node.inputs[0], "nothing waits for its Assert"),
    ],
)
def test_a_faulty_rule_is_named_and_undone(result, message):
    source = graph_def(X, op("h", "Neg", "x"), op("y", "Erfc", "h"))
    module = gx.load(source)
    with pytest.raises(gx.PassError, match=f"failed at 'y': .*{message}"):
        gx.transform(module, gx.rule("Erfc")(result))
    assert gx.to_graph_def(module) == source


def test_a_new_form_of_a_node_has_the_attributes_of_its_own_inputs():
    @gx.rule("ConcatV2")
    def flatten(node, rw):
        inner = rw.producer(node.inputs[0], "ConcatV2")
        return rw.op("ConcatV2", inner.inputs[:-1], node.inputs[1:], like=node)

    joined = [const("axis", 0, dtype=I32), op("h", "ConcatV2", "x", "x", "axis", N=2)]
    assert rewritten(flatten, *joined, op("y", "ConcatV2", "h", "x", "axis", N=2))[0]["y"].attrs["N"] == 3


def test_a_node_without_outputs_can_go_and_an_effect_can_be_added():
    nodes = [placeholder("p", BOOL), node("check", "Assert", "p", "x", T=[F32]), op("y", "Neg", "x", "^check")]
    assert "check = NoOp()" in show(rewritten(gx.rule("Assert")(lambda node, rw: []), *nodes)[0])

    @gx.rule("Erfc")
    def checked(node, rw):
        return rw.op("Erf", node.inputs[0], after=[rw.add("Assert", True, node.inputs[0])])

    assert "y = Erf(x, ^y/Assert)" in show(rewritten(checked, op("y", "Erfc", "x"))[0])


def test_a_ref_variable_is_read_no_earlier_than_it_was():
    @gx.rule("Sub")
    def negate(node, rw):
        return rw.op("AddV2", rw.op("Neg", node.inputs[1]), node.inputs[0])

    writes = [node("v", "VariableV2", dtype=F32, shape=shape([])), op("set", "Assign", "v", "x")]
    graph, _ = rewritten(negate, *writes, op("later", "Abs", "x", "^set"), op("y", "Sub", "later", "v"))
    assert "y/Neg = Neg(v, ^later)" in show(graph)


def test_an_output_may_be_left_out_only_if_nothing_needs_it():
    @gx.rule("Unpack")
    def first(node, rw):
        return rw.op("GatherV2", node.inputs[0], 0, 0)

    nodes = [op("u", "Unpack", "x", num=2), op("y", "Abs", "u")]
    assert rewritten(first, *nodes)[0]["u"].op == "GatherV2"
    for others, names in ([op("z", "Abs", "u:1")], {}), ([], {"keep": "u"}):
        assert list(rewritten(first, *nodes, *others, **names)[1].skipped.values()) == [["u"]]


def test_a_fed_node_with_several_outputs_is_still_read_by_name():
    @gx.rule("Unpack")
    def gathers(node, rw):
        return [rw.op("GatherV2", node.inputs[0], index, 0) for index in range(len(node.outputs))]

    graph, _ = rewritten(gathers, op("u", "Unpack", "x", num=2), op("y", "Abs", "u:1"), inputs="u:1")
    assert graph["u"].op == "IdentityN"
    assert {"u/barrier = Identity(u:1)", "y = Abs(u/barrier)"} <= set(show(graph))


def test_a_marked_node_is_reported_and_left():
    _, report = rewritten(erfc, op("y", "Erfc", "x", _tpu_replicate="cluster"))
    assert (report.changes, report.skipped) == ({}, {"it is marked for a compiler": ["y"]})


def test_a_custom_op_is_lowered_in_a_function_too():
    @gx.rule("Twice")
    def twice(node, rw):
        return rw.op("Mul", node.inputs[0], 2)

    f = function("f", [arg("a")], [node("n", "Twice", "a")], [(arg("r"), "n:doubled:0")])
    graph, _ = rewritten(twice, node("y", "Twice", "x"), functions=[f])
    assert graph["y"].op == "Mul" and gx.to_graph_def(graph.module).library.function[0].ret["r"] == "n:z:0"


def test_shapes_and_constants_are_known_of_what_earlier_rules_made():
    seen = []

    @gx.rule("Sub")
    def look(node, rw):
        seen.append((rw.constant(node.inputs[0]).tolist(), rw.shape(node.inputs[1])[1]))

    class Both(gx.RulePass):
        rules = (erfc, look)

    rewritten(Both(), op("h", "Sub", "k", "x"), const("k", 2.0), op("y", "Erfc", "h"))
    assert set(seen) == {(2.0, 3), (1.0, 3)}


def test_a_method_sees_the_options_and_rules_that_never_settle_are_stopped():
    class Scale(gx.RulePass):
        op: str

        @gx.rule("Relu")
        def scale(self, node, rw):
            return rw.op(self.op, node.inputs[0])

    assert rewritten(Scale(op="Elu"), op("y", "Relu", "x"))[0]["y"].op == "Elu"
    with pytest.raises(gx.PassError, match="scale still applies to 'y'"):
        rewritten(Scale(op="Relu"), op("y", "Relu", "x"))


def test_a_rule_can_go_to_the_workers_of_a_batch():
    from graphxform.passes.quantized.lowerings import lower

    assert pickle.loads(pickle.dumps(lower)) is lower


@pytest.mark.parametrize(("ops", "error"), [((), TypeError), ((erfc,), TypeError), (("Merge",), ValueError)])
def test_what_a_rule_cannot_be_for(ops, error):
    with pytest.raises(error):
        gx.rule(*ops)


def test_analyses_last_until_an_edit():
    class Look(gx.Pass):
        def run(self, module, context):
            first = context.analyses
            assert context.analyses is first
            module.graph.add("Placeholder", attrs={"dtype": F32})
            assert context.analyses is not first
            context.changed("looks")

    assert rewritten(Look())[1].changed
