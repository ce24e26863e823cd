"""The summary of a whole model."""

from collections import Counter
from dataclasses import asdict, dataclass
from textwrap import TextWrapper
from typing import Any

from graphxform.errors import counted
from graphxform.formats.source import source_of
from graphxform.inspection.inference import Types
from graphxform.inspection.summary import container, model_io
from graphxform.inspection.summary.concerns import Concern, concerns
from graphxform.inspection.summary.screen import HEIGHT, WIDTH, Row, Section, first_few, fit, shorten
from graphxform.inspection.summary.weights import Total, Weight, totals, weights
from graphxform.ir.module import Module
from graphxform.lines import Line, as_text

_LARGEST, _LARGEST_SHOWN = 20, 3
_SIGNATURES_SHOWN = 2
_CONCERN_LINES = 14
_ADVICE = TextWrapper(WIDTH, "    ->  ", " " * 8, break_long_words=False, break_on_hyphens=False)


@dataclass(frozen=True)
class Summary:
    """What is in a model. Its text fits one screen, and `to_dict` holds everything."""

    kind: str
    encoding: str
    producer: int
    tags: list[str]
    tag_sets: list[list[str]]
    nodes: int
    functions: dict[str, int]
    signatures: dict[str, container.Signature]
    inputs: list[model_io.End]
    outputs: list[model_io.End]
    ops: dict[str, int]
    parameters: dict[str, Total]
    largest: list[Weight]
    concerns: list[Concern]

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data."""
        return asdict(self)

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> list[Line]:
        head, tail = self._head(), self._concerns()
        largest = [(w.name, w._type(), _size(w.bytes), w.kind) for w in self.largest[:_LARGEST_SHOWN]]
        sections = [
            *self._interface(),
            Section(f"Ops ({counted(len(self.ops), 'type')})", self._op_rows()),
            self._parameters(),
            Section("Largest tensors", largest),
        ]
        return [*head, *fit(sections, HEIGHT - len(head) - len(tail)), *tail]

    def _head(self) -> list[Line]:
        size = counted(self.nodes, "node")
        if self.functions:
            size += f", and {sum(self.functions.values()):,} in {counted(len(self.functions), 'function')}"
        lines = [Line(shorten(f"{self.kind} ({self.encoding}), producer {self.producer}: {size}"), "heading")]
        others = [repr(",".join(tags)) for tags in self.tag_sets if tags != self.tags]
        if self.tags or others:
            more = f"; --tags also takes {first_few(others, 50)}" if others else ""
            lines.append(Line(f"Tags: {shorten(','.join(self.tags) or 'none', 24 if others else 90)}{more}"))
        if len(self.signatures) > _SIGNATURES_SHOWN:
            lines.append(Line(f"Signatures: {first_few(list(self.signatures), 88)}"))
        if self.functions and not self.nodes:
            lines.append(Line(f"Functions: {first_few(list(self.functions), 88)}"))
        return lines

    def _interface(self) -> list[Section]:
        sections: list[Section] = []
        for name, signature in list(self.signatures.items())[:_SIGNATURES_SHOWN]:
            for side, tensors in (("inputs", signature.inputs), ("outputs", signature.outputs)):
                parts = signature.parts if side == "inputs" else {}
                rows = [(key, typed._type(), typed.name, parts.get(key, "")) for key, typed in tensors.items()]
                sections.append(Section(f"Signature {name}: {side}", rows, 1 if len(sections) > 1 else 3))
        if any(signature.outputs for signature in self.signatures.values()):
            return sections
        inputs = [(e.name, e._type(), e.op, e.part if e.reason == "required" else e.reason) for e in self.inputs]
        outputs = [(e.name, e._type(), e.op, "" if e.reason == "unconsumed" else e.reason) for e in self.outputs]
        return [Section("Inputs", inputs or [("none",)], 2), Section("Likely outputs", outputs or [("none",)], 2)]

    def _op_rows(self) -> list[Row]:
        """Two lines of the commonest ops."""
        items = [f"{shorten(op, 60)} {count:,}" for op, count in self.ops.items()]
        first: list[str] = []
        while items and (not first or shorten(line := f"  {', '.join([*first, items[0]])},") == line):
            first.append(items.pop(0))
        rows = [", ".join(first) + ("," if items else ""), first_few(items, WIDTH - 2)]
        return [(row,) for row in rows if row]

    def _parameters(self) -> Section:
        rows = []
        for dtype, total in self.parameters.items():
            kinds = ((total.variables, "variable"), (total.constants, "constant"))
            held = ", ".join(counted(count, noun) for count, noun in kinds if count)
            rows.append((dtype, f"{total.elements:,}", _size(total.bytes), held))
        sums = self.parameters.values()
        return Section(f"Parameters: {sum(t.elements for t in sums):,} in {_size(sum(t.bytes for t in sums))}", rows)

    def _concerns(self) -> list[Line]:
        """One line for each, and more for its advice while there is room: a command is no use cut short."""
        lines = [Line("What matters next", "heading")] if self.concerns else []
        spare = _CONCERN_LINES - len(self.concerns)
        for concern in self.concerns:
            text = f"  {concern.finding}  ->  {concern.advice}"
            advice = _ADVICE.wrap(concern.advice)
            if shorten(text) != text and spare >= len(advice):
                spare -= len(advice)
                lines += [Line(shorten(f"  {concern.finding}"), "warning"), *(Line(shorten(part)) for part in advice)]
            else:
                lines.append(Line(shorten(text), "warning"))
        return lines


def summarize(module: Module) -> Summary:
    """Look at all of a module."""
    form, types, found = source_of(module).form, Types(module), weights(module)
    signatures = container.signatures(module, types)
    outputs = model_io.outputs(module, signatures, types)
    ops = Counter(node.op for node in module.nodes())
    return Summary(
        kind=form.container.value,
        encoding=("text" if form.text else "binary") + (", gzip" if form.gzip else ""),
        producer=module.producer,
        tags=list(module.tags),
        tag_sets=container.tag_sets(module),
        nodes=len(module.graph),
        functions={name: len(function.graph) for name, function in module.functions.items()},
        signatures=signatures,
        inputs=model_io.inputs(module, types),
        outputs=outputs,
        ops=dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
        parameters=totals(found),
        largest=found[:_LARGEST],
        concerns=concerns(module, found, outputs, types),
    )


def _size(count: int) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count} B"
