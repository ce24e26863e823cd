"""The examples for cleanup and folding."""

import numpy as np

from tests.pass_examples.parts import (
    BRANCHES,
    CUTS,
    PLAIN,
    PassExample,
    after_erf,
    at,
    batch_norm,
    choice,
    conv,
    counter,
    scaling,
    weights,
    without,
)
from tests.support import (
    BOOL,
    F32,
    I32,
    RESOURCE,
    array,
    call,
    const,
    funcs,
    node,
    op,
)

SPARE = [*PLAIN, op("spare", "Cos", "h")]


CLEANUP = [
    PassExample("prune", SPARE, without("Cos"), aside=["spare"], exceptions=CUTS),
    PassExample("strip-unused-nodes", SPARE, without("Cos"), aside=["spare"], exceptions=CUTS),
    PassExample(
        "remove-unused-functions",
        [call("y", "scale", "x")],
        lambda module: "sine" not in module.functions,
        functions=BRANCHES,
    ),
    PassExample("remove-identities", [op("y", "StopGradient", "x")], without("StopGradient"), label="forwarding"),
    PassExample(
        "remove-identities",
        after_erf(op("copy", "Identity", "h"), op("y", "Sin", "copy")),
        at("y", lambda y: y.inputs[0].node.op == "Erf"),
        label="identity",
    ),
    PassExample(
        "merge-duplicate-nodes",
        [
            *(const(f"k{twin}", 0.5) for twin in (1, 2)),
            *(op(f"p{twin}", "Maximum", "x", f"k{twin}") for twin in (1, 2)),
            op("y", "Mul", "p1", "p2"),
        ],
        lambda module: sum(n.op == "Maximum" for n in module.nodes()) == 1,
    ),
]

FOLDING = [
    PassExample(
        "simplify",
        [
            const("swap", 0, 2, 1, 3, dtype=I32),
            op("t", "Transpose", "x", "swap"),
            op("y", "Transpose", "t", "swap"),
        ],
        without("Transpose"),
        label="transposes",
    ),
    PassExample(
        "simplify",
        [
            const("keep", 1.0),
            op("sizes", "Shape", "x"),
            op("u", "RandomUniform", "sizes", T=I32, dtype=F32),
            op("sum", "AddV2", "keep", "u"),
            op("mask", "Floor", "sum"),
            op("y", "Mul", "x", "mask"),
        ],
        without("RandomUniform", "Floor"),
        label="dropout",
    ),
    PassExample(
        "simplify",
        [
            array("margins", np.int32([[0, 0], [0, 1], [0, 1], [0, 0]])),
            op("padded", "Pad", "x", "margins"),
            weights("w", 2, 2, 2, 2),
            op("y", "Conv2D", "padded", "w", strides=[1, 1, 1, 1], padding="VALID"),
        ],
        without("Pad"),
        label="padding",
    ),
    PassExample(
        "fold-constants",
        [const("squares", 0.25, 4.0), op("root", "Sqrt", "squares"), const("k", 0.5), op("y", "Maximum", "root", "k")],
        without("Sqrt", "Maximum"),
        label="values",
    ),
    PassExample(
        "fold-constants",
        [
            const("sizes", -1, 32, dtype=I32),
            op("flat", "Reshape", "x", "sizes"),
            op("rank", "Rank", "flat"),
            node("y", "Cast", "rank", SrcT=I32, DstT=F32),
        ],
        without("Rank"),
        label="shapes",
    ),
    PassExample(
        "fold-constants",
        [
            const("known", True, dtype=BOOL),
            op("fork", "Switch", "x", "known"),
            op("never", "Cos", "fork"),
            op("always", "Sin", "fork:1"),
            op("y", "Merge", "never", "always", N=2),
        ],
        without("Cos"),
        aside=["never"],
        label="switch",
    ),
    PassExample(
        "fold-constants",
        [const("known", True, dtype=BOOL), choice("StatelessIf", "known", "x")],
        without("StatelessIf"),
        functions=BRANCHES,
        label="if",
    ),
    PassExample(
        "fold-constants",
        [
            const("known", True, dtype=BOOL),
            # TensorFlow marks every If that it builds for lowering, which prunes it output by output.
            choice(
                "If",
                "known",
                "x",
                "tally",
                Tin=[F32, RESOURCE],
                then="f",
                otherwise="g",
                _lower_using_switch_merge=True,
            ),
        ],
        without("If"),
        functions=[scaling("f", counts=True), scaling("g", counts=True)],
        outer=[counter("tally")],
        label="if-with-effect",
    ),
    PassExample(
        "fold-constants",
        [
            const("index", 1, dtype=I32),
            node("y", "StatelessCase", "index", "x", Tin=[F32], Tout=[F32], branches=funcs("sine", "scale")),
        ],
        without("StatelessCase"),
        functions=BRANCHES,
        label="case",
    ),
    PassExample(
        "fold-batch-norms",
        [weights("w", 2, 2, 2, 2), conv("c", "x", "w"), *batch_norm("c")],
        without("FusedBatchNormV3"),
        label="fused",
    ),
    PassExample(
        "fold-batch-norms",
        [weights("w", 2, 2, 2, 2), conv("c", "x", "w"), const("scale", 0.5, 1.5), op("y", "RealDiv", "c", "scale")],
        without("RealDiv"),
        label="arithmetic",
    ),
]
