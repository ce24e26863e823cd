"""expose-state: the new names, and what it refuses."""

import pytest

import graphxform as gx
from tests.support import F32, RESOURCE, arg, call, const, function, load, node, op, placeholder, shape, show

X = placeholder("x", sizes=[2])
HANDLE = node("v", "VarHandleOp", dtype=F32, shape=shape([2]), shared_name="v")
REF = node("v", "VariableV2", dtype=F32, shape=shape([2]))


def read(name, *controls, of="v"):
    return node(name, "ReadVariableOp", of, *controls, dtype=F32)


def write(name, value, *controls, to="v"):
    return node(name, "AssignVariableOp", to, value, *controls, dtype=F32)


def accumulator(*more):
    setup = [const("start", 1.0, 2.0), write("v/Assign", "start"), node("init", "NoOp", "^v/Assign")]
    step = [read("old"), op("sum", "Add", "old", "x"), write("keep", "sum"), op("y", "Tanh", "sum", "^keep")]
    return load(X, HANDLE, *setup, *step, *more)


def test_a_variable_becomes_an_input_an_output_and_a_constant():
    module = accumulator()
    report = gx.transform(module, "expose-state deploy", outputs="y")
    assert {"state_in/v = Placeholder()", "sum = Add(state_in/v, x)"} <= set(show(module.graph))
    assert "state_out/v = Identity(sum)" in show(module.graph)
    assert module.graph["state_initial/v"].attrs["value"].tolist() == [1, 2]
    assert module.graph["state_in/v"].outputs[0].shape == (2,)
    assert "feed state_in/NAME with state_initial/NAME, then with the last state_out/NAME, for: 'v'" in str(report)


def test_the_initializer_stays_and_does_nothing():
    module = accumulator()
    gx.transform(module, "expose-state(prefix=memory)")
    assert (module.graph["v/Assign"].op, module.graph["memory_initial/v"].op) == ("NoOp", "Const")
    assert "init" in module.graph and not gx.verify(module)


def test_the_modules_own_ends_grow():
    module = accumulator()
    module.inputs, module.outputs = ["x:0"], ["y:0"]
    gx.transform(module, "expose-state rename-node(old_node_name=state_out/v, new_node_name=next) deploy")
    assert (module.inputs, module.outputs) == (["x:0", "state_in/v:0"], ["y:0", "next:0"])


def test_an_update_that_runs_beside_the_result_must_be_an_output():
    nodes = X, HANDLE, read("old"), op("y", "Add", "old", "x"), write("keep", "y"), node("update", "NoOp", "^keep")
    report = gx.transform(load(*nodes), "expose-state", outputs="y")
    assert not report.changed and "name its update as an output" in str(report)
    report = gx.transform(load(*nodes), "expose-state", outputs="y,update")
    assert report.changed and "no initial value" in str(report)


def test_handles_of_one_variable_share_its_state():
    twin = node("twin", "VarHandleOp", dtype=F32, shape=shape([2]), shared_name="v")
    module = load(X, HANDLE, twin, write("keep", "x"), read("y", "^keep", of="twin"))
    gx.transform(module, "expose-state deploy", outputs="y")
    assert "y = Identity(x)" in show(module.graph)


LOOSE = function("f", [arg("a"), arg("h", RESOURCE)], [write("lost", "a", to="h")], [(arg("r"), "a")])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([HANDLE, write("w", "x"), read("r"), op("y", "Neg", "r", "^w")], "'r' may run before or after 'w'"),
        ([HANDLE, write("a", "x"), write("b", "x"), op("y", "Neg", "x", "^a", "^b")], "may run before or after"),
        ([REF, op("y", "ApplyProximalGradientDescent", "v", "x", "x", "x", "x")], "'y' is .* no form on values"),
        ([HANDLE, node("y", "MyOp", "v")], "'y' is MyOp"),
        ([HANDLE, call("y", "f", "x", "v", Tin=[F32, RESOURCE])], "'lost@f' writes to it, but no result"),
        ([HANDLE, write("state_in/v", "x"), read("y", "^state_in/v")], "'state_in/v' already"),
    ],
)
def test_what_cannot_be_exposed_is_named(nodes, message):
    with pytest.raises(gx.PassError, match=message):
        gx.transform(load(X, *nodes, functions=[LOOSE]), "expose-state")


def test_an_output_may_not_share_a_buffer_that_is_overwritten():
    module = load(X, REF, op("y", "Identity", "v"), op("w", "Assign", "v", "x", "^y"))
    with pytest.raises(gx.PassError, match="'y' is an output that shares the buffer which 'w' overwrites"):
        gx.transform(module, "expose-state", outputs="y,w")


def test_variables_are_chosen_by_name():
    other = node("count", "VariableV2", dtype=F32, shape=shape([2]))
    module = accumulator(other, op("counted", "AssignAdd", "count", "x"))
    gx.transform(module, "expose-state(variables=cou*)")
    assert "state_out/count" in module.graph and module.graph["v"].op == "VarHandleOp"
    with pytest.raises(gx.PassError, match="no variable matches 'w'"):
        gx.transform(module, "expose-state(variables=w)")
    with pytest.raises(gx.PipelineError, match="prefix"):
        gx.transform(module, 'expose-state(prefix="a b")')
