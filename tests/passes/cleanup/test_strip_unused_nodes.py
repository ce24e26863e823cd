import pytest

import graphxform as gx
from tests.support import F32, I32, const, graph_def, node, op, placeholder, shape, show, transformed

SOURCE = graph_def(
    placeholder("x", I32, [None, 2]),
    op("a", "Neg", "x", T=I32),
    op("b", "Abs", "x", T=I32),
    op("y", "AddV2", "a", "b", T=I32),
    op("unused", "Neg", "y", T=I32),
)


def stripped(source, options="", inputs="a,b"):
    module = transformed(source, f"strip-unused-nodes({options})", inputs=inputs, outputs="y")
    return gx.load(gx.to_graph_def(module)).graph


def types(graph):
    return {n.name: str(n.outputs[0].type) for n in graph.find("Placeholder")}


@pytest.mark.parametrize(
    ("options", "a", "b"),
    [
        ("", "?x2x", "?x2x"),
        ('type=int32, shape="1,2"', "1x2x", "1x2x"),
        ('shape="1,2", name=b:0, type_for_name=int32, shape_for_name="-1,1"', "1x2x", "?x1x"),
        ('name=a, shape_for_name="3,2", name=b, shape_for_name=""', "3x2x", ""),
    ],
)
def test_the_graph_supplies_what_the_options_do_not(options, a, b):
    graph = stripped(SOURCE, options)
    assert types(graph) == {"a": f"tensor<{a}i32>", "b": f"tensor<{b}i32>"} and len(graph) == 3


def test_an_unknown_shape_is_not_written_as_a_scalar():
    source = graph_def(placeholder("x"), op("a", "Neg", "x"), op("y", "Relu", "a"))
    assert types(stripped(source, inputs="a")) == {"a": "tensor<*xf32>"}


def test_a_placeholder_stays_as_it_is():
    assert types(stripped(SOURCE, 'type=float, shape="7"', inputs="x")) == {"x": "tensor<?x2xi32>"}


def test_the_dtype_after_an_unknown_op_can_be_given():
    source = graph_def(node("a", "Mine"), node("y", "Yours", "a"))
    assert types(stripped(source, "type=half", inputs="a")) == {"a": "tensor<*xf16>"}


def test_only_a_default_that_is_named_as_an_input_goes():
    defaults = [node(name, "PlaceholderWithDefault", "k", dtype=F32, shape=shape([])) for name in "ab"]
    source = graph_def(const("k", 1.0), *defaults, op("y", "AddV2", "a", "b"))
    assert {"a = Placeholder()", "b = PlaceholderWithDefault(k)"} < set(show(stripped(source, inputs="a")))
    assert gx.to_graph_def(transformed(source, "strip-unused-nodes")) == source


@pytest.mark.parametrize("lenient", ["true", "false"])
def test_one_output_of_several_gets_its_shape(lenient):
    source = graph_def(placeholder("x"), op("parts", "Unpack", "x", num=2), op("y", "Relu", "parts:1"))
    graph = stripped(source, f'shape="4", ignore_errors={lenient}', inputs="parts:1")
    assert types(graph) == {"parts_1": "tensor<4xf32>"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("type=float", "is int32, not float32"),
        ("type=flaot", "not a dtype"),
        ('shape="1,+"', "not a number"),
        ("name=a, name=b, type_for_name=int32", "once for each"),
        ("name=y", "not among the inputs"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(gx.Error, match=message):
        stripped(SOURCE, options)
