"""Every constant folder against TensorFlow's CPU kernel.

A generator makes cases for an op, of which some are invalid. A folder may decline any case, though not
most; but if it answers, TensorFlow must run the case too, and agree.
"""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context, execute

from graphxform.dialect import semantics
from graphxform.dialect.attributes import Attr
from graphxform.dialect.dtypes import DType
from graphxform.dialect.evaluation import fold
from graphxform.dialect.operation import Fact, Operation
from graphxform.dialect.registry import find_op
from graphxform.dialect.types import TensorType
from tests.oracle.kernel_cases import GENERATORS, Draw

ROUNDS = 100
TOLERANCE = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}

# These round differently, or sum in another order. All others must agree exactly.
APPROXIMATE = """Reciprocal Inv Rsqrt
    Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Sigmoid Elu Selu
    Softplus Pow Atan2 AddN Sum Prod Mean Cumsum Cumprod MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3""".split()


def generate(draw):
    """The inputs and all the attributes of one case."""
    items = GENERATORS[draw.op](draw)
    inputs = [x if isinstance(x, np.ndarray) else np.asarray(x, np.int32) for x in items if not isinstance(x, dict)]
    attrs = {name: value for item in items if isinstance(item, dict) for name, value in item.items()}
    return inputs, implied_attrs(draw.op, inputs) | attrs


def implied_attrs(op, inputs):
    implied = find_op(op).infer([DType.of(x.dtype) for x in inputs], {})
    defaults = {name: spec.default for name, spec in find_op(op).attrs.items() if spec.kind == "type" and spec.default}
    return {name: attr.to_python() for name, attr in (defaults | implied).items()}


def operation(op, inputs, attrs):
    signature = find_op(op)
    encoded = {name: Attr.of(value, signature.attrs[name].kind) for name, value in attrs.items()}
    facts = [Fact(TensorType(x.dtype, x.shape), plain(x)) for x in inputs]
    return Operation(signature, encoded, facts, [type.dtype for type in signature.bind(encoded).outputs])


def plain(array):
    return array[array.dtype.names[0]] if array.dtype.names else array


def in_tensorflow(op, inputs, attrs, count):
    flat = [item for name, value in attrs.items() for item in (name, int(value) if isinstance(value, DType) else value)]
    with context.eager_mode():
        tensors = [tf.constant(x, tf.as_dtype(int(DType.of(x.dtype)))) for x in inputs]
        results = execute.execute(op.encode(), count, tensors, tuple(flat), context.context())
        return [plain(np.asarray(r.numpy(), object if r.dtype == tf.string else None)) for r in results]


def assert_agree(op, got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    tolerance = TOLERANCE.get(got.dtype.name)
    if got.dtype.kind == "c":
        assert_agree(op, got.real, wanted.real)
        assert_agree(op, got.imag, wanted.imag)
        return
    if tolerance is None:
        np.testing.assert_array_equal(got, wanted)
        return
    with np.errstate(all="ignore"):
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    tolerance *= op in APPROXIMATE
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("op", GENERATORS)
def test_a_folder_agrees_with_tensorflow(op):
    draw, answered = Draw(op), 0
    for _ in range(ROUNDS):
        inputs, attrs = generate(draw)
        results = fold(operation(op, inputs, attrs))
        if results is None:
            continue
        answered += 1
        try:
            for got, wanted in zip(results, in_tensorflow(op, inputs, attrs, len(results)), strict=True):
                assert_agree(op, got, wanted)
        except (AssertionError, tf.errors.OpError) as error:
            error.add_note(f"{op} of {inputs} with {attrs}")
            raise
    assert answered >= ROUNDS // 5


def long_cases():
    """Inputs long enough for TensorFlow's vectorized and blocked code."""
    rng = np.random.default_rng(0)
    x, axis = rng.integers(-3, 4, (70, 300)).astype(np.float32), np.array(1, np.int32)
    holed = np.where(rng.random(x.shape) < 0.002, np.float32("nan"), x)
    yield "Range", [np.array(value, np.float32) for value in (-3.3, 500, 0.1)]
    yield from ((op, [x, axis]) for op in ("ArgMax", "ArgMin", "Mean", "Cumsum"))
    yield from ((op, [holed, axis]) for op in ("Max", "Min", "Sum"))
    yield from ((op, [holed]) for op in ("Relu", "Relu6", "Sign", "Sigmoid"))
    yield from ((op, [holed, x[::-1]]) for op in ("Maximum", "Minimum", "FloorDiv", "FloorMod", "DivNoNan"))
    yield "Round", [x / 2]
    yield "MatMul", [x, x.T]


def test_long_tensors():
    for op, inputs in long_cases():
        attrs = implied_attrs(op, inputs)
        assert_agree(op, fold(operation(op, inputs, attrs))[0], in_tensorflow(op, inputs, attrs, 1)[0])


def test_every_folder_has_cases():
    assert not semantics.find_kernel("Unknown")  # which loads the whole table
    assert set(semantics._built_in_kernels) == set(GENERATORS)
