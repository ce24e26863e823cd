"""A target's table, and its file."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Dict, List

FOLDER = Path(__file__).parents[2] / "graphxform" / "targets" / "tables"

Entry = Dict[str, List[Any]]  # the accepted values of each attribute that has refused ones


@dataclass
class Table:
    runtime: str
    ops: dict[str, Entry]
    unknown_attrs: dict[str, list[str]] = field(default_factory=dict)
    inexact_ops: list[str] = field(default_factory=list)

    def write(self, name: str) -> Path:
        """Write sorted JSON with an op on each line, so that a new version of a runtime gives a readable diff."""
        ops = {op: {attr: sorted(values) for attr, values in entry.items()} for op, entry in self.ops.items()}
        parts = [f'"runtime": {json.dumps(self.runtime)}', _section("ops", ops)]
        if self.unknown_attrs:
            parts.append(_section("unknown_attrs", self.unknown_attrs))
        if self.inexact_ops:
            parts.append(f'"inexact_ops": {json.dumps(self.inexact_ops)}')
        path = FOLDER / f"{name}.json"
        path.write_text("{" + ",\n".join(parts) + "}\n")
        return path


def _section(key: str, rows: dict[str, Any]) -> str:
    lines = [f'"{op}": {json.dumps(rows[op], sort_keys=True, separators=(",", ":"))}' for op in sorted(rows)]
    return f'"{key}": {{\n' + ",\n".join(lines) + "\n}"
