"""Serialized `tf.train.Example`s with the features that a parsing op asks for."""

import math
from collections.abc import Callable

import numpy as np

from graphxform import wire
from graphxform.analysis.constants import constant_path
from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import Array
from graphxform.ir.node import Node
from graphxform.ir.value import Value

Feature = tuple[bytes, DType, int]  # its key, and the dtype and number of its values

_LIST_FIELDS = {DType.string: 1, DType.float32: 2, DType.int64: 3}  # of the message Feature


def features_of(parser: Node) -> list[Feature] | None:
    """What a node parses Examples for, or None if it is another op or its keys are not constant."""
    attrs, inputs = parser.attrs, parser.inputs
    if parser.op == "ParseSingleExample":
        keys = [key.encode() if isinstance(key, str) else key for key in (*attrs["sparse_keys"], *attrs["dense_keys"])]
    elif parser.op in ("ParseExample", "ParseExampleV2"):
        count = 3 if parser.op == "ParseExampleV2" else attrs["Nsparse"] + attrs["Ndense"]
        keys = [key for value in inputs[2 : 2 + count] for key in _strings(value)]
    else:
        return None
    sizes = (math.prod(dim or 1 for dim in shape or ()) for shape in attrs["dense_shapes"])
    dense = zip(attrs["Tdense"], sizes, strict=False)
    kinds = [*((t, 1) for t in attrs["sparse_types"]), *dense, *((t, 1) for t in attrs.get("ragged_value_types", ()))]
    return [(key, *kind) for key, kind in zip(keys, kinds, strict=True)] if len(keys) == len(kinds) else None


def example(features: list[Feature], draw: Callable[[DType, int], Array]) -> bytes:
    """One Example, whose values come from `draw`."""
    entries = []
    for key, dtype, count in features:
        values = draw(dtype, count)
        if dtype == DType.string:
            listed = b"".join(_field(1, item) for item in values)
        elif dtype == DType.int64:
            listed = _field(1, b"".join(wire.varint(value % 2**64) for value in values.tolist()))
        else:
            listed = _field(1, values.astype(np.dtype("<f4")).tobytes())
        entries.append(_field(1, _field(1, key) + _field(2, _field(_LIST_FIELDS[dtype], listed))))
    return _field(1, b"".join(entries))


def _strings(value: Value) -> list[bytes]:
    return [key for node in constant_path(value, lambda _: False)[-1:] for key in node.attrs["value"].flat]


def _field(number: int, payload: bytes) -> bytes:
    return wire.field(wire.tag(number), payload)
