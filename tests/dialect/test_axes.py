"""Traits and axis maps, and the passes that read them."""

import numpy as np
import pytest

import graphxform as gx
from graphxform.analysis.operations import operation
from graphxform.analysis.shapes import Shapes
from graphxform.dialect import traits
from graphxform.dialect.axes import MAPPED, axis_map
from graphxform.dialect.registry import op_names
from tests.support import op_counts

WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
# Each builds an op on an image of three channels and a height and width of four.
OPS = {
    "Cumsum": lambda g, x: g.add("Cumsum", [x, g.constant(2)]),
    "CumulativeLogsumexp": lambda g, x: g.add("CumulativeLogsumexp", [x, g.constant(2)]),
    "Snapshot": lambda g, x: g.add("Snapshot", [x]),
    "GuaranteeConst": lambda g, x: g.add("GuaranteeConst", [x]),
    "GatherV2": lambda g, x: g.add("GatherV2", [x, g.constant([3, 0, 1], "int32"), g.constant(2)]),
    "Roll": lambda g, x: g.add("Roll", [x, g.constant(1), g.constant(2)]),
}


def image(shape):
    module = gx.Module()
    return module, module.graph.add("Placeholder", name="x", attrs={"dtype": "float32", "shape": gx.Shape(shape)})


def convolve(graph, x, op="Conv2D", **attrs):
    return graph.add(op, [x, graph.constant(np.ones((1, 1, 3, 3), "f"))], attrs=WINDOW | attrs)


def test_every_op_of_a_trait_or_a_map_exists():
    tables = [table for name, table in vars(traits).items() if name.isupper() and isinstance(table, frozenset | dict)]
    assert set(MAPPED).union(*tables) <= set(op_names())


@pytest.mark.parametrize(("op", "carried"), [("Snapshot", "yyyy"), ("Cumsum", "yyny"), ("GatherV2", "yyny")])
def test_an_axis_is_carried_unless_the_op_works_across_it(op, carried):
    module, x = image([2, 3, 4, 4])
    node = OPS[op](module.graph, x)
    shapes = Shapes(module, trust_hints=False)
    axes = axis_map(operation(node, [shapes[value] for value in node.inputs]))
    assert "".join("y" if axes.is_carried(label) else "n" for label in axes.inputs[0]) == carried


@pytest.mark.parametrize("op", OPS)
def test_a_layout_is_converted_through_every_op_with_a_map(op):
    module, x = image([2, 3, 4, 4])
    graph = module.graph
    convolve(graph, OPS[op](graph, convolve(graph, x, data_format="NCHW")), data_format="NCHW")
    gx.transform(module, "convert-layout(to=NHWC)")
    assert op_counts(module)["Transpose"] == 2


@pytest.mark.parametrize("build", [*OPS.values(), lambda g, x: convolve(g, x, "Conv")], ids=[*OPS, "Conv"])
def test_the_batch_is_followed_through_every_op_with_a_map(build):
    module, x = image([2, 4, 4, 3])
    graph = module.graph
    y = graph.add("Reshape", [build(graph, x), graph.constant([2, -1], "int32")], name="y")
    gx.transform(module, "set-batch-size(size=5) infer-shapes")
    assert y.outputs[0].shape[0] == 5
