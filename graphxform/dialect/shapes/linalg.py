"""Products and decompositions of matrices, and Fourier transforms."""

from graphxform.dialect.axis_attrs import parse_einsum
from graphxform.dialect.dims import Dims, broadcast, clash, same, same_dim
from graphxform.dialect.operation import Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.notation import at_least, by_formula, declare, joined
from graphxform.dialect.types import Dim, Shape

declare(
    {
        "Cholesky CholeskyGrad MatrixInverse MatrixExponential MatrixLogarithm MatrixSquareRoot": "*nn -> *nn",
        "MatrixDeterminant LogMatrixDeterminant": "*nn -> *",
        "MatrixSolve": "*nn, *nk -> *nk",
        "MatrixSolveLs": "*mn, *mk -> *nk",
        "Lu": "*nn -> *nn, *n",
        "TridiagonalSolve": "*3m, *mk -> *mk",
        "TridiagonalMatMul": "*1m, *1m, *1m, *mk -> *mk",
        "FFT IFFT": "*x -> *x",
        "FFT2D IFFT2D": "*yx -> *yx",
        "FFT3D IFFT3D": "*zyx -> *zyx",
        "IRFFT": "*?, =x -> *x",
        "IRFFT2D": "*??, =yx -> *yx",
        "IRFFT3D": "*???, =zyx -> *zyx",
    }
)


def matrix_product(a: Dims, b: Dims, flip_a: bool, flip_b: bool) -> tuple[Dim, Dim]:
    """The rows and columns of a product of the matrices in the last two dimensions."""
    same_dim(a, -2 if flip_a else -1, b, -1 if flip_b else -2)
    return a[-1 if flip_a else -2], b[-2 if flip_b else -1]


@rule("MatMul SparseMatMul _FusedMatMul")
def matmul(op: Operation) -> tuple[Dim, Dim]:
    """The shape of the product of the first two inputs."""
    return matrix_product(op.ranked(0, 2), op.ranked(1, 2), op.attr("transpose_a"), op.attr("transpose_b"))


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _batch_matmul(op: Operation) -> RuleResult:
    a, b = at_least(op, 0, 2), at_least(op, 1, 2)
    matrix = matrix_product(a or (None, None), b or (None, None), op.attr("adj_x"), op.attr("adj_y"))
    batches = a and a[:-2], b and b[:-2]
    return joined(same(*batches) if op.name == "BatchMatMul" else broadcast(*batches), matrix)


@rule("MatrixTriangularSolve BandedTriangularSolve")
def _triangular_solve(op: Operation) -> RuleResult:
    a, b = at_least(op, 0, 2), at_least(op, 1, 2)
    if a is None or b is None:
        return None
    rows = same_dim(a, -1, b, -2)
    if op.name == "MatrixTriangularSolve":
        rows = same_dim(a, -2, (*b[:-2], rows, b[-1]), -2)
    return joined(broadcast(a[:-2], b[:-2]), (rows, b[-1]))


@rule("Eig SelfAdjointEigV2")
def _eigen(op: Operation) -> RuleResult:
    return by_formula(op, "*nn -> *n, *nn" if op.attr("compute_v") else "*nn -> *n, _")


@rule("Qr Svd")
def _factors(op: Operation) -> RuleResult:
    """The unused outputs of Svd stay unknown: TensorFlow's own shape is wrong, and a true hint would not import."""
    shape = at_least(op, 0, 2)
    if shape is None:
        return None
    *batch, m, n = shape
    least = min(m, n) if isinstance(m, int) and isinstance(n, int) else m if m == n else None
    left, right = (m, n) if op.attr("full_matrices") else (least, least)
    if op.name == "Qr":
        return [(*batch, m, left), (*batch, left, n)]
    return [(*batch, least), (*batch, m, left), (*batch, n, right)] if op.attr("compute_uv") else (*batch, least)


@rule("Einsum")
def einsum(op: Operation) -> RuleResult:
    """The shape that an equation gives."""
    *operands, result = parse_einsum(op.attr("equation"))
    sizes: dict[str, Dim] = {}
    batch: Dims | None = ()
    for (head, ellipsis, tail), type in zip(operands, op.inputs, strict=True):
        if type.shape is None:
            batch = None if ellipsis else batch
            continue
        shape, end = type.shape, len(type.shape) - len(tail)
        if end < len(head) or (end > len(head) and not ellipsis):
            term = head + ("..." if ellipsis else "") + tail
            raise clash(f"an operand does not have the rank of {term!r}", shape, [None] * len(head + tail))
        batch = broadcast(batch, shape[len(head) : end])
        for label, dim in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            earlier = sizes.get(label)
            if isinstance(earlier, int) and isinstance(dim, int) and earlier != dim:
                raise clash(f"the label {label!r} has two sizes", op.shape(0), op.shape(-1))
            sizes[label] = dim if earlier is None or isinstance(dim, int) else earlier
    head, ellipsis, tail = result
    return joined([*map(sizes.get, head)], batch if ellipsis else (), [*map(sizes.get, tail)])


@rule("RFFT RFFT2D RFFT3D")
def _real_fft(op: Operation) -> RuleResult:
    rank = {"RFFT": 1, "RFFT2D": 2, "RFFT3D": 3}[op.name]
    signal = at_least(op, 0, rank)
    *outer, length = same([None] * rank, op.as_shape(1)) or Shape()
    bins = (length and length // 2 + 1) if isinstance(length, int) else None
    return None if signal is None else (*signal[:-rank], *outer, bins)
