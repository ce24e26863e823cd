"""Which quantized ops can be lowered, for which dtypes, and by which formula."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product

from graphxform.dialect.dtypes import QUANTIZED, DType
from graphxform.ir.node import Node
from graphxform.passes.quantized import arithmetic, conversions, layers
from graphxform.passes.quantized.terms import Term
from graphxform.pipeline.context import Context


@dataclass(frozen=True)
class Lowering:
    """A formula takes the node and a term for each input, and gives one for each output, in any dtype."""

    formula: Callable[..., list[Term]]
    kernels: Collection[tuple[DType, DType]]  # the operands' and the result's dtype, where there is a meaning to follow


def _same(*dtypes: DType) -> list[tuple[DType, DType]]:
    return [(dtype, dtype) for dtype in dtypes]


_U8, _I8, _I32, _F32 = DType.quint8, DType.qint8, DType.qint32, DType.float32
_ANY = (_U8, _I8, DType.quint16, DType.qint16, _I32)

LOWERINGS = {
    "Dequantize": Lowering(conversions.dequantize, [*product(_ANY, [_F32, DType.bfloat16])]),
    "QuantizeV2": Lowering(conversions.quantize, [*product([_F32], _ANY)]),
    "Requantize": Lowering(conversions.requantize, [(_I32, _U8), (_I32, _I8)]),
    "RequantizationRange": Lowering(conversions.requantization_range, [(_I32, _F32)]),
    "QuantizeDownAndShrinkRange": Lowering(conversions.shrink_range, [(_I32, _U8)]),
    "UniformQuantize": Lowering(conversions.uniform_quantize, [*product([_F32], [_U8, _I8, _I32])]),
    "UniformDequantize": Lowering(conversions.uniform_dequantize, [*product([_U8, _I8, _I32], [_F32])]),
    "UniformRequantize": Lowering(conversions.uniform_requantize, [*product([_I8, _I32], [_I8, _I32])]),
    "QuantizedConv2D": Lowering(arithmetic.conv_2d, [(_U8, _I32)]),
    "QuantizedMatMul": Lowering(arithmetic.mat_mul, [(_U8, _I32)]),
    "QuantizedMul": Lowering(arithmetic.mul, [(_U8, _I32)]),
    "QuantizedAdd": Lowering(arithmetic.add, [(_U8, _I32)]),
    "QuantizedBiasAdd": Lowering(arithmetic.bias_add, [(_U8, _I32), (_I8, _I32)]),
    "QuantizedRelu": Lowering(layers.relu, _same(_U8, _I32)),
    "QuantizedRelu6": Lowering(layers.relu6, _same(_U8, _I32)),
    "QuantizedMaxPool": Lowering(layers.max_pool, _same(_U8, _I8)),
    "QuantizedAvgPool": Lowering(layers.avg_pool, _same(_U8, _I8)),
    "QuantizedReshape": Lowering(layers.reshape, _same(_U8, _I32)),
    "QuantizedConcat": Lowering(layers.concat, _same(_U8, _I32)),
    "QuantizedResizeBilinear": Lowering(layers.resize_bilinear, _same(_U8, _I32, _F32)),
}


def obstacle(node: Node, context: Context, faulty: Collection[Node]) -> str | None:
    """Why a node of one of these ops cannot be lowered, if it cannot."""
    function = node.graph.function
    if function and function.is_generic:
        return "it is in a generic function"
    if node in faulty or node.binding.inputs is None:
        return "it is faulty"
    if context.is_pinned(node) or (function and context.keeps_dtypes(node)):
        return "a loader relies on it"
    operands = QUANTIZED.intersection(node.binding.inputs) or {_F32}
    if len(operands) > 1 or (*operands, node.outputs[0].dtype) not in LOWERINGS[node.op].kernels:
        return "TensorFlow has no portable kernel for its dtypes"
    return None
