"""From MLIR's elements attributes to tensors. Imported only when one is parsed, because it needs numpy."""

import re
from typing import Any

import numpy as np
from google.protobuf import text_format
from numpy.typing import NDArray
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from graphxform.dialect.arrays import numpy_dtype
from graphxform.dialect.dtypes import COMPLEX, DType
from graphxform.dialect.mlir.literals import PROTO_PREFIX
from graphxform.dialect.mlir.scanner import WORD, ParseError, Scanner
from graphxform.dialect.mlir.type_parsing import tensor_type
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import TensorType, element_count, mlir_element
from graphxform.errors import EditError

_HEXADECIMAL = re.compile(r"0x[0-9A-Fa-f]*")


def dense_tensor(text: Scanner, depth: int) -> Tensor:
    """Read `dense<...> : tensor<...>`. The elements are read once the type behind them is known."""
    text.expect("dense", "<")
    start = text.position
    if not text.sees(">"):
        _elements(text, None, depth)
    type = _static_type(text, depth)
    end, text.position = text.position, start
    if type.dtype != DType.string and mlir_element(type.dtype).startswith("!"):
        text.fail(f"a dense tensor cannot hold {type.dtype}")
    try:
        tensor = Tensor.of_type(_array(text, type, depth), type)
    except ParseError:
        raise
    except (ValueError, OverflowError, EditError):
        text.fail(f"these are not the elements of a {type}", start)
    text.position = end
    return tensor


def proto_tensor(text: Scanner, depth: int) -> Tensor:
    """Read what follows `#tf_type<tensor_proto`: a TensorProto as text, in hexadecimal."""
    text.expect(":")
    start, data = text.position, _hexadecimal(text)
    text.expect(">", ":")
    tensor_type(text, depth)
    if not data.startswith(PROTO_PREFIX.encode()):
        text.fail(f"a TensorProto must begin with {PROTO_PREFIX!r}", start)
    try:
        proto = text_format.Parse(data[len(PROTO_PREFIX) :].decode(), TensorProto())
    except (text_format.ParseError, UnicodeDecodeError, RecursionError):
        text.fail("this is not the text of a TensorProto", start)
    return Tensor.parse(proto.SerializeToString())


def _static_type(text: Scanner, depth: int) -> TensorType:
    text.expect(">", ":")
    start, type = text.position, tensor_type(text, depth)
    return type if type.is_static else text.fail("a tensor needs a static shape", start)


def _array(text: Scanner, type: TensorType, depth: int) -> NDArray[Any]:
    """All the elements, or one that stands for all. Raises ValueError if they do not have the type's shape."""
    element, dims = numpy_dtype(type.dtype), [dim for dim in type.shape or () if isinstance(dim, int)]
    if text.sees(">"):
        return np.empty(0, element).reshape(dims)
    if text.sees('"') and type.dtype != DType.string:
        flat = np.frombuffer(_hexadecimal(text), element)
        return flat.reshape(() if flat.size == 1 else dims)
    array = np.array(_elements(text, type.dtype, depth), element)
    if array.size == element_count(type.shape) == 0:
        return array.reshape(dims)
    if array.shape not in ((), type.shape):
        raise ValueError
    return array


def _elements(text: Scanner, dtype: DType | None, depth: int) -> Any:
    """Nested lists of elements. Without a dtype, they are only passed over."""
    text.check_depth(depth)
    if text.accept("["):
        return [_elements(text, dtype, depth + 1) for _ in text.items("]")]
    if dtype is None:
        return _pass_over(text)
    if dtype == DType.string:
        string = text.string()
        return string.encode() if isinstance(string, str) else string
    if dtype not in COMPLEX:
        return text.scalar(mlir_element(dtype))
    part = "f32" if dtype == DType.complex64 else "f64"
    text.expect("(")
    real = text.scalar(part)
    text.expect(",")
    imaginary = text.scalar(part)
    text.expect(")")
    return complex(real, imaginary)


def _pass_over(text: Scanner) -> object:
    if text.accept("("):
        return [text.digits() for _ in text.items(")")]
    if text.sees('"'):
        return text.string()
    return text.take(WORD, "an element") if text.peek(WORD) else text.digits()


def _hexadecimal(text: Scanner) -> bytes:
    start, string = text.position, text.string()
    if isinstance(string, str) and _HEXADECIMAL.fullmatch(string) and len(string) % 2 == 0:
        return bytes.fromhex(string[2:])
    return text.fail("expected bytes in hexadecimal, after 0x", start)
