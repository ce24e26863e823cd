"""Proving that a While runs a stack of LSTM and GRU cells over a sequence.

Only dataflow counts. The new states are multiplied out and compared with the cells' equations, and each gate in them
must be an activation of an affine map of the layer's input and its old state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from graphxform.dialect.dtypes import INDEX_DTYPES, DType
from graphxform.dialect.operation import Array
from graphxform.export.facts import Facts
from graphxform.export.loops import LoopForm, readers_of
from graphxform.export.polynomials import equals, term
from graphxform.export.recurrent_gates import Affine, Block, Columns, GateReader, Unproved, require
from graphxform.ir.node import Node
from graphxform.ir.value import Value

# These cannot tell an unset item from one of zeros that has the shape of the others.
_LIST_READERS = ("TensorListStack", "TensorListGather", "TensorListGetItem", "TensorListLength")


class Gate(NamedTuple):
    """The argument of an activation: `x @ of_input + bias + h @ of_state + state_bias`."""

    of_input: Block
    of_state: Block
    bias: Array
    state_bias: Array


@dataclass(frozen=True)
class Cell:
    """An LSTM, with the gates input, output, forget and candidate, or a GRU, with update, reset and candidate."""

    input: Value  # an item of a sequence, or another cell's output
    output: Value  # the new hidden state
    states: tuple[int, ...]  # the slots of the hidden state and, in an LSTM, of the cell state
    gates: tuple[Gate, ...]
    resets_after: bool = False  # whether a GRU resets `h @ of_state + state_bias`, and not `h`

    @property
    def is_lstm(self) -> bool:
        """Whether this is an LSTM."""
        return len(self.states) == 2


class Record(NamedTuple):
    """What a list gets: a cell's output at each step, or in its first item, so that the last one stays."""

    output: Value
    is_last_only: bool


@dataclass(frozen=True)
class Recurrence:
    """All that a While computes. Each variable is invariant, a counter, a cell's state or a record."""

    limits: list[Value]  # in the test; the least is the number of steps
    cells: list[Cell]  # each after the one that it reads
    sequences: dict[Value, int]  # the item that each step reads of a list, and that list's slot
    records: dict[int, Record]
    lengths: Value | None  # in the body; from its length on, an example keeps its states and records zeros


def prove_recurrence(facts: Facts, loop: Node, form: LoopForm) -> Recurrence | None:
    """The cells that a While runs, if that is proved to be all it does."""
    try:
        return _Proof(facts, loop, form).recurrence()
    except Unproved:
        return None


class _Proof(GateReader):
    def __init__(self, facts: Facts, loop: Node, form: LoopForm) -> None:
        super().__init__(facts, form)
        self._loop = loop
        fixed = form.invariant | {slot for slot, value in enumerate(form.arguments) if value in form.counters}
        changing = [slot for slot in range(len(form.arguments)) if slot not in fixed]
        self._lists = [slot for slot in changing if form.arguments[slot].dtype == DType.variant]
        self._states = {form.arguments[slot]: slot for slot in changing if slot not in self._lists}
        self._new: dict[Value, Value] = {}  # what each state becomes, in an example that has not ended
        self._lengths: set[Value | None] = set()  # that each state and each record ends at

    def recurrence(self) -> Recurrence:
        form, limits = self._form, self._form.limits()
        require(limits and self._states and all(state.dtype == DType.float32 for state in self._states))
        require(all(counter.dtype in INDEX_DTYPES for counter in form.counters))
        for state, slot in self._states.items():
            otherwise, self._new[state] = self._unmasked(form.results[slot])
            require(otherwise in (None, state) and self.width(state) == self.width(self._new[state]))
        cells = [cell for state in self._states if (cell := self._cell(state))]
        require(sorted(slot for cell in cells for slot in cell.states) == sorted(self._states.values()))
        order = {node: place for place, node in enumerate(form.body.graph.execution_order())}
        cells.sort(key=lambda cell: order[cell.output.node])
        outputs = {cell.output for cell in cells}
        require(outputs.isdisjoint(self._facts.sensitive))  # a kernel's sigmoid has only a small absolute error
        sequences = {cell.input: self._sequence(cell.input) for cell in cells if cell.input not in outputs}
        records = {slot: self._record(slot) for slot in self._lists}
        require(len(self._lengths) == 1 and all(record.output in outputs for record in records.values()))
        return Recurrence(limits or [], cells, sequences, records, self._lengths.pop())

    # The loop

    def _unmasked(self, value: Value) -> tuple[Value | None, Value]:
        """The two choices of `where(step >= lengths, otherwise, new)`. Any other value is all `new`."""
        if not (choice := self.operands(value, "Select")):
            self._lengths.add(None)
            return None, self.source(value)
        compared = self.operands(choice[0], "GreaterEqual")
        require(compared and compared[0] in self._form.counters and self._form.outer(compared[1]))
        require(len(self._facts.shape(compared[1]) or ()) == 1)
        self._lengths.add(compared[1])
        return choice[1], choice[2]

    def _sequence(self, item: Value) -> int:
        form, read = self._form, self.operands(item, "TensorListGetItem")
        require(read and read[0] in form.arguments and read[1] in form.counters and form.outer(read[0]))
        return form.arguments.index(read[0])

    def _record(self, slot: int) -> Record:
        form, write = self._form, self.operands(self._form.results[slot], "TensorListSetItem")
        require(write and write[0] is form.arguments[slot])
        require(all(use.node.op in _LIST_READERS for use in readers_of(self._loop.outputs[slot])))
        otherwise, output = self._unmasked(write[2])
        if otherwise:
            require(self.is_filled(form.outer(otherwise) or otherwise, 0))
        is_last_only = write[1] not in form.counters
        require(not is_last_only or (self._facts[write[1]].scalar() == 0 and not otherwise))
        return Record(output, is_last_only)

    # The cells

    def _cell(self, hidden: Value) -> Cell | None:
        """The cell of which a variable is the hidden state."""
        leaves = self.leaves(self._new[hidden])
        try:
            require(all(self.width(leaf) == self.width(hidden) for leaf in leaves))
            return self._gru(hidden, leaves) if hidden in leaves else self._lstm(hidden, leaves)
        except Unproved:
            return None

    def _lstm(self, hidden: Value, leaves: Sequence[Value]) -> Cell:
        """`c' = forget * c + input * candidate` and `h' = output * tanh(c')`."""
        [out], [shown] = self._activations(leaves, sigmoids=1)
        require(equals(self.expand(self._new[hidden], leaves), {term(out, shown): 1}))
        new_cell = self.operands(shown, "Tanh")
        cell = next((state for state, new in self._new.items() if [new] == new_cell), None)
        if cell is None or cell not in (leaves := self.leaves(self._new[cell])):
            raise Unproved
        require(all(self.width(leaf) == self.width(hidden) for leaf in leaves))
        sigmoids, [candidate] = self._activations([leaf for leaf in leaves if leaf is not cell], sigmoids=2)
        terms = self.expand(self._new[cell], leaves)
        for entry, forget in permutations(sigmoids):
            if equals(terms, {term(forget, cell): 1, term(entry, candidate): 1}):
                maps = [self.gate(self.whole(each), "Sigmoid") for each in (entry, out, forget)]
                maps.append(self.gate(self.whole(candidate), "Tanh"))
                x, gates = self._gates(maps, hidden)
                return Cell(x, self._new[hidden], (self._states[hidden], self._states[cell]), gates)
        raise Unproved

    def _gru(self, hidden: Value, leaves: Sequence[Value]) -> Cell:
        """`h' = update * h + (1 - update) * candidate`, or the same with `1 - update`, which negates that gate."""
        [z], [n] = self._activations([leaf for leaf in leaves if leaf is not hidden], sigmoids=1)
        terms, update = self.expand(self._new[hidden], leaves), self.gate(self.whole(z), "Sigmoid")
        if not equals(terms, {term(z, hidden): 1, term(n): 1, term(z, n): -1}):
            require(equals(terms, {term(hidden): 1, term(z, hidden): -1, term(z, n): 1}))
            update = -update
        candidate = self.gate(self.whole(n), "Tanh")
        state_bias = np.zeros_like(candidate.bias)
        if resets_after := bool(candidate.products):
            reset, factor = self._reset(candidate.products.pop())
            recurrent = self.affine(factor)
            require(list(recurrent.weights) == [hidden] and not recurrent.products)
            block, state_bias = recurrent.weights[hidden], recurrent.bias
        else:
            product = next((each for each in candidate.weights if hidden in self.operands(each, "Mul")), hidden)
            reset, factor = self._reset(self.whole(product))
            require(self.source(factor.value) is hidden)
            block = candidate.weights.pop(product)
        require(hidden not in candidate.weights)
        candidate.weights[hidden] = block
        x, (*gates, last) = self._gates([update, reset, candidate], hidden)
        gates.append(last._replace(state_bias=state_bias))
        return Cell(x, self._new[hidden], (self._states[hidden],), tuple(gates), resets_after)

    def _reset(self, product: Columns) -> tuple[Affine, Columns]:
        """The gate and the other factor of a product."""
        require(self.op(product.value) == "Mul")
        factors = [self.operand(product, position) for position in (0, 1)]
        gate, other = factors if self.activation(factors[0]) == "Sigmoid" else factors[::-1]
        return self.gate(gate, "Sigmoid"), other

    def _activations(self, values: Sequence[Value], sigmoids: int) -> tuple[list[Value], list[Value]]:
        """Some values, which must be so many sigmoids and one tanh."""
        ops = {value: self.activation(self.whole(value)) for value in values}
        require(sorted(ops.values()) == ["Sigmoid"] * sigmoids + ["Tanh"])
        return [each for each in ops if ops[each] == "Sigmoid"], [each for each in ops if ops[each] == "Tanh"]

    def _gates(self, maps: Sequence[Affine], hidden: Value) -> tuple[Value, tuple[Gate, ...]]:
        """The one input that all the maps read besides the hidden state, and the maps as gates."""
        x = next((value for value in maps[0].weights if value is not hidden), None)
        if x is None or any(each.weights.keys() != {x, hidden} or each.products for each in maps):
            raise Unproved
        return x, tuple(
            Gate(each.weights[x], each.weights[hidden], each.bias, np.zeros_like(each.bias)) for each in maps
        )
