"""Layers other than convolutions: biases, normalization, losses and recurrent cells."""

from graphxform.dialect.axis_attrs import channel_axis
from graphxform.dialect.dims import broadcast, product, same_dim
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import at_least, by_formula, declare

declare(
    {
        "Softmax LogSoftmax": "*c -> *c",
        "L2Loss": "-> .",
        "LRN": "bhwc -> bhwc",
        "LRNGrad": "bhwc, bhwc, bhwc -> bhwc",
        "BatchNormWithGlobalNormalization": "bhwc, c, c, c, c -> bhwc",
        "BatchNormWithGlobalNormalizationGrad": "bhwc, c, c, c -> bhwc, c",
        "SparseSoftmaxCrossEntropyWithLogits": "bc, b -> b, bc",
        "CTCLoss CTCLossV2": "tbc, ??, ?, b -> b, tbc",
        "CTCGreedyDecoder": "?b?, b -> ?2, ?, 2, b1",
        "LSTMBlockCell": "b?, bc, bc -> bc",
        "BlockLSTM BlockLSTMV2": "_, tb?, bc, bc -> tbc",
        "BlockLSTMGrad BlockLSTMGradV2": "_, tbi, bc, bc, vw, p, q, r, w -> tbi, bc, bc, vw, p, q, r, w",
        "GRUBlockCell": "b?, bc -> bc",
        "GRUBlockCellGrad": "bi, bc, ?w -> bi, bc, bc, bw",
        "CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3": "tbi, lmh, *, p -> tbi, lmh, *, p",
        "CudnnRNNParamsSize": "-> 1",
        "CudnnRNNCanonicalToParams CudnnRNNCanonicalToParamsV2": "-> ?",
    }
)


@rule("BiasAdd BiasAddV1")
def _bias_add(op: Operation) -> RuleResult:
    return by_formula(op, "bc*, c -> bc*" if channel_axis(op.attr("data_format")) == 1 else "*c, c -> *c")


@rule("BiasAddGrad")
def _bias_gradient(op: Operation) -> RuleResult:
    shape = at_least(op, 0, 2)
    return (None if shape is None else shape[channel_axis(op.attr("data_format"))],)


def _layout(op: Operation) -> str:
    """The term for a batch norm's input, in which `c` is the channels."""
    layout: str = op.attr("data_format").lower()
    if layout not in ("nhwc", "nchw", "ndhwc", "ncdhw"):
        raise ValueError("not a layout")
    return layout


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx")
def _batch_norm(op: Operation) -> RuleResult:
    # Training may pass empty moments, unless it keeps a running average of them.
    moments = "" if op.attr("is_training") and op.attr("exponential_avg_factor") == 1 else ", c, c"
    return by_formula(op, f"{_layout(op)}, c, c{moments} -> {_layout(op)}, c, c, c, c, _")


@rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _batch_norm_gradient(op: Operation) -> RuleResult:
    return by_formula(op, f"{_layout(op)}, {_layout(op)}, c, c, c -> {_layout(op)}, c, c, 0, 0")


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(op: Operation) -> RuleResult:
    logits, labels = ((None, None) if shape is None else shape for shape in (op.shape(0), op.shape(1)))
    both = broadcast(logits, labels) or ()
    return [both[:1], both] if len(both) == 2 else None


@rule("CTCBeamSearchDecoder")
def _beam_search(op: Operation) -> RuleResult:
    paths = len(op.output_dtypes) // 3
    batch = same_dim(op.ranked(0, 3), 1, op.ranked(1, 1), 0)
    return [*[(None, 2)] * paths, *[(None,)] * paths, *[(2,)] * paths, (batch, paths)]


@rule("LSTMBlockCellGrad")
def _lstm_cell_gradient(op: Operation) -> RuleResult:
    state = op.ranked(1, 2)
    batch, cells = same_dim(op.ranked(0, 2), 0, state, 0), state[1]
    return [(batch, cells), (batch, product([4, cells])), (cells,), (cells,), (cells,)]


@rule("CudnnRNN CudnnRNNV2 CudnnRNNV3")
def _cudnn_rnn(op: Operation) -> RuleResult:
    sequence, state = op.ranked(0, 3), op.ranked(1, 3)
    width = product([state[2], 2 if op.attr("direction") == "bidirectional" else 1])
    cell = None if op.attr("rnn_mode") != "lstm" else op.ranked(2, 3) if op.name == "CudnnRNNV3" else state
    return [(*sequence[:2], width), state, cell]
