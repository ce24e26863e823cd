"""Ops that build, read or replace the diagonals of matrices."""

from graphxform.dialect.dims import same, total
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.layout import less
from graphxform.dialect.types import Dim


@rule("Diag")
def _diag(op: Operation) -> RuleResult:
    shape = op.shape(0)
    return None if shape is None else shape + shape


@rule("DiagPart")
def _diag_part(op: Operation) -> RuleResult:
    shape = op.shape(0)
    return None if shape is None else same(shape[: len(shape) // 2], shape[len(shape) // 2 :])


@rule("MatrixBandPart")
def _band_part(op: Operation) -> RuleResult:
    return op.shape(0)


@rule("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _matrix_diag(op: Operation) -> RuleResult:
    shape, band = op.shape(0), _band(op, 1)
    if shape is None or band is None:
        return None
    lower, upper = band
    rows, columns = (op.integer(2), op.integer(3)) if len(op.facts) > 1 else (-1, -1)
    below, above = max(-upper, 0), max(lower, 0)
    if rows == columns == -1:  # the smallest square that holds the diagonals
        below = above = max(below, above)
    elif None in (rows, columns):  # which may be -1, and so decide whether the matrix is square
        rows, columns = (None if size == -1 and below != above else size for size in (rows, columns))
    return (
        *shape[: -1 if lower == upper else -2],
        total([shape[-1], below]) if rows == -1 else rows,
        total([shape[-1], above]) if columns == -1 else columns,
    )


@rule("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _matrix_diag_part(op: Operation) -> RuleResult:
    shape, band = op.shape(0), _band(op, 1)
    if shape is None or band is None:
        return None
    lower, upper = band
    length = _smaller(less(shape[-2], max(-upper, 0)), less(shape[-1], max(lower, 0)))
    return (*shape[:-2], length) if lower == upper else (*shape[:-2], upper - lower + 1, length)


@rule("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _matrix_set_diag(op: Operation) -> RuleResult:
    diagonals, band = op.shape(1), _band(op, 2)
    if diagonals is None or band is None:
        return op.shape(0)
    return same(op.shape(0), (*diagonals[: -1 if band[0] == band[1] else -2], None, None))


def _band(op: Operation, slot: int) -> tuple[int, int] | None:
    """The lowest and the highest diagonal. The first version of each op has only the main one."""
    offsets = op.known_integers(slot) if slot < len(op.facts) else [0]
    return (offsets[0], offsets[-1]) if offsets else None


def _smaller(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return a if a == b else 0 if 0 in (a, b) else None
