"""The shape rules of layers, linear algebra, images, strings and sparse tensors, against TensorFlow."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests.oracle.shape_support import Constant, check_shapes

C = Constant


def f(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def s(*shape):
    return np.full(shape, b"1 2 ", object)


def raw(name, keep=slice(None), **attrs):
    """An op as a function of its leading inputs. `keep` selects among its outputs."""
    function = getattr(tf.raw_ops, name).__wrapped__
    return lambda *inputs: tf.nest.flatten(function(*inputs, **attrs))[keep]


def case(name, *examples, at_least=True, **attrs):
    return pytest.param(raw(name, **attrs), examples, at_least, id=name)


def quantized(name, tensors, *rest, **attrs):
    def build(*inputs):
        return raw(name, **attrs)(*(tf.bitcast(tf.cast(x, tf.uint8), tf.quint8) for x in inputs), *rest)

    return pytest.param(build, tensors, True, id=name)


IMAGE, VOLUME, SQUARE = f(2, 7, 8, 3), f(2, 5, 6, 7, 3), np.stack([np.eye(3, dtype=np.float32)] * 2)
SPARSE = i64([0, 1], [2, 3], [2, 4]), f(3), i64(4, 5)
BOXES, RANGE = (f(5, 4), f(5)), (0.0, 1.0)
ONES, HALVING = [1, 1, 1, 1], [1, 2, 2, 1]
POOL = {"ksize": [1, 3, 2, 1], "strides": HALVING, "padding": "VALID"}
POOL_3D = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 1, 3, 1], "padding": "SAME"}
STRIDED = {"strides": HALVING, "padding": "SAME"}
LSTM = f(2, 5), f(2, 5), f(8, 20), f(5), f(5), f(5), f(20)
GRU = f(2, 3), f(2, 5), f(8, 10), f(8, 5), f(10), f(5)

WINDOWS = [
    case("Conv2D", IMAGE, f(3, 2, 3, 4), strides=ONES, padding="SAME"),
    case("Conv2D", IMAGE, f(3, 2, 1, 6), strides=[1, 2, 3, 1], padding="VALID"),
    case("Conv2D", IMAGE, f(3, 2, 3, 4), strides=ONES, padding="VALID", dilations=[1, 2, 3, 1]),
    case("Conv2D", IMAGE, f(3, 2, 3, 4), strides=ONES, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 1, 2, 3, 0, 0]),
    case("Conv2D", f(0, 7, 8, 3), f(1, 1, 3, 4), **STRIDED),
    case("Conv3D", VOLUME, f(2, 3, 2, 3, 4), strides=[1, 2, 1, 3, 1], padding="VALID"),
    case("Conv", IMAGE, f(3, 2, 3, 4), **STRIDED),
    case("Conv", VOLUME, f(3, 2, 3, 4), batch_dims=2, **STRIDED),
    case("DepthwiseConv2dNative", IMAGE, f(3, 2, 3, 2), strides=HALVING, padding="VALID"),
    case("DepthwiseConv2dNative", IMAGE, f(3, 2, 3, 1), strides=ONES, padding="SAME"),
    case("Dilation2D", IMAGE, f(2, 3, 3), strides=HALVING, rates=HALVING, padding="VALID"),
    case("FusedPadConv2D", IMAGE, C([[0, 0], [1, 2], [0, 1], [0, 0]]), f(3, 2, 3, 4), mode="REFLECT", **STRIDED),
    case("Conv2DBackpropInput", C([2, 7, 8, 3]), f(3, 2, 3, 5), f(2, 4, 4, 5), **STRIDED),
    case("Conv2DBackpropInput", C([7, 8]), f(3, 2, 3, 5), f(2, 4, 4, 5), **STRIDED),
    case("Conv2DBackpropInput", i32(2, 7, 8, 3), f(3, 2, 3, 5), f(2, 4, 4, 5), **STRIDED),
    case("Conv2DBackpropFilter", IMAGE, C([3, 2, 3, 5]), f(2, 4, 4, 5), **STRIDED),
    case("DepthwiseConv2dNativeBackpropInput", C([2, 7, 8, 3]), f(3, 2, 3, 2), f(2, 4, 4, 6), **STRIDED),
    case("AvgPool", IMAGE, **POOL),
    case("MaxPool", IMAGE, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"),
    case("MaxPool", IMAGE, **POOL | {"padding": "EXPLICIT"}, explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0]),
    case("MaxPoolV2", IMAGE, C([1, 3, 2, 1]), C(HALVING), padding="SAME"),
    case("MaxPoolV2", IMAGE, i32(1, 3, 2, 1), i32(*HALVING), padding="VALID"),
    case("MaxPoolWithArgmax", IMAGE, **POOL),
    case("MaxPool3D", VOLUME, **POOL_3D),
    case("AvgPool3D", VOLUME, **POOL_3D),
    case("FractionalMaxPool", IMAGE, pooling_ratio=[1, 1.4, 1.7, 1], keep=slice(1)),
    case("MaxPoolGrad", IMAGE, f(2, 3, 4, 3), f(2, 3, 4, 3), **POOL),
    case("MaxPoolGradGrad", IMAGE, f(2, 3, 4, 3), IMAGE, **POOL),
    case("AvgPoolGrad", C([2, 7, 8, 3]), f(2, 3, 4, 3), **POOL),
    case("ExtractImagePatches", IMAGE, ksizes=[1, 2, 3, 1], strides=HALVING, rates=HALVING, padding="VALID"),
    case(
        "ExtractVolumePatches", VOLUME, ksizes=[1, 2, 3, 2, 1], strides=[1, 2, 1, 3, 1], padding="SAME", at_least=False
    ),
]

LAYERS = [
    case("BiasAdd", IMAGE, f(3)),
    case("BiasAdd", IMAGE, f(7), data_format="NCHW"),
    case("BiasAddGrad", IMAGE, data_format="NCHW"),
    case("FusedBatchNorm", IMAGE, f(3), f(3), f(0), f(0)),
    case("FusedBatchNormV3", IMAGE, *[f(7)] * 4, is_training=False, data_format="NCHW"),
    case("FusedBatchNormV3", VOLUME, *[f(3)] * 4, data_format="NDHWC"),
    case("FusedBatchNormGradV3", IMAGE, IMAGE, *[f(3)] * 4),
    case("LRN", IMAGE),
    case("LRNGrad", IMAGE, IMAGE, IMAGE),
    case("Softmax", f(2, 3, 4)),
    case("L2Loss", IMAGE),
    case("SoftmaxCrossEntropyWithLogits", f(2, 3), f(2, 3)),
    case("SparseSoftmaxCrossEntropyWithLogits", f(2, 3), i32(0, 2)),
    case("CTCLoss", f(5, 2, 4), i64([0, 0], [1, 0]), i32(1, 2), i32(5, 5)),
    case("CTCGreedyDecoder", f(5, 2, 4), i32(5, 5)),
    case("CTCBeamSearchDecoder", f(5, 2, 4), i32(5, 5), beam_width=4, top_paths=3),
    case("LSTMBlockCell", f(2, 3), *LSTM),
    case("LSTMBlockCellGrad", f(2, 3), *LSTM, *[f(2, 5)] * 8, use_peephole=True),
    case("BlockLSTM", C(np.int64(4)), f(4, 2, 3), *LSTM),
    case("BlockLSTMGrad", C(np.int64(4)), f(4, 2, 3), *LSTM, *[f(4, 2, 5)] * 9, use_peephole=True),
    case("GRUBlockCell", *GRU),
    case("GRUBlockCellGrad", *GRU, *[f(2, 5)] * 4),
]

ALGEBRA = [
    case("MatMul", f(3, 2), f(3, 4), transpose_a=True),
    case("MatMul", f(2, 0), f(4, 0), transpose_b=True),
    case("BatchMatMul", f(5, 2, 3), f(5, 3, 4)),
    case("BatchMatMulV2", f(6, 1, 2, 3), f(5, 4, 3), adj_y=True),
    *(
        pytest.param(lambda *x, e=equation: raw("Einsum", equation=e)(x), operands, True, id=equation)
        for equation, *operands in [
            ("abc,cd->dab", f(2, 3, 4), f(4, 5)),
            ("...ij,...jk->...ik", f(6, 1, 2, 3), f(5, 3, 4)),
            ("i...i->i...", f(3, 2, 3)),
        ]
    ),
    *(case(name, SQUARE) for name in ("Cholesky", "MatrixInverse", "LogMatrixDeterminant", "Lu", "SelfAdjointEigV2")),
    case("Eig", SQUARE, Tout=tf.complex64),
    case("MatrixSolve", SQUARE, f(2, 3, 4)),
    case("MatrixTriangularSolve", SQUARE, f(5, 1, 3, 4)),
    case("MatrixSolveLs", f(2, 5, 3), f(2, 5, 4), C(np.float64(1))),
    *(case(name, f(2, 5, 3), full_matrices=full) for name in ("Qr", "Svd") for full in (False, True)),
    case("Svd", f(3, 5), compute_uv=False, keep=slice(1)),
    case("FFT2D", f(2, 3, 4).astype(np.complex64)),
    case("RFFT", f(2, 9), C([8])),
    case("RFFT2D", f(2, 4, 8), i32(4, 8)),
    case("IRFFT", f(2, 5).astype(np.complex64), C([8])),
]

MEDIA = [
    *(case(f"Resize{kind}", IMAGE, C([4, 5])) for kind in ("Area", "Bicubic", "Bilinear", "NearestNeighbor")),
    case("ResizeBilinear", IMAGE, i32(4, 5)),
    case("ResizeBilinearGrad", f(2, 4, 5, 3), IMAGE),
    case("ScaleAndTranslate", IMAGE, C([4, 5]), f(2), f(2)),
    case("CropAndResize", IMAGE, f(5, 4), i32(0, 1, 0, 1, 0), C([4, 6])),
    case("ExtractGlimpseV2", IMAGE, C([4, 5]), f(2, 2)),
    case("ImageProjectiveTransformV3", IMAGE, f(1, 8), C([4, 5]), C(0.0), interpolation="NEAREST"),
    case("RGBToHSV", IMAGE),
    case("AdjustHue", IMAGE, C(0.1)),
    case("NonMaxSuppressionV3", *BOXES, C(3), C(0.5), C(0.0)),
    case("NonMaxSuppressionV4", *BOXES, C(7), C(0.5), C(0.0), pad_to_max_output_size=True),
    case("NonMaxSuppressionV5", *BOXES, C(7), C(0.5), C(0.0), C(0.0)),
    case("CombinedNonMaxSuppression", f(2, 5, 1, 4), f(2, 5, 3), C(2), C(9), C(0.5), C(0.0)),
    case("CombinedNonMaxSuppression", f(2, 5, 1, 4), f(2, 5, 3), C(2), C(9), C(0.5), C(0.0), pad_per_class=True),
    pytest.param(lambda x: tf.io.decode_png(tf.io.encode_png(tf.cast(x, tf.uint8)), 1), [f(4, 5, 3)], True, id="png"),
    pytest.param(lambda x: tf.audio.decode_wav(tf.audio.encode_wav(x, 8000), 1), [f(9, 2)], True, id="wav"),
    case("AudioSpectrogram", f(50, 2), window_size=12, stride=5),
    case("AudioSpectrogram", f(9, 2), window_size=16, stride=5),
    case("Mfcc", f(2, 3, 257), C(16000)),
]

RANDOM = [
    case("RandomUniform", C([2, 3]), dtype=tf.float32),
    case("TruncatedNormal", i32(2, 3), dtype=tf.float32),
    case("StatelessRandomNormal", C([2, 3]), i32(1, 2)),
    case("StatelessRandomGetKeyCounter", i32(1, 2)),
    case("RandomGamma", C([2, 3]), f(4)),
    case("RandomShuffle", f(4, 2)),
    case("Multinomial", f(2, 3), C(5)),
    case("UniformCandidateSampler", i64([1], [2]), num_true=1, num_sampled=3, unique=True, range_max=9),
]

FEATURES = {
    "fixed": tf.io.FixedLenFeature([2], tf.float32, [0.0, 0.0]),
    "padded": tf.io.FixedLenSequenceFeature([3], tf.int64, allow_missing=True),
    "sparse": tf.io.VarLenFeature(tf.int64),
    "ragged": tf.io.RaggedFeature(tf.int64),
}


def parsed(parse, records):
    """The outputs of the parsing op that a Python wrapper makes."""
    parse(tf.ensure_shape(records, [None]))
    return [op for op in records.graph.get_operations() if op.type.startswith("Parse")][-1].outputs


def parse_sequences(records):
    context = {key: feature for key, feature in FEATURES.items() if key != "padded"}
    lists = {f"{key}_list": feature for key, feature in FEATURES.items() if key != "fixed"}
    return tf.io.parse_sequence_example(records, context, lists)


RECORDS = np.full(3, b"", object)
STRINGS = [
    case("StringLength", s(2, 3)),
    case("StringSplitV2", s(3), C(" ")),
    case("Substr", s(2, 3), C(0), C(1)),
    case("ReduceJoin", s(2, 3), C([-1])),
    case("ReduceJoin", s(2, 3), C([0]), keep_dims=True),
    case("DecodeRaw", s(2, 3), out_type=tf.int16),
    case("DecodePaddedRaw", s(2), C(8), out_type=tf.uint8),
    case("UnicodeDecodeWithOffsets", s(3), input_encoding="UTF-8"),
    pytest.param(lambda *x: tf.strings.join(x), [s(), s(2, 3), s(2, 3)], True, id="StringJoin"),
    pytest.param(partial(parsed, partial(tf.io.parse_example, features=FEATURES)), [RECORDS], True, id="examples"),
    pytest.param(partial(parsed, parse_sequences), [RECORDS], True, id="sequences"),
]

SPARSE_OPS = [
    case("SparseToDense", SPARSE[0], C(SPARSE[2]), f(3), C(0.0)),
    case("SparseReorder", *SPARSE),
    case("SparseReshape", SPARSE[0], SPARSE[2], i64(2, 5, -1)),
    case("SparseAdd", *SPARSE, *SPARSE, C(0.0)),
    case("SparseSlice", *SPARSE, i64(0, 0), i64(2, 2)),
    case("SparseSplit", C(np.int64(0)), *SPARSE, num_split=2),
    case("SparseFillEmptyRows", *SPARSE[:2], C(SPARSE[2]), C(0.0)),
    case("SparseSoftmax", *SPARSE),
    case("SparseTensorDenseMatMul", *SPARSE[:2], C(SPARSE[2]), f(5, 6)),
    case("SparseTensorDenseAdd", *SPARSE, f(4, 5)),
    case("SparseSegmentMean", f(4, 2), i32(0, 1, 3), i32(0, 0, 4)),
    case("SparseSegmentSumWithNumSegments", f(4, 2), i32(0, 1, 3), i32(0, 0, 4), C(7)),
    case("DenseToDenseSetOperation", i32([1, 2]), i32([2, 3]), set_operation="union"),
    case("SerializeManySparse", *SPARSE),
    pytest.param(lambda *x: raw("SparseConcat", concat_dim=0)(*([y, y] for y in x)), SPARSE, True, id="SparseConcat"),
]

QUANTIZED = [
    case("FakeQuantWithMinMaxVarsPerChannel", IMAGE, -f(3), f(3)),
    case("FakeQuantWithMinMaxVarsGradient", IMAGE, IMAGE, C(0.0), C(1.0)),
    case("QuantizeV2", IMAGE, C(0.0), C(1.0), T=tf.quint8),
    case("QuantizeV2", IMAGE, -f(7), f(7), T=tf.quint8, axis=1),
    quantized("Dequantize", [IMAGE], *RANGE),
    quantized("QuantizedConv2D", [IMAGE, f(3, 2, 3, 4)], *RANGE, *RANGE, **STRIDED),
    quantized("QuantizedMatMul", [f(2, 3), f(3, 4)], *RANGE, *RANGE),
    quantized("QuantizedMaxPool", [IMAGE], *RANGE, **POOL),
    quantized("QuantizedAdd", [f(2, 3), f(3)], *RANGE, *RANGE),
    quantized("QuantizedBiasAdd", [f(2, 3), f(3)], *RANGE, *RANGE, out_type=tf.qint32),
    quantized("QuantizedReshape", [f(2, 6)], [-1, 4], *RANGE),
]


@pytest.mark.parametrize(
    ("build", "examples", "at_least"), WINDOWS + LAYERS + ALGEBRA + MEDIA + RANDOM + STRINGS + SPARSE_OPS + QUANTIZED
)
def test_a_rule_agrees_with_tensorflow(build, examples, at_least):
    check_shapes(build, *examples, at_least=at_least)
