"""Adding the tables of LiteRT's schema to a flatbuffer, by the names of their fields."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

# The enums that options are given in, by the names of their values.
_ENUM_OF = {
    "fused_activation_function": "ActivationFunctionType",
    "padding": "Padding",
    "mode": "MirrorPadMode",
    "builtin_code": "BuiltinOperator",
    "builtin_options_type": "BuiltinOptions",
    **dict.fromkeys(("type", "out_type", "output_type", "idx_out_type", "key_dtype", "value_dtype"), "TensorType"),
}
ALIGNMENT = 16  # of the whole, and of each tensor's bytes


@cache
def _schema() -> Any:
    return json.loads(Path(__file__).with_name("schema.json").read_bytes())


def number_of(enum: str, name: str) -> int:
    """The number for a value of an enum."""
    return int(_schema()["enums"][enum][name])


class Beyond(int):
    """The place of a vector that is not in the flatbuffer, but follows it by so many bytes."""


class Tables:
    """A flatbuffer under construction. What is added is known by its offset. Equal vectors of integers are shared."""

    def __init__(self) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._builder.Prep(ALIGNMENT, 0)
        self._vectors: dict[tuple[int, ...], int] = {}

    def table(self, table: str, /, **fields: Any) -> int:
        """Add a table. A field is a number, an offset, text, an enum's name, a tuple of int32 or an array."""
        builder, known = self._builder, _schema()["tables"][table]
        values = {name: self._value(name, value) for name, value in fields.items() if value is not None}
        builder.StartObject(1 + max((known[name][0] for name in values), default=0) if known else 0)
        for name, value in values.items():
            slot, kind, default = known[name]
            if isinstance(value, Beyond):  # the library knows only offsets to what it holds
                builder.Prep(4, 0)
                builder.PrependUint32(builder.Offset() + 4 + value)
                builder.Slot(slot)
            else:
                getattr(builder, f"Prepend{kind}Slot")(slot, value, default)
        return int(builder.EndObject())

    def vector(self, tables: Sequence[int]) -> int:
        """Add a vector of tables."""
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return int(self._builder.EndVector())

    def aligned(self, data: bytes) -> int:
        """Add the bytes of a small tensor."""
        self._builder.Prep(ALIGNMENT, len(data))
        return int(self._builder.CreateByteVector(data))

    def finish(self, model: int) -> bytes:
        """The flatbuffer with this root. Its length is a multiple of the alignment."""
        self._builder.Finish(model, b"TFL3")
        return bytes(self._builder.Output())

    def _value(self, field: str, value: Any) -> Any:
        if isinstance(value, str):
            return number_of(_ENUM_OF[field], value) if field in _ENUM_OF else self._builder.CreateSharedString(value)
        if isinstance(value, tuple):
            if value not in self._vectors:
                self._vectors[value] = self._builder.CreateNumpyVector(np.array(value, np.int32))
            return self._vectors[value]
        return self._builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value
