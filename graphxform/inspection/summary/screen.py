"""Fitting rows of text into a screen of fixed size."""

import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from graphxform.errors import printable
from graphxform.lines import Line

WIDTH, HEIGHT = 100, 40
_GAP = "  "

Row = Sequence[str]


class Section(NamedTuple):
    """A heading and its table. With too little room, a section of twice the `weight` keeps twice the rows."""

    heading: str
    rows: Sequence[Row]
    weight: int = 1


def shorten(text: str, width: int = WIDTH) -> str:
    """Text, escaped, without its middle if it is too wide. Names differ most at their ends."""
    text = printable(text if len(text) <= 2 * width else text[:width] + text[-width:])
    keep = min(len(text), width)
    short = text
    while _columns(short) > width:
        keep -= 1
        short = f"{text[: keep // 3]}...{text[len(text) - (keep - keep // 3) :]}"
    return short


def first_few(items: Sequence[str], width: int) -> str:
    """As many items as fit, and how many more there are."""
    shown = [shorten(item, width - len(f" and {len(items):,} more")) for item in items[:width]]
    while True:
        text = ", ".join(shown) + (f" and {len(items) - len(shown):,} more" if len(shown) < len(items) else "")
        if _columns(text) <= width:
            return text
        shown.pop()


def table(rows: Sequence[Row], limit: int, width: int = WIDTH) -> list[Line]:
    """Indented rows in at most `limit` lines, aligned as far as the width allows."""
    kept = rows if len(rows) <= limit else rows[: limit - 1]
    shown = [[shorten(cell, width) for cell in row] for row in kept]
    aligned = [row for row in shown if len(row) > 1]
    while _columns(_joined([""] * max(map(len, aligned), default=0), widths := _widths(aligned))) > width:
        aligned.remove(max(aligned, key=lambda row: max(map(_columns, row))))
    lines = [Line(_joined(row, widths).rstrip() if row in aligned else _squeezed(row, width)) for row in shown]
    if len(shown) < len(rows):
        lines.append(Line(f"{_GAP}and {len(rows) - len(shown):,} more", "faint"))
    return lines


def fit(sections: Sequence[Section], height: int) -> list[Line]:
    """The sections that have rows, sharing `height` lines among them."""
    sections = [section for section in sections if section.rows]
    limits = [min(len(section.rows), 2) for section in sections]
    for _ in range(height - len(sections) - sum(limits)):
        if wanting := [index for index, section in enumerate(sections) if limits[index] < len(section.rows)]:
            limits[min(wanting, key=lambda index: limits[index] / sections[index].weight)] += 1
    lines = []
    for section, limit in zip(sections, limits, strict=True):
        lines += [Line(shorten(section.heading), "heading"), *table(section.rows, limit)]
    return lines


def _columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _widths(rows: Sequence[Row]) -> list[int]:
    return [max(map(_columns, column)) for column in zip_longest(*rows, fillvalue="")]


def _joined(row: Row, widths: Sequence[int]) -> str:
    return "".join(_GAP + cell + " " * (width - _columns(cell)) for cell, width in zip(row, widths, strict=False))


def _squeezed(row: Row, width: int) -> str:
    """A row without padding, whose widest cells give way."""
    room = width
    while _columns(text := "".join(_GAP + shorten(cell, room) for cell in row if cell)) > width:
        room -= 1
    return text
