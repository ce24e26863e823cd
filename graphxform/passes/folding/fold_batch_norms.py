"""fold-batch-norms: move scaling by constants into the weights before it."""

import numpy as np

from graphxform import Context, Module, Node, Rewriter, RulePass, Shape, Tensor, Value, register_pass, rule
from graphxform.dialect.dtypes import HALVES
from graphxform.ir.hints import hinted
from graphxform.passes.folding.chains import Chain, chain_after, chain_from
from graphxform.passes.folding.layers import LAYER_OPS, WEIGHTS_SLOT, Layer, read_layer
from graphxform.passes.folding.steps import NORMS, STEP_OPS, obstacle_to_norm, read_step

_INEXACT = "combining its constants would absorb one, overflow or underflow"


@rule(*LAYER_OPS, counts="layers folded")
def fold_into_layer(node: Node, rw: Rewriter) -> Value:
    layer = read_layer(node, rw.editor) or rw.decline()
    chain, layout = chain_after(node, layer, rw.editor)
    dtype, (scale, offset, _), inputs = node.outputs[0].dtype, chain.affine, list(node.inputs)
    takes_bias = offset is not None and _takes_a_bias(node, layer, chain, rw)
    is_misfused = node.op == "Conv2D" and not takes_bias and any(step.op == "BiasAdd" for step in chain.steps)
    if scale is None and len(chain.steps) < 2 and not is_misfused:
        rw.decline(_INEXACT * chain.is_cut_short)
    if scale is not None:
        weights = rw.constant(inputs[WEIGHTS_SLOT])
        scale = np.broadcast_to(scale, layer.channels).reshape(layer.channel_shape)
        scaled = chain.precision.scales(
            weights.astype(np.float32) if dtype in HALVES else weights, scale, are_weights=True
        )
        tensor = rw.decline(_INEXACT) if scaled is None else Tensor.of(scaled, dtype)
        inputs[WEIGHTS_SLOT] = rw.op("Const", name="weights", value=tensor)
    result, steps = rw.op(node.op, *inputs, like=node), set(chain.steps)
    while rw.node is not chain.steps[-1]:
        if (reader := rw.consumer()) not in steps:  # it only moves elements about
            result = rw.op(reader.op, result, *reader.inputs[1:], like=reader)
    if offset is None:
        return result
    trailing = layout.rank - 1 - layout.axis
    if not takes_bias:
        offset = offset.reshape(-1, *[1] * trailing)
        return rw.op("AddV2", result, rw.op("Const", name="offset", value=Tensor.of(offset, dtype)))
    bias = rw.op("Const", name="offset", value=Tensor.of(np.broadcast_to(offset, layer.channels), dtype))
    return rw.op("BiasAdd", result, bias, data_format="NCHW" if trailing else "NHWC")


def _takes_a_bias(node: Node, layer: Layer, chain: Chain, rw: Rewriter) -> bool:
    """Whether the chain's offset can be a BiasAdd. For a convolution in groups it has to be an AddV2."""
    if node.op == "Conv2DBackpropInput":  # in groups, it has a multiple of the channels
        return chain.affine.parts[-1].size > 1
    if node.op != "Conv2D":
        return True
    # Grappler fuses a Conv2D and a BiasAdd, or a fused batch norm, into a kernel that knows no groups.
    image, axis = node.inputs[0], layer.layout.axis
    depth = _size(hinted(image, image.type).shape or rw.shape(image), axis)  # a hint spares inferring every shape
    return chain.steps[0].op in (*NORMS, "BiasAdd") if depth is None else depth == _size(layer.weights.shape, 2)


def _size(shape: Shape | None, axis: int) -> int | None:
    return size if shape and axis < len(shape) and isinstance(size := shape[axis], int) else None


@rule(*STEP_OPS, counts="chains collapsed")
def collapse_chain(node: Node, rw: Rewriter) -> Value | None:
    why_not = ""
    if node.op in NORMS:
        why_not = obstacle_to_norm(node, rw.editor) or "it cannot be folded without changing results"
    elif not any(user.op in STEP_OPS for user in node.consumers):  # one step cannot be shortened
        return None
    step = read_step(node, rw.editor) or rw.decline(why_not)
    chain = chain_from(node, rw.editor)
    (scale, offset, _), result = chain.affine, step.source
    if len(chain.steps) <= len(chain.affine.parts) and NORMS.isdisjoint(link.op for link in chain.steps):
        rw.decline(_INEXACT if chain.is_cut_short else why_not)
    if offset is None and chain.affine.parts[0].size > 1 and any(u.op == "Add" for u in chain.steps[-1].consumers):
        rw.decline()  # OpenCV takes an Add after a Mul by a vector for its bias, and fails on a PReLU
    while rw.node is not chain.steps[-1]:
        rw.consumer()
    for op, name, part in (("Mul", "scale", scale), ("AddV2", "offset", offset)):
        if part is not None:
            result = rw.op(op, result, rw.op("Const", name=name, value=Tensor.of(part, result.dtype.base)))
    return result


@register_pass
class FoldBatchNorms(RulePass):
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
    layer's result to another shape. It also ends before a constant that could not be combined with the earlier ones:
    if a value would overflow or be flushed to zero, or if a large offset would absorb a small one, as in
    `(1 - mask) * -1e9 + bias`. A fused batch norm stays if it trains, if it is preserved or its other outputs
    are used, or if it is in half precision and follows no layer. A convolution that may have groups gets an AddV2
    in place of the BiasAdd.
    """

    rules = (fold_into_layer, collapse_chain)

    def run(self, module: Module, context: Context) -> None:
        with np.errstate(all="ignore"):  # the rules look for overflow themselves
            super().run(module, context)
