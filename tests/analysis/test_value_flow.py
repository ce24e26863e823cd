import pytest

import graphxform as gx
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.sensitivity import discretized
from graphxform.analysis.value_flow import ValueFlow, alias_classes, copies


def function(module, name, count, results):
    made = module.add_function(name)
    arguments = [made.add_argument(f"{name}{index}", "float32") for index in range(count)]
    for index, result in enumerate(results(made.graph, *arguments)):
        made.add_result(f"result{index}", result)
    return made


@pytest.fixture
def module():
    module = gx.Module()
    graph = module.graph
    a, b = (graph.add("Placeholder", name=name, attrs={"dtype": "float32"}) for name in "ab")
    swap = function(module, "swap", 2, lambda g, x, y: [y, g.add("Neg", [x], name="negated")])
    test = function(module, "test", 2, lambda g, x, y: [g.add("IsNan", [x])])
    keep = function(module, "keep", 2, lambda g, x, y: [x, y])
    p = graph.constant(True)
    graph.add("PartitionedCall", [a, b], name="call", attrs={"f": keep})
    graph.add("If", [p, b, a], name="branch", attrs={"then_branch": keep, "else_branch": keep})
    graph.add("While", [a, b], name="loop", attrs={"cond": test, "body": swap})
    graph.add("IdentityN", [a, b], name="both")
    switch = graph.add("Switch", [a, p], name="switch")
    graph.add("Merge", [switch.outputs[1], b], name="merge")
    return module


def find(module, name):
    return next(graph.value(name) for graph in module.graphs() if name in graph)


@pytest.mark.parametrize(
    ("value", "sources"),
    [
        ("a", ""),
        ("negated", ""),
        ("both:1", "b"),
        ("switch:1", "a"),
        ("merge:0", "switch b"),
        ("merge:1", ""),
        ("call:1", "keep1"),
        ("branch:0", "keep0"),
        ("keep0", "a b"),
        ("loop:0", "a swap1"),
        ("loop:1", "b negated"),
        ("swap1", "b negated"),
        ("test0", "a swap1"),
    ],
)
def test_predecessors(module, value, sources):
    found = ValueFlow(CallGraph(module).sites).predecessors(find(module, value))
    assert {source.node.name for source in found} == set(sources.split())


def test_a_step_makes_only_what_reaches_it_sensitive(module):
    graph = module.graph
    product = graph.add("MatMul", [graph.value("loop:0"), graph.value("both:0")], name="product")
    graph.add("Floor", [graph.add("Mul", [product, graph.value("both:1")], name="scaled")])
    graph.add("Cast", [graph["a"]], attrs={"DstT": "float64"})
    found = discretized(module, ValueFlow(CallGraph(module).sites))
    assert {value.name for value in found} == {"scaled:0", "product:0", "both:1", "b:0"}


def test_aliases_are_all_that_a_call_joins(module):
    graph = module.graph
    a, b = graph.value("a"), graph.value("b")
    classes = alias_classes(copies(graph["call"]), [a, b])
    assert classes[a] == {a, module.functions["keep"].arguments[0].value, graph.value("call:0")}
    assert classes[a].isdisjoint(classes[b])
