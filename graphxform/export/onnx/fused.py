"""The translations of fused groups of nodes."""

import math
from collections.abc import Sequence

from graphxform.export.fusions import Fusion, Gelu
from graphxform.export.onnx.builder import Builder
from graphxform.export.onnx.expressions import Expr


def translate_fusion(b: Builder, fusion: Fusion, inputs: Sequence[Expr]) -> Expr:
    """Add the op for a group of nodes."""
    [x] = inputs
    if isinstance(fusion, Gelu):
        if b.opset >= 20:
            return x.apply("Gelu")
        return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5  # the very form that runtimes fuse
    scale, offset = (b.constant(each, x.dtype) for each in (fusion.scale, fusion.offset))
    return x.apply("LayerNormalization", scale, offset, axis=-1, epsilon=fusion.epsilon)
