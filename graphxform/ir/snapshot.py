"""Undoing every edit made to a module since some moment."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from google.protobuf.message import Message

from graphxform.ir.attrs import Attributed
from graphxform.ir.colocation import Colocations
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.store import Edge, Store
from graphxform.ir.value import Value

_EDITABLE = (Module, Graph, Store, Edge, Value, Attributed, Colocations)


class Snapshot:
    """The state of a module, and of any further dicts or lists that go with it.

    Attributes and types are immutable, so no tensor is copied. Restoring works in place: nodes stay the same objects.
    """

    def __init__(self, module: Module, *others: object) -> None:
        self._undo: list[Callable[[], None]] = []
        seen: set[int] = set()
        pending = [module, *others]
        while pending:
            item = pending.pop()
            if id(item) not in seen:
                seen.add(id(item))
                pending += self._record(item)

    def restore(self) -> None:
        """Make everything as it was."""
        for undo in self._undo:
            undo()

    def _record(self, item: Any) -> list[Any]:
        """Note how to restore one object, and return those that it holds."""
        if isinstance(item, _EDITABLE):
            cls: Any = type(item)
            fields = {name: getattr(item, name) for name in (*_slots(cls), *getattr(item, "__dict__", ()))}
            self._undo.append(partial(_set_fields, item, fields))
            return list(fields.values())
        if isinstance(item, dict | list | set):
            self._undo.append(partial(_refill, item, item.copy()))
            return [*item, *item.values()] if isinstance(item, dict) else list(item)
        if isinstance(item, Message):
            self._undo.append(partial(_parse_into, item, item.SerializeToString()))
        return list(item) if isinstance(item, tuple) else []


@cache
def _slots(cls: Any) -> tuple[str, ...]:
    return tuple(name for base in cls.__mro__ for name in vars(base).get("__slots__", ()))


def _set_fields(item: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(item, name, value)


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


def _parse_into(message: Any, data: bytes) -> None:
    message.ParseFromString(data)
