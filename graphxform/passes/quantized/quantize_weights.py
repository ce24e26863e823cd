"""quantize-weights: store large constants in eight bits."""

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.dialect.tensors import Tensor
from graphxform.errors import PipelineError
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.base import Pass, option
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass
from graphxform.rewriting.constants import Scope, add_constant, colocation_of

_TOP_LEVEL = 255
_BLOCK = 1 << 20  # elements at a time, since the arithmetic is in double precision


@register_pass
class QuantizeWeights(Pass, lossy=True):
    """Store large float32 constants in eight bits, which makes them a quarter of the size.

        before   w = Const(float32)          after   w_quantized_const = Const(quint8)
                                                     w_quantized_min = Const(float32)
                                                     w_quantized_max = Const(float32)
                                                     w = Dequantize(w_quantized_const, w_quantized_min, w_quantized_max)

    The 256 levels are spread evenly over a range that covers the values and zero, so each value moves by at most
    about 1/510 of that range. The model still computes in floats. Run it after `fold-constants`, which would undo it.

    A constant stays if it is an input, or if it holds an infinity or a NaN.
    """

    minimum_size: int = option(default=1024, help="Constants with fewer elements stay as they are.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.minimum_size < 0:
            raise PipelineError("option 'minimum_size' cannot be negative")

    def run(self, module: Module, context: Context) -> None:
        for node, elements in Scope(module, context).float32_constants(self.minimum_size):
            if not any(use.node.op == "Dequantize" for use in node.outputs[0].uses):  # or it is the end of a range
                _quantize(node, elements)
                context.changed("constants quantized")


def _quantize(node: Node, elements: Array) -> None:
    low, high = elements.min(initial=0), elements.max(initial=0)
    if high - low < np.finfo(np.float32).tiny:  # Dequantize divides by the range
        high = np.float32(1)
    tensors = {
        "_quantized_const": Tensor.of(_levels(elements, float(low), _TOP_LEVEL / float(high - low)), DType.quint8),
        "_quantized_min": Tensor.of(low, DType.float32),
        "_quantized_max": Tensor.of(high, DType.float32),
    }
    inputs = [add_constant(node, suffix, tensor, node.control_inputs) for suffix, tensor in tensors.items()]
    graph, attrs = node.graph, {"mode": "MIN_FIRST", **colocation_of(node)}
    dequantize = graph.add("Dequantize", inputs, name=graph.unique_name(node.name), attrs=attrs)
    dequantize.outputs[0].type = node.outputs[0].type
    graph.replace(node, dequantize)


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
