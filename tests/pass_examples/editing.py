"""The examples for lowering, the old recipes, repair, editing and state."""

import atexit
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.pass_examples.control_flow import TENSOR_ARRAYS
from tests.pass_examples.parts import (
    CUTS,
    PLAIN,
    SUM,
    Instead,
    PassExample,
    after_erf,
    at,
    batch_norm,
    casts,
    conv,
    some,
    weights,
    without,
)
from tests.support import (
    F32,
    I32,
    array,
    const,
    node,
    op,
    placeholder,
    shape,
    shapes,
)

_SCRATCH = TemporaryDirectory()
atexit.register(_SCRATCH.cleanup)
FROZEN = [const("v", 1.0, 2.0), const("axes", 0, 1, 2, dtype=I32), op("d", "Mean", "x", "axes")]


def _saved(**arrays):
    """An .npz file that lasts as long as the process."""
    np.savez(path := Path(_SCRATCH.name, "weights.npz"), **arrays)
    return path


def is_after_its_inputs(vertex):
    order = list(vertex.graph)
    return all(order.index(value.node) < order.index(vertex) for value in vertex.inputs)


LOWERING = [
    PassExample("legalize-ops(target=onnx)", [op("y", "Erfc", "x")], without("Erfc"), exceptions=CUTS),
    PassExample("downgrade-ops", SUM, without("AddV2"), label="add"),
    PassExample("downgrade-ops", batch_norm("x"), without("FusedBatchNormV3"), label="batch-norm"),
    PassExample(
        "flatten-atrous-conv",
        [
            const("rate", 2, 2, dtype=I32),
            array("paddings", np.full((2, 2), 2, np.int32)),
            array("crops", np.zeros((2, 2), np.int32)),
            weights("w", 3, 3, 2, 2),
            op("s", "SpaceToBatchND", "x", "rate", "paddings"),
            conv("c", "s", "w", "VALID"),
            op("y", "BatchToSpaceND", "c", "rate", "crops"),
        ],
        without("SpaceToBatchND", "BatchToSpaceND"),
    ),
    PassExample(
        "convert-layout",
        [
            weights("bias", 4),
            weights("gain", 4, 1, 2),
            const("order", 0, 2, 3, 1, dtype=I32),
            const("back", 0, 3, 1, 2, dtype=I32),
            op("b", "BiasAdd", "x", "bias", data_format="NCHW"),
            op("m", "Mul", "b", "gain"),
            op("t", "Transpose", "m", "order"),
            op("u", "Transpose", "t", "back"),
            op("y", "BiasAdd", "u", "bias", data_format="NCHW"),
        ],
        lambda module: all(n.attrs.get("data_format") != "NCHW" for n in module.nodes()),
    ),
]


def _fusing(step, *, resizes, pads):
    """A convolution of the mean image, since the fused kernels take no batch."""
    nodes = [const("first", 0, dtype=I32), op("mean", "Mean", "x", "first", keep_dims=True)]
    nodes += [const("sizes", 1, 4, 4, 2, dtype=I32), op("image", "Reshape", "mean", "sizes")]
    if resizes:
        side = 4 if pads else 6
        nodes += [const("size", side, side, dtype=I32), op("resized", "ResizeBilinear", "image", "size")]
    if pads:
        margins = array("margins", np.int32([[0, 0], [1, 1], [1, 1], [0, 0]]))
        nodes += [margins, op("padded", "MirrorPad", nodes[-1].name, "margins", mode="REFLECT")]
    nodes += [weights("w", 3, 3, 2, 2), conv("y", nodes[-1].name, "w", "VALID")]
    return PassExample(step, nodes, without("Conv2D"))


OLD_RECIPES = [
    _fusing("fuse-pad-and-conv", resizes=False, pads=True),
    _fusing("fuse-resize-and-conv", resizes=True, pads=False),
    _fusing("fuse-resize-pad-and-conv", resizes=True, pads=True),
    PassExample("insert-logging(op=Erf, first_n=0)", PLAIN, some("Print")),
    PassExample(
        "backport-concatv2",
        [
            const("axis", -1, dtype=I32),
            op("parts", "Split", "axis", "x", num_split=2),
            op("y", "ConcatV2", "parts:1", "parts", "axis", N=2),
        ],
        without("ConcatV2"),
    ),
    PassExample("backport-tensor-array-v3", TENSOR_ARRAYS[0].nodes, without("TensorArrayV3")),
]

REPAIR = [
    PassExample(
        "lower-ref-ops",
        [*FROZEN, op("y", "AssignSub", "v", "d")],
        without("AssignSub"),
        means=[op("y", "Sub", "v", "d")],
        label="ref",
    ),
    PassExample(
        "lower-ref-ops",
        [
            *FROZEN,
            node("write", "AssignSubVariableOp", "v", "d", dtype=F32),
            node("y", "ReadVariableOp", "v", "^write", dtype=F32),
        ],
        without("AssignSubVariableOp"),
        means=[op("write", "Sub", "v", "d"), op("y", "Identity", "write")],
        label="resource",
    ),
    PassExample(
        "remove-stale-attrs",
        after_erf(op("y", "Sin", "h", _output_shapes=shapes([7], [7]))),
        at("y", lambda y: "_output_shapes" not in y.attrs),
        means=PLAIN,
        label="hint",
    ),
    PassExample(
        "remove-stale-attrs",
        after_erf(op("y", "Sin", "h", _class=["loc:@gone"])),
        at("y", lambda y: "gone" not in str(y.attrs.get("_class"))),
        means=PLAIN,
        label="colocation",
    ),
    PassExample(
        "remove-device",
        after_erf(op("y", "Sin", "h", device="/job:worker/gpu:3")),
        at("y", lambda y: not y.device),
        means=PLAIN,
        exceptions=dict.fromkeys(["device", "colocation"], (Instead.MOVES, "it clears every device")),
    ),
    PassExample(
        "report-retired-ops",
        [array("band", np.int64(1)), op("y", "BatchMatrixBandPart", "x", "band", "band")],
        without("BatchMatrixBandPart"),
        producer=13,
        exceptions={"*": (Instead.REPORTS, "it only reports")},
    ),
]

EDITING = [
    PassExample(
        "pin-input(name=gain, value=0.5)",
        [op("y", "Mul", "x", "gain")],
        at("gain", lambda gain: gain.op == "Const"),
        outer=[placeholder("gain", sizes=[])],
        means=[const("gain", 0.5)],
    ),
    PassExample("obfuscate-names", PLAIN, some("Erf", lambda h: h.name != "h")),
    PassExample(
        "remove-attribute(attribute_name=Truncate, op_name=Cast)",
        casts(Truncate=True),
        at("y", lambda y: "Truncate" not in y.attrs),
    ),
    PassExample(
        "remove-control-dependencies",
        after_erf(op("y", "Sin", "x", "^h")),
        at("y", lambda y: not y.control_inputs),
        exceptions={
            "*": (Instead.LOSES_EFFECTS, "nodes no longer wait for updates"),
            **dict.fromkeys(["loop", "branch"], (Instead.STAYS, "control inputs from within a loop or branch stay")),
        },
    ),
    PassExample("remove-nodes(op=Snapshot)", [op("y", "Snapshot", "x")], without("Snapshot")),
    PassExample(
        "rename-attribute(old_attribute_name=slope, new_attribute_name=alpha)",
        [op("y", "LeakyRelu", "x", slope=0.5)],
        at("y", lambda y: "alpha" in y.attrs),
        means=[op("y", "LeakyRelu", "x", alpha=0.5)],
    ),
    PassExample(
        "rename-node(old_node_name=y, new_node_name=renamed)",
        PLAIN,
        some("Sin", lambda y: y.name == "renamed"),
        exceptions={"function": (Instead.REFUSES, "it names a node of the main graph")},
    ),
    PassExample(
        "rename-nodes(pattern=^h$, replacement=renamed)",
        PLAIN,
        some("Erf", lambda h: h.name == "renamed"),
        exceptions={"function": (Instead.STAYS, "it renames the nodes of the main graph")},
    ),
    PassExample(
        "replace-subgraph(inputs=x, outputs=y, op=Erfc)",
        after_erf(op("y", "Sub", "one", "h"), const("one", 1.0)),
        without("Erf"),
        exceptions={"function": (Instead.REFUSES, "it names tensors of the main graph")},
    ),
    PassExample(
        f'replace-weights(file="{_saved(gain=np.float32(0.25))}")',
        [op("y", "Mul", "x", "gain")],
        at("gain", lambda gain: gain.op == "Const" and gain.attrs["value"] == 0.25),
        outer=[const("gain", 0.5)],
        means=[const("gain", 0.25)],
    ),
    PassExample(
        "legalize-names",
        after_erf(op("not legal", "Identity", "h"), op("y", "Sin", "not legal")),
        at("y", lambda y: y.inputs[0].node.name == "not_legal"),
        means=PLAIN,
        aside=["not legal"],
    ),
    PassExample("rename-op(old_op_name=AddV2, new_op_name=Add)", SUM, without("AddV2")),
    PassExample('set-device(device="/job:localhost/device:CPU:1")', PLAIN, at("y", lambda y: "localhost" in y.device)),
    PassExample("sort-by-execution-order", PLAIN[::-1], at("y", is_after_its_inputs)),
]

STATE = [
    PassExample(
        "expose-state(variables=v) pin-input(name=state_in/v, value=0)",  # the original has no such input to feed
        [node("write", "AssignVariableOp", "v", "x", dtype=F32), node("y", "ReadVariableOp", "v", "^write", dtype=F32)],
        lambda module: "state_out/v" in module.graph,
        outer=[node("v", "VarHandleOp", dtype=F32, shape=shape(None), shared_name="v")],
    ),
]
