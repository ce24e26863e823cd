"""Ops that reduce, scan, rank, count or search."""

from graphxform.dialect.dims import axis_of, clash, same, same_dim
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.traits import REDUCTIONS


@rule(" ".join(REDUCTIONS))
def _reduce(op: Operation) -> RuleResult:
    shape, axes, keep = op.shape(0), op.known_integers(1), op.attr("keep_dims")
    if not shape:
        return shape
    if axes is not None:
        reduced = {axis_of(axis, shape) for axis in axes}
        return tuple(1 if axis in reduced else dim for axis, dim in enumerate(shape) if keep or axis not in reduced)
    if keep:
        return tuple(1 if dim == 1 else None for dim in shape)
    # Several axes may be one axis repeated, which some versions of TensorFlow accept.
    return (None,) * (len(shape) - 1) if op.facts[1].size == 1 else None


@rule("ArgMax ArgMin")
def _arg_extreme(op: Operation) -> RuleResult:
    shape, axis = op.shape(0), op.integer(1)
    if shape is None:
        return None
    if not shape or not isinstance(axis, int):
        return (None,) * (len(shape) - 1)
    axis = axis_of(axis, shape)
    return shape[:axis] + shape[axis + 1 :]


@rule("Cumsum Cumprod CumulativeLogsumexp IsotonicRegression")
def _scan(op: Operation) -> RuleResult:
    return [op.shape(0) for _ in op.output_dtypes]


@rule("SegmentSum SegmentProd SegmentMean SegmentMax SegmentMin")
def _segments(op: Operation) -> RuleResult:
    op.ranked(1, 1)
    shape = op.shape(0)
    return None if shape is None else (None, *shape[1:])


@rule("""
    UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin
    SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2
""")
def _counted_segments(op: Operation) -> RuleResult:
    data, ids = op.shape(0), op.shape(1)
    if data is None or ids is None:
        return None
    same(data[: len(ids)], ids)
    return (op.integer(2), *data[len(ids) :])


@rule("TopK TopKV2")
def _top_k(op: Operation) -> RuleResult:
    shape, k = op.shape(0), op.attr("k") if op.name == "TopK" else op.integer(1)
    if shape is None:
        return None
    top, available = (*shape[:-1], k), shape[-1]
    if isinstance(k, int) and isinstance(available, int) and k > available:
        raise clash("there are fewer than k elements", shape, top)
    return [top, top]


@rule("ApproxTopK")
def _approximate_top_k(op: Operation) -> RuleResult:
    shape = op.shape(0)
    if shape is None:
        return None
    axis = axis_of(op.attr("reduction_dimension"), shape)
    top = (*shape[:axis], op.attr("k") if op.attr("aggregate_to_topk") else None, *shape[axis + 1 :])
    return [top, top]


@rule("NthElement")
def _nth_element(op: Operation) -> RuleResult:
    shape = op.shape(0)
    return None if shape is None else shape[:-1]


@rule("InTopK InTopKV2")
def _in_top_k(op: Operation) -> RuleResult:
    return (same_dim(op.ranked(0, 2), 0, op.ranked(1, 1), 0),)


@rule("Unique UniqueWithCounts")
def _unique(op: Operation) -> RuleResult:
    return [(None,), op.ranked(0, 1), (None,)]


@rule("UniqueV2 UniqueWithCountsV2")
def _unique_slices(op: Operation) -> RuleResult:
    if op.facts[1].size == 0:
        return _unique(op)
    shape, axis = op.shape(0), op.integer(1)
    if shape is None or not isinstance(axis, int):
        return [None if shape is None else (None,) * len(shape), (None,), (None,)]
    axis = axis_of(axis, shape)
    return [(*shape[:axis], None, *shape[axis + 1 :]), (shape[axis],), (None,)]


@rule("Where")
def _where(op: Operation) -> RuleResult:
    return (None, op.facts[0].type.rank)


@rule("ListDiff BroadcastGradientArgs")
def _two_vectors(op: Operation) -> RuleResult:
    return [(None,), (None,)]


@rule("Bincount")
def _bincount(op: Operation) -> RuleResult:
    return (op.integer(1),)


@rule("DenseBincount")
def _bincount_by_row(op: Operation) -> RuleResult:
    shape = op.shape(0)
    return None if shape is None else (*shape[:-1], op.integer(1))


@rule("HistogramFixedWidth")
def _histogram(op: Operation) -> RuleResult:
    return (op.integer(2),)


@rule("LowerBound UpperBound")
def _search_sorted(op: Operation) -> RuleResult:
    values = op.ranked(1, 2)
    return (same_dim(values, 0, op.ranked(0, 2), 0), values[1])
