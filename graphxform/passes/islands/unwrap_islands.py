"""unwrap-islands: put the nodes of each island back in the place of its call."""

from collections.abc import Iterable

from graphxform import Context, Function, Graph, Module, Node, Pass, register_pass
from graphxform.ir.islands import is_of_this_version, island_of
from graphxform.passes.islands.unwrapping import unwrap


@register_pass
class UnwrapIslands(Pass, keeps_arithmetic=True):
    """Move the nodes of each island back into the body that calls it: the inverse of `wrap-islands`.

    The nodes get their names and edges back, though not always their place in the file. An island stays if it has
    several callers, is itself an input or output, or is faulty.
    """

    def run(self, module: Module, context: Context) -> None:
        unwrap_graphs(module.graphs(), context)


def unwrap_graphs(graphs: Iterable[Graph], context: Context) -> None:
    """Unwrap the islands that some graphs call, and remove their functions."""
    callers, faulty = context.module.callers(), context.analyses.faulty
    emptied: dict[Function, None] = {}
    for graph in graphs:
        if graph.function not in emptied:
            emptied |= _unwrap_graph(graph, callers, faulty, context)
    if emptied:
        context.module.remove_functions(*emptied)


def _unwrap_graph(
    graph: Graph, callers: dict[str, list[Node]], faulty: set[Node], context: Context
) -> dict[Function, None]:
    emptied: dict[Function, None] = {}
    gone: list[str] = []
    pending = list(graph)[::-1]
    while pending:
        call = pending.pop()
        island = island_of(call) if call in graph else None
        if island is None:
            continue
        if reason := _obstacle(call, island, callers, faulty, context):
            context.skipped(call, reason)
            continue
        pending += filter(island_of, island.graph)
        gone += unwrap(call, island)
        emptied[island] = None
        context.changed("islands removed")
    for name in gone:  # only now: the node that a name stood for may have been in a later island
        if name not in graph and graph.function is None:
            graph.drop_colocations(name)
    return emptied


def _obstacle(
    call: Node, island: Function, callers: dict[str, list[Node]], faulty: set[Node], context: Context
) -> str | None:
    if not is_of_this_version(island):
        return "a newer graphxform made this island"
    if len(callers[island.name]) > 1 or island is call.graph.function:
        return "the island has several callers"
    if context.is_preserved(call):
        return "the call is an input or an output"
    if call in faulty or not faulty.isdisjoint(island.graph.vertices):
        return "TensorFlow would refuse it as it is"
    if call.graph.function is None and any(node.signature is None for node in island.graph):
        return "it has an unknown op, whose outputs cannot be named outside a function"
    return None
