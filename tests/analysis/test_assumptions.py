import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphxform as gx
from graphxform.analysis.assumptions import AssumedShapes
from graphxform.analysis.shapes import Shapes
from graphxform.ir.hints import declare_shape
from tests.support import BOOL, call, const, graph_def, op, placeholder, unary

SHAPES = st.none() | st.lists(st.sampled_from([None, 1, 2, 3]), max_size=3).map(gx.Shape)


def through(way, source):
    """Nodes that lead from a tensor to `y`."""
    if way == "call":
        return [call("y", "neg", source)]
    if way == "branch":
        return [op("s", "Switch", source, "p"), op("t", "Tanh", "s:1"), op("y", "Merge", "s", "t", N=2)]
    if way == "loop":
        return [
            op("enter", "Enter", source, frame_name="f"),
            op("merge", "Merge", "enter", "next", N=2),
            op("go", "Enter", "p", T=BOOL, frame_name="f", is_constant=True),
            op("s", "Switch", "merge", "go"),
            op("next", "NextIteration", "s:1"),
            op("y", "Exit", "s"),
        ]
    return [op("y", "Relu", source)]


def model(way):
    inputs = [placeholder("a"), placeholder("b"), placeholder("p", BOOL)]
    ends = [op("product", "MatMul", "y", "b"), const("c", 1.0, 2.0), op("shifted", "AddV2", "y", "c")]
    return graph_def(
        *inputs, op("sum", "AddV2", "a", "b"), *through(way, "sum"), *ends, functions=[unary("neg", "Neg")]
    )


def findings(module, shapes):
    types = {value.name: shapes[value].type.anonymous() for node in module.graph for value in node.outputs}
    return types, {node.name for node in shapes.contradictions}


@pytest.mark.parametrize("way", ["straight", "branch", "call", "loop"])
@settings(max_examples=30, derandomize=True, deadline=None)
@given(steps=st.lists(st.tuples(st.sampled_from("abp"), SHAPES), min_size=1, max_size=5))
def test_assuming_a_shape_equals_declaring_it(way, steps):
    module, edited = gx.load(model(way)), gx.load(model(way))
    assumed = AssumedShapes(module)
    for name, shape in steps:
        assumed.assume(module.graph[name], shape)
        declare_shape(edited.graph[name], shape)
        afresh = Shapes(edited, trust_hints=False, fed=edited.graph.find("Placeholder"))
        assert findings(module, assumed) == findings(edited, afresh)
    assert gx.to_graph_def(module) == model(way)


def test_an_assumption_is_followed_only_as_far_as_it_changes_facts(monkeypatch):
    module = gx.load(model("branch"))
    assumed, visited, evaluate = AssumedShapes(module), [], Shapes._evaluate
    monkeypatch.setattr(Shapes, "_evaluate", lambda self, node: visited.append(node.name) or evaluate(self, node))
    assumed.assume(module.graph["p"], gx.Shape([None]))
    assert visited == ["p", "s"]
    assert list(assumed.contradictions) == [module.graph["s"]]
