"""For every pass, a few nodes that it really changes. They are built from the protos, without TensorFlow.

A specimen reads `x`, a float32 tensor of shape `X_SHAPE`, and ends in `y`, a float32 tensor that broadcasts to it.
The conformance suite puts each into several settings, and the idempotence property into random graphs. A pass
joins both with one entry in `SPECIMENS`:

    Specimen("lower-erfc", [op("y", "Erfc", "x")], without("Erfc"))
"""

import atexit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    I32,
    QUINT8,
    RESOURCE,
    arg,
    array,
    call,
    const,
    func,
    funcs,
    function,
    islands,
    node,
    op,
    placeholder,
    shape,
    shapes,
    unary,
)

X_SHAPE = [None, 4, 4, 2]
_SCRATCH = TemporaryDirectory()
atexit.register(_SCRATCH.cleanup)
I64, F16 = gx.DType.int64, gx.DType.float16


class Instead(Enum):
    """What the conformance suite asserts where a pass, by its nature, cannot do all that the others do."""

    STAYS = auto()  # the change is not made
    REPORTS = auto()  # the whole graph is left as it is, and the report names `y`
    REFUSES = auto()  # the pass raises an error
    NEEDS_THE_FEED = auto()  # the graph runs only if its inputs are fed
    LOSES_EFFECTS = auto()  # effects may be lost, though none is gained
    MOVES = auto()  # the output is on the default device


@dataclass(frozen=True)
class Specimen:
    """A pass, as text or as a `gx.Pass`, and nodes for it to change.

    `done` says whether a module shows the change: it must be false before the pass and true after it.
    Nodes whose names differ only in a final digit are twins, and get the same control inputs.
    """

    step: str | gx.Pass
    nodes: Sequence
    done: Callable[[gx.Module], bool]
    _: KW_ONLY
    label: str = ""  # tells the specimens of one pass apart
    functions: Sequence = ()
    outer: Sequence = ()  # nodes that it reads and that stay in the main graph, outside any loop or branch
    feeds: Mapping = field(default_factory=dict)  # for the placeholders among those
    prepare: str = "none"  # a pipeline that runs first
    means: Sequence = ()  # stand-ins for nodes of the same names, where TensorFlow cannot run the original
    aside: Sequence[str] = ()  # nodes that never run, so that no setting may wait for them
    tolerance: float = 0.0  # the absolute error allowed to a lossy pass
    producer: int = 2474
    exceptions: Mapping[str, tuple[Instead, str]] = field(default_factory=dict)  # by setting, each with its reason

    @property
    def name(self):
        return self.step.partition("(")[0] if isinstance(self.step, str) else self.step.info.name

    def __str__(self):
        return f"{self.name}:{self.label}" if self.label else self.name

    def apply(self, source, **names):
        """The module after the pass, and the pass's report."""
        module = gx.load(source)
        gx.transform(module, self.prepare, **names)
        assert not self.done(module), "the specimen leaves the pass nothing to do"
        return module, gx.transform(module, [self.step], **names)


def without(*ops):
    """No node anywhere has one of these ops."""
    return lambda module: not any(n.op in ops for n in module.nodes())


def some(kind, test=lambda _: True):
    """Some node of this op passes the test."""
    return lambda module: any(n.op == kind and test(n) for n in module.nodes())


def at(name, test):
    """The node of this name passes the test, in whichever body it is."""
    return lambda module: any(n.name == name and test(n) for n in module.nodes())


def saves_a_hint(module):
    message = gx.to_graph_def(module)
    nodes = [*message.node, *(n for body in message.library.function for n in body.node_def)]
    return any(n.name == "y" and "_output_shapes" in n.attr for n in nodes)


def is_wrapped(module):
    return any(n.op == "Erf" for island in islands(gx.to_graph_def(module)) for n in island.node_def)


def is_after_its_inputs(vertex):
    order = list(vertex.graph)
    return all(order.index(value.node) < order.index(vertex) for value in vertex.inputs)


def _saved(**arrays):
    """An .npz file that lasts as long as the process."""
    np.savez(path := Path(_SCRATCH.name, "weights.npz"), **arrays)
    return path


def is_tied(vertex):
    return vertex.inputs[0].node.op == "Reshape"


def weights(name, *sizes, low=-0.5, high=0.5):
    return array(name, np.random.default_rng(list(name.encode())).uniform(low, high, sizes).astype(np.float32))


def conv(name, source, kernel, padding="SAME"):
    return op(name, "Conv2D", source, kernel, strides=[1, 1, 1, 1], padding=padding)


def counter(name):
    """A handle of the variable in which every effect is counted. Two handles share it only on one device."""
    return node(name, "VarHandleOp", device="/device:CPU:0", dtype=I64, shape=shape([]), shared_name="counter")


def count(name, handle, digit, *controls):
    """An effect, and the constant that it adds to the counter. Each effect counts in a hexadecimal digit of its own."""
    step = array(f"{name}/amount", np.int64(16**digit))
    return [step, node(name, "AssignAddVariableOp", handle, step.name, *controls, dtype=I64)]


def _scaling(name, *, counts=False):
    """A function that holds a constant, and perhaps an effect."""
    nodes = [const("k", 0.75), op("n", "Mul", "a", "k:output:0")]
    if not counts:
        return function(name, [arg("a")], nodes, [(arg("r"), "n:z:0")])
    effect = count("effect", "handle", 14)
    effect[1].input[1] += ":output:0"
    made = function(name, [arg("a"), arg("handle", RESOURCE)], nodes + effect, [(arg("r"), "n:z:0")], ["effect"])
    made.signature.is_stateful = True
    return made


def _if(kind, *inputs, Tin=(F32,), then="scale", otherwise="sine", **attrs):
    branches = {"then_branch": func(then), "else_branch": func(otherwise)}
    return node("y", kind, *inputs, Tcond=BOOL, Tin=list(Tin), Tout=[F32], **branches, **attrs)


def _after_erf(*nodes):
    return [op("h", "Erf", "x"), *nodes]


def _cast(**attrs):
    wide = gx.DType.float64
    return [node("h", "Cast", "x", SrcT=F32, DstT=wide), node("y", "Cast", "h", SrcT=wide, DstT=F32, **attrs)]


def _batch_norm(source):
    statistics = [weights(name, 2, low=0.5, high=1.5) for name in ("scale", "offset", "mean", "variance")]
    names = [n.name for n in statistics]
    return [*statistics, op("y", "FusedBatchNormV3", source, *names, U=F32, is_training=False)]


PLAIN = _after_erf(op("y", "Sin", "h"))
HINTED = _after_erf(op("y", "Sin", "h", _output_shapes=shapes(X_SHAPE)))
SUM = [const("k", 0.5), op("y", "AddV2", "x", "k")]
SPARE = [*PLAIN, op("spare", "Cos", "h")]
BRANCHES = [_scaling("scale"), unary("sine", "Sin")]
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
FROZEN = [const("v", 1.0, 2.0), const("axes", 0, 1, 2, dtype=I32), op("d", "Mean", "x", "axes")]

CUTS = {"fed": (Instead.NEEDS_THE_FEED, "it cuts the graph at its inputs")}

ATTRIBUTES = [
    Specimen("consolidate-attrs", HINTED, at("y", lambda y: "_output_shapes" not in y.attrs)),
    Specimen("prepare-for-export", HINTED, at("y", lambda y: "_output_shapes" in y.attrs), prepare="consolidate-attrs"),
    Specimen("strip-default-attrs", _cast(Truncate=False), at("y", lambda y: "Truncate" not in y.attrs)),
    Specimen("add-default-attrs", _cast(), at("y", lambda y: "Truncate" in y.attrs)),
]

ISLANDS = [
    Specimen(
        "wrap-islands",
        PLAIN,
        is_wrapped,
        exceptions=dict.fromkeys(
            ("device", "colocation"), (Instead.MOVES, "`out` is computed in the island; its name goes to a copy")
        ),
    ),
    Specimen("unwrap-islands", PLAIN, lambda module: not is_wrapped(module), prepare="wrap-islands"),
]

SHAPES = [
    Specimen(
        "infer-shapes",
        [const("sizes", -1, 4, 4, 2, dtype=I32), op("y", "Reshape", "x", "sizes")],
        at("y", lambda y: y.outputs[0].type.rank == 4),
    ),
    Specimen("infer-shapes(annotate=true)", PLAIN, saves_a_hint, label="annotate"),
    Specimen(
        "set-input-shape(name=gain, shape=2)",
        [op("g", "Square", "gain", _output_shapes=shapes([None])), op("y", "Mul", "x", "g")],
        at("g", lambda g: g.outputs[0].type.shape == (2,)),
        outer=[placeholder("gain", sizes=[None])],
        feeds={"gain:0": [0.5, 1.5]},
    ),
    Specimen(
        "set-batch-size(size=2, inputs=gain)",
        [op("g", "Square", "gain", _output_shapes=shapes([None])), op("y", "Mul", "x", "g")],
        at("g", lambda g: g.outputs[0].type.shape == (2,)),
        outer=[placeholder("gain", sizes=[None])],
        feeds={"gain:0": [0.5, 1.5]},
    ),
    Specimen("tie-dynamic-shapes", PLAIN, some("Sin", is_tied), prepare="infer-shapes"),
    Specimen("tie-dynamic-shapes(share=true)", PLAIN, some("Sin", is_tied), prepare="infer-shapes", label="share"),
    Specimen("untie-dynamic-shapes", PLAIN, without("Reshape", "Shape"), prepare="infer-shapes tie-dynamic-shapes"),
]

QUANTIZED = [
    Specimen("legalize-types", QUANTIZED_WEIGHT, some("Bitcast"), label="weight"),
    Specimen("legalize-types(keep_io=true)", QUANTIZED_WEIGHT, some("Bitcast"), label="keep-io"),
    Specimen("lower-quantized", QUANTIZED_WEIGHT, without("Dequantize"), label="weight", tolerance=1e-4),
    # One level is 4 / 255, and a loop's iterations add up.
    Specimen("lower-quantized", QUANTIZED_INPUT, without("QuantizeV2", "Dequantize"), label="input", tolerance=0.05),
    Specimen("quantize-weights(minimum_size=32)", WEIGHTED, at("w", lambda w: w.op == "Dequantize"), tolerance=0.02),
    Specimen(
        "round-weights(num_steps=16)",
        WEIGHTED,
        at("w", lambda w: len(np.unique(w.attrs["value"])) <= 16),
        tolerance=0.1,
    ),
    Specimen(
        "convert-precision(dtype=float16, minimum_size=32)",
        WEIGHTED,
        at("w", lambda w: w.op == "Cast"),
        tolerance=0.002,
        label="weights",
    ),
    Specimen(
        "convert-precision(dtype=float16, compute=true)",
        [weights("w", 2, 2, 2, 2), conv("c", "x", "w"), op("y", "Tanh", "c")],
        some("Tanh", lambda y: y.attrs["T"] == F16),
        tolerance=0.02,
        label="compute",
    ),
    Specimen(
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

CLEANUP = [
    Specimen("prune", SPARE, without("Cos"), aside=["spare"], exceptions=CUTS),
    Specimen("strip-unused-nodes", SPARE, without("Cos"), aside=["spare"], exceptions=CUTS),
    Specimen(
        "remove-unused-functions",
        [call("y", "scale", "x")],
        lambda module: "sine" not in module.functions,
        functions=BRANCHES,
    ),
    Specimen("remove-identities", [op("y", "StopGradient", "x")], without("StopGradient"), label="forwarding"),
    Specimen(
        "remove-identities",
        _after_erf(op("copy", "Identity", "h"), op("y", "Sin", "copy")),
        at("y", lambda y: y.inputs[0].node.op == "Erf"),
        label="identity",
    ),
    Specimen(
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
    Specimen(
        "simplify",
        [
            const("swap", 0, 2, 1, 3, dtype=I32),
            op("t", "Transpose", "x", "swap"),
            op("y", "Transpose", "t", "swap"),
        ],
        without("Transpose"),
        label="transposes",
    ),
    Specimen(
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
    Specimen(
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
    Specimen(
        "fold-constants",
        [const("squares", 0.25, 4.0), op("root", "Sqrt", "squares"), const("k", 0.5), op("y", "Maximum", "root", "k")],
        without("Sqrt", "Maximum"),
        label="values",
    ),
    Specimen(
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
    Specimen(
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
    Specimen(
        "fold-constants",
        [const("known", True, dtype=BOOL), _if("StatelessIf", "known", "x")],
        without("StatelessIf"),
        functions=BRANCHES,
        label="if",
    ),
    Specimen(
        "fold-constants",
        [
            const("known", True, dtype=BOOL),
            # TensorFlow marks every If that it builds for lowering, which prunes it output by output.
            _if(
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
        functions=[_scaling("f", counts=True), _scaling("g", counts=True)],
        outer=[counter("tally")],
        label="if-with-effect",
    ),
    Specimen(
        "fold-constants",
        [
            const("index", 1, dtype=I32),
            node("y", "StatelessCase", "index", "x", Tin=[F32], Tout=[F32], branches=funcs("sine", "scale")),
        ],
        without("StatelessCase"),
        functions=BRANCHES,
        label="case",
    ),
    Specimen(
        "fold-batch-norms",
        [weights("w", 2, 2, 2, 2), conv("c", "x", "w"), *_batch_norm("c")],
        without("FusedBatchNormV3"),
        label="fused",
    ),
    Specimen(
        "fold-batch-norms",
        [weights("w", 2, 2, 2, 2), conv("c", "x", "w"), const("scale", 0.5, 1.5), op("y", "RealDiv", "c", "scale")],
        without("RealDiv"),
        label="arithmetic",
    ),
    Specimen("fold-batch-norms", _batch_norm("x"), without("FusedBatchNormV3"), label="no-layer"),
]


def _lacks(name):
    return lambda module: all(n.name != name for n in module.nodes())


def _is_large(source, *pivot):
    """Whether the squares of a tensor's elements sum to more than 2."""
    return [const("one", 1.0, inputs=pivot), op("size", "L2Loss", source), op("test", "Greater", "size", "one")]


_TEST = _is_large("x")
_IS_LARGE = function(
    "is_large",
    [arg("a")],
    [*_is_large("a")[:2], op("test", "Greater", "size:output:0", "one:output:0")],
    [(arg("r", BOOL), "test:z:0")],
)
_FRAME = [
    op("enter", "Enter", "x", frame_name="shrinking"),
    op("head", "Merge", "enter", "again", N=2),
    *_is_large("head", "^head"),
    node("on", "LoopCond", "test"),
    op("fork", "Switch", "head", "on"),
    op("smaller", "Softsign", "fork:1"),
    op("again", "NextIteration", "smaller"),
    op("left", "Exit", "fork"),
    op("y", "Sin", "left"),
]

CONTROL_FLOW = [
    Specimen(
        "inline-calls", [call("y", "scale", "x")], without("PartitionedCall"), functions=BRANCHES[:1], label="pure"
    ),
    Specimen(
        "inline-calls",
        [call("y", "f", "x", "tally", Tin=[F32, RESOURCE], kind="StatefulPartitionedCall")],
        without("StatefulPartitionedCall"),
        functions=[_scaling("f", counts=True)],
        outer=[counter("tally")],
        label="effect",
    ),
    Specimen(
        "raise-control-flow",
        [
            *_TEST,
            op("fork", "Switch", "x", "test"),
            op("cos", "Cos", "fork"),
            op("sin", "Sin", "fork:1"),
            op("y", "Merge", "cos", "sin", N=2),
        ],
        _lacks("fork"),
        aside=["fork", "cos", "sin"],
        label="conditional",
    ),
    Specimen(
        "raise-control-flow",
        _FRAME,
        _lacks("again"),
        aside=[n.name for n in _FRAME[:-1]],
        label="loop",
    ),
    Specimen(
        "lower-control-flow",
        [*_TEST, _if("StatelessIf", "test", "x")],
        without("StatelessIf"),
        functions=BRANCHES,
        label="if",
    ),
    Specimen(
        "lower-control-flow",
        [
            *_TEST,
            _if(
                "If", "test", "x", "tally", Tin=[F32, RESOURCE], then="f", otherwise="g", _lower_using_switch_merge=True
            ),
        ],
        without("If"),
        functions=[_scaling("f", counts=True), _scaling("g", counts=True)],
        outer=[counter("tally")],
        label="effect",
    ),
    Specimen(
        "lower-control-flow",
        [node("y", "StatelessWhile", "x", T=[F32], cond=func("is_large"), body=func("scale"))],
        without("StatelessWhile"),
        functions=[BRANCHES[0], _IS_LARGE],
        label="while",
    ),
]

_ARRAY = [
    const("length", 1, dtype=I32),
    const("index", 0, dtype=I32),
    node("array", "TensorArrayV3", "length", dtype=F32),
]
TENSOR_ARRAYS = [
    Specimen(
        "lower-tensor-arrays",
        [
            *_ARRAY,
            op("written", "TensorArrayWriteV3", "array", "index", "x", "array:1"),
            node("y", "TensorArrayReadV3", "array", "index", "written", dtype=F32),
        ],
        without("TensorArrayV3"),
    ),
]


def _carrying(*, counts=False, **attrs):
    """Two iterations of `state * k`, with a constant and a spare variable, and perhaps an effect in each."""
    dtypes = [I32, I32, F32, F32, F32, *[RESOURCE] * counts]
    names = ["i", "limit", "state", "k", "spare", "handle"]
    arguments = list(map(arg, names, dtypes))
    test = function("test", arguments, [op("less", "Less", "i", "limit", T=I32)], [(arg("r", BOOL), "less:z:0")])
    nodes = [const("one", 1, dtype=I32), op("j", "AddV2", "i", "one:output:0", T=I32), op("n", "Mul", "state", "k")]
    if counts:
        nodes += count("effect", "handle", 14)
        nodes[-1].input[1] += ":output:0"
    returned = zip(names, dtypes, ["j:z:0", "limit", "n:z:0", *names[3:]], strict=False)
    results = [(arg(f"next_{name}", dtype), source) for name, dtype, source in returned]
    step = function("step", arguments, nodes, results, ["effect"] * counts)
    step.signature.is_stateful = counts
    inputs = ["first", "last", "x", "k", "x", *["tally"] * counts]
    loop = node(
        "w", "While" if counts else "StatelessWhile", *inputs, T=dtypes, cond=func("test"), body=func("step"), **attrs
    )
    nodes = [const("first", 0, dtype=I32), const("last", 2, dtype=I32), const("k", 0.75), loop, op("y", "Sin", "w:2")]
    return {"nodes": nodes, "functions": [test, step], "outer": [counter("tally")] * counts}


def _is_trimmed(module):
    return any(n.op.endswith("While") and len(n.inputs) - (n.op == "While") < 5 for n in module.nodes())


LOOPS = [
    Specimen(
        step,
        done=done,
        label=label,
        **_carrying(counts="effect" in label, _lower_using_switch_merge="lowered" in label),
    )
    for step, done in (("simplify-loops", _is_trimmed), ("unroll-loops", without("While", "StatelessWhile")))
    for label in ("kernel", "lowered", "lowered-effect")
]

LOWERING = [
    Specimen("legalize-ops(target=onnx)", [op("y", "Erfc", "x")], without("Erfc"), exceptions=CUTS),
    Specimen("downgrade-ops", SUM, without("AddV2"), label="add"),
    Specimen("downgrade-ops", _batch_norm("x"), without("FusedBatchNormV3"), label="batch-norm"),
    Specimen(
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
    Specimen(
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
    return Specimen(step, nodes, without("Conv2D"))


OLD_RECIPES = [
    _fusing("fuse-pad-and-conv", resizes=False, pads=True),
    _fusing("fuse-resize-and-conv", resizes=True, pads=False),
    _fusing("fuse-resize-pad-and-conv", resizes=True, pads=True),
    Specimen("insert-logging(op=Erf, first_n=0)", PLAIN, some("Print")),
    Specimen(
        "backport-concatv2",
        [
            const("axis", -1, dtype=I32),
            op("parts", "Split", "axis", "x", num_split=2),
            op("y", "ConcatV2", "parts:1", "parts", "axis", N=2),
        ],
        without("ConcatV2"),
    ),
    Specimen("backport-tensor-array-v3", TENSOR_ARRAYS[0].nodes, without("TensorArrayV3")),
]

REPAIR = [
    Specimen(
        "lower-ref-ops",
        [*FROZEN, op("y", "AssignSub", "v", "d")],
        without("AssignSub"),
        means=[op("y", "Sub", "v", "d")],
        label="ref",
    ),
    Specimen(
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
    Specimen(
        "remove-stale-attrs",
        _after_erf(op("y", "Sin", "h", _output_shapes=shapes([7], [7]))),
        at("y", lambda y: "_output_shapes" not in y.attrs),
        means=PLAIN,
        label="hint",
    ),
    Specimen(
        "remove-stale-attrs",
        _after_erf(op("y", "Sin", "h", _class=["loc:@gone"])),
        at("y", lambda y: "gone" not in str(y.attrs.get("_class"))),
        means=PLAIN,
        label="colocation",
    ),
    Specimen(
        "remove-device",
        _after_erf(op("y", "Sin", "h", device="/job:worker/gpu:3")),
        at("y", lambda y: not y.device),
        means=PLAIN,
        exceptions=dict.fromkeys(["device", "colocation"], (Instead.MOVES, "it clears every device")),
    ),
    Specimen(
        "report-retired-ops",
        [array("band", np.int64(1)), op("y", "BatchMatrixBandPart", "x", "band", "band")],
        without("BatchMatrixBandPart"),
        producer=13,
        exceptions={"*": (Instead.REPORTS, "it only reports")},
    ),
]

EDITING = [
    Specimen(
        "pin-input(name=gain, value=0.5)",
        [op("y", "Mul", "x", "gain")],
        at("gain", lambda gain: gain.op == "Const"),
        outer=[placeholder("gain", sizes=[])],
        means=[const("gain", 0.5)],
    ),
    Specimen("obfuscate-names", PLAIN, some("Erf", lambda h: h.name != "h")),
    Specimen(
        "remove-attribute(attribute_name=Truncate, op_name=Cast)",
        _cast(Truncate=True),
        at("y", lambda y: "Truncate" not in y.attrs),
    ),
    Specimen(
        "remove-control-dependencies",
        _after_erf(op("y", "Sin", "x", "^h")),
        at("y", lambda y: not y.control_inputs),
        exceptions={
            "*": (Instead.LOSES_EFFECTS, "nodes no longer wait for updates"),
            **dict.fromkeys(["loop", "branch"], (Instead.STAYS, "control inputs from within a loop or branch stay")),
        },
    ),
    Specimen("remove-nodes(op=Snapshot)", [op("y", "Snapshot", "x")], without("Snapshot")),
    Specimen(
        "rename-attribute(old_attribute_name=slope, new_attribute_name=alpha)",
        [op("y", "LeakyRelu", "x", slope=0.5)],
        at("y", lambda y: "alpha" in y.attrs),
        means=[op("y", "LeakyRelu", "x", alpha=0.5)],
    ),
    Specimen(
        "rename-node(old_node_name=y, new_node_name=renamed)",
        PLAIN,
        some("Sin", lambda y: y.name == "renamed"),
        exceptions={"function": (Instead.REFUSES, "it names a node of the main graph")},
    ),
    Specimen(
        "rename-nodes(pattern=^h$, replacement=renamed)",
        PLAIN,
        some("Erf", lambda h: h.name == "renamed"),
        exceptions={"function": (Instead.STAYS, "it renames the nodes of the main graph")},
    ),
    Specimen(
        "replace-subgraph(inputs=x, outputs=y, op=Erfc)",
        _after_erf(op("y", "Sub", "one", "h"), const("one", 1.0)),
        without("Erf"),
        exceptions={"function": (Instead.REFUSES, "it names tensors of the main graph")},
    ),
    Specimen(
        f'replace-weights(file="{_saved(gain=np.float32(0.25))}")',
        [op("y", "Mul", "x", "gain")],
        at("gain", lambda gain: gain.op == "Const" and gain.attrs["value"] == 0.25),
        outer=[const("gain", 0.5)],
        means=[const("gain", 0.25)],
    ),
    Specimen(
        "legalize-names",
        _after_erf(op("not legal", "Identity", "h"), op("y", "Sin", "not legal")),
        at("y", lambda y: y.inputs[0].node.name == "not_legal"),
        means=PLAIN,
        aside=["not legal"],
    ),
    Specimen("rename-op(old_op_name=AddV2, new_op_name=Add)", SUM, without("AddV2")),
    Specimen('set-device(device="/job:localhost/device:CPU:1")', PLAIN, at("y", lambda y: "localhost" in y.device)),
    Specimen("sort-by-execution-order", PLAIN[::-1], at("y", is_after_its_inputs)),
]

STATE = [
    Specimen(
        "expose-state(variables=v) pin-input(name=state_in/v, value=0)",  # the original has no such input to feed
        [node("write", "AssignVariableOp", "v", "x", dtype=F32), node("y", "ReadVariableOp", "v", "^write", dtype=F32)],
        lambda module: "state_out/v" in module.graph,
        outer=[node("v", "VarHandleOp", dtype=F32, shape=shape(None), shared_name="v")],
    ),
]

SPECIMENS = [
    *ATTRIBUTES, *ISLANDS, *SHAPES, *QUANTIZED, *CLEANUP, *FOLDING, *CONTROL_FLOW, *TENSOR_ARRAYS, *LOOPS,
    *LOWERING, *OLD_RECIPES, *REPAIR, *EDITING, *STATE,
]  # fmt: skip
