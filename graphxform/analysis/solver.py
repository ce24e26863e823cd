"""The worklist of a forward dataflow analysis over all the graphs of a module."""

from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush

from graphxform.analysis.reach import CallGraph
from graphxform.ir.boundary import Result
from graphxform.ir.function import Function
from graphxform.ir.node import Node


class Solver:
    """Applies a transfer function to vertices, the earliest first, until nothing changes.

    The transfer function keeps the facts, and schedules the readers of each one that it changes. It must be monotonic.
    It never sees a function's results: when one is scheduled, so are the function's callers.
    """

    def __init__(self, order: Sequence[Node], calls: CallGraph, transfer: Callable[[Node], object]) -> None:
        self.order = order
        self.position = {vertex: index for index, vertex in enumerate(order)}
        self._calls, self._transfer = calls, transfer
        self._pending: list[int] = []  # a heap of positions
        self._waiting: set[Node] = set()

    def schedule(self, vertices: Iterable[Node]) -> None:
        """Have some vertices visited. Those outside the order are ignored."""
        waiting, position = self._waiting, self.position
        for vertex in vertices:
            if vertex not in waiting and vertex in position:
                waiting.add(vertex)
                heappush(self._pending, position[vertex])

    def solve_all(self) -> None:
        """Visit every vertex, and go on to a fixed point."""
        self._pending, self._waiting = list(range(len(self.order))), set(self.order)
        self.solve()

    def solve(self) -> None:
        """Visit what is scheduled, and go on to a fixed point."""
        order, pending, visit, transfer = self.order, self._pending, self._waiting.remove, self._transfer
        returning: Function | None = None  # its callers wait for it to settle, or each result would wake them
        while pending or returning:
            if returning and not (pending and order[pending[0]].graph is returning.graph):
                self.schedule(self._calls.sites(returning.name))
                returning = None
                continue
            visit(vertex := order[heappop(pending)])
            if type(vertex) is Result:
                returning = vertex.graph.function
            else:
                transfer(vertex)
