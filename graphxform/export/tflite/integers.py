"""Making an integer model of one that was trained with FakeQuant.

Until then a FakeQuant is a stand-in with two inputs: the floats, and the same rounded by TensorFlow's own formula. An
op between such stand-ins, whose weights are in eight bits, becomes an op on integers. Any other reads the formula.
"""

import numpy as np

from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.export.builder import Builder
from graphxform.export.expressions import Expr, Operation, Quantization
from graphxform.export.levels import SIGN_BIT, flipped
from graphxform.export.tflite import weights
from graphxform.export.tflite.fusing import ACTIVATION, OUTPUT_AXES

STAND_IN = "FakeQuant"
# These give some of their input's elements, or zeros.
_MOVES = frozenset("MAX_POOL_2D PAD RESHAPE RESIZE_NEAREST_NEIGHBOR SLICE SQUEEZE STRIDED_SLICE TRANSPOSE".split())
_OPERANDS = {"ADD": 2, "MUL": 2, "MEAN": 1, "AVERAGE_POOL_2D": 1}  # how many leading inputs are levels
_SHIFTS = {DType.int8: -SIGN_BIT, DType.uint8: 0}  # from TensorFlow's levels
# The kernels take only so much of a change of scale.
_RATIOS = {"ADD": (2.0**-10, 2.0**8), "MUL": (2.0**-16, 2.0**8), "MEAN": (2.0**-8, 2.0**8), "layer": (2.0**-31, 1.0)}


def use_integers(b: Builder, operations: list[Operation]) -> None:
    """Replace the stand-ins among some operations. What is no longer needed stays, to be pruned."""
    rewriter = _Rewriter(b)
    for operation in b.revisited(operations):
        rewriter.visit(operation)


class _Rewriter:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._levels: dict[Expr | None, Expr] = {}  # of the floats that are rounded
        self._computed: set[Expr | None] = set()  # those of them that come from an op on integers

    def visit(self, operation: Operation) -> None:
        if operation.op == STAND_IN:
            self._replace(operation)
        elif operation.op in _MOVES and (levels := self._levels.get(operation.inputs[0])):
            if operation.attrs.get(ACTIVATION) == "RELU6":  # six may lie between two levels
                return
            moved = self._twin(operation, [levels, *operation.inputs[1:]], levels.dtype, levels.quantization)
            self._levels[operation.outputs[0]] = moved
            if operation.inputs[0] in self._computed:
                self._dequantize(operation, moved)

    def _replace(self, stand_in: Operation) -> None:
        (x, rounded), grid = stand_in.inputs, stand_in.attrs["grid"]
        assert x
        assert rounded
        has_all_levels = stand_in.attrs["has_all_levels"]
        if has_all_levels and (levels := self._on_integers(x, grid)):
            self._dequantize(stand_in, levels)
        else:
            levels = self._quantized(x if has_all_levels else rounded, DType.int8, grid)
            stand_in.op, stand_in.inputs, stand_in.attrs = "Identity", [rounded], {}
        self._levels[stand_in.outputs[0]] = levels

    def _dequantize(self, operation: Operation, levels: Expr) -> None:
        operation.op, operation.inputs, operation.attrs = "DEQUANTIZE", [levels], {}
        self._computed.add(operation.outputs[0])

    def _on_integers(self, x: Expr, grid: Quantization) -> Expr | None:
        """The levels of a tensor on a grid, if they can be computed from other levels."""
        operation = x.producer
        if x in self._computed and _grid(self._levels[x]) == _grid_of(grid):
            return self._levels[x]
        if operation is None or x.home is not self._b.operations or operation.domain:
            return None
        if operation.inputs[0] not in self._levels:
            return None
        if operation.op in OUTPUT_AXES:
            return self._layer(operation, grid)
        count = len(operation.inputs) if operation.op == "CONCATENATION" else _OPERANDS.get(operation.op, 0)
        operands = [self._levels[each] for each in operation.inputs[:count] if each in self._levels]
        if not count or len(operands) < count:
            return None
        scales = [_scale(each) for each in operands]
        if operation.op in _RATIOS:
            if not _can_rescale(operation.op, np.array([np.prod(scales)] if operation.op == "MUL" else scales), grid):
                return None
        elif any(_grid(each) != _grid_of(grid) for each in operands):  # these ops cannot rescale
            return None
        dtype = operands[0].dtype
        operands = [self._as(each, dtype) for each in operands]
        return self._twin(operation, [*operands, *operation.inputs[count:]], dtype, _shifted(grid, dtype))

    def _layer(self, layer: Operation, grid: Quantization) -> Expr | None:
        """Weights with a zero point need the older kernels, which are for uint8 and have one scale."""
        x, filters, bias = layer.inputs
        narrow = weights.stored(filters) if filters else None
        if not (narrow and (given := narrow.quantization)) or (bias and not bias.load):
            return None
        axis = OUTPUT_AXES[layer.op]
        dtype = DType.uint8 if given.zero.any() or np.asarray(narrow.known).min() == -SIGN_BIT else DType.int8
        if given.scale.size > 1 and (dtype == DType.uint8 or given.axis != axis):
            return None
        steps = _scale(self._levels[x]) * given.scale
        levels = np.round(np.asarray(bias.known, float) / steps) if bias else np.zeros(narrow.static(axis))
        if not _can_rescale("layer", steps, grid) or not (abs(levels) < 2**30).all():
            return None
        if dtype == DType.uint8:
            narrow = flipped(narrow)
            narrow.quantization = given._replace(zero=given.zero + SIGN_BIT)
        offsets = self._b.constant(levels, DType.int32)
        offsets.quantization = Quantization(steps, np.zeros(steps.shape))
        return self._twin(layer, [self._as(self._levels[x], dtype), narrow, offsets], dtype, _shifted(grid, dtype))

    def _twin(self, model: Operation, inputs: list[Expr | None], dtype: DType, given: Quantization | None) -> Expr:
        [levels] = self._b.emit(model.op, inputs, [dtype], dict(model.attrs))
        levels.shape, levels.quantization = model.outputs[0].shape, given
        return levels

    def _quantized(self, x: Expr, dtype: DType, grid: Quantization) -> Expr:
        [levels] = self._b.emit("QUANTIZE", [x], [dtype], {})
        levels.shape, levels.quantization = x.shape, _shifted(grid, dtype)
        return levels

    def _as(self, levels: Expr, dtype: DType) -> Expr:
        """The same levels, signed or not."""
        if levels.dtype == dtype:
            return levels
        scale, zero = _grid(levels)
        source = levels.before("QUANTIZE") or levels
        return self._quantized(source, dtype, Quantization(np.array([scale], np.float32), np.array([zero])))


def _scale(levels: Expr) -> float:
    return _grid(levels)[0]


def _grid(levels: Expr) -> tuple[float, int]:
    """The scale, and the zero point among TensorFlow's levels."""
    assert levels.quantization
    scale, zero = _grid_of(levels.quantization)
    return scale, zero - _SHIFTS[levels.dtype]


def _grid_of(grid: Quantization) -> tuple[float, int]:
    return grid.scale.item(), int(grid.zero.item())


def _shifted(grid: Quantization, dtype: DType) -> Quantization:
    return grid._replace(zero=grid.zero + _SHIFTS[dtype])


def _can_rescale(kind: str, scales: Array, grid: Quantization) -> bool:
    least, limit = _RATIOS[kind]
    ratios = scales / grid.scale.item()
    return bool(((ratios >= least) & (ratios < limit)).all())
