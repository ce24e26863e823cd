"""Telling what some bytes are, by their content alone, and reading them if they are a graph."""

import re

from google.protobuf.message import DecodeError

from graphxform.errors import LoadError, NotAGraphError
from graphxform.formats import text
from graphxform.formats.reader import read_module
from graphxform.ir.module import Module

_OP_NAME = re.compile(r"[A-Za-z_][\w>./-]*")
_TEXT_START = re.compile(rb"(\s|#.*\n)*+(node|library)\s*:?\s*[{<]")
_BINARY_START = re.compile(rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\1-\x7f][\w./-]+\x12[\1-\x7f][A-Z_]")  # a name, then an op
_SAVED_MODEL_START = b"\x08\x01\x12"  # schema version 1, then a MetaGraph


def read_bytes(data: bytes) -> Module:
    """Read a binary or text GraphDef. Another kind of file never passes for an empty graph."""
    if not data:
        raise NotAGraphError("the file is empty")
    if data.startswith(_SAVED_MODEL_START):
        raise NotAGraphError("this is a SavedModel, not a GraphDef")
    was_text = text.is_text(data)
    try:
        module = read_binary(text.text_to_binary(data) if was_text else data)
    except NotAGraphError as error:
        if (_TEXT_START if was_text else _BINARY_START).match(data):
            raise LoadError(str(error)) from None  # a graph after all, though a damaged one
        raise
    if not _looks_like_graph(module):
        raise NotAGraphError("not a GraphDef: it has no nodes with ops, and no functions")
    module._was_text = was_text
    return module


def read_binary(data: bytes) -> Module:
    """Read what is known to be a serialized GraphDef."""
    try:
        return read_module(data)
    except (DecodeError, UnicodeDecodeError) as error:
        cause = "a name is not valid UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
        raise NotAGraphError(f"not a GraphDef, or a damaged one: {cause.replace('tensorboard.', '')}") from None


def _looks_like_graph(module: Module) -> bool:
    """Almost any message parses as a GraphDef. In a real one, nodes have ops and functions have names."""
    if len(module.graph):
        return any(node.name and _OP_NAME.fullmatch(node.op) for node in module.graph)
    if module.functions:
        return all(map(_OP_NAME.fullmatch, module.functions))
    return module.producer > 0  # as TensorFlow writes an empty graph
