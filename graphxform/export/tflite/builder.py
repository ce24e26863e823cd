"""The builder for TensorFlow Lite."""

from collections.abc import Sequence
from typing import Any

from graphxform.dialect.dtypes import DType
from graphxform.export import moves as shared
from graphxform.export.builder import Builder, LoopBody, opened
from graphxform.export.expressions import Dims, Expr, Operand
from graphxform.export.tflite import builtins, calculations, elementwise, layers, moves


class LiteBuilder(Builder):
    """Builds one signature. The names of the built-in ops are in capitals."""

    format, dtypes = "tflite", builtins.TENSOR_TYPES.keys() - {DType.resource, DType.int4}
    kernels = builtins.KERNELS | {
        op: builtins.KERNELS[name] for op, name in elementwise.BUILTIN_OF.items() if name in builtins.KERNELS
    }
    custom_domain = "custom"
    index, widest_float, has_variables = DType.int32, DType.float32, True
    moves, calculations, layers = moves, calculations, layers

    def _add_elementwise(self, op: str, operands: Sequence[Expr], dtype: DType, attrs: dict[str, Any]) -> Expr:
        return elementwise.add(op, operands, dtype, attrs)

    def dtype_attr(self, dtype: DType) -> str:
        return str(dtype)

    def loop(
        self,
        count: Operand,
        condition: Expr | None,
        state: Sequence[Expr],
        step: LoopBody,
        shapes: Sequence[Dims] | None = None,
    ) -> list[Expr]:
        """The first variables of the WHILE are its condition and its iteration. A scan grows as a vector."""
        shapes = [opened(each.shape) for each in state] if shapes is None else shapes
        limit = None if count is None else self.constant(count)

        def goes_on(iteration: Expr, stated: Expr | None) -> Expr:
            if limit is None:
                return stated or self.constant(True, DType.bool_)
            return (iteration < limit) & stated if stated else iteration < limit

        first = [goes_on(self.constant(0), condition), self.constant(0), *state]
        with self.inside([]):
            inputs = list(map(self.input, (each.dtype for each in first), [(), (), *shapes]))
            stated, new_state, scans = step(*inputs[1:])
            outputs = [goes_on(following := inputs[1] + 1, stated), following, *new_state]
            for item in scans:
                sizes = self.constant([item.size(axis) or 0 for axis in range(item.rank)])
                first += [self.constant([], item.dtype), sizes]
                inputs += [self.input(item.dtype, [None]), self.input(self.index, sizes.shape)]
                outputs += [shared.concat([inputs[-2], shared.flatten(item)], 0), shared.shape_of(item)]
            body = self.body(inputs, outputs)
        results = self.emit("WHILE", first, [each.dtype for each in first], {"body": body})
        _, iterations, *rest = (result.shaped(given.shape) for result, given in zip(results, inputs, strict=True))
        stacked = []
        for item, flat, sizes in zip(scans, rest[len(state) :: 2], rest[len(state) + 1 :: 2], strict=True):
            known = [item.size(axis) or shared.item(sizes, axis) for axis in range(item.rank)]
            stacked.append(shared.reshape(flat, [iterations, *known]))
        return [*rest[: len(state)], *stacked]
