"""wrap-islands: each body behind one call."""

from collections.abc import Sequence

from graphxform.ir.colocation import CLASS, colocated_names
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.islands import is_island, island_of
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import sort_vertices
from graphxform.passes.islands.naming import namer
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.passes.islands.partition import partition
from graphxform.passes.islands.wrapping import outline
from graphxform.pipeline.base import Pass
from graphxform.pipeline.context import Context
from graphxform.pipeline.registry import register_pass


@register_pass
class WrapIslands(Pass):
    """Put the body of the main graph, and of each function, into an island.

        before   x = Placeholder()           after   x = Placeholder()
                 h = Tanh(x)                         island = PartitionedCall(x) {f: island_1c291ca3}
                 y = Relu(h)                         y = Identity(island)

    An island is a marked library function with one call. Inputs and outputs keep their names; the
    names of other nodes are hidden, unless `--keep` asks for them. Only inputs can be fed. Side effects
    keep their order and still happen. Loops and conditionals of TensorFlow 1 go inside whole.

    An island runs all or nothing, so no output may gain a feed or an effect: outputs that differ in
    either, such as logits and a loss that also needs labels, get separate islands. Outputs that share
    an island also share its errors.

    What cannot move without a change in behaviour stays outside, and the report says why: ref variables,
    savers, initializers and train ops; the nodes that create resources; queues and iterators; unknown
    ops; a MetaGraph's nodes that name a device besides the local CPU, since `clear_devices` does not look
    into functions; and a loop or conditional that would have to be cut, because its own outputs differ
    in what they need. Empty, generic and already wrapped bodies are skipped.
    """

    def run(self, module: Module, context: Context) -> None:
        obstacles = Obstacles(module)
        bodies = [graph for graph in module.graphs() if _is_candidate(graph, obstacles, context)]
        # Plan everything first: the obstacles describe the module as it was.
        loose = {graph: obstacles.loose_effects(graph.function) for graph in bodies if graph.function}
        for graph in bodies:
            if graph.function:
                _wrap_function(graph.function, loose[graph] or [], obstacles, context)
            else:
                _wrap_main(graph, obstacles, context)


def _is_candidate(graph: Graph, obstacles: Obstacles, context: Context) -> bool:
    if is_island(graph.function) or not len(graph):
        return False
    if graph.module.functions and any(map(island_of, graph)):
        reason: str | None = "already wrapped"
    elif sort_vertices(graph._store)[1]:
        reason = "it has a cycle that is not a loop"
    else:
        reason = obstacles.against_body(graph.function) if graph.function else None
    if reason:
        context.skipped(graph, reason)
    return reason is None


def _wrap_function(function: Function, loose: list[Node], obstacles: Obstacles, context: Context) -> None:
    nodes, flag = list(function.graph), function.is_stateful
    outline(nodes, lambda _: f"{function.name}_island", stateful=_is_stateful(nodes, obstacles), must_run=loose)
    function.is_stateful = flag  # it does what it did, so its callers must see what they saw
    _count(nodes, context)


def _wrap_main(graph: Graph, obstacles: Obstacles, context: Context) -> None:
    plan = partition(graph, context, obstacles)
    for node, reason in plan.outside.items():
        context.skipped(node, reason)
    moving = {node for nodes in plan.islands for node in nodes}
    staying = (node for node in graph if node not in moving and CLASS in node.attrs)
    colocated = {name for node in staying for name in colocated_names(node.attrs.raw)}
    anchored = {node for node in moving if node.name in colocated}
    fetched = {node for node in context._named_in(graph) if node in moving and context.is_output(node)}
    for nodes in plan.islands:
        outline(nodes, namer(nodes), stateful=_is_stateful(nodes, obstacles), fetched=fetched, anchored=anchored)
        _count(nodes, context)
    if plan.islands:
        context.note("islands hide the names of inner nodes; for a flat graph, use -p deploy")


def _is_stateful(nodes: Sequence[Node], obstacles: Obstacles) -> bool:
    by_op = {node._op: node for node in nodes}
    flagged = any(node.signature is None or node.signature.is_stateful for node in by_op.values())
    return flagged or bool(obstacles.effects.among(nodes))


def _count(nodes: Sequence[Node], context: Context) -> None:
    context.changed("islands made")
    context.changed("nodes moved", len(nodes))
