"""Constant folders: expected values, partly known integers, and declining."""

import itertools
import tracemalloc

import numpy as np
import pytest

from graphxform.dialect.attributes import Attr, AttrPlaceholder
from graphxform.dialect.dtypes import DType
from graphxform.dialect.evaluation import evaluate, fold
from graphxform.dialect.operation import Fact, Operation
from graphxform.dialect.registry import find_op
from graphxform.dialect.types import TensorType

MIN, MAX = -(2**31), 2**31 - 1
DIMS = ["n", None, 3]
MATRIX = [[1, 2, 3], [4, 5, 6]]

f32, i64 = np.float32, np.int64


def fact(value):
    """numpy values keep their dtype. Others are int32, and partly known if they hold a name or None."""
    if isinstance(value, Fact):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return Fact(TensorType(value.dtype, value.shape), np.asarray(value))
    items = np.array(value, object)
    known = all(isinstance(item, int) for item in items.flat)
    return Fact(TensorType("int32", items.shape), items.astype(np.int32) if known else items)


def operation(op, inputs, attrs):
    signature, facts = find_op(op), [fact(value) for value in inputs]
    given = {name: Attr.of(value, signature.attrs[name].kind) for name, value in attrs.items()}
    given |= signature.infer([item.type.dtype for item in facts], given)
    return Operation(signature, given, facts, [type.dtype for type in signature.bind(given).outputs])


def folded(op, inputs, attrs, **options):
    results = fold(operation(op, inputs, attrs), **options)
    return results and ([array.tolist() for array in results] if len(results) > 1 else results[0].tolist())


def case(op, *inputs, gives=None, **attrs):
    return pytest.param(op, inputs, attrs, gives, id=op)


def codes(dtype, *values):
    return Fact(TensorType(dtype, [len(values)]), np.array(values, str(dtype.storage)))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        case("AddV2", MAX, 1, gives=MIN),
        case("Div", [7, -7], 2, gives=[3, -3]),
        case("FloorDiv", [7, -7], 2, gives=[3, -4]),
        case("FloorDiv", np.float64(1), np.float64(0.1), gives=10),
        case("Mod", [7, -7], 3, gives=[1, -1]),
        case("FloorMod", [7, -7], 3, gives=[1, 2]),
        case("DivNoNan", f32([1, 1]), f32([0, 2]), gives=[0, 0.5]),
        case("Mul", f32(1e-40), f32(1e30), gives=0),
        case("LeftShift", 1, [-1, 3, 40], gives=[1, 8, MIN]),
        case("Round", f32([0.5, 1.5, -2.5]), gives=[0, 2, -2]),
        case("Cast", f32([1.9, -1.9]), DstT=DType.int32, gives=[1, -1]),
        case("Cast", 300, DstT=DType.uint8, gives=44),
        case("Bitcast", f32(1), type=DType.int32, gives=0x3F800000),
        case("Mean", [[-1, -2], [MAX, MAX]], 1, gives=[-1, MAX]),
        case("Max", np.zeros(0, np.int32), 0, gives=MIN),
        case("Sum", MATRIX, [], gives=MATRIX),
        case("ArgMax", [1, 5, 5], 0, gives=1),
        case("Cumsum", [1, 2, 3], 0, exclusive=True, reverse=True, gives=[5, 3, 0]),
        case("MatMul", MATRIX, MATRIX, transpose_b=True, gives=[[14, 32], [32, 77]]),
        case("StridedSlice", MATRIX, [0, -1], [0, 0], [1, 1], ellipsis_mask=1, shrink_axis_mask=2, gives=[3, 6]),
        case("GatherV2", MATRIX, [[2], [0]], 1, batch_dims=1, gives=[[3], [4]]),
        case("Select", np.array([True, False]), [[1, 2], [3, 4]], [[0, 0], [0, 0]], gives=[[1, 2], [0, 0]]),
        case("DynamicStitch", [0, 1], [1], [7, 8], [9], gives=[7, 9]),
        case("OneHot", [1, -1], 2, 1, 0, gives=[[0, 1], [0, 0]]),
        case("Range", 5, 0, -2, gives=[5, 3, 1]),
        case("ListDiff", [1, 2, 3, 1], [2], gives=[[1, 3, 1], [0, 2, 3]]),
        case("Pad", np.array([b"a"], object), [[1, 0]], gives=[b"", b"a"]),
        case("Dequantize", codes(DType.qint8, -128, 127), f32(0), f32(255), gives=[0, 255]),
        case("Dequantize", codes(DType.quint8, 0, 1), f32(-0.75), f32(254.25), mode="MIN_FIRST", gives=[-1, 0]),
        case(
            "Dequantize", codes(DType.qint8, -1, 2), f32(-254), f32(1), mode="SCALED", narrow_range=True, gives=[-2, 4]
        ),
    ],
)
def test_values(op, inputs, attrs, expected):
    assert folded(op, inputs, attrs) == expected


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        case("Pack", "n", None, 3, gives=DIMS),
        case("Unpack", DIMS, num=3, gives=DIMS),
        case("ConcatV2", DIMS, [1], 0, gives=[*DIMS, 1]),
        case("Concat", 0, [1], Fact(TensorType("int32", [2])), gives=[1, None, None]),
        case("Split", 0, DIMS, num_split=3, gives=[["n"], [None], [3]]),
        case("SplitV", DIMS, [1, -1], 0, num_split=2, gives=[["n"], [None, 3]]),
        case("Slice", DIMS, [1], [-1], gives=[None, 3]),
        case("StridedSlice", DIMS, [0], [1], [1], shrink_axis_mask=1, gives="n"),
        case("GatherV2", DIMS, [2, 0], 0, gives=[3, "n"]),
        case("Gather", DIMS, 0, gives="n"),
        case("GatherNd", DIMS, [0], gives="n"),
        case("Reshape", "n", [1], gives=["n"]),
        case("Squeeze", ["n"], gives="n"),
        case("ExpandDims", "n", 0, gives=["n"]),
        case("Transpose", [DIMS], [1, 0], gives=[["n"], [None], [3]]),
        case("Tile", ["n"], [2], gives=["n", "n"]),
        case("ReverseV2", DIMS, [0], gives=DIMS[::-1]),
        case("Fill", [2], "n", gives=["n", "n"]),
        case("Pad", ["n"], [[1, 0]], gives=[0, "n"]),
        case("PadV2", [2], [[0, 1]], "n", gives=[2, "n"]),
        case("ZerosLike", DIMS, gives=[0, 0, 0]),
        case("Select", np.array([True, False, True]), DIMS, [7, 8, 9], gives=["n", 8, 3]),
        case("SelectV2", np.array(True), "n", 1, gives="n"),
        case("DynamicStitch", [0, 1, 2], [1], DIMS, [1], gives=["n", 1, 3]),
        case("Cast", DIMS, DstT=DType.int64, gives=DIMS),
        case(
            "Cast", Fact(TensorType("int64", [2]), np.array(["n", 2**32 + 1], object)), DstT=DType.int32, gives=["n", 1]
        ),
        case("AddV2", ["n", "n", MAX], [0, 1, 1], gives=["n", None, MIN]),
        case("Sub", ["n", "n", None], ["n", "m", None], gives=[0, None, None]),
        case("Mul", ["n", "n", None], [1, 2, 0], gives=["n", None, 0]),
        case("FloorDiv", ["n", "n", -7], [1, "n", 2], gives=["n", None, -4]),
        case("FloorMod", ["n", "n", -7], [1, 2, 2], gives=[0, None, 1]),
        case("Maximum", ["n", "n", None], [0, 1, 0], gives=["n", None, None]),
        case("Minimum", ["n", "n", "n"], [-1, 1, "n"], gives=[-1, None, "n"]),
        case("Equal", ["n", "n", 3], [-1, "n", 3], gives=[False, True, True]),
        case("Prod", [["n", 1], ["n", 2], [None, 0]], 1, gives=["n", None, 0]),
        case("Sum", ["n", 0], 0, keep_dims=True, gives=["n"]),
    ],
)
def test_partly_known_values(op, inputs, attrs, expected):
    assert folded(op, inputs, attrs, partly=True) == expected
    assert folded(op, inputs, attrs) is None


@pytest.mark.parametrize(
    "op", "AddV2 Sub Mul FloorDiv FloorMod Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual".split()
)
def test_what_is_proved_holds_for_any_numbers(op):
    def instances(item, sizes):
        return [-2, 0, 1, 5] if item is None else [sizes.get(item, item)]

    for x, y in itertools.product(["n", "m", None, -1, 0, 1, 2], repeat=2):
        claim = folded(op, [x, y], {}, partly=True)
        for n, m in itertools.product([0, 1, 3], repeat=2) if claim is not None else ():
            sizes = {"n": n, "m": m}
            for numbers in itertools.product(instances(x, sizes), instances(y, sizes)):
                assert folded(op, numbers, {}) == sizes.get(claim, claim), (x, y, numbers)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        case("FloorDiv", 1, 0),
        case("FloorMod", "n", 0),
        case("Div", MIN, -1),
        case("Pow", 2, -1),
        case("Log", f32(1e-40)),
        case("AddV2", np.ones([2, 1] * 3, f32), np.ones([1, 2] * 3, f32)),
        case("AddN", [1, 2], [1]),
        case("Equal", "n", "m"),
        case("Cast", f32(3e9), DstT=DType.int32),
        case("Cast", f32("nan"), DstT=DType.int32),
        case("Cast", "n", DstT=DType.float32),
        case("Sum", MATRIX, [0, -2]),
        case("Sum", np.ones(3, np.float16), 0),
        case("Mean", np.zeros(0, np.int32), 0),
        case("ArgMax", f32([1, np.nan]), 0),
        case("Reshape", MATRIX, [-2, 3]),
        case("Reshape", MATRIX, ["n", 3]),
        case("Reshape", Fact(TensorType("int32", [None])), [1]),
        case("Gather", [1, 2], -1),
        case("GatherNd", MATRIX, [0, 3]),
        case("Slice", [1, 2], [1], [2]),
        case("StridedSlice", [1, 2], [2], [3], [1], shrink_axis_mask=1),
        case("Select", np.array([True, False, True]), MATRIX, MATRIX),
        case("Tile", MATRIX, [2]),
        case("Pack", 1, 2, axis=AttrPlaceholder("axis")),
        case("Range", 0, 5, -1),
        case("DynamicStitch", [0, 2], [7, 8]),
        case("DynamicStitch", [0, None], [7, 8]),
        case("EnsureShape", [1, 2], shape=(3,)),
        case("BatchMatMul", [MATRIX, MATRIX], [MATRIX], adj_y=True),
    ],
)
def test_declining(op, inputs, attrs, expected):
    assert folded(op, inputs, attrs, partly=True) is expected


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Range", [0, 10**7, 1]),
        ("Fill", [[10**7], 1]),
        ("Tile", [[1, 2], [10**7]]),
        ("BroadcastTo", [1, [10**7]]),
        ("Pad", [[1], [[0, 10**7]]]),
        ("OneHot", [0, 10**7, 1, 0]),
        ("DynamicStitch", [[10**7], [1]]),
        ("Mul", [np.ones((1000, 1)), np.ones(1000)]),
        ("MatMul", [np.ones((1000, 1)), np.ones((1, 1000))]),
        ("Gather", [np.ones((1, 1000)), np.zeros(1000, i64)]),
        ("Sum", [np.ones((0, 10**7)), 0]),
    ],
)
def test_a_result_over_the_limit_is_never_built(op, inputs):
    large = operation(op, inputs, {})
    assert fold(operation("Neg", [1], {}))  # loads the kernels
    tracemalloc.start()
    try:
        assert fold(large, limit=5000) is None
        assert evaluate(large)[0].elements is None
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_the_limit_is_inclusive():
    assert folded("Range", [0, 3, 1], {}, limit=3) == [0, 1, 2]
    assert folded("Range", [0, 4, 1], {}, limit=3) is None


def test_an_empty_result_may_have_long_sides():
    (tiled,) = fold(operation("Tile", [[[1]], [MAX, 0]], {}), limit=0)
    assert tiled.shape == (MAX, 0)


def test_a_result_that_is_wholly_known_has_the_output_dtype():
    (result,) = fold(operation("Slice", [DIMS, [2], [1]], {}), partly=True)
    assert (result.dtype, result.tolist()) == (np.int32, [3])
