"""The gates of a recurrent cell, as activations of affine maps. Weights are located, and not decoded."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import Tensor
from graphxform.export.facts import Facts
from graphxform.export.loops import LoopForm
from graphxform.export.polynomials import SUMS, Algebra
from graphxform.ir.value import Value

_MAX_DEPTH = 8  # of nested sums
_OTHER_MASKS = ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


class Unproved(Exception):
    """Ends a proof that has failed."""


def require(condition: object) -> None:
    """End the proof unless something holds."""
    if not condition:
        raise Unproved


class Columns(NamedTuple):
    """Adjacent columns of a matrix that has a row for each example."""

    value: Value
    span: range


@dataclass(frozen=True)
class Block:
    """Some rows and columns of a constant matrix, or of its transpose."""

    tensor: Tensor
    is_transposed: bool
    rows: range
    columns: range
    sign: int = 1

    def load(self) -> Array:
        """The elements."""
        matrix = self.tensor.numpy().T if self.is_transposed else self.tensor.numpy()
        block = matrix[self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]
        return block if self.sign > 0 else -block


@dataclass
class Affine:
    """A bias, plus values times matrices, plus elementwise products, which only a GRU's candidate has."""

    bias: Array
    weights: dict[Value, Block] = field(default_factory=dict)
    products: list[Columns] = field(default_factory=list)

    def __neg__(self) -> Affine:
        require(not self.products)
        return Affine(-self.bias, {value: replace(block, sign=-block.sign) for value, block in self.weights.items()})


class GateReader(Algebra):
    """Reads the matrices in a loop's body. A method raises `Unproved` if a value is not what it takes it for."""

    def __init__(self, facts: Facts, form: LoopForm) -> None:
        super().__init__(facts)
        self._form = form

    def width(self, value: Value) -> int:
        """The number of columns."""
        shape = self._facts.shape(value) or ()
        if len(shape) != 2 or not isinstance(shape[1], int) or not shape[1]:
            raise Unproved
        return shape[1]

    def whole(self, value: Value) -> Columns:
        """All the columns."""
        return Columns(value, range(self.width(value)))

    def origin(self, columns: Columns) -> Columns:
        """The same columns, before the matrix was split or sliced."""
        value, span = self.source(columns.value), columns.span
        node, op = value.node, self.op(value)
        if op in ("Split", "SplitV"):
            matrix, axis = node.inputs[::-1] if op == "Split" else node.inputs[::2]
            require(self._facts[axis].scalar() in (1, -1))
            start = sum(map(self.width, node.outputs[: node.outputs.index(value)]))
        elif op == "StridedSlice":
            matrix, start = node.inputs[0], self._first_column(value)
        else:
            return Columns(value, span)
        return self.origin(Columns(matrix, range(start + span.start, start + span.stop)))

    def activation(self, columns: Columns) -> str:
        """The op that computes some columns."""
        return self.op(self.origin(columns).value)

    def gate(self, columns: Columns, activation: str) -> Affine:
        """The argument of the activation that some columns are."""
        value, span = self.origin(columns)
        require(self.op(value) == activation)
        return self.affine(Columns(value.node.inputs[0], span))

    def affine(self, columns: Columns) -> Affine:
        """Some columns as an affine map."""
        total = Affine(np.zeros(len(columns.span), np.float32))
        self._add(total, columns, _MAX_DEPTH)
        return total

    def operand(self, columns: Columns, position: int) -> Columns:
        """The same columns of an operand of an elementwise op, which must not broadcast it along them."""
        value = columns.value.node.inputs[position]
        require(self.width(value) == self.width(columns.value))
        return Columns(value, columns.span)

    def _add(self, total: Affine, columns: Columns, depth: int) -> None:
        value, span = columns = self.origin(columns)
        node, op = value.node, self.op(value)
        if op == "Mul":
            total.products.append(columns)
        elif op == "MatMul":
            self._add_product(total, columns)
        else:
            require(depth and op in SUMS)
            for position, summand in enumerate(node.inputs):
                if bias := self._tensor(summand):
                    require(tuple(bias.shape or ()) in ((), (1,), (self.width(value),), (1, self.width(value))))
                    total.bias += np.broadcast_to(bias.numpy().ravel(), self.width(value))[span.start : span.stop]
                else:
                    self._add(total, self.operand(columns, position), depth - 1)

    def _add_product(self, total: Affine, columns: Columns) -> None:
        node, start = columns.value.node, 0
        tensor = self._tensor(node.inputs[1])
        if tensor is None or node.attrs["transpose_a"]:
            raise Unproved
        joined = self.operands(node.inputs[0], "ConcatV2")
        require(not joined or self._facts[joined[-1]].scalar() in (1, -1))
        for part in joined[:-1] or [self.source(node.inputs[0])]:
            require(part not in total.weights)
            rows = range(start, start := start + self.width(part))
            total.weights[part] = Block(tensor, node.attrs["transpose_b"], rows, columns.span)

    def _tensor(self, value: Value) -> Tensor | None:
        outer = self._form.outer(value)
        return self._facts.analyses.constant(outer) if outer else None

    def _first_column(self, sliced: Value) -> int:
        """Where a StridedSlice starts that takes adjacent columns of all rows."""
        node = sliced.node
        begin, end, strides = (self._facts[each].constant() for each in node.inputs[1:])
        if begin is None or end is None or strides is None or strides.tolist() != [1, 1]:
            raise Unproved
        masks = {name: node.attrs[name] for name in _OTHER_MASKS if node.attrs[name]}
        open_begin, open_end = node.attrs["begin_mask"], node.attrs["end_mask"]
        require(masks == {"ellipsis_mask": 1} or (not masks and open_end & 1 and (open_begin & 1 or not begin[0])))
        return slice(None if open_begin & 2 else int(begin[1]), None).indices(self.width(node.inputs[0]))[0]
