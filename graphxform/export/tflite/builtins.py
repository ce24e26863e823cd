"""The built-in ops that the writer uses: the dtypes that it relies on each for, its options and its versions.

`protos/generate_tflite_schema.py` takes from LiteRT's schema what these tables name.
"""

from collections.abc import Callable, Mapping, Sequence

from graphxform.dialect.dtypes import DType
from graphxform.export.expressions import Expr, Operation

TENSOR_TYPES = {
    DType.bool_: "BOOL",
    DType.string: "STRING",
    DType.resource: "RESOURCE",
    **{
        DType.of(name): name.upper()
        for name in "float16 bfloat16 float32 float64 int4 int8 int16 int32 int64 uint8 uint16 uint32".split()
    },
}

# By the dtypes of their first input. An op that is not listed takes any, or is only used for one.
_KERNELS = {
    "float32": """AVERAGE_POOL_2D BATCH_MATMUL CEIL COS ELU EXP FLOOR FULLY_CONNECTED GELU LEAKY_RELU
        LOCAL_RESPONSE_NORMALIZATION LOG LOGISTIC LOG_SOFTMAX MEAN POW RELU RELU6 ROUND RSQRT SIN SOFTMAX SQRT SQUARE
        SQUARED_DIFFERENCE TANH ATAN2""",
    "float32 int32": "ARG_MAX ARG_MIN UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD",
    "float32 int32 int64": """ABS ADD CUMSUM DEPTH_TO_SPACE DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL
        MAXIMUM MINIMUM MIRROR_PAD MUL NEG PAD PADV2 REDUCE_MAX REDUCE_MIN REDUCE_PROD REVERSE_SEQUENCE SCATTER_ND
        SPACE_TO_DEPTH SPLIT_V SUB SUM TOPK_V2 UNIQUE""",
    "float32 int32 int64 bool": "BROADCAST_TO CONCATENATION DYNAMIC_UPDATE_SLICE SELECT_V2",
    "float32 int32 int64 bool string": "EQUAL FILL NOT_EQUAL TILE",
    "float32 int32 int64 bool int8 uint8": "TRANSPOSE",
    "float32 int32 int64 bool int8 uint8 string": "GATHER SLICE STRIDED_SLICE",
    "int32": "BITWISE_XOR FLOOR_DIV",
}
KERNELS = {op: frozenset(map(DType.of, dtypes.split())) for dtypes, ops in _KERNELS.items() for op in ops.split()}

_OPTIONS = {
    "Add": "ADD",
    "ArgMax": "ARG_MAX",
    "ArgMin": "ARG_MIN",
    "BatchMatMul": "BATCH_MATMUL",
    "CallOnce": "CALL_ONCE",
    "Concatenation": "CONCATENATION",
    "Conv2D": "CONV_2D",
    "Conv3D": "CONV_3D CONV_3D_TRANSPOSE",
    "Cumsum": "CUMSUM",
    "DepthToSpace": "DEPTH_TO_SPACE",
    "DepthwiseConv2D": "DEPTHWISE_CONV_2D",
    "Div": "DIV",
    "FullyConnected": "FULLY_CONNECTED",
    "Gather": "GATHER",
    "Gelu": "GELU",
    "Hashtable": "HASHTABLE",
    "If": "IF",
    "LeakyRelu": "LEAKY_RELU",
    "LocalResponseNormalization": "LOCAL_RESPONSE_NORMALIZATION",
    "MirrorPad": "MIRROR_PAD",
    "Mul": "MUL",
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D",
    "Random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "Reducer": "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "ResizeBilinear": "RESIZE_BILINEAR",
    "ResizeNearestNeighbor": "RESIZE_NEAREST_NEIGHBOR",
    "ReverseSequence": "REVERSE_SEQUENCE",
    "Shape": "SHAPE",
    "Softmax": "SOFTMAX",
    "SpaceToDepth": "SPACE_TO_DEPTH",
    "SplitV": "SPLIT_V",
    "Squeeze": "SQUEEZE",
    "StridedSlice": "STRIDED_SLICE",
    "Sub": "SUB",
    "TransposeConv": "TRANSPOSE_CONV",
    "Unique": "UNIQUE",
    "VarHandle": "VAR_HANDLE",
    "While": "WHILE",
}
OPTIONS = {op: f"{table}Options" for table, ops in _OPTIONS.items() for op in ops.split()}

_OTHERS = """ASSIGN_VARIABLE BROADCAST_ARGS CAST CUSTOM DEQUANTIZE EXPAND_DIMS HASHTABLE_FIND
    HASHTABLE_IMPORT LOGICAL_AND LOGICAL_NOT
    LOGICAL_OR NON_MAX_SUPPRESSION_V4 QUANTIZE RANGE READ_VARIABLE RESHAPE WHERE"""
BUILTINS = frozenset({*KERNELS, *OPTIONS, *_OTHERS.split()})

_Test = Callable[[Operation], object]


def _input(operation: Operation, slot: int = 0) -> Expr:
    tensor = operation.inputs[slot]
    assert tensor
    return tensor


def _of(*dtypes: DType, slot: int = 0) -> _Test:
    return lambda operation: _input(operation, slot).dtype in dtypes


def _casts(*dtypes: DType) -> _Test:
    return lambda operation: _input(operation).dtype in dtypes or operation.outputs[0].dtype in dtypes


def _with(*options: str) -> _Test:
    return lambda operation: any(operation.attrs.get(name) not in (None, False, "NONE") for name in options)


def _above(rank: int) -> _Test:
    return lambda operation: any(len(each.shape or ()) > rank for each in operation.inputs if each)


def _broadcasts_above(rank: int) -> _Test:
    return lambda op: _above(rank)(op) and tuple(_input(op).shape or ()) != tuple(_input(op, 1).shape or ())


def _has_groups(convolution: Operation) -> bool:
    return _input(convolution).size(-1) not in (None, _input(convolution, 1).size(-1))


def _is_dilated(convolution: Operation) -> bool:
    return bool(max(convolution.attrs[f"dilation_{axis}_factor"] for axis in "hw") > 1)


def _is_by_channel(operation: Operation) -> bool:
    quantization = _input(operation).quantization
    return quantization is not None and quantization.scale.size > 1


def _rescales_up(product: Operation) -> bool:
    x, y, z = (each.quantization for each in (_input(product), _input(product, 1), product.outputs[0]))
    return bool(x and y and z and x.scale * y.scale >= z.scale)


_INT8, _INT64, _BOOL, _STRING = (_of(each) for each in (DType.int8, DType.int64, DType.bool_, DType.string))
_PLAIN = "AVERAGE_POOL_2D CONCATENATION MAX_POOL_2D MEAN"
# For each op, the versions after the first that the writer can reach, latest first, and what calls for each.
_VERSIONS: Mapping[str, Sequence[tuple[int, _Test]]] = {
    **dict.fromkeys(_PLAIN.split(), ((2, _INT8),)),
    "ADD": [(4, _INT64), (2, _INT8)],
    "BATCH_MATMUL": [(2, _INT8)],
    "BROADCAST_TO": [(2, lambda _: True)],
    "CAST": [
        (7, _casts(DType.bfloat16)),
        (5, _casts(DType.float16, DType.float64)),
        (4, _casts(DType.uint16)),
        (3, _casts(DType.int8)),
        (2, _casts(DType.uint32)),
    ],
    "CONV_2D": [(6, _has_groups), (3, _INT8)],
    "DEPTHWISE_CONV_2D": [(3, _INT8), (2, _is_dilated)],
    "DEQUANTIZE": [(6, _of(DType.int4)), (5, _is_by_channel), (3, _of(DType.float16)), (2, _INT8)],
    "DIV": [(2, _broadcasts_above(4))],
    **dict.fromkeys(("EQUAL", "NOT_EQUAL"), ((3, _STRING),)),
    "FILL": [(2, _of(DType.bool_, DType.string, slot=1))],
    "FULLY_CONNECTED": [(5, _with("keep_num_dims")), (4, _INT8)],
    "GATHER": [(3, _BOOL), (2, _INT8)],
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), ((3, _broadcasts_above(4)),)),
    "MUL": [(5, _INT64), (3, _rescales_up), (2, _INT8)],
    **dict.fromkeys(("PAD", "PADV2"), ((4, _above(4)), (2, _INT8))),
    "RESIZE_BILINEAR": [(3, _with("half_pixel_centers"))],
    "RESIZE_NEAREST_NEIGHBOR": [(3, _with("half_pixel_centers", "align_corners")), (2, _INT8)],
    "SLICE": [(5, _above(4)), (3, _STRING), (2, _INT8)],
    "SQUEEZE": [(2, _STRING)],
    "STRIDED_SLICE": [(5, _STRING), (4, _above(4)), (3, _BOOL), (2, _INT8)],
    "SUB": [(4, _INT64), (3, _broadcasts_above(4)), (2, _INT8)],
    "TILE": [(2, _STRING)],
    "TRANSPOSE": [(4, _above(4)), (3, _BOOL), (2, _INT8)],
    "TRANSPOSE_CONV": [(4, _with("fused_activation_function")), (3, lambda operation: len(operation.inputs) > 3)],
}


def version_of(operation: Operation) -> int:
    """The lowest version of an op that has an operation's dtypes and options."""
    return next((version for version, test in _VERSIONS.get(operation.op, ()) if test(operation)), 1)
