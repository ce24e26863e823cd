"""quantize-weights: store large constants in eight bits."""

import numpy as np

from graphxform import DType, Node, PipelineError, Rewriter, RulePass, Tensor, Value, option, register_pass, rule
from graphxform.dialect.operation import Array
from graphxform.passes.precision.float_constants import float32_weights

_TOP_LEVEL = 255
_BLOCK = 1 << 20  # elements at a time, since the arithmetic is in double precision


@register_pass
class QuantizeWeights(RulePass, lossy=True, only_loses_precision=True):
    """Store large float32 constants in eight bits, which makes them a quarter of the size.

        before   w = Const(float32)          after   w_quantized_const = Const(quint8)
                                                     w_quantized_min = Const(float32)
                                                     w_quantized_max = Const(float32)
                                                     w = Dequantize(w_quantized_const, w_quantized_min, w_quantized_max)

    Each value moves by at most about 1/510 of a range that covers the values and zero. The model still computes in
    floats. Run it after `fold-constants`, which would undo it. A constant stays if it is an input or is not finite.
    """

    minimum_size: int = option(default=1024, help="Constants with fewer elements stay as they are.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.minimum_size < 0:
            raise PipelineError("option 'minimum_size' cannot be negative")

    @rule("Const", counts="constants quantized")
    def quantize(self, node: Node, rw: Rewriter) -> Value | None:
        elements = float32_weights(node, self.minimum_size, rw.guard)
        if elements is None or any(user.op == "Dequantize" for user in node.consumers):  # it is the end of a range
            return None
        low, high = elements.min(initial=0), elements.max(initial=0)
        if high - low < np.finfo(np.float32).tiny:  # Dequantize divides by the range
            high = np.float32(1)
        levels = Tensor.of(_levels(elements, float(low), _TOP_LEVEL / float(high - low)), DType.quint8)
        parts = {"const": levels, "min": low, "max": high}
        inputs = (rw.op("Const", name=f"_quantized_{name}", value=part) for name, part in parts.items())
        return rw.op("Dequantize", *inputs, mode="MIN_FIRST")


def _levels(elements: Array, low: float, scale: float) -> Array:
    flat, levels = elements.reshape(-1), np.empty(elements.size, np.uint8)
    first = _round_away(np.array(low * scale))
    for start in range(0, flat.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        levels[block] = np.clip(_round_away(flat[block].astype(np.float64) * scale) - first, 0, _TOP_LEVEL)
    return levels.reshape(elements.shape)


def _round_away(x: Array) -> Array:
    """Round as TensorFlow's kernels do, with halves away from zero. numpy rounds them to even."""
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))
