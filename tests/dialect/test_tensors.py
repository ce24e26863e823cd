import pickle

import ml_dtypes
import numpy as np
import pytest

from graphxform import DType, EditError, Error, Module, Tensor, TensorType
from graphxform.errors import DamagedTensorError
from tests.support import TensorProto, dims

# An old ml_dtypes, such as the one that TensorFlow 2.16 pins, has no arrays of these.
MISSING = [dtype for dtype in (DType.int2, DType.uint2, DType.float4_e2m1fn) if not hasattr(ml_dtypes, dtype.name)]
NUMERIC = [dtype for dtype in DType if dtype and not dtype.is_handle and dtype not in (DType.string, *MISSING)]


def parse(dtype, shape, **fields):
    return Tensor.parse(TensorProto(dtype=DType.of(dtype), tensor_shape=dims(shape), **fields).SerializeToString())


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_dtype_goes_to_numpy_and_back(dtype):
    tensor = Tensor.of([[0, 1], [1, 0]], dtype)
    assert (tensor.dtype, tensor.shape) == (dtype, (2, 2))
    assert tensor.numpy().astype(complex).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (parse("float32", [3], float_val=[1, 2]), [1, 2, 2]),
        (parse("int32", [2], int_val=[1, 2, 3]), [1, 2]),
        (parse("int64", [2]), [0, 0]),
        (parse("string", [2]), [b"", b""]),
        (parse("quint8", [], int_val=[200]), 200),
        (parse("float16", [1], half_val=[0x3C00]), [1.0]),
        (parse("bfloat16", [1], half_val=[0xC000]), [-2.0]),
        (parse("float8_e5m2", [1], float8_val=b"\x3c"), [1.0]),
        (parse("complex64", [2], scomplex_val=[1, 2]), [1 + 2j, 1 + 2j]),
        (parse("int16", [2], int_val=[9], tensor_content=b"\x01\x00\xff\xff"), [1, -1]),
        (parse("string", [2], tensor_content=b"\x01\x02abc"), [b"a", b"bc"]),
        (parse("float32", [0, 3]), []),
    ],
)
def test_encodings(tensor, expected):
    assert tensor.numpy().tolist() == expected


def test_a_huge_tensor_of_one_value_takes_no_memory():
    array = parse("float32", [1 << 20, 1 << 20], float_val=[7]).numpy()
    assert array[-1, -1] == 7
    assert array.strides == (0, 0)


def test_content_of_the_wrong_size_is_an_error():
    with pytest.raises(Error, match="3 bytes for 2 elements"):
        parse("int16", [2], tensor_content=b"abc").numpy()


def test_python_numbers_take_tensorflows_default_dtypes():
    values = [1.5, 1, 2**40, True, "a", np.float64(1)]
    assert [str(Tensor.of(value).dtype) for value in values] == "float32 int32 int64 bool string float64".split()


@pytest.mark.parametrize(("value", "dtype"), [(300, "uint8"), (-1, "uint64"), (1.5, "int32"), ("a", "float32")])
def test_values_that_do_not_fit_are_refused(value, dtype):
    with pytest.raises(EditError):
        Tensor.of(value, dtype)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_a_value_becomes_a_constant_of_a_wanted_type(dtype):
    wanted = TensorType(dtype, (1000, 1000))
    constant = Module().graph.constant(1, wanted)
    assert constant.outputs[0].type == wanted
    assert complex(constant.attrs["value"][-1, -1]) == 1
    assert constant.attrs.raw["value"].to_proto().ByteSize() < 50


@pytest.mark.parametrize("rank", [32, 33, 64, 65])
def test_a_rank_beyond_numpy_is_not_damage(rank):
    try:
        assert parse("float32", [1] * rank, float_val=[1]).numpy().ndim == rank
    except Error as error:
        assert rank > 32 and not isinstance(error, DamagedTensorError)


def test_a_value_must_fit_the_wanted_shape():
    graph = Module().graph
    assert graph.constant([1, 2], TensorType("int8", (2, 2))).attrs["value"].tolist() == [[1, 2], [1, 2]]
    assert graph.constant([1, 2], TensorType("int8", (None,))).outputs[0].shape == (2,)
    with pytest.raises(EditError, match=r"shape \[2\] cannot be a tensor<\?x3xi8>"):
        graph.constant([1, 2], TensorType("int8", (None, 3)))


@pytest.mark.parametrize("size", [0, 3, 300, 30000])
def test_an_adopted_array_is_the_same_tensor_as_a_copied_one(size):
    array = np.arange(2 * size).astype("u1").reshape(size, 2).T
    adopted, copied = Tensor.adopting(array, DType.quint8), Tensor.of(array, DType.quint8)
    assert b"".join(adopted.chunks) == b"".join(copied.chunks)
    assert adopted.relabelled(DType.uint8).to_proto() == Tensor.of(array).to_proto()
    assert np.array_equal(adopted.numpy(), array) and not adopted.numpy().flags.writeable
    assert pickle.loads(pickle.dumps(adopted)).to_proto() == copied.to_proto()
