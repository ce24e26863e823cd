"""Opening the islands of a body that has gained nodes, so that it is divided afresh and islands never nest."""

from graphxform import Context, Graph, Module, Node
from graphxform.ir.islands import PROXY, is_island, island_of
from graphxform.passes.islands.obstacles import Obstacles
from graphxform.passes.islands.partition import partition
from graphxform.passes.islands.unwrap_islands import unwrap_graphs


def reopen(module: Module, context: Context) -> dict[Graph, str]:
    """Unwrap each body with islands in which further nodes can be wrapped. Return the others, with the reason."""
    if not any(map(is_island, module.functions.values())):
        return {}
    obstacles = Obstacles(module, context.analyses)
    bodies = [graph for graph in module.graphs() if not is_island(graph.function) and any(map(island_of, graph))]
    closed = {graph: reason for graph in bodies if (reason := _why_not_open(graph, obstacles, context))}
    opened = [graph for graph in bodies if graph not in closed]
    unwrap_graphs(opened, context)
    stuck = [graph for graph in opened if any(map(island_of, graph))]
    return closed | dict.fromkeys(stuck, "it has an island that cannot be unwrapped")


def _why_not_open(graph: Graph, obstacles: Obstacles, context: Context) -> str | None:
    if graph.has_cycle:
        return "it has a cycle that is not a loop"
    if graph.function is None:
        return None if _has_nodes_to_move(graph, obstacles, context) else "already wrapped"
    if sum(PROXY not in node.attrs for node in graph) == 1:
        return "already wrapped"
    return obstacles.why_not_wrap(graph.function)


def _has_nodes_to_move(graph: Graph, obstacles: Obstacles, context: Context) -> bool:
    """Whether a node of the main graph that is outside the islands would go inside one."""
    loose = {node.name for node in graph if _is_loose(node) and not context.is_input(node)}
    if not loose or loose.isdisjoint(_moving(graph, obstacles, context)):
        return False
    if context.analyses.faulty:  # which cannot be copied
        return True
    # What kept a node outside may now be hidden in an island, so ask again of a flat copy.
    scratch = Module()
    scratch.exports = graph.module.exports
    scratch.graph.copy_nodes(list(graph))
    unwrap_graphs([scratch.graph], trial := context.for_trial(scratch))
    return not loose.isdisjoint(_moving(scratch.graph, Obstacles(scratch, trial.analyses), trial))


def _is_loose(node: Node) -> bool:
    return not (PROXY in node.attrs or island_of(node))


def _moving(graph: Graph, obstacles: Obstacles, context: Context) -> set[str]:
    return {node.name for node in partition(graph, context, obstacles).homes()}
