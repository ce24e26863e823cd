import copy

import numpy as np
import pytest

import graphxform as gx
from tests.support import F32, I32, TESTDATA, const, load, node, op, placeholder, shape, shapes, show, transformed


@pytest.fixture
def module():
    return load(
        placeholder("x"),
        node("gate", "NoOp"),
        op("h", "Tanh", "x:0", "^gate", device="/cpu:0"),
        op("y", "Relu", "h:0", _class=["loc:@h"]),
        node("after", "NoOp", "^h"),
    )


@pytest.fixture
def graph(module):
    return module.graph


def written(module, name):
    return next(n for n in gx.to_graph_def(module).node if n.name == name)


def test_add_infers_types_and_counts(graph):
    axis = graph.constant(0)
    joined = graph.add("ConcatV2", [graph["x"], graph.value("h"), axis], control_inputs=[graph["gate"]])
    assert dict(joined.attrs) == {"N": 2, "T": F32, "Tidx": I32}
    assert show(graph)[-1] == "ConcatV2 = ConcatV2(x, h, Const, ^gate)"
    assert graph.add("Relu", [joined]).name == "Relu"
    assert graph.add("Relu", [joined]).name == "Relu_1"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g.add("Relu", [g["x"]], name="y"), "already has a node named 'y'"),
        (lambda g: g.add("Relu", [g["x"]], name="a b"), "does not allow"),
        (lambda g: g.add("Cast", [g["x"]]), "needs the attribute 'DstT'"),
        (lambda g: g.add("Relu", [load(placeholder("z")).graph["z"]]), "not a node of the main graph"),
        (lambda g: g.remove(g["x"]), "used by 'h'"),
        (lambda g: g.remove(g["gate"]), "used by 'h'"),
        (lambda g: g.rename(g["x"], "y"), "already has a node"),
        (lambda g: g.replace(g["h"], g["y"]), "which it needs"),
        (lambda g: g["y"].set_input(1, g["x"]), "no input 1"),
        (lambda g: g["y"].set_inputs([]), "takes the inputs"),
        (lambda g: g["y"].remove_control_input(g["x"]), "not a control input"),
        (lambda g: g["y"].attrs.update(T=1.5), "attribute 'T'"),
        (lambda g: setattr(g["h"], "op", "NoOp"), "'h:0' would be gone"),
    ],
)
def test_a_refused_edit_changes_nothing(module, edit, message):
    before = gx.to_graph_def(module)
    with pytest.raises(gx.EditError, match=message):
        edit(module.graph)
    assert gx.to_graph_def(module) == before


def test_remove_takes_nodes_that_only_use_each_other(graph):
    h = graph["h"]
    graph.remove(h, graph["y"], graph["after"])
    assert show(graph) == ["x = Placeholder()", "gate = NoOp()"]
    with pytest.raises(gx.EditError, match="was removed"):
        h.set_input(0, graph["x"])


def test_remove_drops_colocations_with_the_node(module, graph):
    graph["y"].set_input(0, graph["x"])
    graph.remove(graph["h"], graph["after"])
    assert "_class" not in written(module, "y").attr


def test_rename_is_followed_by_inputs_and_colocations_and_keeps_the_order(module, graph):
    graph["h"].name = "hidden"
    assert [n.name for n in graph] == ["x", "gate", "hidden", "y", "after"]
    assert list(written(module, "y").input) == ["hidden"]
    assert list(written(module, "after").input) == ["^hidden"]
    assert graph["y"].attrs["_class"] == ["loc:@hidden"]
    assert list(written(module, "hidden").input) == ["x:0", "^gate"]


def test_a_renamed_variable_keeps_its_identity():
    graph = load(node("v", "VariableV2", dtype=F32, shape=shape([]))).graph
    graph["v"].name = "w"
    assert graph["w"].attrs["shared_name"] == "v"


def test_a_replacement_inherits_name_device_and_control_edges(module, graph):
    graph.replace(graph["h"], graph.add("Sigmoid", [graph["x"]]))
    assert show(graph)[2:] == ["y = Relu(h)", "after = NoOp(^h)", "h = Sigmoid(x, ^gate)"]
    assert graph["h"].device == "/cpu:0"
    assert gx.verify(module) == []


def test_replace_uses_spares_the_new_node(graph):
    graph.value("h").replace_uses(graph.add("Abs", [graph["h"]]))
    assert {"y = Relu(Abs)", "Abs = Abs(h)"} <= set(show(graph))


def test_control_inputs_keep_their_order_and_never_repeat(graph):
    for name in ("gate", "h", "x", "gate"):
        graph["y"].add_control_input(graph[name])
    graph["y"].remove_control_input(graph["x"])
    assert "y = Relu(h, ^gate, ^h)" in show(graph)


def test_set_inputs_updates_the_count(graph):
    total = graph.add("AddN", [graph["x"]])
    total.set_inputs([graph["x"], graph["h"], graph["x"]])
    assert total.attrs["N"] == 3


def test_an_attribute_and_its_values_are_retyped_together(graph):
    graph.value("y").type = gx.TensorType(F32, (2,))
    graph["y"].attrs["T"] = "int32"
    assert graph.value("y").type == gx.TensorType(I32, (2,))


def test_outputs_come_and_go_with_their_count(graph):
    parts = graph.add("Unpack", [graph["x"]], attrs={"num": 2})
    graph["y"].set_input(0, parts.outputs[1])
    parts.attrs["num"] = 3
    assert len(parts.outputs) == 3
    with pytest.raises(gx.EditError, match="'y' reads it"):
        parts.attrs["num"] = 1
    assert parts.attrs["num"] == 3


@pytest.mark.parametrize(
    "value",
    [
        "text",
        b"\xff",
        3,
        0.5,
        True,
        F32,
        gx.Shape([None, 2]),
        None,
        [],
        [1, 2],
        ["a"],
        [F32, I32],
        [gx.Shape([]), None],
        gx.FuncRef("f", {"k": [1], "g": gx.FuncRef("g")}),
        gx.AttrPlaceholder("T"),
    ],
    ids=repr,
)
def test_attributes_are_python_values_that_survive_a_file(module, value):
    module.graph["y"].attrs["_note"] = value
    back = gx.load(gx.to_graph_def(module)).graph["y"].attrs["_note"]
    assert (back, type(back)) == (value, type(value))


def test_the_signature_decides_an_attributes_kind_and_default(module, graph):
    leaky = graph.add("LeakyRelu", [graph["x"]])
    assert leaky.attrs["alpha"] == pytest.approx(0.2)
    assert "alpha" not in leaky.attrs
    leaky.attrs["alpha"] = 1
    graph["x"].attrs["shape"] = [-1, 3]
    assert written(module, "LeakyRelu").attr["alpha"].f == 1.0
    assert graph.value("x").shape == (None, 3)


def test_a_constant_is_a_read_only_array_and_takes_a_new_one():
    module = load(const("c", 1.0, 2.0, _output_shapes=shapes([2])))
    c = module.graph["c"]
    assert c.attrs["value"].tolist() == [1, 2]
    assert not c.attrs["value"].flags.writeable
    c.attrs["value"] = np.zeros((3, 1), np.int32)
    assert c.outputs[0].type == gx.TensorType(I32, (3, 1))
    assert written(module, "c").attr["_output_shapes"] == shapes([3, 1])


def test_a_quantized_constant_stays_quantized_when_its_values_change():
    c = load(const("c", 1, 2, dtype=gx.DType.qint8)).graph["c"]
    c.attrs["value"] = c.attrs["value"] * 2
    assert (c.outputs[0].dtype, c.attrs["value"].tolist()) == (gx.DType.qint8, [2, 4])


@pytest.mark.parametrize("before", ["none", "consolidate-attrs"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda g: g["conv1/Conv2D"].attrs.update(padding="VALID"),
        lambda g: g["image"].attrs.update(shape=[None, 16, 16, 3]),
        lambda g: setattr(g["conv1/Relu"], "op", "Softmax"),
        lambda g: g["conv1/Conv2D"].set_input(0, g.constant(np.zeros((1, 2, 2, 3), "f"))),
    ],
    ids=["attribute", "input shape", "op", "rewiring"],
)
def test_an_edit_that_can_change_shapes_voids_the_hints_after_it(before, edit):
    module = transformed(TESTDATA / "classifier.pb", before)
    edit(module.graph)
    assert written(module, "pool").attr["_output_shapes"] == shapes(None)
    assert written(module, "dense/weights").attr["_output_shapes"] == shapes([4, 10])


def test_new_weights_of_the_same_shape_keep_the_hints():
    module = gx.load(TESTDATA / "classifier.pb")
    module.graph["conv1/bias"].attrs["value"] = [1, 2, 3, 4]
    assert written(module, "pool").attr["_output_shapes"] == shapes([None, 4])


def test_adding_the_node_that_an_input_names_connects_it():
    module = load(op("y", "Relu", "x:0", "^x"))
    x = module.graph.add("Placeholder", name="x", attrs={"dtype": F32})
    assert (module.graph["y"].producers, gx.verify(module)) == ((x,), [])


def test_declared_outputs_follow_a_rename(module):
    module.outputs = ["y:0"]
    module.graph["y"].name = "z"
    assert module.outputs == ["z:0"]


def test_a_device_must_be_one(graph):
    graph["y"].device = "/job:a/replica:0/device:GPU:*"
    with pytest.raises(gx.EditError, match="not a device"):
        graph["y"].device = "cuda 0"


def test_a_module_refuses_to_be_copied_badly(module):
    with pytest.raises(TypeError, match="to_graph_def"):
        copy.deepcopy(module)
