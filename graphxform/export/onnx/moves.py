"""The primitives that move elements, in ONNX. `export/primitives.py` says what each does."""

from collections.abc import Sequence

from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.export import moves
from graphxform.export.expressions import Expr
from graphxform.export.onnx.opsets import opset_of
from graphxform.export.primitives import Combination

_REDUCTIONS = {"Update": "none", "Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def shape(x: Expr) -> Expr:
    return x.apply("Shape", dtype=DType.int64)


def reshape(x: Expr, sizes: Expr) -> Expr:
    """By default, ONNX takes a size of 0 for the input's."""
    zeros = {} if (known := sizes.known) is not None and known.all() else {"allowzero": 1}
    return x.apply("Reshape", sizes, **zeros)


def unsqueeze(x: Expr, axes: Sequence[int]) -> Expr:
    return x.apply("Unsqueeze", list(axes))


def squeeze(x: Expr, axes: Sequence[int]) -> Expr:
    return x.apply("Squeeze", list(axes)) if axes else x.apply("Squeeze")


def transpose(x: Expr, order: Sequence[int]) -> Expr:
    return x.apply("Transpose", perm=list(order))


def expand(x: Expr, sizes: Expr) -> Expr:
    return x.apply("Expand", sizes)


def tile(x: Expr, multiples: Expr) -> Expr:
    return x.apply("Tile", multiples)


def count_to(limit: Expr) -> Expr:
    return limit.builder.op("Range", 0, limit, 1)


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    return parts[0].apply("Concat", *parts[1:], axis=axis)


def split(x: Expr, sizes: Expr, count: int, axis: int) -> list[Expr]:
    return x.builder.ops("Split", x, sizes, dtypes=[None] * count, axis=axis)


def cut(x: Expr, axes: Sequence[int], starts: Sequence[Expr], ends: Sequence[Expr], steps: Sequence[Expr]) -> Expr:
    b = x.builder
    return x.apply("Slice", moves.vector(b, starts), moves.vector(b, ends), list(axes), moves.vector(b, steps))


def pad(x: Expr, before: Sequence[Expr], after: Sequence[Expr], value: Expr | None) -> Expr:
    inputs = [moves.vector(x.builder, [*before, *after])]
    if value:
        inputs.append(value)
    return x.apply("Pad", *inputs, mode="constant")


def gather(x: Expr, indices: Expr, axis: int, wraps: bool) -> Expr:
    return x.apply("Gather", indices, axis=axis)


def scatter_rows(x: Expr, rows: Expr, updates: Expr, combination: Combination) -> Expr:
    """ScatterND would be shorter, but onnxruntime runs that in threads which race for a repeated row."""
    if is_extreme := combination in ("Max", "Min"):
        opset_of(x).require(18)
    positions = moves.expand(moves.unsqueeze(rows, range(1, x.rank)), moves.shape_of(updates))
    result = x.apply("ScatterElements", positions, updates, axis=0, reduction=_REDUCTIONS[combination])
    if is_extreme and x.dtype in FLOATS:  # which skip a NaN
        result = result.apply("ScatterElements", positions, updates.apply("IsNaN").choose(updates, 0), reduction="add")
    return result


def true_places(mask: Expr) -> Expr:
    return moves.swapped(mask.apply("NonZero", dtype=DType.int64).shaped([None, None]))
