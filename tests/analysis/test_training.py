import pytest

import graphxform as gx
from graphxform.analysis import training
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.value_flow import ValueFlow
from graphxform.running.input_spec import InputSpec
from graphxform.running.usage import InputUsage


def scalar(graph, name, dtype):
    return graph.add("Placeholder", name=name, attrs={"dtype": dtype, "shape": gx.Shape([])})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("is_training", False),
        ("phase", False),
        ("keras_learning_phase", False),
        ("use_dropout", False),
        ("latest", False),
        ("not_training", True),
        ("no_dropout", True),
        ("deterministic", True),
        ("net/is_test", True),
        ("phase_eval", True),
    ],
)
def test_inspect_and_compare_give_a_flag_the_same_value(name, value):
    module = gx.Module()
    flag = scalar(module.graph, name, "bool")
    module.graph.add("Switch", [module.graph.constant(1.0), flag])
    spec = InputSpec(name, flag.outputs[0].type, [(InputUsage(module), flag.outputs[0])])
    assert training.flags(module) == {flag: str(value).lower()}
    assert spec.for_inference(is_shared=False) is value


def dropout(graph, form, number):
    sample = graph.add("RandomUniform", [graph.constant([4], "int32")], attrs={"dtype": "float32"})
    if form.startswith("1-"):
        number = graph.add("Sub", [graph.constant(1.0), number])
    if form.endswith("floor"):
        mask = graph.add("Floor", [graph.add("AddV2", [number, sample])])
    else:
        mask = graph.add("Cast", [graph.add("GreaterEqual", [sample, number])], attrs={"DstT": "float32"})
    return graph.add("Mul", [mask, graph.constant([1.0, 2, 3, 4])])


@pytest.mark.parametrize(("form", "off"), [("floor", 1), ("1-floor", 0), ("compare", 0), ("1-compare", 1)])
@pytest.mark.parametrize("in_function", [False, True])
def test_the_value_that_turns_dropout_off(form, off, in_function):
    module = gx.Module()
    number = scalar(module.graph, "p", "float32")
    if in_function:
        layer = module.add_function("layer")
        layer.add_result("y", dropout(layer.graph, form, layer.add_argument("p", "float32")))
        module.graph.add("StatefulPartitionedCall", [number], attrs={"f": layer})
    else:
        dropout(module.graph, form, number)
    assert training.rate_for_inference(number.outputs[0], ValueFlow(CallGraph(module).sites)) == off
    assert training.flags(module) == {number: str(off)}


@pytest.mark.parametrize(("rate", "drops"), [(0.5, True), (0.0, False)])
def test_a_constant_rate_drops_unless_it_is_zero(rate, drops):
    graph = gx.Module().graph
    dropout(graph, "compare", graph.constant(rate))
    assert [node.op for node in training.dropouts(graph)] == (["GreaterEqual"] if drops else [])


def test_training_infrastructure_is_known_by_op_and_by_scope():
    ops = ["SaveV2", "ResourceApplyAdam", "ScalarSummary", "VarIsInitializedOp", "MatMul"]
    assert list(map(training.infrastructure_op, ops)) == ["saver", "optimizer", "summary", "initializer", None]
    names = ["tower/gradients_1/mul", "w/Initializer/zeros", "saver_filename", "my_gradients/x"]
    assert list(map(training.infrastructure_scope, names)) == ["gradient", "initializer", "saver", None]
