"""Adding ONNX operations. The builder folds small constants, widens dtypes that lack a kernel, and puts off Transposes.

TensorFlow's images have their channels last, and ONNX's first. A convolution therefore reads a transposed view and
gives one. An elementwise op on such views works on what lies behind them, so Transposes between convolutions cancel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import FLOATS, LEAST_WEIGHTS, NARROW, DType
from graphxform.dialect.operation import Array
from graphxform.dialect.types import Dim, Shape, element_count
from graphxform.export.facts import Facts
from graphxform.export.onnx import kernels
from graphxform.export.onnx.expressions import Body, Dims, Expr, Operand, Operation, Unsupported, View

_MAX_FOLDED = 4096  # elements; weights keep their dtype, and are not decoded until they are written
_SIGN_BIT = -(2**63)

LoopBody = Callable[..., tuple[Expr | None, Sequence[Expr], Sequence[Expr]]]


class Builder:
    """Builds one model at one opset. In a trial, which only asks whether a node translates, bodies are left out."""

    def __init__(self, facts: Facts, opset: int, *, is_trial: bool = False) -> None:
        self.facts, self.opset, self.is_trial = facts, opset, is_trial
        self.needed_opset, self.needed_by = opset, ""
        self.scope = ""
        self.allows_custom_ops = False
        self.operations: list[Operation] = []  # of the graph that is open

    def require(self, opset: int) -> None:
        """Note that the node at hand needs an opset. The writer then starts again with that, or refuses."""
        if opset > self.needed_opset:
            self.needed_opset, self.needed_by = opset, self.scope

    # Tensors

    def input(self, dtype: DType, shape: Dims) -> Expr:
        """A new input of the graph that is open."""
        return Expr(self, dtype, shape, self.operations)

    def constant(self, contents: Operand, dtype: DType = DType.int64) -> Expr:
        """A constant. An Expr is returned as it is."""
        if isinstance(contents, Expr):
            return contents
        array = np.asarray(contents).astype(numpy_dtype(dtype), copy=False)
        return Expr(self, dtype, array.shape, load=lambda: array)

    def weights(self, load: Callable[[], Array], dtype: DType, shape: Dims, label: str = "") -> Expr:
        """A constant whose elements are loaded only when they are needed."""
        return Expr(self, dtype, shape, load=load, label=label)

    # Operations

    def op(self, op: str, *inputs: Operand, dtype: DType | None = None, **attrs: Any) -> Expr:
        """Add an operation, and return its one output, which by default has the first input's dtype.

        A number among the inputs of an elementwise op takes the dtype of the tensor beside it; otherwise it is int64.
        """
        if op in kernels.ELEMENTWISE:
            return self._elementwise(op, inputs, dtype, attrs)
        return self.ops(op, *inputs, dtypes=[dtype], **attrs)[0]

    def ops(self, op: str, *inputs: Operand, dtypes: Sequence[DType | None], **attrs: Any) -> list[Expr]:
        """Add an operation that has these outputs. None stands for the first input's dtype."""
        operands = [None if each is None else self.constant(each) for each in inputs]
        first = operands[0] if operands else None
        if first and first.dtype == DType.uint64 and op in kernels.ORDERS:
            outputs = self.ops(op, first.to(DType.int64) + _SIGN_BIT, *inputs[1:], dtypes=dtypes, **attrs)
            pairs = zip(outputs, dtypes, strict=True)
            return [output if dtype else (output + _SIGN_BIT).to(first.dtype) for output, dtype in pairs]
        if first is None or (wide := _kernel_dtype(op, first.dtype)) == first.dtype:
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

    def cast(self, x: Expr, dtype: DType) -> Expr:
        """A tensor in another dtype."""
        if x.dtype == dtype:
            return x
        if DType.string in (x.dtype, dtype) or dtype not in kernels.ELEMENT_TYPES:
            raise Unsupported(f"from {x.dtype} to {dtype}")
        is_stored_narrow = (
            x.dtype in NARROW and dtype in FLOATS and (element_count(Shape(x.shape or ())) or 0) >= LEAST_WEIGHTS
        )
        if is_small_constant(x) and not is_stored_narrow:
            with np.errstate(all="ignore"):
                return self.constant(x.known, dtype)
        widening = (x.view.base if x.view else x).producer
        source = widening.inputs[0] if widening and widening.op == "Cast" else None
        if source and source.dtype == dtype and kernels.holds(x.dtype, dtype):
            # onnxruntime would remove both Casts itself, and forget the loops and branches that read the second.
            if x.view:
                return self.transpose(source, x.view.order)
            return source if source.shape == x.shape else source.apply("Identity").shaped(x.shape)
        return self._elementwise("Cast", [x], dtype, {"to": kernels.ELEMENT_TYPES[dtype]})

    def _elementwise(self, op: str, inputs: Sequence[Operand], dtype: DType | None, attrs: dict[str, Any]) -> Expr:
        skipped = int(op == "Where")  # its condition
        given = next(each.dtype for each in inputs[skipped:] if isinstance(each, Expr))
        operands = [self.constant(each, given) for each in inputs]
        dtype = dtype or (DType.bool_ if op in kernels.PREDICATES else given)
        if op in kernels.FOLDS and not attrs and all(map(is_small_constant, operands)):
            with np.errstate(all="ignore"):
                return self.constant(kernels.FOLDS[op](*(each.known for each in operands)), dtype)
        if (
            op == "Where"
            and operands[0].shape == ()
            and operands[0].load
            and operands[1].shape == operands[2].shape == ()
        ):
            return operands[1] if operands[0].known else operands[2]
        operands, order = self.unviewed(operands)
        wide = _kernel_dtype(op, given)
        operands[skipped:] = [each.to(wide) for each in operands[skipped:]]
        [result] = self.emit(op, operands, [wide if dtype == given and op not in kernels.PREDICATES else dtype], attrs)
        result = result.shaped(_broadcast([each.shape for each in operands])).to(dtype)
        return self.transpose(result, order) if order else result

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
            with self._inside(x.view.base.home):
                [x.transposed] = self.emit("Transpose", [x.view.base], [x.dtype], {"perm": list(x.view.order)})
            x.transposed.shape, x.transposed.label = x.shape, x.label
        return x.transposed

    def _of_rank(self, x: Expr, rank: int) -> Expr:
        if not (extra := rank - x.rank):
            return x
        shape = [*[1] * extra, *(x.shape or ())]
        if load := x.load:
            return self.weights(lambda: load()[(None,) * extra], x.dtype, shape, x.label)
        return self.op("Unsqueeze", x, list(range(extra))).shaped(shape)

    # Control flow

    def branch(
        self, condition: Expr, then: Callable[[], Sequence[Expr]], otherwise: Callable[[], Sequence[Expr]]
    ) -> list[Expr]:
        """Add an If, whose branches the two functions build."""
        bodies = {}
        for name, build in (("then_branch", then), ("else_branch", otherwise)):
            with self._inside([]):
                bodies[name] = self._body([], build())
        outputs = self.emit("If", [condition], [each.dtype for each in bodies["then_branch"].outputs], bodies)
        for output, one, other in zip(outputs, *(body.outputs for body in bodies.values()), strict=True):
            output.shape = _open(one.shape) if _open(one.shape) == _open(other.shape) else None
        return outputs

    def loop(
        self,
        count: Operand,
        condition: Expr | None,
        state: Sequence[Expr],
        step: LoopBody,
        shapes: Sequence[Dims] | None = None,
    ) -> list[Expr]:
        """Add a Loop that runs `count` times or while a condition holds. Return its last state, and then its scans.

        `step` takes the iteration and the state. It returns the next condition or None, the next state, and the values
        to stack. By default the state keeps its ranks; `shapes` gives what is known of it instead.
        """
        shapes = [_open(each.shape) for each in state] if shapes is None else shapes
        with self._inside([]):
            inputs = [self.input(DType.int64, ()), self.input(DType.bool_, ())]
            inputs += [self.input(each.dtype, shape) for each, shape in zip(state, shapes, strict=True)]
            goes_on, new_state, scans = step(inputs[0], *inputs[2:])
            body = self._body(inputs, [goes_on or inputs[1], *new_state, *scans])
        limit = None if count is None else self.constant(count)
        dtypes = [each.dtype for each in body.outputs[1:]]
        outputs = self.emit(
            "Loop", [limit, condition or self.constant(True, DType.bool_), *state], dtypes, {"body": body}
        )
        stacked = [None if each.shape is None else [None, *each.shape] for each in scans]
        return [output.shaped(shape) for output, shape in zip(outputs, [*shapes, *stacked], strict=True)]

    def _body(self, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Body:
        """Each output of a graph has to be made in it, and be a tensor of its own."""
        copies = [self.emit("Identity", [each], [each.dtype], {})[0].shaped(each.shape) for each in outputs]
        return Body(inputs, self.operations, copies)

    @contextmanager
    def _inside(self, operations: list[Operation]) -> Iterator[None]:
        outer, self.operations = self.operations, operations
        try:
            yield
        finally:
            self.operations = outer


def is_small_constant(x: Expr) -> bool:
    """Whether a tensor is a constant that is cheap to compute with."""
    return x.load is not None and math.prod(x.shape or ()) <= _MAX_FOLDED  # type: ignore[arg-type]


def _kernel_dtype(op: str, dtype: DType) -> DType:
    """The dtype in which to compute an op so as to get the results for another."""
    allowed = kernels.KERNELS.get(op)
    if allowed is None or dtype in allowed or (dtype == DType.uint64 and op in kernels.FOR_UINT64):
        return dtype
    if dtype == DType.uint64 and op in kernels.IGNORES_SIGN:
        return DType.int64
    for wide in kernels.WIDER.get(dtype, ()):
        if wide in allowed:
            return wide
    raise Unsupported(f"of {dtype}")


def _broadcast(shapes: Sequence[Dims]) -> Dims:
    if len(shapes) == 1:
        return shapes[0]
    if any(shape is None for shape in shapes):
        return None
    result: list[Dim] = []
    for dims in zip_longest(*(reversed(shape or ()) for shape in shapes), fillvalue=1):
        wide = {dim for dim in dims if dim != 1} or {1}
        result.append(wide.pop() if len(wide) == 1 else next((dim for dim in wide if isinstance(dim, int)), None))
    return tuple(reversed(result))


def _open(shape: Dims) -> Dims:
    return None if shape is None else (None,) * len(shape)
