"""unwrap-islands after the island, its call or its proxies were edited."""

import pytest
import tensorflow as tf

import graphxform as gx
from tests.oracle.support import X, assert_same_behaviour, building, islands, placeholder, run, variable


def wrapped_module():
    """The module, and the call of the island that computes `y`."""
    with building() as graph:
        total = variable("total", 0.0)
        tf.tanh(tf.sin(placeholder("x"), name="hidden"), name="y")
        tf.negative(total, name="reads")
    module = gx.load(graph)
    gx.transform(module, "standard")
    return module, module.graph["y"].inputs[0].node


def add_write(graph, **options):
    return graph.add("AssignAddVariableOp", [graph["total"], graph.constant(1.0)], **options)


def check_unwrap(module, *fetches):
    """Run the fetches before and after unwrapping, and return the variable's value at the end."""
    edited = gx.to_graph_def(module)
    gx.transform(module, "unwrap-islands")
    flat = gx.to_graph_def(module)
    assert not islands(flat)
    steps = [("total/Assign", {}), *[(name, {"x:0": X}) for name in fetches], ("reads:0", {})]
    return -assert_same_behaviour(edited, flat, steps)[-1]


@pytest.mark.parametrize("name", ["renamed", "hidden"])
def test_a_renamed_proxy(name):
    module, _ = wrapped_module()
    module.graph["y"].name = name
    assert check_unwrap(module, f"{name}:0") == 0


def test_a_new_node_under_an_inner_name():
    module, _ = wrapped_module()
    module.graph.add("Exp", [module.graph["x"]], name="hidden")
    assert check_unwrap(module, "y:0", "hidden:0") == 0


@pytest.mark.parametrize("waiting", ["call", "proxy"])
def test_a_new_control_input(waiting):
    module, call = wrapped_module()
    (call if waiting == "call" else module.graph["y"]).add_control_input(add_write(module.graph))
    assert check_unwrap(module, "y:0", "y:0") == 2


@pytest.mark.parametrize("awaited", ["call", "proxy"])
def test_a_new_control_user(awaited):
    module, call = wrapped_module()
    add_write(module.graph, name="after", control_inputs=[call if awaited == "call" else module.graph["y"]])
    assert check_unwrap(module, "after", "y:0") == 1


def test_a_new_control_result_runs_for_what_waits_for_the_call():
    module, call = wrapped_module()
    island = module.functions[call.attrs["f"].name]
    body = island.graph
    write = body.add("AssignAddVariableOp", [island.add_argument("handle", "resource"), body.constant(1.0)])
    island.add_control_result(write)
    island.is_stateful = True
    call.op = "StatefulPartitionedCall"
    call.set_inputs([*call.inputs, module.graph["total"]])
    module.graph.add("NoOp", name="after", control_inputs=[call])
    assert check_unwrap(module, "after", "after") == 2


def test_a_new_node_inside():
    module, call = wrapped_module()
    island = module.functions[call.attrs["f"].name]
    island.graph["y"].outputs[0].replace_uses(island.graph.add("Exp", [island.graph["y"]], name="x_1"))
    assert check_unwrap(module, "y:0") == 0


def test_a_result_that_became_the_argument_waits_for_the_calls_control_inputs():
    module, call = wrapped_module()
    island = module.functions[call.attrs["f"].name]
    island.results[0].set_input(0, island.arguments[0].value)
    island.graph.remove(*island.graph)
    call.add_control_input(add_write(module.graph))
    assert check_unwrap(module, "y:0") == 1


@pytest.mark.parametrize("options", ["", "(keep_io=true)"])
def test_legalizing_between_wrap_and_unwrap(options):
    with building() as graph:
        quantized = tf.quantization.quantize(placeholder("x"), -2.0, 2.0, tf.quint8, name="q")
        tf.quantization.dequantize(tf.reshape(quantized.output, [3, 1], name="bits"), *quantized[1:], name="y")
    results = []
    for pipeline in (f"legalize-types{options}", f"wrap-islands legalize-types{options} unwrap-islands"):
        module = gx.load(graph)
        gx.transform(module, pipeline, outputs="y,bits,q")
        results.append(gx.to_graph_def(module))
    steps = [(["y:0", "bits:0", "q:0", "q:1"], {"x:0": X})]
    assert not islands(results[1])
    assert (assert_same_behaviour(*results, steps)[0][0] == run(graph, steps)[0][0]).all()
