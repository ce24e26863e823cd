import pytest

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    TESTDATA,
    const,
    graph_def,
    node,
    op,
    placeholder,
    rules,
    shape,
    shapes,
    show,
    transformed,
)  # fmt: skip

X, V = placeholder("x", sizes=[None, 3]), const("v", 1.0)


def repaired(*nodes, pipeline="repair", producer=2474):
    module = gx.load(graph_def(*nodes, producer=producer))
    report = gx.transform(module, pipeline)
    return gx.load(gx.to_graph_def(module)).graph, str(report)


def test_ref_ops_on_a_constant_become_value_ops():
    graph, _ = repaired(X, V, op("set", "Assign", "v", "x"), op("y", "AssignSub", "set", "x"))
    assert (show(graph)[1:], rules(graph.module)) == (["set = Identity(x)", "y = Sub(set, x)"], [])


def test_forwarding_ops_follow_and_a_write_stays_in_its_branch():
    graph, _ = repaired(X, V, placeholder("p", BOOL), op("s", "RefSwitch", "v", "p"), op("y", "Assign", "s:1", "x"))
    assert {"s = Switch(v, p)", "s/anchor_1 = Identity(s:1)", "y = Identity(x, ^s/anchor_1)"} <= set(show(graph))


def test_a_read_that_waits_for_a_write_sees_it():
    writes = [op("first", "AssignAdd", "v", "x"), op("second", "AssignAdd", "v", "x", "^first")]
    graph, _ = repaired(X, V, *writes, op("before", "Identity", "v"), op("after", "Identity", "v", "^second"))
    assert {"second = Add(first, x, ^first)", "before = Identity(v)", "after = Identity(second, ^second)"} <= set(
        show(graph)
    )


def test_real_variables_are_left_alone_whatever_they_are_called():
    variable = node("frozen_const", "VariableV2", dtype=F32, shape=shape([]))
    assert repaired(X, variable, op("y", "Assign", "frozen_const", "x"))[0]["y"].op == "Assign"


def test_a_variable_that_reaches_an_op_without_a_formula_is_reported():
    graph, report = repaired(X, V, op("set", "Assign", "v", "x"), op("y", "ApplyAdagrad", "set", "set", "x", "x"))
    assert graph["set"].op == "Assign"
    assert "skipped 'y': it has no form on values" in report


@pytest.mark.parametrize("hint", [shapes([None, 4]), shapes([1, 3]), shapes([3]), shapes(), [1]], ids=range(5))
def test_a_wrong_hint_goes_with_the_unproved_ones_after_it(hint):
    wrong = op("h", "Relu", "x", _output_shapes=hint)
    proved = op("y", "Relu", "h", _output_shapes=shapes([None, 3]))
    unproved = op("z", "Reshape", "h", "size", _output_shapes=shapes([3, 1]))
    apart = placeholder("other", _output_shapes=shapes([7]))
    graph, _ = repaired(X, placeholder("size", I32), wrong, proved, unproved, apart)
    assert [n.name for n in graph if "_output_shapes" in n.attrs] == ["y", "other"]


def test_hints_that_only_contradict_each_other_go():
    graph, _ = repaired(placeholder("x", _output_shapes=shapes([2])), op("y", "Relu", "x", _output_shapes=shapes([5])))
    assert not any("_output_shapes" in n.attrs for n in graph)


def test_dangling_colocations_and_devices_go():
    graph, _ = repaired(X, op("y", "Relu", "x", _class=["loc:@x", "loc:@gone"], device="/job:ps/gpu:3"))
    assert (graph["y"].attrs["_class"], graph["y"].device) == (["loc:@x"], "")


@pytest.mark.parametrize("name", ["classifier.pb", "functional.pb", "dataflow.pbtxt"])
def test_a_sound_graph_comes_back_as_it_was(name):
    assert gx.to_graph_def(transformed(TESTDATA / name, "repair")) == gx.to_graph_def(gx.load(TESTDATA / name))


@pytest.mark.parametrize(("producer", "verdict"), [(7, "TensorFlow refuses it"), (6, "after this graph's 6")])
def test_retired_ops_are_reported(producer, verdict):
    report = repaired(X, op("y", "TopK", "x", k=1), producer=producer)[1]
    assert "TopK was retired in version 7" in report
    assert verdict in report


def test_defaults_are_stripped_and_added():
    product = op("y", "MatMul", "x", "x", transpose_a=True, transpose_b=False, from_the_future=1)
    graph, report = repaired(X, product, pipeline="strip-default-attrs")
    assert sorted(graph["y"].attrs) == ["T", "from_the_future", "transpose_a"]
    assert "MatMul.transpose_a is not at its default" in report
    assert "MatMul.from_the_future is not an attribute" in report
    gx.transform(graph.module, "add-default-attrs")
    assert {"transpose_b", "grad_a", "grad_b"} < set(graph["y"].attrs)
    assert graph["y"].attrs["transpose_a"]


BATCHES = [placeholder("a", sizes=[None, 2, 2]), placeholder("b", sizes=[None, 2, 2]), placeholder("p", BOOL, [])]
NORM = [X, op("y", "FusedBatchNormV3", *["x"] * 5, U=F32, _output_shapes=shapes(*[None] * 6))]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([X, op("y", "AddV2", "x", "x")], "Add"),
        ([placeholder("x", gx.DType.uint32), op("y", "AddV2", "x", "x", T=gx.DType.uint32)], "AddV2"),
        ([*NORM, op("z", "Relu", "y")], "FusedBatchNorm"),
        ([*NORM, op("z", "Relu", "y:5")], "FusedBatchNormV3"),
        (NORM, "FusedBatchNormV3"),
        ([*BATCHES, op("y", "BatchMatMulV2", "a", "a")], "BatchMatMul"),
        ([*BATCHES, op("y", "BatchMatMulV2", "a", "b")], "BatchMatMulV2"),
        ([*BATCHES, node("y", "BatchMatMulV3", "a", "a", Ta=F32, Tb=F32, Tout=F32)], "BatchMatMul"),
        ([*BATCHES, op("y", "SelectV2", "p", "a", "a")], "Select"),
        ([*BATCHES, op("y", "SelectV2", "p", "a", "b")], "SelectV2"),
    ],
)
def test_ops_go_back_only_where_that_is_exact(nodes, expected):
    graph, _ = repaired(*nodes, pipeline="downgrade-ops")
    assert (graph["y"].op, rules(graph.module)) == (expected, [])


def test_only_the_ops_asked_for_go_back():
    assert repaired(X, op("y", "AddV2", "x", "x"), pipeline="downgrade-ops(ops=SelectV2)")[0]["y"].op == "AddV2"
    with pytest.raises(gx.PipelineError, match="did you mean 'AddV2'"):
        repaired(X, pipeline="downgrade-ops(ops=AddV3)")
