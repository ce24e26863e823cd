"""Reachability, among nodes and among functions."""

from collections.abc import Callable, Container, Iterable
from operator import attrgetter

from graphxform.dialect.control_flow import CALL_FORMS, PARTITIONED_CALL
from graphxform.ir.closure import closure
from graphxform.ir.function import Function
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value


def upstream(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that they depend on through data or control."""
    return closure(nodes, attrgetter("_pred"))


def upstream_to(fetched: Iterable[Node | Value], fed: Container[Value], ends: Container[Node] = ()) -> set[Node]:
    """The nodes that run for some fetches if these values are fed. Nothing is looked for behind the `ends`.

    A fed node still runs, with its producers, if another of its outputs is read or if it is waited for.
    """

    def unfed(items: Iterable[Node | Value]) -> list[Node]:
        return [item if isinstance(item, Node) else item.node for item in items if item not in fed]

    return closure(unfed(fetched), lambda node: () if node in ends else unfed(node.inputs + node.control_inputs))


def read_for(fetched: Iterable[Node], fed: Container[Value] = ()) -> set[Node]:
    """The nodes whose values go into some others if these values are fed. Control edges do not count."""
    return closure(fetched, lambda node: [value.node for value in node.inputs if value not in fed])


def downstream(nodes: Iterable[Node]) -> set[Node]:
    """The nodes, and all that depend on them through data or control."""
    return closure(nodes, attrgetter("_succ"))


def direct_callee(node: Node) -> Function | None:
    """The function that a node simply calls: as its op, or through a partitioned call."""
    functions = node.graph.module.functions
    if CALL_FORMS.get(node.op) is PARTITIONED_CALL and "f" in node.attrs:
        return next((functions.get(reference.name) for reference in node.attrs.raw["f"].items("func")), None)
    return functions.get(node.op)


def bodies_of(node: Node) -> list[Function]:
    """The functions whose results become a node's outputs."""
    functions, form = node.graph.module.functions, CALL_FORMS.get(node.op)
    attrs = (node.attrs.raw[key] for key in form.bodies if key in node.attrs.raw) if form else ()
    names = [reference.name for attr in attrs for reference in attr.items("func")] if form else [node.op]
    return [functions[name] for name in names if name in functions]


def function_in(node: Node, attr: str) -> Function:
    """The function that one of a node's attributes names."""
    return node.graph.module.functions[node.attrs[attr].name]


def condition_and_body(loop: Node) -> tuple[Function, Function]:
    """The two functions of a While."""
    return function_in(loop, "cond"), function_in(loop, "body")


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

    def differentiated(self) -> set[str]:
        """The functions whose bodies a SymbolicGradient reads."""
        sites = (site for sites in self._sites.values() for site in sites if site.op == "SymbolicGradient")
        return with_callees(self._module, (name for site in sites for name in site.callees))

    def containing(self, wanted: Callable[[Node], bool]) -> set[str]:
        """The functions that run a node of the wanted kind, themselves or through their callees."""
        functions = self._module.functions
        return self.with_callers(name for name, function in functions.items() if any(map(wanted, function.graph)))
