"""Reachability, among nodes and among functions."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from graphxform.ir.module import Module
from graphxform.ir.node import Node

_Item = TypeVar("_Item", bound=Hashable)


def closure(seeds: Iterable[_Item], step: Callable[[_Item], Iterable[_Item]]) -> set[_Item]:
    """The seeds, and all that repeated steps lead to."""
    reached = set(seeds)
    pending = list(reached)
    while pending:
        for item in step(pending.pop()):
            if item not in reached:
                reached.add(item)
                pending.append(item)
    return reached


def upstream(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that they depend on through data or control."""
    return closure(nodes, lambda node: node.graph._store.pred[node])


def downstream(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that depend on them through data or control."""
    return closure(nodes, lambda node: node.graph._store.succ[node])


def with_callees(module: Module, names: Iterable[str]) -> set[str]:
    """The functions, and all that they call, however indirectly."""
    functions = module.functions

    def callees(name: str) -> list[str]:
        return [callee for node in functions[name].graph for callee in node.callees] if name in functions else []

    return closure(names, callees)


class CallGraph:
    """Which library functions refer to which, by name."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._sites = module.callers()

    def sites(self, name: str) -> list[Node]:
        """The nodes that refer to a function."""
        return self._sites.get(name, [])

    def with_callers(self, names: Iterable[str]) -> set[str]:
        """The functions, and all that call them, however indirectly."""
        return closure(names, lambda name: [f.name for node in self.sites(name) if (f := node.graph.function)])

    def containing(self, wanted: Callable[[Node], bool]) -> set[str]:
        """The functions that run a node of the wanted kind, themselves or through their callees."""
        functions = self._module.functions
        return self.with_callers(name for name, function in functions.items() if any(map(wanted, function.graph)))
