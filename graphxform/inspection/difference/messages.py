"""Comparing the protobuf messages that the IR only carries along."""

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from graphxform.dialect.types import shape_from_proto
from graphxform.errors import counted
from graphxform.inspection.difference.report import Detail, unequal
from graphxform.inspection.summary.values import as_words


def without(message: Any, *fields: str) -> Any:
    """A copy of a message, less the fields that are compared in some other way."""
    copy = type(message)()
    copy.CopyFrom(message)
    for name in fields:
        copy.ClearField(name)
    return copy


def message_details(old: Any, new: Any, path: str = "") -> Iterator[Detail]:
    """The fields that differ, by their path. An empty message equals an absent one."""
    if old.SerializeToString(deterministic=True) == new.SerializeToString(deterministic=True):
        return
    if old.DESCRIPTOR.name == "TensorShapeProto":
        yield from unequal(path, _text(old), _text(new))
        return
    for field in old.DESCRIPTOR.fields:
        what = f"{path}.{field.name}" if path else field.name
        before, after = getattr(old, field.name), getattr(new, field.name)
        if field.containing_oneof and old.HasField(field.name) != new.HasField(field.name):
            is_old = old.HasField(field.name)
            yield Detail(what, _text(before) if is_old else None, None if is_old else _text(after))
        elif field.enum_type and isinstance(before, int):
            names = field.enum_type.values_by_number
            yield from unequal(what, *(names[n].name if n in names else str(n) for n in (before, after)))
        else:
            yield from _value_details(before, after, what)
    unknown = (without(message, *old.DESCRIPTOR.fields_by_name).SerializeToString() for message in (old, new))
    yield from unequal(f"{path} unknown fields".lstrip(), *(data.hex() or None for data in unknown))


def _value_details(old: Any, new: Any, what: str) -> Iterator[Detail]:
    if old is None or new is None:
        yield Detail(what, None if old is None else _text(old), None if new is None else _text(new))
    elif isinstance(old, Message):
        yield from message_details(old, new, what)
    elif isinstance(old, Mapping):
        for key in sorted({*old, *new}):
            yield from _value_details(old.get(key), new.get(key), f"{what}[{key}]")
    elif isinstance(old, str | bytes | int | float):
        yield from unequal(what, as_words(old), as_words(new))
    elif len(old) != len(new):
        yield Detail(what, counted(len(old), "item"), counted(len(new), "item"))
    else:
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _value_details(before, after, f"{what}[{index}]")


def _text(value: Any) -> str:
    if not isinstance(value, Message):
        return as_words(value)
    if value.DESCRIPTOR.name == "TensorShapeProto":
        return as_words(shape_from_proto(value))
    return f"{{{text_format.MessageToString(value, as_one_line=True)}}}"
