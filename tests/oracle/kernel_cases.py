"""For each op that has a constant folder, a generator of random cases, of which some are invalid."""

import zlib

import ml_dtypes
import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from graphxform.dialect.dtypes import DType
from graphxform.dialect.registry import find_op

INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
FLOATS = "float16 bfloat16 float32 float64".split()
NUMBERS = [*INTEGERS, *FLOATS, "complex64", "complex128"]
EVERY = [*NUMBERS, "bool", "string"]
MOVED = "int32 int64 float32 float16 bool string".split()
QUANTIZED = "qint8 quint8 qint16 quint16 qint32".split()

SPECIAL = [0.0, -0.0, 0.1, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 1e-3, 1e-40, 1e-310, 30, -30, 300, 3e9]
SPECIAL += [np.inf, -np.inf, np.nan]


class Draw:
    """Random operands."""

    def __init__(self, op):
        self.op = op
        self.rng = np.random.default_rng(zlib.crc32(op.encode()))

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, items):
        return items[self.int(0, len(items) - 1)]

    def rarely(self):
        return self.rng.random() < 0.1

    def flags(self, names):
        return {name: self.pick([False, True]) for name in names.split()}

    def shape(self, low=0, high=4):
        return [0 if self.rng.random() < 0.05 else self.int(1, 4) for _ in range(self.int(low, high))]

    def near(self, shape):
        """The shape, or now and then one that numpy would broadcast to it."""
        return self.narrower(shape) if self.rarely() else list(shape)

    def narrower(self, shape):
        return [self.pick([size, size, 1]) for size in shape[self.pick([0, self.int(0, len(shape))]) :]]

    def axis(self, rank):
        return self.pick([rank, -rank - 1]) if self.rarely() or not rank else self.int(-rank, rank - 1)

    def axes(self, rank):
        return [self.axis(rank) for _ in range(self.int(0, min(rank + 1, 2)))]

    def indices(self, shape, size):
        return self.rng.integers(-self.rarely(), max(size, 1) + self.rarely(), shape).astype(
            self.pick(["int32", "int64"])
        )

    def dtype(self, among=EVERY):
        """One of the dtypes that the op's signature allows."""
        (attr,) = [attr for attr in op_def_registry.get(self.op).attr if attr.name == "T"]
        allowed = [tf.as_dtype(number).name for number in attr.allowed_values.list.type]
        return self.pick([name for name in among if name in allowed or not allowed])

    def array(self, shape=None, dtype=None):
        shape, dtype = self.shape() if shape is None else shape, dtype or self.pick(MOVED)
        small = self.rng.integers(self.pick([-9, 1]), 10, shape)
        if dtype in ("bool", "string"):
            return np.asarray(
                small % 3 > 0 if dtype == "bool" else np.array([b"", b"a", b"b\0"], object)[small % 3, ...]
            )
        if dtype in INTEGERS:
            bounds = np.iinfo(dtype)
            usual, edges = small, np.array([bounds.min, bounds.max, bounds.max // 2, bounds.bits, 0], dtype)
        else:
            usual, edges = self.rng.normal(0, 3, shape), np.array(SPECIAL)
        element = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
        with np.errstate(all="ignore"):
            usual, edges = np.asarray(usual).astype(element), np.asarray(self.rng.choice(edges, shape)).astype(element)
        return np.where(self.rng.random(shape) < self.pick([0, 0.5]), edges, usual)


GENERATORS = {}


def cases(ops):
    """Register a generator. It gives the inputs, among which a dict holds the attributes."""
    return lambda generator: GENERATORS.update(dict.fromkeys(ops.split(), generator))


@cases("""Neg Abs Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Floor Ceil Rint Round Sin Cos Tan Asin Acos
    Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Relu Relu6 Elu Selu Softplus Softsign IsNan IsInf IsFinite Invert
    Identity Snapshot StopGradient PreventGradient ZerosLike OnesLike Where""")
def _(d):
    return [d.array(dtype=d.dtype())]


@cases("LeakyRelu")
def _(d):
    return d.array(dtype=d.dtype()), {"alpha": d.pick([0.2, -1.0, 3.0])}


@cases("""Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan FloorDiv TruncateDiv FloorMod Mod TruncateMod Pow Maximum
    Minimum SquaredDifference Atan2 Equal NotEqual Less LessEqual Greater GreaterEqual BitwiseAnd BitwiseOr BitwiseXor
    LeftShift RightShift""")
def _(d):
    dtype, shape = d.dtype(), d.shape(0, 7 if d.rarely() else 3)
    return d.array(d.narrower(shape), dtype), d.array(d.shape() if d.rarely() else d.narrower(shape), dtype)


@cases("LogicalAnd LogicalOr LogicalNot")
def _(d):
    shape = d.shape()
    return [d.array(d.narrower(shape), "bool") for _ in find_op(d.op).inputs]


@cases("AddN")
def _(d):
    dtype, shape = d.dtype(), d.shape()
    return [d.array(d.near(shape), dtype) for _ in range(d.int(1, 3))]


@cases("BiasAdd BiasAddV1")
def _(d):
    dtype, shape, first = d.dtype(), d.shape(1, 5), d.op == "BiasAdd" and d.pick([False, True])
    bias = d.array(d.near(shape[1:2] if first else shape[-1:]), dtype)
    return d.array(shape, dtype), bias, {"data_format": "NCHW"} if first else {}


@cases("Select SelectV2")
def _(d):
    dtype, shape = d.pick(MOVED), d.shape()
    condition = d.array(d.pick([[], shape[:1], shape[-1:], shape]), "bool")
    return condition, d.array(d.near(shape), dtype), d.array(d.near(shape), dtype)


@cases("Cast")
def _(d):
    return d.array(dtype=d.pick(EVERY)), {"DstT": DType.of(d.pick(EVERY)), "Truncate": d.rarely()}


@cases("Bitcast")
def _(d):
    return d.array([*d.shape(0, 2), d.pick([2, 4])], d.dtype(NUMBERS)), {"type": DType.of(d.pick(NUMBERS + QUANTIZED))}


@cases("Dequantize")
def _(d):
    dtype, shape = tf.as_dtype(d.pick(QUANTIZED)), d.shape()
    axis = d.pick([-1, d.int(-1, len(shape) - 1)])
    low = d.rng.normal(-1, 3, [] if axis < 0 else [shape[axis]])
    high = low + (0 if d.rarely() else d.rng.uniform(0, 9, low.shape))
    bounds = np.iinfo(str(DType.of(dtype).storage))
    codes = np.asarray(d.rng.integers(bounds.min, bounds.max + 1, shape), bounds.dtype)
    attrs = {"mode": d.pick(["MIN_COMBINED", "MIN_FIRST", "SCALED"]), "axis": axis, **d.flags("narrow_range")}
    attrs["dtype"] = DType.bfloat16 if d.rarely() else DType.float32
    return codes.view(dtype.as_numpy_dtype), np.asarray(low, np.float32), np.asarray(high, np.float32), attrs


@cases("Sum Prod Min Max Mean All Any")
def _(d):
    x = d.array(d.shape(0, 3), "bool" if d.op in ("All", "Any") else d.dtype())
    return x, d.pick([d.axis(x.ndim), d.axes(x.ndim)]), d.flags("keep_dims")


@cases("ArgMax ArgMin")
def _(d):
    x = d.array(d.shape(1), d.dtype())
    return x, d.axis(x.ndim), {"output_type": d.pick([DType.int32, DType.int64])}


@cases("Cumsum Cumprod")
def _(d):
    x = d.array(d.shape(1), d.dtype())
    return x, d.axis(x.ndim), d.flags("exclusive reverse")


@cases("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _(d):
    dtype, (rows, inner, columns) = d.pick(["int32", "int64", "float32", "float64"]), d.shape(3, 3)
    batch = [] if d.op == "MatMul" and not d.rarely() else d.shape(0, 2)
    flags = d.flags("transpose_a transpose_b" if d.op == "MatMul" else "adj_x adj_y")
    sides = zip([[rows, inner], [inner, columns]], flags.values(), strict=True)
    a, b = (d.array(d.pick([batch, d.narrower(batch)]) + side[:: -1 if flip else 1], dtype) for side, flip in sides)
    return a, b, flags, {"Tout": DType.of(dtype)} if d.op == "BatchMatMulV3" else {}


@cases("EnsureShape")
def _(d):
    x = d.array()
    return x, {"shape": tuple(d.pick([size, None]) for size in d.near(x.shape))}


@cases("Reshape")
def _(d):
    x = d.array()
    return x, [d.pick([size] * 8 + [-1, -1, -2]) for size in d.pick([x.shape[::-1], [x.size], [1, x.size], [2, -1]])]


@cases("Squeeze")
def _(d):
    x = d.array(d.narrower(d.shape()))
    return x, {"squeeze_dims": d.axes(x.ndim)}


@cases("ExpandDims")
def _(d):
    x = d.array()
    return x, d.pick([d.axis(x.ndim + 1), [d.axis(x.ndim + 1)], [0, 0]])


@cases("Transpose")
def _(d):
    x = d.array()
    return x, d.axes(x.ndim) if d.rarely() else d.rng.permutation(x.ndim)


@cases("InvertPermutation")
def _(d):
    return [d.rng.permutation(d.int(0, 6)) - d.rarely()]


@cases("ReverseV2")
def _(d):
    x = d.array()
    return x, d.axes(x.ndim)


@cases("Pack")
def _(d):
    dtype, shape = d.pick(MOVED), d.shape()
    return *(d.array(d.near(shape), dtype) for _ in range(d.int(1, 3))), {"axis": d.axis(len(shape) + 1)}


@cases("Unpack")
def _(d):
    x = d.array(d.shape(1))
    return x, {"axis": d.axis(x.ndim), "num": d.pick(x.shape) or 1}


@cases("Concat ConcatV2")
def _(d):
    dtype, shape = d.pick(MOVED), d.shape()
    axis = d.axis(len(shape))
    shapes = [[d.int(0, 3) if i in (axis, axis + len(shape)) else n for i, n in enumerate(shape)] for _ in range(3)]
    parts = [d.array(d.near(sizes), dtype) for sizes in shapes]
    return [axis, *parts] if d.op == "Concat" else [*parts, axis]


@cases("Split")
def _(d):
    x = d.array()
    return d.axis(x.ndim), x, {"num_split": d.int(1, 3)}


@cases("SplitV")
def _(d):
    sizes = d.shape(1, 3)
    x = d.array([d.int(0, 2), sum(sizes) - d.rarely() * any(sizes)])
    return x, [d.pick([size] * 3 + [-1]) for size in sizes], d.pick([1, -1, 1, -1, 0, 2]), {"num_split": len(sizes)}


@cases("Tile")
def _(d):
    x = d.array()
    return x, [-1 if d.rarely() else d.int(0, 3) for _ in d.near(x.shape)]


@cases("BroadcastTo")
def _(d):
    shape = d.shape()
    return d.array(d.narrower(shape)), d.near(shape)


@cases("BroadcastArgs")
def _(d):
    shape = d.shape()
    return d.narrower(shape), d.pick([d.narrower(shape), d.shape()])


@cases("Pad PadV2")
def _(d):
    dtype, shape = d.pick(MOVED), d.shape()
    filler = [d.array([1] * d.rarely(), dtype)] if d.op == "PadV2" else []
    return d.array(shape, dtype), d.indices([len(shape), 2], 3), *filler


@cases("Fill")
def _(d):
    return [size - 2 * d.rarely() for size in d.shape()], d.array([2] * d.rarely())


@cases("Range")
def _(d):
    dtype = d.pick(["int32", "int64", "float32", "float64"])
    start, step = d.int(-20, 20), d.int(-4, 4)
    scale = 1 if dtype in INTEGERS else d.pick([1, 0.1, 0.37])
    return [np.asarray(value * scale, dtype) for value in (start, start + step * d.int(-2, 20) + d.int(0, 1), step)]


@cases("OneHot")
def _(d):
    dtype, indices = d.pick(MOVED), d.array(dtype=d.pick(["uint8", "int32", "int64"]))
    return indices, d.int(-1, 6), d.array([], dtype), d.array([], dtype), {"axis": d.int(-2, indices.ndim + 1)}


@cases("ListDiff")
def _(d):
    dtype = d.pick(MOVED)
    return d.array([d.int(0, 9)], dtype), d.array(d.near([d.int(0, 9)]), dtype)


@cases("DynamicStitch")
def _(d):
    dtype, row, indices = d.pick(MOVED), d.shape(0, 2), [np.int32(d.indices(d.shape(0, 2), 3)) for _ in range(2)]
    return *map(np.asarray, indices), *(d.array(d.near([*where.shape, *row]), dtype) for where in indices)


@cases("Slice")
def _(d):
    x = d.array()
    begin = [d.int(-d.rarely(), size) for size in x.shape]
    return x, begin, [d.int(-1 - d.rarely(), n - start + d.rarely()) for n, start in zip(x.shape, begin, strict=True)]


@cases("StridedSlice")
def _(d):
    x = d.array()
    count = d.int(0, x.ndim + 1)
    masks = {
        f"{name}_mask": sum((d.rng.random() < 0.25) << bit for bit in range(count + d.rarely()))
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    }
    begin, end = ([d.pick([d.int(-5, 5), d.int(-1, 1)]) for _ in range(count)] for _ in range(2))
    return x, begin, end, [d.pick([1, 1, 1, -1, d.int(-3, 3)]) for _ in range(count)], masks


@cases("Gather")
def _(d):
    x = d.array()
    return x, d.indices(d.shape(0, 2), len(x) if x.ndim else 1)


@cases("GatherV2")
def _(d):
    x = d.array(d.shape(1))
    axis, batch = d.axis(x.ndim), d.int(0, x.ndim - 1)
    indices = d.indices(d.near(x.shape[:batch]) + d.shape(0, 2), x.shape[axis % x.ndim])
    return x, indices, axis, {"batch_dims": d.pick([batch, batch - indices.ndim])}


@cases("TensorScatterUpdate")
def _(d):
    x = d.array(d.shape(1))
    count, depth = d.int(0, 2), d.int(1, x.ndim)
    updates = np.resize(x.ravel()[::-1], (count, *x.shape[depth:])) if x.size else x
    return x, d.indices([count, depth], min(x.shape[:depth])), updates


@cases("GatherNd")
def _(d):
    x = d.array()
    return x, d.indices([*d.shape(0, 2), d.int(0, x.ndim + d.rarely())], min(x.shape, default=1))
