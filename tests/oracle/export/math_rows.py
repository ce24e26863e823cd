"""Rows for arithmetic, reductions, matrices and signals."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import (
    BF16,
    EVERY,
    F16,
    F32,
    F64,
    FEW,
    FLOATS,
    I32,
    I64,
    INTEGERS,
    WIDE,
    In,
    Match,
    Row,
    apply,
    fed,
    grid,
    ids,
    rows,
)
from tests.oracle.support import normal

CLOSE, SUMMED = {"match": Match.CLOSE}, {"match": Match.SUMMED}
BOTH, FULL = (False, True), (F32, F64)
# TensorFlow rounds each partial sum of halves, and so is itself far from the result.
ADDED = (*FULL, *INTEGERS)
DIVISOR = In("n", then=lambda y: np.where(y == 0, 3, y) if y.dtype.kind in "iu" else y)
REGULAR = In("acc", then=lambda x: np.tanh(x) + 5 * np.eye(x.shape[-1])[::-1])
POSITIVE_DEFINITE = In("acc", then=lambda x: np.tanh(x) + 8 * np.eye(x.shape[-1]))
AXES = [{"axes": axes, "keep_dims": keep} for axes, keep in [([1], False), ([0, -1], True), ([0, 1, 2], False)]]


def casts(x):
    return [tf.cast(x, dtype) for dtype in (F32, F64, F16, BF16, I32, I64, tf.uint8, tf.int16, tf.uint64, tf.bool)]


def round_trips(x):
    """onnxruntime's optimizer must not take these for no-ops."""
    return [tf.cast(tf.cast(x, dtype), x.dtype) for dtype in (F32, F16, BF16, I32, tf.int16, tf.bool)]


def reductions(names, **options):
    def reducing(op):
        return lambda x, axes, keep_dims: apply(op, x, axes, keep_dims=keep_dims)

    return [Row(name, "abc", build=reducing(name), each=AXES, **options) for name in names.split()]


def spectrum(x, length):
    found = tf.signal.rfft(x, [length])
    return tf.math.real(found), tf.math.imag(found), tf.abs(found), tf.signal.irfft(found * found, [length]) / 999


def polar(x, y):
    z = tf.complex(x, y)
    return tf.math.angle(z), tf.abs(z), tf.math.real(tf.exp(tf.cast(tf.tanh(x), z.dtype)) * tf.math.conj(z))


def block_lstm(length, *inputs, op, **attrs):
    """Past the length, TensorFlow sets only the cell's state and the output."""
    outputs = apply(op, length, *inputs, normal(5, 8) / 9, *normal(3, 2) / 9, normal(8), **attrs)
    return outputs[1], outputs[6], [each[:length] for each in outputs]


def with_constants(x):
    """Some of which onnxruntime's optimizer takes for no-ops, or fuses."""
    return x + 0, x * 1, x * 0, 0 - x, x // 2, x % 3, tf.minimum(tf.maximum(x, 0), 6), tf.maximum(x, 2) * x


def einsums(x, y):
    pairs = ["abc,acd->abd", "...bc,...cd->...db", "abc,acd->", "abc,ecd->eab", "abc,ecd->dbae", "...c,ecd->...ed"]
    return [*(apply("Einsum", [x, y], equation=each) for each in pairs), apply("Einsum", [x], equation="abc->ca")]


ROWS = [
    *rows("Abs Neg Sign Ceil Floor Round Rint IsNan IsInf IsFinite Relu Relu6 Square Invert", "n"),
    *rows("Exp Log Sqrt Rsqrt Reciprocal Inv Expm1 Log1p Tanh Softsign", "n", dtypes=FLOATS, **CLOSE),
    *rows("Sin Cos", In("n", then=lambda x: np.clip(x, -1e4, 1e4)), dtypes=FLOATS, floor=0.1, **CLOSE),
    *rows("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan", "n", dtypes=FLOATS, **CLOSE),
    Row("Erf", In("n", then=lambda x: np.clip(x, -99, 99)), **CLOSE),  # TensorFlow's float64 gives NaN for inf
    Row("Erfc", "n", **CLOSE),
    *rows("Sigmoid Elu Selu Softplus", "n", dtypes=FULL, floor=0.1, **CLOSE),
    Row("Softplus", "n", dtypes=FULL, **CLOSE),
    *rows("Sigmoid Elu Selu Softplus", "n", dtypes=[F16, BF16], floor=1, **CLOSE),  # TensorFlow rounds exp(x) to a half
    Row(
        "log of Sigmoid",
        In("n", then=lambda x: np.clip(x, -60, 0)),
        build=lambda x: tf.math.log(tf.sigmoid(x)),
        dtypes=FULL,
        **CLOSE,
    ),
    Row("LeakyRelu", "n", each=grid(alpha=[0.2, -0.5, 3.0]), **CLOSE),
    Row("LogicalNot", In("n", tf.bool)),
    *rows("LogicalAnd LogicalOr", In("an", tf.bool), In("n", tf.bool)),
    *rows("Add AddV2 Sub Mul Less LessEqual Greater GreaterEqual Maximum Minimum", "an", "n", dtypes=EVERY[:-1]),
    Row("Add", "n", "n", dtypes=[F32], refused=(tf.string,)),
    *rows("Equal NotEqual BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", "an", "n"),
    *rows("Div RealDiv TruncateDiv FloorDiv Mod TruncateMod FloorMod", "an", DIVISOR, **CLOSE),
    *rows("SquaredDifference DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2", "an", "n", **CLOSE),
    Row("Pow", "an", "n", dtypes=FLOATS, **CLOSE),
    Row("Pow", "an", In("n", within=(0, 70)), dtypes=[I32, I64, tf.int8]),
    Row("roots", "n", build=lambda x: [x**power for power in (0.5, -0.5, -1, 1.5)], dtypes=FULL, **CLOSE),
    Row("constant operands", "n", build=with_constants, dtypes=[*WIDE, tf.uint8], **CLOSE),
    Row("Pow of constants", "n", build=lambda x: [x**power for power in (0, 1, 2, 3)], dtypes=WIDE, **CLOSE),
    Row(
        "AddN",
        "n",
        "n",
        "n",
        build=lambda *x: [tf.add_n(x), apply("AccumulateNV2", x, shape=[None])],
        dtypes=WIDE,
        **SUMMED,
    ),
    Row("ClipByValue", "n", "", "", ordered=True),
    Row("ClipByValue", "n", -1, 2, dtypes=WIDE),
    Row("Cast", In("n", then=lambda x: np.abs(x) % 120), build=casts, dtypes=FLOATS, finite=True),
    Row("Cast", "n", build=casts, dtypes=[I32, I64, tf.int8, tf.uint32, tf.bool]),
    Row("Cast", "n", build=lambda x: [tf.cast(x, each) for each in (*FLOATS, tf.bool)], dtypes=FLOATS),
    Row("round trips", In("n", then=lambda x: x % 3001), build=round_trips, dtypes=WIDE, finite=True),
    Row("BiasAdd", "abcb", "b", each=grid(data_format=["NHWC", "NCHW"]), dtypes=WIDE),
    Row("BiasAddV1", "ab", "b", dtypes=FEW),
    Row("Select", In("a", tf.bool), "abc", "abc"),
    Row("Select", In("", tf.bool), "ab", "ab", dtypes=FEW),
    Row("SelectV2", In("a1c", tf.bool), "bc", ""),
    Row("guarded division", "n", "n", build=lambda x, z: tf.where(z > 0, x / z, 0), dtypes=[F32], **CLOSE),
    *rows("Softmax LogSoftmax", "abc", dtypes=FULL, floor=1, **SUMMED),
    *rows("Softmax LogSoftmax", In("an", then=lambda x: np.where(x < -1, -np.inf, x)), dtypes=FULL, floor=1, **SUMMED),
    Row(
        "SoftmaxCrossEntropyWithLogits", "ac", In("ac", then=lambda x: abs(np.tanh(x))), dtypes=FULL, floor=1, **SUMMED
    ),
    Row("SparseSoftmaxCrossEntropyWithLogits", "ac", ids("a", "c"), dtypes=FULL, floor=1, **SUMMED),
    *reductions("Sum Mean", dtypes=ADDED, floor=1, **SUMMED),
    *reductions("Prod", dtypes=[*WIDE, tf.uint8], slack=4, **SUMMED),
    *reductions("Max Min", dtypes=[*FLOATS, *INTEGERS]),
    *reductions("All Any", dtypes=[tf.bool]),
    *reductions("EuclideanNorm", dtypes=FULL, **SUMMED),
    *rows("Sum Mean Max Prod", "abc", fed([0], [-1], [1]), each=grid(keep_dims=BOTH), dtypes=FEW, floor=1, **SUMMED),
    Row("All", In("abc", tf.bool), fed([0, 2], [-1, 1]), dtypes=[I32]),
    Row("Sum", "ab", np.zeros(0, np.int32), dtypes=FEW),
    Row("L2Loss", "ab", dtypes=FULL, **SUMMED),
    *rows("ArgMax ArgMin", "anc", 1, each=grid(output_type=[I32, I64]), ordered=True),
    *rows("Cumsum Cumprod", "ac", -1, each=grid(exclusive=BOTH, reverse=BOTH), dtypes=[*WIDE, tf.uint8], **SUMMED),
    Row("Cumsum", "ac", fed(0, 1, -1), dtypes=WIDE, **SUMMED),
    Row("TopKV2", "an", fed(3, 0, 19, 1), ordered=True),
    Row("NthElement", "an", fed(3, 0, 18), each=grid(reverse=BOTH), dtypes=WIDE, ordered=True),
    Row("InTopK", In("nc", F32), ids("n", 5, -1), k=2, dtypes=[I32]),
    Row("InTopKV2", In("nc", F32), ids("n", 5, -1), fed(1, 0, 3), dtypes=[I32]),
    *rows("Unique UniqueWithCounts", "n", dtypes=[*ADDED, tf.bool, tf.string], ordered=True),
    Row("Bucketize", "an", each=grid(boundaries=[[-1, 0, 0, 0.1, 2.5], []])),
    *rows("LowerBound UpperBound", In("an", then=np.sort), "ac", dtypes=WIDE, ordered=True),
    Row("MatMul", "cc", "cc", each=grid(transpose_a=BOTH, transpose_b=BOTH), dtypes=WIDE, **SUMMED),
    Row("MatMul", "ab", "bc", dtypes=[*WIDE, F16], **SUMMED),
    Row(
        "dense",
        "ab3",
        build=lambda x: tf.nn.relu(tf.einsum("abc,cde->abde", x, normal(3, 2, 4)) + normal(4)),
        dtypes=[F32],
        **SUMMED,
    ),
    Row("BatchMatMul", "abc", "adc", adj_y=True, dtypes=WIDE, **SUMMED),
    Row("BatchMatMulV2", "a1cb", "dcd", adj_x=True, dtypes=WIDE, **SUMMED),
    Row("BatchMatMulV2", "abc", "cd", dtypes=WIDE, **SUMMED),
    Row("BatchMatMulV3", "abc", "acd", Tout=F32, dtypes=[F32], **SUMMED),
    Row("Einsum", "abc", "acd", build=einsums, dtypes=WIDE, slack=8, **SUMMED),
    Row("Einsum", "acc", build=lambda x: apply("Einsum", [x], equation="aii->ai"), dtypes=FEW),
    Row("MatrixInverse", REGULAR, each=grid(adjoint=BOTH), dtypes=FULL, **SUMMED),
    Row("MatrixSolve", REGULAR, "acb", each=grid(adjoint=BOTH), dtypes=FULL, **SUMMED),
    *rows("MatrixDeterminant LogMatrixDeterminant", REGULAR, dtypes=FULL, **SUMMED),
    Row("Cholesky", POSITIVE_DEFINITE, dtypes=FULL, **SUMMED),
    Row("RFFT", "a8", build=spectrum, each=grid(length=[8, 5]), dtypes=[F32], floor=1, **SUMMED),
    Row("complex", "n", "n", build=polar, dtypes=[F32], **SUMMED),
    Row(
        "LSTMBlockCell",
        "a3",
        "a2",
        "a2",
        normal(5, 8) / 9,
        *normal(3, 2) / 9,
        normal(8),
        each=grid(use_peephole=BOTH, cell_clip=[-1, 0.5]),
        dtypes=[F32],
        floor=1,
        **SUMMED,
    ),
    Row(
        "BlockLSTM",
        fed(4, 2, 0, dtype=I64),
        "Ca3",
        "a2",
        "a2",
        build=block_lstm,
        each=grid(op=["BlockLSTM", "BlockLSTMV2"], use_peephole=BOTH),
        dtypes=[F32],
        slack=4,
        floor=1,
        **SUMMED,
    ),
    Row("GRUBlockCell", "a3", "a2", normal(5, 4) / 9, normal(5, 2) / 9, normal(4), normal(2), floor=1, **SUMMED),
]
