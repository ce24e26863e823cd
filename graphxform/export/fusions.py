"""Finding the groups of nodes that other formats have one op for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.export.facts import Facts
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_SUMS = ("Add", "AddV2", "BiasAdd")
_ARITHMETIC = frozenset({*_SUMS, "Sub", "Mul", "RealDiv", "Neg"})
_COPIES = ("Identity", "StopGradient")
_MAX_DEPTH = 6
_MAX_COEFFICIENTS = 1 << 16

# A sum of products of values. Each term is the sorted ids of its factors, with a constant coefficient.
_Polynomial = dict[tuple[int, ...], Array]


@dataclass(frozen=True)
class Gelu:
    """`x / 2 * (1 + erf(x / √2))`."""

    inputs: tuple[Value]


@dataclass(frozen=True)
class LayerNorm:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset` over the last axis."""

    inputs: tuple[Value]
    epsilon: float
    scale: Array
    offset: Array


Fusion = Gelu | LayerNorm


def find_fusions(facts: Facts, graph: Graph) -> dict[Node, Fusion]:
    """Each node whose output is proved to be a fused op's. The proof multiplies out the arithmetic that leads to it."""
    matcher, found = _Matcher(facts), dict[Node, Fusion]()
    for core in graph.with_ops({"Erf", "Erfc", "Rsqrt", "Sqrt"}):
        if core.outputs[0].dtype == DType.float32 and not facts.analyses.is_opaque(core):
            found.update(matcher.gelus(core) if core.op.startswith("Erf") else matcher.layer_norms(core))
    return {node: fusion for node, fusion in found.items() if node.outputs[0] not in facts.sensitive}


class _Matcher:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def gelus(self, core: Node) -> Iterator[tuple[Node, Fusion]]:
        slope = math.sqrt(0.5) * (1 if core.op == "Erf" else -1)
        for x in self._ancestors(core.inputs[0]):
            if _equals(self._expand(core.inputs[0], {x}), {_term(x): slope}):
                wanted = {_term(x, core.outputs[0]): 0.5} | ({_term(x): 0.5} if core.op == "Erf" else {})
                for node in self._arithmetic_after(core):
                    if _equals(self._expand(node.outputs[0], {x, core.outputs[0]}), wanted):
                        yield node, Gelu((x,))

    def layer_norms(self, core: Node) -> Iterator[tuple[Node, Fusion]]:
        total = self._source(core.inputs[0]).node
        if total.op not in _SUMS or self._facts.analyses.is_opaque(total):
            return
        for variance, added in (total.inputs, total.inputs[::-1]):
            epsilon, moments = self._constant(added), self._moments(self._source(variance))
            if epsilon is None or epsilon.size != 1 or not epsilon.item() > 0 or moments is None:
                continue
            (x, mean), root = moments, core.outputs[0]
            width = (self._facts.shape(x) or [None])[-1]
            for node in self._arithmetic_after(core):
                terms = (
                    self._expand(node.outputs[0], {x, mean, root}, inverted=root if core.op == "Sqrt" else None) or {}
                )
                scale, offset = terms.get(_term(x, root)), terms.pop((), np.zeros(()))
                if (
                    scale is None
                    or not isinstance(width, int)
                    or not _equals(terms, {_term(x, root): scale, _term(mean, root): -scale})
                ):
                    continue
                if all(each.size == 1 or each.size == each.shape[-1] == width for each in (scale, offset)):
                    rows = [np.broadcast_to(each.ravel(), [width]).astype(np.float32) for each in (scale, offset)]
                    if len(self._facts.shape(node.outputs[0]) or ()) == len(self._facts.shape(x) or ()):
                        yield node, LayerNorm((x,), epsilon.item(), *rows)

    def _moments(self, variance: Value) -> tuple[Value, Value] | None:
        """The tensor and its mean, if a value is the variance over that tensor's last axis."""
        squares = self._averaged(variance)
        if squares is None or self._facts.analyses.is_opaque(node := squares.node):
            return None
        if node.op == "Square":
            node = self._source(node.inputs[0]).node
            if node.op != "Sub" or self._facts.analyses.is_opaque(node):
                return None
        elif node.op != "SquaredDifference":
            return None
        x, mean = map(self._source, node.inputs)
        return (x, mean) if self._averaged(mean) is x else None

    def _averaged(self, value: Value) -> Value | None:
        """The tensor of which a value is the mean over the last axis, which it keeps."""
        node = value.node
        if node.op != "Mean" or not node.attrs["keep_dims"] or self._facts.analyses.is_opaque(node):
            return None
        axes, shape = self._facts[node.inputs[1]].constant(), self._facts.shape(node.inputs[0])
        is_last = axes is not None and shape and axes.ravel().tolist() in ([-1], [len(shape) - 1])
        return self._source(node.inputs[0]) if is_last else None

    def _source(self, value: Value) -> Value:
        while value.node.op in _COPIES and not self._facts.analyses.is_opaque(value.node):
            value = value.node.inputs[0]
        return value

    def _constant(self, value: Value) -> Array | None:
        tensor = self._facts.analyses.constant(value)
        is_small = tensor and math.prod(tensor.shape or ()) <= _MAX_COEFFICIENTS  # type: ignore[arg-type]
        return tensor.numpy().astype(np.float64) if tensor and is_small else None

    def _ancestors(self, value: Value) -> Iterator[Value]:
        """A value and those that it is a constant multiple of."""
        for _ in range(_MAX_DEPTH):
            yield (value := self._source(value))
            operands = [each for each in value.node.inputs if not self._facts.analyses.constant(each)]
            if value.node.op not in _ARITHMETIC or len(operands) != 1:
                return
            value = operands[0]

    def _arithmetic_after(self, core: Node) -> list[Node]:
        found, last = [], [core]
        for _ in range(_MAX_DEPTH):
            last = list(
                dict.fromkeys(use.node for node in last for _, use in node.output_uses() if use.node.op in _ARITHMETIC)
            )
            found += last
        return found

    def _expand(
        self, value: Value, atoms: set[Value], inverted: Value | None = None, depth: int = _MAX_DEPTH
    ) -> _Polynomial | None:
        """A value as a polynomial in some others, if it is one. The atom `inverted` stands for its own reciprocal."""
        value = self._source(value)
        node = value.node
        if value in atoms:
            return None if value is inverted else {_term(value): np.ones(())}
        if (constant := self._constant(value)) is not None:
            return {(): constant}
        if (
            not depth
            or node.op not in _ARITHMETIC
            or self._facts.analyses.is_opaque(node)
            or node.attrs.get("data_format") == "NCHW"
        ):
            return None
        left = self._expand(node.inputs[0], atoms, inverted, depth - 1)
        if left is None or node.op == "Neg":
            return left and {term: -factor for term, factor in left.items()}
        if node.op == "RealDiv":
            if self._source(node.inputs[1]) is inverted and inverted:
                return _times(left, {_term(inverted): np.ones(())})
            divisor = self._constant(node.inputs[1])
            return None if divisor is None or not divisor.all() else _times(left, {(): 1 / divisor})
        right = self._expand(node.inputs[1], atoms, inverted, depth - 1)
        if right is None or node.op == "Mul":
            return right and _times(left, right)
        sign = -1 if node.op == "Sub" else 1
        return {term: left.get(term, 0) + sign * right.get(term, 0) for term in left.keys() | right.keys()}  # type: ignore[misc]


def _term(*factors: Value) -> tuple[int, ...]:
    return tuple(sorted(map(id, factors)))


def _times(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    result: _Polynomial = {}
    for one, factor in left.items():
        for other, weight in right.items():
            term = tuple(sorted((*one, *other)))
            result[term] = result.get(term, 0) + factor * weight
    return result


def _equals(found: _Polynomial | None, wanted: dict[tuple[int, ...], Array] | dict[tuple[int, ...], float]) -> bool:
    """Whether the coefficients agree but for float32's rounding, and broadcast no further."""
    if found is None or found.keys() != wanted.keys():
        return False
    return all(
        np.shape(found[term]) == np.shape(factor) and np.allclose(found[term], factor, 2e-7, 0)
        for term, factor in wanted.items()
    )
