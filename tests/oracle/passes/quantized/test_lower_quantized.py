"""Each lowering against TensorFlow's kernel, and lowered ops in loops, branches and functions."""

import os
import pickle
import platform
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from graphxform.passes.quantized.lowerings import LOWERINGS
from tests.oracle.support import (
    X,
    assert_same_behaviour,
    both_kinds_of_control_flow,
    building,
    convert,
    placeholder,
    raw_op,
    run,
    v1,
)

raw = tf.raw_ops
U8, I8, U16, I16, I32 = tf.quint8, tf.qint8, tf.quint16, tf.qint16, tf.qint32
LOWER = "lower-quantized(strict=true)"
MODES = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
RANGES = [(-1.0, 1.0), (0.0, 6.0), (-0.37, 9.21), (-11.3, 0.42), (0.5, 2.75)]


class Inputs:
    """Seeded operands, as constants or else as placeholders of unknown dimensions."""

    def __init__(self, constant, seed=0):
        self.constant, self.rng, self.feeds = constant, np.random.default_rng(seed), {}

    def of(self, value, dtype=tf.float32):
        value = np.asarray(value, dtype.as_numpy_dtype)
        if self.constant:
            return tf.constant(value, dtype)
        tensor = v1.placeholder(dtype, [None] * value.ndim)
        self.feeds[tensor.name] = value
        return tensor

    def levels(self, dtype, *shape):
        plain = tf.as_dtype(dtype.name.removeprefix("q"))
        levels = self.rng.integers(max(plain.min, -(2**20)), min(plain.max, 2**20), shape, endpoint=True)
        return tf.bitcast(self.of(levels, plain), dtype)

    def numbers(self, *shape):
        return self.of(self.rng.uniform(-8, 8, shape))

    def range(self, bounds, scale=1):
        return [self.of(np.multiply(bound, scale)) for bound in bounds]

    def channels(self, count):
        return self.range([self.rng.uniform(-4, 0, count), self.rng.uniform(0.1, 4, count)])

    def uniform(self, axis, shape):
        size = () if axis < 0 else shape[axis]
        return self.of(self.rng.uniform(0.02, 0.2, size)), self.of(self.rng.integers(-9, 9, size), tf.int32)


def dequantize(op, given):
    for dtype, mode, bounds in product([U8, I8, U16, I16, I32], MODES, [*RANGES[:3:2], (2.0, 2.0)]):
        yield raw_op(op, given.levels(dtype, 40), *given.range(bounds), mode=mode, narrow_range=bounds[0] == -1)
    for mode, axis in product(MODES[::2], range(3)):
        yield raw_op(op, given.levels(I8, 3, 3, 3), *given.channels(3), mode=mode, axis=axis)
    yield tf.cast(raw_op(op, given.levels(U8, 40), *given.range(RANGES[2]), dtype=tf.bfloat16), tf.float32)


def quantize(op, given):
    for dtype, mode, bounds in product([U8, I8, U16, I16], MODES, RANGES[:3:2]):
        yield raw_op(op, given.numbers(40), *given.range(bounds), T=dtype, mode=mode, narrow_range=bounds[0] == -1)
    for mode in MODES:
        for bounds in (RANGES[4], (0.0, 0.0)):
            yield raw_op(op, given.numbers(40), *given.range(bounds), T=U8, mode=mode)
        yield raw_op(op, given.numbers(40), *given.range((-9.0, 17.0)), T=I32, mode=mode)
        yield raw_op(op, given.numbers(40), *given.range((0.0, 0.1)), T=U8, mode=mode, ensure_minimum_range=2.0)
    for mode, axis in product(MODES[::2], range(3)):
        yield raw_op(op, given.numbers(3, 3, 3), *given.channels(3), T=I8, mode=mode, axis=axis)
    for rounding in ("HALF_TO_EVEN", "HALF_AWAY_FROM_ZERO"):
        halves = given.of(np.arange(-6, 6) / 2)
        yield raw_op(op, halves, *given.range((-128, 127)), T=I8, mode="SCALED", round_mode=rounding)


def requantize(op, given):
    for dtype, bounds in product([U8, I8], [*RANGES[:4], (0.0, 0.0)]):
        yield raw_op(op, given.levels(I32, 200), *given.range((-1, 1), 9001.5), *given.range(bounds), out_type=dtype)
    yield raw_op(op, given.levels(I32, 200), *given.range((-9000, 9004)), *given.range(RANGES[2]), out_type=U8)


def shrink(op, given):
    attrs = {} if op == "RequantizationRange" else {"out_type": U8}
    for scale in (0, 1, 77.7, 9001.5):
        yield raw_op(op, given.levels(I32, 5, 9), *given.range((-1, 1), scale), **attrs)


def uniform(op, given):
    for (dtype, low, high), axis in product([(I8, -127, 127), (U8, 0, 255), (I32, -(2**31), 2**31 - 1)], [-1, 0, 1]):
        attrs = {"quantization_axis": axis, "quantization_min_val": low, "quantization_max_val": high}
        if op == "UniformQuantize":
            yield raw_op(op, given.numbers(4, 5), *given.uniform(axis, (4, 5)), Tout=dtype, **attrs)
        else:
            yield raw_op(op, given.levels(dtype, 4, 5), *given.uniform(axis, (4, 5)), Tout=tf.float32, **attrs)


def uniform_requantize(op, given):
    for dtype, axes in product([I8, I32], [(-1, -1), (0, -1), (-1, 1), (1, 1)]):
        attrs = {
            f"{side}_quantization_{name}": value
            for side, axis in zip(("input", "output"), axes, strict=True)
            for name, value in (("axis", axis), ("min_val", -100), ("max_val", 120))
        }
        parameters = [tensor for axis in axes for tensor in given.uniform(axis, (4, 5))]
        yield raw_op(op, given.levels(dtype, 4, 5), *parameters, Tout=I8, **attrs)


def sides(**axes):
    """The attributes for the operands and the result of a UniformQuantized op."""
    bounds = {"output": (-(2**31), 2**31 - 1)}
    return {
        f"{side}_quantization_{name}": value
        for side, axis in axes.items()
        for name, value in zip(("axis", "min_val", "max_val"), (axis, *bounds.get(side, (-128, 127))), strict=True)
    }


def uniform_add(op, given):
    for lhs, rhs, output in [(-1, -1, -1), (1, 0, 1), (0, -1, -1)]:
        parameters = [*given.uniform(lhs, (4, 5)), *given.uniform(rhs, (5,)), *given.uniform(output, (4, 5))]
        attrs = sides(lhs=lhs, rhs=rhs, output=output) | {"output_quantization_max_val": 2**19}
        yield raw_op(op, given.levels(I32, 4, 5), given.levels(I32, 5), *parameters, **attrs)


def uniform_clip(op, given):
    for axis, size in [(-1, ()), (0, (4,)), (1, (5,))]:
        bounds = [tf.bitcast(given.of(given.rng.integers(0, 2**19, size) * sign, tf.int32), I32) for sign in (-1, 1)]
        attrs = {"quantization_axis": axis, "quantization_min_val": -(2**31), "quantization_max_val": 2**31 - 1}
        yield raw_op(op, given.levels(I32, 4, 5), *bounds, *given.uniform(axis, (4, 5)), **attrs)


def uniform_layer(op, given, shapes, axis, output_axis, **attrs):
    levels = given.rng.integers(-128, 128, shapes[1])
    weights = tf.constant(levels, I8) if given.constant else tf.bitcast(given.of(levels, tf.int8), I8)
    of_weights = given.uniform(axis, shapes[1])
    if op.endswith("Hybrid"):
        x = given.rng.uniform(-3, 8, shapes[0])
        x[0] *= axis < 0  # an example without a range
        return raw_op(op, given.of(x), weights, *of_weights, Tout=tf.float32, **sides(rhs=axis), **attrs)
    size = () if output_axis < 0 else shapes[1][axis]
    of_result = given.of(given.rng.uniform(0.02, 0.04, size)), given.of(given.rng.integers(-9, 9, size), tf.int32)
    operands = [given.levels(I8, *shapes[0]), weights, *given.uniform(-1, ()), *of_weights, *of_result]
    return raw_op(op, *operands, Tout=I32, **sides(lhs=-1, rhs=axis, output=output_axis), **attrs)


def uniform_dot(op, given):
    for depth, axes in product([7, 1500], [(-1, -1), (1, -1), (1, 1)]):
        yield uniform_layer(op, given, [(3, depth), (depth, 5)], *axes)


def uniform_convolution(op, given):
    layer, channels_last = partial(uniform_layer, op, given), b"\x10\x03\x1a\2\1\2 \2(\x032\2\0\1@\3J\2\1\2"
    for padding, stride in product(["SAME", "VALID"], [1, 2]):
        attrs = {"padding": padding, "window_strides": [stride, 1], "dimension_numbers": channels_last}
        yield layer([(2, 6, 5, 3), (3, 2, 3, 4)], 3, 3, **attrs)
        yield layer([(2, 3, 7), (4, 3, 2)], 0, -1, padding=padding, window_strides=[stride], lhs_dilation=[3])
    yield layer([(2, 2, 4, 5, 3), (3, 2, 2, 3, 1)], -1, -1, padding="SAME")
    yield layer([(2, 3, 7, 6), (4, 3, 3, 2)], 0, 1, padding="SAME", rhs_dilation=[2, 3], window_strides=[2, 1])
    yield layer([(2, 200, 4, 3), (4, 200, 3, 3)], 0, 1, padding="EXPLICIT", explicit_padding=[0, 2, 3, 1])
    if given.constant:  # groups need the number of channels
        yield layer([(2, 6, 5, 4), (4, 3, 2, 2)], 0, 1, padding="VALID", feature_group_count=2)
        if not op.endswith("Hybrid"):
            yield layer([(4, 3, 5, 4), (6, 3, 2, 2)], 0, 1, padding="VALID", batch_group_count=2)


def binary(op, given, shapes, dtype=U8, **attrs):
    for first, second in given.rng.permutation(RANGES)[:4].reshape(2, 2, 2):
        operands = [given.levels(dtype, *shape) for shape in shapes]
        yield raw_op(op, *operands, *given.range(first), *given.range(second), **attrs)


def conv(op, given):
    for padding, stride, depth in [("SAME", 1, 2), ("SAME", 2, 64), ("VALID", 2, 3)]:
        shapes = [(2, 6, 5, depth), (3, 2, depth, 4)]
        yield from binary(op, given, shapes, strides=[1, stride, stride, 1], padding=padding)


def mat_mul(op, given):
    for a, b in product([False, True], repeat=2):
        yield from binary(op, given, [(7, 3) if a else (3, 7), (4, 7) if b else (7, 4)], transpose_a=a, transpose_b=b)
    yield from binary(op, given, [(3, 4000), (4000, 3)])  # sums beyond what float32 counts exactly


def elementwise(op, given):
    for shapes in [[(4, 5), (4, 5)], [(4, 5), (5,)], [(), (9,)], [(9,), (1,)], [(), ()]]:
        yield from binary(op, given, shapes)


def bias_add(op, given):
    for dtype in (U8, I8):
        yield from binary(op, given, [(2, 4, 5), (5,)], dtype, out_type=I32)


def activation(op, given):
    for bounds in [*RANGES, (-3.0, -1.0)]:
        yield raw_op(op, given.levels(U8, 99), *given.range(bounds), out_type=U8)
    for scale in (1, 20000.5):
        yield raw_op(op, given.levels(I32, 99), *given.range((-1, 1), scale), out_type=I32)


def pool(op, given):
    for dtype, padding, size in product([U8, I8], ["SAME", "VALID"], [2, 3]):
        attrs = {"ksize": [1, size, 3, 1], "strides": [1, 2, 1, 1], "padding": padding}
        yield raw_op(op, given.levels(dtype, 2, 7, 6, 3), *given.range(RANGES[2]), **attrs)


def reshape(op, given):
    for dtype, index in [(U8, tf.int32), (I32, tf.int64)]:
        yield raw_op(op, given.levels(dtype, 4, 6), given.of([3, -1], index), *given.range(RANGES[2]))


def concat(op, given):
    for dtype, ranges in product([U8, I32], [RANGES[:1] * 2, RANGES[1:4], RANGES[4:] * 2]):
        lows, highs = zip(*map(given.range, ranges), strict=True)
        yield raw_op(op, given.of(1, tf.int32), [given.levels(dtype, 3, 4) for _ in ranges], lows, highs)


def resize(op, given):
    styles = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    for dtype, attrs, size in product([U8, I32, tf.float32], styles, [(9, 11), (1, 3)]):
        image = given.levels(dtype, 2, 4, 5, 3) if dtype.is_quantized else given.numbers(2, 4, 5, 3)
        yield raw_op(op, image, given.of(size, tf.int32), *given.range(RANGES[2]), **attrs)


# The cases of each op, and by how many levels a result may be off.
CASES = {
    "Dequantize": (dequantize, 0),
    "QuantizeV2": (quantize, 0),
    "Requantize": (requantize, 1),
    "RequantizationRange": (shrink, 0),
    "QuantizeDownAndShrinkRange": (shrink, 1),
    "UniformQuantize": (uniform, 0),
    "UniformDequantize": (uniform, 0),
    "UniformRequantize": (uniform_requantize, 1),
    "UniformQuantizedAdd": (uniform_add, 2),
    "UniformQuantizedClipByValue": (uniform_clip, 0),
    "UniformQuantizedDot": (uniform_dot, 1),
    "UniformQuantizedDotHybrid": (uniform_dot, 0),
    "UniformQuantizedConvolution": (uniform_convolution, 1),
    "UniformQuantizedConvolutionHybrid": (uniform_convolution, 0),
    "QuantizedConv2D": (conv, 0),
    "QuantizedMatMul": (mat_mul, 0),
    "QuantizedMul": (elementwise, 0),
    "QuantizedAdd": (elementwise, 1),
    "QuantizedBiasAdd": (bias_add, 1),
    "QuantizedRelu": (activation, 1),
    "QuantizedRelu6": (activation, 1),
    "QuantizedMaxPool": (pool, 0),
    "QuantizedAvgPool": (pool, 0),
    "QuantizedReshape": (reshape, 0),
    "QuantizedConcat": (concat, 0),
    "QuantizedResizeBilinear": (resize, 1),
}


def test_every_lowering_has_cases():
    assert set(CASES) == set(LOWERINGS)


def plain(tensor):
    if tensor.dtype.is_quantized:
        return tf.bitcast(tensor, tf.as_dtype(tensor.dtype.name.removeprefix("q")))
    return tf.identity(tensor)


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize("op", CASES)
def test_a_lowering_gives_what_the_kernel_does(op, constant):
    (cases, slack), given = CASES[op], Inputs(constant)
    with building() as graph:
        names = [plain(tensor).name for outputs in cases(op, given) for tensor in tf.nest.flatten(outputs)]
    lowered = convert(graph, LOWER)
    assert op not in {node.op for node in lowered.node}
    [expected], [actual] = (run(version, [(names, given.feeds)]) for version in (graph, lowered))
    for name, got, wanted in zip(names, actual, expected, strict=True):
        margin = {"rtol": 3e-7, "atol": 0} if wanted.dtype.kind == "f" else {"rtol": 0, "atol": slack}
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), **margin, err_msg=name, strict=True)


@pytest.mark.parametrize("dtype", [U8, I32], ids=["8", "32"])
def test_the_zero_of_a_symmetric_range_is_rounded_as_the_kernel_does(dtype):
    with building() as graph:
        bound, lowest = placeholder("bound"), tf.bitcast(np.uint8(0) if dtype == U8 else np.int32(-(2**31)), dtype)
        zero = plain(raw.QuantizedRelu(features=lowest, min_features=-bound, max_features=bound, out_type=dtype)[0])
    steps = [
        (zero.name, {"bound:0": bound}) for bound in [1, 6, 35, *np.exp(np.random.default_rng(0).normal(0, 5, 100))]
    ]
    assert len(set(assert_same_behaviour(graph, convert(graph, LOWER), steps))) == 2


# oneDNN is chosen once for a process, and is off in this one.
WITH_ONEDNN = """
import pickle, sys
import tensorflow as tf
graph, names, feeds = pickle.load(sys.stdin.buffer)
tf.compat.v1.disable_eager_execution()
tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph), name="")
pickle.dump(tf.compat.v1.Session().run(names, feeds), open(sys.argv[1], "wb"))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only oneDNN for x86 has the kernel")
def test_a_signed_filter_gives_what_the_kernel_of_onednn_does(tmp_path):
    sources, names = [Inputs(constant=True), Inputs(constant=False)], []
    with building() as graph:
        for given, (padding, stride, depth) in product(sources, [("SAME", 1, 2), ("SAME", 2, 64), ("VALID", 2, 3)]):
            # Without VNNI, the kernel saturates a sum of two products at 16 bits. Seven-bit inputs stay below that.
            image = tf.bitcast(given.of(given.rng.integers(0, 128, (2, 6, 5, depth)), tf.uint8), U8)
            weights = tf.constant(given.rng.integers(-128, 128, (3, 2, depth, 4)), I8)  # it takes no other filter
            operands = [image, weights, *given.range(RANGES[stride]), *given.range(RANGES[0])]
            outputs = raw_op("QuantizedConv2D", *operands, strides=[1, stride, stride, 1], padding=padding)
            names += [plain(tensor).name for tensor in outputs]
    feeds, path = sources[1].feeds, tmp_path / "results"
    job = pickle.dumps((graph.as_graph_def().SerializeToString(), names, feeds))
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run([sys.executable, "-c", WITH_ONEDNN, path], input=job, env=environment, check=True)
    [actual] = run(convert(graph, LOWER), [(names, feeds)])
    for got, wanted in zip(actual, pickle.loads(path.read_bytes()), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=3e-7 if wanted.dtype.kind == "f" else 0, strict=True)


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize(("x_range", "w_range"), [((0, 5.1), (-2.54, 2.54)), ((-1, 4.1), (-1.54, 3.54))])
def test_a_product_with_signed_weights_is_that_of_the_numbers(x_range, w_range, constant):
    given = Inputs(constant)
    with building() as graph:
        x, w = given.levels(U8, 3, 400), given.levels(I8, 4, 400)
        levels, _, high = raw_op(
            "QuantizedMatMul", x, w, *given.range(x_range), *given.range(w_range), transpose_b=True
        )
        names = [plain(tensor).name for tensor in (x, w, levels, high)]
    [(x, w, levels, high)] = run(convert(graph, LOWER), [(names, given.feeds)])
    expected = (x_range[0] + 0.02 * x) @ (w_range[0] + 0.02 * (w + 127.0)).T
    np.testing.assert_allclose(levels * (high / 2**31), expected, rtol=1e-5)


def round_trip(x):
    levels, low, high = raw.QuantizeV2(input=x, min_range=-4.0, max_range=tf.reduce_max(x) + 9, T=U8)
    levels, low, high = raw.QuantizedRelu(features=levels, min_features=low, max_features=high)
    return raw.Dequantize(input=levels, min_range=low, max_range=high)


@pytest.mark.parametrize("first", ["none", "standard"])
@both_kinds_of_control_flow
def test_loops_and_branches(functional, first):
    with building(functional=functional) as graph:
        x, taken = placeholder("x", shape=[3]), placeholder("taken", tf.bool, [])
        levels, low, high = raw.QuantizeV2(input=x, min_range=-2.0, max_range=3.0, T=U8)

        carried = tf.bitcast(levels, tf.uint8)  # a While cannot carry a quantized type

        def outer():  # all of whose inputs come from outside the loop or branch
            return raw.Dequantize(input=tf.bitcast(carried, U8), min_range=low, max_range=high)

        def bound():  # which does not read the data, and must still be dead with it
            return raw.QuantizedRelu(features=levels, min_features=low, max_features=high)[2]

        _, looped = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, round_trip(y) + outer()), (0, x))
        results = [looped, tf.cond(taken, outer, lambda: round_trip(x)), tf.cond(taken, bound, lambda: 7.0)]
        names = [tf.identity(result).name for result in results]
    lowered = convert(convert(graph, first, outputs=names), LOWER, outputs=names)
    assert_same_behaviour(graph, lowered, [(names, {"x:0": X, "taken:0": taken}) for taken in (False, True)])


def test_a_lowered_op_can_still_be_fed():
    with building() as graph:
        levels, low, high = raw.QuantizeV2(input=placeholder("x"), min_range=-2.0, max_range=3.0, T=U8, name="q")
        raw.Dequantize(input=levels, min_range=low, max_range=high, name="y")
    lowered = convert(graph, LOWER, inputs=["x", "q"], outputs=["y"])
    assert_same_behaviour(graph, lowered, [("y:0", {"x:0": X, "q:2": 30.0})])
