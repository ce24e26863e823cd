"""What simplify-loops and unroll-loops make of a graph.

`tests/oracle/passes/control_flow/test_loops.py` checks the numbers.
"""

import numpy as np
import pytest

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    VARIANT,
    arg,
    array,
    const,
    func,
    function,
    graph_def,
    node,
    op,
    op_counts,
    ops_of,
    placeholder,
)

WEIGHTS = np.arange(256, dtype=np.float32).reshape(16, 16)


def loop(name, variables, nodes, *, start=0, limit="limit", test="Less", step=("AddV2", 1)):
    """A While's nodes and functions. Each further variable is a name, a dtype, an input, and what the body returns."""
    variables = [("i", I32, f"{name}/start", "j:z:0"), ("n", I32, limit, "n"), *variables]
    arguments = [arg(variable, dtype) for variable, dtype, _, _ in variables]
    counting = [const("step", step[1], dtype=I32), op("j", step[0], "i", "step:output:0", T=I32)]
    results = [(arg(f"next_{variable}", dtype), source) for variable, dtype, _, source in variables]
    functions = [
        function(f"{name}_cond", arguments, [op("go", test, "i", "n", T=I32)], [(arg("r", BOOL), "go:z:0")]),
        function(f"{name}_body", arguments, [*counting, *nodes], results),
    ]
    attrs = {"T": [v[1] for v in variables], "cond": func(f"{name}_cond"), "body": func(f"{name}_body")}
    return [
        const(f"{name}/start", start, dtype=I32),
        node(name, "StatelessWhile", *(v[2] for v in variables), **attrs),
    ], functions


def multiplying(*more, trips=3, **counting):
    variables = [("h", F32, "x", "m:product:0"), ("spare", F32, "x", "c:y:0"), ("k", F32, "weights", "k")]
    nodes, functions = loop("w", variables, [op("m", "MatMul", "h", "k"), op("c", "Cos", "spare")], **counting)
    limit = placeholder("limit", I32, []) if trips is None else const("limit", trips, dtype=I32)
    head = [placeholder("x", sizes=[1, 16]), limit, array("weights", WEIGHTS)]
    return graph_def(*head, *nodes, op("y", "Sin", "w:2"), *more, functions=functions)


def collecting(*more, sizes=(3, 1, 16), asked=(-1, 16), trips=3):
    """A loop that writes the Tanh of each row of `x` into a list."""
    held = {"element_dtype": F32}
    body = [
        const("shape", -1, 16, dtype=I32),
        node("row", "TensorListGetItem", "rows", "i", "shape:output:0", **held),
        op("t", "Tanh", "row:item:0"),
        node("set", "TensorListSetItem", "items", "i", "t:y:0", **held),
    ]
    variables = [("rows", VARIANT, "rows", "rows"), ("items", VARIANT, "items", "set:output_handle:0")]
    nodes, functions = loop("w", variables, body)
    return graph_def(
        placeholder("x", sizes=list(sizes)),
        const("limit", trips, dtype=I32),
        const("shape", -1, 16, dtype=I32),
        const("asked", *asked, dtype=I32),
        node("rows", "TensorListFromTensor", "x", "shape", shape_type=I32, **held),
        node("items", "TensorListReserve", "shape", "limit", shape_type=I32, **held),
        *nodes,
        node("y", "TensorListStack", "w:3", "asked", **held),
        *more,
        functions=functions,
    )


def after(graph, pipeline, outputs=("y",), **names):
    module = gx.load(graph)
    return module, str(gx.transform(module, pipeline, outputs=list(outputs), **names))


def weights_in(module):
    return [n for n in module.nodes() if n.op == "Const" and np.size(n.attrs["value"]) == WEIGHTS.size]


def element_shape(module, name):
    return module.graph[name].inputs[0].node.attrs["value"].tolist()


def test_a_spare_variable_goes_and_a_weight_moves_into_the_body():
    module, _ = after(multiplying(), "simplify-loops")
    assert [value.node.name for value in module.graph["w"].inputs] == ["w/start", "limit", "x"]
    assert "Cos" not in ops_of(module)
    assert [n.graph.function.name for n in weights_in(module)] == ["w_body"]
    assert module.graph["w"].attrs["output_shapes"] == [(), (), (1, 16)]


@pytest.mark.parametrize("names", [{"outputs": ["y", "other"]}, {"inputs": ["x", "weights"]}], ids=["shared", "fed"])
def test_a_weight_stays_outside_if_it_is_needed_there(names):
    others = [op("other", "Sin", "weights")] if "outputs" in names else []
    module, _ = after(multiplying(*others), "simplify-loops", **names)
    assert [n.graph.function for n in weights_in(module)] == [None]


def test_a_preserved_loop_keeps_its_outputs():
    assert len(after(multiplying(), "simplify-loops", ["w"])[0].graph["w"].outputs) == 5


def test_a_shared_body_is_copied():
    graph = multiplying(op("z", "Sin", "v:3"))
    graph.node.append(next(n for n in graph.node if n.name == "w"))
    graph.node[-1].name = "v"
    module, _ = after(graph, "simplify-loops", ["y", "z"])
    assert (len(module.graph["w"].inputs), len(module.graph["v"].inputs)) == (3, 3)
    assert len(weights_in(module)) == 1


def test_a_list_gets_the_shape_of_what_is_written():
    assert element_shape(after(collecting(), "simplify-loops")[0], "items") == [1, 16]


@pytest.mark.parametrize(
    "graph",
    [
        collecting(sizes=(3, None, 16)),
        collecting(asked=(5, 16), trips=0),  # which gives an empty stack of that shape
        collecting(node("seen", "TensorListElementShape", "w:3", shape_type=I32)),
    ],
    ids=["unknown", "empty", "observed"],
)
def test_a_list_keeps_a_shape_that_is_not_proved(graph):
    assert element_shape(after(graph, "simplify-loops")[0], "items") == [-1, 16]


@pytest.mark.parametrize(
    ("counting", "trips"),
    [
        ({"trips": 3}, 3),
        ({"trips": 0}, 0),
        ({"trips": 20, "start": 1, "step": ("Mul", 2)}, 5),
        ({"trips": 0, "start": 7, "step": ("Sub", 2), "test": "Greater"}, 4),
    ],
)
def test_any_counter_is_followed_and_weights_are_not_copied(counting, trips):
    module, _ = after(multiplying(**counting), "simplify-loops unroll-loops")
    assert op_counts(module)["MatMul"] == trips
    assert len(weights_in(module)) == min(trips, 1)
    assert not module.functions


def test_a_weight_that_waits_for_each_iteration_is_not_copied():
    body = [array("k", WEIGHTS), op("m", "MatMul", "h", "k:output:0")]
    body[0].input.append("^j")
    nodes, functions = loop("w", [("h", F32, "x", "m:product:0")], body)
    head = [placeholder("x", sizes=[1, 16]), const("limit", 3, dtype=I32)]
    module, _ = after(graph_def(*head, *nodes, op("y", "Sin", "w:2"), functions=functions), "unroll-loops")
    assert (op_counts(module)["MatMul"], len(weights_in(module))) == (3, 1)


def test_lists_become_slices_and_stacks():
    module, _ = after(collecting(), "unroll-loops remove-identities")
    assert sorted(op_counts(module).elements()) == ["Identity", "Pack", "Placeholder", "Tanh", "Tanh", "Tanh", "Unpack"]


@pytest.mark.parametrize(
    ("trips", "step", "reason"),
    [
        (None, "unroll-loops", "not proved"),
        (3, "unroll-loops(max_iterations=2)", "max_iterations"),
        (3, "unroll-loops(max_nodes=5)", "max_nodes"),
        (3, "lower-control-flow unroll-loops", "raise-control-flow first"),
    ],
)
def test_a_loop_that_stays_is_reported(trips, step, reason):
    assert reason in after(multiplying(trips=trips), step)[1]
