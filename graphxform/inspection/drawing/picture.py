"""What a picture shows: boxes, the frames around them, and the arrows between them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from graphxform.inspection.drawing.groups import Group, Tree, members
from graphxform.inspection.drawing.items import Item
from graphxform.inspection.drawing.labels import arrow_label, clipped, group_lines, group_title, item_lines
from graphxform.inspection.drawing.opening import open_groups
from graphxform.inspection.inference import Types
from graphxform.ir.boundary import Dangling
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Value

_MAX_ARROWS = 10  # into or out of one box
_ARROWS_OF_A_HUB = 2


@dataclass(eq=False)
class Box:
    """A node, or a group that is shut. Its first line is its heading."""

    number: int
    kind: str
    name: str
    lines: list[str]
    is_focus: bool = False


@dataclass
class Frame:
    """An open group."""

    kind: str
    title: str
    contents: list[Box | Frame] = field(default_factory=list)


@dataclass(eq=False)
class Arrow:
    """All the edges from one box to another. It is a control edge if it carries no values."""

    tail: Box
    head: Box
    values: dict[Value, None] = field(default_factory=dict)
    is_back: bool = False
    label: str = ""


class Picture:
    """Items, which are in the order of execution, fitted into at most so many boxes."""

    def __init__(self, items: list[Item], boxes: int, types: Types) -> None:
        self._types = types
        self._boxes: dict[Item, Box] = {}
        self._frames: dict[Group, tuple[Frame, str]] = {}  # each with the prefix that its titles spell
        self._count = 0
        loose = _always_shown(items, boxes) if len(items) > boxes else []
        tree = Tree(items, set(loose))
        open_groups(tree.root, boxes - len(loose))
        self.frame = Frame("scope", "")
        self._fill(tree.root)
        for item in loose:
            self._add_box(item, *next(self._frames[group] for group in tree.ancestors(item) if group in self._frames))
        self.arrows = _without_hubs(self._merge_edges(items))
        for arrow in self.arrows:
            arrow.label = arrow_label(list(arrow.values), types)

    def _fill(self, root: Group) -> None:
        pending: list[tuple[Group | Item, Frame, str]] = [(root, self.frame, "")]
        while pending:
            child, frame, prefix = pending.pop()
            if isinstance(child, Item) or not child.is_open:
                self._add_box(child, frame, prefix)
                continue
            if child is not root and _needs_frame(child):
                frame.contents.append(inner := Frame(child.kind, _frame_title(child, prefix)))
                frame, prefix = inner, child.prefix
            self._frames[child] = frame, prefix
            pending += [(grandchild, frame, prefix) for grandchild in reversed(child.children)]

    def _add_box(self, child: Group | Item, frame: Frame, prefix: str) -> None:
        items = members(child)
        if isinstance(child, Item):
            box = Box(self._count, _kind(child), child.node.name, item_lines(child, prefix, self._types))
        else:
            box = Box(self._count, child.kind, group_title(child), group_lines(child))
            if child.kind == "scope":
                box.lines[0] = child.prefix.removeprefix(prefix)
        box.is_focus = any(item.is_focus for item in items)
        if unseen := sum(item.unseen for item in items):
            box.lines.append(f"+{unseen:,} not shown")
        self._count += 1
        self._boxes.update(dict.fromkeys(items, box))
        frame.contents.append(box)

    def _merge_edges(self, items: list[Item]) -> list[Arrow]:
        arrows: dict[tuple[Box, Box], Arrow] = {}
        for item in items:
            head = self._boxes[item]
            for source, value in item.links:
                tail = self._boxes[source]
                if tail is head and source is not item:
                    continue
                if (tail, head) not in arrows:
                    arrows[tail, head] = Arrow(tail, head, is_back=is_back_edge(source.node, item.node))
                if value:
                    arrows[tail, head].values[value] = None
        return list(arrows.values())


def _always_shown(items: list[Item], boxes: int) -> list[Item]:
    """The focus, the inputs and the outputs keep boxes of their own, each kind if it has few enough."""
    shown: dict[Item, None] = {}
    focus = [item for item in items if item.is_focus]
    inputs = [item for item in items if item.is_input and not item.body]
    for kind in (focus if len(focus) == 1 else [], inputs, [item for item in items if item.is_output]):
        if len(shown) + len(kind) <= boxes // 3:
            shown.update(dict.fromkeys(kind))
    return list(shown)


def _needs_frame(group: Group) -> bool:
    """A frame around nothing but another frame adds no news, unless it is an island's or names a function."""
    if group.kind == "run":
        return False
    only = group.children[0] if len(group.children) == 1 else None
    if not isinstance(only, Group) or group.kind == "island":
        return True
    return only.kind == "scope" if group.kind == "function" else only.kind != "scope"


def _frame_title(group: Group, prefix: str) -> str:
    if group.kind == "scope":
        return group.prefix.removeprefix(prefix)
    return group.title if group.title.startswith(group.kind) else f"{group.kind} {group.title}"


def _kind(item: Item) -> str:
    if isinstance(item.node, Dangling):
        return "missing"
    if item.is_input:
        return "input"
    return "output" if item.is_output else "op"


def _without_hubs(arrows: list[Arrow]) -> list[Arrow]:
    """Cut most arrows of a box that has very many. Those that carry data leave a line of text at their other ends."""
    for outward in (True, False):
        by_box: dict[Box, list[Arrow]] = defaultdict(list)
        for arrow in arrows:
            by_box[arrow.tail if outward else arrow.head].append(arrow)
        cut: set[Arrow] = set()
        notes: dict[Box, list[str]] = defaultdict(list)
        for hub, own in by_box.items():
            if len(own) > _MAX_ARROWS and not (hub.is_focus and hub.kind in ("op", "input", "output")):
                spare = sorted(own if outward else own[::-1], key=lambda arrow: not arrow.values)[_ARROWS_OF_A_HUB:]
                cut.update(spare)
                hub.lines.append(f"{len(spare):,} more arrows {'out' if outward else 'in'}")
                for arrow in (arrow for arrow in spare if arrow.values):
                    notes[arrow.head if outward else arrow.tail].append(clipped(hub.name, 36))
        for box, names in notes.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            box.lines.append(f"{'from' if outward else 'to'} {names[0]}{more}")
        arrows = [arrow for arrow in arrows if arrow not in cut]
    return arrows
