"""Recognizing the functions of scalars with which XLA's ops reduce, scatter and sort.

A function that only compares and selects is told by its results, on numbers in every order that it can distinguish.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphxform import DType, Function, Node, Rewriter
from graphxform.analysis.reach import function_in
from graphxform.analysis.value_flow import behind
from graphxform.dialect.arrays import limits_of
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.operation import Array
from graphxform.dialect.traits import PASS_THROUGH
from graphxform.ir.closure import closure
from graphxform.ir.order import in_order

_DRAWS = 4096
_ORDER_OPS: dict[str, Callable[..., Array]] = {
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "IsNan": np.isnan,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
    "Select": np.where,
    "SelectV2": np.where,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "ZerosLike": np.zeros_like,
    # With these two and Bitcast, JAX orders floats by their bits.
    "BitwiseXor": np.bitwise_xor,
    "RightShift": np.right_shift,
}


class Combination(NamedTuple):
    """A way to combine two elements, as an elementwise op and as a reduction."""

    op: str
    reduction: str

    def neutral(self, dtype: DType) -> float:
        """The element that changes nothing."""
        if self.reduction not in ("Max", "Min"):
            return int(self.reduction in ("Prod", "All"))
        least, most = (-math.inf, math.inf) if dtype in FLOATS else (limits_of(dtype).min, limits_of(dtype).max)
        return least if self.reduction == "Max" else most


OVERWRITE = Combination("", "")
_PAIRS = {"AddV2": "Sum", "Mul": "Prod", "Maximum": "Max", "Minimum": "Min", "LogicalAnd": "All", "LogicalOr": "Any"}
COMBINATIONS = {op: Combination(op, reduction) for op, reduction in _PAIRS.items()}


class SortKey(NamedTuple):
    """How one operand of a sort decides the order, where those before it are tied."""

    slot: int
    descends: bool = False
    splits_zeros: bool = False  # whether -0 is below 0
    has_nan_last: bool = True


def combination_of(node: Node, rw: Rewriter, attr: str, *, may_overwrite: bool = False) -> Combination:
    """What a function of two scalars does. Declines for any other than the usual ones."""
    function = function_in(node, attr)
    arguments, result = [each.value for each in function.arguments], behind(function.results[0].inputs[0], PASS_THROUGH)
    if may_overwrite and result is arguments[-1]:
        return OVERWRITE
    found = COMBINATIONS.get("AddV2" if result.node.op == "Add" else result.node.op)
    if not found or {behind(value, PASS_THROUGH) for value in result.node.inputs} != set(arguments):
        rw.decline(f"its {attr} is none of sum, product, maximum, minimum, and, or")
    return found


def extremum_of(node: Node, rw: Rewriter) -> Combination:
    """Maximum or Minimum, if a reducer of values and positions keeps that value and the least of its positions."""
    function = function_in(node, "reducer")
    probes = _probes(function, [(0, 2), (1, 3)]) if len(function.arguments) == 4 else []
    if (results := probes and _evaluate(function, probes)) and probes[1].dtype.kind in "iu":
        x, here, y, there = probes
        is_nan, is_other_nan = x != x, y != y
        for op, beats in (("Maximum", x > y), ("Minimum", x < y)):
            takes = beats | is_nan | ((x == y) & (here < there))
            is_same = np.where(takes, here, there) == results[1]
            is_same &= (np.where(takes, x, y) == results[0]) | (is_nan | is_other_nan) & (results[0] != results[0])
            if (is_same | (is_nan & is_other_nan)).all():
                return COMBINATIONS[op]
    return rw.decline("its reducer is neither an argmax nor an argmin")


def sort_keys(node: Node, rw: Rewriter) -> list[SortKey]:
    """The keys of a comparator that orders by some of its operands in turn."""
    function, keys = function_in(node, "comparator"), []
    dtypes = [each.dtype for each in function.arguments[::2]]

    def precedes(slot: int, x: float, y: float) -> bool:
        given = [np.array([each if n == slot else 0], _numpy(t)) for n, t in enumerate(dtypes) for each in (x, y)]
        return bool((results := _evaluate(function, given)) and results[0].all())

    for slot, dtype in enumerate(dtypes):
        if precedes(slot, 0, 1) or precedes(slot, 1, 0):
            splits = dtype in FLOATS and (precedes(slot, -0.0, 0) or precedes(slot, 0, -0.0))
            keys.append(
                SortKey(slot, precedes(slot, 1, 0), splits, not (dtype in FLOATS and precedes(slot, np.nan, 0)))
            )
    probes = _probes(function, [(2 * slot, 2 * slot + 1) for slot in range(len(dtypes))])
    # A comparator to which NaN is neither less nor greater leaves the order open.
    unordered = [
        k.slot for k in keys if dtypes[k.slot] in FLOATS and k.has_nan_last and not precedes(k.slot, 0, np.nan)
    ]
    is_open = np.any([probe != probe for slot in unordered for probe in probes[2 * slot : 2 * slot + 2]], axis=0)
    results = _evaluate(function, probes)
    if not (keys and results and ((results[0] == _is_before(keys, probes)) | is_open).all()):
        rw.decline("its comparator does not order by its operands in turn")
    return keys


def _is_before(keys: Sequence[SortKey], probes: Sequence[Array]) -> Array:
    result = np.zeros(_DRAWS, bool)
    for key in reversed(keys):
        x, y = probes[2 * key.slot : 2 * key.slot + 2]
        levels = [(x != x, y != y) if key.has_nan_last else (y != y, x != x), (y, x) if key.descends else (x, y)]
        if key.splits_zeros:
            levels.append((np.signbit(levels[1][1]), np.signbit(levels[1][0])))
        for first, second in reversed(levels):
            result = (first < second) | (result & ~(first > second))
    return result


def _numpy(dtype: DType) -> str:
    return "float32" if dtype == DType.bfloat16 else str(dtype)


def _probes(function: Function, pairs: Sequence[tuple[int, int]]) -> list[Array]:
    """Values for each argument: edge cases, and numbers around the function's constants. A pair is often tied."""
    rng, probes = np.random.default_rng(0), {}
    constants = [np.asarray(node.attrs["value"]) for node in function.graph.with_ops({"Const"}, in_order=True)]
    for first, second in pairs:
        dtype = np.dtype(_numpy(function.arguments[first].dtype))
        own = [each.ravel()[:1] for each in constants if each.dtype == dtype]
        marks = np.concatenate([np.array([0, 1, 2, 100, -1, -2, -100]).astype(dtype), *own])
        if dtype.kind == "f":
            marks = np.append(marks[~np.isnan(marks)], np.array([-0.0, np.inf, -np.inf], dtype))
            near = [np.nextafter(marks, dtype.type(end)) for end in (np.inf, -np.inf)]
            marks = np.concatenate([marks, *near, np.full(3, np.nan, dtype)])
            if function.arguments[first].dtype == DType.bfloat16:
                marks = (marks.view(np.int32) >> 16 << 16).view(dtype)
        elif dtype.kind in "iu":
            marks = np.concatenate(
                [marks, marks + 1, marks - 1, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)]
            )
        probes[first] = rng.choice(marks, _DRAWS)
        probes[second] = np.where(rng.random(_DRAWS) < 0.4, probes[first], rng.choice(marks, _DRAWS))
    return [probes[slot] for slot in sorted(probes)]


def _evaluate(function: Function, arguments: Sequence[Array]) -> list[Array] | None:
    """The results for each element of the arguments, or None if the function does more than to compare and select."""
    known = {each.value: array for each, array in zip(function.arguments, arguments, strict=True)}
    results = [behind(each.inputs[0], PASS_THROUGH) for each in function.results]
    needed = closure((each.node for each in results), lambda node: [value.node for value in node.inputs])
    for node in in_order(needed):
        if node.outputs[0] in known or behind(node.outputs[0], PASS_THROUGH) is not node.outputs[0]:
            continue
        inputs, dtype = [known[behind(value, PASS_THROUGH)] for value in node.inputs], node.outputs[0].dtype
        if node.op in _ORDER_OPS:
            result = _ORDER_OPS[node.op](*inputs)
        elif node.op == "Const":
            result = np.asarray(node.attrs["value"])
        elif node.op == "Bitcast" and node.inputs[0].dtype == DType.bfloat16 and dtype == DType.int16:
            result = (inputs[0].view(np.int32) >> 16).astype(np.int16)
        elif node.op == "Bitcast" and inputs[0].itemsize == np.dtype(_numpy(dtype)).itemsize:
            result = inputs[0].view(_numpy(dtype))
        elif node.op == "Cast" and node.inputs[0].dtype in (DType.bool_, dtype):
            result = inputs[0].astype(_numpy(dtype))
        elif node.op in ("BroadcastTo", "Reshape") and not inputs[1].size:
            result = inputs[0]
        else:
            return None
        known[node.outputs[0]] = np.asarray(result)
    return [known[each] for each in results]
