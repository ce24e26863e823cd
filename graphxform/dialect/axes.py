"""Axis maps: which axes of an op's outputs come from which axes of its inputs.

`convert-layout` reads a map to run an op on transposed tensors, `set-batch-size` to follow the examples through it, and
`fold-batch-norms` to follow the channels. An op that splits or merges axes, such as Reshape, has no map.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphxform.dialect import traits
from graphxform.dialect.axis_attrs import channel_axis, einsum_labels, parse_einsum
from graphxform.dialect.control_flow import MERGE
from graphxform.dialect.operation import Operation
from graphxform.dialect.xla import convolution_axes, dot_labels

Labels = Sequence[Hashable]  # one for each axis of a tensor


@dataclass(frozen=True)
class AxisMap:
    """A label for each axis of an op's tensors, as in an einsum. Axes with one label are the same axis.

    An input's axis is *reduced* if no output has its label, and *mixed* if the op works across it. Any other is
    *carried*: each position of the output depends only on that position of the inputs.
    """

    inputs: Mapping[int, Labels]  # by slot; the other inputs are settings
    outputs: Sequence[Labels]  # by port; any further outputs are not described
    mixed: frozenset[Hashable] = frozenset()
    broadcast: frozenset[Hashable] = frozenset()  # the labels for which an input may have size 1
    # If the op can be told any order of axes: the labels of the tensor whose axes its settings count.
    counted: Labels | None = None
    axis_inputs: Mapping[int, list[int]] = field(default_factory=dict)  # the slots that name axes, with those axes
    axis_attrs: Mapping[str, list[int]] = field(default_factory=dict)  # likewise, the attributes
    per_axis_inputs: tuple[int, ...] = ()  # the slots that have a row for each axis
    per_axis_attrs: tuple[str, ...] = ()  # the attributes that are shapes

    def is_carried(self, label: Hashable) -> bool:
        """Whether every output keeps an axis, position by position."""
        is_diagonal = any(list(labels).count(label) > 1 for labels in self.inputs.values())
        return label not in self.mixed and not is_diagonal and all(label in labels for labels in self.outputs)


class UnknownAxesError(Exception):
    """An axis map needs a rank or a constant that is not known. The message says which."""


class ImageOperands(NamedTuple):
    """Which inputs of an op on a batch of images have its layout."""

    images: tuple[int, ...] = (0,)
    windows: tuple[int, ...] = ()  # the slots that have a window size or a stride for each axis
    sizes: int | None = None  # the slot that has the shape of the result
    gives_image: bool = True  # as its first output


def _by_op(rows: Mapping[str, ImageOperands]) -> dict[str, ImageOperands]:
    return {op: operands for ops, operands in rows.items() for op in ops.split()}


# The ops that have a `data_format`.
FORMATTED = _by_op(
    {
        """Conv Conv2D Conv3D DepthwiseConv2dNative AvgPool AvgPool3D MaxPool MaxPool3D BiasAdd FusedBatchNorm
        FusedBatchNormV2 FusedBatchNormV3 DepthToSpace SpaceToDepth""": ImageOperands(),
        "MaxPoolV2": ImageOperands(windows=(1, 2)),
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput": ImageOperands((2,), sizes=0),
        "Conv2DBackpropInputV2": ImageOperands((0, 2)),
        """Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilterV2
        DepthwiseConv2dNativeBackpropFilter""": ImageOperands((0, 2), gives_image=False),
        "AvgPoolGrad AvgPool3DGrad": ImageOperands((1,), sizes=0),
        "MaxPoolGrad MaxPool3DGrad MaxPoolGradGrad MaxPool3DGradGrad": ImageOperands((0, 1, 2)),
        "MaxPoolGradV2 MaxPoolGradGradV2": ImageOperands((0, 1, 2), windows=(3, 4)),
        "BiasAddGrad": ImageOperands(gives_image=False),
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": ImageOperands((0, 1)),
    }
)
# The ops that work on each image of a batch by itself, whether or not they have a `data_format`.
PER_IMAGE = {
    op: operands
    for op, operands in FORMATTED.items()
    if operands.gives_image and not op.startswith(("BiasAdd", "FusedBatchNorm"))
} | _by_op(
    {
        """Dilation2D LRN ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ExtractImagePatches
        ExtractVolumePatches _FusedConv2D FusedPadConv2D QuantizedConv2D QuantizedMaxPool
        QuantizedAvgPool""": ImageOperands()
    }
)

_Mapper = Callable[[Operation], AxisMap]
_MAPPERS: dict[str, _Mapper] = {}
MAPPED = _MAPPERS.keys()  # the ops that have an axis map


def axis_map(op: Operation) -> AxisMap:
    """The axis map of one of the `MAPPED` ops. Raises UnknownAxesError if too little is known of its inputs."""
    try:
        return _MAPPERS[op.name](op)
    except (ValueError, IndexError) as error:  # as for dimension numbers that do not fit the inputs
        raise UnknownAxesError(f"its attributes do not fit its inputs: {error}") from None


def _maps(*groups: str | Iterable[str]) -> Callable[[_Mapper], _Mapper]:
    def register(mapper: _Mapper) -> _Mapper:
        for group in groups:
            _MAPPERS.update(dict.fromkeys(group.split() if isinstance(group, str) else group, mapper))
        return mapper

    return register


def _rank(op: Operation, *slots: int) -> int:
    """The rank of some inputs that all have the same."""
    for slot in slots:
        if (shape := op.shape(slot)) is not None:
            return len(shape)
    raise UnknownAxesError(f"the rank of its input {slots[0]} is not known")


def _labels(op: Operation, *slots: int) -> list[int]:
    return list(range(_rank(op, *slots)))


def _from_the_end(rank: int) -> list[int]:
    return list(range(-rank, 0))


def _normalized(axes: Iterable[int], rank: int) -> list[int]:
    listed = list(axes)
    if not all(-rank <= axis < rank for axis in listed):
        raise UnknownAxesError("it names an axis that its input does not have")
    return [axis % rank for axis in listed]


def _named_axes(op: Operation, slot: int, rank: int) -> list[int]:
    known = op.known_integers(slot)
    if known is None:
        raise UnknownAxesError(f"its input {slot} is not a constant")
    return _normalized(known, rank)


def _without(labels: Labels, gone: Iterable[Hashable]) -> list[Hashable]:
    dropped = set(gone)
    return [label for label in labels if label not in dropped]


# Elementwise ops


@_maps(traits.UNARY, traits.UNARY_WITH_SETTINGS, (traits.RETURNS_INPUT | traits.FORWARDING) - {"IdentityN"})
def _unary(op: Operation) -> AxisMap:
    axes, attrs = _labels(op, 0), ("shape",) if op.name == "EnsureShape" else ()
    return AxisMap({0: axes}, [axes] * len(op.output_dtypes), counted=axes, per_axis_attrs=attrs)


@_maps(traits.ELEMENTWISE - traits.UNARY, MERGE, "StringJoin")
def _elementwise(op: Operation) -> AxisMap:
    inputs = {slot: _from_the_end(_rank(op, slot)) for slot in range(len(op.facts))}
    result = max(inputs.values(), key=len)
    if op.name in MERGE and any(labels != result for labels in inputs.values()):
        raise UnknownAxesError("its inputs differ in rank")
    broadcast = frozenset(result if op.name in traits.BROADCASTING else ())
    attrs = ("shape",) if op.name == "AccumulateNV2" else ()
    return AxisMap(inputs, [result], broadcast=broadcast, counted=result, per_axis_attrs=attrs)


@_maps("Select")
def _select(op: Operation) -> AxisMap:
    """A condition that is a vector chooses along the first axis."""
    axes = _labels(op, 1, 2)
    return AxisMap({0: _labels(op, 0), 1: axes, 2: axes}, [axes], counted=axes)


@_maps(traits.BIASES, "FakeQuantWithMinMaxVarsPerChannel")
def _per_channel(op: Operation) -> AxisMap:
    axes = _labels(op, 0)
    channels = _normalized([channel_axis(op.attr("data_format"))], len(axes))
    return AxisMap({0: axes} | dict.fromkeys(range(1, len(op.facts)), channels), [axes])


# Ops that work across some axes


@_maps(traits.REDUCTIONS, traits.ARG_REDUCTIONS)
def _reduction(op: Operation) -> AxisMap:
    axes = _labels(op, 0)
    named = _named_axes(op, 1, len(axes))
    result = axes if op.attr("keep_dims") else _without(axes, named)
    return AxisMap({0: axes}, [result], frozenset(named), counted=axes, axis_inputs={1: named})


_AXIS_SLOTS = {"Concat": 0, "Split": 0}  # the others take it last


@_maps(traits.SCANS, "ReverseV2 Roll Concat ConcatV2 Split SplitV")
def _along_named_axes(op: Operation) -> AxisMap:
    slots = range(len(op.facts))
    data, slot = slots[traits.MOVED_INPUTS.get(op.name, slice(1))], slots[_AXIS_SLOTS.get(op.name, -1)]
    axes = _labels(op, *data)
    named = _named_axes(op, slot, len(axes))
    is_idle = op.name == "Split" and len(op.output_dtypes) == 1
    mixed = frozenset(() if is_idle else named)
    outputs = [axes] * len(op.output_dtypes)
    return AxisMap(dict.fromkeys(data, axes), outputs, mixed, counted=axes, axis_inputs={slot: named})


_TRAILING_AXES = {
    **dict.fromkeys("Softmax LogSoftmax TopK TopKV2 FFT IFFT RFFT IRFFT".split(), 1),
    **dict.fromkeys("MatrixBandPart MatrixInverse Cholesky FFT2D IFFT2D RFFT2D IRFFT2D".split(), 2),
}


@_maps(_TRAILING_AXES)
def _along_last_axes(op: Operation) -> AxisMap:
    axes = _labels(op, 0)
    return AxisMap({0: axes}, [axes] * len(op.output_dtypes), frozenset(axes[-_TRAILING_AXES[op.name] :]))


@_maps("ReverseSequence")
def _reverse_sequence(op: Operation) -> AxisMap:
    axes = _labels(op, 0)
    return AxisMap({0: axes, 1: [op.attr("batch_dim")]}, [axes], frozenset({op.attr("seq_dim")}))


@_maps("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _cross_entropy(op: Operation) -> AxisMap:
    return AxisMap({0: "bc", 1: "bc"[: _rank(op, 1)]}, ["b", "bc"], frozenset("c"))


# Products


@_maps(traits.MATMULS)
def _matmul(op: Operation) -> AxisMap:
    left = "ki" if op.attr("transpose_a") or op.attr("adj_x") else "ik"
    right = "jk" if op.attr("transpose_b") or op.attr("adj_y") else "kj"
    stacks = [_from_the_end(_rank(op, slot) - 2) for slot in (0, 1)]
    stack = max(stacks, key=len)
    inputs: dict[int, Labels] = {0: [*stacks[0], *left], 1: [*stacks[1], *right]}
    return AxisMap(inputs, [[*stack, *"ij"]], broadcast=frozenset(() if op.name == "BatchMatMul" else stack))


@_maps("XlaDot XlaDotV2")
def _dot(op: Operation) -> AxisMap:
    left, right, result = dot_labels(op.attr("dimension_numbers"), _rank(op, 0), _rank(op, 1))
    return AxisMap({0: left, 1: right}, [result])


@_maps("XlaConv XlaConvV2")
def _general_convolution(op: Operation) -> AxisMap:
    axes = convolution_axes(op.attr("dimension_numbers"))
    image, result = ([order.index(axis) for axis in range(len(order))] for order in (axes.image, axes.result))
    return AxisMap({0: image}, [result], frozenset(image) - ({0} if op.attr("batch_group_count", 1) == 1 else set()))


@_maps("Einsum XlaEinsum")
def _einsum(op: Operation) -> AxisMap:
    """Only the axes of an ellipsis broadcast."""
    equation = op.attr("equation")
    *operands, result = einsum_labels(equation, [_rank(op, slot) for slot in range(len(op.facts))])
    written = "".join(term.labels for term in parse_einsum(equation))
    return AxisMap(dict(enumerate(operands)), [result], broadcast=frozenset(result).difference(written))


@_maps(PER_IMAGE)
def _per_image(op: Operation) -> AxisMap:
    """Only the batch is described, since the op may change every other axis."""
    batch = list(range(op.attr("batch_dims", 1)))
    return AxisMap(dict.fromkeys(PER_IMAGE[op.name].images, batch), [batch])


# Ops that move elements


@_maps("Transpose ConjugateTranspose")
def _transpose(op: Operation) -> AxisMap:
    axes = _labels(op, 0)
    return AxisMap({0: axes}, [_named_axes(op, 1, len(axes))])


@_maps("ExpandDims")
def _expand_dims(op: Operation) -> AxisMap:
    axes = list(range(_rank(op, 0) + 1))
    named = _named_axes(op, 1, len(axes))
    return AxisMap({0: _without(axes, named)}, [axes], counted=axes, axis_inputs={1: named})


@_maps("Pack")
def _pack(op: Operation) -> AxisMap:
    slots = range(len(op.facts))
    axes = list(range(_rank(op, *slots) + 1))
    named = _normalized([op.attr("axis")], len(axes))
    return AxisMap(dict.fromkeys(slots, _without(axes, named)), [axes], counted=axes, axis_attrs={"axis": named})


@_maps("Squeeze Unpack")
def _remove_axes(op: Operation) -> AxisMap:
    axes, attr = _labels(op, 0), "squeeze_dims" if op.name == "Squeeze" else "axis"
    named = _normalized(op.attr(attr) if op.name == "Squeeze" else [op.attr(attr)], len(axes))
    if named:
        outputs = [_without(axes, named)] * len(op.output_dtypes)
        return AxisMap({0: axes}, outputs, counted=axes, axis_attrs={attr: named})
    sizes = op.shape(0) or ()
    if not all(isinstance(size, int) for size in sizes):
        raise UnknownAxesError("which dimensions it removes is not known")
    return AxisMap({0: axes}, [[axis for axis in axes if sizes[axis] != 1]])


@_maps(traits.PADS)
def _pad(op: Operation) -> AxisMap:
    amounts = op.integers(1)
    axes = _labels(op, 0) if amounts is None else list(range(len(amounts) // 2))
    padded = [axis for axis in axes if (amounts or [])[2 * axis : 2 * axis + 2] != [0, 0]]
    return AxisMap({0: axes}, [axes], frozenset(padded), counted=axes, per_axis_inputs=(1,))


@_maps("Slice Tile")
def _slice_or_tile(op: Operation) -> AxisMap:
    axes = _labels(op, 0)
    return AxisMap({0: axes}, [axes], frozenset(axes), counted=axes, per_axis_inputs=tuple(range(1, len(op.facts))))


@_maps("SpaceToBatchND BatchToSpaceND")
def _blocks(op: Operation) -> AxisMap:
    axes, count = _labels(op, 0), op.facts[1].size
    return AxisMap({0: axes}, [axes], frozenset(axes if count is None else axes[: count + 1]))


@_maps(traits.GATHERS, "ResourceGather")
def _gather(op: Operation) -> AxisMap:
    """Of a table whose rank is not known, the axes after those of the indices are not described."""
    rank, shared = _rank(op, 1), op.attr("batch_dims", 0)
    shared += rank if shared < 0 else 0
    picked: Labels = [f"index {axis}" for axis in range(shared, rank)]
    if op.name != "GatherV2" and (op.name == "ResourceGather" or op.shape(0) is None):
        return AxisMap({1: [*range(shared), *picked]}, [[*range(shared), *picked]])
    table = _labels(op, 0)
    [axis] = _named_axes(op, 2, len(table)) if op.name == "GatherV2" else [shared]
    inputs: dict[int, Labels] = {0: table, 1: [*table[:shared], *picked]}
    result = [*table[:axis], *picked, *table[axis + 1 :]]
    if op.name == "GatherV2" and rank <= 1 and not shared:
        return AxisMap(inputs, [result], counted=table, axis_inputs={2: [axis]})
    return AxisMap(inputs, [result])


@_maps("GatherNd")
def _gather_nd(op: Operation) -> AxisMap:
    """The axes after those of the indices are not described."""
    indices = _labels(op, 1)
    return AxisMap({1: indices}, [indices[:-1]])


@_maps("OneHot")
def _one_hot(op: Operation) -> AxisMap:
    axes = list(range(_rank(op, 0) + 1))
    return AxisMap({0: _without(axes, _normalized([op.attr("axis")], len(axes)))}, [axes])
