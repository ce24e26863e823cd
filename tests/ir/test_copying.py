import pytest

import graphxform as gx
from tests.support import F32, TESTDATA, by_name, call, load, node, op, placeholder, shape, show, transformed, unary


def test_copies_keep_the_edges_among_them_and_take_other_inputs():
    nodes = [op("a", "Neg", "x", "^p"), op("b", "Mul", "a", "x", device="/cpu:0", _class=["loc:@a", "loc:@p"])]
    graph = load(placeholder("x"), placeholder("z"), node("p", "NoOp"), *nodes).graph
    copies = graph.copy_nodes([graph["a"], graph["b"]], inputs={graph.value("x"): graph["z"]}, prefix="two/")
    assert show(graph)[-2:] == ["two/a = Neg(z, ^p)", "two/b = Mul(two/a, z)"]
    assert (copies[graph["b"]].device, copies[graph["b"]].attrs["_class"]) == ("/cpu:0", ["loc:@two/a", "loc:@p"])


def test_another_graph_needs_every_input_and_is_untouched_without():
    source, target = load(placeholder("x"), op("a", "Neg", "x")).graph, gx.Module().graph
    with pytest.raises(gx.EditError, match="nothing for 'x:0'"):
        target.copy_nodes([source["a"]])
    assert not len(target)


def test_callees_come_along_under_free_names():
    source = load(placeholder("x"), call("y", "f", "x"), functions=[unary("f", "Tanh"), unary("g"), unary("unused")])
    source.functions["f"].gradient = "g"
    target = load(functions=[unary("f", "Neg")])
    target.graph.copy_nodes(source.graph)
    assert (list(target.functions), target.graph["y"].attrs["f"].name) == (["f", "f_1", "g"], "f_1")
    assert (target.functions["f_1"].gradient, target.functions["f_1"].graph["n"].op) == ("g", "Tanh")
    assert not gx.verify(target)


@pytest.mark.parametrize("pipeline", ["none", "standard"])
@pytest.mark.parametrize("name", ["functional.pb", "dataflow.pbtxt"])
def test_a_whole_module_is_copied_as_it_is(name, pipeline):
    source, target = transformed(TESTDATA / name, pipeline), gx.Module()
    before = gx.to_graph_def(source)
    target.graph.copy_nodes(source.graph)
    assert gx.to_graph_def(source) == before
    assert by_name(gx.to_graph_def(target)) == by_name(before)


@pytest.mark.parametrize("prefix", ["", "two/"])
def test_a_loop_gets_a_frame_of_its_own(prefix):
    graph = gx.load(TESTDATA / "dataflow.pbtxt").graph
    graph.copy_nodes(graph, prefix=prefix)
    assert len({enter.attrs["frame_name"] for enter in graph.find("Enter")}) == 2


def test_a_copied_function_is_independent_and_calls_itself():
    recursive = unary("f")
    recursive.node_def[0].CopyFrom(call("n", "f", "a"))
    source, target = load(functions=[recursive]), gx.Module()
    copy = target.copy_function(source.functions["f"], "g")
    copy.arguments[0].dtype = "int32"
    assert (list(target.functions), copy.graph["n"].callees) == (["g"], ["g"])
    assert source.functions["f"].arguments[0].dtype == F32
    assert source.copy_function(source.functions["f"]).name == "f_1"


def test_state_that_goes_by_a_nodes_name_survives_renaming_and_copying():
    graph = load(node("t", "TemporaryVariable", dtype=F32, shape=shape([2]))).graph
    [copy] = graph.copy_nodes([graph["t"]]).values()
    graph["t"].name = "u"
    assert graph["u"].attrs["var_name"] == copy.attrs["var_name"] == "t"


def test_a_replacement_inherits_the_colocation():
    graph = load(placeholder("x"), op("y", "Neg", "x", _class=["loc:@x", "loc:@y"])).graph
    graph.replace(graph["y"], graph.add("Abs", [graph["x"]]))
    assert graph["y"].attrs["_class"] == ["loc:@x"]
