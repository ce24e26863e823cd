"""The examples for calls, conditionals, loops and tensor arrays."""

from tests.pass_examples.parts import (
    BRANCHES,
    PassExample,
    choice,
    count,
    counter,
    scaling,
    without,
)
from tests.support import (
    BOOL,
    F32,
    I32,
    RESOURCE,
    arg,
    call,
    const,
    func,
    function,
    node,
    op,
)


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
    PassExample(
        "inline-calls", [call("y", "scale", "x")], without("PartitionedCall"), functions=BRANCHES[:1], label="pure"
    ),
    PassExample(
        "inline-calls",
        [call("y", "f", "x", "tally", Tin=[F32, RESOURCE], kind="StatefulPartitionedCall")],
        without("StatefulPartitionedCall"),
        functions=[scaling("f", counts=True)],
        outer=[counter("tally")],
        label="effect",
    ),
    PassExample(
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
    PassExample(
        "raise-control-flow",
        _FRAME,
        _lacks("again"),
        aside=[n.name for n in _FRAME[:-1]],
        label="loop",
    ),
    PassExample(
        "lower-control-flow",
        [*_TEST, choice("StatelessIf", "test", "x")],
        without("StatelessIf"),
        functions=BRANCHES,
        label="if",
    ),
    PassExample(
        "lower-control-flow",
        [
            *_TEST,
            choice(
                "If", "test", "x", "tally", Tin=[F32, RESOURCE], then="f", otherwise="g", _lower_using_switch_merge=True
            ),
        ],
        without("If"),
        functions=[scaling("f", counts=True), scaling("g", counts=True)],
        outer=[counter("tally")],
        label="effect",
    ),
    PassExample(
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
    PassExample(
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
    PassExample(
        step,
        done=done,
        label=label,
        **_carrying(counts="effect" in label, _lower_using_switch_merge="lowered" in label),
    )
    for step, done in (("simplify-loops", _is_trimmed), ("unroll-loops", without("While", "StatelessWhile")))
    for label in ("kernel", "lowered", "lowered-effect")
]
