"""Rows for windows, normalizations, resizing, detection and quantization."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import F16, F32, F64, FEW, I32, I64, In, Match, Row, apply, fed, grid, ids, rows
from tests.oracle.support import normal

SUMMED, CLOSE, BOTH, FULL = {"match": Match.SUMMED}, {"match": Match.CLOSE}, (False, True), (F32, F64)
PADDINGS, ONES = ["SAME", "VALID"], [1, 1, 1, 1]
STRIDES = [ONES, [1, 2, 2, 1], [1, 3, 4, 1]]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0], "strides": [1, 2, 2, 1]}
DILATED = grid(padding=PADDINGS, strides=STRIDES[:2], dilations=[[1, 2, 3, 1]])
WINDOWS = grid(padding=PADDINGS, strides=STRIDES, ksize=[[1, 3, 2, 1], [1, 1, 4, 1]])
VOLUMES = grid(padding=PADDINGS, strides=[[1] * 5, [1, 2, 1, 3, 1]])
CORNERS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
NEW_SIZES = fed([14, 12], [3, 4], [1, 1], [9, 23], [7, 6], [21, 2])
BOXES = In("n4", within=(0, 5), then=lambda x: x / 4)  # some flipped, some flat, and overlaps that tie
SCORES = In("n", then=lambda x: x + np.arange(len(x)) / 1024)
OVERLAP, LEAST, COUNT = fed(0.5, 0.25, 0, 1, dtype=F32), fed(0, -np.inf, 0.5, dtype=F32), fed(5, 30, 0, 1, 30)
VARIANCE = In("3", F32, then=abs)
SPATIAL = ("strides", "dilations", "ksize")
FIRST = grid(padding=PADDINGS, strides=[[1, 1, 2, 2]])
LEVELS = grid(num_bits=[8, 4, 12], narrow_range=BOTH)


def channels_first(x, weights):
    """TensorFlow's CPU has the op only with channels last. Here it is between Transposes, which have to cancel."""
    y = tf.nn.bias_add(tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), weights, 1, "SAME"), tf.cast([1, 2, 3, 4], x.dtype))
    y = tf.nn.max_pool2d(tf.nn.relu(y), 2, 2, "SAME")
    y = tf.concat([y, tf.pad(y, [[0, 0], [1, 0], [0, 0], [0, 0]])[:, :-1]], -1)
    return tf.transpose(y, [0, 3, 1, 2]), tf.reduce_mean(y, [1, 2]), tf.split(y, 2, 3)


def transposed(op, forward):
    def build(x, weights, **attrs):
        return apply(op, tf.shape(x), weights, apply(forward, x, weights, **attrs), **attrs)

    return build


def in_nchw(op, *inputs, **options):
    """A row whose results TensorFlow gives with the channels last, as its CPU needs them."""

    def reference(*inputs, **attrs):
        attrs |= {name: [*attrs[name][:1], *attrs[name][2:], attrs[name][1]] for name in SPATIAL if name in attrs}
        last = apply(op, tf.transpose(inputs[0], [0, 2, 3, 1]), *inputs[1:], **attrs | {"data_format": "NHWC"})
        return tf.transpose(last, [0, 3, 1, 2])

    return Row(op, *inputs, data_format="NCHW", reference=reference, **options)


def with_weights(x, **attrs):
    weights, bias = (normal(*shape).astype(x.dtype.as_numpy_dtype) for shape in [(3, 2, 2, 2), (2,)])
    y = tf.nn.bias_add(tf.nn.conv2d(x, weights, **attrs), bias)
    z = tf.nn.bias_add(tf.nn.conv2d_transpose(y, weights, tf.shape(x), **attrs), bias)
    return tf.nn.relu6(z) + x, tf.nn.depthwise_conv2d(x, weights, ONES, "SAME", dilations=[2, 2])


def padded_pools(x):
    """onnxruntime would like to move the zeros into a pool's own padding, which is not zeros."""
    padded = tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]])
    return tf.nn.max_pool2d(padded, 3, 2, "VALID"), tf.nn.avg_pool2d(
        tf.pad(-x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "SAME"
    )


def batch_norms(op):
    def build(*inputs, **attrs):
        return apply(op, *inputs, **attrs)[: 3 if attrs["is_training"] else 1]

    each = [
        *grid(is_training=BOTH, data_format=["NHWC", "NCHW"]),
        {"is_training": True, "exponential_avg_factor": 0.25},
    ]
    return Row(op, "a3w3", "3", "3", "3", VARIANCE, build=build, each=each, dtypes=[F32], slack=8, **SUMMED)


def resized(op, sizes, **options):
    def build(x, **attrs):
        return [apply(op, x, size, **attrs) for size in sizes]

    return Row(op, "ahw2", build=build, dtypes=[F32], **options)


def quantized_weights(x):
    weights, low, high = np.arange(-12, 12, dtype="f").reshape(8, 3) / 8, [-1, -2, 0], [1, 0.5, 1.5]
    whole = apply("FakeQuantWithMinMaxVars", weights, -1.0, 2.75, num_bits=4)
    return x + whole, x + apply("FakeQuantWithMinMaxVarsPerChannel", weights, low, high, narrow_range=True)


# With open sizes, onnxruntime's float32 Conv and pools raise an error for an image with no rows or columns, and its
# Conv for one that is smaller than the window. Those are not fed.
ROWS = [
    Row(
        "Conv2D",
        "aHW2",
        "3224",
        each=[*grid(padding=PADDINGS, strides=STRIDES), *DILATED, EXPLICIT],
        dtypes=FULL,
        **SUMMED,
    ),
    Row(
        "Conv2D",
        "ahw2",
        "3224",
        each=grid(strides=STRIDES),
        padding="SAME",
        never_empty="hw",
        dtypes=[F32, I32],
        **SUMMED,
    ),
    Row("Conv2D", "AHW4", "1226", each=grid(strides=STRIDES), padding="SAME", dtypes=FULL, **SUMMED),
    Row("channels first", "a2HW", "3324", build=channels_first, dtypes=FULL, **SUMMED),
    Row(
        "constant weights",
        "aHW2",
        build=with_weights,
        each=grid(padding=PADDINGS, strides=[1, 2]),
        dtypes=[F32],
        **SUMMED,
    ),
    in_nchw("Conv2D", "a2HW", "3224", dilations=[1, 1, 2, 1], each=FIRST, dtypes=FULL, **SUMMED),
    in_nchw("DepthwiseConv2dNative", "a2HW", "3223", each=FIRST, dtypes=[F32], **SUMMED),
    *(in_nchw(op, "a2HW", ksize=[1, 1, 3, 2], each=FIRST, dtypes=[F32], **SUMMED) for op in ("MaxPool", "AvgPool")),
    in_nchw("DepthToSpace", "a8bc", block_size=2, dtypes=FEW),
    Row("Conv2D", "ahw2", "3224", strides=STRIDES[1], padding="VALID", dtypes=[F64], **SUMMED),
    Row("AvgPool", "ahw2", each=WINDOWS, never_empty="hw", dtypes=FULL, **SUMMED),
    Row("MaxPool", "ahw2", each=WINDOWS, never_empty="hw", dtypes=FULL, **SUMMED),
    Row("no room", "a062", "3224", build=lambda x, w: [w, tf.nn.conv2d(x, w, 2, "SAME")], dtypes=[F32]),
    Row("padded pools", "aHW2", build=padded_pools, dtypes=[F32], **SUMMED),
    Row("padded pools", "aHW8", build=padded_pools, dtypes=[F32], **SUMMED),
    Row("Conv2D", "aHW2", "3224", strides=ONES, padding="SAME", dtypes=[F16], slack=4, **SUMMED),
    Row("Conv", "aHW2", "3224", strides=ONES, padding="SAME", dtypes=[F32], **SUMMED),
    Row(
        "DepthwiseConv2dNative",
        "aHW2",
        "3223",
        each=[*grid(padding=PADDINGS, strides=STRIDES[:2]), EXPLICIT],
        dtypes=FULL,
        **SUMMED,
    ),
    Row("Conv3D", "aCDW2", "23223", each=VOLUMES, dtypes=FULL, **SUMMED),
    Row(
        "Conv2DBackpropInput",
        "aHW2",
        "3224",
        build=transposed("Conv2DBackpropInput", "Conv2D"),
        each=[*grid(padding=PADDINGS, strides=STRIDES), EXPLICIT],
        dtypes=[F32],
        refused=(F64,),
        **SUMMED,
    ),
    Row(
        "Conv3DBackpropInputV2",
        "aCDW2",
        "23223",
        build=transposed("Conv3DBackpropInputV2", "Conv3D"),
        each=VOLUMES,
        dtypes=[F32],
        **SUMMED,
    ),
    Row(
        "DepthwiseConv2dNativeBackpropInput",
        "aHW2",
        "3223",
        build=transposed("DepthwiseConv2dNativeBackpropInput", "DepthwiseConv2dNative"),
        each=grid(padding=PADDINGS, strides=STRIDES[:2]),
        dtypes=[F32],
        **SUMMED,
    ),
    Row(
        "FusedPadConv2D",
        "1HW2",
        [[0, 0], [1, 2], [2, 0], [0, 0]],
        "3224",
        mode="REFLECT",
        strides=ONES,
        padding="VALID",
        dtypes=[F32],
        **SUMMED,
    ),
    Row(
        "FusedResizeAndPadConv2D",
        "1HW2",
        [9, 8],
        [[0, 0], [1, 2], [2, 0], [0, 0]],
        "3224",
        mode="SYMMETRIC",
        strides=ONES,
        padding="VALID",
        dtypes=[F32],
        **SUMMED,
    ),
    Row("MaxPool", "aHW2", each=[*WINDOWS, {**EXPLICIT, "ksize": [1, 3, 2, 1]}], dtypes=[F32, I64], ordered=True),
    Row("MaxPoolV2", "ahw2", [1, 3, 3, 1], [1, 2, 2, 1], padding="SAME", never_empty="hw", ordered=True),
    Row(
        "MaxPoolWithArgmax",
        "aHW2",
        ksize=[1, 3, 2, 1],
        strides=STRIDES[1],
        each=grid(padding=PADDINGS, include_batch_in_index=BOTH),
        dtypes=[F32],
        ordered=True,
    ),
    Row("AvgPool", "aHW2", each=WINDOWS, dtypes=FULL, **SUMMED),
    *rows("MaxPool3D AvgPool3D", "aCDW2", ksize=[1, 2, 3, 2, 1], each=VOLUMES, dtypes=[F32], **SUMMED),
    Row(
        "Dilation2D",
        "aHW2",
        "322",
        each=grid(padding=PADDINGS, strides=STRIDES[:2], rates=[[1, 2, 1, 1]]),
        dtypes=FULL,
        refused=(I32,),
        ordered=True,
    ),
    Row(
        "ExtractImagePatches",
        "aHW2",
        ksizes=[1, 2, 3, 1],
        each=grid(padding=PADDINGS, strides=STRIDES[::2], rates=[[1, 2, 1, 1]]),
        dtypes=FEW,
    ),
    Row("ExtractVolumePatches", "aCDW2", ksizes=[1, 2, 1, 2, 1], each=VOLUMES, dtypes=[F32]),
    *map(batch_norms, ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]),
    Row(
        "LRN",
        "abc7",
        each=[{}, {"depth_radius": 1, "bias": 2, "alpha": 0.5, "beta": 0.75}, {"beta": -0.5}],
        dtypes=[F32],
        slack=8,
        **SUMMED,
    ),
    Row("AdjustContrastv2", "ahw3", In("", F32), dtypes=[F32], slack=4, **SUMMED),
    *rows("AdjustHue AdjustSaturation", "ahw3", fed(0.3, -0.9, 0, 1, 2.5, dtype=F32), dtypes=[F32], **SUMMED),
    *rows("RGBToHSV HSVToRGB", "an3", dtypes=FULL, **SUMMED),
    Row("ResizeNearestNeighbor", "ahw2", NEW_SIZES, each=CORNERS, dtypes=[F32, F16, I64, tf.uint8]),
    resized("ResizeNearestNeighbor", [[14, 24], [5, 9]], each=CORNERS),
    Row("ResizeBilinear", "ahw2", NEW_SIZES, each=CORNERS, dtypes=[F32, F64, tf.uint8], **SUMMED),
    resized("ResizeBicubic", [[14, 9], [3, 1]], each=CORNERS, needs_sizes=True, **SUMMED),
    resized("ResizeArea", [[14, 9], [3, 1]], each=CORNERS[:2], needs_sizes=True, **SUMMED),
    Row(
        "ScaleAndTranslate",
        "ahw2",
        [4, 9],
        [0.5, 1.5],
        [0, 0.5],
        each=grid(kernel_type=["lanczos3", "triangle"], antialias=BOTH),
        dtypes=[F32],
        needs_sizes=True,
        **SUMMED,
    ),
    Row(
        "CropAndResize",
        "ahw2",
        In("d4", F32, (-1, 10), lambda x: x / 8),
        ids("d", "a"),
        fed([3, 4], [1, 1], [5, 2]),
        each=grid(method=["bilinear", "nearest"]),
        extrapolation_value=-3,
        dtypes=[F32, tf.uint8],
        **SUMMED,
    ),
    Row("NonMaxSuppression", BOXES._replace(dtype=F32), SCORES, COUNT, iou_threshold=0.25, ordered=True),
    Row("NonMaxSuppressionV2", BOXES, "n", COUNT, OVERLAP, dtypes=[F32]),
    Row("NonMaxSuppressionV3", BOXES, "n", COUNT, OVERLAP, LEAST, dtypes=[F32]),
    Row("NonMaxSuppressionV4", BOXES, "n", COUNT, OVERLAP, LEAST, each=grid(pad_to_max_output_size=BOTH), dtypes=[F32]),
    Row(
        "NonMaxSuppressionV5",
        BOXES,
        In("n", then=abs),
        COUNT,
        OVERLAP,
        LEAST,
        fed(0, 0.5, 0.5, 0, 0.5, 0.5, 2, dtype=F32),
        each=grid(pad_to_max_output_size=BOTH),
        dtypes=[F32],
        **SUMMED,
    ),
    *(
        Row(
            "CombinedNonMaxSuppression",
            In(shape, F32, (-1, 6), lambda x: x / 4),
            In("ah3", then=lambda x: x.ravel().argsort().reshape(x.shape) / 8 - 0.75),
            fed(2, 9),
            fed(4, 30, 9),
            OVERLAP,
            LEAST,
            each=grid(pad_per_class=BOTH, clip_boxes=BOTH),
        )
        for shape in ("ah14", "ah34")
    ),
    Row(
        "FakeQuantWithMinMaxArgs",
        "an",
        each=[*LEVELS, {"min": -1, "max": 14, "num_bits": 4}, {"min": 0.5, "max": 3}, {"min": -63.75, "max": 63.75}],
        ordered=True,
        **CLOSE,
    ),
    Row(
        "FakeQuantWithMinMaxVars",
        "an",
        fed(-1, 0, -3, 0.5, dtype=F32),
        fed(14, 0, -1, 2, dtype=F32),
        each=LEVELS,
        ordered=True,
        **CLOSE,
    ),
    Row("FakeQuantWithMinMaxVarsPerChannel", "an3", [-1, 0, -3], [14, 6, 0.5], each=LEVELS, ordered=True, **CLOSE),
    Row("FakeQuantWithMinMaxVarsPerChannel", "n3", fed([-1, 0, -3], dtype=F32), [14, 0, 0.5], ordered=True, **CLOSE),
    Row("quantized weights", "a83", build=quantized_weights, dtypes=[F32], **SUMMED),
    *rows(
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV4",
        "an",
        -2,
        3,
        each=[
            *grid(signed_input=BOTH, range_given=BOTH),
            {"round_mode": "HALF_UP", "narrow_range": True, "num_bits": 3},
        ],
        dtypes=FULL,
        finite=True,
        **CLOSE,
    ),
    Row(
        "QuantizeAndDequantizeV3",
        "a3n",
        [-2, -1, 0],
        [3, 1, 2],
        4,
        axis=1,
        each=grid(range_given=BOTH),
        dtypes=[F32],
        finite=True,
        **CLOSE,
    ),
]
