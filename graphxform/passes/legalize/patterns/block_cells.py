"""Legalization patterns for the fused cells of TensorFlow 1's recurrent networks."""

from collections.abc import Sequence

from graphxform import DType, Node, Rewriter
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.passes.legalize.patterns.recurrence import LstmStep, lstm_step, scan
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term


@decomposition("LSTMBlockCell")
def lstm_cell(node: Node, rw: Rewriter, x: Term, cell: Term, hidden: Term, *parameters: Term) -> LstmStep:
    return _step(node, x, cell, hidden, _needed(node, parameters))


@decomposition("BlockLSTM", "BlockLSTMV2")
def block_lstm(
    node: Node, rw: Rewriter, limit: Term, x: Term, cell: Term, hidden: Term, *parameters: Term
) -> list[Term]:
    """The loop records only the outputs that are needed."""
    ports = [value.port for value in node.outputs if value.is_used or rw.context.is_preserved(node)] or [6]

    def step(item: Term, states: Sequence[Term], weights: Sequence[Term]) -> tuple[list[Term], list[Term]]:
        new = _step(node, item, states[1], states[0], weights)
        return [new.hidden, new.cell], [new[port] for port in ports]

    weights, limit = _needed(node, parameters), limit.to(DType.int32).reshape([])
    records = dict(zip(ports, scan(step, x, [hidden, cell], weights, records=len(ports), limit=limit)[1], strict=True))
    return [records.get(value.port, records[ports[0]]) for value in node.outputs]


@decomposition("GRUBlockCell")
def gru_cell(node: Node, rw: Rewriter, x: Term, hidden: Term, *parameters: Term) -> list[Term]:
    gate_weights, weights, gate_bias, bias = parameters
    reset, update = tensors.split(_affine(x, hidden, gate_weights, gate_bias).apply("Sigmoid"), 2, 1)
    candidate = _affine(x, reset * hidden, weights, bias).apply("Tanh")
    return [reset, update, candidate, update * (hidden - candidate) + candidate]


def _needed(node: Node, parameters: Sequence[Term]) -> list[Term]:
    """An LSTM's matrix and bias, and its peepholes if it uses them."""
    matrix, *peepholes, bias = parameters
    return [matrix, bias, *peepholes] if node.attrs["use_peephole"] else [matrix, bias]


def _step(node: Node, x: Term, cell: Term, hidden: Term, weights: Sequence[Term]) -> LstmStep:
    matrix, bias, *peepholes = weights
    entry, candidate, forget, out = tensors.split(_affine(x, hidden, matrix, bias), 4, 1)
    if node.op == "BlockLSTMV2":
        candidate, forget = forget, candidate
    elif node.attrs["forget_bias"]:
        forget = forget + node.attrs["forget_bias"]
    return lstm_step([entry, forget, candidate, out], cell, peepholes, node.attrs["cell_clip"])


def _affine(x: Term, hidden: Term, matrix: Term, bias: Term) -> Term:
    return tensors.concat([x, hidden], 1).apply("MatMul", matrix).apply("BiasAdd", bias)
