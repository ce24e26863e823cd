import numpy as np
import pytest

import graphxform as gx
from tests.support import F32, I32, const, graph_def, node, op, placeholder, show

X, SCALE, OFFSET = placeholder("x"), const("s", 2.0, 3.0), const("o", 1.0, -1.0)
PRODUCT, TAIL = op("c", "MatMul", "x", "w"), [op("m", "Mul", "c", "s"), op("y", "AddV2", "m", "o")]


def folded(*nodes, weights=((1, 2), (3, 4)), **interface):
    module = gx.load(graph_def(X, SCALE, OFFSET, const("w", 0.0), *nodes))
    module.graph["w"].attrs["value"] = np.array(weights, np.float32)
    report = gx.transform(module, "fold-batch-norms", **{"outputs": ["y"]} | interface)
    assert not gx.transform(module, "fold-batch-norms", **{"outputs": ["y"]} | interface).changed
    return module.graph, report


def operand(node):
    return node.inputs[1].node.attrs["value"].tolist()


def test_a_scale_and_an_offset_become_weights_and_a_bias():
    graph, _ = folded(PRODUCT, *TAIL)
    assert sorted(show(graph)) == [
        "c = MatMul(x, c/weights)",
        "c/weights = Const()",
        "x = Placeholder()",
        "y = BiasAdd(c, y/offset)",
        "y/offset = Const()",
    ]
    assert operand(graph["c"]) == [[2, 6], [6, 12]] and operand(graph["y"]) == [1, -1]


def test_a_layer_takes_the_name_of_a_lone_scalar_multiplication():
    graph, _ = folded(PRODUCT, const("two", 2.0), op("y", "Mul", "two", "c"))
    assert graph["y"].op == "MatMul" and operand(graph["y"]) == [[2, 4], [6, 8]]


@pytest.mark.parametrize(("shape", "folds"), [((2, 1, 1), True), ((2,), False)])
def test_channels_first(shape, folds):
    conv = op("c", "Conv2D", "x", "w", strides=[1] * 4, padding="SAME", data_format="NCHW")
    x = placeholder("x", sizes=[None, 1, 4, 4])
    module = gx.load(graph_def(x, SCALE, const("w", 0.0), conv, op("m", "Mul", "c", "s"), op("y", "Sub", "m", "s")))
    module.graph["w"].attrs["value"] = np.ones((1, 1, 1, 2), np.float32)
    module.graph["s"].attrs["value"] = np.float32([2, 3]).reshape(shape)
    assert gx.transform(module, "fold-batch-norms").changed == folds
    assert module.graph["y"].attrs.get("data_format") == ("NCHW" if folds else None)


def test_control_edges_devices_and_colocations_are_kept():
    graph, _ = folded(
        *(node(name, "NoOp") for name in "pqr"),
        op("read", "Identity", "w", "^p"),
        op("c", "MatMul", "x", "read", device="/cpu:0"),
        op("m", "Mul", "c", "s", "^q"),
        op("y", "AddV2", "m", "o", "^r", device="/cpu:1", _class=["loc:@x"]),
        node("after", "NoOp", "^y"),
    )
    assert {"y/ready = NoOp(^q, ^r, ^p)", "c/weights = Const(^y/ready)", "after = NoOp(^y)"} <= set(show(graph))
    assert (graph["c"].device, graph["y"].device, graph["y"].attrs["_class"]) == ("/cpu:0", "/cpu:1", ["loc:@x"])


@pytest.mark.parametrize(
    ("others", "interface"),
    [
        ([op("z", "Neg", "c")], {}),
        ([node("z", "NoOp", "^c")], {}),
        ([], {"keep": "c"}),
        *(([], {"inputs": [name]}) for name in "cwsm"),
    ],
)
def test_a_layer_that_is_seen_or_fed_stays(others, interface):
    assert not folded(PRODUCT, *TAIL, *others, **interface)[1].changed


def test_a_chain_ends_at_a_preserved_node():
    graph, _ = folded(PRODUCT, *TAIL, keep="m")
    assert (graph["m"].op, graph["y"].op) == ("MatMul", "AddV2")


def test_one_channel_is_not_broadcast_to_two():
    assert not folded(PRODUCT, *TAIL, weights=[[1], [2]])[1].changed


def test_a_squeeze_of_unnamed_axes_ends_a_chain():
    assert not folded(PRODUCT, op("q", "Squeeze", "c"), op("y", "Mul", "q", "s"))[1].changed


def test_a_division_of_a_constant_stays():
    assert not folded(PRODUCT, op("y", "RealDiv", "s", "c"))[1].changed


def test_nothing_is_folded_into_an_infinity():
    _, report = folded(PRODUCT, const("zero", 0.0), op("y", "RealDiv", "c", "zero"))
    assert not report.changed and not report.passes[0].skipped


def test_a_chain_without_a_layer_stays():
    assert not folded(op("c", "Sub", "x", "o"), *TAIL)[1].changed


def test_offsets_that_no_scale_needs_stay():
    assert not folded(PRODUCT, op("m", "AddV2", "c", "s"), TAIL[1])[1].changed
    graph, _ = folded(PRODUCT, TAIL[0], op("b", "AddV2", "m", "o"), op("y", "Sub", "b", "s"))
    assert gx.matches(graph["y"], ("Sub", ("BiasAdd", "MatMul", "Const"), "Const"))


@pytest.mark.parametrize(
    ("readers", "folds"),
    [
        ([op("y", "Floor", "b")], False),
        ([op("r", "Relu", "b"), op("y", "Sqrt", "r")], False),
        ([op("y", "RealDiv", "x", "b")], False),
        ([const("e", 0.45), op("y", "Pow", "b", "e")], False),
        ([op("y", "RealDiv", "b", "x")], True),
        ([const("e", 3.0), op("y", "Pow", "b", "e")], True),
        ([op("r", "Square", "b"), op("y", "Sqrt", "r")], True),
        ([op("r", "MatMul", "b", "w"), op("y", "Floor", "r")], True),
    ],
)
def test_a_layer_stays_if_its_rounding_is_magnified(readers, folds):
    assert folded(PRODUCT, TAIL[0], op("b", "AddV2", "m", "o"), *readers)[1].changed == folds


@pytest.mark.parametrize(("last", "folds"), [(op("y", "Tanh", "b"), False), (op("y", "MatMul", "b", "w"), True)])
def test_a_tiny_offset_is_kept_for_an_output(last, folds):
    steps = [op("d", "Sub", "c", "o"), op("m", "Mul", "d", "s"), const("tiny", 1e-6), op("b", "AddV2", "m", "tiny")]
    assert folded(PRODUCT, *steps, last)[1].changed == folds


def test_integers_stay():
    nodes = [placeholder("i", I32), const("n", 2, dtype=I32), op("h", "Div", "i", "n", T=I32)]
    assert not folded(*nodes, op("y", "Mul", "h", "n", T=I32))[1].changed


@pytest.mark.parametrize(
    ("attrs", "reason"),
    [({}, "it is in training mode"), ({"is_training": False}, "it is preserved, or its other outputs are used")],
)
def test_a_norm_that_stays_is_reported(attrs, reason):
    _, report = folded(op("y", "FusedBatchNormV3", "x", "s", "o", "o", "s", U=F32, **attrs))
    assert not report.changed and report.passes[0].skipped == {reason: ["y"]}


@pytest.mark.parametrize(
    ("steps", "is_named"),
    [([op("b", "Mul", "c", "s")], False), ([op("m", "Mul", "c", "s"), op("b", "AddV2", "m", "o")], True)],
)
def test_only_a_batch_norm_is_said_to_stay(steps, is_named):
    _, report = folded(PRODUCT, *steps, op("y", "Floor", "b"))
    assert not report.changed and ("the batch norm after this layer stays" in str(report)) == is_named


def test_a_layer_normalization_gets_no_remark():
    rows = [const("shape", 1, -1, 2, 1, dtype=I32), op("r", "Reshape", "x", "shape"), const("ones", 1.0, 1.0)]
    _, report = folded(*rows, op("y", "FusedBatchNormV3", "r", "ones", "o", "o", "s", U=F32, data_format="NCHW"))
    assert not report.passes[0].skipped


def test_a_norm_in_a_branch_gets_the_advice_to_pin():
    branch = [placeholder("training", gx.DType.bool_), op("switch", "Switch", "x", "training")]
    _, report = folded(*branch, op("y", "FusedBatchNormV3", "switch:1", "s", "o", "o", "s", U=F32))
    assert "--pin" in str(report)
