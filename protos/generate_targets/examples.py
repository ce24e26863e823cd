"""An example node for each op whose kernels refuse some layout, padding or dilation, or may be a stand-in.

A type attribute that an example does not set is float32 where the op allows that.
"""

from __future__ import annotations

from .example import Example, data, fed, image, sizes, weights

EXAMPLES: dict[str, Example] = {}


def add(ops: str, *inputs: object, **attrs: object) -> Example:
    example = Example(*inputs, **attrs)
    EXAMPLES.update(dict.fromkeys(ops.split(), example))
    return example


IMAGE, VOLUME = image(1, 6, 6, 4), image(1, 4, 4, 4, 2)

# Layers
ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]
PLANE = {"strides": ONES, "padding": "SAME"}
SPACE = {"strides": [1, 1, 1, 1, 1], "padding": "SAME"}
POOL = {"ksize": TWOS, "strides": TWOS, "padding": "SAME"}
POOL_3D = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "SAME"}
CHANNELS = weights(4)
add("BiasAdd", IMAGE, CHANNELS)
add("Conv Conv2D DepthwiseConv2dNative", IMAGE, weights(3, 3, 4, 2), **PLANE)
add("Conv3D", VOLUME, weights(2, 2, 2, 2, 3), **SPACE)
# The shapes of transposed convolutions must fit every padding.
add("Conv2DBackpropInput", sizes(1, 6, 6, 2), weights(2, 2, 2, 4), image(1, 3, 3, 4), strides=TWOS, padding="SAME")
add("Conv3DBackpropInputV2", sizes(1, 4, 4, 4, 3), weights(1, 1, 1, 3, 2), VOLUME, **SPACE)
add("DepthwiseConv2dNativeBackpropInput", sizes(1, 6, 6, 4), weights(1, 1, 4, 1), IMAGE, **PLANE)
add("FusedPadConv2D", IMAGE, [[0, 0], [1, 1], [1, 1], [0, 0]], weights(3, 3, 4, 2), mode="REFLECT", **PLANE)
add("FusedResizeAndPadConv2D", IMAGE, [8, 8], [[0, 0]] * 4, weights(3, 3, 4, 2), mode="REFLECT", **PLANE)
add("Dilation2D", IMAGE, weights(2, 2, 4), rates=ONES, **PLANE)
add("AvgPool MaxPool", IMAGE, **POOL)
add("MaxPoolWithArgmax", fed([[[[1], [5]], [[3], [2]]]]), **POOL)
add("MaxPoolV2", IMAGE, sizes(*TWOS), sizes(*TWOS), padding="SAME")
add("AvgPool3D MaxPool3D", VOLUME, **POOL_3D)
add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", IMAGE, *[CHANNELS] * 4, is_training=False).first()
add("DepthToSpace SpaceToDepth", image(1, 4, 4, 8), block_size=2)
add("ExtractImagePatches", IMAGE, ksizes=TWOS, rates=ONES, **PLANE)
add("ExtractVolumePatches", VOLUME, ksizes=[1, 2, 2, 2, 1], **SPACE)

# Gradients, whose kernels refuse some layouts as well
POOLED, POOLED_3D = image(1, 3, 3, 4), image(1, 2, 2, 2, 2)
add("BiasAddGrad", IMAGE)
add("Conv2DBackpropFilter", IMAGE, [1, 1, 4, 4], IMAGE, **PLANE)
add("Conv3DBackpropFilterV2", VOLUME, [1, 1, 1, 2, 2], VOLUME, **SPACE)
add("DepthwiseConv2dNativeBackpropFilter", IMAGE, [1, 1, 4, 1], IMAGE, **PLANE)
add("AvgPoolGrad", sizes(1, 6, 6, 4), POOLED, **POOL)
add("AvgPool3DGrad", sizes(1, 4, 4, 4, 2), POOLED_3D, **POOL_3D)
add("MaxPoolGrad", IMAGE, POOLED, POOLED, **POOL)
add("MaxPoolGradGrad", IMAGE, POOLED, IMAGE, **POOL)
add("MaxPoolGradV2", IMAGE, POOLED, POOLED, sizes(*TWOS), sizes(*TWOS), padding="SAME")
add("MaxPoolGradGradV2", IMAGE, POOLED, IMAGE, sizes(*TWOS), sizes(*TWOS), padding="SAME")
add("MaxPool3DGrad", VOLUME, POOLED_3D, POOLED_3D, **POOL_3D)
add("MaxPool3DGradGrad", VOLUME, POOLED_3D, VOLUME, **POOL_3D)
add("FusedBatchNormGrad FusedBatchNormGradV2", IMAGE, IMAGE, *[CHANNELS] * 3).first()
add("FusedBatchNormGradV3", IMAGE, IMAGE, *[CHANNELS] * 4).first()

# Quantization
RANGE = (-3, 3)
add("QuantizedConv2D", IMAGE, weights(3, 3, 4, 2), *RANGE, *RANGE, Tinput="quint8", Tfilter="quint8", **PLANE)
add("QuantizedMatMul", data(3, 4), weights(4, 4), *RANGE, *RANGE, T1="quint8", T2="quint8")
add("QuantizedAvgPool QuantizedMaxPool", IMAGE, *RANGE, T="quint8", **POOL)
