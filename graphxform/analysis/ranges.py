"""Bounds on the elements of a tensor, which tell arithmetic on sizes and indices from that on arbitrary numbers.

They are estimates in one respect: an open size, a product of such, and a trip count are all taken to be `_SIZE`.
"""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, floor, inf, isfinite, prod
from typing import NamedTuple

import numpy as np

from graphxform.analysis.analyses import Analyses
from graphxform.dialect import traits
from graphxform.dialect.containers import LIST_OPS
from graphxform.dialect.dtypes import DType
from graphxform.dialect.kernels.operands import INTEGERS
from graphxform.ir.closure import closure
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_SIZE = 4096


class Range(NamedTuple):
    """The least and the greatest element."""

    low: float = -inf
    high: float = inf
    is_sized: bool = False  # whether they follow from an open size

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


def _hull(ranges: Iterable[Range]) -> Range:
    lows, highs, sized = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), any(sized))


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high, a.is_sized or b.is_sized)


def _negative(a: Range) -> Range:
    return Range(-a.high, -a.low, a.is_sized)


def _product(a: Range, b: Range) -> Range:
    if a.is_sized and b.is_sized:
        return _hull([a, b, *([_negative(a), _negative(b)] if min(a.low, b.low) < 0 else [])])
    corners = [x * y if x and y else 0 for x in a[:2] for y in b[:2]]
    return Range(min(corners), max(corners), a.is_sized or b.is_sized)


def _whole_quotient(a: Range, b: Range) -> Range:
    return _rounded(_quotient(a, b)) if b.low > 0 else _hull([a, _negative(a)])


def _quotient(a: Range, b: Range) -> Range:
    least = 1 if b.is_sized and b.low <= 0 else b.low
    return _product(a, Range(1 / max(b.high, least), 1 / least)) if least > 0 else Range()


def _remainder(a: Range, b: Range) -> Range:
    return Range(0 if min(a.low, b.low) >= 0 else -b.magnitude, b.magnitude, b.is_sized)


def _rounded(a: Range) -> Range:
    return Range(floor(a.low), ceil(a.high), a.is_sized) if isfinite(a.magnitude) else a


# From the ranges of as many inputs as the function takes.
_FORMULAS: dict[str, tuple[int, Callable[..., Range]]] = {
    **dict.fromkeys(("Add", "AddV2"), (2, _sum)),
    **dict.fromkeys(("Div", "FloorDiv", "TruncateDiv"), (2, _whole_quotient)),
    **dict.fromkeys(("Mod", "FloorMod", "TruncateMod"), (2, _remainder)),
    **dict.fromkeys(("Floor", "Ceil", "Round", "Rint"), (1, _rounded)),
    **dict.fromkeys(("Abs", "Relu"), (1, lambda a: Range(0, a.magnitude, a.is_sized))),
    **dict.fromkeys(("Sign", "Tanh", "Sin", "Cos"), (0, lambda: Range(-1, 1))),
    **dict.fromkeys(("ZerosLike", "OnesLike", "Sigmoid", "Softmax", *traits.UNIFORM), (0, lambda: Range(0, 1))),
    "Sub": (2, lambda a, b: _sum(a, _negative(b))),
    "Neg": (1, _negative),
    "Mul": (2, _product),
    "Square": (1, lambda a: _product(a, a)),
    "Sqrt": (1, lambda a: Range(0, a.magnitude**0.5, a.is_sized)),
    "RealDiv": (2, _quotient),
    "Maximum": (2, lambda a, b: Range(max(a.low, b.low), max(a.high, b.high), a.is_sized or b.is_sized)),
    "Minimum": (2, lambda a, b: Range(min(a.low, b.low), min(a.high, b.high), a.is_sized or b.is_sized)),
    "Range": (2, lambda a, b: _hull([a, b])),
}
# The slots whose elements an op's first output consists of, apart from zeros.
_PICKED = {
    **traits.MOVED_INPUTS,
    **dict.fromkeys(traits.RETURNS_INPUT - {"IdentityN"}, slice(1)),
    **dict.fromkeys("Max Min Mean MaxPool TopKV2 Unique UniqueWithCounts ListDiff MatrixDiag".split(), slice(1)),
    **dict.fromkeys((*traits.SELECTS, "Fill", "ClipByValue", "RandomUniformInt"), slice(1, None)),
    **dict.fromkeys(("PadV2", "TensorScatterUpdate"), slice(None, None, 2)),
    **dict.fromkeys(("OneHot", "SparseToDense"), slice(2, None)),
    "BroadcastArgs": slice(None),
}
_POSITIONS = traits.SHAPE_QUERIES | traits.ARG_REDUCTIONS
_POSITIONS |= set("Where Bucketize InvertPermutation Multinomial TensorListLength CTCGreedyDecoder".split())
_POSITIONS |= {f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")}
_WITH_POSITIONS = frozenset("TopKV2 Unique UniqueWithCounts ListDiff".split())  # in their later outputs
_SUMS = frozenset({"Sum", "Cumsum"})
_LOOKUPS = frozenset({*traits.GATHERS, "GatherNd"})
_TO_A_LOOKUP = traits.RESHAPING | traits.IDENTITIES | {"Cast"}


class Ranges:
    """Works out the range of a value when it is asked for."""

    def __init__(self, analyses: Analyses) -> None:
        self._analyses = analyses
        self._known: dict[Value, Range] = {}

    def __getitem__(self, wanted: Value) -> Range:
        known, stack, begun = self._known, [wanted], dict[Value, tuple[Sequence[Value], Callable[..., Range]]]()
        while stack:
            value = stack[-1]
            if value not in known and value not in begun:
                begun[value] = self._formula(value)
                stack += [operand for operand in begun[value][0] if operand not in begun]
            elif stack.pop() not in known:
                operands, formula = begun[value]  # of which one that is still not known comes round a loop
                found, whole = formula(*(known.get(each) or _of_dtype(each) for each in operands)), _of_dtype(value)
                known[value] = found if whole.low <= found.low and found.high <= whole.high else whole
        return known[wanted]

    def origins(self, value: Value) -> list[Value]:
        """The values whose elements this one only passes on, also through calls, loops and lists."""
        return [each for each in closure([value], self._picked) if not self._picked(each)]

    def _picked(self, value: Value) -> Sequence[Value]:
        node = value.node
        if self._analyses.is_opaque(node) or (node.op in _WITH_POSITIONS and value.port):
            return ()
        if node.op in LIST_OPS and node.op not in _POSITIONS:
            slots = (LIST_OPS[node.op].item, LIST_OPS[node.op].rows)
            return [each for slot, each in enumerate(node.inputs) if slot in slots or each.dtype == DType.variant]
        return node.inputs[_PICKED[node.op]] if node.op in _PICKED else self._analyses.value_flow.predecessors(value)

    def _formula(self, value: Value) -> tuple[Sequence[Value], Callable[..., Range]]:
        """The values that a range follows from, and how."""
        node = value.node
        if value.dtype == DType.variant:  # an empty list
            return (), lambda: Range(0, 0)
        if (array := self._analyses.fact(value).constant()) is not None and array.dtype.kind in "biuf":
            return (), lambda: Range(float(array.min()), float(array.max())) if array.size else Range(0, 0)
        if self._analyses.is_opaque(node):
            return (), lambda: self._of_input(value)
        if self._picked(value) or self._step(value):
            return self._passed_on(value)
        if node.op in _POSITIONS or node.op in _WITH_POSITIONS:
            sizes = self._analyses.fact(node.inputs[0]).type.shape or ()
            static = [size for size in sizes if isinstance(size, int)]
            most = prod(static) if node.op == "Size" else max(static, default=0)
            return (), lambda: Range(0, max(most, _SIZE), True) if value.dtype in INTEGERS else Range()
        if node.op == "Cast":
            return node.inputs, _rounded if value.dtype in INTEGERS else lambda a: a
        if node.op == "Prod":
            return node.inputs[:1], lambda a: a if a.is_sized else Range()
        if node.op in _SUMS:
            count = self._analyses.fact(node.inputs[0]).size
            terms = Range(0, _SIZE, True) if count is None else Range(0, count)
            return node.inputs[:1], lambda a: _product(a, terms)
        arity, formula = _FORMULAS.get(node.op, (0, Range))
        return node.inputs[:arity], formula

    def _of_input(self, fed: Value) -> Range:
        """An input that holds positions, as token ids do, is bounded by its table: a run fails for any others."""

        def onward(value: Value) -> Iterable[Value]:
            return (node.outputs[0] for node, slot in value.uses if _passes_on(node, slot))

        uses = (use for value in closure([fed], onward) for use in value.uses) if fed.dtype in INTEGERS else ()
        tables = [node.inputs[0] for node, slot in uses if node.op in _LOOKUPS and slot == 1]
        shapes = (self._analyses.fact(table).type.shape or [None] for table in tables)
        largest = [max(size if isinstance(size, int) else _SIZE for size in shape) for shape in shapes]
        return Range(0, min(largest), min(largest) == _SIZE) if largest else Range()

    def _passed_on(self, value: Value) -> tuple[Sequence[Value], Callable[..., Range]]:
        def sources(each: Value) -> Sequence[Value]:
            return each.node.inputs[:1] if self._step(each) else self._picked(each)

        reached = closure([value], sources)
        counted = [Range(min(s, 0) * _SIZE, max(s, 0) * _SIZE, True) for s in map(self._step, reached) if s]
        has_zeros = any(each.node.op in ("Pad", "MatrixBandPart", "MatrixDiag") for each in reached)

        def formula(*starts: Range) -> Range:
            found = _hull([*starts, Range(0, 0)] if has_zeros or not starts else starts)
            return _sum(found, _hull(counted)) if counted else found

        return [each for each in reached if not sources(each)], formula

    def _step(self, value: Value) -> float:
        """What is added in each iteration, if a value is the next one of a loop's counter. Otherwise 0."""
        node = value.node
        if node.op not in traits.SUMS or not node.graph.function:
            return 0
        step = self._analyses.fact(node.inputs[1]).scalar()
        if not isinstance(step, int) or value not in self.origins(node.inputs[0]):
            return 0
        return -step if node.op == "Sub" else step


def _of_dtype(value: Value) -> Range:
    if value.dtype == DType.bool_:
        return Range(0, 1)
    if value.dtype not in INTEGERS:
        return Range()
    limits = np.iinfo(str(value.dtype.base))
    return Range(limits.min, limits.max)


def _passes_on(node: Node, slot: int) -> bool:
    """Whether a position that is out of range stays so. A selection must only count negative ones from the end."""
    if node.op in traits.SELECTS:
        other = node.inputs[3 - slot].node if slot else node
        return other.op in traits.SUMS and node.inputs[slot] in other.inputs
    return node.op in _TO_A_LOOKUP and node.outputs[0].dtype in INTEGERS and slot == 0
