"""What a writer knows of a module's values."""

from functools import cached_property

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.inlining_cost import InliningCost
from graphxform.analysis.sensitivity import discretized
from graphxform.dialect.containers import LIST_OPS
from graphxform.dialect.dtypes import FLOATS, DType
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.state import writes_variable
from graphxform.dialect.types import Shape
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.pipeline.preserved_names import resolve_interface

_MAX_PROPAGATED = 256  # elements


class Facts:
    """Proved shapes and constants, with the shapes of the items of tensor lists."""

    def __init__(self, context: Context, analyses: Analyses | None = None) -> None:
        self.context, self.analyses = context, analyses or context.analyses
        has_lists = any(graph.with_ops(LIST_OPS) for graph in context.module.graphs())
        self._shapes = self.analyses.infer_with_lists(context.is_output) if has_lists else self.analyses.proved

    @classmethod
    def of(cls, module: Module) -> "Facts":
        """Those of a module with the inputs and outputs that it declares."""
        return cls(Context(module, resolve_interface(module, None, None, None)))

    def __getitem__(self, value: Value) -> Fact:
        return self._shapes[value] if value in self._shapes else self.analyses.fact(value)

    def shape(self, value: Value) -> Shape | None:
        """The shape that is proved for a value."""
        return self[value].type.shape

    def propagated(self, value: Value) -> Array | None:
        """The elements of a short tensor of integers or bools that is computed, if inference knows them all."""
        if value.dtype in FLOATS or value.node.op == "Const":
            return None
        fact = self[value]
        return fact.constant() if fact.is_constant and (fact.size or 0) <= _MAX_PROPAGATED else None

    def variable_writes(self, graph: Graph) -> set[Node]:
        """The nodes of a graph that change a resource variable, themselves or in a function."""
        calls = (node for node in graph if not self._writing.isdisjoint(node.callees)) if self._writing else ()
        return {*filter(_writes_resource, graph.with_ops(set(filter(writes_variable, graph.by_op())))), *calls}

    @cached_property
    def _writing(self) -> set[str]:
        return self.analyses.calls.containing(_writes_resource)

    @cached_property
    def recursive(self) -> set[str]:
        """The functions that may call themselves."""
        return InliningCost(self.context.module).recursive

    @cached_property
    def discretized(self) -> set[Value]:
        """The floats that decide an integer, a comparison or a step."""
        return discretized(self.context.module, self.analyses.value_flow)

    @cached_property
    def sensitive(self) -> set[Value]:
        """The floats whose relative error an op downstream magnifies."""
        return self.analyses.sensitive


def _writes_resource(node: Node) -> bool:
    return writes_variable(node.op) and any(value.dtype == DType.resource for value in node.inputs)
