"""TensorFlow's C++ loader, which Serving, Java and Go use, through its C API."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

LIBRARY = Path(tf.__file__).with_name("libtensorflow_cc.so.2")
_STRING_BYTES = 24  # of a TF_TString


class LoaderError(Exception):
    """A status that is not OK."""


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


_P = c_void_p
_PROTOTYPES = {  # the result, then the arguments
    "NewStatus": [_P],
    "GetCode": [c_int, _P],
    "Message": [c_char_p, _P],
    "NewGraph": [_P],
    "DeleteGraph": [None, _P],
    "NewBuffer": [POINTER(_Buffer)],
    "NewSessionOptions": [_P],
    "SetConfig": [None, _P, c_char_p, c_size_t, _P],
    "LoadSessionFromSavedModel": [_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P],
    "DeleteSession": [None, _P, _P],
    "GraphOperationByName": [_P, _P, c_char_p],
    "SessionRun": [None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P],
    "AllocateTensor": [_P, c_int, _P, c_int, c_size_t],
    "TensorData": [_P, _P],
    "TensorByteSize": [c_size_t, _P],
    "TensorType": [c_int, _P],
    "NumDims": [c_int, _P],
    "Dim": [c_int64, _P, c_int],
    "StringInit": [None, _P],
    "StringCopy": [None, _P, c_char_p, c_size_t],
}


@cache
def _library() -> Any:
    return ctypes.CDLL(str(LIBRARY))  # which also finds the symbols of libtensorflow_framework


def _call(name: str, *arguments: Any) -> Any:
    function = getattr(_library(), f"TF_{name}")
    function.restype, *function.argtypes = _PROTOTYPES[name]
    return function(*arguments)


def _checked(name: str, *arguments: Any) -> Any:
    status = _call("NewStatus")
    result = _call(name, *arguments, status)
    if _call("GetCode", status):
        raise LoaderError(_call("Message", status).decode(errors="replace"))
    return result


def _array(kind: Any, items: Any) -> Any:
    return (kind * len(items))(*items)


def _to_tensor(array: Any) -> int:
    dtype = tf.as_dtype(array.dtype)
    size = array.size * _STRING_BYTES if dtype == tf.string else array.nbytes
    tensor = _call("AllocateTensor", dtype.as_datatype_enum, _array(c_int64, array.shape), array.ndim, size)
    data = _call("TensorData", tensor)
    if dtype == tf.string:
        for index, text in enumerate(array.flat):
            _call("StringInit", data + index * _STRING_BYTES)
            _call("StringCopy", data + index * _STRING_BYTES, text, len(text))
    else:
        ctypes.memmove(data, array.tobytes(), size)
    return tensor


def _to_numbers(tensor: int) -> Any:
    data = ctypes.string_at(_call("TensorData", tensor), _call("TensorByteSize", tensor))
    shape = [_call("Dim", tensor, axis) for axis in range(_call("NumDims", tensor))]
    return np.frombuffer(data, tf.as_dtype(_call("TensorType", tensor)).as_numpy_dtype).reshape(shape)


@contextmanager
def loaded(folder: Path, *, grappler: bool = True) -> Iterator[Any]:
    """A SavedModel, as a function that runs a signature on some arrays. Its outputs must be numbers."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    options, graph, buffer = _call("NewSessionOptions"), _call("NewGraph"), _call("NewBuffer")
    _checked("SetConfig", options, config.SerializeToString(), config.ByteSize())
    tags = _array(c_char_p, [b"serve"])
    session = _checked("LoadSessionFromSavedModel", options, None, bytes(folder), tags, 1, graph, buffer)
    meta = tf.compat.v1.MetaGraphDef.FromString(ctypes.string_at(buffer.contents.data, buffer.contents.length))

    def find(info: Any) -> _Output:
        name, _, port = info.name.partition(":")
        operation = _call("GraphOperationByName", graph, name.encode())
        if not operation:
            raise LoaderError(f"there is no node {name!r}")
        return _Output(operation, int(port or 0))

    def run(name: str, feeds: Mapping[str, Any]) -> dict[str, Any]:
        signature = meta.signature_def[name]
        keys = sorted(signature.outputs)
        inputs = _array(_Output, [find(signature.inputs[key]) for key in feeds])
        values = _array(c_void_p, [_to_tensor(np.asarray(value)) for value in feeds.values()])
        outputs, results = _array(_Output, [find(signature.outputs[key]) for key in keys]), (c_void_p * len(keys))()
        _checked("SessionRun", session, None, inputs, values, len(feeds), outputs, results, len(keys), None, 0, None)
        return dict(zip(keys, map(_to_numbers, results), strict=True))

    try:
        yield run
    finally:
        _checked("DeleteSession", session)
        _call("DeleteGraph", graph)
