"""What an example is, and the nodes and tests that those of several subjects share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto

import numpy as np

import graphxform as gx
from tests.support import (
    BOOL,
    F32,
    RESOURCE,
    arg,
    array,
    const,
    func,
    function,
    node,
    op,
    shape,
    shapes,
    unary,
)

X_SHAPE = [None, 4, 4, 2]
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
class PassExample:
    """A pass, as text or as a `gx.Pass`, and nodes for it to change.

    `done` says whether a module shows the change: it must be false before the pass and true after it.
    Nodes whose names differ only in a final digit are twins, and get the same control inputs.
    """

    step: str | gx.Pass
    nodes: Sequence
    done: Callable[[gx.Module], bool]
    _: KW_ONLY
    label: str = ""  # tells the examples of one pass apart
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
        assert not self.done(module), "the example leaves the pass nothing to do"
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


def scaling(name, *, counts=False):
    """A function that holds a constant, and perhaps an effect."""
    nodes = [const("k", 0.75), op("n", "Mul", "a", "k:output:0")]
    if not counts:
        return function(name, [arg("a")], nodes, [(arg("r"), "n:z:0")])
    effect = count("effect", "handle", 14)
    effect[1].input[1] += ":output:0"
    made = function(name, [arg("a"), arg("handle", RESOURCE)], nodes + effect, [(arg("r"), "n:z:0")], ["effect"])
    made.signature.is_stateful = True
    return made


def choice(kind, *inputs, Tin=(F32,), then="scale", otherwise="sine", **attrs):
    branches = {"then_branch": func(then), "else_branch": func(otherwise)}
    return node("y", kind, *inputs, Tcond=BOOL, Tin=list(Tin), Tout=[F32], **branches, **attrs)


def after_erf(*nodes):
    return [op("h", "Erf", "x"), *nodes]


def casts(**attrs):
    wide = gx.DType.float64
    return [node("h", "Cast", "x", SrcT=F32, DstT=wide), node("y", "Cast", "h", SrcT=wide, DstT=F32, **attrs)]


def batch_norm(source):
    statistics = [weights(name, 2, low=0.5, high=1.5) for name in ("scale", "offset", "mean", "variance")]
    names = [n.name for n in statistics]
    return [*statistics, op("y", "FusedBatchNormV3", source, *names, U=F32, is_training=False)]


PLAIN = after_erf(op("y", "Sin", "h"))
HINTED = after_erf(op("y", "Sin", "h", _output_shapes=shapes(X_SHAPE)))
SUM = [const("k", 0.5), op("y", "AddV2", "x", "k")]
BRANCHES = [scaling("scale"), unary("sine", "Sin")]

CUTS = {"fed": (Instead.NEEDS_THE_FEED, "it cuts the graph at its inputs")}
