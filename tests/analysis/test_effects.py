import pytest

import graphxform as gx
from tests.support import F32, I32, arg, call, const, func, function, load, node, op, placeholder, unary

RANDOM = [const("size", 1, 1, dtype=I32), op("n", "RandomUniform", "size:output:0", T=I32, dtype=F32)]
LIBRARY = [
    unary("pure"),
    function("random", [arg("a")], RANDOM, [(arg("r"), "n:output:0")]),
    function("indirect", [arg("a")], [node("n", "random", "a")], [(arg("r"), "n:r:0")]),
    function("endless", [arg("a")], [call("n", "endless", "a")], [(arg("r"), "n:output:0")]),
]


def loop(kind, body):
    return node("y", kind, "x", T=[F32], cond=func("pure"), body=func(body))


@pytest.mark.parametrize(
    ("subject", "duplicable", "has_effects"),
    [
        (op("y", "Relu", "x"), True, False),
        (op("y", "RandomShuffle", "x"), False, True),
        (op("y", "Assign", "x", "x"), True, True),
        (node("y", "ReadVariableOp", "x", dtype=F32), True, True),
        (node("y", "Mystery"), False, True),
        (loop("StatelessWhile", "pure"), True, False),
        (loop("While", "pure"), False, True),
        (loop("StatelessWhile", "indirect"), False, True),
        (call("y", "pure", "x"), True, False),
        (call("y", "endless", "x"), True, False),
        (call("y", "missing", "x"), False, True),
        (call("y", "pure", "x", kind="StatefulPartitionedCall"), True, True),
        (node("y", "indirect", "x"), False, True),
    ],
    ids=lambda item: getattr(item, "op", ""),
)
def test_effects_and_duplication(subject, duplicable, has_effects):
    y = load(placeholder("x"), subject, functions=LIBRARY).graph["y"]
    assert (gx.can_duplicate(y), gx.can_have_side_effects(y)) == (duplicable, has_effects)
