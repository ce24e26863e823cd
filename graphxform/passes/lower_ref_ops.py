"""lower-ref-ops: value ops for the ref ops that freezing left behind."""

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.reach import closure, downstream
from graphxform.dialect.dtypes import DType
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.ir.value import Use, Value
from graphxform.ir.verifier import verify
from graphxform.passes.base import Pass
from graphxform.passes.context import Context
from graphxform.passes.refs.formulas import FORWARDERS, READS, WRITES, Formula
from graphxform.passes.registry import register_pass
from graphxform.passes.rewrites import change_op

_MENDED_HERE = ("input-type", "colocation", "cycle")


@register_pass
class LowerRefOps(Pass):
    """Turn the ops that still take a frozen variable for a variable into ops on values.

        before   v = Const()                 after   v = Const()
                 y = AssignAdd(v, x)                 y = Add(v, x)

    Freezing replaces a variable by a constant but leaves the ops that write to it, and TensorFlow then refuses
    the graph: "was passed float … incompatible with expected float_ref". Each such op becomes the value that it
    would give on the first run: Assign, AssignAdd and AssignSub; the Scatter and ScatterNd families;
    StridedSliceAssign and ApplyGradientDescent; RefSwitch, RefEnter and their kin; and reads of a resource variable.
    A node that reads the constant after such a write reads the written value. Nothing carries over between runs.

    The ops are found by what they are given, not by name, so those on real variables stay. A variable that also
    reaches an op without a formula, such as ApplyAdam, is reported and left alone.
    """

    def run(self, module: Module, context: Context) -> None:
        malformed = {fault.node for fault in verify(module) if fault.rule not in _MENDED_HERE}
        for graph in module.graphs():
            if not (graph.function and graph.function.is_generic):
                _lower_graph(graph, malformed, context)


def _lower_graph(graph: Graph, malformed: set[Node], context: Context) -> None:
    starts = [node for node in graph if _is_given_a_value(node)]
    if not starts:
        return
    affected = closure(starts, _ref_users)
    stuck = {node for node in affected if node in malformed or not _has_formula(node, affected)}
    held = closure(stuck, lambda node: [*_ref_users(node), *(v.node for v in node.inputs if v.dtype.is_ref)])
    order = [node for node in sort_vertices(graph._store)[0] if node in affected]
    for node in filter(held.__contains__, order):
        context.skipped(
            node, "it has no form on values" if node in stuck else "its variable reaches an op that has none"
        )
    lowered = [node for node in order if node not in held]
    _read_after_writes(graph, [node for node in lowered if node.op in WRITES])
    for node in lowered:
        if node.op in FORWARDERS:
            change_op(node, FORWARDERS[node.op])
        else:
            if node.op in WRITES:
                context.note("writes that no longer outlast a run", node)
            graph.replace(node, (WRITES | READS)[node.op](Formula(node)).node)
    context.changed("ops lowered", len(lowered))


def _wants_variable(node: Node) -> list[Value]:
    wanted = node.binding.inputs or ()
    if node.op in READS and wanted[:1] == (DType.resource,):
        return list(node.inputs[:1])
    return [value for value, dtype in zip(node.inputs, wanted, strict=False) if dtype.is_ref]


def _is_value(value: Value) -> bool:
    return bool(value.dtype) and not value.dtype.is_ref and value.dtype != DType.resource


def _is_given_a_value(node: Node) -> bool:
    return any(map(_is_value, _wants_variable(node)))


def _ref_users(node: Node) -> list[Node]:
    return [use.node for value, use in node.output_uses() if value.dtype.is_ref and value in _wants_variable(use.node)]


def _has_formula(node: Node, affected: set[Node]) -> bool:
    """A RefMerge may also bring a real variable, whose writes must not be lost."""
    all_frozen = all(_is_value(value) or value.node in affected for value in _wants_variable(node))
    return all_frozen and (node.op in WRITES or node.op in READS or node.op in FORWARDERS)


def _read_after_writes(graph: Graph, writes: list[Node]) -> None:
    """Give each reader of a frozen variable the value of the last write that it waits for. `writes` are in order."""
    flow = Dataflow(graph)
    variable_of: dict[Node, Value] = {}
    for write in writes:
        target = write.inputs[0]
        variable_of[write] = variable_of.get(target.node, target)
    latest: dict[Use, tuple[Value, Node]] = {}
    for write, variable in variable_of.items():
        readers = [use for use in variable.uses if use.node is not write and len(use.node.producers) > 1]
        after = downstream([write]) if readers and not flow.is_confined(write) else set()
        latest |= {use: (variable, write) for use in readers if use.node in after}
    for use, (variable, write) in latest.items():
        variable.redirect(use, write.outputs[0])
