"""The values of an input at which an op changes its behaviour, such as the bound of a clip."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from graphxform.dialect.traits import EQUALITIES, EXTREMA, ORDERINGS
from graphxform.ir.value import Use, Value

SMALL_CONSTANT = 16  # elements, as in a mean for each channel or the boundaries of some buckets

_LARGEST = 1e6  # what lies beyond stands for infinity
_COMPARISONS = ORDERINGS | EQUALITIES | {"UpperBound", "LowerBound"}
_CLIPS = EXTREMA | {"ClipByValue"}
# The ops that keep part of their input's range as it is, with the points at which that part ends.
_BENDS = {"Relu": [0], "Relu6": [0, 6], "LeakyRelu": [0], "Elu": [0], "Abs": [0]}
_WHOLE = range(-4, 13)
_STEPS = {
    **dict.fromkeys(("Floor", "Ceil"), tuple(map(float, _WHOLE))),
    **dict.fromkeys(("Round", "Rint"), tuple(number + 0.5 for number in _WHOLE)),
}


class Affine(NamedTuple):
    """How a tensor follows from an input: as `scale * input + offset`."""

    scale: float = 1.0
    offset: float = 0.0

    def solve(self, results: Iterable[float]) -> list[float]:
        """Return the inputs that give some results."""
        inputs = ((result - self.offset) / self.scale for result in results)
        return [value for value in inputs if abs(value) <= _LARGEST]


def cross(use: Use, before: Affine, elements: Callable[[Value], list[float]]) -> tuple[list[float], Affine | None]:
    """Return the thresholds of one use of a tensor, and how the op's result follows from the input if that is known.

    `elements` gives the elements of a small constant.
    """
    node, slot = use
    if node.op in _BENDS:
        return before.solve(_BENDS[node.op]), before
    if node.op in _STEPS:
        return before.solve(_STEPS[node.op]), None
    if node.op == "Bucketize":
        return before.solve(node.attrs["boundaries"]), None
    if node.op == "Neg":
        return [], Affine(-before.scale, -before.offset)
    if node.op not in _COMPARISONS and node.op not in _CLIPS and node.op not in _ARITHMETIC:
        return [], None
    constants = [c for other, value in enumerate(node.inputs) if other != slot for c in elements(value)]
    if node.op in _COMPARISONS:
        return before.solve(constants), None
    if node.op in _CLIPS:
        return before.solve(constants), before
    results = [_ARITHMETIC[node.op](before, constant, slot) for constant in constants]
    maps = [after for after in results if after and after.scale and all(map(math.isfinite, after))]
    zeros = [point for after in maps for point in after.solve([0])]  # where a root, a logarithm or a quotient breaks
    return zeros, maps[0] if maps else None


def _add(before: Affine, constant: float, _: int) -> Affine:
    return Affine(before.scale, before.offset + constant)


def _subtract(before: Affine, constant: float, slot: int) -> Affine:
    if slot:
        return Affine(-before.scale, constant - before.offset)
    return Affine(before.scale, before.offset - constant)


def _multiply(before: Affine, constant: float, _: int) -> Affine:
    return Affine(before.scale * constant, before.offset * constant)


def _divide(before: Affine, constant: float, slot: int) -> Affine | None:
    if slot or not constant:
        return None
    return Affine(before.scale / constant, before.offset / constant)


_ARITHMETIC: dict[str, Callable[[Affine, float, int], Affine | None]] = {
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), _add),
    "Sub": _subtract,
    "Mul": _multiply,
    "RealDiv": _divide,
}
