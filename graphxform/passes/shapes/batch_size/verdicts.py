"""Deciding from the analysis whether the batch size can change, and the message if it cannot."""

from collections.abc import Collection, Sequence

from graphxform import Context, DType, Node, PassError, Value
from graphxform.analysis.effects import can_have_side_effects
from graphxform.analysis.reach import upstream
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.state import RANDOM, READ_ONLY, is_step_local
from graphxform.ir.closure import closure
from graphxform.passes.shapes.batch_size.batch_info import Batched, Unknown
from graphxform.passes.shapes.batch_size.trace import Trace
from graphxform.pipeline.context import label

_HARMLESS = READ_ONLY | {"Assert", "Print", "PrintV2", "CheckNumerics"}
_BUILT_FOR_ONE_SIZE = "if the graph was built for one batch size, first give its inputs that size with --input-shape"


def failure(node: Node, reason: str) -> PassError:
    """The error for a node at which the batch size cannot be changed."""
    return PassError(f"cannot change the batch at {label(node)!r} ({node.op}): {reason}")


class Verdicts:
    """Knows what callers need of a module. Make one before it is edited."""

    def __init__(self, context: Context) -> None:
        self._context, graph = context, context.module.graph
        self._outputs = [node for node in context.required_in(graph) if context.is_output(node)]
        self._needed = upstream(self._outputs)
        looked_at = (node for node in graph if node.op in PLACEHOLDERS and node.outputs and node in self._needed)
        fed_by_loaders = {graph.get(name) for name in context.module.exports.inputs}
        keyed = {graph.get(name) for names in context.module.exports.keys.values() for name in names}
        self.placeholders = [node for node in looked_at if node in keyed or node not in fed_by_loaders]

    def matters(self, node: Node, trace: Trace) -> bool:
        """Whether a node may run for an output."""
        return node not in trace.dead.nodes and (node.graph.function is not None or node in self._needed)

    def judge(self, trace: Trace, *, is_fixed: bool, assumed: Sequence[Node]) -> None:
        """Raise if the examples cannot be followed to the outputs, and note what is unusual about those."""
        context = self._context
        values = [value for node in self._outputs if node not in trace.dead.nodes for value in node.outputs]
        reasons = [info for value in values if isinstance(info := trace.infos.get(value), Unknown)]
        reasons += [unknown for node, unknown in trace.unknown.items() if self.matters(node, trace) and _writes(node)]
        for unknown in reasons:
            if is_fixed or unknown.is_misplaced:
                raise failure(unknown.node, unknown.reason + self._advice(trace))
        for node, reason in {unknown.node: unknown.reason for unknown in reasons}.items():
            context.note(f"the batch was free, so results stay, but examples may not be independent: {reason}", node)
        for value in values:
            if isinstance(info := trace.infos.get(value), Batched) and info != Batched(0):
                if not is_fixed:
                    _refuse_folded(value, info, trace)
                shared = "" if info.multiple == 1 else ", merged with another"
                context.note(f"outputs that hold the examples along dimension {info.axis}{shared}", value.node)
        if is_fixed:
            self._note_assumptions(assumed)
            for value in (value for value in values if not (trace.infos.get(value) or context.is_input(value.node))):
                if (trace.shapes[value].type.shape or [None])[0] == trace.old and not context.is_looked_up(value.node):
                    context.note("outputs that depend on no example, and keep the old size", value.node)

    def _advice(self, trace: Trace) -> str:
        flags = [
            node for node in self.placeholders if node.outputs[0].dtype == DType.bool_ and node not in trace.inputs
        ]
        advice = f"; if only training runs it, fix {flags[0].name!r} with --pin" if flags else ""
        return advice + (
            "; if some inputs hold no examples, name the others in `inputs`" if len(trace.inputs) > 1 else ""
        )

    def _note_assumptions(self, assumed: Sequence[Node]) -> None:
        if assumed:
            self._context.note("inputs of unknown rank that are taken to be scalars", *assumed)

    def confirm(self, shapes: Shapes, known: Collection[Node], *, is_fixed: bool) -> None:
        """Raise if shapes clash at the new size, or an Assert fails. TensorFlow checks unneeded nodes' shapes too."""
        advice = "" if is_fixed else f"; {_BUILT_FOR_ONE_SIZE}"
        for node, message in shapes.contradictions.items():
            if node not in known:
                is_spare = node.graph.function is None and upstream(self._outputs).isdisjoint([node])
                raise failure(node, message + ("; no output needs it, so run prune first" if is_spare else advice))
        for node in self._context.module.nodes():
            if node.op == "Assert" and node.inputs and self._always_runs(node):
                condition = shapes[node.inputs[0]]
                if condition.is_constant and (array := condition.array()) is not None and not array.all():
                    raise failure(node, "it would fail at the new size")

    def _always_runs(self, node: Node) -> bool:
        return node in self._needed and not self._context.analyses.is_confined(node)

    def note_shared_draws(self, trace: Trace) -> None:
        """Point out the random ops that the edits left with one draw for the whole batch."""
        draws = (node for node in self._context.module.nodes() if node.op in RANDOM and node.outputs[0] in trace.shapes)
        reached = (node for node in draws if self.matters(node, trace) and not trace.infos.get(node.outputs[0]))
        if shared := [node for node in reached if _meets_examples(node, trace)]:
            self._context.note("random values that all the examples of a batch now share", *shared)


def _meets_examples(node: Node, trace: Trace) -> bool:
    free = closure([node], lambda each: [] if each in trace.sites else [use.node for _, use in each.output_uses()])
    return any(each in trace.sites for each in free)


def _writes(node: Node) -> bool:
    """Whether a node changes something that outlasts the run. A call's own nodes are judged for it."""
    return not (node.op in _HARMLESS or is_step_local(node.op) or node.callees) and can_have_side_effects(node)


def _refuse_folded(output: Value, info: Batched, trace: Trace) -> None:
    """Raise for an output such as `[1, batch * boxes, 4]`, of a graph that only says that its batch is free."""
    if info.axis and info.multiple != 1 and (trace.shapes[output].type.shape or [None])[0] == 1:
        behind = upstream([output.node])
        for node, site in trace.sites.items():
            result, before = trace.infos.get(node.outputs[0]), site.infos[0]
            is_moved = isinstance(result, Batched) and isinstance(before, Batched) and result.axis > before.axis == 0
            if node.op == "Reshape" and is_moved and (node in behind or node.graph.function):
                raise failure(node, f"it puts all the examples into a batch of one; {_BUILT_FOR_ONE_SIZE}")
