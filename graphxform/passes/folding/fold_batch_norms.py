"""fold-batch-norms: move a norm or a scale into the weights of the layer before it."""

from typing import NoReturn

import numpy as np

from graphxform import Context, Module, Node, Rewriter, RulePass, Tensor, Value, register_pass, rule
from graphxform.analysis.sensitivity import reaches_output
from graphxform.dialect.dtypes import HALVES
from graphxform.dialect.traits import WEIGHTS
from graphxform.passes.folding.affine import Precision
from graphxform.passes.folding.chains import Chain, chain_after
from graphxform.passes.folding.layers import WEIGHTS_SLOT, read_layer
from graphxform.passes.folding.steps import NORMS, obstacle_to_norm

_INEXACT = "the batch norm after this layer stays, since folding it would lose precision"
_SENSITIVE = "the batch norm after this layer stays, since a later op such as Floor or Sqrt would magnify rounding"


@rule(*WEIGHTS, counts="layers folded")
def fold_into_layer(node: Node, rw: Rewriter) -> Value:
    layer = read_layer(node, rw.guard) or rw.decline()
    chain = chain_after(node, layer, rw.guard) or rw.decline()
    if node.outputs[0] in rw.analyses.sensitive:
        _leave(chain, _SENSITIVE, rw)
    dtype, (scale, offset, _) = node.outputs[0].dtype, chain.affine
    precision, weights = Precision(dtype), rw.constant(node.inputs[WEIGHTS_SLOT])
    scale = np.full(layer.channels, scale).reshape(layer.channel_shape)
    scaled = precision.scaled(weights.astype(np.float32) if dtype in HALVES else weights, scale)
    if scaled is None or not precision.holds_offsets(chain.affine):
        _leave(chain, _INEXACT, rw)
    if precision.absorbs(chain.affine, chain.last_offset) and reaches_output(node, rw.context.is_preserved):
        _leave(chain, _INEXACT, rw)
    inputs = list(node.inputs)
    inputs[WEIGHTS_SLOT] = rw.op("Const", name="weights", value=Tensor.adopting(scaled, dtype))
    result, steps = rw.op(node.op, *inputs, like=node), set(chain.steps)
    while rw.node is not chain.steps[-1]:
        if (reader := rw.consumer()) not in steps:  # it only moves elements about
            result = rw.op(reader.op, result, *reader.inputs[1:], like=reader)
    if offset is None:
        return result
    trailing = chain.layout.rank - 1 - chain.layout.axis
    if node.op == "Conv2DBackpropInput" and offset.size == 1:  # in groups, it has a multiple of the weights' channels
        return rw.op("AddV2", result, rw.op("Const", name="offset", value=Tensor.of(offset.reshape(()), dtype)))
    bias = rw.op("Const", name="offset", value=Tensor.of(np.full(layer.channels, offset), dtype))
    return rw.op("BiasAdd", result, bias, data_format="NCHW" if trailing else "NHWC")


def _leave(chain: Chain, reason: str, rw: Rewriter) -> NoReturn:
    """Decline, and say why for a batch norm, fused or written out. Nobody misses the folding of a mere factor."""
    is_written_out = np.size(np.asarray(chain.affine.scale)) > 1 and chain.last_offset
    rw.decline(reason if is_written_out or any(step.op in NORMS for step in chain.steps) else "")


@rule(*NORMS)
def report_norm(node: Node, rw: Rewriter) -> None:
    from graphxform.analysis.training import is_layer_norm  # most models get here with no norm left

    if node.attrs.get("is_training") and is_layer_norm(node, rw.shape):
        return
    obstacle = obstacle_to_norm(node, rw.guard)
    if obstacle and rw.analyses.is_confined(node):
        rw.decline("it is in a branch or a loop; if a training flag picks that, fix the flag with --pin")
    rw.decline(obstacle or "it cannot be folded into what comes before it")


@register_pass
class FoldBatchNorms(RulePass):
    """Fold batch norms, and other scaling by constants, into the weights of the layer before them.

        before   c = Conv2D(x, w)                after   c = Conv2D(x, w * scale)
                 m = Mul(c, scale)                       y = BiasAdd(c, offset)
                 y = AddV2(m, offset)

    A layer is a Conv2D, Conv3D, DepthwiseConv2dNative, Conv2DBackpropInput or MatMul with constant float weights, so
    run `fold-constants` first. What folds is a run of fused batch norms in inference mode, BiasAdd, and Mul, Div, Add
    and Sub with a scalar or one value for each channel. The result keeps the last node's name, and may differ in
    rounding. Shared weights are copied.

    A run ends at a node that is preserved or has other users. It is not folded where rounding could show: with
    extreme weights or offsets, as in `mask * 1e9 - 1e9`, or if the result reaches an op such as Floor, a comparison,
    Sqrt or Log ahead of another layer. A fused batch norm also stays if its other outputs are used. The report names
    the batch norms that stay.
    """

    rules = (fold_into_layer, report_norm)

    def run(self, module: Module, context: Context) -> None:
        with np.errstate(all="ignore"):  # the rules look for overflow themselves
            super().run(module, context)
