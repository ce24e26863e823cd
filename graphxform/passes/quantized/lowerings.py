"""Which quantized ops can be lowered, for which dtypes, and by which formula."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product
from typing import cast

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.dtypes import QUANTIZED
from graphxform.passes.quantized import arithmetic, conversions, layers, uniform
from graphxform.rewriting.terms import Builder, Term


@dataclass(frozen=True)
class Lowering:
    """A formula takes the node and a term for each input, and gives one for each output, in any dtype."""

    formula: Callable[..., list[Term]]
    kernels: Collection[tuple[DType, DType]]  # the operands' and the result's dtype, where there is a meaning to follow
    takes_signed_weights: bool = False  # whether a quint8 operand may also be multiplied by a qint8 one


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
    "UniformQuantize": Lowering(uniform.quantize, [*product([_F32], [_U8, _I8, _I32])]),
    "UniformDequantize": Lowering(uniform.dequantize, [*product([_U8, _I8, _I32], [_F32])]),
    "UniformRequantize": Lowering(uniform.requantize, [*product([_I8, _I32], [_I8, _I32])]),
    "UniformQuantizedAdd": Lowering(uniform.add, _same(_I32)),
    "UniformQuantizedClipByValue": Lowering(uniform.clip, _same(_I32)),
    "UniformQuantizedDot": Lowering(uniform.dot, [(_I8, _I32)]),
    "UniformQuantizedDotHybrid": Lowering(uniform.dot, [(_I8, _F32)]),
    "UniformQuantizedConvolution": Lowering(uniform.convolution, [(_I8, _I32)]),
    "UniformQuantizedConvolutionHybrid": Lowering(uniform.convolution, [(_I8, _F32)]),
    "QuantizedConv2D": Lowering(arithmetic.conv_2d, [(_U8, _I32)], takes_signed_weights=True),
    "QuantizedMatMul": Lowering(arithmetic.mat_mul, [(_U8, _I32)], takes_signed_weights=True),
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


def has_kernel(node: Node) -> bool:
    """Whether TensorFlow gives a sound node of one of these ops a meaning that a formula can follow."""
    lowering, dtypes = LOWERINGS[node.op], node.binding.inputs or ()
    if lowering.takes_signed_weights and dtypes[:2] == (_U8, _I8):
        dtypes = dtypes[:1]
    operands = QUANTIZED.intersection(dtypes) or {_F32}
    return len(operands) == 1 and (*operands, node.outputs[0].dtype) in lowering.kernels


@rule(*LOWERINGS, counts="ops lowered")
def lower(node: Node, rw: Rewriter) -> list[Value]:
    """The formula works on plain integers. Bitcasts on both sides keep the graph valid until it is legalized."""
    if not has_kernel(node):
        rw.decline("TensorFlow has no portable kernel for its dtypes")
    builder, typed = Builder(rw), zip(node.inputs, node.binding.inputs or (), strict=True)
    terms = LOWERINGS[node.op].formula(node, *(_operand(value, dtype, builder, rw) for value, dtype in typed))
    results = []
    for term, old in zip(terms, node.outputs, strict=True):
        value = builder.value_of(term if term.dtype == old.dtype.storage else term.to(old.dtype))
        if value not in node.inputs and old.shape is not None:
            value.type = old.type.with_dtype(value.dtype)
        results.append(rw.op("Bitcast", value, type=old.dtype) if old.dtype.is_quantized else value)
    return results


def _operand(value: Value, dtype: DType, builder: Builder, rw: Rewriter) -> Term:
    source, analyses = value, rw.analyses
    while source.node.op == "Bitcast" and not analyses.is_opaque(source.node):
        if source.node.attrs["T"].storage != dtype.storage:
            break
        source = source.node.inputs[0]
    tensor = analyses.constant(source)
    if dtype.is_quantized:  # never known, so that weights stay as small as they are
        plain = rw.op("Bitcast", value, T=dtype, type=dtype.storage)
        plain.type = value.type.with_dtype(dtype.storage)
        return Term(builder, dtype.storage, plain, shape=cast("tuple[int, ...] | None", tensor and tensor.shape))
    if tensor and source is value and len(tensor.shape or ()) < 2:
        return Term(builder, dtype, value, known=rw.constant(value))
    # An Identity reads a variable once, and gives the output of an unknown op its dtype.
    return Term(builder, dtype, value if value.dtype == dtype else rw.op("Identity", value, T=dtype))
