"""Ops that work element by element, and ops that hand their input on."""

from itertools import zip_longest

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dims import broadcast, clash, same, same_dim
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.traits import BINARY, IDENTITIES, RETURNS_INPUT, SAME_SHAPES, UNARY
from graphxform.dialect.types import Shape, TensorType


@rule(" ".join(UNARY) + " ClipByValue DataFormatDimMap DataFormatVecPermute")
def _like_first_input(op: Operation) -> RuleResult:
    return op.shape(0)


@rule(" ".join(RETURNS_INPUT - IDENTITIES - {"EnsureShape"}))
@rule("Copy CopyHost DebugGradientIdentity DebugGradientRefIdentity DebugIdentity DebugIdentityV2 DebugIdentityV3")
def _pass_through(op: Operation) -> RuleResult:
    return op.facts[0].type


@rule("EnsureShape")
def _ensure_shape(op: Operation) -> RuleResult:
    return op.facts[0].type.with_shape(same(op.shape(0), _declared(op)))


@rule(" ".join(BINARY))
def _broadcasting(op: Operation) -> RuleResult:
    return broadcast(op.shape(0), op.shape(1))


@rule("Equal NotEqual")
def _equality(op: Operation) -> RuleResult:
    a, b = op.shape(0), op.shape(1)
    if a is None or b is None or op.attr("incompatible_shape_error"):
        return broadcast(a, b)
    # Shapes that do not broadcast now give a scalar, so even the rank depends on whether they do.
    pairs = [pair for pair in zip_longest(reversed(a), reversed(b), fillvalue=1) if 1 not in pair]
    if any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in pairs):
        return ()
    return broadcast(a, b) if all(x is not None and x == y for x, y in pairs) else None


@rule(" ".join(SAME_SHAPES))
def _all_alike(op: Operation) -> RuleResult:
    return same(*(type.shape for type in op.inputs))  # nothing checks AccumulateNV2's `shape` against them


@rule("Cross")
def _cross(op: Operation) -> RuleResult:
    shape = same(op.shape(0), op.shape(1))
    return None if shape is None else (*shape[:-1], same_dim(shape, -1, (3,), 0))


@rule("Betainc")
def _alike_or_scalar(op: Operation) -> RuleResult:
    shapes = [type.shape for type in op.inputs if type.shape != ()]
    return same(*shapes) if shapes else ()


@rule("Select")
def _select(op: Operation) -> RuleResult:
    condition, shape = op.shape(0), same(op.shape(1), op.shape(2))
    if condition is not None and len(condition) > 1:
        shape = same(shape, condition)
    elif condition and shape:  # a vector chooses whole rows
        shape = Shape((same_dim(shape, 0, condition, 0), *shape[1:]))
    return _chosen(op, shape)


@rule("SelectV2")
def _select_broadcasting(op: Operation) -> RuleResult:
    return _chosen(op, broadcast(op.shape(0), broadcast(op.shape(1), op.shape(2))))


@rule("Bitcast")
def _bitcast(op: Operation) -> RuleResult:
    shape = op.shape(0)
    before, after = (numpy_dtype(dtype.base).itemsize for dtype in (op.facts[0].type.dtype, op.output_dtypes[0]))
    if shape is None or before == after:
        return shape
    if before > after:
        return (*shape, before // after)
    if not shape or (isinstance(shape[-1], int) and shape[-1] != after // before):
        raise clash("the last dimension must make up one element", shape, (*shape[:-1], after // before))
    return shape[:-1]


def _chosen(op: Operation, shape: Shape | None) -> TensorType:
    """A choice between two handles holds what both of them hold."""
    _, then, otherwise = op.inputs
    return TensorType(then.dtype, shape, then.subtypes if then.subtypes == otherwise.subtypes else ())


def _declared(op: Operation) -> Shape | None:
    """The `shape` attribute, without names: the op checks only sizes."""
    shape = op.attr("shape")
    return None if shape is None else Shape(dim if isinstance(dim, int) else None for dim in shape)
