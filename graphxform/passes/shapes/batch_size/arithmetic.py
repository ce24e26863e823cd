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
from graphxform.passes.shapes.batch_size.batch_info import BatchInfo, Grow, Restate, Unknown
from graphxform.passes.shapes.batch_size.rule_context import MIXES, PICKS, RuleContext, transfer


def follow_axis_map(site: RuleContext) -> Sequence[BatchInfo]:
    """The rule of every op that has an axis map and no rule of its own."""
    return site.follow(site.axis_map(), PICKS if site.node.op in MOVES_DATA else MIXES)


@transfer(UNARY, UNARY_WITH_SETTINGS, RETURNS_INPUT - FORWARDING - {"EnsureShape"})
def _each_element(site: RuleContext) -> Sequence[BatchInfo]:
    """Unlike an axis map, this needs no rank."""
    if site.node.op == "Print":
        site.unread &= {0}
    return [site.batched(0)] if site.infos[0] else []


@transfer("QuantizeV2 Dequantize QuantizedRelu QuantizedRelu6 Requantize QuantizeAndDequantizeV2")
def _with_ranges(site: RuleContext) -> Sequence[BatchInfo]:
    info, axis = site.batched(0), site.op.attr("axis", -1)
    if axis == info.axis or not site.op.attr("range_given", True):
        site.give_up(MIXES)
    return [info]


@transfer("LookupTableFindV2 LookupTableFind")
def _lookup(site: RuleContext) -> Sequence[BatchInfo]:
    return [site.batched(1)]


@transfer("ParseExample ParseExampleV2")
def _parse(site: RuleContext) -> Sequence[BatchInfo]:
    info, shapes = site.batched(0), site.op.attr("dense_shapes")
    unknown = Unknown(site.node, "it parses features whose lengths differ among the examples")
    dense = [info if shape is not None and None not in shape else unknown for shape in shapes]
    sparse = [unknown] * (3 * len(site.op.attr("sparse_types")))
    return [*sparse, *dense, *[unknown] * (len(site.node.outputs) - len(sparse) - len(dense))]


@transfer("EnsureShape")
def _ensure_shape(site: RuleContext) -> Sequence[BatchInfo]:
    info = site.batched(0)
    site.edits.append(Restate("shape", info.axis))
    return [info]


@transfer("Bitcast")
def _bitcast(site: RuleContext) -> Sequence[BatchInfo]:
    return site.follow(AxisMap({0: site.axes(0)}, [range(len(site.result_shape()))]))


@transfer(PER_IMAGE)
def _per_image(site: RuleContext) -> Sequence[BatchInfo]:
    axes, sizes = site.axis_map(), PER_IMAGE[site.node.op].sizes
    for slot, labels in axes.inputs.items():
        if site.infos[slot] and site.batched(slot).axis >= len(labels):
            site.give_up("it takes its first dimension for the batch, not this one", is_misplaced=True)
    infos = site.follow(axes)
    if sizes is not None and site.op.shape(sizes) != (2,):  # which gives only the height and the width
        site.resize(sizes, 0)
    return infos


@transfer(BATCH_NORMS)
def _batch_norm(site: RuleContext) -> Sequence[BatchInfo]:
    info, data_format = site.batched(0), site.op.attr("data_format")
    channels = channel_axis(data_format) % len(data_format)
    if info.axis != channels:
        return site.give_up(f"{MIXES}, as it is in training mode") if site.op.attr("is_training") else [info]
    # A layer normalization, which makes a channel of each row. Its mean and variance may be empty.
    for slot in range(1, 5):
        if site.infos[slot]:
            site.follow(AxisMap({0: site.axes(0), slot: [channels]}, []))
        elif site.op.shape(slot) != (0,):
            site.edits.append(Grow(slot, info.at(0)))
    return [info, *[info.at(0)] * 4]
