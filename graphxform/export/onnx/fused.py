"""The translations of fused groups of nodes."""

import math
from collections.abc import Sequence

from graphxform.export.fusions import TANH_CUBIC, TANH_SLOPE, Fusion, Gelu
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr


def translate_fusion(b: Builder, fusion: Fusion, inputs: Sequence[Expr]) -> Expr:
    """Add the op for a group of nodes."""
    [x] = inputs
    if isinstance(fusion, Gelu):
        return _gelu(x, fusion.is_approximate)
    scale, offset = (b.constant(each, x.dtype) for each in (fusion.scale, fusion.offset))
    return x.apply("LayerNormalization", scale, offset, axis=-fusion.scale.ndim, epsilon=fusion.epsilon)


def _gelu(x: Expr, is_approximate: bool) -> Expr:
    """Before opset 20 there is no such op, and these are the very forms that runtimes fuse."""
    if x.builder.opset >= 20:
        return x.apply("Gelu", approximate="tanh" if is_approximate else "none")
    if is_approximate:
        return (x * 0.5) * (((x + x.apply("Pow", 3) * TANH_CUBIC) * TANH_SLOPE).apply("Tanh") + 1)
    return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5
