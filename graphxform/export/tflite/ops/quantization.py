"""FakeQuant as quantized tensors."""

import numpy as np

from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Quantization
from graphxform.export.ops.quantization import FAKE_QUANTS, Grid
from graphxform.export.registry import TFLITE
from graphxform.export.tflite import weights
from graphxform.export.tflite.integers import STAND_IN
from graphxform.ir.node import Node


@TFLITE.translates(FAKE_QUANTS)
def fake_quantize(node: Node, b: Builder, x: Expr, *ends: Expr) -> Expr:
    grid = Grid.of(node, b, ends)
    if not grid.is_eight_bits or (grid.scale.rank and not x.load):
        return grid.rounded(x)
    levels = Quantization(np.asarray(grid.scale.known).ravel(), np.asarray(grid.zero.known, np.int64).ravel())
    if x.load:
        return weights.widened(grid.stored(x), levels._replace(axis=x.rank - 1 if levels.scale.size > 1 else 0))
    base, _, order = moves.behind(x, [])
    attrs = {"grid": levels, "has_all_levels": (grid.first, grid.last) == (0, 255)}
    return moves.viewed(b.emit(STAND_IN, [base, grid.rounded(base)], [x.dtype], attrs)[0].shaped(base.shape), order)
