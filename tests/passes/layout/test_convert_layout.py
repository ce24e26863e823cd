import numpy as np
import pytest

import graphxform as gx
from tests.support import I32, TESTDATA, array, const, graph_def, node, op, placeholder, shapes, show, transformed

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]
X = placeholder("x", sizes=[None, 2, 5, 6])
W = array("w", np.ones((3, 3, 2, 2), np.float32))


def conv(name, source, layout="NCHW", **attrs):
    return op(name, "Conv2D", source, "w", **{"strides": [1] * 4, "padding": "SAME", "data_format": layout, **attrs})


def transpose(name, source, order):
    return [const(f"{name}/order", *order, dtype=I32), op(name, "Transpose", source, f"{name}/order")]


def converted(*nodes, options="", **names):
    module = transformed(graph_def(*nodes), f"convert-layout({options})", **names)
    assert not gx.transform(module, "convert-layout", **names).changed
    return module.graph


def ops(graph):
    return [n.op for n in graph.topological_order() if n.op not in ("Const", "Placeholder")]


def residual(blocks):
    nodes = [X, W, array("gain", np.float32([2, 3]).reshape(2, 1, 1)), op("r0", "Relu", "x")]
    for n in range(blocks):
        nodes += [conv(f"c{n}", f"r{n}"), op(f"m{n}", "Mul", f"c{n}", "gain"), op(f"a{n}", "AddV2", f"m{n}", f"r{n}")]
        nodes.append(op(f"r{n + 1}", "Relu", f"a{n}"))
    return [*nodes, op("y", "Identity", f"r{blocks}")]


def test_the_example_of_the_manual():
    axes = const("axes", 2, 3, dtype=I32)
    graph = converted(X, W, axes, conv("c", "x"), op("s", "AddV2", "c", "x"), op("y", "Mean", "s", "axes"))
    assert {line for line in show(graph) if "Const" not in line} == {
        "x = Placeholder()",
        "x/NHWC = Transpose(x, x/NHWC/operand)",
        "c = Conv2D(x/NHWC, w)",
        "s = AddV2(c, x/NHWC)",
        "y = Mean(s, y/operand_1)",
    }
    assert graph["y/operand_1"].attrs["value"].tolist() == [1, 2]


def test_a_residual_network_has_a_transpose_at_each_end_and_one_copy_of_a_constant():
    graph = converted(*residual(5))
    assert ops(graph) == ["Transpose", "Relu", *["Conv2D", "Mul", "AddV2", "Relu"] * 5, "Transpose", "Identity"]
    assert {graph[f"m{n}"].inputs[1].shape for n in range(5)} == {(1, 1, 1, 2)}
    assert len(graph.find("Const")) == 4


def test_named_ends_change_their_layout():
    graph = converted(*residual(2), options="inputs=x, outputs=y")
    assert "Transpose" not in ops(graph)
    assert graph["x"].attrs["shape"] == (None, 5, 6, 2)
    assert not graph["y"].is_used


@pytest.mark.parametrize(
    ("options", "error"),
    [("inputs=c0", "not a Placeholder"), ("outputs=x", "is an input"), ("inputs=v", "three axes"), ("inputs=z", "'z'")],
)
def test_an_end_that_cannot_change_is_refused(options, error):
    with pytest.raises(gx.Error, match=error):
        converted(*residual(1), placeholder("v", sizes=[3]), options=options)


def test_a_preserved_inner_name_costs_one_transpose_beside_the_network():
    graph = converted(*residual(2), keep="r1")
    assert ops(graph).count("Transpose") == 3
    assert graph["r1"].op == "Transpose" and not graph["r1"].is_used


def test_the_graphs_own_transposes_cancel():
    nodes = [placeholder("x", sizes=[1, 5, 6, 2]), W, const("size", 8, 8, dtype=I32), *transpose("t", "x", FIRST)]
    nodes += [conv("c", "t"), *transpose("u", "c", LAST), op("r", "ResizeBilinear", "u", "size")]
    nodes += [*transpose("v", "r", FIRST), conv("d", "v"), *transpose("y", "d", LAST)]
    assert ops(converted(*nodes)) == ["Conv2D", "ResizeBilinear", "Conv2D", "Identity"]


def test_transposes_around_ops_that_are_in_the_layout_already_cancel():
    nodes = [X, W, *transpose("t", "x", LAST), conv("c", "t", "NHWC"), *transpose("u", "c", FIRST)]
    nodes += [op("r", "Relu", "u"), *transpose("v", "r", LAST), conv("y", "v", "NHWC")]
    assert ops(converted(*nodes)) == ["Transpose", "Conv2D", "Relu", "Conv2D"]


@pytest.mark.parametrize("sizes", [None, [None, 5, 6, 2], [None, 5, 6, 1], [None, 1, 1, 2]])
def test_a_round_trip_leaves_nothing_between_the_ends(sizes):
    channels = sizes[-1] if sizes else 2
    w = array("w", np.ones((3, 3, channels, channels), np.float32))
    nodes = [placeholder("x", sizes=sizes), w, conv("c", "x", "NHWC"), op("y", "Identity", "c")]
    module = transformed(graph_def(*nodes), "convert-layout(to=NCHW) convert-layout")
    assert [name for name in ops(module.graph) if name != "Identity"] == ["Conv2D"]


def test_a_transpose_is_not_pushed_to_where_it_would_become_several():
    nodes = [X, W, conv("c", "x"), const("axis", 3, dtype=I32), op("s", "Split", "axis", "c", num_split=2)]
    nodes += [n for i in (0, 1) for n in (op(f"r{i}", "Relu", f"s:{i}"), op(f"y{i}", "Softmax", f"r{i}"))]
    assert ops(converted(*nodes))[:4] == ["Transpose", "Conv2D", "Transpose", "Split"]


def test_hints_follow_and_those_downstream_stay():
    hint = shapes([7, 2, 5, 6])
    graph = converted(X, W, conv("c", "x", _output_shapes=hint), op("y", "Softmax", "c", _output_shapes=hint))
    saved = {n.name: n.attr["_output_shapes"] for n in gx.to_graph_def(graph.module).node}
    assert (saved["c"], saved["y"]) == (shapes([7, 5, 6, 2]), hint)


def test_a_variable_is_read_as_late_as_before():
    variable = node("v", "VariableV2", dtype=gx.DType.float32, shape=X.attr["shape"])
    late = conv("y", "v")
    late.input.append("^assign")
    graph = converted(X, W, variable, op("assign", "Assign", "v", "x"), late)
    assert "y/NHWC = Conv2D(y/read/NHWC, w, ^assign)" in show(graph)
    assert "y/read = Identity(v, ^assign, ^w)" in show(graph)


def test_a_module_in_the_layout_is_left_as_it_is():
    assert not gx.transform(gx.load(TESTDATA / "classifier.pb"), "convert-layout").changed


@pytest.mark.parametrize(
    ("left", "to", "reason"),
    [
        (op("y", "DepthToSpace", "u", block_size=2, data_format="NCHW_VECT_C"), "NHWC", "NCHW_VECT_C"),
        (op("y", "BiasAdd", "u", "u"), "NCHW", "rank"),
        (conv("y", "u", _tpu_replicate="cluster"), "NHWC", "compiler"),
        (conv("y", "u", strides=[1, 1]), "NHWC", "do not fit"),
        (op("y", "MaxPool", "u", ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"), "NCHW", "channels"),
    ],
)
def test_what_cannot_be_converted_is_reported(left, to, reason):
    module = gx.load(graph_def(placeholder("u"), W, left))
    report = gx.transform(module, f"convert-layout(to={to})")
    assert not report.changed
    assert reason in str(report)
