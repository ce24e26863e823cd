"""Legalization patterns for complex arithmetic between real tensors, as between the FFTs of an audio model.

Each rule replaces the op that leads back to real numbers, and computes the real and imaginary parts of its operand
from where they began. The complex ops go once nothing reads them. A Fourier transform becomes a product of matrices.
"""

import numpy as np

from graphxform import DType, Node, Rewriter, Value, rule
from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.operation import Array
from graphxform.passes.legalize.patterns.sizes import known_sizes

_Parts = tuple[Value, Value | None]  # real and imaginary; None stands for zeros

_SPLIT = "complex ops made real"
_PRODUCERS = ("Cast", "Complex", "RFFT", "Identity", "Conj", "Exp", "Add", "AddV2", "Sub", "Mul")
_MAX_LENGTH = 2048  # of a transform, whose matrices grow with the square
_MAX_STEPS = 16


@rule("Real", "Imag", "Angle", "ComplexAbs", counts=_SPLIT)
def part_of_complex(node: Node, rw: Rewriter) -> Value:
    real, imaginary = _Splitter(rw).both(node.inputs[0])
    if node.op == "ComplexAbs":
        return rw.op("Sqrt", rw.op("AddV2", rw.op("Square", real), rw.op("Square", imaginary)))
    if node.op == "Angle":
        return rw.op("Atan2", imaginary, real)
    return real if node.op == "Real" else imaginary


@rule("IRFFT", counts=_SPLIT)
def inverse_transform(node: Node, rw: Rewriter) -> Value:
    length, cosines, sines = _waves(node, rw)
    bins = np.arange(len(cosines))[:, None]
    # Each bin but the first and the middle one stands for its mirror image too.
    weights = np.select([2 * bins > length, (bins == 0) | (2 * bins == length)], [0, 1], 2) / length
    real, imaginary = _Splitter(rw).both(node.inputs[0])
    return rw.op("Sub", _times(real, weights * cosines, rw), _times(imaginary, weights * sines, rw))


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
        if node.op in ("Cast", "RFFT") and not (first.dtype and numpy_dtype(first.dtype.base) == part_dtype):
            rw.decline()
        if node.op == "Cast":
            return first, None
        if node.op == "Complex":  # whose operands broadcast; adding zeros would lose the sign of a zero
            real, imaginary = node.inputs
            return rw.op("Sub", real, rw.op("ZerosLike", imaginary)), rw.op("Sub", imaginary, rw.op("ZerosLike", real))
        if node.op == "RFFT":
            length, cosines, sines = _waves(node, rw)
            kept, bins = (np.arange(len(cosines)) < length)[:, None], length // 2 + 1  # a longer signal is cropped
            return _times(first, kept * cosines[:, :bins], rw), _times(first, 0 - kept * sines[:, :bins], rw)
        return self._product(node, steps) if node.op == "Mul" else self._by_parts(node, steps)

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
        (a, b), (c, d) = (self._parts(value, steps) for value in node.inputs)
        if b and d:
            return op("Sub", op("Mul", a, c), op("Mul", b, d)), op("Add", op("Mul", a, d), op("Mul", b, c))
        return op("Mul", a, c), op("Mul", b, c) if b else op("Mul", a, d) if d else None


def _exponential(real: Value, imaginary: Value, rw: Rewriter) -> tuple[Value, Value]:
    size = rw.op("Exp", real)
    return rw.op("Mul", size, rw.op("Cos", imaginary)), rw.op("Mul", size, rw.op("Sin", imaginary))


def _waves(node: Node, rw: Rewriter) -> tuple[int, Array, Array]:
    """A transform's length, and its cosines and sines, with a row for each element of its operand's last axis."""
    [length], [rows] = rw.constant(node.inputs[1]).tolist(), known_sizes(rw, node.inputs[0], slice(-1, None))
    if not 0 < length <= _MAX_LENGTH or rows > _MAX_LENGTH:
        rw.decline(f"a transform of more than {_MAX_LENGTH} points is too large as a matrix")
    steps = np.outer(np.arange(rows), np.arange(length)) % length
    angles = 2 * np.pi * steps / length
    return length, np.cos(angles), np.where(2 * steps % length, np.sin(angles), 0)  # exact zeros keep an angle's sign


def _times(value: Value, matrix: Array, rw: Rewriter) -> Value:
    """The product of the last axis of a value with a matrix."""
    product = rw.op("BatchMatMulV2", rw.op("ExpandDims", value, -2), matrix.astype(numpy_dtype(value.dtype.base)))
    return rw.op("Squeeze", product, squeeze_dims=[-2])
