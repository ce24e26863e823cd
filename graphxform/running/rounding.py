"""Measuring what rounding does to a model's results, by running a copy whose arithmetic is slightly noisy.

Only the ops that the other model does not compute in the same way get noise, since only they can round differently.
An input that meets a threshold directly gets none, so `>` is still told from `>=`.
"""

import hashlib
import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from graphxform.dialect.dtypes import HALVES, DType
from graphxform.dialect.operation import Array
from graphxform.dialect.traits import BIASES, BINARY, PASS_THROUGH, UNARY
from graphxform.formats.serving import bare_copy
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.running.distance import distance
from graphxform.running.program import Program

SLACK = 4  # times what noise does to a model, since one run with noise is only a sample

# The standard deviation of the relative noise. For float32 it is a few units in the last place, as after a long sum.
_NOISE = {DType.float64: 2.0**-21, DType.float32: 2.0**-21, DType.float16: 2.0**-11, DType.bfloat16: 2.0**-8}
_EXACT = frozenset("Abs Neg Sign Ceil Floor Rint Round Relu Relu6 Maximum Minimum Cast ZerosLike OnesLike".split())
_ELEMENTWISE = (UNARY | BINARY | BIASES) - _EXACT
# These add up terms that may cancel, so their error is relative to their operand as well as to their result.
_SUMMING = re.compile(
    r".*(Conv[23]D|Conv2d|MatMul|BatchNorm|Softmax|AvgPool|FFT|LSTM|GRU|Segment(Sum|Mean|Prod)).*|Conv|Einsum|LRN"
    r"|Sum|Mean|Prod|EuclideanNorm|L2Loss|AddN|AccumulateNV2|Cum\w+|Resize(Bi\w+|Area)|CropAndResize|Mfcc"
    r"|AudioSpectrogram|Matrix(Inverse|Solve|TriangularSolve|Determinant)|Cholesky|Dequantize"
)


class Noise(NamedTuple):
    """One round of noise. The other `sign` gives the opposite, so that one of the two crosses a near threshold."""

    seed: int
    sign: int
    is_uniform: bool  # the same for all elements of a tensor, as when a folded constant is rounded


ROUNDS = [Noise(seed, sign, seed == 2) for seed in (1, 2, 3) for sign in (1, -1)]


def inexact_nodes(old: Program, new: Program | None) -> list[tuple[str | None, str]]:
    """Return the function and the name of each node of `old` that `new`, or else any model, may round differently."""
    assert isinstance(old.content, Module)
    table: dict[Hashable, int] = {}
    ours, theirs = _number_values(old, table), set(_number_values(new, table).values())
    return [
        (node.graph.function.name if node.graph.function else None, node.name)
        for node in old.content.nodes()
        if node.op in _ELEMENTWISE or _SUMMING.fullmatch(node.op)
        if node.outputs and node.outputs[0].dtype in _NOISE and ours.get(node.outputs[0]) not in theirs
    ]


def with_noise(program: Program, nodes: list[tuple[str | None, str]], noise: Noise) -> Program:
    """Return a copy of a program with noise at some nodes."""
    assert isinstance(program.content, Module)
    module = bare_copy(program.content)
    program = program.on_copy(module)
    for index, (function, name) in enumerate(nodes):
        node = (module.functions[function].graph if function else module.graph)[name]
        result, uses = node.outputs[0], node.outputs[0].uses
        noisy = _perturbed(result, noise, 2 * index)
        for use in uses:
            result.redirect(use, noisy)
        if node.op not in _ELEMENTWISE and node.inputs and node.inputs[0].dtype in _NOISE:
            node.set_input(0, _perturbed(node.inputs[0], noise, 2 * index + 1))
    return program


def discount(old: Array, new: Array, noisy: Array) -> tuple[Array, float]:
    """Return `new` without the errors of the elements that noise moves as far, and the relative error of `noisy`."""
    if old.dtype.kind != "f" or not old.shape == new.shape == noisy.shape or old.dtype != new.dtype:
        return new, distance(old, noisy).relative
    with np.errstate(all="ignore"):
        is_same_kind = (np.isnan(old) == np.isnan(noisy)) & (np.isinf(old) == np.isinf(noisy))
        is_near = np.abs(new - old) <= SLACK * np.abs(noisy - old)
    # Noise that makes or removes a NaN or an infinity excuses that, and no other error.
    is_excused = np.where(is_same_kind, is_near, ~(np.isfinite(old) & np.isfinite(new)))
    return np.where(is_excused, old, new), distance(old, np.where(is_same_kind, noisy, old)).relative


def _perturbed(value: Value, noise: Noise, stream: int) -> Value:
    """Add the nodes that give a value with noise. Whole numbers stay, since they may be sizes and are mostly exact."""
    graph, dtype = value.node.graph, value.dtype

    def op(name: str, *inputs: Value, **attrs: object) -> Value:
        return graph.add(name, inputs, attrs=attrs).outputs[0]

    shape = op("Shape", op("Rank", value) if noise.is_uniform else value)  # a rank is a scalar
    deviation = graph.constant(noise.sign * _NOISE[dtype], DType.float32)
    deviation.add_control_input(shape.node)  # which puts it in the same loop
    normal = op("RandomStandardNormal", shape, dtype=DType.float32, seed=noise.seed, seed2=stream)
    error = op("Mul", normal, deviation.outputs[0])
    if dtype != DType.float32:
        error = op("Cast", error, DstT=dtype)
    noisy = op("Add", value, op("Mul", value, error))
    if dtype in HALVES:  # in which large numbers are whole only by rounding
        return noisy
    return op("Select", op("Equal", value, op("Floor", value)), value, noisy)


def _number_values(program: Program | None, table: dict[Hashable, int]) -> dict[Value, int]:
    """Number the values of a main graph, so that two of one number are computed from the inputs in the same way."""
    if not program or not isinstance(program.content, Module):
        return {}
    graph = program.content.graph
    numbers = {graph.value(name): table.setdefault(label, len(table)) for label, name in program.inputs.items()}
    for node in graph.execution_order():
        if node.callees or any(value not in numbers for value in node.inputs):
            continue
        inputs = tuple(numbers[value] for value in node.inputs)
        if node.op in PASS_THROUGH:
            numbers |= zip(node.outputs, inputs, strict=False)
            continue
        key = node.op, inputs, frozenset(_attr_digests(node))
        for value in node.outputs:
            numbers.setdefault(value, table.setdefault((key, value.port), len(table)))
    return numbers


def _attr_digests(node: Node) -> Iterator[tuple[str, bytes]]:
    for name, attr in node.attrs.raw.items():
        if not name.startswith("_"):
            yield name, hashlib.sha256(b"".join(attr.chunks)).digest()
