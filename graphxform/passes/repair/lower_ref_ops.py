"""lower-ref-ops: value ops for the ref ops that freezing left behind."""

from graphxform import Context, Graph, Module, Node, Pass, Value, register_pass, verify
from graphxform.dialect.traits import WITHOUT_REF
from graphxform.ir.closure import closure
from graphxform.ir.hints import drop_hint
from graphxform.ir.value import Use
from graphxform.passes.repair.ordering import Ordering
from graphxform.rewriting.editor import Editor
from graphxform.rewriting.variables import READS, WRITES, lower_access, lower_ref_forwarding, retype_forwarding

_MENDED_HERE = ("input-type", "colocation", "cycle")


@register_pass
class LowerRefOps(Pass):
    """Turn the ops that still take a frozen variable for a variable into ops on values.

        before   v = Const()                 after   v = Const()
                 y = AssignAdd(v, x)                 y = Add(v, x)

    This cures "was passed float … incompatible with expected float_ref" in a graph whose variables were frozen but
    whose writes were left. Each assignment, scatter or ApplyGradientDescent becomes the value that it would give on
    the first run, and nothing carries over between runs. Ops on real variables stay. One without a formula, such as
    ApplyAdam, stays and is reported.

    A node that waits for a write reads the written value. That value cannot follow it out of a branch, into the next
    iteration, into a function, or past a concurrent write: the report names each node that reads an older one.
    """

    def run(self, module: Module, context: Context) -> None:
        malformed = {fault.node for fault in verify(module) if fault.rule not in _MENDED_HERE}
        editor = Editor(context)  # whose guard does not apply: these nodes are faulty, and that is why they go
        for graph in module.graphs():
            if not (graph.function and graph.function.is_generic):
                _lower_graph(graph, malformed, editor)


def _lower_graph(graph: Graph, malformed: set[Node], editor: Editor) -> None:
    context = editor.context
    starts = [node for node in graph if _is_given_a_value(node)]
    if not starts:
        return
    affected = closure(starts, _ref_users)
    stuck = {node for node in affected if node in malformed or not _has_formula(node, affected)}
    held = closure(stuck, _ref_neighbours)
    everything = list(graph.execution_order())
    order = [node for node in everything if node in affected]
    for node in filter(held.__contains__, order):
        context.skipped(
            node, "it has no form on values" if node in stuck else "its variable reaches an op that has none"
        )
    lowered = [node for node in order if node not in held]
    variables = {value for node in starts for value in _wants_variable(node) if _is_value(value)}
    ordering = Ordering(everything, set(lowered), variables, editor.analyses.flow(graph))
    for node in ordering.stale:
        context.note("reads that miss a write from a branch, a loop, or beside another write", node)
    _rewrite(everything, set(lowered), ordering, editor)
    context.changed("ops lowered", len(lowered))


def _rewrite(order: list[Node], lowered: set[Node], ordering: Ordering, editor: Editor) -> None:
    written: dict[Node, Value] = {}
    for node in (node for node in order if not node.is_removed):
        for slot in range(len(node.inputs)):
            if write := ordering.sources.get(Use(node, slot)):
                editor.redirect(Use(node, slot), written[write])
        if node not in lowered:
            continue
        if node.op in WITHOUT_REF:
            lower_ref_forwarding(node, editor)
        elif node.op in WITHOUT_REF.values():
            retype_forwarding(node, {0: next(value.dtype for value in node.inputs if _is_value(value))})
            drop_hint(node)  # which was the handle's
        else:
            if node.op in WRITES:
                editor.context.note("writes that no longer outlast a run", node)
            if value := lower_access(node, editor):
                written[node] = value


def _wants_variable(node: Node) -> list[Value]:
    return [value for value, dtype in zip(node.inputs, node.binding.inputs or (), strict=False) if dtype.is_variable]


def _is_value(value: Value) -> bool:
    return bool(value.dtype) and not value.dtype.is_variable


def _is_given_a_value(node: Node) -> bool:
    return any(map(_is_value, _wants_variable(node)))


def _ref_users(node: Node) -> list[Node]:
    uses = node.output_uses()
    return [use.node for value, use in uses if value.dtype.is_variable and value in _wants_variable(use.node)]


def _ref_neighbours(node: Node) -> list[Node]:
    return [*_ref_users(node), *(value.node for value in node.inputs if value.dtype.is_variable)]


def _has_formula(node: Node, affected: set[Node]) -> bool:
    """A RefMerge may also bring a real variable, whose writes must not be lost."""
    all_frozen = all(_is_value(value) or value.node in affected for value in _wants_variable(node))
    return all_frozen and any(node.op in ops for ops in (WRITES, READS, WITHOUT_REF, WITHOUT_REF.values()))
