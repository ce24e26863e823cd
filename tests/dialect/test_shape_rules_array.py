"""The shape rules of math and array ops: the names that they keep, the contradictions that they find."""

import contextlib
import random

import numpy as np
import pytest

from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType
from graphxform.dialect.evaluation import infer_types
from graphxform.dialect.operation import Fact, Operation
from graphxform.dialect.registry import find_op, op_names
from graphxform.dialect.semantics import find_shape_rule
from graphxform.dialect.types import TensorType
from graphxform.errors import ShapeError

X = ("b", "t", 12)


def fact(given):
    """A tuple or None is the shape of a float tensor; anything else is the value of an integer one."""
    if given is None or isinstance(given, tuple):
        return Fact(TensorType(DType.float32, given))
    elements = np.array(given, object)
    if all(isinstance(item, int) for item in elements.flat):
        elements = elements.astype(np.int64)
    return Fact(TensorType(DType.int64, elements.shape), elements)


def infer(name, inputs, attrs, outputs=1):
    attrs = {key: Attr.of(value) for key, value in attrs.items()}
    op = Operation(find_op(name), attrs, [fact(given) for given in inputs], [DType.int64] * outputs)
    return [type.shape for type in infer_types(op)]


def case(name, *inputs, gives=None, **attrs):
    return pytest.param(name, inputs, attrs, gives, id=name)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "expected"),
    [
        case("Mul", X, ("b", 1, 1), gives=X),
        case("Mul", X, ("u", 1), gives=("b", None, 12)),
        case("Equal", X, X, incompatible_shape_error=False, gives=X),
        case("Equal", ("b",), ("t",), incompatible_shape_error=False, gives=None),
        case("Select", (5,), X, None, gives=(5, "t", 12)),
        case("Mean", X, [-2], keep_dims=True, gives=("b", 1, 12)),
        case("Sum", X, [None], gives=(None, None)),
        case("TopKV2", X, "k", gives=[("b", "t", "k")] * 2),
        case("Reshape", ("b", 1, 3, 4), [-1, 12], gives=("b", 12)),
        case("Reshape", ("b", 24), [-1, 12], gives=(None, 12)),
        case("Reshape", X, ["b", "t", -1, 4], gives=("b", "t", 3, 4)),
        case("Reshape", (6, 2), ["n", 4], gives=(3, 4)),
        # If b is 0, the unknown size may be anything; and if t is 0 too, -1 stands for 1.
        case("Reshape", ("b", 12), ["b", None], gives=("b", None)),
        case("Reshape", X, ["b", -1, 12], gives=("b", None, 12)),
        case("Squeeze", ("b", 1), gives=None),
        case("Squeeze", X, squeeze_dims=[1], gives=("b", 12)),
        case("Transpose", X, [1, None, 0], gives=("t", None, "b")),
        case("Tile", (1, "t", 2), ["b", 1, 3], gives=("b", "t", 6)),
        case("BroadcastTo", ("t", 12), ["b", None, None], gives=("b", None, 12)),
        case("Pad", X, [[0, 0], [0, 1], [2, 3]], gives=("b", None, 17)),
        case("SpaceToBatchND", ("b", 4, "c"), [None], [[0, 0]], gives=(None, None, "c")),
        case("DepthToSpace", ("b", 8, 3, "w"), block_size=2, data_format="NCHW", gives=("b", 2, 6, None)),
        case("Fill", ["b", 3], (), gives=("b", 3)),
        case("Range", 0, "t", 1, gives=("t",)),
        case("Range", 1, "t", 1, gives=(None,)),
        case("Range", 0, 5, 0, gives=(None,)),
        case("ConcatV2", X, (None, 7, 4), -1, gives=("b", 7, 16)),
        case("ConcatV2", X, None, 2, gives=("b", "t", None)),
        case("SplitV", X, [None, 5], 2, gives=[("b", "t", 7), ("b", "t", 5)]),
        case("Slice", X, [0, 1, 2], [-1, "n", -1], gives=("b", "n", 10)),
        case("Slice", X, [0, 1, 0], [None, -1, 3], gives=(None, None, 3)),
        case("StridedSlice", X, [0, 0], [0, 0], [1, -1], begin_mask=3, end_mask=3, gives=X),
        case("StridedSlice", X, [0, 0], [1, "t"], [1, 1], gives=(None, "t", 12)),
        case("StridedSlice", X, [0, 0], [0, 0], [1, 1], ellipsis_mask=1, shrink_axis_mask=2, gives=("b", "t")),
        case("GatherV2", X, (None, "k"), 1, batch_dims=1, gives=("b", "k", 12)),
        case("MatrixDiagV3", ("b", "n"), 0, -1, -1, (), gives=("b", "n", "n")),
        case("MatrixDiagV3", (3,), 1, -1, [None], (), gives=(None, None)),
    ],
)
def test_what_is_known(name, inputs, attrs, expected):
    expected = expected if isinstance(expected, list) else [expected]
    assert infer(name, inputs, attrs, len(expected)) == expected


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "message"),
    [
        case("AddV2", X, (5,), gives="[b,t,12] and [5]"),
        case("Reshape", (2, 3), [7], gives="[2,3] and [7]"),
        case("Reshape", (2, 3), [-1, 4], gives="[2,3] and [?,4]"),
        case("ConcatV2", (2, 3), (4, 5), 0, gives="[2,3] and [4,5]"),
        case("Squeeze", X, squeeze_dims=[2], gives="[b,t,12] and [b,t,1]"),
        case("BroadcastTo", (3,), [2, 4], gives="[3] and [2,4]"),
        case("Sum", X, [3], gives="[b,t,12] has no axis 3"),
        case("Transpose", X, [1, 0], gives="[b,t,12], not [?,?]"),
        case("SpaceToDepth", (1, 3, 4, 1), block_size=2, gives="no multiple of 2"),
        case("StridedSlice", (2,), [0, 0], [1, 1], [1, 1], gives="too few dimensions for 2 indices"),
    ],
)
def test_contradictions(name, inputs, attrs, message):
    with pytest.raises(ShapeError) as caught:
        infer(name, inputs, attrs)
    assert message in str(caught.value)


def test_nonsense_gives_a_shape_or_a_contradiction():
    rng = random.Random(0)
    families = {"elementwise", "reductions", "layout", "joining", "indexing", "diagonals", "creation"}
    names = [n for n in sorted(op_names()) if getattr(find_shape_rule(n), "__module__", "").split(".")[-1] in families]
    inputs = [None, (), (0,), (2**62,), X, (1, 2, 2, 4), 0, -1, 2**62, "n", [], [1], [-3, None], [[0, "n"], [1, -1]]]
    assert len(names) > 200
    for name in names:
        signature = find_op(name)
        for _ in range(40):
            numbers = [key for key, spec in signature.attrs.items() if spec.kind == "int"]
            attrs = {key: rng.choice([-2, -1, 0, 1, 2, 2**62]) for key in numbers}
            with contextlib.suppress(ShapeError):
                assert len(infer(name, rng.choices(inputs, k=len(signature.inputs)), attrs, 2)) == 2
