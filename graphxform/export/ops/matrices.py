"""Products, diagonals and decompositions of matrices."""

import math
from collections.abc import Sequence

from graphxform.dialect.axis_attrs import einsum_labels
from graphxform.dialect.dtypes import BYTES, HALVES, DType
from graphxform.dialect.traits import MATMULS
from graphxform.export import moves
from graphxform.export.builder import Builder, bytes_behind
from graphxform.export.expressions import Expr, Unsupported, product_shape
from graphxform.export.reducing import position, total
from graphxform.export.registry import translates
from graphxform.ir.node import Node


@translates(MATMULS)
def matmul(node: Node, b: Builder, x: Expr, y: Expr) -> Expr:
    names = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    dtype = node.outputs[0].dtype
    operands = [moves.ranked(each, 2) if node.op == "MatMul" else each for each in _as_bytes([x, y], dtype)]
    x, y = (moves.swapped(each) if node.attrs[name] else each for each, name in zip(operands, names, strict=True))
    return _product(x, y, dtype)


def _as_bytes(operands: Sequence[Expr], dtype: DType) -> Sequence[Expr]:
    """The factors of a product in int32 as eight-bit integers, if both are no more than that."""
    if dtype != DType.int32:
        return operands
    narrow = [each if each.dtype in BYTES else bytes_behind(each) for each in operands]
    return operands if None in narrow else list(filter(None, narrow))


def _product(x: Expr, y: Expr, dtype: DType) -> Expr:
    if any(each.shape is not None and each.rank < 2 for each in (x, y)):
        raise Unsupported("of a vector or a scalar")
    is_narrow = dtype == DType.int32 and {x.dtype, y.dtype} <= BYTES and 0 not in (x.size(-1), y.size(-2))
    if is_narrow and x.shape and y.shape and (product := x.builder.calculations.byte_matmul(x, y)):
        return product.shaped(product_shape(x, y))
    wide = DType.float32 if dtype in HALVES else dtype
    return x.to(wide) @ y.to(wide)


@translates("Einsum")
def einsum(node: Node, b: Builder, *inputs: Expr) -> Expr:
    """A product of batches of matrices. onnxruntime's Einsum crashes on empty tensors, and packs no weights."""
    *terms, result = einsum_labels(node.attrs["equation"], [each.rank for each in inputs])
    if len(set(result)) < len(result):
        raise Unsupported("that makes a diagonal")
    if len(inputs) == 1:
        return _arranged(inputs[0], terms[0], result)
    first, second = ("".join(dict.fromkeys(term)) for term in terms)
    batch = "".join(label for label in result if label in first and label in second)
    inner = "".join(label for label in first if label in second and label not in result)
    rows, columns = ("".join(label for label in result if label not in other) for other in (second, first))
    dtype, sums_first = inputs[0].dtype, bool(set(first + second) - set(result + inner))
    x, y = inputs if sums_first else _as_bytes(inputs, dtype)
    x, y = _arranged(x, terms[0], batch + rows + inner), _arranged(y, terms[1], batch + inner + columns)
    outer = [*moves.dims(x)[len(batch) :][: len(rows)], *moves.dims(y)[len(batch) + len(inner) :]]
    product = _product(_as_matrices(x, len(batch), len(rows)), _as_matrices(y, len(batch), len(inner)), dtype)
    if len(rows) != 1 or len(columns) != 1:
        product = moves.reshape(product, [*moves.dims(product)[:-2], *outer])
    return _arranged(product, batch + rows + columns, result)


def _arranged(x: Expr, labels: str, wanted: str) -> Expr:
    """A tensor with the wanted axes in their order, summed over the others. A repeated label takes a diagonal."""
    while repeated := next((label for label in labels if labels.count(label) > 1), ""):
        pair = [labels.index(repeated), labels.rindex(repeated)]
        others = [axis for axis in range(x.rank) if axis not in pair]
        x = _diagonal_of(x.builder.transpose(x, others + pair))
        labels = "".join(labels[axis] for axis in others) + repeated
    x = total(x, [axis for axis, label in enumerate(labels) if label not in wanted])
    kept = [label for label in labels if label in wanted]
    return x.builder.transpose(x, [kept.index(label) for label in wanted])


def _as_matrices(x: Expr, batch: int, rows: int) -> Expr:
    """A tensor with so many axes of a batch, and then so many merged as rows, and the rest as columns."""
    if rows == 1 and x.rank == batch + 2:
        return x
    b, sizes = x.builder, moves.dims(x)
    merged = [moves.product(b, group) for group in (sizes[batch : batch + rows], sizes[batch + rows :])]
    return moves.reshape(x, [*sizes[:batch], *merged])


def _offsets(b: Builder, rows: Expr, columns: Expr) -> Expr:
    """For each element of a matrix, how far it is above the main diagonal."""
    return moves.count_to(b, columns) - moves.unsqueeze(moves.count_to(b, rows), [1])


@translates("MatrixBandPart")
def band_part(node: Node, b: Builder, x: Expr, lower: Expr, upper: Expr) -> Expr:
    offsets, lower, upper = _offsets(b, moves.dim(x, -2), moves.dim(x, -1)), moves.index(lower), moves.index(upper)
    return (((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))).choose(x, moves.zero(b, x.dtype))


def _one_diagonal(k: Expr | None) -> int:
    low, high = (k.numbers("diagonals") * 2)[:2] if k else (0, 0)
    if low != high:
        raise Unsupported("of several diagonals")
    return int(low)


def _with_diagonal(x: Expr, diagonal: Expr, k: int, rows: Expr, columns: Expr) -> Expr:
    column = moves.pad_axis(diagonal, -1, max(-k, 0), rows - moves.dim(diagonal, -1) - max(-k, 0))
    return _offsets(x.builder, rows, columns).equals(k).choose(moves.unsqueeze(column, [-1]), x)


@translates("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def diagonal_matrix(node: Node, b: Builder, diagonal: Expr, *settings: Expr) -> Expr:
    k = _one_diagonal(settings[0] if settings else None)
    least = [moves.dim(diagonal, -1) + extra for extra in (max(-k, 0), max(k, 0))]
    given = [moves.index(each) for each in settings[1:3]] or [b.constant(-1)] * 2
    is_square = (given[0] < 0) & (given[1] < 0)
    rows, columns = (
        is_square.choose(least[0].at_least(least[1]), own.at_least(size))
        for own, size in zip(least, given, strict=True)
    )
    return _with_diagonal(settings[3] if settings else moves.zero(b, diagonal.dtype), diagonal, k, rows, columns)


@translates("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diagonal(node: Node, b: Builder, x: Expr, diagonal: Expr, k: Expr | None = None) -> Expr:
    return _with_diagonal(x, diagonal, _one_diagonal(k), moves.dim(x, -2), moves.dim(x, -1))


@translates("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def diagonal_part(node: Node, b: Builder, x: Expr, k: Expr | None = None, padding: Expr | None = None) -> Expr:
    return _diagonal_of(x, _one_diagonal(k))


def _diagonal_of(x: Expr, k: int = 0) -> Expr:
    if x.rank < 2:
        raise Unsupported("of a vector or a scalar")
    *batch, rows, columns = moves.dims(x)
    steps = moves.count_to(x.builder, (rows - max(-k, 0)).at_most(columns - max(k, 0)))
    return moves.gather(
        moves.reshape(x, [*batch, rows * columns]), (steps + max(-k, 0)) * columns + steps + max(k, 0), -1
    )


@translates("Diag")
def diagonal_tensor(node: Node, b: Builder, x: Expr) -> Expr:
    flat = moves.flatten(x)
    size = moves.dim(flat, 0)
    return moves.reshape(_offsets(b, size, size).equals(0).choose(flat, 0), moves.dims(x) * 2)


@translates("DiagPart")
def tensor_diagonal(node: Node, b: Builder, x: Expr) -> Expr:
    sizes = moves.dims(x)[: x.rank // 2]
    return moves.reshape(_diagonal_of(moves.reshape(x, [moves.product(b, sizes)] * 2)), sizes)


def _eliminated(x: Expr, right: Expr) -> tuple[Expr, Expr, Expr]:
    """Gauss-Jordan elimination with partial pivoting: `x⁻¹ @ right`, and the determinant's sign and logarithm."""
    b, size = x.builder, moves.dim(x, -1)
    b.kernel_dtype("Div", x.dtype)  # which refuses what is wider than the widest float
    rows = moves.unsqueeze(moves.count_to(b, size), [1])

    def step(k: Expr, work: Expr, sign: Expr, logarithm: Expr) -> tuple[None, list[Expr], list[Expr]]:
        at = moves.unsqueeze(k, [0])
        candidates = (rows >= k).choose(abs(moves.gather(work, at, -1)), -1)
        best = moves.unsqueeze(position(candidates, -2), [-2])
        pivot_row = total(rows.equals(best).choose(work, 0), [-2], keep=True)
        work = rows.equals(best).choose(moves.gather(work, at, -2), work)
        pivot = moves.gather(pivot_row, at, -1)
        scaled = pivot_row / pivot.equals(0).choose(1, pivot)
        work = rows.equals(k).choose(scaled, work - moves.gather(work, at, -1) * scaled)
        sign = best.equals(k).choose(sign, -sign) * pivot.apply("Sign")
        return None, [work, sign, logarithm + abs(pivot).apply("Log")], []

    ones = moves.fill(b, [*moves.dims(x)[:-2], 1, 1], 1, b.widest_float)
    joined = moves.concat([x.to(b.widest_float), right.to(b.widest_float)], -1)
    work, sign, logarithm = b.loop(size, None, [joined, ones, ones * 0], step)
    return moves.cut(work, [-1], [size], [moves.END]), moves.squeeze(sign, [-2, -1]), moves.squeeze(logarithm, [-2, -1])


@translates("MatrixInverse MatrixSolve")
def solve(node: Node, b: Builder, x: Expr, right: Expr | None = None) -> Expr:
    x, size = moves.swapped(x) if node.attrs["adjoint"] else x, moves.dim(x, -1)
    return _eliminated(x, right or moves.expand(_offsets(b, size, size).equals(0).to(x.dtype), moves.dims(x)))[0]


@translates("MatrixDeterminant LogMatrixDeterminant")
def determinant(node: Node, b: Builder, x: Expr) -> list[Expr]:
    _, sign, logarithm = _eliminated(x, moves.cut(x, [-1], [0], [0]))
    return [sign * logarithm.apply("Exp")] if node.op == "MatrixDeterminant" else [sign, logarithm]


@translates("Cholesky")
def cholesky(node: Node, b: Builder, x: Expr) -> Expr:
    """Only the lower triangle is read. A matrix that is not positive definite gives NaN in all of it."""
    size = moves.dim(x, -1)
    columns = moves.count_to(b, size)
    rows = moves.unsqueeze(columns, [1])

    def step(k: Expr, work: Expr) -> tuple[None, list[Expr], list[Expr]]:
        at = moves.unsqueeze(k, [0])
        column = moves.gather(work, at, -1)
        column = column / moves.gather(column, at, -2).apply("Sqrt")
        return (
            None,
            [columns.equals(k).choose(column, (columns > k).choose(work - column * moves.swapped(column), work))],
            [],
        )

    [factor] = b.loop(size, None, [x], step)
    failures = total((~(_diagonal_of(factor) > 0)).to(x.dtype), [-1], keep=True)
    return (rows >= columns).choose(moves.unsqueeze(failures > 0, [-1]).choose(math.nan, factor), 0)
