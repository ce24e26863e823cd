"""The places where a rewrite goes wrong. Each setting builds a whole graph around an example, and says how to run it.

A setting makes the example's `x` and reads its `y` with ops that neither a pass nor Grappler removes, even if `y`
becomes a constant. All its effects add to one counter.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from string import digits

import numpy as np
from tensorflow.python.framework import op_def_registry

import graphxform as gx
from tests.oracle.support import Step, v1
from tests.pass_examples.parts import I64, X_SHAPE, count, counter
from tests.support import BOOL, F32, I32, RESOURCE, arg, array, call, const, function, graph_def, node, op, placeholder

SECOND_CPU = "/device:CPU:1"
ONE, THREE = (np.random.default_rng(n).uniform(-1, 1, [n, *X_SHAPE[1:]]).astype(np.float32) for n in (1, 3))


@dataclass(frozen=True)
class Scene:
    """A graph, and runs that each feed no more than they need."""

    graph: object
    steps: Sequence[Step]
    inputs: Sequence[str] = ()  # besides the placeholders
    device: str = ""  # where `out` has to be
    may_decline: bool = False  # whether a pass may leave its example as it is

    @property
    def names(self):
        placeholders = [n.name for n in self.graph.node if n.op == "Placeholder" and n.name != "source"]
        fetched = dict.fromkeys(name for fetches, _ in self.steps for name in fetches)
        return {"inputs": [*(self.inputs or ["source"]), *placeholders], "outputs": [*fetched, "reset", "total"]}


def _scene(example, nodes, steps, functions=(), **options):
    common = [
        placeholder("source", sizes=X_SHAPE),
        counter("counter"),
        array("nothing", np.int64(0)),
        node("reset", "AssignVariableOp", "counter", "nothing", dtype=I64),
        node("total", "ReadVariableOp", "counter", dtype=I64),
    ]
    library = [*example.functions, *functions]
    graph = graph_def(*common, *example.outer, *nodes, functions=library, producer=example.producer)
    graph = v1.GraphDef.FromString(graph.SerializeToString())
    return Scene(graph, [(fetches, {**feeds, **example.feeds}) for fetches, feeds in steps], **options)


def _dtype(outer):
    return RESOURCE if outer.op == "VarHandleOp" else gx.DType(outer.attr["dtype"].type)


def _running(example, nodes):
    return [n for n in nodes if n.name not in example.aside]


def _inside(example, nodes, pivot, port=""):
    """The nodes as TensorFlow puts them into a loop or branch. They read the outer node `n` as `n/inside`."""
    outer = {n.name: f"{n.name}/inside{port}" for n in example.outer}
    nodes = deepcopy(nodes)
    for n in nodes:
        n.input[:] = [outer.get(name, name) for name in n.input]
        if all(name in outer.values() for name in n.input):
            n.input.append(f"^{pivot}")
    return nodes


def fed(example):
    """`x` is an input whose producers need a feed and have an effect. A conditional makes passes anchor constants."""
    nodes = [
        *count("upstream", "counter", 0),
        op("x", "Atan", "source", "^upstream"),
        *example.nodes,
        placeholder("flag", BOOL, []),
        op("switch", "Switch", "y", "flag"),
        op("else", "Atan", "switch"),
        op("then", "Tanh", "switch:1"),
        op("out", "Merge", "else", "then", N=2),
    ]
    feeds = [{"x:0": THREE, "flag:0": True}, {"x:0": ONE, "flag:0": False}, {"source:0": THREE, "flag:0": False}]
    return _scene(example, nodes, [(["out:0"], given) for given in feeds], inputs=["x"])


def loop(example):
    """The body of a TensorFlow 1 loop, with an effect in each iteration that waits for `y`."""

    def enter(name, source, dtype, *, constant=False):
        return op(name, "Enter", source, T=dtype, frame_name="loop", is_constant=constant)

    def variable(name, start, dtype):
        return [
            enter(f"{name}/enter", start, dtype),
            op(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next", T=dtype, N=2),
            op(f"{name}/switch", "Switch", f"{name}/merge", "go", T=dtype),
            op(f"{name}/body", "Identity", f"{name}/switch:1", T=dtype),
            op(f"{name}/next", "NextIteration", f"{name}/new", T=dtype),
            op(f"{name}/exit", "Exit", f"{name}/switch", T=dtype),
        ]

    body = [
        op("x", "Atan", "state/body"),
        *example.nodes,
        op("mixed", "Sub", "y", "x"),
        *count("iterated", "counter/inside", 0, "^mixed"),
        op("state/new", "Tanh", "mixed", "^iterated"),
        const("minus_one", -1, dtype=I32),
        op("i/new", "Sub", "i/body", "minus_one", T=I32),
    ]
    nodes = [
        placeholder("trips", I32, []),
        const("start", 0, dtype=I32),
        enter("limit", "trips", I32, constant=True),
        *(enter(f"{n.name}/inside", n.name, _dtype(n), constant=True) for n in [counter("counter"), *example.outer]),
        *variable("i", "start", I32),
        *variable("state", "source", F32),
        op("less", "Less", "i/merge", "limit", T=I32),
        node("go", "LoopCond", "less"),
        *_inside(example, body, "i/body"),
        op("out", "Atan", "state/exit"),
    ]
    return _scene(example, nodes, [(["out:0"], {"source:0": THREE, "trips:0": trips}) for trips in (0, 3)])


def branch(example):
    """One branch of a TensorFlow 1 conditional. If `y` is wrongly live, so are an effect and an input of the Merge."""
    nodes = [
        placeholder("flag", BOOL, []),
        op("flag/switch", "Switch", "flag", "flag", T=BOOL),
        op("pivot", "Identity", "flag/switch:1", T=BOOL),
        op("switch", "Switch", "source", "flag"),
        *(op(f"{n.name}/inside", "Switch", n.name, "flag", T=_dtype(n)) for n in example.outer),
        *_inside(example, [op("x", "Atan", "switch:1"), *example.nodes], "pivot", ":1"),
        # Nothing but `y` keeps these in the branch.
        op("read", "Sub", "y", "source"),
        *count("taken", "counter", 0, "^read"),
        op("then", "Atan", "read", "^taken"),
        op("else", "Tanh", "switch"),
        op("out", "Merge", "then", "else", N=2),
    ]
    steps = [(["out:0", "out:1"], {"source:0": THREE, "flag:0": flag}) for flag in (True, False)]
    return _scene(example, nodes, steps)


def function_body(example):
    """The body of a function that is called twice, with an effect that waits for `y`."""
    outer = [counter("counter"), *example.outer]
    body = [op("x", "Atan", "a"), *deepcopy(example.nodes), op("read", "Sub", "y", "x")]
    body += count("called", "counter", 0, "^read")
    ops = {n.name: n.op for n in body}
    for n in body:
        n.input[:] = [_spelt_in_a_function(name, ops) for name in n.input]
    arguments = [arg("a"), *(arg(n.name, _dtype(n)) for n in outer)]
    callee = function("body", arguments, body, [(arg("r"), "read:z:0")], ["called"])
    callee.signature.is_stateful = True

    def calling(name, source):
        dtypes = [F32, *map(_dtype, outer)]
        return call(name, "body", source, *(n.name for n in outer), Tin=dtypes, kind="StatefulPartitionedCall")

    nodes = [calling("first", "source"), op("between", "Tanh", "first"), calling("second", "between")]
    nodes.append(op("out", "Atan", "second", "^first", "^second"))
    return _scene(example, nodes, [(["out:0"], {"source:0": given}) for given in (ONE, THREE)], [callee])


def _spelt_in_a_function(tensor, ops):
    name, _, port = tensor.partition(":")
    if name not in ops:
        return tensor
    outputs, index = op_def_registry.get(ops[name]).output_arg, int(port or 0)
    return f"{name}:{outputs[0].name}:{index}" if len(outputs) == 1 else f"{name}:{outputs[index].name}:0"


def _after_effects(example):
    """`x`, and the example with each of its nodes waiting for an effect of its own."""
    nodes = deepcopy(example.nodes)
    for n in _running(example, nodes):
        n.input.append(f"^before/{n.name.rstrip(digits)}")
    stems = sorted({n.name.rstrip(digits) for n in _running(example, nodes)})
    effects = [n for digit, stem in enumerate(stems) for n in count(f"before/{stem}", "counter", digit)]
    return [op("x", "Atan", "source"), *effects, *nodes]


def control_edges(example):
    """Control edges go into every node and out of `y`. Only the latter leads from the effects to `waiter`."""
    ends = [op("out", "Sub", "y", "source"), op("waiter", "Tanh", "source", "^y")]
    steps = [([f"{end.name}:0"], {"source:0": THREE}) for end in ends]
    return _scene(example, [*_after_effects(example), *ends], steps)


def awaited(example):
    """Control edges go into and out of every node. A pass may take such a node for shared, and decline."""
    waiters = [op(f"after/{n.name}", "Tanh", "source", f"^{n.name}") for n in _running(example, example.nodes)]
    ends = [op("out", "Sub", "y", "source"), *waiters]
    steps = [([f"{end.name}:0"], {"source:0": THREE}) for end in ends]
    return _scene(example, [*_after_effects(example), *ends], steps, may_decline=True)


def device(example):
    """The nodes ask for the second CPU, and `out` is there only by its colocation with `y`."""
    nodes = [op("x", "Atan", "source"), *deepcopy(example.nodes)]
    for n in nodes:
        n.device = n.device or SECOND_CPU
    nodes.append(op("out", "Sub", "y", "source", _class=["loc:@y"]))
    return _scene(example, nodes, [(["out:0"], {"source:0": THREE})], device=SECOND_CPU)


def colocation(example):
    """The nodes are colocated with `x`, which alone asks for the second CPU, and `out` with each of them."""
    nodes = deepcopy(example.nodes)
    for n in nodes:
        n.attr["_class"].list.s.append(b"loc:@x")
    out = op("out", "Sub", "y", "source", _class=[f"loc:@{n.name}" for n in _running(example, nodes)])
    nodes = [op("x", "Atan", "source", device=SECOND_CPU), *nodes, out]
    return _scene(example, nodes, [(["out:0"], {"source:0": THREE})], device=SECOND_CPU)


SETTINGS = {
    "fed": fed,
    "loop": loop,
    "branch": branch,
    "function": function_body,
    "control": control_edges,
    "awaited": awaited,
    "device": device,
    "colocation": colocation,
}
