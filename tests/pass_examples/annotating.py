"""The examples for attributes, islands, shapes and number formats."""

import numpy as np

import graphxform as gx
from tests.pass_examples.parts import (
    F16,
    HINTED,
    PLAIN,
    Instead,
    PassExample,
    at,
    casts,
    conv,
    some,
    weights,
    without,
)
from tests.support import (
    F32,
    I32,
    QUINT8,
    array,
    const,
    islands,
    node,
    node_defs,
    op,
    placeholder,
    shapes,
)


def saves_a_hint(module):
    return any(n.name == "y" and "_output_shapes" in n.attr for n in node_defs(gx.to_graph_def(module)))


def is_wrapped(module):
    return any(n.op == "Erf" for island in islands(gx.to_graph_def(module)) for n in island.node_def)


def is_tied(vertex):
    return vertex.inputs[0].node.op == "Reshape"


RANGE = [const("low", -2.0), const("high", 2.0)]
QUANTIZED_WEIGHT = [
    const("w", 3, 200, dtype=QUINT8),
    *RANGE,
    op("d", "Dequantize", "w", "low", "high", T=QUINT8),
    op("y", "Mul", "x", "d"),
]
QUANTIZED_INPUT = [
    *RANGE,
    op("q", "QuantizeV2", "x", "low", "high", T=QUINT8),
    op("y", "Dequantize", "q", "q:1", "q:2", T=QUINT8),
]
WEIGHTED = [weights("w", 4, 4, 2), op("y", "Mul", "x", "w")]

ATTRIBUTES = [
    PassExample("consolidate-attrs", HINTED, at("y", lambda y: "_output_shapes" not in y.attrs)),
    PassExample(
        "prepare-for-export", HINTED, at("y", lambda y: "_output_shapes" in y.attrs), prepare="consolidate-attrs"
    ),
    PassExample("strip-default-attrs", casts(Truncate=False), at("y", lambda y: "Truncate" not in y.attrs)),
    PassExample("add-default-attrs", casts(), at("y", lambda y: "Truncate" in y.attrs)),
]

ISLANDS = [
    PassExample(
        "wrap-islands",
        PLAIN,
        is_wrapped,
        exceptions=dict.fromkeys(
            ("device", "colocation"), (Instead.MOVES, "`out` is computed in the island; its name goes to a copy")
        ),
    ),
    PassExample("unwrap-islands", PLAIN, lambda module: not is_wrapped(module), prepare="wrap-islands"),
]

SHAPES = [
    PassExample(
        "infer-shapes",
        [const("sizes", -1, 4, 4, 2, dtype=I32), op("y", "Reshape", "x", "sizes")],
        at("y", lambda y: y.outputs[0].type.rank == 4),
    ),
    PassExample("infer-shapes(annotate=true)", PLAIN, saves_a_hint, label="annotate"),
    PassExample(
        "set-input-shape(name=gain, shape=2)",
        [op("g", "Square", "gain", _output_shapes=shapes([None])), op("y", "Mul", "x", "g")],
        at("g", lambda g: g.outputs[0].type.shape == (2,)),
        outer=[placeholder("gain", sizes=[None])],
        feeds={"gain:0": [0.5, 1.5]},
    ),
    PassExample(
        "set-batch-size(size=2, inputs=gain)",
        [op("g", "Square", "gain", _output_shapes=shapes([None])), op("y", "Mul", "x", "g")],
        at("g", lambda g: g.outputs[0].type.shape == (2,)),
        outer=[placeholder("gain", sizes=[None])],
        feeds={"gain:0": [0.5, 1.5]},
    ),
    PassExample("tie-dynamic-shapes", PLAIN, some("Sin", is_tied), prepare="infer-shapes"),
    PassExample("tie-dynamic-shapes(share=true)", PLAIN, some("Sin", is_tied), prepare="infer-shapes", label="share"),
    PassExample("untie-dynamic-shapes", PLAIN, without("Reshape", "Shape"), prepare="infer-shapes tie-dynamic-shapes"),
]

QUANTIZED = [
    PassExample("legalize-types", QUANTIZED_WEIGHT, some("Bitcast"), label="weight"),
    PassExample("legalize-types(keep_io=true)", QUANTIZED_WEIGHT, some("Bitcast"), label="keep-io"),
    PassExample("lower-quantized", QUANTIZED_WEIGHT, without("Dequantize"), label="weight", tolerance=1e-4),
    # One level is 4 / 255, and a loop's iterations add up.
    PassExample("lower-quantized", QUANTIZED_INPUT, without("QuantizeV2", "Dequantize"), label="input", tolerance=0.05),
    PassExample("quantize-weights(minimum_size=32)", WEIGHTED, at("w", lambda w: w.op == "Dequantize"), tolerance=0.02),
    PassExample(
        "round-weights(num_steps=16)",
        WEIGHTED,
        at("w", lambda w: len(np.unique(w.attrs["value"])) <= 16),
        tolerance=0.1,
    ),
    PassExample(
        "convert-precision(dtype=float16, minimum_size=32)",
        WEIGHTED,
        at("w", lambda w: w.op == "Cast"),
        tolerance=0.002,
        label="weights",
    ),
    PassExample(
        "convert-precision(dtype=float16, compute=true)",
        [weights("w", 2, 2, 2, 2), conv("c", "x", "w"), op("y", "Tanh", "c")],
        some("Tanh", lambda y: y.attrs["T"] == F16),
        tolerance=0.02,
        label="compute",
    ),
    PassExample(
        "convert-precision(dtype=float32)",
        [
            array("w", np.float16([0.5, 0.25])),
            node("h", "Cast", "x", SrcT=F32, DstT=F16),
            op("m", "Mul", "h", "w", T=F16),
            node("y", "Cast", "m", SrcT=F16, DstT=F32),
        ],
        some("Mul", lambda m: m.attrs["T"] == F32 and m.inputs[1].node.name.startswith("w")),
        tolerance=0.005,
        label="back",
    ),
]
