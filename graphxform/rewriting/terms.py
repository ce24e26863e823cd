"""Formulas on tensors, written with Python's operators. What is known is worked out at once; the rest becomes nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphxform.dialect.dtypes import DType
from graphxform.dialect.traits import EQUALITIES, ORDERINGS
from graphxform.ir.value import Value
from graphxform.rewriting.rewriter import Rewriter

# These are worked out at once if their operands are known, which leaves little of a constant range's arithmetic.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "FloorMod": np.mod,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Floor": np.floor,
    "Round": np.rint,
    "Minimum": np.minimum,
    "Maximum": np.maximum,
    "Greater": np.greater,
    "Less": np.less,
    "Equal": np.equal,
    "LogicalAnd": np.logical_and,
    "SelectV2": np.where,
}
_PREDICATES = ORDERINGS | EQUALITIES | {"LogicalAnd"}


@dataclass(eq=False)
class Term:
    """A tensor in a formula: a value of the graph, or known contents that become a Const only if a node reads them."""

    builder: Builder
    dtype: DType
    value: Value | None = None
    known: NDArray[Any] | None = None
    shape: tuple[int, ...] | None = None  # only of an operand that is a constant

    def __add__(self, other: Operand) -> Term:
        return self.builder.elementwise("AddV2", self, other)

    def __sub__(self, other: Operand) -> Term:
        return self.builder.elementwise("Sub", self, other)

    def __rsub__(self, other: Operand) -> Term:
        return self.builder.elementwise("Sub", other, self)

    def __mul__(self, other: Operand) -> Term:
        return self.builder.elementwise("Mul", self, other)

    def __truediv__(self, other: Operand) -> Term:
        return self.builder.elementwise("RealDiv", self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self.builder.elementwise("RealDiv", other, self)

    def __mod__(self, other: Operand) -> Term:
        return self.builder.elementwise("FloorMod", self, other)

    def __neg__(self) -> Term:
        return self.builder.elementwise("Neg", self)

    def __abs__(self) -> Term:
        return self.builder.elementwise("Abs", self)

    def __gt__(self, other: Operand) -> Term:
        return self.builder.elementwise("Greater", self, other)

    def __lt__(self, other: Operand) -> Term:
        return self.builder.elementwise("Less", self, other)

    def __and__(self, other: Term) -> Term:
        return self.builder.elementwise("LogicalAnd", self, other)

    def equals(self, other: Operand) -> Term:
        return self.builder.elementwise("Equal", self, other)

    def at_least(self, bound: Operand) -> Term:
        return self.builder.elementwise("Maximum", self, bound)

    def at_most(self, bound: Operand) -> Term:
        return self.builder.elementwise("Minimum", self, bound)

    def floor(self) -> Term:
        return self.builder.elementwise("Floor", self)

    def nearest(self) -> Term:
        """Round, with halves to even."""
        return self.builder.elementwise("Round", self)

    def sign(self) -> Term:
        return self.builder.elementwise("Sign", self)

    def exp(self) -> Term:
        return self.apply("Exp")

    def log(self) -> Term:
        return self.apply("Log")

    def sqrt(self) -> Term:
        return self.apply("Sqrt")

    def choose(self, then: Operand, otherwise: Operand) -> Term:
        """Select by this condition."""
        if (
            self.known is not None
            and not self.known.ndim
            and isinstance(taken := then if self.known else otherwise, Term)
        ):
            return taken
        return self.builder.elementwise("SelectV2", self, then, otherwise)

    def to(self, dtype: DType) -> Term:
        """Cast. A quantized dtype stands for its plain integer."""
        dtype = dtype.storage
        if self.known is not None and dtype != DType.bfloat16:
            with np.errstate(all="ignore"):
                return Term(self.builder, dtype, known=self.known.astype(str(dtype)))
        return self if dtype == self.dtype else self.apply("Cast", DstT=dtype)

    def real(self) -> Term:
        """As float32, which also ends the effect of `precise`."""
        return self.to(DType.float32)

    def precise(self) -> Term:
        """In double precision if it is known. Nodes stay float32, because TFLite has no other arithmetic."""
        return self if self.known is None else Term(self.builder, self.dtype, known=self.known.astype(np.float64))

    def reshape(self, shape: Sequence[int]) -> Term:
        if self.known is not None:
            return Term(self.builder, self.dtype, known=self.known.reshape(shape))
        return self.apply("Reshape", self.builder.integers(shape))

    def apply(self, op: str, *others: Term, **attrs: Any) -> Term:
        """Add a node that has this as its first input."""
        return self.builder.add(op, [self, *others], **attrs)


Operand = Term | float


class Builder:
    """Makes the terms of one formula, and their nodes through a rewriter."""

    def __init__(self, rw: Rewriter) -> None:
        self.rw = rw
        self._constants: dict[object, Value] = {}

    def term(self, value: Value) -> Term:
        return Term(self, value.dtype, value)

    def number(self, number: Any, dtype: DType = DType.float32) -> Term:
        return Term(self, dtype, known=np.asarray(number, str(dtype)))

    def integers(self, numbers: int | Sequence[int]) -> Term:
        return self.number(numbers, DType.int32)

    def add(self, op: str, inputs: Sequence[Term], **attrs: Any) -> Term:
        return self.term(self.rw.op(op, *map(self.value_of, inputs), **attrs))

    def add_several(self, op: str, inputs: Sequence[Term], **attrs: Any) -> list[Term]:
        """Add a node that has several outputs."""
        return list(map(self.term, self.rw.add(op, *map(self.value_of, inputs), **attrs).outputs))

    def elementwise(self, op: str, *operands: Operand) -> Term:
        """Apply an op to terms and numbers. A number takes the dtype of the term beside it."""
        typed = [term for term in operands[op == "SelectV2" :] if isinstance(term, Term)]
        dtype = typed[0].dtype if typed else DType.float32
        contents = [term.known if isinstance(term, Term) else term for term in operands]
        if any(content is None for content in contents):
            return self.add(op, [term if isinstance(term, Term) else self.number(term, dtype) for term in operands])
        # Spelt out, because numpy's versions differ in how a Python number promotes a scalar.
        common = np.result_type(str(dtype), *(term.known.dtype for term in typed if term.known is not None))
        with np.errstate(all="ignore"):
            known = np.asarray(_ELEMENTWISE[op](*(np.asarray(content, common) for content in contents)))
        return Term(self, DType.of("bool") if op in _PREDICATES else dtype, known=known)

    def value_of(self, term: Term) -> Value:
        if term.value is not None:
            return term.value
        array = np.asarray(term.known, str(term.dtype))
        key = (term.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.rw.op("Const", value=array, dtype=term.dtype)
        return self._constants[key]
