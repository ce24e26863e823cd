"""The tree of name scopes and function bodies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from graphxform.dialect.control_flow import CALL_FORMS, PARTITIONED_CALL
from graphxform.inspection.drawing.items import Body, Item
from graphxform.inspection.drawing.weights import holds_parameters
from graphxform.ir.islands import is_island

Kind = Literal["scope", "function", "island", "run"]

_MAX_SCOPE_DEPTH = 10
_LAYER_WORTH = 8  # in plain nodes


@dataclass(eq=False, slots=True)
class Group:
    """Items that are drawn as one box or, once it is open, in one frame."""

    kind: Kind
    title: str
    prefix: str = ""  # of the names inside
    children: list[Group | Item] = field(default_factory=list)
    is_open: bool = False
    worth: int = 0  # how much there is to see in it
    position: int = 0  # of its last item, in the order of execution

    def items(self) -> Iterator[Item]:
        """All the items in it, however deep."""
        pending = self.children[::-1]
        while pending:
            child = pending.pop()
            if isinstance(child, Item):
                yield child
            else:
                pending += child.children[::-1]


def members(child: Group | Item) -> list[Item]:
    """The items that a box stands for."""
    return [child] if isinstance(child, Item) else list(child.items())


def worth(child: Group | Item) -> int:
    """How much there is to see. Nodes with weights are what people look for."""
    if isinstance(child, Group):
        return child.worth
    return _LAYER_WORTH if any(holds_parameters(link.source) for link in child.weights) else 1


class Tree:
    """Groups for some items, which are in the order of execution. `loose` items are known to no group."""

    def __init__(self, items: list[Item], loose: set[Item]) -> None:
        self.root = Group("scope", "", is_open=True)
        self._parents: dict[Group, Group] = {}
        self._scopes: dict[tuple[Body | None, str], Group] = {}
        self._position = {item: index for index, item in enumerate(items)}
        for item in items:
            self._scope_of(item)
        # A call that is left only for the sake of its control edges stands inside its body.
        inside = {body.call: top for (body, prefix), top in self._scopes.items() if body and not prefix}
        self._homes = {item: (not item.sources and inside.get(item)) or self._home(item) for item in items}
        for item in items:
            if item not in loose:
                self._homes[item].children.append(item)
        for group, parent in reversed(self._parents.items()):  # children before their parents
            self._finish(group)
            if len(group.children) == 1 and group.kind == "scope" and isinstance(group.children[0], Item):
                parent.children += group.children
            elif group.children:
                parent.children.append(group)
        self._finish(self.root)

    def ancestors(self, item: Item) -> Iterator[Group]:
        """The groups around an item, innermost first."""
        group: Group | None = self._homes[item]
        while group:
            yield group
            group = self._parents.get(group)

    def _finish(self, group: Group) -> None:
        group.children.sort(key=self._position_of)
        group.worth = sum(map(worth, group.children))
        group.position = max(map(self._position_of, group.children), default=0)

    def _position_of(self, child: Group | Item) -> int:
        return self._position[child] if isinstance(child, Item) else child.position

    def _home(self, item: Item) -> Group:
        """A node that has the name of a scope belongs in it."""
        return self._scopes.get((item.body, item.node.name + "/")) or self._scope_of(item)

    def _scope_of(self, item: Item) -> Group:
        name = item.node.name
        return self._scope(item.body, name[: name.rfind("/") + 1])

    def _scope(self, body: Body | None, prefix: str) -> Group:
        if known := self._scopes.get((body, prefix)):
            return known
        group, path = self._top(body), ""
        for part in prefix.split("/", _MAX_SCOPE_DEPTH)[:-1]:
            path += part + "/"
            if (body, path) not in self._scopes:
                self._scopes[body, path] = self._add(Group("scope", part, path), group)
            group = self._scopes[body, path]
        return group

    def _top(self, body: Body | None) -> Group:
        if body is None:
            return self.root
        if (body, "") not in self._scopes:
            group = Group("island" if is_island(body.function) else "function", body.function.name)
            self._scopes[body, ""] = self._add(group, self._site(body.call) if body.call else self.root)
        return self._scopes[body, ""]

    def _site(self, call: Item) -> Group:
        """Where the bodies of a call go. Those of a conditional or a loop share a scope with it."""
        is_plain = CALL_FORMS.get(call.node.op, PARTITIONED_CALL) is PARTITIONED_CALL
        return self._scope_of(call) if is_plain else self._scope(call.body, call.node.name + "/")

    def _add(self, group: Group, parent: Group) -> Group:
        self._parents[group] = parent
        return group
