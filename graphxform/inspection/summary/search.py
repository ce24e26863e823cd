"""Finding the nodes of an op, and the calls that lead to them."""

from collections import deque
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any

from graphxform.dialect.registry import op_names
from graphxform.errors import NotFoundError, counted, suggestion
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.lines import Line, as_text
from graphxform.pipeline.context import label


class CallPaths:
    """For each function, a shortest chain of calls from the main graph."""

    def __init__(self, module: Module) -> None:
        self._caller: dict[Graph, Node] = {}
        pending = deque([module.graph])
        while pending:
            for node in pending.popleft():
                for function in filter(None, map(module.functions.get, node.callees)):
                    if function.graph not in self._caller:
                        self._caller[function.graph] = node
                        pending.append(function.graph)

    def to(self, node: Node) -> list[str] | None:
        """The calling nodes, outermost first. None if the main graph does not reach the node."""
        path = []
        while node.graph in self._caller:
            node = self._caller[node.graph]
            path.append(label(node))
        return None if node.graph.function else path[::-1]


def path_text(path: list[str] | None) -> str:
    """A call path within a function's heading."""
    return "not called from the main graph" if path is None else f"called through {' > '.join(path)}"


@dataclass(frozen=True)
class Match:
    """A node, and where it is."""

    name: str
    op: str
    function: str | None
    path: list[str] | None


@dataclass(frozen=True)
class Matches:
    """The nodes of an op, or those that fit a glob, in the main graph and in every function."""

    op: str
    nodes: list[Match]

    def to_dict(self) -> dict[str, Any]:
        """The matches as plain data."""
        return asdict(self)

    def __str__(self) -> str:
        return as_text(self._lines())

    def _lines(self) -> list[Line]:
        lines = [Line(f"{self.op}: {counted(len(self.nodes), 'node')}", "heading")]
        function = None
        for match in self.nodes:
            if match.function != function:
                function = match.function
                lines.append(Line(f"In {function}, {path_text(match.path)}", "heading"))
            lines.append(Line(f"  {match.name}" if match.op == self.op else f"  {match.name}  {match.op}"))
        return lines


def find_ops(module: Module, op: str) -> Matches:
    """The nodes of an op, or of any in `A|B`. An op that exists nowhere is taken for a misspelling."""
    present = dict.fromkeys(node.op for node in module.nodes())
    wanted = [op] if op in present else op.split("|")
    for name in wanted:
        if name not in present and module.find_signature(name) is None:
            raise NotFoundError(f"there is no op {name!r}{suggestion(name, present) or suggestion(name, op_names())}")
    return _matches(module, op, [node for node in module.nodes() if node.op in wanted])


def find_names(module: Module, glob: str) -> Matches:
    """The nodes whose name, or whose `name@function`, fits a glob."""
    pattern = glob.removesuffix(":0")
    nodes = [node for node in module.nodes() if any(fnmatchcase(name, pattern) for name in (node.name, label(node)))]
    if not nodes:
        raise NotFoundError(f"no node matches {glob!r}")
    return _matches(module, glob, nodes)


def _matches(module: Module, title: str, nodes: list[Node]) -> Matches:
    paths = CallPaths(module)
    found = [(node, node.graph.function) for node in nodes]
    found.sort(key=lambda pair: paths.to(pair[0]) is None)
    return Matches(title, [Match(label(n), n.op, f.name if f else None, paths.to(n)) for n, f in found])
