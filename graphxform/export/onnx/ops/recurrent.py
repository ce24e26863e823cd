"""A While that runs recurrent cells, as ONNX's LSTM and GRU.

onnxruntime's kernels abort the process on an empty batch or sequence, so an open size is padded to at least 1. They
also give zeros as the last state of an example of length 0, where TensorFlow keeps the first.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from graphxform.dialect.control_flow import WHILES
from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.loops import LoopForm
from graphxform.export.ops import control_flow
from graphxform.export.recurrent import Cell, prove_recurrence
from graphxform.export.recurrent_gates import Block
from graphxform.export.registry import ONNX
from graphxform.export.tensor_lists import is_uniform
from graphxform.export.walk import translate_function
from graphxform.ir.node import Node


class _Run(NamedTuple):
    """What a cell gives."""

    outputs: Expr  # of each step
    states: list[Expr]  # after the last


@ONNX.translates(WHILES, takes_halves=True)
def while_loop(node: Node, b: Builder, *inputs: Any) -> list[Any]:
    recurrent = None if b.is_trial else _translate_recurrence(b, node, LoopForm(b.facts, node), inputs)
    if recurrent is None:
        return control_flow.while_loop(node, b, *inputs)
    finals, written = recurrent
    for slot, rows in written.items():
        finals[slot] = control_flow.scanned(inputs[slot], rows, is_uniform(b, node.outputs[slot]))
    return [finals.get(slot, each) for slot, each in enumerate(inputs)]


def _translate_recurrence(
    b: Builder, loop: Node, form: LoopForm, inputs: Sequence[Any]
) -> tuple[dict[int, Any], dict[int, Expr]] | None:
    """By slot, the last value of each tensor that changes, and the first items of each list that is written.

    None if the loop is not proved to be a recurrence over tensors.
    """
    found = prove_recurrence(b.facts, loop, form)
    if found is None or not all(inputs[slot].is_blank for slot in found.records):
        return None
    if any(inputs[slot].sizes or 0 in inputs[slot].rows.shape for slot in found.sequences.values()):
        return None
    limits = dict.fromkeys(translate_function(b, form.test, inputs, found.limits))
    steps = reduce(Expr.at_most, (limit.as_index() for limit in limits)).at_least(0)
    if steps.known == 0 or any(inputs[slot].size(0) == 0 for cell in found.cells for slot in cell.states):
        return None
    lengths = translate_function(b, form.body, inputs, [found.lengths])[0] if found.lengths else None
    sequences = {}
    for item, slot in found.sequences.items():
        rows = inputs[slot].rows
        if steps.known is None or steps.known != rows.size(0):  # unlike Slice, Gather fails if there are too few
            rows = moves.gather(rows, moves.count_to(b, steps))
        sequences[item] = rows
    finals = {slot: steps.to(value.dtype) for slot, value in enumerate(form.arguments) if value in form.counters}
    last = {}
    for cell in found.cells:
        states = [moves.ranked(inputs[slot], 2) for slot in cell.states]
        run = _run(cell, sequences[cell.input], states, steps, lengths)
        sequences[cell.output], last[cell.output] = run.outputs, run.states[0]
        finals.update(zip(cell.states, run.states, strict=True))
    written = {
        slot: _first(moves.unsqueeze(last[output], [0]), steps.at_most(1)) if is_last_only else sequences[output]
        for slot, (output, is_last_only) in found.records.items()
    }
    return finals, written


def _run(cell: Cell, x: Expr, first: Sequence[Expr], steps: Expr, lengths: Expr | None) -> _Run:
    """Add the op for a cell, whose input has just so many steps."""
    b, units = x.builder, len(cell.gates[0].bias)
    x, states = _broadcast(x, first)
    batch, name = moves.dim(x, 1), (x.shape or ())[1]
    size, room = x.size(0), batch.at_least(1)
    if lengths:
        lengths = moves.ranked(lengths, 1).as_index().at_most(steps).at_least(0)
    operands = [
        _padded(x, [steps.at_least(1), room]),
        _matrix(b, [gate.of_input for gate in cell.gates]),
        _matrix(b, [gate.of_state for gate in cell.gates]),
        b.constant(np.concatenate([g.bias for g in cell.gates] + [g.state_bias for g in cell.gates])[None], x.dtype),
        lengths and _padded(lengths, [room]).to(DType.int32),
        *(moves.unsqueeze(_padded(state, [room]), [0]) for state in states),
    ]
    attrs = {"hidden_size": units} | ({} if cell.is_lstm else {"linear_before_reset": int(cell.resets_after)})
    outputs, *ends = b.emit("LSTM" if cell.is_lstm else "GRU", operands, [x.dtype] * (1 + len(first)), attrs)
    outputs = moves.squeeze(outputs.shaped([size, 1, x.size(1), units]), [1])
    if size is None or x.size(1) is None:
        outputs = moves.cut(outputs, [0, 1], [0, 0], [steps, batch]).shaped([size, name, units])
    finals = []
    for start, end in zip(first, ends, strict=True):
        end = _first(moves.squeeze(end.shaped([1, x.size(1), units]), [0]), batch)
        if lengths:
            end = moves.unsqueeze(lengths > 0, [1]).choose(end, start)
        elif size is None:  # the first state if no step ran, whose batch may be another
            has_run, both = steps > 0, moves.concat([end, start], 0)
            end = moves.cut(both, [0], [has_run.choose(0, batch)], [has_run.choose(batch, moves.END)])
        finals.append(end)
    return _Run(outputs, finals)


def _broadcast(x: Expr, states: Sequence[Expr]) -> tuple[Expr, Sequence[Expr]]:
    """The input and the states with one batch size. TensorFlow's arithmetic stretches a batch of 1."""
    sizes = {(x.shape or ())[1], *((state.shape or ())[0] for state in states)}
    if len(sizes) == 1 and None not in sizes:
        return x, states
    batch = moves.dim(x, 1)
    for state in states:
        batch = batch.equals(1).choose(moves.dim(state, 0), batch)
    size = None if batch.known is None else int(batch.known)
    x = moves.expand(x, [moves.dim(x, 0), batch, moves.dim(x, 2)]).shaped([x.size(0), size, x.size(2)])
    return x, [moves.expand(state, [batch, moves.dim(state, 1)]).shaped([size, state.size(1)]) for state in states]


def _first(x: Expr, count: Expr) -> Expr:
    """The first rows of a tensor that has at least so many."""
    return x if count.known is not None and count.known == x.size(0) else moves.cut(x, [0], [0], [count])


def _padded(x: Expr, sizes: Sequence[Expr]) -> Expr:
    """A tensor whose first axes are filled up with zeros to these sizes."""
    missing = [size - moves.dim(x, axis) for axis, size in enumerate(sizes)]
    return moves.pad(x, [0] * x.rank, [*missing, *[0] * (x.rank - len(sizes))])


def _matrix(b: Builder, blocks: Sequence[Block]) -> Expr:
    """The weights of all gates, with a row for each unit."""
    shape = (1, sum(len(block.columns) for block in blocks), len(blocks[0].rows))
    return b.weights(lambda: np.concatenate([block.load().T for block in blocks])[None], DType.float32, shape)
