"""Legalization patterns for cuDNN's recurrent networks, which only a GPU runs.

Their parameters are one vector: the matrices of all cells, and then the biases of all. A *cell* is one direction of one
layer. It has a matrix for each gate's input, one for each gate's state, perhaps a projection, and two biases a gate.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphxform import Node, Rewriter
from graphxform.passes.legalize.patterns import tensors
from graphxform.passes.legalize.patterns.recurrence import lstm_step, scan
from graphxform.passes.legalize.patterns.sizes import NEEDS_SHAPE
from graphxform.passes.legalize.patterns.tensors import decomposition
from graphxform.rewriting.terms import Term

_Shape = tuple[int, ...]
_Stepped = tuple[list[Term], list[Term]]

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class _Layout(NamedTuple):
    """The sizes of a network."""

    layers: int
    units: int
    width: int  # of the input
    directions: int
    gates: int
    projected: int  # the size of the hidden state if it is projected, or else 0

    @classmethod
    def of(cls, node: Node, rw: Rewriter, layers: int, units: int, width: int) -> "_Layout":
        mode = node.attrs["input_mode"]
        if mode == "skip_input" or (mode == "auto_select" and width == units):
            rw.decline("its first layer has no input weights")
        gates, projected = _GATES[node.attrs["rnn_mode"]], node.attrs.get("num_proj", 0)
        return cls(layers, units, width, _directions(node), gates, projected if projected < units else 0)

    def shapes(self, *, by_gate: bool) -> list[_Shape]:
        """The parts of the parameters, in order: each gate's own, or those of a cell's gates stacked."""
        count, rows = (self.gates, self.units) if by_gate else (1, self.gates * self.units)
        hidden, cells = self.projected or self.units, self.layers * self.directions
        shapes: list[_Shape] = []
        for cell in range(cells):
            width = self.width if cell < self.directions else self.directions * hidden
            shapes += [(rows, width)] * count + [(rows, hidden)] * count
            if self.projected:
                shapes.append((hidden, self.units))
        return shapes + [(rows,)] * (2 * count * cells)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(map(math.prod, self.shapes(by_gate=False)))

    def parts(self, parameters: Term, *, by_gate: bool) -> list[Term]:
        """The matrices and biases."""
        b, shapes = parameters.builder, self.shapes(by_gate=by_gate)
        sizes = b.rw.shape(whole := b.value_of(parameters)) or [None]
        if isinstance(sizes[0], int) and sizes != (self.size,):
            b.rw.decline(f"it has {sizes[0]} parameters, and its sizes call for {self.size}")
        pieces = b.rw.add("SplitV", whole, np.array(list(map(math.prod, shapes)), np.int32), 0, num_split=len(shapes))
        return [b.term(piece).reshape(shape) for piece, shape in zip(pieces.outputs, shapes, strict=True)]

    def cells(self, parameters: Term) -> list[list[Term]]:
        """For each cell, the biases of its input and its state, and then its matrices."""
        parts, count, each = (
            self.parts(parameters, by_gate=False),
            self.layers * self.directions,
            2 + bool(self.projected),
        )
        biases = parts[count * each :]
        return [[*biases[2 * cell : 2 * cell + 2], *parts[each * cell : each * (cell + 1)]] for cell in range(count)]


@decomposition("CudnnRNNParamsSize")
def parameter_count(node: Node, rw: Rewriter, *sizes: Term) -> Term:
    return sizes[0].builder.number([_stated_layout(node, rw, sizes).size], node.outputs[0].dtype)


@decomposition("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def join_parameters(node: Node, rw: Rewriter, *inputs: Term) -> Term:
    return tensors.concat([part.reshape([-1]) for part in inputs[3:]], 0)


@decomposition("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2")
def split_parameters(node: Node, rw: Rewriter, *inputs: Term) -> list[Term]:
    parts = _stated_layout(node, rw, inputs[:3]).parts(inputs[3], by_gate=True)
    return parts if len(parts) == len(node.outputs) else rw.decline("its sizes call for another number of outputs")


@decomposition("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def network(
    node: Node, rw: Rewriter, x: Term, hidden: Term, cell: Term, parameters: Term, lengths: Term | None = None
) -> list[Term]:
    b, mode, is_time_major = x.builder, node.attrs["rnn_mode"], node.attrs.get("time_major", True)
    given = [hidden, cell] if mode == "lstm" else [hidden]
    layout = _inferred_layout(node, rw, x, given)
    if node.attrs["is_training"] and node.attrs["dropout"] and layout.layers > 1:
        rw.decline("it is in training mode, with dropout between its layers; export the model with training off")
    order = [0, 1, 2] if is_time_major else [1, 0, 2]
    x, cells = tensors.transpose(x, order), layout.cells(parameters)
    # Whatever `time_major` makes their shape, cuDNN reads and writes the states one cell after the other.
    sizes = [layout.projected or layout.units, layout.units]
    first = [tensors.reshape(s, [len(cells), tensors.dims(x)[1], size]) for s, size in zip(given, sizes, strict=False)]
    last = []
    for layer in range(layout.layers):
        outputs = []
        for number in range(layer * layout.directions, (layer + 1) * layout.directions):
            states = [tensors.gather(each, b.integers(number)) for each in first]
            states, output = _run(mode, x, states, cells[number], lengths, backwards=number % layout.directions == 1)
            last.append(states)
            outputs.append(output)
        x = tensors.concat(outputs, 2)
    stacks = [b.add("Pack", each) for each in zip(*last, strict=True)]
    results = [tensors.reshape(stack, tensors.dims(like)) for stack, like in zip(stacks, given, strict=True)]
    if mode != "lstm":
        results.append(b.number(0, x.dtype))
    workspaces = [b.number([], value.dtype) for value in node.outputs[3:]]  # which only the gradient reads
    return [tensors.transpose(x, order), *results, *workspaces]


def _directions(node: Node) -> int:
    return 2 if node.attrs["direction"] == "bidirectional" else 1


def _stated_layout(node: Node, rw: Rewriter, sizes: Sequence[Term]) -> _Layout:
    return _Layout.of(node, rw, *(tensors.numbers(size)[0] for size in sizes))


def _inferred_layout(node: Node, rw: Rewriter, x: Term, states: Sequence[Term]) -> _Layout:
    shapes = [tensors.sizes_of(each) for each in (x, states[0], states[-1])]
    if any(len(shape) != 3 for shape in shapes):
        rw.decline("its input and states must have three axes")
    cells, units, width = shapes[1][0 if node.attrs.get("time_major", True) else 1], shapes[2][2], shapes[0][2]
    if not (cells and units and width):
        rw.decline(NEEDS_SHAPE)
    return _Layout.of(node, rw, cells // _directions(node), units, width)


def _run(
    mode: str, x: Term, states: Sequence[Term], weights: Sequence[Term], lengths: Term | None, *, backwards: bool
) -> tuple[list[Term], Term]:
    """A cell's last states, and its outputs."""

    def turned(sequence: Term) -> Term:
        if not backwards:
            return sequence
        if lengths:
            return sequence.apply("ReverseSequence", lengths, seq_dim=0, batch_dim=1)
        return sequence.apply("ReverseV2", x.builder.integers([0]))

    def step(item: Term, old: Sequence[Term], own_weights: Sequence[Term]) -> _Stepped:
        new = _step(mode, item, old, own_weights)
        return new, new[:1]

    last, [outputs] = scan(step, turned(x), states, weights, lengths=lengths)
    return last, turned(outputs)


def _step(mode: str, x: Term, states: Sequence[Term], weights: Sequence[Term]) -> list[Term]:
    input_bias, state_bias, input_matrix, state_matrix, *projection = weights
    of_input = x.apply("MatMul", input_matrix, transpose_b=True).apply("BiasAdd", input_bias)
    of_state = states[0].apply("MatMul", state_matrix, transpose_b=True).apply("BiasAdd", state_bias)
    if mode == "lstm":
        new = lstm_step(tensors.split(of_input + of_state, 4, 1), states[1])
        return [new.hidden.apply("MatMul", *projection, transpose_b=True) if projection else new.hidden, new.cell]
    if mode == "gru":
        (xr, xu, xc), (hr, hu, hc) = tensors.split(of_input, 3, 1), tensors.split(of_state, 3, 1)
        reset, update = (xr + hr).apply("Sigmoid"), (xu + hu).apply("Sigmoid")
        candidate = (xc + reset * hc).apply("Tanh")
        return [update * (states[0] - candidate) + candidate]
    return [(of_input + of_state).apply("Tanh" if mode == "rnn_tanh" else "Relu")]
