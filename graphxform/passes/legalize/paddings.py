"""Subtracting crops from paddings, when both may be computed at run time from the size of the input."""

from collections import Counter

from graphxform import Node, Value
from graphxform.errors import TensorError
from graphxform.rewriting.guard import Guard

_Index = tuple[int, ...]
_Sum = Counter[tuple[Value, _Index] | None]  # the multiples of unknown elements, and under None a number

_MAX_DEPTH = 8
_MAX_ELEMENTS = 64
_OTHER_MASKS = ("begin_mask", "ellipsis_mask", "new_axis_mask")


def difference(a: Value, b: Value, index: _Index, guard: Guard) -> int | None:
    """`a[index] - b[index]`, if whatever is unknown in the two cancels."""
    total = _element(a, index, guard, _MAX_DEPTH)
    total.subtract(_element(b, index, guard, _MAX_DEPTH))
    number = total.pop(None, 0)
    return None if any(total.values()) else number


def number_at(value: Value, index: _Index, guard: Guard) -> int | None:
    """An element of a small constant of integers."""
    fact = guard.analyses.fact(value)
    try:
        array = fact.array() if fact.is_constant and (fact.size or 0) <= _MAX_ELEMENTS else None
        return None if array is None else int(array[index])
    except (TensorError, IndexError, TypeError):
        return None


def _element(value: Value, index: _Index, guard: Guard, depth: int) -> _Sum:
    if (number := number_at(value, index, guard)) is not None:
        return Counter({None: number})
    terms = _terms(value, index, guard) if depth and guard.may_replace(value.node) else []
    total: _Sum = Counter() if terms else Counter({(value, index): 1})
    for term in terms:
        total.update(_element(*term, guard, depth - 1))
    return total


def _terms(value: Value, index: _Index, guard: Guard) -> list[tuple[Value, _Index]]:
    """The elements of its producer's inputs that add up to an element of a value. Empty if that is not known."""
    node, type = value.node, guard.analyses.fact(value).type
    if not type.is_static or type.rank != len(index):
        return []
    inputs = node.inputs
    if node.op == "Identity" or (node.op == "StridedSlice" and _takes_all(node, guard)):
        return [(inputs[0], index)]
    if node.op == "Pack" and node.attrs["axis"] == 0 and index and index[0] < len(inputs):
        return [(inputs[index[0]], index[1:])]
    if node.op in ("Add", "AddV2") and all(guard.analyses.fact(operand).type.shape == type.shape for operand in inputs):
        return [(operand, index) for operand in inputs]
    if node.op == "StridedSlice" and not index and guard.analyses.fact(inputs[0]).type.rank == 1:
        begin = None if any(node.attrs[mask] for mask in _OTHER_MASKS) else number_at(inputs[1], (0,), guard)
        return [] if begin is None or begin < 0 else [(inputs[0], (begin,))]
    return []


def _takes_all(node: Node, guard: Guard) -> bool:
    """Whether a StridedSlice with a result of static shape gives its whole input, in order."""
    whole, strides = node.inputs[0], node.inputs[3]
    if (
        node.attrs["new_axis_mask"]
        or guard.analyses.fact(whole).type.shape != guard.analyses.fact(node.outputs[0]).type.shape
    ):
        return False
    count = guard.analyses.fact(strides).size
    return count is not None and all(number_at(strides, (axis,), guard) == 1 for axis in range(count))
