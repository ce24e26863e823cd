"""Tensor.of and Tensor.numpy against TensorFlow's own parser, for every dtype and encoding."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2, types_pb2

import graphxform as gx

DTYPES = [
    tf.as_dtype(number)
    for number in types_pb2.DataType.values()
    if 0 < number < 100 and number not in (types_pb2.DT_RESOURCE, types_pb2.DT_VARIANT)
]
OWN_FIELDS = {"float32": "float_val", "float64": "double_val"} | {
    name: f"{name}_val" for name in ("bool", "string", "int64", "uint32", "uint64")
}

each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)


def sample(dtype):
    if dtype == tf.string:
        return np.array([b"", b"\xff\x00", b"x" * 200, b"text"], object)
    element = np.dtype(dtype.as_numpy_dtype)
    element = element[0] if element.names else element
    values = [0, 1, 3, 2] if "uint" in dtype.name else [0, 1, -2, -1]
    return (np.array(values) * (1 + 2j if dtype.is_complex else 1)).astype(element)


def listed(dtype, array):
    """The fields of a TensorProto that lists its values."""
    if dtype.name in OWN_FIELDS:
        return {OWN_FIELDS[dtype.name]: array.tolist()}
    if dtype.is_complex:
        return {"scomplex_val" if dtype == tf.complex64 else "dcomplex_val": array.view(array.real.dtype).tolist()}
    if dtype in (tf.float16, tf.bfloat16):
        return {"half_val": array.view(np.uint16).tolist()}
    return {"float8_val": array.tobytes()} if "float" in dtype.name else {"int_val": array.astype(int).tolist()}


def content(dtype, array):
    if dtype == tf.string:
        return b"\x00\x02\xc8\x01\x04" + b"".join(array)
    return array.tobytes()


def parsed_by_tensorflow(data, dtype):
    array = np.asarray(tf.io.parse_tensor(data, dtype).numpy())
    return array[array.dtype.names[0]] if array.dtype.names else array


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape, actual.tolist()) == (expected.dtype, expected.shape, expected.tolist())


@each_dtype
@pytest.mark.parametrize("encoding", ["content", 4, 3, 1, 0], ids=lambda n: n if n == "content" else f"list_of_{n}")
def test_numpy_reads_what_tensorflow_reads(encoding, dtype):
    array = sample(dtype)
    fields = {"tensor_content": content(dtype, array)} if encoding == "content" else listed(dtype, array[:encoding])
    shape = tf.TensorShape([2, 2]).as_proto()
    data = tensor_pb2.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=shape, **fields).SerializeToString()
    assert_same(gx.Tensor.parse(data).numpy(), parsed_by_tensorflow(data, dtype))


@each_dtype
def test_tensorflow_reads_what_of_writes(dtype):
    whole = sample(dtype).reshape(2, 2)
    for array in (whole, whole.T, whole[:0], whole[1:, 1:]):
        assert_same(parsed_by_tensorflow(b"".join(gx.Tensor.of(array, dtype).chunks), dtype), array)


@pytest.mark.parametrize("value", [1, 2**40, 1.5, True, 1j, "text", b"\xff", [[1, 2]], [1, 2.5], []], ids=repr)
def test_python_values_get_tensorflows_dtype(value):
    tensor, expected = gx.Tensor.of(value), tf.constant(value)
    assert int(tensor.dtype) == expected.dtype.as_datatype_enum
    assert np.array_equal(tensor.numpy(), expected.numpy())
