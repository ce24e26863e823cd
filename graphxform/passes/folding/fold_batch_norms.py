"""fold-batch-norms: move scaling by constants into the weights before it."""

import numpy as np

from graphxform.dialect.tensors import Tensor
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.passes.folding.chains import Chain, chain_after, chain_from
from graphxform.passes.folding.layers import LAYER_OPS, WEIGHTS_SLOT, Layer, Layout, read_layer
from graphxform.passes.folding.steps import NORMS, STEP_OPS, gives_statistics
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.constants import Scope, add_constant, colocation_of, finite_tensor
from graphxform.rewriting.rewrites import remove_unused

_STARTS = STEP_OPS | LAYER_OPS
_UNUSABLE = "the folded constants would be too large, or not finite"


@register_pass
class FoldBatchNorms(Pass):
    """Fold batch norms, and other arithmetic by constants, into the weights of the layer before them.

        before   c = Conv2D(x, w)                after   c = Conv2D(x, w * scale)
                 m = Mul(c, scale)                       y = BiasAdd(c, offset)
                 y = AddV2(m, offset)

    A layer is a Conv2D, Conv3D, DepthwiseConv2dNative, Conv2DBackpropInput or MatMul with constant float weights,
    in either data format. What folds is any run of fused batch norms in inference mode, BiasAdd, and Mul, Div,
    Add and Sub with a constant that is a scalar or has one value for each channel. The run may pass through
    Identity, BatchToSpaceND and Squeeze. A run that follows no layer becomes one Mul and one AddV2, if that is
    shorter or replaces a fused batch norm. The result keeps the last node's name. Shared weights are copied.
    Floats may differ in rounding. Run `fold-constants` first, since only Const and Identity count as constant.

    A run ends at a node that is preserved or has other users, and before a constant that would broadcast the
    layer's result to another shape. A fused batch norm stays if it trains, if it is preserved or its other outputs
    are used, or if it is in half precision and follows no layer. Nothing is folded into an infinity or a NaN.
    """

    def run(self, module: Module, context: Context) -> None:
        scope = Scope(module, context)
        for graph in scope.graphs():
            seen: set[Node] = set()
            with np.errstate(all="ignore"):
                for node in graph.topological_order():
                    if node._op in _STARTS and node in graph and node not in seen:
                        seen.update(step.node for step in _fold_from(node, scope).steps)
            for node in [node for node in graph if node._op in NORMS]:
                context.skipped(node, _why_it_stays(node, scope))


def _why_it_stays(norm: Node, scope: Scope) -> str:
    if norm.attrs.get("is_training"):
        return "it is in training mode"
    if not all(map(scope.constant, norm.inputs[1:])):
        return "its parameters are not constant"
    if gives_statistics(norm, scope):
        return "it is preserved, or its other outputs are used"
    return "it cannot be folded without changing results"


def _fold_from(node: Node, scope: Scope) -> Chain:
    """Fold the chain that begins at a node if that gains anything, and return it either way."""
    if layer := read_layer(node, scope):
        chain, layout = chain_after(layer, scope)
        if chain.affine.scale is not None or len(chain.steps) > 1:
            _fold_into(layer, chain, layout, scope.context)
    elif node.op not in NORMS and not any(user.op in STEP_OPS for user in node.consumers):
        chain = Chain()  # of one step at most, which cannot be shortened
    else:
        chain = chain_from(node, scope)
        if len(chain.steps) > len(chain.affine.parts) or any(step.node.op in NORMS for step in chain.steps):
            _collapse(chain, scope.context)
    return chain


def _fold_into(layer: Layer, chain: Chain, layout: Layout, context: Context) -> None:
    node, (scale, offset) = layer.node, chain.affine
    dtype, old_weights = node.outputs[0].dtype, node.inputs[WEIGHTS_SLOT].node
    is_bias = not layer.may_have_more_channels or (offset is not None and offset.size > 1)
    scaled = None if scale is None else layer.scaled(scale)
    weights = None if scaled is None else finite_tensor(scaled, dtype)
    bias = None if offset is None else finite_tensor(np.broadcast_to(offset, layer.channels if is_bias else 1), dtype)
    if (scale is not None and weights is None) or (offset is not None and bias is None):
        context.skipped(node, _UNUSABLE)
        return
    if weights:
        node.set_input(WEIGHTS_SLOT, add_constant(node, "/weights", weights, [*layer.weights.waits, *chain.waits]))
    result, operands = _bypass(chain)
    if bias:
        attrs = {"data_format": "NHWC" if layout.axis == layout.rank - 1 else "NCHW"} if is_bias else {}
        result = _apply("BiasAdd" if is_bias else "AddV2", result, "/offset", bias, chain, attrs)
    _finish(chain, node, result, [old_weights, *operands], context)
    context.changed("layers folded")


def _collapse(chain: Chain, context: Context) -> None:
    last = chain.steps[-1].node
    parts = [
        (op, suffix, tensor)
        for op, suffix, part in zip(("Mul", "AddV2"), ("/scale", "/offset"), chain.affine, strict=True)
        if part is not None and (tensor := finite_tensor(part, last.outputs[0].dtype))
    ]
    if len(parts) < len(chain.affine.parts):
        context.skipped(last, _UNUSABLE)
        return
    source, operands = _bypass(chain)
    results = [source]
    for op, suffix, tensor in parts:
        results.append(_apply(op, results[-1], suffix, tensor, chain, {}))
    _finish(chain, results[1].node, results[-1], operands, context)
    context.changed("chains collapsed")


def _bypass(chain: Chain) -> tuple[Value, list[Node]]:
    """Route around all steps but the last. Return what that one then reads, and the steps' constants."""
    operands = [value.node for step in chain.steps for value in step.node.inputs if value is not step.source]
    *inner, last = chain.steps
    instead: dict[Value, Value] = {}
    for step in inner:
        output = step.node.outputs[0]
        instead[output] = instead.get(step.source, step.source)
    for output, source in instead.items():
        output.replace_uses(source)
    return instead.get(last.source, last.source), operands


def _apply(op: str, value: Value, suffix: str, tensor: Tensor, chain: Chain, attrs: dict[str, str]) -> Value:
    """Add an op of a value and a new constant, placed as the chain's last node is."""
    last = chain.steps[-1].node
    graph = last.graph
    inputs = [value, add_constant(last, suffix, tensor, chain.waits)]
    name = graph.unique_name(f"{last.name}/{op}")
    return graph.add(op, inputs, name=name, attrs={**attrs, **colocation_of(last)}, device=last.device).outputs[0]


def _finish(chain: Chain, first: Node, result: Value, unused: list[Node], context: Context) -> None:
    """Put a result in the place of a bypassed chain, whose control inputs go to the first node that stays.

    That makes no cycle, since nothing outside the chain depends on any node of it but the last.
    """
    nodes = [step.node for step in chain.steps]
    for control in (control for node in nodes for control in node.control_inputs):
        first.add_control_input(control)
    first.graph.replace(nodes[-1], result.node)
    first.graph.remove(*nodes[:-1])
    remove_unused(unused, context)
