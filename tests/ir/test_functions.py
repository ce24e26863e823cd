import pytest

import graphxform as gx
from tests.support import F32, arg, call, function, graph_def, load, node, op, placeholder, rules, shapes, show, unary


def test_a_body_is_a_graph_with_arguments_and_results():
    body = [op("top", "TopKV2", "a", "k"), node("done", "NoOp", "^top", "^a")]
    results = [(arg("i", gx.DType.int32), "top:indices:0"), (arg("same"), "a")]
    f = load(functions=[function("f", [arg("a"), arg("k", gx.DType.int32)], body, results, ["done"])]).functions["f"]
    assert show(f.graph) == ["top = TopKV2(a, k)", "done = NoOp(^top, ^a)", "return top:1", "return a", "return ^done"]
    assert [use.node for use in f.arguments[0].value.uses] == [f.graph["top"], f.results[1]]


def test_edits_in_a_body_are_written_with_the_names_of_outputs():
    module = load(functions=[unary("f", "Tanh")])
    body = module.functions["f"].graph
    body.replace(body["n"], body.add("Relu", [body["a"]]))
    body["a"].name = "b"
    [written] = gx.to_graph_def(module).library.function
    assert (dict(written.ret), list(written.node_def[0].input)) == ({"r": "n:activations:0"}, ["b"])
    assert written.signature.input_arg[0].name == "b"


def test_a_whole_list_of_outputs_counts_as_several_inputs():
    body = [op("parts", "Unpack", "a", num=2), op("sum", "AddN", "parts:output", N=2)]
    module = load(functions=[function("f", [arg("a")], body, [(arg("r"), "sum:sum:0")])])
    assert "sum = AddN(parts, parts:1)" in show(module.functions["f"].graph)


def test_a_function_can_be_built_and_called():
    module = gx.Module()
    double = module.add_function("double")
    a = double.add_argument("a", "float32")
    double.add_result("r", double.graph.add("AddV2", [a, a]))
    x = module.graph.add("Placeholder", attrs={"dtype": "float32"})
    caller = module.graph.add("PartitionedCall", [x], attrs={"f": double})
    legacy = module.graph.add("double", [caller])
    assert caller.attrs["Tout"] == [F32] == [value.dtype for value in legacy.outputs]
    assert gx.verify(gx.load(gx.to_graph_def(module))) == []


def test_removing_an_argument_shifts_what_is_keyed_by_position():
    second = {1: {"_output_shapes": shapes([2])}}
    module = load(functions=[function("f", [arg("a"), arg("b")], [], [(arg("r"), "b")], arg_attrs=second)])
    f = module.functions["f"]
    with pytest.raises(gx.EditError, match="used by 'r'"):
        f.remove(f.arguments[1])
    f.remove(f.arguments[0])
    assert list(gx.to_graph_def(module).library.function[0].arg_attr) == [0]


def test_a_changed_signature_is_held_against_its_callers():
    module = load(placeholder("x"), call("y", "f", "x"), functions=[unary("f")])
    module.functions["f"].add_argument("extra", "int32")
    with pytest.raises(gx.SaveError, match=r"'y'.*do not match the arguments of 'f'"):
        gx.to_graph_def(module)


def test_renaming_a_function_is_followed_by_calls_and_gradients():
    source = graph_def(placeholder("x"), call("y", "f", "x"), node("z", "f", "x"), functions=[unary("f"), unary("g")])
    source.library.gradient.add(function_name="f", gradient_func="g")
    module = gx.load(source)
    module.functions["f"].name = "forward"
    module.functions["g"].name = "backward"
    assert (module.graph["y"].attrs["f"].name, module.graph["z"].op) == ("forward", "forward")
    assert gx.load(gx.to_graph_def(module)).functions["forward"].gradient == "backward"
    assert rules(module) == []


def test_a_function_that_is_called_cannot_be_removed():
    module = load(placeholder("x"), call("y", "f", "x"), functions=[unary("f")])
    with pytest.raises(gx.EditError, match="'y' in the main graph calls it"):
        module.remove_functions(module.functions["f"])
    module.graph.remove(module.graph["y"])
    module.remove_functions(module.functions["f"])
    assert not gx.to_graph_def(module).library.function


@pytest.mark.parametrize("replace", [False, True])
def test_an_unknown_ops_outputs_are_matched_by_name(replace):
    arguments = [arg("a"), arg("p", gx.DType.bool_)]
    module = load(functions=[function("f", arguments, [op("u", "Fork", "a", "p")], [(arg("r"), "u:output_true:0")])])
    body = module.functions["f"].graph
    if replace:
        body.replace(body["u"], body.add("Switch", body["u"].inputs))
    else:
        body["u"].op = "Switch"
    assert gx.to_graph_def(module).library.function[0].ret["r"] == "u:output_true:0"
    assert module.functions["f"].results[0].value.port == 1


def test_a_caller_follows_the_names_of_results():
    outer = function("g", [arg("a")], [node("y", "f", "a")], [(arg("o"), "y:r:0")])
    module = load(functions=[unary("f"), outer])
    f = module.functions["f"]
    f.remove(f.results[0])
    f.add_result("renamed", f.graph["n"])
    assert gx.to_graph_def(module).library.function[1].ret["o"] == "y:renamed:0"


def test_a_stateful_op_makes_its_function_stateful():
    f = gx.Module().add_function("f")
    size = f.graph.constant([2])
    assert not f.is_stateful
    f.graph.add("RandomUniform", [size], attrs={"dtype": F32})
    assert f.is_stateful
