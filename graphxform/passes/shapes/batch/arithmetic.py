"""How the batch passes through ops that compute. Most need no rule here, since their axis map tells."""

from collections.abc import Sequence

from graphxform.dialect.axes import PER_IMAGE, AxisMap
from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.traits import (
    BATCH_NORMS,
    FORWARDING,
    MOVES_DATA,
    RETURNS_INPUT,
    UNARY,
    UNARY_WITH_SETTINGS,
)
from graphxform.passes.shapes.batch.roles import Grow, Lost, Restate, Role
from graphxform.passes.shapes.batch.step import MIXES, PICKS, Step, follows


def follow_axis_map(step: Step) -> Sequence[Role]:
    """The rule of every op that has an axis map and no rule of its own."""
    return step.follow(step.axis_map(), PICKS if step.node.op in MOVES_DATA else MIXES)


@follows(UNARY, UNARY_WITH_SETTINGS, RETURNS_INPUT - FORWARDING - {"EnsureShape"})
def _each_element(step: Step) -> Sequence[Role]:
    """Unlike an axis map, this needs no rank."""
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
    return step.follow(AxisMap({0: step.axes(0)}, [range(len(step.result_shape()))]))


@follows(PER_IMAGE)
def _per_image(step: Step) -> Sequence[Role]:
    axes, sizes = step.axis_map(), PER_IMAGE[step.node.op].sizes
    for slot, labels in axes.inputs.items():
        if step.roles[slot] and step.batched(slot).axis >= len(labels):
            step.lose("it takes its first dimension for the batch, not this one", is_misplaced=True)
    roles = step.follow(axes)
    if sizes is not None and step.op.shape(sizes) != (2,):  # which gives only the height and the width
        step.resize(sizes, 0)
    return roles


@follows(BATCH_NORMS)
def _batch_norm(step: Step) -> Sequence[Role]:
    role, data_format = step.batched(0), step.op.attr("data_format")
    channels = channel_axis(data_format) % len(data_format)
    if role.axis != channels:
        return step.lose(f"{MIXES}, as it is in training mode") if step.op.attr("is_training") else [role]
    # A layer normalization, which makes a channel of each row. Its mean and variance may be empty.
    for slot in range(1, 5):
        if step.roles[slot]:
            step.follow(AxisMap({0: step.axes(0), slot: [channels]}, []))
        elif step.op.shape(slot) != (0,):
            step.edits.append(Grow(slot, role.at(0)))
    return [role, *[role.at(0)] * 4]
