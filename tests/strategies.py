"""Random valid graphs, with feeds, effects, several outputs, control edges and colocations."""

from hypothesis import strategies as st

from tests.pass_examples.parts import X_SHAPE
from tests.support import F32, QUINT8, const, graph_def, node, op, placeholder, shapes


@st.composite
def graph_defs(draw, sources=()):
    """`sources` are nodes that the random ones may use, besides a constant."""
    nodes = [const("seed", 1.0), *sources]
    values = [n.name for n in nodes]
    for index in range(draw(st.integers(1, 14))):
        name = f"n{index}"
        a, b = draw(st.sampled_from(values)), draw(st.sampled_from(values))
        kind = draw(st.sampled_from("feed const unary binary binary effect pair noop custom quantized".split()))
        new = {
            "feed": [placeholder(name)],
            "const": [const(name, 2.0)],
            "unary": [op(name, "Tanh", a, _output_shapes=shapes([None]))],
            "binary": [op(name, "Mul", a, b)],
            "effect": [op(name, "CheckNumerics", a, message="m")],
            "pair": [op(name, "IdentityN", a, b, T=[F32, F32])],
            "noop": [node(name, "NoOp")],
            "custom": [node(name, "Mystery", a)],
            "quantized": [const(f"{name}/q", 3, dtype=QUINT8), op(name, "Dequantize", f"{name}/q", a, b, T=QUINT8)],
        }[kind]
        earlier = st.sampled_from([n.name for n in nodes])
        if kind != "feed":
            new[-1].input.extend("^" + other for other in draw(st.lists(earlier, max_size=2, unique=True)))
        if draw(st.integers(0, 4)) == 0:
            new[-1].attr["_class"].list.s.append(f"loc:@{draw(earlier)}".encode())
        nodes += new
        values += [] if kind == "noop" else [name, f"{name}:1"] if kind == "pair" else [name]
    return graph_def(*draw(st.permutations(nodes)))


@st.composite
def graph_defs_around(draw, example):
    """A graph of an example and random nodes that use its `x` and `y`, and the outputs, none of them the example's."""
    around = draw(graph_defs([placeholder("x", sizes=X_SHAPE), op("read", "Atan", "y")]))
    nodes = list(around.node)
    place = draw(st.integers(0, len(nodes)))
    nodes[place:place] = [*example.outer, *example.nodes]
    used = {name.lstrip("^").partition(":")[0] for n in nodes for name in n.input}
    outputs = [n.name for n in around.node if n.name not in used or n.name == "read"]
    return graph_def(*nodes, functions=example.functions, producer=example.producer), outputs
