"""The lattice of shape inference: comparing facts, and joining them where control flow meets."""

import numpy as np

from graphxform.dialect.dims import either
from graphxform.dialect.evaluation import SMALL
from graphxform.dialect.operation import Fact
from graphxform.dialect.types import Shape, TensorType
from graphxform.errors import TensorError


def are_equal(a: Fact, b: Fact) -> bool:
    """Whether two facts say the same."""
    return a.type == b.type and _same_elements(a, b)


def _same_elements(a: Fact, b: Fact) -> bool:
    if a.elements is b.elements:
        return True
    if a.elements is None or b.elements is None or a.type.shape != b.type.shape or (a.size or 0) > SMALL:
        return False
    try:
        first, second = np.asarray(a.array()), np.asarray(b.array())
    except TensorError:
        return False
    if first.dtype != second.dtype:
        return False
    return bool(first.tolist() == second.tolist() if first.dtype == object else first.tobytes() == second.tobytes())


def join(a: Fact, b: Fact) -> Fact:
    """What holds of a tensor that is one or the other. It is `a` itself if `b` adds nothing."""
    joined = Fact(_join_types(a.type, b.type), a.elements if _same_elements(a, b) else None)
    return a if joined.type == a.type and joined.elements is a.elements else joined


def _join_types(a: TensorType, b: TensorType) -> TensorType:
    alike = [x.dtype for x in a.subtypes] == [y.dtype for y in b.subtypes]
    shape: Shape | None = either(a.shape, b.shape)
    return TensorType(a.dtype, shape, map(_join_types, a.subtypes, b.subtypes) if alike else ())
