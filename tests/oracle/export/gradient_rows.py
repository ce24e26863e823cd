"""Rows for the gradient ops."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import F32, F64, I32, I64, In, Match, Row, apply, fed, grid, rows
from tests.oracle.support import normal

SUMMED = {"match": Match.SUMMED, "dtypes": [F32]}
PADDINGS = ["SAME", "VALID"]
CORNERS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def gradient(function):
    """Builds the gradients of a function, with another weight for each element of its result."""

    def build(*inputs, **attrs):
        y = function(*inputs, **attrs)
        weights = tf.reshape(tf.cast(tf.range(tf.size(y)) % 7 - 2, y.dtype), tf.shape(y))
        return tf.gradients(y, inputs, weights)

    return build


def older_gradient(x, y):
    """TensorFlow 1 does not keep the axes."""
    axes = apply("BroadcastGradientArgs", tf.shape(x), tf.shape(y))
    return [tf.reshape(tf.reduce_sum(x * y, own), tf.shape(like)) for own, like in zip(axes, (x, y), strict=True)]


def sliced(x, *, key):
    return x[key]


def pooled(x, *, op, size, stride, padding, **attrs):
    window = {"ksize": [1, *size, 1], "strides": [1, *stride, 1], "padding": padding}
    return tf.nest.flatten(getattr(tf.raw_ops, op)(**{"value" if op == "AvgPool" else "input": x}, **window, **attrs))[
        0
    ]


def batch_norm_grad(dy, x, *, op, is_training):
    scale, mean, variance = normal(3), normal(3) / 2, abs(normal(3)) + 1
    if is_training:
        mean, variance = tf.nn.moments(x, [0, 1, 2])
    spare = [np.float32([])] if op.endswith("3") else []
    return apply(op, dy, x, scale, mean, variance, *spare, epsilon=0.1, is_training=is_training)[:3]


def resized(x, *, op, size, **attrs):
    return apply(op, x, size, **attrs)


WINDOWS = [{"size": (2, 2), "stride": (2, 2)}, {"size": (3, 2), "stride": (2, 1)}, {"size": (1, 2), "stride": (3, 3)}]
POOLS = [window | {"padding": padding} for window in WINDOWS for padding in PADDINGS]
ROWS = [
    *rows(
        """ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad TanhGrad SigmoidGrad SqrtGrad
        RsqrtGrad ReciprocalGrad InvGrad""",
        "n",
        "n",
        dtypes=[F32, F64],
        match=Match.CLOSE,
        finite=True,
        floor=1,
    ),
    Row("BiasAddGrad", "abCd", each=grid(data_format=["NHWC", "NCHW"]), never_empty="bd", floor=1, **SUMMED),
    Row(
        "BroadcastGradientArgs",
        fed([2, 1, 3], [1, 1, 1], [1, 0, 1]),
        fed([2, 1, 3], [4, 1, 0], [1, 1, 5]),
        dtypes=[I32],
    ),
    Row("BroadcastGradientArgs", fed([1, 3], [1, 1], dtype=I64), fed([2, 1, 3], [1, 1, 1], dtype=I64), dtypes=[I64]),
    Row("gradient of Mul", "abc", "a1c", "c", build=gradient(lambda x, y, z: x * y * z), **SUMMED),
    Row(
        "gradient of broadcasting",
        "a3",
        "b3",
        build=gradient(lambda x, y: x[:, None] * y + y[:1]),
        never_empty="b",
        **SUMMED,
    ),
    Row("gradient of Sub", "aB", "aB", build=gradient(lambda x, y: x - y[:, : tf.shape(y)[1] % 2 * 99 + 1]), **SUMMED),
    Row("gradient of BatchMatMulV2", "a1bc", "dc2", build=gradient(tf.matmul), **SUMMED),
    Row("gradient of Tile", "ab2c", build=gradient(lambda x: tf.tile(x, [1, 2, 3, 2])), **SUMMED),
    Row("Reshape of Sum", "ab", "b", build=older_gradient, **SUMMED),
    Row("ConcatOffset", "ab", "ac", "a2", build=gradient(lambda *parts: tf.concat(parts, -1)), dtypes=[F32]),
    Row(
        "StridedSliceGrad",
        "aBc",
        build=gradient(sliced),
        each=grid(key=[np.s_[:, 1], np.s_[..., ::-2], np.s_[1:, None, -2:, :9], np.s_[:, 2:1]]),
        dtypes=[F32],
    ),
    Row(
        "MirrorPadGrad",
        "aBC",
        build=gradient(lambda x, mode: tf.pad(x, [[0, 0], [2, 1], [0, 3]], mode)),
        each=grid(mode=["REFLECT", "SYMMETRIC"]),
        dtypes=[F32],
    ),
    Row("MaxPoolGrad", "aHW2", build=gradient(pooled), op="MaxPool", each=POOLS, **SUMMED),
    Row("MaxPoolGradV2", "aHW2", build=gradient(pooled), op="MaxPoolV2", each=POOLS[2:3], **SUMMED),
    Row(
        "MaxPoolGradWithArgmax",
        "aHW2",
        build=gradient(pooled),
        op="MaxPoolWithArgmax",
        each=grid(include_batch_in_index=[False, True]),
        **POOLS[2],
        **SUMMED,
    ),
    Row("AvgPoolGrad", "aHW2", build=gradient(pooled), op="AvgPool", each=POOLS, **SUMMED),
    Row(
        "AvgPool3DGrad",
        "aCHW2",
        build=gradient(pooled),
        op="AvgPool3D",
        each=grid(size=[(2, 3, 2)], stride=[(2, 2, 1)], padding=PADDINGS),
        **SUMMED,
    ),
    Row(
        "FusedBatchNormGrad",
        "ABc3",
        In("ABc3", then=np.tanh),
        build=batch_norm_grad,
        each=grid(op=[f"FusedBatchNormGrad{version}" for version in ("", "V2", "V3")], is_training=[False, True]),
        never_empty="c",
        slack=8,
        floor=1,
        **SUMMED,
    ),
    *(
        Row(f"{op}Grad", "aHW2", build=gradient(resized), op=op, size=[11, 4], each=CORNERS, slack=4, **SUMMED)
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
    ),
]
