import pytest

import graphxform as gx
from tests.support import arg, call, function, load, op, placeholder, unary


def nested(depth, name):
    """Each function negates its argument, and passes it to the next in a call of this name."""
    functions = [unary("f0", "Tanh")]
    for level in range(1, depth):
        nodes = [op("dense/neg", "Neg", "x"), call(name, f"f{level - 1}", "dense/neg:y:0")]
        functions.append(function(f"f{level}", [arg("x")], nodes, [(arg("y"), f"{name}:output:0")]))
    outer = call(name, f"f{depth - 1}", "x")
    return load(placeholder("x"), outer, op("y", "Identity", name), op("call/own", "Neg", "x"), functions=functions)


@pytest.mark.parametrize("name", ["StatefulPartitionedCall", "block/PartitionedCall_1", "layer"])
def test_names_do_not_grow_with_the_depth_of_calls(name):
    module = nested(300, name)
    gx.transform(module, "deploy", outputs="y")
    assert (len(module.graph.find("Neg")), len(module.functions)) == (299, 0)
    assert max(len(node.name) for node in module.graph) < 120


def test_a_nested_call_gets_a_short_scope_that_is_free():
    module = nested(4, "StatefulPartitionedCall")
    gx.transform(module, "inline-calls")
    names = {node.name for node in module.graph.find("Neg")}
    assert names == {"call/own", "StatefulPartitionedCall/dense/neg", "call_1/dense/neg", "call_2/dense/neg"}


def test_a_tensor_can_be_cut_at_by_the_name_that_a_session_gives_it(scratch_folder):
    gx.save(nested(4, "PartitionedCall"), "in.pb")
    name = "PartitionedCall/PartitionedCall/dense/neg"
    assert gx.convert("in.pb", "out.pb", "deploy", outputs=name, to="graphdef")[0].error is None
    assert [node.name for node in gx.load("out.pb").graph.find("Neg")] == ["PartitionedCall/dense/neg", name]
