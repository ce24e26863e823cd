"""What the builder knows of ONNX's ops: the dtypes that onnxruntime's CPU has them for."""

from graphxform.dialect.dtypes import DType

ELEMENT_TYPES = {
    DType.float32: 1,
    DType.uint8: 2,
    DType.int8: 3,
    DType.uint16: 4,
    DType.int16: 5,
    DType.int32: 6,
    DType.int64: 7,
    DType.string: 8,
    DType.bool_: 9,
    DType.float16: 10,
    DType.float64: 11,
    DType.uint32: 12,
    DType.uint64: 13,
    DType.bfloat16: 16,
}

# The kernels that the builder relies on. An op that is not listed takes any dtype.
_KERNELS = {
    "float32": """Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Elu Erf Gelu GRU LeakyRelu LRN
        LSTM LayerNormalization Resize Selu Sinh Softplus Softsign Tan""",
    "float32 float64": """BatchNormalization Ceil Cos DepthToSpace Exp Floor IsInf IsNaN Log LogSoftmax MaxPool Pow
        Reciprocal Relu Round Sigmoid Sin Softmax SpaceToDepth Sqrt Tanh""",
    "float32 float64 int32 int64": """Abs Add ArgMax ArgMin Clip CumSum Div Einsum Greater GreaterOrEqual Less
        LessOrEqual MatMul Max Min Mul Neg Pad Range ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Sign Sub
        TopK""",
    "float32 float64 int32 int64 bool string": "Equal",
    "float32 float64 int32 int64 string": "Where",
    "float32 float64 int64 string": "Unique",
}
KERNELS = {op: frozenset(map(DType.of, dtypes.split())) for dtypes, ops in _KERNELS.items() for op in ops.split()}
# These give the same bits for uint64 as for int64.
IGNORES_SIGN = frozenset("Add CumSum Einsum Equal MatMul Mul Pad Sub Unique Where".split())
# And these have kernels for uint64 in recent releases, without which there would be no way.
FOR_UINT64 = frozenset("Abs Div Greater GreaterOrEqual Less LessOrEqual Max Min Sign".split())
# These only compare the elements of their first input, and so take uint64 once it is shifted into int64's range.
ORDERS = frozenset("ArgMax ArgMin ReduceMax ReduceMin TopK".split())
