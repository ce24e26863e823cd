"""The signatures of TensorFlow's ops, each decoded from the generated table on first use."""

from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path

from tensorboard.compat.proto.op_def_pb2 import OpDef

from graphxform import wire
from graphxform.dialect.signatures import Signature


@cache
def _table() -> dict[str, bytes]:
    data = Path(__file__).with_name("ops.pb").read_bytes()
    table = {}
    for _, _, start, end in wire.fields(data):
        _, _, name_start, name_end = next(wire.fields(data, start, end))
        table[data[name_start:name_end].decode()] = data[start:end]
    return table


def op_names() -> Collection[str]:
    """The names of all known ops."""
    return _table().keys()


@lru_cache(maxsize=4096)
def find_op(name: str) -> Signature | None:
    """The signature of an op, or None if it is unknown."""
    entry = _table().get(name)
    return None if entry is None else Signature(OpDef.FromString(entry))
