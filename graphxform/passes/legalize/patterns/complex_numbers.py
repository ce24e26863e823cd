"""Legalization patterns for complex arithmetic between real tensors, as between the FFTs of an audio model.

Each rule replaces the op that leads back to real numbers, and computes the real and imaginary parts of its operand
from where they began. The complex ops go once nothing reads them. A Fourier transform becomes a product of matrices.
"""

from typing import Any

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import COMPLEX
from graphxform.dialect.traits import MOVES_DATA, SELECTS
from graphxform.passes.legalize.patterns import fourier
from graphxform.rewriting.tensors import known_sizes
from graphxform.rewriting.terms import Builder

_Parts = tuple[Value, Value | None]  # real and imaginary; None stands for zeros

_SPLIT = "complex ops made real"
_AXES = {"": 1, "2D": 2, "3D": 3}
_TRANSFORMS = {kind + suffix: count for kind in ("RFFT", "FFT", "IFFT") for suffix, count in _AXES.items()}
_LINEAR = MOVES_DATA | SELECTS | {"Neg", "AddN", "Sum", "Mean", "Cumsum"}
_PRODUCERS = (*"Cast Complex Identity Conj Exp Add AddV2 Sub Mul Square Div RealDiv".split(), *_TRANSFORMS, *_LINEAR)
_MAX_STEPS = 64


@rule("Real", "Imag", "Angle", "ComplexAbs", counts=_SPLIT)
def part_of_complex(node: Node, rw: Rewriter) -> Value:
    real, imaginary = _Splitter(rw).both(node.inputs[0])
    if node.op == "ComplexAbs":
        return rw.op("Sqrt", rw.op("AddV2", rw.op("Square", real), rw.op("Square", imaginary)))
    if node.op == "Angle":
        return rw.op("Atan2", imaginary, real)
    return real if node.op == "Real" else imaginary


@rule("IRFFT", "IRFFT2D", "IRFFT3D", counts=_SPLIT)
def inverse_transform(node: Node, rw: Rewriter) -> Value:
    b = Builder(rw)
    real, imaginary = map(b.term, _Splitter(rw).both(node.inputs[0]))
    *outer, length = _lengths(node, rw)
    spectrum = fourier.along_axes((real, imaginary), dict(enumerate(outer, -len(outer) - 1)), is_inverse=True)
    return b.value_of(fourier.inverse_real_transform(spectrum, length))


@rule("Shape", "Size", counts=_SPLIT)
def shape_of_complex(node: Node, rw: Rewriter) -> Value | None:
    if node.inputs[0].dtype not in COMPLEX:
        return None
    return rw.op(node.op, _Splitter(rw).both(node.inputs[0])[0], out_type=node.outputs[0].dtype)


@rule("Cast", "Exp", counts=_SPLIT)
def from_parts(node: Node, rw: Rewriter) -> Value | None:
    """For a runtime that has complex tensors, but few ops on them."""
    source, dtype = node.inputs[0], node.outputs[0].dtype
    if dtype != DType.complex64 or source.dtype != (DType.float32 if node.op == "Cast" else dtype):
        return None
    if node.op == "Cast":
        return rw.op("Complex", source, rw.op("ZerosLike", source))
    return rw.op("Complex", *_exponential(*_Splitter(rw).both(source), rw))


class _Splitter:
    """Builds the parts of complex values, each once."""

    def __init__(self, rw: Rewriter) -> None:
        self._rw = rw
        self._known: dict[Value, _Parts] = {}

    def both(self, value: Value, steps: int = _MAX_STEPS) -> tuple[Value, Value]:
        """The real and the imaginary part, which have the value's shape."""
        real, imaginary = self._parts(value, steps)
        return real, imaginary or self._rw.op("ZerosLike", real)

    def _parts(self, value: Value, steps: int) -> _Parts:
        if value not in self._known:
            self._known[value] = self._split(value, steps - 1) if steps else self._rw.decline()
        return self._known[value]

    def _split(self, value: Value, steps: int) -> _Parts:
        rw = self._rw
        if value.node.op == "Const":
            elements = rw.constant(value)
            return rw.op("Const", value=elements.real.copy()), rw.op("Const", value=elements.imag.copy())
        node = rw.producer(value, *_PRODUCERS, shared=True)
        first, part_dtype = node.inputs[0], np.zeros((), numpy_dtype(value.dtype)).real.dtype
        if node.op.startswith(("Cast", "RFFT")) and not (first.dtype and numpy_dtype(first.dtype.base) == part_dtype):
            rw.decline()
        if node.op == "Cast":
            return first, None
        if node.op == "Complex":  # whose operands broadcast; adding zeros would lose the sign of a zero
            real, imaginary = node.inputs
            return rw.op("Sub", real, rw.op("ZerosLike", imaginary)), rw.op("Sub", imaginary, rw.op("ZerosLike", real))
        if node.op in _TRANSFORMS:
            return self._transformed(node, steps)
        if node.op in _LINEAR:
            return self._moved(node, value.port, steps)
        if node.op in ("Div", "RealDiv"):
            return self._quotient(node, steps)
        return self._product(node, steps) if node.op in ("Mul", "Square") else self._by_parts(node, steps)

    def _transformed(self, node: Node, steps: int) -> _Parts:
        b = Builder(self._rw)
        if node.op.startswith("RFFT"):
            *outer, length = _lengths(node, self._rw)
            signal = fourier.real_transform(b.term(node.inputs[0]), length)
            lengths = dict(enumerate(outer, -len(outer) - 1))
        else:
            real, imaginary = map(b.term, self.both(node.inputs[0], steps))
            sizes = known_sizes(self._rw, node.inputs[0], slice(-_TRANSFORMS[node.op], None))
            signal, lengths = (real, imaginary), dict(enumerate(sizes, -len(sizes)))
        real, imaginary = fourier.along_axes(signal, lengths, is_inverse=node.op.startswith("IFFT"))
        return b.value_of(real), b.value_of(imaginary)

    def _moved(self, node: Node, port: int, steps: int) -> _Parts:
        """An op that does the same to each part."""
        operands = [self.both(x, steps) if x.dtype == node.outputs[0].dtype else (x, x) for x in node.inputs]
        attrs: dict[str, Any] = {
            name: attr for name, attr in node.attrs.raw.items() if name[0] != "_" and name not in ("T", "Tparams")
        }
        real, imaginary = (self._rw.add(node.op, *side, **attrs).outputs[port] for side in zip(*operands, strict=True))
        return real, imaginary

    def _quotient(self, node: Node, steps: int) -> _Parts:
        op = self._rw.op
        (a, b), (c, d) = self.both(node.inputs[0], steps), self._parts(node.inputs[1], steps)
        if not d:
            return op("RealDiv", a, c), op("RealDiv", b, c)
        size = op("AddV2", op("Abs", c), op("Abs", d))  # which keeps the squares in range
        x, y = op("RealDiv", c, size), op("RealDiv", d, size)
        norm = op("AddV2", op("Mul", c, x), op("Mul", d, y))
        real, imaginary = op("AddV2", op("Mul", a, x), op("Mul", b, y)), op("Sub", op("Mul", b, x), op("Mul", a, y))
        return op("RealDiv", real, norm), op("RealDiv", imaginary, norm)

    def _by_parts(self, node: Node, steps: int) -> _Parts:
        op = self._rw.op
        (real, imaginary), *others = (self.both(value, steps) for value in node.inputs)
        if node.op == "Exp":
            return _exponential(real, imaginary, self._rw)
        if others:
            return op(node.op, real, others[0][0]), op(node.op, imaginary, others[0][1])
        return real, op("Neg", imaginary) if node.op == "Conj" else imaginary

    def _product(self, node: Node, steps: int) -> _Parts:
        op = self._rw.op
        (a, b), (c, d) = (self._parts(node.inputs[slot], steps) for slot in (0, -1))
        if b and d:
            return op("Sub", op("Mul", a, c), op("Mul", b, d)), op("Add", op("Mul", a, d), op("Mul", b, c))
        return op("Mul", a, c), op("Mul", b, c) if b else op("Mul", a, d) if d else None


def _exponential(real: Value, imaginary: Value, rw: Rewriter) -> tuple[Value, Value]:
    size = rw.op("Exp", real)
    return rw.op("Mul", size, rw.op("Cos", imaginary)), rw.op("Mul", size, rw.op("Sin", imaginary))


def _lengths(node: Node, rw: Rewriter) -> list[int]:
    """The number of points along each axis of a real transform."""
    lengths = rw.constant(node.inputs[1]).ravel()
    return list(lengths.tolist()) if lengths.all() else rw.decline("it is empty")
