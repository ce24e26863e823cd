"""FakeQuant as QuantizeLinear and DequantizeLinear."""

from graphxform.dialect.dtypes import DType
from graphxform.export import moves
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr
from graphxform.export.ops.quantization import FAKE_QUANTS, Grid
from graphxform.export.registry import ONNX
from graphxform.ir.node import Node


@ONNX.translates(FAKE_QUANTS)
def fake_quantize(node: Node, b: Builder, x: Expr, *ends: Expr) -> Expr:
    """QuantizeLinear rounds a tie to even, and TensorFlow upwards. So it is given what is rounded already."""
    grid = Grid.of(node, b, ends)
    if not grid.is_eight_bits:
        return grid.rounded(x)
    settings = [grid.scale, grid.zero.to(DType.uint8)]
    if x.load:
        axis = {"axis": x.rank - 1} if grid.scale.rank else {}
        return grid.stored(x).apply("DequantizeLinear", *settings, dtype=x.dtype, **axis)
    rounded, [at], order = moves.behind(grid.rounded(x), [-1] if x.shape else [0])
    axis = {"axis": at if x.shape else -1} if grid.scale.rank else {}
    stored = rounded.apply("QuantizeLinear", *settings, dtype=DType.uint8, **axis)
    return moves.viewed(stored.apply("DequantizeLinear", *settings, dtype=x.dtype, **axis).shaped(rounded.shape), order)
