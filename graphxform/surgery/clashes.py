"""Renaming the nodes, functions and resources whose names clash when two graphs are joined."""

from collections.abc import Collection, Iterator

from graphxform.analysis.effects import is_call
from graphxform.dialect.state import ANONYMOUS
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import NameMaker, scopes_of
from graphxform.ir.node import Node
from graphxform.pipeline.context import Context

_FIRST, _SECOND = "a/", "b/"
# Nodes and functions that agree in one of these share a resource, a loop, or the choice of an implementation.
_JOINING_ATTRS = ("shared_name", "var_name", "frame_name", "api_implements")


def separate_state(first: Module, second: Module) -> None:
    """Give the second module other names for the resources and loops that the first has too."""
    ours, theirs = {name for _, _, name in _joining_names(first)}, list(_joining_names(second))
    taken, maker = ours | {name for _, _, name in theirs}, NameMaker()
    renamed: dict[str, str] = {}
    for owner, key, name in theirs:
        if name in ours:
            if name not in renamed:
                taken.add(renamed.setdefault(name, maker.make(_SECOND + name, taken)))
            owner.attrs[key] = renamed[name]


def _joining_names(module: Module) -> Iterator[tuple[Node | Function, str, str]]:
    owners: list[Node | Function] = [*module.nodes(), *module.functions.values()]
    for owner in owners:
        names = {key: owner.attrs[key] for key in _JOINING_ATTRS if owner.attrs.get(key)}
        if isinstance(owner, Node):  # All VarHandleOps that have no name are one variable.
            names = {"shared_name": "", **names} if owner.op == "VarHandleOp" else names | owner.state_name
        yield from ((owner, key, name) for key, name in names.items() if isinstance(name, str) and name != ANONYMOUS)


def separate_names(first: Graph, second: Graph, ends: Collection[Node], context: Context) -> None:
    """Move one of each two nodes that clash under a prefix: the second graph's, unless only that one is an end."""
    moves = {}
    for ours, theirs in (*_clashes(first, second), *(pair[::-1] for pair in _clashes(second, first))):
        moves.update({ours: _FIRST} if theirs in ends and ours not in ends else {theirs: _SECOND})
    maker = NameMaker()
    for node, prefix in moves.items():
        old, node.name = node.name, maker.make(prefix + node.name, first, second)
        if node in ends:
            context.note(f"both models use the name {old!r}, so that of the second is now", node)
    context.changed("nodes renamed", len(moves))


def _clashes(graph: Graph, other: Graph) -> Iterator[tuple[Node, Node]]:
    """The nodes whose name another graph has, or would take when a session inlines one of its calls."""
    for node in graph:
        if twin := other.get(node.name):
            yield node, twin
        elif other.module.functions:
            yield from ((node, call) for scope in scopes_of(node.name) if (call := other.get(scope)) and is_call(call))
