import numpy as np
import pytest

import graphxform as gx
from tests.support import show

LOSSY = ["quantize-weights", "round-weights"]
WEIGHTS = np.random.default_rng(0).normal(size=1024).astype(np.float32)


def holding(weights):
    module = gx.Module()
    module.graph.constant(weights, name="w")
    return module


def test_quantizing_keeps_the_name_the_device_and_the_control_edges():
    module = holding(WEIGHTS)
    graph = module.graph
    graph["w"].add_control_input(graph.add("NoOp", name="p"))
    graph["w"].device = "/cpu:0"
    gx.transform(module, "quantize-weights")
    assert show(graph)[1:] == [
        "w_quantized_const = Const(^p)",
        "w_quantized_min = Const(^p)",
        "w_quantized_max = Const(^p)",
        "w = Dequantize(w_quantized_const, w_quantized_min, w_quantized_max)",
    ]
    assert {node.device for node in graph.find(name="w*")} == {"/cpu:0"} and graph["w"].attrs["mode"] == "MIN_FIRST"


def test_quantizing_avoids_names_that_are_taken():
    module = holding(WEIGHTS)
    other = module.graph.constant(1, name="w_quantized_min")
    gx.transform(module, "quantize-weights")
    assert not other.is_used and module.graph["w"].inputs[1].node.attrs["value"] == WEIGHTS.min()


@pytest.mark.parametrize("name", LOSSY)
@pytest.mark.parametrize(
    "weights",
    [WEIGHTS[:15], WEIGHTS.astype(np.float64), *(np.append(WEIGHTS, np.float32(x)) for x in (np.nan, -np.inf))],
    ids=["small", "double", "nan", "infinite"],
)
def test_constants_that_stay(name, weights):
    assert not gx.transform(holding(weights), name).changed


@pytest.mark.parametrize("name", LOSSY)
def test_an_input_stays(name):
    assert not gx.transform(holding(WEIGHTS), name, inputs=["w"]).changed


@pytest.mark.parametrize(
    "pipeline", ["quantize-weights(minimum_size=0)", *(f"round-weights(num_steps={n})" for n in (1, 2, 7, 256))]
)
@pytest.mark.parametrize("shift", [0, 100])
def test_a_second_run_changes_nothing(pipeline, shift):
    module = holding(WEIGHTS + np.float32(shift))
    assert gx.transform(module, pipeline).changed
    assert not gx.transform(module, pipeline).changed


@pytest.mark.parametrize("low", [0, -20], ids=["positive", "negative"])
def test_rounding_stays_within_the_range(low):
    module = holding(np.arange(low, low + 17, dtype=np.float32))
    gx.transform(module, "round-weights(num_steps=4)")
    assert (module.graph["w"].attrs["value"] - low).tolist() == [2] * 4 + [6] * 4 + [10] * 4 + [14] * 5


def test_rounding_leaves_equal_values():
    assert not gx.transform(holding(np.ones(20, np.float32)), "round-weights").changed


@pytest.mark.parametrize("pipeline", ["round-weights(num_steps=0)", "quantize-weights(minimum_size=-1)"])
def test_wrong_options(pipeline):
    with pytest.raises(gx.PipelineError, match="option"):
        gx.transform(holding(WEIGHTS), pipeline)


def atrous(rate=2, stride=1):
    module = gx.Module()
    graph = module.graph
    x, block = graph.add("Placeholder", name="x", attrs={"dtype": "float32"}), graph.constant([rate, rate])
    none, before = graph.constant([[0, 0], [0, 0]]), graph.add("NoOp", name="p")
    split = graph.add("SpaceToBatchND", [x, block, none], name="s", control_inputs=[before])
    w = graph.constant(np.float32([1, 2, 3, 4]).reshape(2, 2, 1, 1))
    attrs = {"strides": [1, stride, stride, 1], "padding": "VALID"}
    convolution = graph.add("Conv2D", [split, w], name="c", attrs=attrs, device="/cpu:0")
    graph.add("BatchToSpaceND", [convolution, block, none], name="y")
    return module


def test_flattening_dilates_the_filter():
    module = atrous()
    gx.transform(module, "flatten-atrous-conv")
    graph = module.graph
    assert show(graph) == ["x = Placeholder()", "p = NoOp()", "y/weights = Const(^p)", "y = Conv2D(x, y/weights)"]
    assert graph["y/weights"].attrs["value"].squeeze().tolist() == [[1, 0, 2], [0, 0, 0], [3, 0, 4]]
    assert (graph["y"].attrs["padding"], graph["y"].device) == ("VALID", "/cpu:0")


@pytest.mark.parametrize(
    ("options", "interface"),
    [({"stride": 2}, {}), ({"rate": 10**5}, {}), ({"rate": 0}, {}), ({}, {"keep": "c"}), ({}, {"inputs": ["s"]})],
)
def test_convolutions_that_stay(options, interface):
    assert not gx.transform(atrous(**options), "flatten-atrous-conv", **interface).changed
