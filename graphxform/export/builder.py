"""Adding operations. The builder folds small constants, widens dtypes that lack a kernel, and puts off Transposes.

TensorFlow's images have their channels last, and ONNX's first. A convolution therefore reads a transposed view and
gives one. An elementwise op on such views works on what lies behind them, so Transposes between convolutions cancel.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from graphxform.dialect.arrays import limits_of, numpy_dtype
from graphxform.dialect.dtypes import BYTES, HALVES, LEAST_WEIGHTS, NARROW, DType
from graphxform.dialect.operation import Array
from graphxform.export.elementwise import ELEMENTWISE, FOLDS, PREDICATES
from graphxform.export.expressions import Body, Dims, Expr, Operand, Operation, Unsupported, View, broadcast
from graphxform.export.facts import Facts

if TYPE_CHECKING:
    from graphxform.export.primitives import Calculations, Layers, Moves

_MAX_FOLDED = 4096  # elements; weights keep their dtype, and are not decoded until they are written
_BELOW_INT32 = (DType.bool_, DType.int8, DType.uint8, DType.int16, DType.uint16)
# For each dtype, the wider ones that hold all its values.
_WIDER = {
    **dict.fromkeys(_BELOW_INT32, (DType.int32, DType.int64, DType.float32, DType.float64)),
    **dict.fromkeys(HALVES, (DType.float32, DType.float64)),
    DType.int32: (DType.int64, DType.float64),
    DType.uint32: (DType.int64, DType.float64),
}

LoopBody = Callable[..., tuple[Expr | None, Sequence[Expr], Sequence[Expr]]]


class Builder(ABC):
    """Builds one model. In a trial, which only asks whether a node translates, bodies are left out."""

    format: ClassVar[str]
    dtypes: ClassVar[Collection[DType]]  # that its tensors can have
    kernels: ClassVar[Mapping[str, Collection[DType]]]  # an op that is not listed takes any dtype
    index: ClassVar[DType]  # of sizes and positions
    widest_float: ClassVar[DType]  # that it computes in
    custom_domain: ClassVar[str]  # marks one of TensorFlow's ops, for which the user has to bring a kernel
    has_scans: ClassVar[bool] = False  # whether its loops stack values themselves
    has_variables: ClassVar[bool] = False
    moves: Moves
    calculations: Calculations
    layers: Layers

    def __init__(self, facts: Facts, *, is_trial: bool = False, allows_custom_ops: bool = False) -> None:
        self.facts, self.is_trial, self.allows_custom_ops = facts, is_trial, allows_custom_ops
        self.scope = ""
        self._largest_index: int = limits_of(self.index).max
        self.operations: list[Operation] = []  # of the graph that is open

    # Tensors

    def input(self, dtype: DType, shape: Dims) -> Expr:
        """A new input of the graph that is open."""
        return Expr(self, dtype, shape, self.operations)

    def constant(self, contents: Operand, dtype: DType | None = None) -> Expr:
        """A constant, by default of indices. An Expr is returned as it is."""
        if isinstance(contents, Expr):
            return contents
        array = np.asarray(contents)
        if dtype is None:
            dtype = self.index
            if array.dtype == np.int64:
                array = np.asarray(np.maximum(np.minimum(array, self._largest_index), -self._largest_index))
        array = array.astype(numpy_dtype(dtype), copy=False)
        return Expr(self, dtype, array.shape, load=lambda: array)

    def weights(self, load: Callable[[], Array], dtype: DType, shape: Dims, label: str = "") -> Expr:
        """A constant whose elements are loaded only when they are needed."""
        return Expr(self, dtype, shape, load=load, label=label)

    # Operations

    def op(self, op: str, *inputs: Operand, dtype: DType | None = None, **attrs: Any) -> Expr:
        """Add an operation, and return its one output, which by default has the first input's dtype.

        A number among the inputs of an elementwise op takes the dtype of the tensor beside it. Any other is an index.
        """
        if op in ELEMENTWISE:
            return self._elementwise(op, inputs, dtype, attrs)
        return self.ops(op, *inputs, dtypes=[dtype], **attrs)[0]

    def ops(self, op: str, *inputs: Operand, dtypes: Sequence[DType | None], **attrs: Any) -> list[Expr]:
        """Add an operation that has these outputs. None stands for the first input's dtype."""
        operands = [None if each is None else self.constant(each) for each in inputs]
        first = operands[0] if operands else None
        if first is None or (wide := self.kernel_dtype(op, first.dtype)) == first.dtype:
            return self.emit(op, operands, [dtype or first.dtype for dtype in dtypes], attrs)  # type: ignore[union-attr]
        widened = [each.to(wide) if each and each.dtype == first.dtype else each for each in operands]
        outputs = self.emit(op, widened, [dtype or wide for dtype in dtypes], attrs)
        return [output if dtype else output.to(first.dtype) for output, dtype in zip(outputs, dtypes, strict=True)]

    def emit(
        self, op: str, inputs: Sequence[Expr | None], dtypes: Sequence[DType], attrs: dict[str, Any], domain: str = ""
    ) -> list[Expr]:
        """Add an operation just as it is given."""
        operation = Operation(op, [each and self.settled(each) for each in inputs], attrs, self.scope, domain)
        operation.outputs = outputs = [Expr(self, dtype, None, self.operations, operation) for dtype in dtypes]
        self.operations.append(operation)
        return outputs

    def kernel_dtype(self, op: str, dtype: DType) -> DType:
        """The dtype in which to compute an op so as to get the results for another."""
        allowed = self.kernels.get(op)
        if allowed is None or dtype in allowed:
            return dtype
        for wide in _WIDER.get(dtype, ()):
            if wide in allowed:
                return wide
        raise Unsupported(f"of {dtype}")

    def copy(self, x: Expr) -> Expr:
        """The same elements as a tensor of its own."""
        return self.emit("Identity", [x], [x.dtype], {})[0].shaped(x.shape)

    def cast(self, x: Expr, dtype: DType) -> Expr:
        """A tensor in another dtype."""
        if x.dtype == dtype:
            return x
        if DType.string in (x.dtype, dtype) or dtype not in self.dtypes:
            raise Unsupported(f"from {x.dtype} to {dtype}")
        if x.unrounded:
            return x.unrounded.to(dtype)
        widens = x.dtype in NARROW and dtype not in _BELOW_INT32
        is_stored_narrow = widens and (x.element_count or 0) >= LEAST_WEIGHTS
        if is_small_constant(x) and not is_stored_narrow:
            with np.errstate(all="ignore"):
                return self.constant(x.known, dtype)
        source = _before_cast(x)
        if source and source.dtype == dtype and _holds(x.dtype, dtype):
            # onnxruntime would remove both Casts itself, and forget the loops and branches that read the second.
            if x.view:
                return self.transpose(source, x.view.order)
            return source if source.shape == x.shape else self.copy(source).shaped(x.shape)
        return self._elementwise("Cast", [x], dtype, {})

    def as_index(self, x: Expr) -> Expr:
        """Integers in the dtype of sizes and positions. One that does not fit stays out of range."""
        narrow = (_before_cast(x) or x).dtype
        if self.index == DType.int32 and not _holds(self.index, narrow) and x.dtype != self.index:
            x = x.to(DType.int64).at_most(self._largest_index).at_least(-self._largest_index)
        return x.to(self.index)

    def _elementwise(self, op: str, inputs: Sequence[Operand], dtype: DType | None, attrs: dict[str, Any]) -> Expr:
        skipped = int(op == "Where")  # its condition
        given = next((each.dtype for each in inputs[skipped:] if isinstance(each, Expr)), self.index)
        operands = [self.constant(each, given) for each in inputs]
        dtype = dtype or (DType.bool_ if op in PREDICATES else given)
        if op in FOLDS and not attrs and all(map(is_small_constant, operands)):
            with np.errstate(all="ignore"):
                return self.constant(FOLDS[op](*(each.known for each in operands)), dtype)
        if op == "Where" and operands[0].load and operands[0].shape == ():
            taken, other = operands[1:] if operands[0].known else operands[:0:-1]
            if other.shape == ():
                return taken
        operands, order = self.unviewed(operands)
        wide = self.kernel_dtype(op, given)
        operands[skipped:] = [each.to(wide) for each in operands[skipped:]]
        result = self._add_elementwise(op, operands, wide if dtype == given and op not in PREDICATES else dtype, attrs)
        result = result.shaped(broadcast([each.shape for each in operands])).to(dtype)
        return self.transpose(result, order) if order else result

    @abstractmethod
    def _add_elementwise(self, op: str, operands: Sequence[Expr], dtype: DType, attrs: dict[str, Any]) -> Expr:
        """Add an op of `elementwise.py`, whose operands have a dtype that `kernels` allows."""

    @abstractmethod
    def dtype_attr(self, dtype: DType) -> int | str:
        """A dtype as the attribute of a custom op."""

    # Views

    def transpose(self, x: Expr, order: Sequence[int]) -> Expr:
        """A tensor with its axes in another order. No operation is added yet."""
        shape = [None] * len(order) if x.shape is None else [x.shape[axis] for axis in order]
        if load := x.load:
            return self.weights(lambda: load().transpose(order), x.dtype, shape, x.label)
        if x.view:
            order = [x.view.order[axis] for axis in order]
            x = x.view.base
        if list(order) == sorted(order):
            return x
        return Expr(self, x.dtype, shape, x.home, view=View(x, tuple(order)))

    def unviewed(self, operands: Sequence[Expr]) -> tuple[list[Expr], tuple[int, ...] | None]:
        """Operands that broadcast together, in the order of axes behind the first view among them, and that view's."""
        order = next((each.view.order for each in operands if each.view), None)
        if order is None or any(each.shape is None or len(each.shape) > len(order) for each in operands):
            return list(operands), None
        back = np.argsort(order).tolist()
        return [
            each if each.shape == () else self.transpose(self._of_rank(each, len(order)), back) for each in operands
        ], order

    def settled(self, x: Expr) -> Expr:
        """A tensor that is no view. A Transpose goes beside its input, where all readers of the view can see it."""
        if x.view is None:
            return x
        if x.transposed is None:
            with self.inside(x.view.base.home):
                x.transposed = self.moves.transpose(x.view.base, x.view.order)
            x.transposed.shaped(x.shape).label = x.label
        return x.transposed

    def _of_rank(self, x: Expr, rank: int) -> Expr:
        if not (extra := rank - x.rank):
            return x
        shape = [*[1] * extra, *(x.shape or ())]
        if load := x.load:
            return self.weights(lambda: load()[(None,) * extra], x.dtype, shape, x.label)
        return self.moves.unsqueeze(x, range(extra)).shaped(shape)

    # Control flow

    def branch(
        self, condition: Expr, then: Callable[[], Sequence[Expr]], otherwise: Callable[[], Sequence[Expr]]
    ) -> list[Expr]:
        """Add an If, whose branches the two functions build."""
        bodies = {}
        for name, build in (("then_branch", then), ("else_branch", otherwise)):
            with self.inside([]):
                bodies[name] = self.body([], build())
        outputs = self.emit("If", [condition], [each.dtype for each in bodies["then_branch"].outputs], bodies)
        for output, one, other in zip(outputs, *(body.outputs for body in bodies.values()), strict=True):
            output.shape = opened(one.shape) if opened(one.shape) == opened(other.shape) else None
        return outputs

    @abstractmethod
    def loop(
        self,
        count: Operand,
        condition: Expr | None,
        state: Sequence[Expr],
        step: LoopBody,
        shapes: Sequence[Dims] | None = None,
    ) -> list[Expr]:
        """Add a loop that runs `count` times or while a condition holds. Return its last state, and then its scans.

        `step` takes the iteration and the state. It returns the next condition or None, the next state, and the values
        to stack. By default the state keeps its ranks; `shapes` gives what is known of it instead.
        """

    def body(self, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Body:
        """The graph that is open. Each of its outputs has to be made in it, and be a tensor of its own."""
        return Body(inputs, self.operations, list(map(self.copy, outputs)))

    def revisited(self, operations: list[Operation]) -> Iterator[Operation]:
        """The operations of a graph, in order. What is added meanwhile goes before the one at hand."""
        old = operations[:]
        operations.clear()
        with self.inside(operations):
            for operation in old:
                self.scope = operation.scope
                yield operation
                operations.append(operation)

    @contextmanager
    def inside(self, operations: list[Operation]) -> Iterator[None]:
        """Open another graph for a while."""
        outer, self.operations = self.operations, operations
        try:
            yield
        finally:
            self.operations = outer


def is_small_constant(x: Expr) -> bool:
    """Whether a tensor is a constant that is cheap to compute with."""
    return x.load is not None and math.prod(x.shape or ()) <= _MAX_FOLDED  # type: ignore[arg-type]


def opened(shape: Dims) -> Dims:
    """A shape with nothing but its rank."""
    return None if shape is None else (None,) * len(shape)


def bytes_behind(x: Expr) -> Expr | None:
    """A tensor as eight-bit integers, if it was widened from such, or is a small constant that fits them."""
    if x.dtype == DType.int32 and is_small_constant(x):
        narrow = (x.to(dtype) for dtype in (DType.int8, DType.uint8))
        return next((each for each in narrow if np.array_equal(np.asarray(each.known), np.asarray(x.known))), None)
    source = _before_cast(x)
    if not (source and source.dtype in BYTES and _holds(x.dtype, source.dtype)):
        return None
    return x.to(source.dtype)


def _before_cast(x: Expr) -> Expr | None:
    cast = (x.view.base if x.view else x).producer
    return cast.inputs[0] if cast and cast.op.title() == "Cast" else None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether one dtype has every value of another."""
    is_double = (narrow, wide) == (DType.float32, DType.float64)
    return wide == narrow or wide in _WIDER.get(narrow, ()) or narrow == DType.bool_ or is_double
