"""What the rules of `simplify` ask of an operand: whether it is one number throughout, and what shape it has."""

from typing import Any, NamedTuple

from graphxform import Rewriter, Tensor, Value
from graphxform.dialect.control_flow import BRANCHING, ENTER
from graphxform.dialect.kernels.operands import BOOL, REALS
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import elements_of
from graphxform.ir.boundary import Argument

_LIKE = {"OnesLike": 1, "ZerosLike": 0}
_MAY_BE_FILLED = frozenset({*_LIKE, *ENTER, *BRANCHING, "Cast", "Fill", "BroadcastTo", "Identity"})
_PLAIN = REALS | BOOL


class Filled(NamedTuple):
    """A tensor whose elements are all one number. It has the shape of `like`, or is a scalar."""

    number: Any
    like: Value | None


def known(value: Value, rw: Rewriter) -> Array | None:
    """The elements of a constant, also of one that is passed into a loop, a branch or a function."""
    analyses, node = rw.analyses, value.node
    if tensor := analyses.constant(value):
        return elements_of(tensor)
    source = node.inputs[0].node if node.op == "Identity" else node
    is_passed_in = source.op in ENTER or source.op in BRANCHING or isinstance(source, Argument)
    return analyses.fact(value).constant() if is_passed_in else None


def may_be_all(value: Value, number: int) -> bool:
    """A quick test, which most operands fail, of whether `filled` could find a number."""
    node = value.node
    if node.op != "Const":
        return node.op in _MAY_BE_FILLED or isinstance(node, Argument)
    attr = node.attrs.raw.get("value")
    return attr is not None and attr.kind == "tensor" and _first_element(attr.value) == number


def _first_element(tensor: Tensor) -> object:
    elements = elements_of(tensor)
    return elements.item(0) if elements is not None and elements.size else None


def filled(value: Value, rw: Rewriter) -> Filled:
    """Match a tensor of one number. Declines for any other."""
    if value.dtype not in _PLAIN:
        rw.decline()
    if value.node.op != "Cast":
        return _made_of_one(value, rw)
    source = rw.producer(value, shared=True).inputs[0]
    found = _made_of_one(source, rw) if source.dtype in _PLAIN else rw.decline()
    return found if found.number in (0, 1) else rw.decline()  # which every type holds


def _made_of_one(value: Value, rw: Rewriter) -> Filled:
    op = value.node.op
    if op in _LIKE:
        return Filled(_LIKE[op], rw.producer(value, shared=True).inputs[0])
    if op in ("Fill", "BroadcastTo"):
        sizes, content = value.node.inputs[:: 1 if op == "Fill" else -1]
        number = _only_number(content, rw).item(0)
        rw.producer(value, shared=True)
        return Filled(number, measured(sizes, rw) or value)
    elements = _only_number(value, rw)
    return Filled(elements.item(0), value if elements.ndim else None)


def _only_number(value: Value, rw: Rewriter) -> Array:
    """The elements of a constant, if they are equal. The two ends tell most weights apart without a scan."""
    elements = known(value, rw)
    if elements is None or not elements.size or elements.item(0) != elements.item(-1):
        rw.decline()
    return elements if elements.size <= 2 or (elements == elements.flat[0]).all() else rw.decline()


def measured(sizes: Value, rw: Rewriter) -> Value | None:
    """Match a Shape op, and return its input. That tells of a shape even where no rank is known."""
    if sizes.node.op == "Shape" and rw.guard.may_look_through(sizes.node):
        return rw.producer(sizes, shared=True).inputs[0]
    return None


def same_shape(a: Value, b: Value, rw: Rewriter) -> bool:
    """Whether two values are proved to have one shape."""
    shape = rw.shape(a)
    return shape is not None and None not in shape and shape == rw.shape(b)


def fits(operand: Value | None, whole: Value, rw: Rewriter) -> bool:
    """Whether broadcasting against an operand, or a scalar if it is None, is proved to leave a value's shape."""
    if operand is None or operand is whole:
        return True
    constant = rw.analyses.constant(operand)
    small = constant.shape if constant else rw.shape(operand)
    if not small:
        return small is not None
    large = rw.shape(whole)
    if large is None or len(small) > len(large):
        return False
    return all(a == 1 or (a is not None and a == b) for a, b in zip(reversed(small), reversed(large), strict=False))
