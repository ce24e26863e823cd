"""Legalization patterns for cuDNN's recurrent networks, which only a GPU runs.

Their parameters are one vector: the matrices of all cells, and then the biases of all. A *cell* is one direction of one
layer. It has a matrix for each gate's input, one for each gate's state, perhaps a projection, and two biases a gate.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphxform import Node, Rewriter
from graphxform.dialect.types import element_count
from graphxform.passes.legalize.patterns.formulas import decomposition
from graphxform.passes.legalize.patterns.recurrence import lstm_step, scan
from graphxform.rewriting import tensors
from graphxform.rewriting.terms import Term

_Shape = tuple[Term, ...]
_Stepped = tuple[list[Term], list[Term]]

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class _Layout(NamedTuple):
    """The sizes of a network. In a function that a SavedModel offers to Python, only a run may tell some."""

    layers: int
    units: Term
    width: Term  # of the input
    directions: int
    gates: int
    projected: int  # the size of the hidden state if it is projected, or else 0

    @classmethod
    def of(cls, node: Node, rw: Rewriter, layers: int, units: Term, width: Term) -> "_Layout":
        mode, projected = node.attrs["input_mode"], node.attrs.get("num_proj", 0)
        if mode == "auto_select" and (width.known is None or units.known is None):
            rw.decline(tensors.NEEDS_SHAPE)
        if mode == "skip_input" or (mode == "auto_select" and width.known == units.known):
            rw.decline("its first layer has no input weights")
        if projected and units.known is None:
            rw.decline(tensors.NEEDS_SHAPE)
        projected = 0 if projected == units.known else projected
        return cls(layers, units, width, _directions(node), _GATES[node.attrs["rnn_mode"]], projected)

    @property
    def hidden(self) -> Term:
        """The size of the hidden state."""
        return self.units.builder.integers(self.projected) if self.projected else self.units

    def shapes(self, *, by_gate: bool) -> list[_Shape]:
        """The parts of the parameters, in order: each gate's own, or those of a cell's gates stacked."""
        count, rows = (self.gates, self.units) if by_gate else (1, self.units * self.gates)
        hidden, cells = self.hidden, self.layers * self.directions
        shapes: list[_Shape] = []
        for cell in range(cells):
            width = self.width if cell < self.directions else hidden * self.directions
            shapes += [(rows, width)] * count + [(rows, hidden)] * count
            if self.projected:
                shapes.append((hidden, self.units))
        return shapes + [(rows,)] * (2 * count * cells)

    def counts(self, shapes: Sequence[_Shape]) -> Term:
        """The number of elements in each part."""
        b = self.units.builder
        return tensors.vector(b, [tensors.product(b, shape) for shape in shapes])

    def parts(self, parameters: Term, *, by_gate: bool) -> list[Term]:
        """The matrices and biases."""
        b, shapes = parameters.builder, self.shapes(by_gate=by_gate)
        whole, counts = b.value_of(parameters), self.counts(shapes)
        size = element_count(b.rw.shape(whole))
        if counts.known is not None and size not in (None, counts.known.sum()):
            b.rw.decline(f"it has {size} parameters, and its sizes call for {counts.known.sum()}")
        pieces = b.rw.add("SplitV", whole, b.value_of(counts), 0, num_split=len(shapes))
        return [tensors.reshape(b.term(piece), shape) for piece, shape in zip(pieces.outputs, shapes, strict=True)]

    def cells(self, parameters: Term) -> list[list[Term]]:
        """For each cell, the biases of its input and its state, and then its matrices."""
        parts, count = self.parts(parameters, by_gate=False), self.layers * self.directions
        each = 3 if self.projected else 2  # matrices
        biases = parts[count * each :]
        return [[*biases[2 * cell : 2 * cell + 2], *parts[each * cell : each * (cell + 1)]] for cell in range(count)]


@decomposition("CudnnRNNParamsSize")
def parameter_count(node: Node, rw: Rewriter, *sizes: Term) -> Term:
    layout = _stated_layout(node, rw, sizes)
    counts = layout.counts(layout.shapes(by_gate=False))
    return tensors.reduce(counts, "Sum", [0], keep=True).to(node.outputs[0].dtype)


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
    x, *given = map(_ranked, [x, hidden, cell] if mode == "lstm" else [x, hidden])
    layout = _inferred_layout(node, rw, x, given)
    if node.attrs["is_training"] and node.attrs["dropout"] and layout.layers > 1:
        rw.decline("it is in training mode, with dropout between its layers; export the model with training off")
    order = [0, 1, 2] if is_time_major else [1, 0, 2]
    x, cells = tensors.transpose(x, order), layout.cells(parameters)
    # Whatever `time_major` makes their shape, cuDNN reads and writes the states one cell after the other.
    sizes = [layout.hidden, layout.units]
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


def _ranked(x: Term) -> Term:
    """An input or a state, for which it is proved that it has three axes."""
    shape = x.builder.rw.shape(x.builder.value_of(x))
    if shape is None:
        return x.apply("EnsureShape", shape=[None] * 3)
    return x if len(shape) == 3 else x.builder.rw.decline("its input and states must have three axes")


def _directions(node: Node) -> int:
    return 2 if node.attrs["direction"] == "bidirectional" else 1


def _stated_layout(node: Node, rw: Rewriter, sizes: Sequence[Term]) -> _Layout:
    layers, units, width = (tensors.numbers(size)[0] for size in sizes)
    return _Layout.of(node, rw, layers, sizes[0].builder.integers(units), sizes[0].builder.integers(width))


def _inferred_layout(node: Node, rw: Rewriter, x: Term, states: Sequence[Term]) -> _Layout:
    axis, source = 0 if node.attrs.get("time_major", True) else 1, node.inputs[1].node
    cells = tensors.sizes_of(states[0])[axis]
    if cells is None and source.op == "ExpandDims" and not rw.analyses.is_opaque(source):  # as Keras makes its one cell
        cells = 1 if rw.analyses.fact(source.inputs[1]).scalar() == axis else None
    if not cells:
        rw.decline(tensors.NEEDS_SHAPE)
    return _Layout.of(node, rw, cells // _directions(node), tensors.dims(states[-1])[2], tensors.dims(x)[2])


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
