"""A shape is advised for just the inputs that a refused node depends on, and only if it would help."""

import pytest

import graphxform as gx
from graphxform.targets.conditions import constant
from graphxform.targets.registry import _registered
from tests.support import F32, I32, applied, const, graph_def, node, op, placeholder

BOOL = gx.DType.bool_
INPUTS = [placeholder("x", F32, [None, 4]), placeholder("other", F32, [None]), placeholder("mask", BOOL, [None])]
SCALED = [
    node("real", "Cast", "shape", SrcT=I32, DstT=F32),
    const("half", 0.5),
    op("halved", "Mul", "real", "half"),
    node("size", "Cast", "halved", SrcT=F32, DstT=I32),
]


@pytest.fixture
def advice():
    """What is said of a Fill, whose size must be a constant."""
    gx.register_target("fixed", like="tensorflow-cpu")
    _registered["fixed"].conditions.append((["Fill"], constant(0)))

    def run(*nodes):
        fill = [const("one", 1.0), op("y", "Fill", "size", "one"), op("z", "Neg", "other")]
        module, report = applied(graph_def(*INPUTS, *nodes, *fill), "legalize-ops(target=fixed)")
        assert module.graph["other"].outputs[0].shape == (None,)
        [reason] = report.skipped
        return reason

    yield run
    del _registered["fixed"]


@pytest.mark.parametrize("nodes", [[op("size", "Shape", "x")], [op("shape", "Shape", "x"), *SCALED]])
def test_only_the_inputs_behind_the_node_are_named(advice, nodes):
    assert advice(*nodes).endswith("fix the shape of 'x' with --input-shape")


def test_no_shape_is_advised_for_a_size_that_depends_on_data(advice):
    said = advice(op("found", "Where", "mask", T=BOOL), op("size", "Shape", "found", T=gx.DType.int64))
    assert "depends on the data" in said and "--input-shape" not in said
