"""Shape inference for inputs that are given other shapes, one after another, without editing the graph."""

from graphxform.analysis.effects import is_call
from graphxform.analysis.fact_cache import FactCache
from graphxform.analysis.lattice import are_equal
from graphxform.analysis.shapes import Shapes
from graphxform.analysis.value_flow import own_inputs
from graphxform.dialect.control_flow import MERGE
from graphxform.dialect.operation import Fact
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.dialect.types import Shape, TensorType
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.order import is_back_edge


class AssumedShapes(Shapes):
    """What is proved of a module if its placeholders have the shapes that were assumed last.

    An assumption is followed only as far as it changes facts. Those of a loop, a function, a tensor array or a variable
    cannot narrow again, so one that reaches any of these takes a whole new inference.
    """

    def __init__(self, module: Module) -> None:
        self._assumed: dict[Node, Shape | None] = {}
        self._infer_afresh(module, FactCache())

    def assume(self, placeholder: Node, shape: Shape | None) -> None:
        """Take a placeholder to have a shape."""
        self._assumed[placeholder] = shape
        self._solver.schedule([placeholder])
        self._solver.solve()
        if self._is_stale:
            self._infer_afresh(self._module, self._memory)

    def _infer_afresh(self, module: Module, memory: FactCache) -> None:
        self._is_settled = self._is_stale = False
        self._kept: dict[Node, list[Fact]] = {}  # what each vertex that only widens has taken in
        super().__init__(module, trust_hints=False, fed=module.graph.with_ops(PLACEHOLDERS), memory=memory)
        self._is_settled = True

    def _declared_types(self, node: Node) -> tuple[TensorType, ...]:
        declared = super()._declared_types(node)
        return (declared[0].with_shape(self._assumed[node]),) if node in self._assumed else declared

    def _transfer(self, vertex: Node) -> None:
        if self._only_widens(vertex):
            given = [self[value] for value in vertex.inputs[own_inputs(vertex) :]]
            if self._is_settled:
                self._is_stale = self._is_stale or not all(map(are_equal, given, self._kept[vertex]))
                return
            self._kept[vertex] = given
        elif self._is_settled and vertex.op in MERGE:
            self._joined.pop(vertex.outputs[0], None)
        super()._transfer(vertex)

    def _only_widens(self, vertex: Node) -> bool:
        if is_call(vertex) or vertex in self.arrays.writes or vertex.op == "AssignVariableOp":
            return True
        return vertex.op in MERGE and any(is_back_edge(producer, vertex) for producer in vertex.producers)
