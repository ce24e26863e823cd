"""The signatures of ops: TensorFlow's, each decoded from the generated table on first use, and users' own."""

import os
from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.op_def_pb2 import OpDef, OpList

from graphxform import wire
from graphxform.dialect.plugins import claim, load_plugins
from graphxform.dialect.semantics import ShapeRule, register_shape_rule
from graphxform.dialect.signatures import Signature
from graphxform.errors import EditError, LoadError, printable
from graphxform.gate.inputs import Role, read_input

_added: dict[str, Signature] = {}


@cache
def _table() -> dict[str, bytes]:
    data = Path(__file__).with_name("ops.pb").read_bytes()
    table = {}
    for _, _, start, end in wire.fields(data):
        _, _, name_start, name_end = next(wire.fields(data, start, end))
        table[data[name_start:name_end].decode()] = data[start:end]
    return table


def op_names() -> Collection[str]:
    """The names of TensorFlow's ops."""
    return _table().keys()


def op_def_bytes(name: str) -> bytes | None:
    """The serialized OpDef of one of TensorFlow's ops."""
    return _table().get(name)


@lru_cache(maxsize=4096)
def find_op(name: str) -> Signature | None:
    """The signature of an op, or None if it is unknown."""
    if entry := _table().get(name):
        return Signature(OpDef.FromString(entry))
    if not name[:1].islower():  # as no op's is, but every island's
        load_plugins()
    return _added.get(name)


def register_op(
    op_def: Any,
    *,
    has_side_effects: bool | None = None,
    can_duplicate: bool | None = None,
    shape_rule: ShapeRule | None = None,
) -> None:
    """Make a custom op known to the graphs that are loaded from now on.

    `op_def` is an OpDef, as a message or as text. Unless you say otherwise, the op has side effects if
    it is stateful, takes a ref or has no outputs, and can be duplicated if it has none.
    """
    from google.protobuf import text_format

    try:
        message = text_format.Parse(op_def, OpDef()) if isinstance(op_def, str) else op_def
    except text_format.ParseError as error:
        raise EditError(f"not an OpDef: {printable(str(error))}") from None
    if getattr(getattr(message, "DESCRIPTOR", None), "name", None) != "OpDef" or not message.name:
        raise EditError("register_op takes an OpDef with a name, as a message or as text")
    if message.name in _table():
        raise EditError(f"{message.name!r} is one of TensorFlow's ops; only its shape rule and kernel can be replaced")
    if not claim("op", message.name):
        return
    _added[message.name] = Signature(message, has_side_effects=has_side_effects, can_duplicate=can_duplicate)
    find_op.cache_clear()
    if shape_rule:
        register_shape_rule(message.name)(shape_rule)


def register_op_list(source: str | os.PathLike[str] | Any) -> None:
    """Register the ops of an OpList that are not known yet. It is a message, or a binary or text file."""
    op_list = read_op_list(Path(source)) if isinstance(source, str | os.PathLike) else source
    for op_def in op_list.op:
        if find_op(op_def.name) is None:
            register_op(op_def)


def parse_op_list(data: bytes) -> Any:
    """A serialized OpList."""
    return OpList.FromString(data)


def read_op_list(path: Path) -> Any:
    """The OpList in a binary or text file."""
    from google.protobuf import text_format

    try:
        data = read_input(path, Role.NAMED)
        try:
            op_list = text_format.Parse(data.decode("utf-8-sig"), OpList())
        except (UnicodeDecodeError, text_format.ParseError):
            if data.lstrip().startswith((b"op ", b"op{", b"op:", b"#")):
                raise
            op_list = OpList.FromString(data)
    except OSError as error:
        raise LoadError(f"{printable(str(path))}: cannot read: {error.strerror}") from None
    except (DecodeError, UnicodeDecodeError, text_format.ParseError, RecursionError) as error:
        raise LoadError(f"{printable(str(path))}: not an OpList: {printable(str(error))[:200]}") from None
    if not op_list.op or not all(op_def.name[:1].isupper() or op_def.name[:1] == "_" for op_def in op_list.op):
        raise LoadError(f"{printable(str(path))}: not an OpList: it must list ops, with names in upper camel case")
    return op_list
