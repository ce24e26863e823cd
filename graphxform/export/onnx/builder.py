"""The builder for ONNX."""

from collections.abc import Sequence
from typing import Any

from graphxform.dialect.dtypes import DType
from graphxform.export.builder import Builder, LoopBody, opened
from graphxform.export.expressions import Dims, Expr, Operand
from graphxform.export.facts import Facts
from graphxform.export.onnx import calculations, kernels, layers, moves
from graphxform.export.onnx.opsets import Opset
from graphxform.export.onnx.weights import unpacked
from graphxform.export.settings import OPSETS

_SIGN_BIT = -(2**63)


class OnnxBuilder(Builder, Opset):
    """Builds one model at one opset."""

    format, dtypes, kernels = "onnx", kernels.ELEMENT_TYPES.keys(), kernels.KERNELS
    custom_domain = "org.tensorflow"
    index, widest_float, has_scans = DType.int64, DType.float64, True
    moves, calculations, layers = moves, calculations, layers

    def __init__(self, facts: Facts, opset: int = OPSETS[-1], **settings: bool) -> None:
        super().__init__(facts, **settings)
        self.opset = self.needed_opset = opset

    def ops(self, op: str, *inputs: Operand, dtypes: Sequence[DType | None], **attrs: Any) -> list[Expr]:
        if op not in kernels.ORDERS or inputs[0].dtype != DType.uint64:
            return super().ops(op, *inputs, dtypes=dtypes, **attrs)
        outputs = super().ops(op, inputs[0].to(DType.int64) + _SIGN_BIT, *inputs[1:], dtypes=dtypes, **attrs)
        pairs = zip(outputs, dtypes, strict=True)
        return [output if dtype else (output + _SIGN_BIT).to(DType.uint64) for output, dtype in pairs]

    def kernel_dtype(self, op: str, dtype: DType) -> DType:
        if dtype == DType.uint64 and op in kernels.FOR_UINT64:
            return dtype
        if dtype == DType.uint64 and op in kernels.IGNORES_SIGN:
            return DType.int64
        return super().kernel_dtype(op, dtype)

    def _add_elementwise(self, op: str, operands: Sequence[Expr], dtype: DType, attrs: dict[str, Any]) -> Expr:
        if op == "Cast":
            if levels := unpacked(operands[0]):
                return levels.to(dtype)
            attrs = {"to": kernels.ELEMENT_TYPES[dtype]}
        if op == "Equal" and operands[0].dtype == DType.string:
            self.require(19)
        if op.startswith("Bitwise"):
            self.require(18)
        return self.emit(op, operands, [dtype], attrs)[0]

    def dtype_attr(self, dtype: DType) -> int:
        return kernels.ELEMENT_TYPES.get(dtype, 0)

    def loop(
        self,
        count: Operand,
        condition: Expr | None,
        state: Sequence[Expr],
        step: LoopBody,
        shapes: Sequence[Dims] | None = None,
    ) -> list[Expr]:
        shapes = [opened(each.shape) for each in state] if shapes is None else shapes
        with self.inside([]):
            inputs = [self.input(DType.int64, ()), self.input(DType.bool_, ())]
            inputs += [self.input(each.dtype, shape) for each, shape in zip(state, shapes, strict=True)]
            goes_on, new_state, scans = step(inputs[0], *inputs[2:])
            body = self.body(inputs, [goes_on or inputs[1], *new_state, *scans])
        limit = None if count is None else self.constant(count)
        dtypes = [each.dtype for each in body.outputs[1:]]
        outputs = self.emit(
            "Loop", [limit, condition or self.constant(True, DType.bool_), *state], dtypes, {"body": body}
        )
        stacked = [None if each.shape is None else [None, *each.shape] for each in scans]
        return [output.shaped(shape) for output, shape in zip(outputs, [*shapes, *stacked], strict=True)]
