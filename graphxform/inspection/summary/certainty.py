"""Which nodes may run for some outputs, and which of those run whichever way the conditionals go."""

from collections.abc import Iterable

from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.reach import upstream, with_callees
from graphxform.dialect.control_flow import CALL_FORMS, CASE, IF, SWITCH
from graphxform.ir.closure import closure
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node


def needed_by(module: Module, ends: Iterable[Node]) -> tuple[set[Node], set[Node]]:
    """The nodes that may run for some ends of the main graph, and those of them that no conditional can leave out."""
    functions, main = module.functions, upstream(ends := list(ends))
    called = with_callees(module, (name for node in main for name in node.callees))
    needed = main | {node for name in called if name in functions for node in functions[name].graph}
    flows: dict[Graph, FrameAnalysis] = {}

    def sources(node: Node) -> list[Node]:
        if node.op in SWITCH and not _serves_both_branches(node):
            return []
        is_conditional = CALL_FORMS.get(node.op) in (IF, CASE)
        bodies = [functions[name] for name in node.callees if name in functions and not is_conditional]
        return [*(value.node for value in node.inputs), *(result for body in bodies for result in body.results)]

    def is_dead_at_times(node: Node) -> bool:
        if node.graph not in flows:
            flows[node.graph] = FrameAnalysis(node.graph)
        return flows[node.graph].may_be_dead(node)

    return needed, {node for node in closure(ends, sources) if not (node.is_removed or is_dead_at_times(node))}


def _serves_both_branches(switch: Node) -> bool:
    """TensorFlow 1 gives each branch a Switch of its own."""
    if len(switch.inputs) != 2 or switch.inputs[1].node.op == "LoopCond":
        return True
    twins = (use.node for use in switch.inputs[0].uses if use.node.op in SWITCH)
    ports = set()
    for twin in twins:
        ports |= {value.port for value in twin.outputs if value.is_used}
        if len(ports) > 1:
            return True
    return False
