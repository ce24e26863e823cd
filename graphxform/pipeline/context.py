"""A pass's context: the preserved names, the analyses, and its part of the report."""

from collections.abc import Iterable
from dataclasses import replace

from graphxform.analysis.analyses import Analyses
from graphxform.dialect.sources import PLACEHOLDERS, VARIABLES
from graphxform.ir.boundary import Port
from graphxform.ir.exports import Exports
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.pipeline.base import Pass
from graphxform.pipeline.preserved_names import PreservedNames
from graphxform.pipeline.report import Note, NoteKind, PassReport

_LOSSY = Note.of(NoteKind.LOSSY, "results may differ, because a lossy pass was needed")

Subject = Node | Function | Graph | str


class Context:
    """Handed to `Pass.run`, beside the module."""

    def __init__(
        self, module: Module, preserved: PreservedNames | None = None, report: PassReport | None = None
    ) -> None:
        self.module = module
        self._preserved = preserved or PreservedNames({}, {}, frozenset(), frozenset())
        self._report = report or PassReport("")
        self._expects_faults = self._is_at_fixed_point = False
        self._analyses: tuple[object, Analyses] | None = None  # with the state of the module that they describe

    @property
    def analyses(self) -> Analyses:
        """The analyses of the module as it is now. This looks at every graph, so ask once for many nodes."""
        state, earlier = self._state(), self._analyses
        if earlier is None or earlier[0] != state:
            earlier = self._analyses = state, Analyses(self.module, self.is_input, earlier and earlier[1])
        return earlier[1]

    def _state(self) -> object:
        revisions = [(graph, graph.revision) for graph in self.module.graphs()]
        return revisions, [*self.module.functions], [*self._preserved.inputs]

    def for_trial(self, scratch: Module) -> "Context":
        """A context with the same names and a report of its own, for trying something on a copy of the graph."""
        return Context(scratch, self._preserved)

    def delegate(self, step: Pass) -> PassReport:
        """Run another pass as a part of this one, and return its report. What it skipped is not this pass's to tell."""
        inner = Context(self.module, self._preserved, PassReport(step.info.name))
        inner._analyses = self._analyses
        step.run(self.module, inner)
        self._analyses, report = inner._analyses, inner._report
        self._report._absorb(replace(report, skipped={}))
        if step.info.lossy and report.changed:
            self.note(_LOSSY, step.info.name)
        return report

    @property
    def is_export(self) -> bool:
        """Whether the module is on its way to another format, where narrow weights stay so and Grappler never runs."""
        return self.module._is_export

    def is_input(self, node: Node) -> bool:
        """Whether callers may feed this node: a placeholder of the main graph, or one named as an input."""
        return (node._op in PLACEHOLDERS or node._name in self._preserved.inputs) and node.graph.function is None

    def is_output(self, node: Node) -> bool:
        """Whether callers may fetch this node of the main graph."""
        return node._name in self._preserved.outputs and node.graph.function is None

    def is_guessed(self, node: Node) -> bool:
        """Whether a node is an output only because nothing consumed it, and the user named no outputs."""
        return node._name in self._preserved.guessed and node.graph.function is None

    def is_preserved(self, node: Node) -> bool:
        """Whether a node of this name must still be there after the pass, with the same meaning."""
        preserved = self._preserved
        is_named = node._name in preserved.inputs or node._name in preserved.outputs
        return (is_named or node._op in PLACEHOLDERS) and node.graph.function is None

    def is_required(self, node: Node) -> bool:
        """Whether a node must remain even if no output needs it, which a mere placeholder need not."""
        return (node._name in self._preserved.inputs and node.graph.function is None) or self.is_output(node)

    def required_in(self, graph: Graph) -> list[Node]:
        """The nodes that are required, in the order in which they were named."""
        names = self._preserved.inputs | self._preserved.outputs if graph.function is None else {}
        return [node for name in names if (node := graph.get(name))]

    def fed_ports(self, node: Node) -> list[int]:
        """The outputs of this node that the user named as inputs."""
        return sorted(self._preserved.fed_ports.get(node.name, ())) if node.graph.function is None else []

    def replace_input(self, name: str, successors: dict[int, Node]) -> None:
        """Declare, for this pass and the later ones, that callers feed these placeholders instead of a node's ports."""
        self._preserved.inputs.pop(name, None)
        self._preserved.fed_ports.pop(name, None)
        self._preserved.inputs.update({node.name: None for node in successors.values()})
        self._preserved.changes.append((name, {port: node.name for port, node in successors.items()}))

    def preserve(self, names: Iterable[str]) -> None:
        """Declare further outputs."""
        self._preserved.outputs.update(dict.fromkeys(names))

    def add_end(self, node: Node) -> None:
        """Declare a new placeholder an input, or any other new node an output, also among the module's own."""
        is_fed = node.op in PLACEHOLDERS
        (self._preserved.inputs if is_fed else self._preserved.outputs)[node.name] = None
        self._preserved.added.append((f"{node.name}:0", is_fed))

    def release_exports(self, before: Exports) -> None:
        """Stop preserving what the MetaGraph named `before` and no longer does, unless the user named it too."""
        graph, now, preserved = self.module.graph, self.module.exports, self._preserved

        def nodes(*sides: Iterable[str]) -> set[str]:
            return {node.name for side in sides for name in side if (node := graph.get(name))}

        for name in nodes(before.inputs) - nodes(now.inputs, preserved.fed_ports):
            preserved.inputs.pop(name, None)
        asked = preserved.current(preserved.asked, 0, fed=False)
        for name in nodes(before.outputs, before.looked_up) - nodes(now.outputs, now.looked_up, asked):
            preserved.outputs.pop(name, None)

    def is_looked_up(self, node: Node) -> bool:
        """Whether a loader looks at this very node, so that no other can take its name and stand in for it."""
        return node._name in self._preserved.looked_up and node.graph.function is None

    def keeps_dtypes(self, node: Node) -> bool:
        """Whether a signature, an object graph or a checkpoint has recorded this vertex's dtypes."""
        exports, function = node.graph.module.exports, node.graph.function
        if exports.has_checkpoint and node.op in VARIABLES:
            return True
        if function is None:
            return node.name in self._preserved.typed
        return function.name in exports.open_functions or (
            isinstance(node, Port) and function.name in exports.functions
        )

    def rename(self, node: Node, name: str) -> None:
        """Rename a node of the main graph at the user's request. If it was preserved, it is under its new name."""
        old, node.name = node.name, name
        self._preserved.changes.append((old, name))
        for names in (self._preserved.inputs, self._preserved.outputs):
            if old in names:
                names[name] = names.pop(old)
        if old in self._preserved.fed_ports:
            self._preserved.fed_ports[name] = self._preserved.fed_ports.pop(old)

    def changed(self, what: str, count: int = 1) -> None:
        """Count changes of one kind, such as "nodes removed"."""
        if count:
            self._report.changes[what] = self._report.changes.get(what, 0) + count

    def skipped(self, subject: Subject, reason: str) -> None:
        """Say why something was left alone."""
        self._report.skipped.setdefault(reason, []).append(label(subject))

    def note(self, text: str, *subjects: Subject) -> None:
        """Add a remark, or further subjects to a remark already made."""
        self._report.notes.setdefault(text, []).extend(map(label, subjects))

    def reached_fixed_point(self) -> None:
        """Declare that running this built-in pass again at once would change nothing."""
        self._is_at_fixed_point = True

    def expect_faults(self) -> None:
        """Declare that this run breaks the graph on purpose. Saving it will still need `allow_invalid`."""
        self._expects_faults = True


def label(subject: Subject) -> str:
    """How a report names a node, a function or a graph."""
    if isinstance(subject, Graph):
        return subject.function.name if subject.function else "main graph"
    if isinstance(subject, Node) and not subject.is_removed and subject.graph.function:
        return f"{subject.name}@{subject.graph.function.name}"
    return subject if isinstance(subject, str) else subject.name
