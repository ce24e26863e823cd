"""How ops treat rounding errors: which make them, and which magnify them."""

# Our kernels may round these otherwise than TensorFlow's, which approximate them or sum in an order of their own.
APPROXIMATED = frozenset(
    """Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Pow Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh
    Sigmoid Elu Selu Softplus Dequantize AddN MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3""".split()
)
# So may these, unless the operands are small whole numbers.
ACCUMULATING = frozenset("Sum Mean Cumsum Prod Cumprod".split())

# Long sums of products.
LAYERS = frozenset(
    """MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum Conv Conv2D Conv3D DepthwiseConv2dNative
    Conv2DBackpropInput Conv3DBackpropInputV2""".split()
)

# The result jumps as a float operand passes some threshold. That holds for a Cast only if it is to no float.
STEPWISE = frozenset(
    """Floor Ceil Round Rint Sign FloorDiv TruncateDiv FloorMod Mod TruncateMod Range Cast Bitcast Bucketize
    Equal NotEqual Less LessEqual Greater GreaterEqual ArgMax ArgMin Where Unique UniqueV2 UniqueWithCounts
    LowerBound UpperBound HistogramFixedWidth""".split()
)

# The slot of the operand that has a pole or an end of its domain.
SINGULAR = {
    **dict.fromkeys("Sqrt Rsqrt Log Log1p Pow Reciprocal Inv Asin Acos Acosh Atanh Erfinv Ndtri".split(), 0),
    **dict.fromkeys("Div RealDiv DivNoNan Xdivy Xlogy Xlog1py".split(), 1),
}

# No rounding of the operands changes the sign of the result.
NEVER_NEGATIVE = frozenset("Square SquaredDifference Exp Sigmoid Softmax Softplus".split())
