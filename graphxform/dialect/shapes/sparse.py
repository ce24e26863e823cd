"""Ops on sparse tensors, each of which travels as indices [n, rank], values [n] and a dense shape [rank]."""

from graphxform.dialect.dims import same_dim, total
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.linalg import matrix_product
from graphxform.dialect.shapes.notation import at_least, declare

declare(
    {
        "SparseToDense": "_, =* -> *",
        "SparseReorder": "nr, n, r -> nr, n",
        "SparseReshape": "n?, ?, r -> nr, r",
        "SparseAdd SparseSlice": "?r, ?, r -> ?r, ?, r",
        "SparseAddGrad": "_, m?, n? -> m, n",
        "SparseSliceGrad": "_, n? -> n",
        "SparseSparseMaximum SparseSparseMinimum": "?r, ?, r -> ?r, ?",
        "SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul SparseSoftmax": "n?, n -> n",
        "SparseTensorDenseAdd": "_, _, _, * -> *",
        "SparseFillEmptyRowsGrad": "n -> n, .",
        "SparseReduceMaxSparse SparseReduceSumSparse DeserializeSparse DeserializeManySparse": "-> ??, ?, ?",
        "TakeManySparseFromTensorsMap": "-> ??, ?, ?",
        "RaggedRange": "-> ?, ?",
        "SparseCross SparseCrossHashed SparseCrossV2": "-> ?2, ?, 2",
        "SparseToSparseSetOperation": "_, _, r -> ?r, ?, r",
        "SerializeSparse": "-> 3",
        "SerializeManySparse": "-> ?3",
        "AddSparseToTensorsMap": "-> .",
        "AddManySparseToTensorsMap": "-> ?",
        "SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum": "?*, n, n -> ?*",
        """SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments SparseSegmentSumWithNumSegments
        SparseSegmentMeanGrad SparseSegmentSqrtNGrad SparseSegmentSumGrad""": "?*, n, n, =k -> k*",
        "SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2 SparseSegmentSumGradV2": "?*, n, n -> ?*, ?",
    }
)


@rule("DenseToDenseSetOperation DenseToSparseSetOperation")
def _set_operation(op: Operation) -> RuleResult:
    other = op.inputs[1].rank if op.name == "DenseToDenseSetOperation" else op.ranked(3, 1)[0]
    rank = len(shape) if (shape := at_least(op, 0, 2)) else other
    return [(None, rank), (None,), (rank,)]


@rule("RaggedTensorToSparse")
def _from_ragged(op: Operation) -> RuleResult:
    inner = op.inputs[-1].rank
    rank = None if inner is None else len(op.inputs) - 1 + inner
    return [(None, rank), (None,), (rank,)]


@rule("RaggedTensorToTensor")
def _padded(op: Operation) -> RuleResult:
    """A stated size holds, and -1 stands for that of the longest row."""
    kinds, inner = op.attr("row_partition_types"), op.inputs[1].rank
    if inner is None:
        return None
    rank = inner + sum(kind != "FIRST_DIM_SIZE" for kind in kinds)
    stated = op.as_shape(0) if op.inputs[0].rank == 1 else None
    return stated if stated is not None and len(stated) == rank else (None,) * rank


@rule("SparseFillEmptyRows")
def _filled_rows(op: Operation) -> RuleResult:
    indices, dense = op.ranked(0, 2), op.as_shape(2)
    rank, count = same_dim(indices, 1, op.ranked(2, 1), 0), same_dim(indices, 0, op.ranked(1, 1), 0)
    return [(None, rank), (None,), (dense[0] if dense else None,), (count,)]


@rule("SparseConcat")
def _concatenated(op: Operation) -> RuleResult:
    parts = len(op.facts) // 3
    count = total(same_dim(op.ranked(part, 2), 0, op.ranked(parts + part, 1), 0) for part in range(parts))
    rank = None
    for part in range(parts):
        rank = same_dim([rank], 0, [same_dim(op.ranked(part, 2), 1, op.ranked(2 * parts + part, 1), 0)], 0)
    return [(count, rank), (count,), (rank,)]


@rule("SparseSplit")
def _split(op: Operation) -> RuleResult:
    parts, (rank,) = len(op.output_dtypes) // 3, op.ranked(3, 1)
    return [*[(None, rank)] * parts, *[(None,)] * parts, *[(rank,)] * parts]


@rule("SparseTensorDenseMatMul")
def _times_dense(op: Operation) -> RuleResult:
    return matrix_product(op.as_shape(2) or (None, None), op.ranked(3, 2), op.attr("adjoint_a"), op.attr("adjoint_b"))
