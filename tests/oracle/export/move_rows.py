"""Rows for ops that make, rearrange, pick or scatter elements, also of sparse and ragged tensors."""

import numpy as np
import tensorflow as tf

from tests.oracle.export.rows import F32, F64, FEW, I32, I64, SOME, WIDE, In, Match, Row, apply, fed, grid, ids, rows

SUMMED, BOTH, NUMBERS = {"match": Match.SUMMED}, (False, True), SOME[:-1]
SCATTERED = (*WIDE, tf.uint8)
SORTED = ids("n", 12, then=np.sort)
SPLITS = fed([0, 2, 2, 5], [0, 0, 0, 5], [0, 5, 5, 5], dtype=I64)
COORDINATES = ids("d2", 3, dtype=I64)


def slices(x):
    return x[1:, ::-1], x[..., -1], x[None, :, 1:-1:2, None], x[:, -9:9], x[:, 9:-9:-2], x[:, -9::-1], x[:, 2:1], x[0]


def open_slices(x, start, end, step):
    return x[start:end:step], x[start::step], x[:end:step], x[start:end], x[start:end:-1]


def copies(x):
    ops = "Identity Snapshot StopGradient PreventGradient DeepCopy GuaranteeConst".split()
    checks = [apply(op, x, message="") for op in ("CheckNumerics", "CheckNumericsV2")]
    with tf.control_dependencies([apply("Assert", tf.size(x) >= 0, [x]), apply("PrintV2", "", end="")]):
        others = [tf.ensure_shape(x, [None]), apply("Print", x, [x], first_n=0), tf.identity_n([x, -x])]
    return [apply(op, x) for op in ops], checks, others


def gathers(x, picks):
    return [
        tf.raw_ops.GatherV2(params=x, indices=picks, axis=axis, batch_dims=count)
        for axis, count in [(1, 0), (-1, 0), (1, 1), (2, 1), (2, -1)]
    ]


def diagonals(op):
    def build(x, value):
        if "Part" in op:
            return [apply(op, x, k, value) for k in (0, 1, -2)]
        return [apply(op, x[:, 0], k, *sizes, value) for k, sizes in [(0, (-1, -1)), (-1, (-1, -1)), (1, (-1, 9))]]

    return Row(op, "aBC", "", build=build, dtypes=FEW)


def ragged_to_dense(values, splits, default, shape):
    shape, rowids = np.int64(shape), tf.ragged.row_splits_to_segment_ids(splits)
    ways = [([splits], ["ROW_SPLITS"]), ([np.int64(3), rowids], ["FIRST_DIM_SIZE", "VALUE_ROWIDS"])]
    found = [
        apply("RaggedTensorToTensor", shape, values, default, parts, row_partition_types=kinds) for parts, kinds in ways
    ]
    return [tf.ensure_shape(each, [None] * (values.shape.rank + 1)) for each in found]


ROWS = [
    Row("copies", "n", build=copies, dtypes=[F32]),
    Row("default", "3", build=lambda x: x + tf.compat.v1.placeholder_with_default([1.0, 2, 3], [3]), dtypes=[F32]),
    *rows("Shape Size Rank ZerosLike OnesLike", "ab", dtypes=SOME),
    Row("ShapeN", "ab", "c", build=lambda *x: tf.raw_ops.ShapeN(input=x, out_type=I64), dtypes=FEW),
    Row("BroadcastArgs", fed([2, 1, 3], [1, 0, 1]), fed([4, 1], [1, 5]), dtypes=[I32]),
    Row("Fill", fed([2, 3], [0, 1]), ""),
    Row("BroadcastTo", "1C", fed([2, 3, 4], [1, 0, 4])),
    Row("Range", *(fed(*each, dtype=None) for each in [(0, 5, 3, -7), (7, -4, 3, 9), (2, -3, 1, 5)]), dtypes=WIDE),
    Row("Range", *(fed(each, dtype=None) for each in (2**60 + 1, 2**60 + 8, 3)), dtypes=[I64]),
    Row("Range", *(fed(*each, dtype=None) for each in [(0, 1), (1, 0.3), (0.1, -0.1)]), dtypes=[F32, F64], **SUMMED),
    Row("LinSpace", "", "", fed(1, 2, 7), dtypes=[F32, F64], **SUMMED),
    Row("OneHot", ids("ab", 6, -2), fed(4, 0, 1), "", "", each=grid(axis=[-1, 0, 1]), dtypes=SOME),
    Row(
        "Reshape",
        "abc",
        build=lambda x: [tf.reshape(x, to) for to in ([-1], [tf.shape(x)[0], -1], tf.reverse(tf.shape(x), [0]))],
        dtypes=FEW,
    ),
    Row("Reshape", "abc", fed([-1, 2], [4, -1], [0, -1])),
    Row("ExpandDims", "ab", build=lambda x: [tf.expand_dims(x, axis) for axis in (0, 1, -1)], dtypes=SOME),
    Row("Squeeze", "a1b1", each=grid(axis=[[1], [-1, 1]]), dtypes=SOME),
    *rows("Transpose ConjugateTranspose", "abc", [2, 0, 1], dtypes=SOME),
    Row(
        "ConcatV2", "abc", "adc", build=lambda x, y: [tf.concat([x, y, x], -2), apply("Concat", 1, [x, y])], dtypes=SOME
    ),
    Row("Pack", "ab", "ab", build=lambda *x: [tf.stack(x, axis) for axis in (0, 1, -1)], dtypes=SOME),
    Row("Unpack", "a3b", num=3, each=grid(axis=[1, -2]), dtypes=SOME),
    Row("Split", -1, "aw", num_split=2, dtypes=SOME),
    Row("SplitV", "aw", fed([1, -1, 2], [0, 0, -1], dtype=I64), 1, num_split=3, dtypes=SOME),
    Row("Tile", "ab", fed([2, 3], [1, 1], [0, 2])),
    Row("ReverseV2", "abc", [0, -1]),
    Row("ReverseSequence", "abc", ids("a", "c", dtype=I64), seq_dim=2, batch_dim=0, dtypes=SOME),
    Row("ReverseSequence", "cba", ids("a", "c"), seq_dim=0, batch_dim=2, dtypes=FEW),
    Row("Roll", "abc", fed([1, -7, 2], [0, 9, 1]), [2, 1, -1], dtypes=SOME),
    Row("Pad", "ab", fed([[1, 0], [2, 3]], [[0, 0], [0, 0]]), refused=(tf.string,)),
    Row("PadV2", "ab", [[1, 0], [2, 3]], "", refused=(tf.string,)),
    Row("MirrorPad", "abc", [[0, 0], [2, 1], [0, 3]], each=grid(mode=["REFLECT", "SYMMETRIC"]), dtypes=SOME),
    Row(
        "MirrorPad", "bc", fed([[2, 1], [0, 3]], [[0, 0], [1, 1]]), each=grid(mode=["REFLECT", "SYMMETRIC"]), dtypes=FEW
    ),
    Row("DepthToSpace", "abc8", block_size=2, dtypes=SOME),
    Row("SpaceToDepth", "acw3", block_size=2, dtypes=SOME),
    Row("SpaceToBatchND", "adw2", [2, 3], fed([[1, 0], [1, 2]], [[0, 0], [0, 0]]), dtypes=NUMBERS),
    Row("SpaceToBatch", "adw2", [[1, 0], [2, 2]], block_size=2, dtypes=FEW),
    Row("BatchToSpaceND", "wbc2", [2, 3], fed([[1, 0], [1, 2]], [[0, 0], [0, 0]]), dtypes=NUMBERS),
    Row("BatchToSpace", "cbd2", [[1, 0], [2, 2]], block_size=2, dtypes=FEW),
    Row("Slice", "abc", fed([0, 1, 2], [1, 0, 0]), fed([-1, 2, 0], [1, -1, 3], [-1, -1, -1]), dtypes=SOME),
    Row("StridedSlice", "abc", build=slices, dtypes=[F32, tf.string]),
    Row("StridedSlice", "d", ids("", 8, -8), ids("", 8, -8), fed(1, -1, 2, -3), build=open_slices, dtypes=FEW),
    Row("Gather", "cb", ids("ad", "c")),
    Row("GatherV2", "aCC", ids("ad", "C", dtype=I64), build=gathers, dtypes=[*FEW, tf.string]),
    Row("GatherNd", "ccb", ids("ad2", "c"), dtypes=SOME),
    Row("GatherNd", "cb", ids("a0", 1), dtypes=FEW),
    Row("ScatterNd", ids("n2", 3), "n2", [3, 4, 2], dtypes=SCATTERED, **SUMMED),
    Row("DenseBincount", ids("ad", 7), 5, "ad", dtypes=FEW, **SUMMED),
    Row("TensorScatterUpdate", "ccb", ids("d2", "c"), "db", dtypes=SOME),
    *rows("TensorScatterAdd TensorScatterSub", "cb", ids("ad1", "c"), "adb", dtypes=SCATTERED, **SUMMED),
    *rows("TensorScatterMax TensorScatterMin", "cb", ids("n1", "c"), "nb", dtypes=SCATTERED, ordered=True),
    *rows("UnsortedSegmentSum UnsortedSegmentProd", "acb", ids("ac", 4, -1), fed(4, 6), dtypes=SCATTERED, **SUMMED),
    *rows("UnsortedSegmentMax UnsortedSegmentMin", "nb", ids("n", 4, -1), fed(4, 6)),
    *rows("SegmentSum SegmentMean SegmentProd", "nb", SORTED, dtypes=WIDE, **SUMMED),
    *rows("SegmentMax SegmentMin", "nb", SORTED, dtypes=SCATTERED),
    *rows("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", "cb", ids("n", "c"), SORTED, dtypes=WIDE, **SUMMED),
    *(
        Row(f"SparseSegment{kind}WithNumSegments", "cb", ids("n", "c"), SORTED, 14, dtypes=[F32], **SUMMED)
        for kind in ("Sum", "Mean", "SqrtN")
    ),
    Row("Bincount", ids("n", 7), fed(5, 9, 0), "n", dtypes=WIDE, **SUMMED),
    Row("DenseBincount", ids("ad", 7), fed(5, 9), "0", each=grid(binary_output=BOTH), dtypes=FEW),
    Row("HistogramFixedWidth", "an", fed([-2, 3], [0, 100], dtype=None), fed(5, 10, 1), dtypes=WIDE, finite=True),
    Row("Where", "abc", dtypes=[*WIDE, tf.uint8, tf.bool]),
    Row("Where", "n", dtypes=[tf.bool]),
    Row("InvertPermutation", In("n", then=np.argsort)),
    Row("DynamicPartition", "adb", ids("ad", 3), num_partitions=4, dtypes=SOME),
    Row(
        "DynamicStitch",
        ids("d", 6),
        "db",
        "wb",
        build=lambda at, x, y: apply("DynamicStitch", [tf.range(tf.shape(y)[0]), at], [y, x]),
        dtypes=SOME,
    ),
    Row(
        "ParallelDynamicStitch",
        "2b",
        "b",
        build=lambda x, y: apply("ParallelDynamicStitch", [[2, 0], 1], [x, y]),
        dtypes=FEW,
    ),
    Row("MatrixBandPart", "acd", fed(-1, 0, 1), fed(0, -1, 2, 1), dtypes=SOME),
    *rows("MatrixDiag MatrixDiagPart", "abc", dtypes=NUMBERS),
    *map(diagonals, ["MatrixDiagV2", "MatrixDiagV3", "MatrixDiagPartV2", "MatrixDiagPartV3"]),
    Row("MatrixSetDiag", "acd", "ac", dtypes=NUMBERS),
    *rows("MatrixSetDiagV2 MatrixSetDiagV3", "acd", "ab", -1, dtypes=FEW),
    Row("Diag", "ab", dtypes=WIDE),
    Row("DiagPart", "abab", dtypes=WIDE),
    Row("SparseToDense", COORDINATES, np.int64([3, 4]), "d", "", validate_indices=False, dtypes=SOME),
    Row("SparseToDense", ids("d", 7), fed([7], [9]), "", "", validate_indices=False, dtypes=FEW),
    Row("SparseTensorDenseAdd", COORDINATES, "d", np.int64([3, 4]), "34", dtypes=WIDE, **SUMMED),
    Row(
        "SparseTensorDenseMatMul",
        COORDINATES,
        "d",
        [3, 3],
        "33",
        each=grid(adjoint_a=BOTH, adjoint_b=BOTH),
        dtypes=WIDE,
        **SUMMED,
    ),
    Row("SparseReshape", COORDINATES, [3, 4], fed([2, -1, 2], [1, 12, 1], dtype=I64)),
    Row("SparseFillEmptyRows", ids("d2", 5, dtype=I64), "d", fed([5, 5], [7, 6], dtype=I64), "", dtypes=SOME),
    Row("CTCGreedyDecoder", "hac", ids("a", "h"), each=grid(merge_repeated=BOTH, blank_index=[-1, 0]), **SUMMED),
    Row("RaggedRange", In("c", within=(-4, 5)), In("c", within=(-4, 9)), fed(1, -2, 3, dtype=None), dtypes=WIDE),
    Row(
        "RaggedGather",
        SPLITS,
        "5b",
        ids("ac", 3),
        build=lambda splits, x, at: apply("RaggedGather", [splits], x, at, OUTPUT_RAGGED_RANK=2),
        dtypes=FEW,
    ),
    Row(
        "RaggedTensorToSparse",
        SPLITS,
        "5",
        build=lambda splits, x: apply("RaggedTensorToSparse", [np.int64([0, 1, 3]), splits], x),
        dtypes=[F32, tf.string],
    ),
    Row(
        "RaggedTensorToTensor",
        "5",
        SPLITS,
        "",
        build=ragged_to_dense,
        each=grid(shape=[-1, [2, 3], [4, -1]]),
        dtypes=FEW,
    ),
]
