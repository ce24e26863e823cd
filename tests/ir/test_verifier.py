import pytest

import graphxform as gx
from tests.support import F32, I32, TESTDATA, arg, call, const, function, load, node, op, placeholder, rules, unary


@pytest.mark.parametrize(
    ("rule", "faulty"),
    [
        ("dangling-input", op("y", "Relu", "nowhere")),
        ("dangling-input", op("y", "Relu", "x:1")),
        ("dangling-input", op("y", "Relu", "x", "^nowhere")),
        ("name", op("_y", "Relu", "x")),
        ("colocation", op("y", "Relu", "x", _class=["loc:@nowhere"])),
        ("missing-attr", node("y", "Relu", "x")),
        ("attr-kind", op("y", "LeakyRelu", "x", alpha=1)),
        ("attr-value", op("y", "BiasAdd", "x", "x", data_format="CHWN")),
        ("attr-value", op("y", "Pack", N=0)),
        ("input-count", op("y", "Mul", "x")),
        ("input-type", op("y", "Relu", "x", T=I32)),
        ("input-type", op("y", "Assign", "x", "x")),
        ("const-type", node("y", "Const", dtype=I32, value=const("c", 1.0).attr["value"])),
        ("missing-function", call("y", "nowhere", "x")),
        ("call", call("y", "f", "x", Tout=[I32])),
        ("cycle", op("y", "Relu", "y")),
    ],
)
def test_each_rule(rule, faulty):
    assert rules(load(placeholder("x"), faulty, functions=[unary("f")])) == [rule]


def test_results_must_exist_and_have_their_dtype():
    wrong = function("f", [arg("a")], [], [(arg("r", I32), "a")])
    assert rules(load(functions=[wrong])) == ["signature-type"]
    del wrong.ret["r"]
    assert rules(load(functions=[wrong])) == ["result"]


@pytest.mark.parametrize("name", ["classifier.pb", "functional.pb", "dataflow.pbtxt"])
def test_tensorflows_own_graphs_have_no_faults(name):
    assert gx.verify(gx.load(TESTDATA / name)) == []


def test_a_value_may_not_disagree_with_its_attributes():
    module = load(placeholder("x"))
    module.graph.value("x").type = gx.TensorType(I32)
    assert [str(fault) for fault in gx.verify(module)] == [
        "node 'x' (Placeholder): its attributes make 'x:0' float32, not int32"
    ]


def test_faults_of_the_input_may_be_saved_even_after_a_rename():
    module = load(op("y", "Relu", "nowhere"))
    module.graph["y"].name = "z"
    assert list(gx.to_graph_def(module).node[0].input) == ["nowhere"]


def test_a_new_fault_is_not_saved_until_it_is_mended_or_allowed():
    module = load(placeholder("x"), op("y", "Relu", "x"))
    module.graph["x"].attrs["dtype"] = I32
    for _ in range(2):
        with pytest.raises(gx.SaveError, match=r"node 'y' \(Relu\): input 0 must be float32"):
            gx.to_graph_def(module)
    assert gx.to_graph_def(module, allow_invalid=True).node[0].attr["dtype"].type == I32
    module.graph["x"].attrs["dtype"] = F32
    assert gx.to_graph_def(module).node[0].attr["dtype"].type == F32


def test_a_new_cycle_is_not_saved():
    module = load(placeholder("x"), op("y", "Relu", "x"))
    module.graph["x"].add_control_input(module.graph["y"])
    with pytest.raises(gx.SaveError, match="cycle"):
        gx.to_graph_def(module)
