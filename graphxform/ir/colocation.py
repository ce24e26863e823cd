"""Colocation: the `_class` attribute, by which a node names others that must share its device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from graphxform.dialect.attributes import Attr

if TYPE_CHECKING:
    from graphxform.ir.node import Node

CLASS = "_class"
_PREFIX = "loc:@"


def colocated_names(attrs: Mapping[str, Attr]) -> list[str]:
    """The names of the nodes that these attributes refer to."""
    entries = attrs[CLASS].items("string") if CLASS in attrs else ()
    return [entry[len(_PREFIX) :] for entry in entries if isinstance(entry, str) and entry.startswith(_PREFIX)]


def colocate(node: Node, names: Iterable[str]) -> None:
    """Colocate a node with these others, and no more."""
    if entries := [_PREFIX + name for name in names]:
        node.attrs[CLASS] = entries
    else:
        node.attrs.pop(CLASS, None)


class Colocations:
    """Which nodes of a graph refer to each name, so that a rename need not scan the graph."""

    __slots__ = ("_referrers",)

    def __init__(self) -> None:
        self._referrers: dict[str, dict[Node, None]] = {}

    def referrers(self, name: str) -> list[Node]:
        """The nodes whose `_class` has this name."""
        return list(self._referrers.get(name, ()))

    def update(self, node: Node, old: Mapping[str, Attr], new: Mapping[str, Attr]) -> None:
        """Take note that a node's attributes changed."""
        if old.get(CLASS) is not new.get(CLASS):
            for name in colocated_names(old):
                self._referrers[name].pop(node, None)
            for name in colocated_names(new):
                self._referrers.setdefault(name, {})[node] = None

    def retarget(self, old: str, new: str | None) -> None:
        """Make every reference to `old` name `new` instead, or drop it."""
        if old not in self._referrers:
            return
        for node in self.referrers(old):
            entries = node._attrs[CLASS].items("string")
            renamed = [(new and _PREFIX + new) if entry == _PREFIX + old else entry for entry in entries]
            if kept := [entry for entry in dict.fromkeys(renamed) if entry is not None]:
                node.attrs[CLASS] = kept
            else:
                del node.attrs[CLASS]
