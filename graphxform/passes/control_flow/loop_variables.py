"""The variables of a While: which stay as they are, and which need which."""

from collections.abc import Callable, Iterable

from graphxform import Function, Node
from graphxform.analysis.reach import condition_and_body
from graphxform.ir.closure import closure


def invariants(body: Function, *, may_wait: bool = True) -> set[int]:
    """The variables that a body returns as it got them, directly or through Identity nodes, which `may_wait`."""
    copies: dict[Node, Node] = {}
    for node in body.graph.with_ops({"Identity"}, in_order=True):
        if may_wait or not node.control_inputs:
            copies[node] = copies.get(node.inputs[0].node, node.inputs[0].node)
    ends = (result.inputs[0].node for result in body.results)
    pairs = enumerate(zip(body.arguments, ends, strict=True))
    return {index for index, (argument, end) in pairs if copies.get(end, end) is argument}


def producers_across_iterations(loop: Node) -> Callable[[Node], Iterable[Node]]:
    """What a vertex of a While's functions needs. An argument needs the body's result for the same variable."""
    condition, body = condition_and_body(loop)
    sources: dict[Node, Node] = {}
    for function in (condition, body):
        sources.update(zip(function.arguments, body.results, strict=True))
    return lambda node: (sources[node],) if node in sources else node.producers


def behind_condition(loop: Node) -> set[Node]:
    """The vertices of a While's functions that decide how often it runs."""
    return closure(condition_and_body(loop)[0].results, producers_across_iterations(loop))
