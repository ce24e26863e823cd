"""Finding the groups of nodes that other formats have one op for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.dialect.traits import BATCH_NORMS
from graphxform.export.facts import Facts
from graphxform.export.polynomials import MAX_COEFFICIENTS, SUMS, Algebra, Term, equals, term
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value

TANH_SLOPE, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715

# The argument of each function that Gelu is written with, as the coefficients of the powers of x.
_GELU_ARGUMENTS = {
    "Erf": {1: math.sqrt(0.5)},
    "Erfc": {1: -math.sqrt(0.5)},
    "Tanh": {1: TANH_SLOPE, 3: TANH_SLOPE * TANH_CUBIC},
}


@dataclass(frozen=True)
class Gelu:
    """`x / 2 * (1 + erf(x / √2))`, or its approximation by tanh."""

    inputs: tuple[Value]
    is_approximate: bool


@dataclass(frozen=True)
class LayerNorm:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset` over the last axes, whose shape the scale has."""

    inputs: tuple[Value]
    epsilon: float
    scale: Array
    offset: Array


Fusion = Gelu | LayerNorm
_Found = Iterator[tuple[Node, Fusion]]


def find_fusions(facts: Facts, graph: Graph) -> dict[Node, Fusion]:
    """Each node whose output is proved to be a fused op's. The proof multiplies out the arithmetic that leads to it."""
    matcher, found = _Matcher(facts), dict[Node, Fusion]()
    rules = dict.fromkeys(_GELU_ARGUMENTS, matcher.gelus) | dict.fromkeys(("Rsqrt", "Sqrt"), matcher.layer_norms)
    rules |= dict.fromkeys(BATCH_NORMS, matcher.batch_norms_of_rows)
    for core in graph.with_ops(rules.keys()):
        if core.outputs[0].dtype == DType.float32 and not facts.analyses.is_opaque(core):
            found.update(rules[core.op](core))
    return {node: fusion for node, fusion in found.items() if node.outputs[0] not in facts.sensitive}


class _Matcher(Algebra):
    def gelus(self, core: Node) -> _Found:
        curve = core.outputs[0]
        for x in self.before(core.inputs[0]):
            argument = {term(*[x] * power): factor for power, factor in _GELU_ARGUMENTS[core.op].items()}
            if equals(self.expand(core.inputs[0], {x}), argument):
                wanted = {term(x, curve): 0.5} | ({} if core.op == "Erfc" else {term(x): 0.5})
                for node in self.after(core):
                    if equals(self.expand(node.outputs[0], {x, curve}), wanted):
                        yield node, Gelu((x,), core.op == "Tanh")

    def layer_norms(self, core: Node) -> _Found:
        summands, root = self.operands(core.inputs[0], *SUMS), core.outputs[0]
        for variance, added in zip(summands, summands[::-1], strict=True):
            epsilon, moments = self.constant(added), self._moments(variance)
            if epsilon is None or epsilon.size != 1 or not epsilon.item() > 0 or moments is None:
                continue
            x, mean, count = moments
            for node in self.after(core):
                terms = self.expand(node.outputs[0], {x, mean, root}, inverted=root if core.op == "Sqrt" else None)
                if terms and (scale := terms.get(term(x, root))) is not None:
                    wanted = {term(x, root): scale, term(mean, root): -scale}
                    yield from self._scaled(node, terms, wanted, x, count, epsilon.item())

    def batch_norms_of_rows(self, core: Node) -> _Found:
        """tf-keras reshapes each row to a channel, normalizes by the batch's own statistics, and reshapes back."""
        if not core.attrs["is_training"] or core.attrs["data_format"] != "NCHW":
            return
        rows, ones, zeros = core.inputs[:3]
        shape, reshaped = self._facts.shape(rows) or (), self.operands(rows, "Reshape")
        if len(shape) != 4 or shape[0] != 1 or not (self.is_filled(ones, 1) and self.is_filled(zeros, 0)):
            return
        own = self._facts.shape(reshaped[0]) if reshaped else None
        size = _static_size(shape[2:])
        count = next((n for n in range(1, len(own or ()) + 1) if _static_size((own or ())[-n:]) == size), 0)
        if not (own and size and count and core.attrs["epsilon"] > 0) or None in own:
            return
        for back in (use.node for use in core.outputs[0].uses):
            normal = back.outputs[0] if back.op == "Reshape" else None
            if normal and self.op(normal) and self._facts.shape(normal) == own:
                for node in (back, *self.after(back)):
                    terms = self.expand(node.outputs[0], {normal})
                    if terms and (scale := terms.get(term(normal))) is not None:
                        wanted = {term(normal): scale}
                        yield from self._scaled(node, terms, wanted, reshaped[0], count, core.attrs["epsilon"])

    def _scaled(
        self, node: Node, terms: dict[Term, Array], wanted: dict[Term, Array], x: Value, count: int, epsilon: float
    ) -> _Found:
        """The layer norm over `count` axes, if a node is the wanted terms and an offset. The first has the scale."""
        scale, offset = next(iter(wanted.values())), terms.pop((), np.zeros(()))
        shape = self._facts.shape(x) or ()
        row: tuple[int, ...] = tuple(shape[-count:])  # type: ignore[arg-type]
        if not equals(terms, wanted) or not 0 < _static_size(row) <= MAX_COEFFICIENTS:
            return
        if len(self._facts.shape(node.outputs[0]) or ()) != len(shape):
            return
        padded = (*[1] * (len(shape) - count), *row)
        pairs = (pair for each in (scale, offset) for pair in zip(each.shape[::-1], padded[::-1], strict=False))
        if all(size in (1, full) for size, full in pairs):
            scale, offset = (np.broadcast_to(each, padded).reshape(row).astype(np.float32) for each in (scale, offset))
            yield node, LayerNorm((x,), epsilon, scale, offset)

    def _moments(self, variance: Value) -> tuple[Value, Value, int] | None:
        """The tensor, its mean and the number of axes, if a value is the variance over that tensor's last axes.

        The mean of the squares less the square of the mean is not taken for one: at a large mean it is far from it.
        """
        variance, residue = self._uncorrected(variance)
        if not (averaged := self._averaged(variance)):
            return None
        squares, count = averaged
        pair = self.operands(squares, "SquaredDifference")
        if deviation := self._squared(squares):
            pair = self.operands(deviation, "Sub")
        if residue and self._averaged(residue) != (deviation, count):
            return None
        orders = zip(pair, pair[::-1], strict=True)
        return next(((x, mean, count) for x, mean in orders if self._averaged(mean) == (x, count)), None)

    def _uncorrected(self, variance: Value) -> tuple[Value, Value | None]:
        """`v` and `r` of `max(v - r², 0)`. Keras 3 so takes out the deviations' mean, which is rounding error."""
        bounded = self.operands(variance, "Maximum")
        if bounded and self._facts[bounded[1]].scalar() == 0:
            variance = bounded[0]
        parts = self.operands(variance, "Sub")
        residue = self._squared(parts[1]) if parts else None
        return (parts[0], residue) if residue else (variance, None)

    def _squared(self, value: Value) -> Value | None:
        """The tensor of which a value is the square."""
        factors = self.operands(value, "Square", "Mul", "Pow")
        if factors and value.node.op == "Pow":
            return factors[0] if self._facts[factors[1]].scalar() == 2 else None
        return factors[0] if len(set(factors)) == 1 else None

    def _averaged(self, value: Value) -> tuple[Value, int] | None:
        """The tensor of which a value is the mean over the last axes, which it keeps, and their number."""
        operands = self.operands(value, "Mean")
        if not operands or not value.node.attrs["keep_dims"]:
            return None
        axes, rank = self._facts[operands[1]].constant(), len(self._facts.shape(operands[0]) or ())
        if axes is None or not axes.size or not rank:
            return None
        is_last = sorted((axes.ravel() % rank).tolist()) == list(range(rank - axes.size, rank))
        return (operands[0], axes.size) if is_last else None


def _static_size(sizes: tuple[int | str | None, ...]) -> int:
    """The number of elements, or 0 if it is open."""
    return math.prod(size if isinstance(size, int) else 0 for size in sizes)
