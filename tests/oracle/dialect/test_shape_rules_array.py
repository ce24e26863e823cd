"""The shape rules of math and array ops, against TensorFlow's shape functions and its kernels."""

import contextlib
import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.util import tf_inspect

from tests.oracle.shape_support import Constant, check_shapes

raw = tf.raw_ops


def f(*shape):
    return np.ones(shape, np.float32)


def i(*values):
    return np.array(values, np.int32)


def zeros(*shape):
    return np.zeros(shape, np.int32)


def apply(name, *inputs, **attrs):
    """A raw op, with its inputs by position."""
    op = getattr(raw, name)
    return op(**dict(zip(tf_inspect.getfullargspec(op).args, inputs, strict=False)), **attrs)


def case(names, *examples, at_least=True, **attrs):
    """Ops that take the same inputs. Arrays are fed; numbers and lists are constant."""
    return pytest.param(names.split(), examples, attrs, at_least, id=names.split()[0])


X, ONE = f(2, 3, 4), np.int32(1)
CASES = [
    case("Abs Rsqrt Erf Relu6 LeakyRelu Softplus IsNan ZerosLike OnesLike Snapshot StopGradient DeepCopy", X),
    case("Shape Size Rank ToBool Where Diag MatrixDiag MatrixDiagPart", X),
    case("AddV2 Pow Less Equal Complex Xlogy SquaredDifference", f(2, 1, 4), f(3, 1)),
    case("Mul", f(1, 0), f(3, 1)),
    case("Equal NotEqual", f(2, 3), f(4), incompatible_shape_error=False, at_least=False),
    case("Equal", f(2, 3), f(1), incompatible_shape_error=False, at_least=False),
    case("ReluGrad TanhGrad EluGrad ApproximateEqual Cross", f(2, 3), f(2, 3)),
    case("Betainc", f(), f(2, 3), f()),
    case("ClipByValue", X, f(), f()),
    case("Select", np.ones(2, bool), X, X),
    case("Select SelectV2", np.ones((2, 3, 4), bool), X, X),
    case("SelectV2", np.ones((3, 1), bool), f(4), f(2, 1, 1)),
    *(case("Bitcast", f(3, 2), type=dtype) for dtype in (tf.uint8, tf.int32, tf.float64)),
    case("EnsureShape", X, shape=[2, None, None]),
    *(case("Sum Max EuclideanNorm", X, a, keep_dims=k) for a in ([0, -1], 1, i(1), i(0, 2)) for k in (False, True)),
    *(case("ArgMax Cumsum ExpandDims TopKV2 NthElement", X, n) for n in (2, ONE)),
    case("ArgMin ExpandDims", X, -1),
    case("SegmentSum SegmentMean", X, i(0, 4)),
    case("UnsortedSegmentSum", X, zeros(2, 3), 5),
    case("UnsortedSegmentMax", X, zeros(2), ONE),
    case("InTopKV2", f(2, 3), zeros(2), 1),
    case("Unique UniqueWithCounts InvertPermutation", i(2, 0, 1)),
    *(case("UniqueV2 UniqueWithCountsV2", X, axis) for axis in ([1], i(1))),
    case("ListDiff BroadcastArgs BroadcastGradientArgs", i(2, 3, 1), i(3, 4)),
    case("Bincount DenseBincount", zeros(3), 5, f(0)),
    case("DenseBincount", zeros(2, 3), 5, f(0)),
    case("HistogramFixedWidth", X, [0.0, 2.0], 5),
    case("LowerBound UpperBound", f(2, 5), f(2, 3)),
    *(case("Reshape", X, sizes) for sizes in ([-1, 12], [6, 4], [-1], i(4, -1))),
    *(case("Reshape", f(0, 3), sizes) for sizes in ([-1, 6], [0, -1], i(0, 7))),
    case("Squeeze", f(1, 3, 1)),
    case("Squeeze", f(1, 3, 1), axis=[-1]),
    *(case("Transpose Tile", X, vector) for vector in ([2, 0, 1], i(2, 0, 1))),
    *(case("BroadcastTo", f(3, 1), sizes) for sizes in ([2, 3, 4], i(2, 3, 4))),
    *(case("Fill", sizes, 1.0) for sizes in ([2, 0], i(2, 3))),
    *(case("Range", *bounds) for bounds in [(1, 8, 3), (5, -2, -2), (0, ONE, 1), (0.0, 1.0, 0.1), (0.3, 0.9, 0.2)]),
    case("Range", np.float32(0), 1.0, 0.5),
    case("LinSpace", f(), f(), 4),
    *(case("OneHot", zeros(2, 3), 5, 1.0, 0.0, axis=axis) for axis in (-1, 1)),
    case("UnravelIndex", zeros(4), i(2, 3)),
    case("UnravelIndex", ONE, i(2, 3)),
    case("Fingerprint", X, "farmhash64"),
    *(case("Pad", f(2, 3), paddings) for paddings in ([[0, 0], [1, 2]], i([1, 0], [0, 2]))),
    case("MirrorPad MirrorPadGrad", f(2, 7), [[0, 0], [1, 2]], mode="REFLECT"),
    case("Reverse", X, [True, False, True]),
    case("Roll", X, 1, 2),
    case("ReverseSequence", X, i(1, 1, 2), seq_dim=2, batch_dim=1),
    *(case("SpaceToBatchND BatchToSpaceND", f(4, 5, 3), block, [[1, 0]]) for block in ([2], [1])),
    case("SpaceToBatch BatchToSpace", f(4, 3, 6, 5), [[1, 0], [0, 0]], block_size=2),
    case("SpaceToDepth DepthToSpace", f(3, 2, 6, 8), block_size=2),
    case("Unpack", X, num=3, axis=-2),
    *(case("Split", axis, f(2, 6), num_split=count) for axis in (-1, ONE) for count in (1, 3)),
    *(case("SplitV", X, sizes, -1, num_split=2) for sizes in ([1, 3], [-1, 1], [0, -1], i(-1, 1))),
    case("DynamicPartition", X, zeros(2), num_partitions=2),
    *(case("Slice", X, b, size) for b in ([0, 1, 1], i(0, 1, 1)) for size in ([-1, -1, 2], i(-1, -1, 2))),
    case("StridedSliceGrad", [5, 3], [0], [2], [1], f(2, 3)),
    case("Gather GatherNd", X, zeros(5, 2)),
    *(case("GatherV2", X, zeros(2, 5), axis, batch_dims=n) for axis in (-1, ONE) for n in (0, 1)),
    case("ScatterNd", zeros(2, 1), f(2, 3), [5, 3]),
    case("TensorScatterAdd TensorScatterUpdate", f(5, 3), zeros(2, 1), f(2, 3)),
    case("InplaceAdd", f(5, 3), zeros(2), f(2, 3)),
    case("DiagPart", f(2, 3, 2, 3)),
    case("MatrixBandPart", X, 1, -1),
    case("MatrixSetDiag", X, f(2, 3)),
    case("MatrixSetDiagV3", X, f(2, 3), 1),
    case("MatrixSetDiagV3", Constant(X), f(2, 2, 3), [0, 1]),
    *(case("MatrixDiagPartV3", X, k, 0.0) for k in (0, -1, [-1, 2])),
    case("MatrixDiagV3", X, 0, -1, -1, 0.0),
    # TensorFlow does arithmetic on the -1 that stands for an unknown length.
    *(case("MatrixDiagV3", Constant(X), k, rows, -1, 0.0) for k, rows in [(2, -1), (-1, 6), ([-1, 1], -1)]),
]


@pytest.mark.parametrize(("names", "examples", "attrs", "at_least"), CASES)
def test_ops(names, examples, attrs, at_least):
    marked = [e if isinstance(e, np.ndarray | np.generic | Constant) else Constant(e) for e in examples]
    check_shapes(lambda *inputs: [apply(name, *inputs, **attrs) for name in names], *marked, at_least=at_least)


COMPOSITES = {
    "add_n": (lambda a, b: [tf.add_n([a, b]), tf.stack([a, b], -2), *tf.shape_n([a, b])], X, X),
    "concat": (lambda a, b: [tf.concat([a, b], -2), raw.Concat(concat_dim=1, values=[a, b])], X, f(2, 5, 4)),
    "concat_empty": (lambda a, b: tf.concat([a, b], 0), f(0, 3), f(2, 3)),
    "concat_any_axis": (lambda a, axis: tf.concat([a, a], axis), X, ONE),
    "stitch": (lambda a, b: tf.dynamic_stitch([[0, 2], 1], [a, b]), f(2, 3), f(3)),
    "stitch_anywhere": (lambda a, at: tf.dynamic_stitch([at], [a]), f(2, 3), i(1, 0)),
    "like": (lambda a: [raw.Fill(dims=raw.Shape(input=a), value=0), raw.Reshape(tensor=a, shape=tf.shape(a))], X),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_ops_with_lists_of_inputs(name):
    check_shapes(*COMPOSITES[name])


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3, 4), (2, 0, 4), (0, 0, 4)], ids=str)
def test_reshaping_by_sizes_of_the_input(shape):
    def build(x):
        batch, steps = (raw.Shape(input=x)[axis] for axis in (0, 1))
        targets = [batch, -1], [batch, -1, 2, 2], [batch, steps, -1], [-1, steps, 4], [steps, batch, 4], [-1, 4]
        return [raw.Reshape(tensor=x, shape=target) for target in targets]

    check_shapes(build, f(*shape), mixes=12)


@pytest.mark.parametrize("seed", range(6))
def test_generated_strided_slices(seed):
    rng = random.Random(seed)
    x = f(*rng.sample(range(6), 4))
    slices = []
    while len(slices) < 25:
        count = rng.randint(1, 5)
        bounds = [[rng.choice(pool) for _ in range(count)] for pool in (range(-4, 5), range(-6, 7), (1, 1, -1, 2, -3))]
        masks = {f"{mask}_mask": rng.getrandbits(count) for mask in ("begin", "end")}
        masks |= {f"{m}_mask": rng.getrandbits(count) & rng.getrandbits(count) for m in ("new_axis", "shrink_axis")}
        masks["ellipsis_mask"] = rng.getrandbits(1) << rng.randrange(count)
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            apply("StridedSlice", x, *bounds, **masks)
            slices.append((bounds, masks))
    check_shapes(lambda x: [apply("StridedSlice", x, *bounds, **masks) for bounds, masks in slices], x)


def test_strided_slices_with_unknown_bounds():
    check_shapes(lambda x, n: [x[n], x[:, n:], x[..., :n, None], x[::n], x[::-1, n, ::2]], X, ONE)
