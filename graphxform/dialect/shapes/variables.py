"""Ops that read and update variables, whether refs or resources, and those that save and summarize them."""

from typing import Any

from graphxform.dialect.dims import same
from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Inferred, Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import declare, joined
from graphxform.dialect.types import Shape, TensorType

declare(
    {
        "IsVariableInitialized VarIsInitializedOp CountUpTo ResourceCountUpTo MutexV2 MutexLock": "-> .",
        "DestroyTemporaryVariable": "* -> *",
        """AudioSummary AudioSummaryV2 HistogramSummary ImageSummary MergeSummary ScalarSummary TensorSummary
        TensorSummaryV2 SummaryWriter ShardedFilename ShardedFilespec Timestamp""": "-> .",
    }
)

# The number of accumulators that each optimizer keeps. Those in the first table have a sparse form too.
_OPTIMIZERS = {
    "ProximalGradientDescent": 0,
    **dict.fromkeys(("Adagrad", "AdagradV2", "Momentum", "ProximalAdagrad"), 1),
    **dict.fromkeys(("Adadelta", "AdagradDA", "Ftrl", "FtrlV2", "RMSProp"), 2),
    "CenteredRMSProp": 3,
}
_DENSE_OPTIMIZERS = {**_OPTIMIZERS, "GradientDescent": 0, "AddSign": 1, "PowerSign": 1, "Adam": 2, "AdaMax": 2}


def sizes_only(shape: Shape | None) -> Shape | None:
    """A shape without names, for state: it outlives the run, or the iteration, in which a name holds."""
    return shape and Shape(dim if isinstance(dim, int) else None for dim in shape)


def contents(op: Operation, dtype: DType, index: int = 0) -> Shape | None:
    """The shape of what the handle in the first input holds, if that has the dtype that the op expects."""
    subtypes = op.inputs[0].subtypes
    return subtypes[index].shape if index < len(subtypes) and subtypes[index].dtype == dtype else None


@rule("Assign")
def _assign(op: Operation) -> RuleResult:
    return sizes_only(same(op.shape(0), op.shape(1)) if op.attr("validate_shape") else op.shape(1))


@rule("AssignAdd AssignSub")
def _accumulate(op: Operation) -> RuleResult:
    return sizes_only(same(op.shape(0), op.shape(1)))


@rule(
    """ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul ScatterSub ScatterUpdate ScatterNdAdd ScatterNdMax
    ScatterNdMin ScatterNdSub ScatterNdUpdate StridedSliceAssign"""
)
def _update_in_part(op: Operation) -> RuleResult:
    return sizes_only(op.shape(0))


@rule(" ".join(f"Apply{name}" for name in _DENSE_OPTIMIZERS))
def _descend(op: Operation) -> RuleResult:
    gradient = op.slot("delta" if op.name.endswith("GradientDescent") else "grad")
    return sizes_only(same(_trained(op), op.shape(gradient)))


@rule(" ".join(f"SparseApply{name}" for name in _OPTIMIZERS))
def _descend_in_rows(op: Operation) -> RuleResult:
    gradient = op.shape(op.slot("grad"))
    return sizes_only(same(_trained(op), (None, *gradient[1:]) if gradient else None))


def _trained(op: Operation) -> Shape | None:
    """The shape of a variable, which its accumulators share. They are the inputs that follow it."""
    accumulators = _DENSE_OPTIMIZERS[op.name.partition("Apply")[2]]
    return same(*map(op.shape, range(1 + accumulators)))


@rule("TemporaryVariable ImmutableConst InfeedDequeue OutfeedDequeue OutfeedDequeueV2")
def _declared(op: Operation) -> RuleResult:
    return sizes_only(op.attr("shape"))


def _variable(op: Operation) -> Shape | None:
    return sizes_only(contents(op, op.output_dtypes[0]))


@rule("ReadVariableOp")
def _read(op: Operation) -> RuleResult:
    return _variable(op)


@rule("VariableShape")
def _variable_shape(op: Operation) -> RuleResult:
    subtypes = op.inputs[0].subtypes
    return (subtypes[0].rank if subtypes else None,)


@rule("ResourceGather")
def _gather(op: Operation) -> RuleResult:
    variable, indices, batch = _variable(op), op.shape(1), op.attr("batch_dims")
    if variable is None or indices is None or not 0 <= batch < len(variable) or batch > len(indices):
        return None
    return joined(variable[:batch], indices[batch:], variable[batch + 1 :])


@rule("ResourceGatherNd")
def _gather_nd(op: Operation) -> RuleResult:
    variable, indices = _variable(op), op.shape(1)
    if variable is None or not indices or not isinstance(indices[-1], int) or indices[-1] > len(variable):
        return None
    return indices[:-1] + variable[indices[-1] :]


@rule("RestoreV2")
def _restored(op: Operation) -> RuleResult:
    specs = op.constant(2) if op.facts[2].size == len(op.output_dtypes) else None
    return None if specs is None else [_slice_shape(spec) for spec in specs.flat]


def _slice_shape(spec: bytes) -> Inferred:
    """The shape of a slice such as `4 5 0,2:-`: the whole shape, then a start and length, or all, of each axis."""
    if not spec:
        return None
    *whole, extents = spec.split()
    pairs = zip(whole, extents.split(b":"), strict=True)
    return tuple(int(size if extent == b"-" else extent.split(b",")[1]) for size, extent in pairs)


@rule("_Arg _DeviceArg")
def _argument(op: Operation) -> RuleResult:
    # No signature vouches for the kinds of these attributes.
    def listed(name: str, kind: type) -> list[Any]:
        value = op.attr(name)
        return (
            value if isinstance(value, list) and all(item is None or isinstance(item, kind) for item in value) else []
        )

    if op.output_dtypes[0] == DType.resource:
        held = map(TensorType, listed("_handle_dtypes", DType), listed("_handle_shapes", tuple))
        return TensorType(DType.resource, None, held)
    return next(iter(listed("_output_shapes", tuple)), None)
