"""What a pipeline did, for people and for programs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from typing import Any

from graphxform.errors import listing, printable

_FEW = 4  # passes, each of which has a line even if it did nothing


class NoteKind(Enum):
    """What a note or a reason is about, for the code that acts on it."""

    LOSSY = auto()  # a pass ran a lossy one as a part of itself
    UNDONE = auto()  # a pass with `ignore_errors` failed
    CUT = auto()  # where to cut a graph, so that a runtime takes the rest
    NEEDS_SHAPE = auto()  # a node stays because a rank or a size is not known


class Note(str):
    """The text of a note or of a reason, which also has a kind."""

    kind: NoteKind

    @classmethod
    def of(cls, kind: NoteKind, text: str) -> "Note":
        """A text of some kind."""
        note = cls(text)
        note.kind = kind
        return note


def kind_of(text: object) -> NoteKind | None:
    """The kind of a note or a reason, if it has one."""
    return text.kind if isinstance(text, Note) else None


@dataclass
class PassReport:
    """What one pass did.

    `changes` counts each kind of change. `skipped` gives, for each reason, the nodes or functions
    left alone, and `notes` those that each remark is about. A node in a function is `node@function`.
    """

    name: str
    changes: dict[str, int] = field(default_factory=dict)
    skipped: dict[str, list[str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def changed(self) -> bool:
        """Whether the pass changed anything."""
        return bool(self.changes)

    def _notes_of(self, kind: NoteKind) -> list[str]:
        return [text for text in self.notes if kind_of(text) is kind]

    def _absorb(self, other: "PassReport") -> None:
        for what, count in other.changes.items():
            self.changes[what] = self.changes.get(what, 0) + count
        for ours, theirs in ((self.skipped, other.skipped), (self.notes, other.notes)):
            for text, names in theirs.items():
                ours.setdefault(text, []).extend(names)

    def __str__(self) -> str:
        counts = ", ".join(f"{what}: {count}" for what, count in self.changes.items())
        lines = [f"{self.name}: {counts or 'nothing changed'}"]
        lines += [f"  skipped {_distinct(names)}: {reason}" for reason, names in self.skipped.items()]
        lines += [f"  {text}: {_distinct(names)}" if names else f"  {text}" for text, names in self.notes.items()]
        return "\n".join(map(printable, lines))


@dataclass
class Report:
    """What each pass of a pipeline did, in order. `str` gives it as the command prints it."""

    passes: list[PassReport] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        """Whether any pass changed anything."""
        return any(report.changed for report in self.passes)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, ready for JSON."""
        return asdict(self)

    def __str__(self) -> str:
        """A pass that ran several times is shown once, and a long pipeline's idle passes share a line."""
        by_name: dict[str, PassReport] = {}
        for part in self.passes:
            by_name.setdefault(part.name, PassReport(part.name))._absorb(part)
        told: set[tuple[str, ...]] = set()  # what several passes skip for one reason is said by the first
        for part in by_name.values():
            part.skipped = {why: names for why, names in part.skipped.items() if (why, *names) not in told}
            told.update((why, *names) for why, names in part.skipped.items())
        idle = [name for name, part in by_name.items() if part == PassReport(name)] if len(by_name) > _FEW else []
        lines = [str(part) for name, part in by_name.items() if name not in idle]
        return "\n".join([*lines, printable(f"nothing changed: {', '.join(idle)}")] if idle else lines)


def _distinct(names: list[str]) -> str:
    return listing(list(dict.fromkeys(names)))


def merge_reports(reports: Iterable[Report]) -> Report:
    """The reports of one pipeline on several graphs, as one."""
    merged: dict[tuple[str, int], PassReport] = {}  # by the pass, and which of its runs
    for report in reports:
        runs: Counter[str] = Counter()
        for part in report.passes:
            runs[part.name] += 1
            merged.setdefault((part.name, runs[part.name]), PassReport(part.name))._absorb(part)
    return Report(list(merged.values()))


def summarize_reports(by_file: Mapping[str, Report]) -> Report:
    """The reports of many files as one, in which files stand in for nodes."""

    def in_brief(part: PassReport, file: str) -> PassReport:
        notes = {f"files with skipped parts ({reason})": [file] for reason in part.skipped}
        for text, names in part.notes.items():
            notes |= {f"files with a note ({text})": [file]} if names else {text: []}
        return PassReport(part.name, part.changes, notes=notes)

    return merge_reports(Report([in_brief(part, file) for part in report.passes]) for file, report in by_file.items())
