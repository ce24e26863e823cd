"""The structure that simplify leaves. tests/oracle/passes/canonicalize/test_simplify.py checks the numbers."""

import numpy as np
import pytest

import graphxform as gx
from tests.support import F32, I32, array, const, graph_def, node, op, placeholder, shape, shapes, show, transformed

X = placeholder("x", sizes=[None, 3])
END = op("y", "Abs", "h")
PLAIN = ["x = Placeholder()", "y = Abs(x)"]


def simplified(*nodes, **names):
    return show(transformed(graph_def(*nodes), "simplify", **{"outputs": "y", **names}).graph)


def assert_stays(*nodes, **names):
    assert simplified(*nodes, **names) == show(gx.load(graph_def(*nodes)).graph)


def dropout(keep):
    return [
        const("keep", keep),
        op("sizes", "Shape", "x"),
        op("u", "RandomUniform", "sizes", T=I32, dtype=F32),
        op("sum", "AddV2", "keep", "u"),
        op("mask", "Floor", "sum"),
        op("scaled", "RealDiv", "x", "keep"),
        op("h", "Mul", "scaled", "mask"),
        END,
    ]


def test_dropout_goes_even_where_no_rank_is_known():
    assert simplified(placeholder("x"), *dropout(1.0)) == PLAIN


def test_dropout_that_may_drop_stays():
    assert_stays(X, *dropout(1 - 2**-24))
    assert_stays(X, *dropout(1.0), inputs="keep")


@pytest.mark.parametrize("names", [{"outputs": "y, u"}, {"outputs": "y, sum"}, {"inputs": "u"}, {"inputs": "mask"}])
def test_a_sample_that_callers_see_is_still_drawn(names):
    mask = "mask/barrier" if names.get("inputs") == "mask" else "mask"
    assert f"h = Mul(x, {mask})" in simplified(X, *dropout(1.0), **names)


@pytest.mark.parametrize("sizes", [(), (1,), (3,), (1, 3)])
def test_ones_that_fit_go(sizes):
    assert simplified(X, array("c", np.ones(sizes, np.float32)), op("h", "Mul", "c", "x"), END) == PLAIN


@pytest.mark.parametrize("sizes", [(2, 3), (1, 1, 1), (0, 3)])
def test_ones_that_may_broadcast_stay(sizes):
    assert_stays(X, array("c", np.ones(sizes, np.float32)), op("h", "Mul", "x", "c"), END)


@pytest.mark.parametrize(("kind", "values"), [("Sub", [0.0]), ("RealDiv", [1.0]), ("Mul", [1.0, 2.0, 1.0])])
def test_an_operand_that_is_not_neutral_on_the_left_stays(kind, values):
    assert_stays(X, const("c", *values), op("h", kind, "c", "x"), END)


def test_a_copy_of_a_ref_variable_stays():
    variable = [node("v", "VariableV2", dtype=F32, shape=shape([3])), op("read", "Identity", "v")]
    assert_stays(*variable, const("c", 0.0), op("h", "AddV2", "read", "c"), END)
    scaled = [op("n", "Neg", "read"), const("c", 0.0), op("h", "AddV2", "n", "c")]
    assert "y = Abs(n)" in simplified(*variable, *scaled, END)


def test_transposes_join_and_a_shared_one_stays_for_its_other_reader():
    nodes = [const("p", 1, 2, 0, dtype=I32), op("t", "Transpose", "x", "p"), op("y", "Transpose", "t", "p")]
    graph = transformed(graph_def(placeholder("x"), *nodes), "simplify", outputs="y, t").graph
    source, order = graph["y"].inputs
    assert (source.node.name, order.node.attrs["value"].tolist(), graph["t"].op) == ("x", [2, 0, 1], "Transpose")


def test_a_hint_makes_no_reshape_idle():
    hinted = op("n", "Neg", "x", _output_shapes=shapes([2, 3]))
    assert_stays(placeholder("x"), hinted, const("s", 2, 3, dtype=I32), op("h", "Reshape", "n", "s"), END)


def test_no_shape_is_inferred_for_arithmetic_with_scalars(monkeypatch):
    monkeypatch.delattr("graphxform.analysis.shapes.Shapes")
    assert simplified(X, *dropout(1.0)) == PLAIN
