"""The differences between two models, as data and as text."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from graphxform.errors import counted
from graphxform.inspection.summary.values import plain
from graphxform.lines import Line, Tone, as_text

_Item = TypeVar("_Item")

_MARKS: dict[str, tuple[str, Tone]] = {"removed": ("-", "bad"), "added": ("+", "good"), "changed": ("~", "warning")}
_CHANGES_SHOWN, _DETAILS_SHOWN, _CHARACTERS_SHOWN = 20, 12, 100


@dataclass(frozen=True)
class Detail:
    """One thing that differs, as text. A side that lacks it is None. The numbers are for tensors of one shape."""

    what: str
    old: str | None
    new: str | None
    differing: int | None = None
    elements: int | None = None
    largest_difference: float | None = None


@dataclass(frozen=True)
class Change:
    """A node, a function or another part of a model that was added, removed or changed."""

    kind: str
    subject: str
    name: str
    note: str = ""
    details: list[Detail] = field(default_factory=list)
    tags: list[str] | None = None  # of its MetaGraph, where several are compared


@dataclass(frozen=True)
class Difference:
    """All that differs between two models. It is true if anything does."""

    changes: list[Change]

    def __bool__(self) -> bool:
        return bool(self.changes)

    def to_dict(self) -> dict[str, Any]:
        """The differences as plain data."""
        changes = [asdict(change) for change in self.changes]
        for detail in (detail for change in changes for detail in change["details"]):
            detail["largest_difference"] = plain(detail["largest_difference"])
        return {"same": not self, "changes": changes}

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> list[Line]:
        if not self:
            return [Line("No differences", "good")]
        groups: dict[str, dict[str, list[Change]]] = {}
        for change in self.changes:
            groups.setdefault(change.subject, {kind: [] for kind in _MARKS})[change.kind].append(change)
        lines = [line for kinds in groups.values() for changes in kinds.values() for line in _group_lines(changes)]
        for subject, kinds in groups.items():
            counts = ", ".join(f"{len(changes):,} {kind}" for kind, changes in kinds.items() if changes)
            if subject != "model":
                lines.append(Line(f"{subject[0].upper()}{subject[1:]}s: {counts}", "heading"))
        if gap := _gap(worst := max(self.changes, key=_gap)):
            lines.append(Line(f"Largest difference: {gap:.6g}, in {worst.name}", "heading"))
        if any(change.subject == "island" and change.kind != "changed" for change in self.changes):
            lines.append(Line("To compare the nodes inside islands, convert with -p unwrap-islands first.", "faint"))
        return lines


def compare_named(
    subject: str,
    old: Mapping[str, _Item],
    new: Mapping[str, _Item],
    details: Callable[[_Item, _Item], Iterable[Detail]],
    note: Callable[[_Item], str] = lambda _: "",
) -> Iterator[Change]:
    """The changes between two sets of things that are matched by name."""
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            yield Change("removed", subject, name, note(old[name]))
        elif name not in old:
            yield Change("added", subject, name, note(new[name]))
        elif found := list(details(old[name], new[name])):
            yield Change("changed", subject, name, note(new[name]), found)


def unequal(what: str, old: str | None, new: str | None) -> list[Detail]:
    """A detail, if the two texts differ."""
    return [] if old == new else [Detail(what, old, new)]


def _gap(change: Change) -> float:
    return max((detail.largest_difference or 0 for detail in change.details), default=0)


def _group_lines(changes: list[Change]) -> Iterator[Line]:
    """The first of many changes. One of each sort comes first, so that a thousand alike cannot hide an odd one."""
    seen: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for change in sorted(changes, key=lambda change: -_gap(change)):
        sort = tuple(detail.what for detail in change.details) or (change.note,)
        ranked.append((seen[sort], change))
        seen[sort] += 1
    shown = {id(change) for _, change in sorted(ranked, key=lambda pair: pair[0])[:_CHANGES_SHOWN]}
    for change in (change for change in changes if id(change) in shown):
        mark, tone = _MARKS[change.kind]
        notes = [change.note]
        if change.tags is not None:
            notes.append(f"tags {','.join(change.tags)}")
        note = "; ".join(filter(None, notes))
        yield Line(" ".join(filter(None, [mark, change.subject, change.name, note and f"({note})"])), tone)
        yield from (Line(f"    {_detail_text(detail)}") for detail in change.details[:_DETAILS_SHOWN])
        if len(change.details) > _DETAILS_SHOWN:
            yield Line(f"    and {len(change.details) - _DETAILS_SHOWN:,} more", "faint")
    if hidden := len(changes) - len(shown):
        more = counted(hidden, f"more {changes[0].kind} {changes[0].subject}")
        yield Line(f"{_MARKS[changes[0].kind][0]} and {more}; --json lists them all", "faint")


def _detail_text(detail: Detail) -> str:
    old, new = detail.old, detail.new
    if old is None or new is None:
        return f"{detail.what}: {'added' if old is None else 'removed'} {_excerpt(old or new or '', 0)}".rstrip()
    common = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    text = _excerpt(old, 0) if old == new else f"{_excerpt(old, common)} -> {_excerpt(new, common)}"
    if detail.differing is None:
        return f"{detail.what}: {text}{', with other contents' if old == new else ''}"
    if not detail.differing:
        return f"{detail.what}: {text}, with the same elements"
    gap = "" if detail.largest_difference is None else f", by at most {detail.largest_difference:.6g}"
    return f"{detail.what}: {text}; {detail.differing:,} of {detail.elements:,} differ{gap}"


def _excerpt(text: str, focus: int) -> str:
    """The part of a long text around a position."""
    start = max(0, min(focus - _CHARACTERS_SHOWN // 4, len(text) - _CHARACTERS_SHOWN))
    end = start + _CHARACTERS_SHOWN
    before, after = "..." if start else "", "..." if end < len(text) else ""
    return f"{before}{text[start:end]}{after}"
