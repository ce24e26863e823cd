"""flatten-atrous-conv: one convolution in place of the three ops that dilate it."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphxform.dialect.tensors import Tensor
from graphxform.ir.derived import OUTPUT_SHAPES
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.verifier import faulty_nodes
from graphxform.passes.folding.layers import Layer, read_layer
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.passes.lowering.paddings import difference, number_at
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.constants import Scope, add_constant
from graphxform.rewriting.knowledge import Knowledge, called_after_effects
from graphxform.rewriting.rewrites import remove_unused
from graphxform.rewriting.shapes import analyse_shapes

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")
_SPATIAL = (0, 1)  # height and width, as axes of a filter and as rows of paddings
_MAX_ELEMENTS = 1 << 26


@register_pass
class FlattenAtrousConv(Pass):
    """Turn a dilated convolution that goes through the batch dimension into a plain one with a larger filter.

        before   s = SpaceToBatchND(x, rate, paddings)        after   y = Conv2D(x, w with zeros between its taps)
                 c = Conv2D(s, w)
                 y = BatchToSpaceND(c, rate, crops)

    This is for runtimes that lack the two reshuffling ops: the new filter takes more room and more arithmetic.
    It covers Conv2D and DepthwiseConv2dNative in NHWC with constant float weights. The padding becomes VALID, SAME
    or EXPLICIT, whichever gives the same result, even where the paddings are computed from the size of the input.
    An infinity or a NaN in the input reaches more of the result than before, as the zeros multiply it.

    A convolution stays if it has strides or dilations of its own, is preserved or has other users, if the crops
    cannot be shown to take back only padding, or if the filter would have more than 2**26 elements.
    """

    def run(self, module: Module, context: Context) -> None:
        if not any(node.op == "BatchToSpaceND" for node in module.nodes()):
            return
        scope, obstacles, faulty = Scope(module, context), Obstacles(module), faulty_nodes(module)
        shapes = analyse_shapes(module, context, trust_hints=False)
        late = called_after_effects(module, obstacles.effects)
        for graph in scope.graphs():
            known = Knowledge(graph, shapes, obstacles.effects, obstacles.dying_functions, late, faulty, context)
            for node in graph:
                if node in graph and (atrous := _match(node, scope)):
                    if obstacle := _flatten(atrous, known):
                        context.skipped(node, obstacle)
                    else:
                        context.changed("convolutions flattened")


class _Atrous(NamedTuple):
    split: Node
    layer: Layer
    join: Node


def _match(node: Node, scope: Scope) -> _Atrous | None:
    layer = read_layer(node, scope) if node.op in _CONVOLUTIONS else None
    if layer is None or node.attrs["data_format"] != "NHWC" or node.attrs["padding"] == "EXPLICIT":
        return None
    split, join = node.inputs[0].node, scope.sole_reader(node)
    if split.op != "SpaceToBatchND" or not scope.may_replace(split) or not join or join.op != "BatchToSpaceND":
        return None
    return _Atrous(split, layer, join) if {*node.attrs["strides"], *node.attrs["dilations"]} == {1} else None


def _flatten(atrous: _Atrous, known: Knowledge) -> str | None:
    """Rewrite the three nodes, or say why not."""
    split, layer, join = atrous
    rates = _rates(split, known)
    if rates is None or rates != _rates(join, known):
        return "its block shapes are not the same two constants"
    height, width, *channels = layer.weights.shape
    shape = ((height - 1) * rates[0] + 1, (width - 1) * rates[1] + 1, *channels)
    weights = layer.weights.array() if layer.weights.size and math.prod(shape) <= _MAX_ELEMENTS else None
    if weights is None:
        return "its filter would be empty or too large"
    padding = _padding(atrous, rates, known)
    if padding is None:
        return "its crops may take more than the padding"
    dilated = np.zeros(shape, weights.dtype)
    dilated[:: rates[0], :: rates[1]] = weights
    _replace(atrous, Tensor.of(dilated, layer.weights.tensor.dtype), padding, known)
    return None


def _rates(node: Node, known: Knowledge) -> list[int] | None:
    block = node.inputs[1]
    rates = [number_at(block, (axis,), known) or 0 for axis in _SPATIAL]
    return rates if known.fact(block).type.shape == (len(_SPATIAL),) and min(rates) > 0 else None


def _padding(atrous: _Atrous, rates: list[int], known: Knowledge) -> dict[str, Any] | None:
    """The attributes that pad the input as the three nodes did together."""
    split, layer, join = atrous
    pads_itself = layer.node.attrs["padding"] == "SAME"
    amounts, same = [], list[int]()
    for axis, rate in zip(_SPATIAL, rates, strict=True):
        reach = layer.weights.shape[axis] - 1
        same += _halves(reach * rate)
        for side, own in enumerate(_halves(reach if pads_itself else 0)):
            net = difference(split.inputs[2], join.inputs[2], (axis, side), known)
            if net is None or net + own * rate < 0:
                return None
            amounts.append(net + own * rate)
    if any(amounts) and amounts != same:
        return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *amounts, 0, 0]}
    return {"padding": "SAME" if any(amounts) else "VALID"}


def _halves(total: int) -> tuple[int, int]:
    return total // 2, total - total // 2


def _replace(atrous: _Atrous, weights: Tensor, padding: dict[str, Any], known: Knowledge) -> None:
    split, layer, join = atrous
    old, graph = layer.node, layer.node.graph
    unused = [split, old.inputs[1].node, *join.producers]
    behind = (control for value in (*split.inputs[1:], *join.inputs[1:]) for control in known.waits_behind(value))
    new = graph.add(
        old.op,
        [split.inputs[0], add_constant(old, "/weights", weights, layer.weights.waits)],
        name=graph.unique_name(old.name),
        attrs={name: attr for name, attr in old.attrs.raw.items() if name != OUTPUT_SHAPES} | padding,
        control_inputs=dict.fromkeys([*split.control_inputs, *old.control_inputs, *behind]),
        device=old.device,
    )
    graph.replace(join, new)
    remove_unused(unused, known.context)
