"""Multiplying out elementwise arithmetic, so that a formula is recognised however it is spelled."""

import math
from collections.abc import Collection, Mapping
from functools import reduce

import numpy as np

from graphxform.dialect.operation import Array
from graphxform.export.facts import Facts
from graphxform.ir.node import Node
from graphxform.ir.value import Value

SUMS = ("Add", "AddV2", "BiasAdd")
MAX_COEFFICIENTS = 1 << 16
_ARITHMETIC = frozenset({*SUMS, "Sub", "Mul", "RealDiv", "Neg", "Square", "Pow"})
_COPIES = ("Identity", "StopGradient")
_FILLS = {"ZerosLike": 0, "OnesLike": 1}
_MAX_DEPTH = 6

# A sum of products of values. Each term is the sorted ids of its factors, with a constant coefficient.
Term = tuple[int, ...]
Polynomial = dict[Term, Array]


class Algebra:
    """Reads the arithmetic around a value, to a limited depth."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._analyses = facts, facts.analyses

    def op(self, value: Value) -> str:
        """The op that determines a value, or "" if none does."""
        return "" if self._analyses.is_opaque(value.node) else value.node.op

    def source(self, value: Value) -> Value:
        """A value before the copies that it went through."""
        while value.node.op in _COPIES and self.op(value):
            value = value.node.inputs[0]
        return value

    def operands(self, value: Value, *ops: str) -> list[Value]:
        """The sources of the inputs of the node that computes a value, if it has one of these ops."""
        value = self.source(value)
        return list(map(self.source, value.node.inputs)) if self.op(value) in ops else []

    def constant(self, value: Value) -> Array | None:
        """The elements of a Const that is small enough for a coefficient."""
        tensor = self._analyses.constant(value)
        is_small = tensor and math.prod(tensor.shape or ()) <= MAX_COEFFICIENTS  # type: ignore[arg-type]
        return tensor.numpy().astype(np.float64) if tensor and is_small else None

    def is_filled(self, value: Value, number: float) -> bool:
        """Whether every element of a value is this number."""
        value = self.source(value)
        if self.op(value) in _FILLS:
            return _FILLS[value.node.op] == number
        filled = self.operands(value, "Fill")
        tensor = self._analyses.constant(filled[1] if filled else value)
        return tensor is not None and bool((tensor.numpy() == number).all())

    def before(self, value: Value) -> list[Value]:
        """A value and those that arithmetic computes it from, nearest first and without the constants."""
        found, last = [], [self.source(value)]
        for _ in range(_MAX_DEPTH):
            found += last
            last = list(dict.fromkeys(each for value in last for each in self.operands(value, *_ARITHMETIC)))
        return [each for each in dict.fromkeys(found) if not self._analyses.constant(each)]

    def leaves(self, value: Value) -> list[Value]:
        """Those of them that are not arithmetic themselves."""
        return [each for each in self.before(value) if each.node.op not in _ARITHMETIC]

    def after(self, core: Node) -> list[Node]:
        """The arithmetic that follows a node."""
        found, last = [], [core]
        for _ in range(_MAX_DEPTH):
            readers = (use.node for node in last for _, use in node.output_uses())
            last = list(dict.fromkeys(node for node in readers if node.op in _ARITHMETIC))
            found += last
        return found

    def expand(
        self, value: Value, atoms: Collection[Value], inverted: Value | None = None, depth: int = _MAX_DEPTH
    ) -> Polynomial | None:
        """A value as a polynomial in some others, if it is one. The atom `inverted` stands for its own reciprocal."""
        value = self.source(value)
        node = value.node
        if value in atoms:
            return None if value is inverted else {term(value): np.ones(())}
        if (constant := self.constant(value)) is not None:
            return {(): constant}
        if not depth or self.op(value) not in _ARITHMETIC or node.attrs.get("data_format") == "NCHW":
            return None
        left = self.expand(node.inputs[0], atoms, inverted, depth - 1)
        if left is None or node.op == "Neg":
            return left and {each: -factor for each, factor in left.items()}
        if node.op in ("Square", "Pow"):
            power = self.constant(node.inputs[1]) if node.op == "Pow" else np.array(2)
            is_whole = power is not None and not power.ndim and power.item() in (2, 3)
            return reduce(_times, [left] * int(power)) if is_whole and len(left) == 1 else None  # type: ignore[arg-type]
        if node.op == "RealDiv":
            if self.source(node.inputs[1]) is inverted and inverted:
                return _times(left, {term(inverted): np.ones(())})
            divisor = self.constant(node.inputs[1])
            return None if divisor is None or not divisor.all() else _times(left, {(): 1 / divisor})
        right = self.expand(node.inputs[1], atoms, inverted, depth - 1)
        if right is None or node.op == "Mul":
            return right and _times(left, right)
        sign = -1 if node.op == "Sub" else 1
        return {each: left.get(each, 0) + sign * right.get(each, 0) for each in left.keys() | right.keys()}  # type: ignore[misc]


def term(*factors: Value) -> Term:
    """The product of some atoms."""
    return tuple(sorted(map(id, factors)))


def equals(found: Polynomial | None, wanted: Mapping[Term, Array | float]) -> bool:
    """Whether the coefficients agree but for float32's rounding, and broadcast no further."""
    if found is None or found.keys() != wanted.keys():
        return False
    return all(
        np.shape(found[each]) == np.shape(factor) and bool((abs(found[each] - factor) <= 2e-7 * np.abs(factor)).all())
        for each, factor in wanted.items()
    )


def _times(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for one, factor in left.items():
        for other, weight in right.items():
            product = tuple(sorted((*one, *other)))
            result[product] = result.get(product, 0) + factor * weight
    return result
