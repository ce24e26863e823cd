"""Ops on quantized tensors, most of which give the range of their result as two more outputs."""

from collections.abc import Callable
from functools import partial

from graphxform.dialect.dims import axis_of, broadcast, same, total
from graphxform.dialect.operation import Inferred, Operation, RuleResult
from graphxform.dialect.semantics import rule
from graphxform.dialect.shapes.convolution import conv_2d, pool
from graphxform.dialect.shapes.layout import reshape
from graphxform.dialect.shapes.linalg import matmul
from graphxform.dialect.shapes.notation import declare

declare(
    {
        """Dequantize FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars QuantizeAndDequantize QuantizeAndDequantizeV2
        QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 UniformDequantize UniformQuantize UniformRequantize
        UniformQuantizedClipByValue""": "* -> *",
        "FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient": "*, * -> *, .",
        "FakeQuantWithMinMaxVarsPerChannel": "*c, c, c -> *c",
        "FakeQuantWithMinMaxVarsPerChannelGradient": "*c, *c, c, c -> *c, c",
        """QuantizeDownAndShrinkRange QuantizedRelu QuantizedRelu6 QuantizedReluX Requantize
        RequantizePerChannel""": "* -> *, .",
        "QuantizedBatchNormWithGlobalNormalization QuantizedInstanceNorm": "bhwc -> bhwc, .",
        "QuantizedBiasAdd": "*c, c -> *c, .",
        "QuantizedResizeBilinear": "b??c, =hw -> bhwc, .",
        "RequantizationRange RequantizationRangePerChannel": "-> .",
        "UniformQuantizedDot UniformQuantizedDotHybrid": "mk, kn -> mn",
    }
)


@rule("QuantizeV2")
def _quantize(op: Operation) -> RuleResult:
    shape, axis = op.shape(0), op.attr("axis")
    limits = () if axis == -1 else same(shape and [shape[axis]], op.ranked(1, 1), op.ranked(2, 1))
    return [shape, limits, limits]


@rule("QuantizeAndDequantizeV4Grad")
def _quantize_gradient(op: Operation) -> RuleResult:
    return [same(op.shape(0), op.shape(1)), *[() if op.attr("axis") == -1 else (None,)] * 2]


def _broadcasting(op: Operation) -> Inferred:
    return broadcast(op.shape(0), op.shape(1))


rule("UniformQuantizedAdd")(_broadcasting)


def _concatenated(op: Operation) -> Inferred:
    shapes, axis = [type.shape for type in op.inputs[1 : 1 + len(op.facts) // 3]], op.integer(0)
    first = next(filter(None, shapes), None)
    if first is None or not isinstance(axis, int):
        return first and (None,) * len(first)
    axis = axis_of(axis, first)
    rest = same(*(shape[:axis] + shape[axis + 1 :] for shape in shapes if shape)) or ()
    return (*rest[:axis], total(shape[axis] if shape else None for shape in shapes), *rest[axis:])


def _with_range(op: Operation, result: Callable[[Operation], Inferred]) -> RuleResult:
    return [result(op), (), ()]


_RANGED: dict[str, Callable[[Operation], Inferred]] = {
    "QuantizedAdd QuantizedMul": _broadcasting,
    "QuantizedAvgPool QuantizedMaxPool": pool,
    "QuantizedConcat": _concatenated,
    "QuantizedConv2D": conv_2d,
    "QuantizedMatMul": matmul,
    "QuantizedReshape": reshape,
}
for _ops, _result in _RANGED.items():
    rule(_ops)(partial(_with_range, result=_result))
