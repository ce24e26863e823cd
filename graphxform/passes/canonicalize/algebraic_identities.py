"""Rules such as `x + 0 = x` and `x * 1 = x`, and for a Select with a constant condition."""

from graphxform import Node, Rewriter, Value, rule
from graphxform.passes.canonicalize.operands import filled, fits, may_be_all

_EITHER_SIDE = {"Mul": 1, "Add": 0, "AddV2": 0, "LogicalAnd": True, "LogicalOr": False}
_ON_THE_RIGHT = _EITHER_SIDE | {"Sub": 0, "Div": 1, "RealDiv": 1, "DivNoNan": 1}
_COUNTS = "neutral operands removed"


@rule(*_ON_THE_RIGHT, counts=_COUNTS)
def drop_right_operand(node: Node, rw: Rewriter) -> Value | None:
    """`x * 1`, `x / 1`, `x + 0` and their kin."""
    kept, other = node.inputs
    return _beside(kept, other, _ON_THE_RIGHT[node.op], rw)


@rule(*_EITHER_SIDE, counts=_COUNTS)
def drop_left_operand(node: Node, rw: Rewriter) -> Value | None:
    """`1 * x`, `0 + x` and their kin."""
    other, kept = node.inputs
    return _beside(kept, other, _EITHER_SIDE[node.op], rw)


def _beside(kept: Value, other: Value, neutral: int, rw: Rewriter) -> Value | None:
    if not may_be_all(other, neutral):
        return None
    number, like = filled(other, rw)
    return kept if number == neutral and fits(like, kept, rw) else None


@rule("BiasAdd", "BiasAddV1", counts=_COUNTS)
def drop_bias(node: Node, rw: Rewriter) -> Value | None:
    """A bias of zeros, which cannot enlarge its input."""
    return node.inputs[0] if filled(node.inputs[1], rw).number == 0 else None


@rule("Select", "SelectV2", counts="choices resolved")
def choose(node: Node, rw: Rewriter) -> Value | None:
    """A condition that is the same everywhere. Only SelectV2 broadcasts."""
    holds, like = filled(node.inputs[0], rw)
    taken, other = node.inputs[1:] if holds else node.inputs[:0:-1]
    return taken if node.op == "Select" or (fits(like, taken, rw) and fits(other, taken, rw)) else None
