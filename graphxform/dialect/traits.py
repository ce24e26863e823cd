"""Traits: the sets of ops that share a property. A pass states its own ops as traits, plus or minus named exceptions.

The traits of control flow are in `control_flow.py`, those of state in `state.py`, and those of tensor arrays and lists
in `containers.py`. How an op maps axes is in `axes.py`.
"""

from typing import NamedTuple

from graphxform.dialect.control_flow import BRANCHING, ENTER, EXIT, MERGE, NEXT_ITERATION


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Ops that return an input

# Each output is the input in the same position.
IDENTITIES = _ops("Identity RefIdentity IdentityN")
CHECKS = _ops("CheckNumerics CheckNumericsV2")
GRADIENT_STOPS = _ops("StopGradient PreventGradient")
# The same as identities for inference: the others check the tensor, copy it, or change its gradient.
PASS_THROUGH = IDENTITIES | CHECKS | GRADIENT_STOPS | {"Snapshot"}
# These too return their first input, but also print it, check its shape, or make a promise about its buffer.
RETURNS_INPUT = PASS_THROUGH | _ops("Print EnsureShape GuaranteeConst DeepCopy")
# The identities, and the ops whose every output is their first input, in another branch, frame or iteration.
FORWARDING = IDENTITIES | BRANCHING | ENTER | EXIT | NEXT_ITERATION
# For each op that forwards a ref, the one that does the same for a value or a handle.
WITHOUT_REF = {f"Ref{op}": op for op in ("Identity", "Switch", "Merge", "Enter", "Exit", "NextIteration")}

# Elementwise ops

# Of one operand.
UNARY = _ops(
    """Abs Neg Sign Square Sqrt Rsqrt Inv Reciprocal Exp Expm1 Log Log1p Ceil Floor Rint Round
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
    Relu Relu6 LeakyRelu Elu Selu Sigmoid Softplus Softsign
    Erf Erfc Erfinv Ndtri Lgamma Digamma Dawsn Expint Spence FresnelCos FresnelSin
    BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1
    Real Imag Angle Conj ComplexAbs IsFinite IsInf IsNan LogicalNot Invert PopulationCount
    Cast Bucketize ZerosLike OnesLike"""
)
ACTIVATIONS = _ops("Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh")
# Of their first operand. Any others are scalar settings.
UNARY_WITH_SETTINGS = _ops(
    """FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars AsString StringToNumber StringLower StringUpper StringStrip
    StringLength StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StaticRegexReplace
    StaticRegexFullMatch"""
)
SUMS = _ops("Add AddV2 Sub")
ADDITIONS = _ops("Add AddV2 AddN")
PRODUCTS = _ops("Mul Div RealDiv")
ORDERINGS = _ops("Less LessEqual Greater GreaterEqual")
EQUALITIES = _ops("Equal NotEqual")  # which broadcast, unless they are told to accept any shapes
EXTREMA = _ops("Maximum Minimum")
SELECTS = _ops("Select SelectV2")
# Of two operands, which broadcast.
BINARY = (SUMS | PRODUCTS | ORDERINGS | EXTREMA) | _ops(
    """MulNoNan DivNoNan FloorDiv TruncateDiv Mod FloorMod TruncateMod Pow SquaredDifference Atan2 NextAfter Complex
    Xdivy Xlogy Xlog1py Igamma Igammac IgammaGradA Polygamma Zeta LogicalAnd LogicalOr
    BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"""
)
BROADCASTING = BINARY | EQUALITIES | {"SelectV2"}
# Of operands that all have one shape.
SAME_SHAPES = _ops(
    """AccumulateNV2 AddN ApproximateEqual InvGrad ReciprocalGrad SqrtGrad RsqrtGrad TanhGrad SigmoidGrad
    ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad"""
)
ELEMENTWISE = UNARY | BROADCASTING | SAME_SHAPES | {"ClipByValue"}
COMMUTATIVE = EQUALITIES | _ops("AddV2 Mul LogicalAnd LogicalOr BitwiseAnd BitwiseOr BitwiseXor")

# Ops that only move elements

# These give their first input another shape, and keep its elements and their order.
RESHAPING = _ops("Reshape Squeeze ExpandDims")
GATHERS = _ops("Gather GatherV2")
PADS = _ops("Pad PadV2 MirrorPad")
BLOCK_MOVES = _ops("SpaceToBatchND BatchToSpaceND SpaceToDepth DepthToSpace")
# For each op, the slots of the inputs whose elements it picks, repeats, joins or rearranges. Some add padding.
MOVED_INPUTS = {
    **dict.fromkeys(RESHAPING | GATHERS | PADS | BLOCK_MOVES, slice(1)),
    **dict.fromkeys(
        _ops(
            """Transpose Slice StridedSlice GatherNd Tile BroadcastTo Unpack SplitV ReverseV2 ReverseSequence Roll
            MatrixBandPart ResizeNearestNeighbor DynamicPartition"""
        ),
        slice(1),
    ),
    "Pack": slice(None),
    "ConcatV2": slice(-1),
    "Concat": slice(1, None),
    "Split": slice(1, None),
}
MOVES_DATA = frozenset(MOVED_INPUTS)

# Shapes

SHAPE_QUERIES = _ops("Shape ShapeN Size Rank")
# Their results depend on the shape or the length of their input, and on none of its elements.
READS_ONLY_SHAPE = SHAPE_QUERIES | _ops("ZerosLike OnesLike TensorListLength TensorArraySizeV3")
UNIFORM = _ops("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
# These make a tensor of the shape in their first input, and no element of it is told from another.
FILLING = _ops("Fill RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal")

# Reductions and layers

# Their second input lists the axes, which stay with `keep_dims`.
REDUCTIONS = _ops("Sum Prod Mean Max Min All Any EuclideanNorm")
ARG_REDUCTIONS = _ops("ArgMax ArgMin")
SCANS = _ops("Cumsum Cumprod CumulativeLogsumexp")
BIASES = _ops("BiasAdd BiasAddV1")
BATCH_NORMS = _ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
# Only their first output is a result. The others are scratch space, or tell which input came.
WITH_SIDE_OUTPUTS = BATCH_NORMS | MERGE
MATMULS = _ops("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
CONVOLUTIONS = _ops("Conv Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2")
# Long sums of products, of which one operand is usually weights.
LAYERS = MATMULS | CONVOLUTIONS | {"Einsum"}


class Weights(NamedTuple):
    """The form of a layer's second input, unless an attribute transposes it."""

    rank: int
    input_axis: int  # which counts the channels that the layer takes, or those of one group
    output_axes: tuple[int, ...]  # which together count the channels that it gives


WEIGHTS = {
    "Conv2D": Weights(4, 2, (3,)),
    "Conv3D": Weights(5, 3, (4,)),
    "DepthwiseConv2dNative": Weights(4, 2, (2, 3)),
    "Conv2DBackpropInput": Weights(4, 3, (2,)),
    "MatMul": Weights(2, 0, (1,)),
}

# Buffers and bits

# These always return the buffer of their input.
VIEWS = PASS_THROUGH - {"Snapshot"} | RESHAPING | {"Bitcast"}
# These never do: they fill a buffer of their own, or one that nothing else holds. Any other op may do either.
COPYING = SUMS | _ops("Mul RealDiv Neg MatMul Conv2D BiasAdd Relu Tanh Fill ZerosLike Snapshot")
# The results of these depend on how a dtype is encoded, so that not even a wider one can stand in for it.
READS_BITS = _ops("Bitcast DecodeRaw DecodePaddedRaw NextAfter ParseTensor SerializeTensor Fingerprint")

# Rounding

# Our kernels may round these otherwise than TensorFlow's, which approximate them or sum in an order of their own.
APPROXIMATED = MATMULS | _ops(
    """Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Pow Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh
    Sigmoid Elu Selu Softplus Dequantize AddN"""
)
# So may these, unless the operands are small whole numbers.
ACCUMULATING = _ops("Sum Mean Cumsum Prod Cumprod")
# The result jumps as a float operand passes some threshold. That holds for a Cast only if it is to no float.
STEPWISE = (ORDERINGS | EQUALITIES | ARG_REDUCTIONS) | _ops(
    """Floor Ceil Round Rint Sign FloorDiv TruncateDiv FloorMod Mod TruncateMod Range Cast Bitcast Bucketize
    Where Unique UniqueV2 UniqueWithCounts LowerBound UpperBound HistogramFixedWidth"""
)
# The slot of the operand that has a pole or an end of its domain.
SINGULAR = {
    **dict.fromkeys(_ops("Sqrt Rsqrt Log Log1p Pow Reciprocal Inv Asin Acos Acosh Atanh Erfinv Ndtri"), 0),
    **dict.fromkeys(_ops("Div RealDiv DivNoNan Xdivy Xlogy Xlog1py"), 1),
}
# No rounding of the operands changes the sign of the result.
NEVER_NEGATIVE = _ops("Square SquaredDifference Exp Sigmoid Softmax Softplus")

# XLA

# These clamp their indices when XLA compiles them, where TensorFlow's own kernels fail.
XLA_CLAMPS = GATHERS | _ops("GatherNd ResourceGather ResourceGatherNd")
# XLA skips the updates of these whose indices are out of range.
XLA_SKIPS = _ops("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
# The slot of an integer operand that XLA takes out of range in some other way.
XLA_TOLERATES = {
    **dict.fromkeys(_ops("ScatterNd Bincount DenseBincount"), 0),
    **dict.fromkeys(
        _ops(
            """ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv
            ResourceScatterMin ResourceScatterMax ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub
            UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax
            TensorListGetItem TensorListSetItem TensorListGather ReverseSequence SparseSoftmaxCrossEntropyWithLogits
            Div FloorDiv TruncateDiv Mod FloorMod TruncateMod Pow LeftShift RightShift"""
        ),
        1,
    ),
}
