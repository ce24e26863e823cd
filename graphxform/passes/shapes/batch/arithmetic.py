"""How the batch passes through ops that compute."""

from collections.abc import Sequence

from graphxform.dialect.families import ALIKE, BROADCASTING, REDUCTIONS, UNARY
from graphxform.dialect.forwarding import FORWARDING, PASS_THROUGH
from graphxform.passes.shapes.batch.roles import Batched, Grow, Lost, Restate, Role
from graphxform.passes.shapes.batch.step import MIXES, Labels, Step, follows

ELEMENTWISE = UNARY | BROADCASTING | ALIKE | {"Equal", "NotEqual", "SelectV2", "ClipByValue"}


@follows(
    UNARY,
    PASS_THROUGH - FORWARDING,
    """Print DeepCopy GuaranteeConst FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars AsString StringToNumber StringLower
    StringUpper StringStrip StringLength StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
    StaticRegexReplace StaticRegexFullMatch""",
)
def _each_element(step: Step) -> Sequence[Role]:
    if step.node.op == "Print":
        step.unread &= {0}
    return [step.batched(0)] if step.roles[0] else []


@follows("QuantizeV2 Dequantize QuantizedRelu QuantizedRelu6 Requantize QuantizeAndDequantizeV2")
def _with_ranges(step: Step) -> Sequence[Role]:
    role, axis = step.batched(0), step.op.attr("axis", -1)
    if axis == role.axis or not step.op.attr("range_given", True):
        step.lose(MIXES)
    return [role]


@follows("LookupTableFindV2 LookupTableFind")
def _lookup(step: Step) -> Sequence[Role]:
    return [step.batched(1)]


@follows("ParseExample ParseExampleV2")
def _parse(step: Step) -> Sequence[Role]:
    role, shapes = step.batched(0), step.op.attr("dense_shapes")
    lost = Lost(step.node, "it parses features whose lengths differ among the examples")
    dense = [role if shape is not None and None not in shape else lost for shape in shapes]
    sparse = [lost] * (3 * len(step.op.attr("sparse_types")))
    return [*sparse, *dense, *[lost] * (len(step.node.outputs) - len(sparse) - len(dense))]


@follows("EnsureShape")
def _ensure_shape(step: Step) -> Sequence[Role]:
    role = step.batched(0)
    step.edits.append(Restate("shape", role.axis))
    return [role]


@follows("Bitcast")
def _bitcast(step: Step) -> Sequence[Role]:
    return step.follow({0: step.axes(0)}, range(len(step.result_shape())))


def _from_the_end(rank: int) -> list[int]:
    return list(range(-rank, 0))


@follows(ELEMENTWISE - UNARY, "StringJoin")
def _broadcasting(step: Step) -> Sequence[Role]:
    labels = {slot: _from_the_end(len(step.shape(slot))) for slot in range(len(step.roles))}
    return step.follow(labels, max(labels.values(), key=len), broadcasts=step.node.op in _BROADCASTS)


_BROADCASTS = BROADCASTING | {"Equal", "NotEqual", "SelectV2"}


@follows("Select")
def _select(step: Step) -> Sequence[Role]:
    return step.follow({slot: step.axes(slot) for slot in range(3)}, step.axes(1))


@follows("BiasAdd BiasAddV1 FakeQuantWithMinMaxVarsPerChannel")
def _per_channel(step: Step) -> Sequence[Role]:
    axes = step.axes(0)
    channels = [axes[1 if step.op.attr("data_format") == "NCHW" else -1]]
    return step.follow({0: axes} | dict.fromkeys(range(1, len(step.roles)), channels), axes)


@follows(REDUCTIONS, "ArgMax ArgMin")
def _reduction(step: Step) -> Sequence[Role]:
    axes = step.axes(0)
    gone = {axis % len(axes) for axis in step.constants(1)} if axes else set()
    kept = [None if axis in gone else axis for axis in axes]
    return step.follow({0: axes}, kept if step.op.attr("keep_dims") else [axis for axis in kept if axis is not None])


def across(step: Step, axes: Sequence[int], slot: int = 0) -> Batched:
    """The role of the input of an op that works across some axes, and keeps the others where they are."""
    role, rank = step.batched(slot), len(step.shape(slot))
    return step.lose(MIXES) if role.axis in {axis % rank for axis in axes} else role


@follows("Softmax LogSoftmax TopKV2 TopK")
def _across_the_last(step: Step) -> Sequence[Role]:
    return [across(step, [-1])] * len(step.node.outputs)


@follows("MatrixBandPart MatrixInverse Cholesky")
def _across_matrices(step: Step) -> Sequence[Role]:
    return [across(step, [-2, -1])]


@follows("FFT IFFT RFFT IRFFT")
def _fourier(step: Step) -> Sequence[Role]:
    return [across(step, [-1])]


@follows("Cumsum Cumprod CumulativeLogsumexp ReverseV2")
def _across_given(step: Step) -> Sequence[Role]:
    return [across(step, step.constants(1))]


@follows("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _cross_entropy(step: Step) -> Sequence[Role]:
    return step.follow({0: "bc", 1: "bc"[: len(step.shape(1))]}, "b", "bc")


@follows("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(step: Step) -> Sequence[Role]:
    flips = [step.op.attr(f"transpose_{a}") or step.op.attr(f"adj_{x}") for a, x in ("ax", "by")]
    stacks = [_from_the_end(len(step.shape(slot)) - 2) for slot in (0, 1)]
    inputs: dict[int, Labels] = {
        slot: [*stacks[slot], *(letters[::-1] if flips[slot] else letters)] for slot, letters in enumerate(("ik", "kj"))
    }
    return step.follow(inputs, [*max(stacks, key=len), *"ij"], broadcasts=step.node.op != "BatchMatMul")


@follows("Einsum")
def _einsum(step: Step) -> Sequence[Role]:
    def labels(term: str, unnamed: int) -> Labels:
        head, dots, tail = term.partition("...")
        return [*head, *_from_the_end(unnamed if dots else 0), *tail]

    left, _, right = step.op.attr("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    unnamed = [len(step.shape(slot)) - len(term.replace("...", "")) for slot, term in enumerate(terms)]
    inputs = {slot: labels(term, unnamed[slot]) for slot, term in enumerate(terms)}
    roles = step.follow(inputs, labels(right, max(unnamed)), broadcasts=True)
    # Only the axes that `...` stands for broadcast.
    step.edits += [grow for grow in step.broadcast if isinstance(inputs[grow.slot][grow.role.axis], str)]
    step.broadcast.clear()
    return roles


def _images(step: Step, slot: int = 0) -> Batched:
    role = step.batched(slot)
    return (
        step.lose("it takes its first dimension for the batch, not this one", is_misplaced=True) if role.axis else role
    )


@follows(
    """Conv2D Conv3D DepthwiseConv2dNative Dilation2D MaxPool MaxPoolV2 MaxPool3D AvgPool AvgPool3D LRN ResizeBilinear
    ResizeNearestNeighbor ResizeBicubic ResizeArea DepthToSpace SpaceToDepth ExtractImagePatches ExtractVolumePatches
    _FusedConv2D FusedPadConv2D QuantizedConv2D QuantizedMaxPool QuantizedAvgPool"""
)
def _each_image(step: Step) -> Sequence[Role]:
    return [_images(step)]


@follows("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(step: Step) -> Sequence[Role]:
    role = _images(step, 2)
    if step.op.shape(0) != (2,):  # which gives only the height and the width
        step.resize(0, 0)
    return [role]


@follows("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(step: Step) -> Sequence[Role]:
    role, channels = step.batched(0), 1 if step.op.attr("data_format").startswith("NC") else len(step.shape(0)) - 1
    if role.axis != channels:
        return step.lose(f"{MIXES}, as it is in training mode") if step.op.attr("is_training") else [role]
    # A layer normalization, which makes a channel of each row. Its mean and variance may be empty.
    for slot in range(1, 5):
        if step.roles[slot]:
            step.follow({0: step.axes(0), slot: [channels]})
        elif step.op.shape(slot) != (0,):
            step.edits.append(Grow(slot, role.at(0)))
    return [role, *[role.at(0)] * 4]
