"""The fused cells of TensorFlow 1's recurrent networks."""

from collections.abc import Sequence

from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.registry import translates
from graphxform.ir.node import Node


def _lstm_step(node: Node, x: Expr, cell: Expr, hidden: Expr, parameters: Sequence[Expr]) -> list[Expr]:
    """The outputs of LSTMBlockCell, in its order: i, cs, f, o, ci, co and h."""
    weights, to_input, to_forget, to_output, bias = parameters
    gates = moves.concat([moves.ranked(x, 2), moves.ranked(hidden, 2)], 1) @ moves.ranked(weights, 2) + bias
    entry, candidate, forget, out = moves.split(gates, [moves.dim(cell, 1)] * 4, 4, 1)
    if node.op == "BlockLSTMV2":
        candidate, forget = forget, candidate
    forget = forget + node.attrs.get("forget_bias", 0)
    if has_peepholes := node.attrs["use_peephole"]:
        entry, forget = entry + cell * to_input, forget + cell * to_forget
    entry, forget, candidate = entry.apply("Sigmoid"), forget.apply("Sigmoid"), candidate.apply("Tanh")
    cell = entry * candidate + forget * cell
    if (bound := node.attrs["cell_clip"]) > 0:
        cell = cell.at_most(bound).at_least(-bound)
    out, shown = (out + cell * to_output if has_peepholes else out).apply("Sigmoid"), cell.apply("Tanh")
    return [entry, cell, forget, out, candidate, shown, out * shown]


@translates("LSTMBlockCell")
def lstm_cell(node: Node, b: Builder, x: Expr, cell: Expr, hidden: Expr, *parameters: Expr) -> list[Expr]:
    return _lstm_step(node, x, cell, hidden, parameters)


@translates("BlockLSTM BlockLSTMV2")
def lstm(node: Node, b: Builder, length: Expr, x: Expr, cell: Expr, hidden: Expr, *parameters: Expr) -> list[Expr]:
    x, cell, hidden, length = moves.ranked(x, 3), moves.ranked(cell, 2), moves.ranked(hidden, 2), moves.index(length)

    def step(time: Expr, old_cell: Expr, old_hidden: Expr) -> tuple[None, list[Expr], list[Expr]]:
        outputs = [
            each.shaped([None, None])
            for each in _lstm_step(node, moves.gather(x, time), old_cell, old_hidden, parameters)
        ]
        return None, [outputs[1], outputs[6]], outputs

    scans = (
        moves.reshape(each, [length, *moves.dims(cell)]) for each in b.loop(length, None, [cell, hidden], step)[2:]
    )
    return [moves.pad_axis(each, 0, 0, moves.dim(x, 0) - length) for each in scans]


@translates("GRUBlockCell")
def gru_cell(node: Node, b: Builder, x: Expr, hidden: Expr, *parameters: Expr) -> list[Expr]:
    x, hidden = moves.ranked(x, 2), moves.ranked(hidden, 2)
    gate_weights, weights, gate_bias, bias = parameters
    gates = (moves.concat([x, hidden], 1) @ moves.ranked(gate_weights, 2) + gate_bias).apply("Sigmoid")
    reset, update = moves.split(gates, [moves.dim(hidden, 1)] * 2, 2, 1)
    candidate = (moves.concat([x, reset * hidden], 1) @ moves.ranked(weights, 2) + bias).apply("Tanh")
    return [reset, update, candidate, update * (hidden - candidate) + candidate]
