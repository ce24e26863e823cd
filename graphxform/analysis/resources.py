"""Variables, tables and queues: which nodes stand for them, and which nodes set them up."""

from collections.abc import Collection, Hashable, Iterable

from graphxform.analysis.reach import CallGraph, downstream, upstream, with_callees
from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.dialect.state import INITIALIZER, RESTORES, STATIC_TABLES, TABLE_FILLERS
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node


def state_of(node: Node) -> Hashable | None:
    """What tells apart the variable, table or queue that a node stands for; None if it stands for none."""
    signature = node.signature
    if signature is None or not signature.is_stateful or "shared_name" not in signature.attrs:
        return None
    shared_name = node.attrs.get("shared_name") or (node.attrs.get("use_node_name_sharing") and node.name)
    return (node.attrs.get("container") or "", shared_name) if shared_name else node


def holders(module: Module, nodes: Iterable[Node]) -> dict[Node, Hashable]:
    """Map each variable, table or queue node to its state, among `nodes` and the functions that they call."""
    outer = list(nodes)
    called = with_callees(module, (name for node in outer for name in node.callees))
    inner = [node for name, function in module.functions.items() if name in called for node in function.graph]
    return {node: state for node in (*outer, *inner) if (state := state_of(node))}


def initializing(module: Module) -> set[Node]:
    """The initializer of a frozen graph, and all that it runs."""
    return upstream([module.graph[INITIALIZER]]) if INITIALIZER in module.graph else set()


def needed_steps(module: Module, init_ops: Iterable[Node], readers: Iterable[Node]) -> list[Node]:
    """The parts of a model's initializer that touch the state which some nodes hold."""
    grouped = closure(init_ops, lambda node: node.producers if node.op == "NoOp" else ())
    steps = [node for node in module.graph if node in grouped and node.op != "NoOp"]
    touched = {step: set(holders(module, upstream([step])).values()) for step in steps}
    by_state: dict[Hashable, set[Hashable]] = {}
    for states in touched.values():
        for state in states:
            by_state.setdefault(state, set()).update(states)
    needed = closure(holders(module, readers).values(), lambda state: by_state.get(state, ()))
    return [step for step in steps if not needed.isdisjoint(touched[step])]


def nodes_running(module: Module, ops: Collection[str]) -> list[Node]:
    """The nodes of the main graph that have one of the ops, or call a function that runs one."""
    inside = any(node.op in ops for function in module.functions.values() for node in function.graph)
    callers = CallGraph(module).containing(lambda node: node.op in ops) if inside else set()
    return [node for node in module.graph if node.op in ops or (callers and not callers.isdisjoint(node.callees))]


def with_groups(steps: Collection[Node]) -> set[Node]:
    """The `steps`, the NoOps that directly depend on one, and the NoOps that only group those."""

    def groups(node: Node) -> list[Node]:
        # A NoOp may wait for an island through the Identity that stands for a node in it.
        proxies = [user for user in node.consumers if user.op == "Identity" and node.callees]
        return [user for source in (node, *proxies) for user in source.consumers if user.op == "NoOp"]

    above = closure(steps, groups)
    direct = [*steps, *(group for step in steps for group in groups(step))]
    return closure(direct, lambda node: [group for group in groups(node) if above.issuperset(group.producers)])


def outermost(module: Module, steps: Collection[Node]) -> list[Node]:
    """The nodes to run to execute all `steps`: the outermost grouping NoOps, and any ungrouped steps."""
    grouped = with_groups(steps)
    inner = upstream(producer for node in grouped for producer in node.producers)
    return [node for node in module.graph if node in grouped and node not in inner]


def table_initializers(module: Module) -> dict[Node, set[Hashable]]:
    """The nodes of the main graph that give tables their first contents, each with the state that it touches.

    A saver's restore is not one. Nor is a node that needs a feed or other state, unless a static table has no other.
    """
    fillers = {step: upstream([step]) for step in nodes_running(module, TABLE_FILLERS)}
    restores = nodes_running(module, RESTORES) if fillers else []
    held = {step: holders(module, nodes) for step, nodes in fillers.items() if nodes.isdisjoint(restores)}
    states = {step: set(found.values()) for step, found in held.items()}
    plain = {step for step in held if len(states[step]) == 1 and all(n.op not in REQUIRED_FEEDS for n in fillers[step])}
    filled = {state for step in plain for state in states[step]}
    return {
        step: states[step]
        for step, found in held.items()
        if step in plain or any(node.op in STATIC_TABLES and state not in filled for node, state in found.items())
    }


def table_setup(module: Module, ends: Iterable[Node], fed: Collection[Node] = ()) -> list[Node]:
    """The initializers of the tables that some nodes read, and their groups, except for what those nodes run anyway."""
    if not (initializers := table_initializers(module)):
        return []
    needed = closure(ends, lambda node: () if node in fed and len(node.outputs) == 1 else node.producers)
    # A call that computes a result may fill its own table, which then needs nothing from another such call.
    own = {state for step in needed & initializers.keys() for state in initializers[step]}
    steps = [s for s, states in initializers.items() if s in needed or not (s.callees and states <= own)]
    wanted = with_groups(steps) & downstream(needed_steps(module, steps, needed)) - needed
    return [node for node in module.graph if node in wanted]
