"""wrap-islands: each body behind one call."""

from typing import Any

from graphxform import Context, Graph, Module, Node, Pass, TensorType, Value, register_pass
from graphxform.dialect.control_flow import ENTER
from graphxform.dialect.dtypes import INDEX_DTYPES
from graphxform.ir.colocation import CLASS, colocated_names
from graphxform.ir.fingerprint import namer
from graphxform.ir.islands import is_island
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.passes.islands.partition import Partition, partition
from graphxform.passes.islands.reopening import reopen
from graphxform.passes.islands.wrapping import wrap


@register_pass
class WrapIslands(Pass, keeps_arithmetic=True):
    """Put the body of the main graph, and of each function, into an island.

        before   x = Placeholder()           after   x = Placeholder()
                 h = Tanh(x)                         island = PartitionedCall(x) {f: island_1c291ca3}
                 y = Relu(h)                         y = Identity(island)

    An island is a marked library function with one call. Inputs and outputs keep their names, and only inputs can be
    fed. Other names are hidden, unless `--keep` asks for them. Side effects keep their order.

    An island runs all or nothing, so outputs that need different feeds or effects, such as logits and a loss, get
    separate islands. Outputs that share an island share its errors.

    These stay outside, and the report says why: ref variables, savers, initializers, train ops, queues, iterators,
    nodes that create resources, unknown ops, and a MetaGraph's nodes on a device besides the local CPU. So does a
    TensorFlow 1 loop or conditional that would have to be cut, which `raise-control-flow` usually cures.
    """

    def run(self, module: Module, context: Context) -> None:
        closed = reopen(module, context)
        for graph, reason in closed.items():
            context.skipped(graph, reason)
        obstacles = Obstacles(module, context.analyses)
        bodies = [
            graph for graph in module.graphs() if graph not in closed and _is_candidate(graph, obstacles, context)
        ]
        # Plan everything first: the obstacles describe the module as it was.
        loose = {graph: obstacles.loose_effects(graph.function) for graph in bodies if graph.function}
        plan = partition(module.graph, context, obstacles) if module.graph in bodies else None
        shapes = _shapes_to_state(bodies, plan, obstacles)
        for graph in bodies:
            if graph.function:
                _wrap([list(graph)], shapes, obstacles, context, must_run=loose[graph] or [])
            elif plan:
                _wrap_main(graph, plan, shapes, obstacles, context)


def _is_candidate(graph: Graph, obstacles: Obstacles, context: Context) -> bool:
    if is_island(graph.function) or not len(graph):
        return False
    if graph.has_cycle:
        reason: str | None = "it has a cycle that is not a loop"
    else:
        reason = obstacles.why_not_wrap(graph.function) if graph.function else None
    if reason:
        context.skipped(graph, reason)
    return reason is None


def _shapes_to_state(bodies: list[Graph], plan: Partition | None, obstacles: Obstacles) -> dict[Value, TensorType]:
    """The types of the values in those islands that TensorFlow's importer must not look into.

    It infers shapes inside a call in an order that can fail on a TensorFlow 1 loop, and without the values of
    the arguments, so that one which gives a shape is lost or refused.
    """
    parts = [list(graph) for graph in bodies if graph.function and graph.with_ops(ENTER)]
    if plan and plan.islands:
        graph, home = plan.islands[0][0].graph, plan.homes()
        sizes = (node for node in graph.producing(INDEX_DTYPES.__contains__) if node.op != "Placeholder")
        readers = (user for node in sizes for user in node.consumers if home.get(user) != home.get(node))
        parts += [plan.islands[i] for i in {home[node] for node in (*readers, *graph.with_ops(ENTER)) if node in home}]
    if not parts:
        return {}
    shapes = obstacles.analyses.infer(trust_hints=True)
    return {value: shapes[value].type for nodes in parts for node in nodes for value in node.outputs}


def _wrap_main(
    graph: Graph, plan: Partition, shapes: dict[Value, TensorType], obstacles: Obstacles, context: Context
) -> None:
    for node, reason in plan.outside.items():
        context.skipped(node, reason)
    moving = {node for nodes in plan.islands for node in nodes}
    staying = (node for node in graph.with_attr(CLASS) if node not in moving)
    anchored = moving.intersection(graph.get(name) for node in staying for name in colocated_names(node.attrs.raw))
    fetched = {node for node in context.required_in(graph) if node in moving and context.is_output(node)}
    _wrap(plan.islands, shapes, obstacles, context, fetched=fetched, anchored=anchored)
    if plan.islands:
        context.note("islands hide the names of inner nodes; for a flat graph, use -p deploy")


def _wrap(
    parts: list[list[Node]], shapes: dict[Value, TensorType], obstacles: Obstacles, context: Context, **ends: Any
) -> None:
    """Make an island of each part of one graph."""
    names = [node.name for node in parts[0][0].graph] if parts else []
    stem = "island"
    while any(name.startswith(stem) and "/" in name for name in names):  # a session inlines a call under its name
        stem += "_call"
    for nodes in parts:
        function, by_op = nodes[0].graph.function, {node.op: node for node in nodes}
        stateful = any(node.signature is None or node.signature.is_stateful for node in by_op.values())
        stateful = stateful or any(
            map(obstacles.effects.has_effects, nodes if context.module.functions else by_op.values())
        )
        flag = function is not None and function.is_stateful
        wrap(nodes, namer(nodes), shapes, stem=stem, stateful=stateful, **ends)
        if function:
            function.is_stateful = flag  # it does what it did, so its callers must see what they saw
        context.changed("islands made")
        context.changed("nodes moved", len(nodes))
