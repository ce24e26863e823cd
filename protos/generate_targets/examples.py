"""An example node for each op that an inference graph may hold.

Data is fed, so that no converter folds the node away. Parameters such as axes, shapes and filters are constant.
A type attribute that an example does not set is float32 where the op allows that.
"""

from __future__ import annotations

from math import inf, nan

from .example import Example, data, fed, image, positive, sizes, weights

EXAMPLES: dict[str, Example] = {}


def add(ops: str, *inputs: object, **attrs: object) -> Example:
    example = Example(*inputs, **attrs)
    EXAMPLES.update(dict.fromkeys(ops.split(), example))
    return example


X, VECTOR, CUBE, SQUARES = data(3, 4), data(4), data(2, 3, 4), data(2, 3, 3)
IMAGE, VOLUME, RGB = image(1, 6, 6, 4), image(1, 4, 4, 4, 2), positive(1, 6, 6, 3)
FRACTIONS = fed([[0.1, 0.4, 0.7, 0.9]])

# Elementwise
add(
    """Abs Asinh Atan BesselI0e BesselI1e Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv Invert LeakyRelu LogicalNot
    Neg OnesLike PopulationCount Reciprocal Relu Selu Sigmoid Sign Sin Sinh Softplus Softsign Square Tan Tanh ZerosLike
    Identity StopGradient PreventGradient Snapshot DeepCopy GuaranteeConst DebugGradientIdentity""",
    X,
)
add("Digamma Lgamma Log Log1p Rsqrt Sqrt", positive(3, 4))
add("Acos Asin Atanh Erfinv Ndtri", FRACTIONS)
add("Acosh", fed([1.5, 2, 3]))
add("Relu6", fed([-2, 0.5, 3, 7]))
add("Rint Round", fed([-1.5, -0.7, 0.5, 1.2, 1.5, 2.5]))
add("IsFinite IsInf IsNan", fed([1, inf, -inf, nan]))
add(
    """Add AddV2 BitwiseAnd BitwiseOr BitwiseXor Div LogicalAnd LogicalOr Maximum Minimum
    Mul RealDiv SquaredDifference Sub TruncateDiv TruncateMod""",
    X,
    VECTOR,
)
# Most graphs divide only sizes and indices.
add("FloorDiv FloorMod Mod", positive(3, 4), positive(4))
add("ApproximateEqual Atan2 NextAfter EluGrad ReluGrad Relu6Grad SigmoidGrad TanhGrad RsqrtGrad SqrtGrad", X, X)
add("Equal NotEqual Greater GreaterEqual Less LessEqual", fed([[0, 1, 2], [3, 1, 0]]), fed([1, 1, 0]))
add("DivNoNan MulNoNan", X, fed([1, 0, 2, 0]))
add("Xdivy Xlogy Xlog1py", fed([1, 0, 2, 0]), positive(3, 4))
add("Pow Igamma Igammac", positive(3, 4), fed([1, 2, 3, 2]))
add("Polygamma Zeta", fed([2, 3]), positive(2))
add("Betainc", positive(1, 4), positive(1, 4), FRACTIONS)
add("LeftShift RightShift", positive(3, 4), fed([0, 1, 2, 3]))
add("AddN", (X, X, X))
add("AccumulateNV2", (X, X), shape=[3, 4])
add("ClipByValue", X, 1, 2)
add("Select SelectV2", X, X, X)
add("Cast", positive(3, 4), DstT="int32")
add("Bitcast", X, type="int32")
add("Bucketize", X, boundaries=[-1.0, 0.5, 2.0])
add("CheckNumerics CheckNumericsV2", X, message="probe")
add("EnsureShape", X, shape=[3, 4])
add("IdentityN", (X, VECTOR))
add("Print", X, (VECTOR,))
add("ToBool", data())
add("Complex", X, X)
add("Angle Conj Imag Real", X)

# Reductions, sorting and searching
add("All Any EuclideanNorm Max Mean Min Prod Sum", CUBE, [1])
add("ArgMax ArgMin", fed([[1, 0, 0], [0, 3, 2]]), 1)
add("Cumsum Cumprod CumulativeLogsumexp", data(4, 3), 1)
add("L2Loss Softmax LogSoftmax", X)
add("TopKV2", fed([[1, 5, 3, 2], [7, 4, 6, 0]]), 2)
add("NthElement", X, 1)
add("InTopK", X, fed([0, 1, 3]), k=2)
add("InTopKV2", X, fed([0, 1, 3]), 2)
add("LowerBound UpperBound", fed([[1, 3, 5, 7]]), fed([[3, 6]]))
add("Unique UniqueWithCounts", fed([3, 1, 3, 2, 1]))
add("UniqueV2 UniqueWithCountsV2", fed([3, 1, 3, 2, 1]), [0])
add("ListDiff", fed([1, 2, 3, 4]), fed([2, 4]))
add("Where", fed([[1, 0, 2], [0, 0, 1]]))
add("Bincount DenseBincount", fed([1, 1, 3, 0]), 5, [])
add("HistogramFixedWidth", X, [-3, 3], 4)
add("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", X, fed([0, 0, 1]))
add("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum", X, fed([1, 0, 1]), 2)
add("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum", X, fed([0, 2, 1]), fed([0, 0, 1]))
add(
    "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments SparseSegmentSumWithNumSegments",
    *(X, fed([0, 2, 1]), fed([0, 0, 1]), 2),
)

# Arrays
ROWS = fed([[2], [0]])
add("Shape Size Rank", X)
add("ShapeN", (X, CUBE))
add("Reshape", X, [2, -1])
add("ExpandDims", X, 1)
add("Squeeze", data(3, 1, 4), axis=[1])
add("Transpose ConjugateTranspose", CUBE, [2, 0, 1])
add("InvertPermutation", fed([2, 0, 1]))
add("BroadcastTo", VECTOR, [3, 4])
add("BroadcastArgs BroadcastGradientArgs", fed([3, 1]), fed([1, 4]))
add("Tile", X, [2, 3])
add("Fill", [2, 3], data())
add("Empty", fed([2, 3]), init=True).unpredictable()
add("Range", fed(1), fed(7), fed(2))
add("LinSpace", fed(1), fed(7), 4)
add("OneHot", fed([0, 2, 1]), 4, 1, 0)
add("Concat", 1, (X, X))
add("ConcatV2", (X, X), 1)
add("ConcatOffset", 1, (fed([2, 3]), fed([2, 4])))
add("Pack", (X, X), axis=1)
add("Unpack", X, num=3)
add("Split", 1, X, num_split=2)
add("SplitV", X, [1, 3], 1, num_split=2)
add("Slice", X, [1, 1], [2, -1])
add("StridedSlice", X, [0, 1], [3, 4], [1, 2])
add("TensorStridedSliceUpdate", X, [0, 1], [2, 3], [1, 1], data(2, 2))
add("Pad", X, [[1, 0], [1, 2]])
add("PadV2", X, [[1, 0], [1, 2]], 1)
add("MirrorPad", X, [[1, 0], [1, 2]], mode="REFLECT")
add("Reverse", X, [False, True])
add("ReverseV2", X, [1])
add("ReverseSequence", CUBE, fed([2, 3]), seq_dim=1)
add("Roll", X, 1, 1)
add("Gather", VECTOR, fed([2, 0]))
add("GatherV2", VECTOR, fed([2, 0]), 0)
add("GatherNd", X, ROWS)
add("ScatterNd", ROWS, data(2, 4), [3, 4])
add("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate", X, ROWS, data(2, 4))
add("InplaceAdd InplaceSub InplaceUpdate", X, [2, 0], data(2, 4))
add("DynamicPartition", X, fed([1, 0, 1]), num_partitions=2)
add("DynamicStitch ParallelDynamicStitch", ([0, 2], [1, 3]), (data(2, 4), data(2, 4)))
add("UnravelIndex", fed([5, 7]), [3, 4])
add("SpaceToBatchND", IMAGE, [2, 2], [[1, 1], [0, 2]])
add("BatchToSpaceND", data(4, 3, 3, 2), [2, 2], [[1, 1], [0, 2]])
add("SpaceToBatch", IMAGE, [[1, 1], [0, 2]], block_size=2)
add("BatchToSpace", data(4, 3, 3, 2), [[1, 1], [0, 2]], block_size=2)
add("DepthToSpace SpaceToDepth", image(1, 4, 4, 8), block_size=2)
add("DataFormatDimMap DataFormatVecPermute", fed([0, 1, 2, 3]))

# Sparse and ragged tensors
SPARSE = (fed([[0, 1], [2, 0], [2, 3]]), data(3), [3, 4])
add("SparseToDense", SPARSE[0], [3, 4], data(3), 0)
add("SparseFillEmptyRows", *SPARSE, 0).first(3)
add("SparseReorder", *SPARSE)
add("SparseReshape", SPARSE[0], fed([3, 4]), [2, 6])
add("SparseTensorDenseMatMul", *SPARSE, data(4, 4))
add("SparseTensorDenseAdd", *SPARSE, X)
add("RaggedRange", fed([0, 2]), fed([3, 6]), fed([1, 2]), T="int32")

# Linear algebra
POSITIVE_DEFINITE = fed([[[4, 1, 0], [1, 3, 1], [0, 1, 2]]])
add("MatMul SparseMatMul", data(4, 4), weights(4, 4))
add("BatchMatMul BatchMatMulV2 BatchMatMulV3", SQUARES, SQUARES)
add("Einsum", (CUBE, data(4, 5)), equation="abc,cd->abd")
add("Cross", data(2, 3), data(2, 3))
add("Diag MatrixDiag", VECTOR)
add("DiagPart", data(3, 3))
add("MatrixDiagV2 MatrixDiagV3", X, 0, -1, -1, 0)
add("MatrixDiagPart", SQUARES)
add("MatrixDiagPartV2 MatrixDiagPartV3", SQUARES, 0, 0)
add("MatrixSetDiag", SQUARES, data(2, 3))
add("MatrixSetDiagV2 MatrixSetDiagV3", SQUARES, data(2, 3), 0)
add("MatrixBandPart", SQUARES, -1, 0)
add("Cholesky LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixSquareRoot", POSITIVE_DEFINITE)
add("Qr SelfAdjointEigV2 Svd", POSITIVE_DEFINITE).unpredictable()  # signs are arbitrary
add("MatrixSolve MatrixTriangularSolve", POSITIVE_DEFINITE, data(1, 3, 2))

# Signals
add("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", data(2, 4, 8))
for suffix, lengths in (("", [8]), ("2D", [4, 8]), ("3D", [2, 4, 8])):
    add(f"RFFT{suffix}", data(2, 4, 8), lengths)
    add(f"IRFFT{suffix}", data(2, 4, 5), lengths)
add("AudioSpectrogram", data(32, 1), window_size=8, stride=4)
add("Mfcc", positive(1, 2, 129), 16000)

# Layers
ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]
PLANE = {"strides": ONES, "padding": "SAME"}
SPACE = {"strides": [1, 1, 1, 1, 1], "padding": "SAME"}
POOL = {"ksize": TWOS, "strides": TWOS, "padding": "SAME"}
POOL_3D = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "SAME"}
CHANNELS = weights(4)
add("BiasAdd BiasAddV1", IMAGE, CHANNELS)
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
add("LRN", IMAGE, depth_radius=1)
add("SoftmaxCrossEntropyWithLogits", data(1, 4), fed([[0, 1, 0, 0]])).first()
add("SparseSoftmaxCrossEntropyWithLogits", X, fed([0, 3, 1])).first()
STATE = data(2, 4)
add("GRUBlockCell", STATE, STATE, weights(8, 8), weights(8, 4), weights(8), CHANNELS).last()
CELL = (STATE, STATE, weights(8, 16), CHANNELS, CHANNELS, CHANNELS, weights(16))
add("LSTMBlockCell", STATE, *CELL).last()
add("BlockLSTM BlockLSTMV2", 3, data(3, 2, 4), *CELL, cell_clip=-1).last()
add("CTCGreedyDecoder", data(5, 1, 4), fed([5])).first(3)
add("CTCBeamSearchDecoder", data(5, 1, 4), fed([5]), beam_width=2, top_paths=1).first(3)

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

# Images
BOXES = [[0, 0, 0.5, 0.5], [0, 0.05, 0.5, 0.55], [0.5, 0.5, 1, 1]]
CANDIDATES = (fed(BOXES), fed([0.9, 0.8, 0.7]), 2)
TRANSFORM = [[1, 0, 1, 0, 1, 0, 0, 0]]
add("ResizeBicubic ResizeBilinear ResizeNearestNeighbor", IMAGE, [11, 13])
add("ResizeArea", IMAGE, [3, 3])
add("ScaleAndTranslate", IMAGE, [12, 12], [2, 2], [0, 0])
add("CropAndResize", IMAGE, fed(BOXES), fed([0, 0, 0]), [4, 4])
add("ExtractImagePatches", IMAGE, ksizes=TWOS, rates=ONES, **PLANE)
add("ExtractVolumePatches", VOLUME, ksizes=[1, 2, 2, 2, 1], **SPACE)
add("ImageProjectiveTransformV2", IMAGE, TRANSFORM, [6, 6], interpolation="BILINEAR")
add("ImageProjectiveTransformV3", IMAGE, TRANSFORM, [6, 6], 0, interpolation="BILINEAR")
add("AdjustContrastv2 AdjustHue AdjustSaturation", RGB, 0.3)
add("RGBToHSV HSVToRGB", fed([[[[0.1, 0.5, 0.9], [0.7, 0.2, 0.4]]]]))
add("NonMaxSuppression", *CANDIDATES)
add("NonMaxSuppressionV2", *CANDIDATES, 0.5)
add("NonMaxSuppressionV3 NonMaxSuppressionV4", *CANDIDATES, 0.5, 0.1)
add("NonMaxSuppressionV5", *CANDIDATES, 0.5, 0.1, 0)
add("CombinedNonMaxSuppression", fed([[[box] for box in BOXES]]), fed([[[0.9], [0.8], [0.7]]]), 2, 2, 0.5, 0.1)

# Quantization
RANGE = (-3, 3)
add("FakeQuantWithMinMaxArgs", X, min=-3, max=3)
add("FakeQuantWithMinMaxVars", X, *RANGE)
add("FakeQuantWithMinMaxVarsPerChannel", X, [-3] * 4, [3] * 4)
add("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", X, *RANGE, range_given=True)
add("QuantizeAndDequantizeV3", X, *RANGE, 8)
add("QuantizeV2", X, *RANGE, T="quint8")
add("Dequantize", X, *RANGE, T="quint8")
add("QuantizedConv2D", IMAGE, weights(3, 3, 4, 2), *RANGE, *RANGE, Tinput="quint8", Tfilter="quint8", **PLANE)
add("QuantizedMatMul", X, weights(4, 4), *RANGE, *RANGE, T1="quint8", T2="quint8")
add("QuantizedAvgPool QuantizedMaxPool", IMAGE, *RANGE, T="quint8", **POOL)
add("QuantizedRelu QuantizedRelu6", X, *RANGE, Tinput="quint8")
add("QuantizedReshape", X, [2, 6], *RANGE, T="quint8")
add("QuantizedAdd QuantizedMul", X, X, *RANGE, *RANGE, T1="quint8", T2="quint8")
add("QuantizedBiasAdd", X, CHANNELS, *RANGE, *RANGE, T1="quint8", T2="quint8", out_type="qint32")
add("QuantizedConcat", 1, (X, X), (-3, -3), (3, 3), T="quint8")
add("RequantizationRange", X, *RANGE, Tinput="qint32")
add("Requantize", X, *RANGE, *RANGE, Tinput="qint32", out_type="quint8")
add("QuantizeDownAndShrinkRange", X, *RANGE, Tinput="qint32", out_type="quint8")

# Random numbers
SEED, KEY = fed([1, 2]), (fed([1]), fed([2, 3]), 1)
add("RandomStandardNormal RandomUniform TruncatedNormal", [2, 3], T="int32").unpredictable()
add("RandomUniformInt", [2, 3], 0, 9).unpredictable()
add("RandomShuffle", X).unpredictable()
add("Multinomial", X, 2).unpredictable()
add("StatelessRandomNormal StatelessRandomUniform StatelessTruncatedNormal", [2, 3], SEED)
add("StatelessRandomNormalV2 StatelessRandomUniformV2 StatelessTruncatedNormalV2", [2, 3], *KEY)
add("StatelessRandomUniformInt", [2, 3], SEED, 0, 9)
add("StatelessRandomUniformIntV2", [2, 3], *KEY, 0, 9)
add("StatelessRandomGetKeyCounter", SEED)
add("StatelessMultinomial", X, 2, SEED)

# Strings
WORDS = fed(["One two", " three"])
add("AsString", fed([1, 20]), T="int32")
add("StringToNumber", fed(["1", "20"]))
add("StringLength StringLower StringStrip StringUpper EncodeBase64", WORDS)
add("StringToHashBucket StringToHashBucketFast", WORDS, num_buckets=7)
add("StringJoin", (WORDS, WORDS))
add("ReduceJoin", WORDS, [0])
add("StringSplit StringSplitV2", WORDS, " ")
add("Substr", WORDS, 1, 2)
add("RegexFullMatch", WORDS, "O.*")
add("RegexReplace", WORDS, "e", "a")
add("StaticRegexFullMatch", WORDS, pattern="O.*")
add("StaticRegexReplace", WORDS, pattern="e", rewrite="a")
add("DecodeRaw", fed(["abcd"]), out_type="uint8")
