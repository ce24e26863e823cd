"""What a writer knows of a module's values."""

from functools import cached_property

from graphxform.analysis.analyses import Analyses
from graphxform.analysis.inlining_cost import InliningCost
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.containers import LIST_OPS
from graphxform.dialect.dtypes import FLOATS
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.types import Shape
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context

_MAX_PROPAGATED = 256  # elements


class Facts:
    """Proved shapes and constants, with the shapes of the items of tensor lists."""

    def __init__(self, context: Context, analyses: Analyses | None = None) -> None:
        self.context, self.analyses = context, analyses or context.analyses
        has_lists = any(graph.with_ops(LIST_OPS) for graph in context.module.graphs())
        self._with_lists: Shapes | None = self.analyses.infer_with_lists(context.is_output) if has_lists else None

    def __getitem__(self, value: Value) -> Fact:
        if self._with_lists and value in self._with_lists:
            return self._with_lists[value]
        return self.analyses.fact(value)

    def shape(self, value: Value) -> Shape | None:
        """The shape that is proved for a value."""
        return self[value].type.shape

    def propagated(self, value: Value) -> Array | None:
        """The elements of a short tensor of integers or bools that is computed, if inference knows them all."""
        if value.dtype in FLOATS or value.node.op == "Const":
            return None
        fact = self[value]
        return fact.constant() if fact.is_constant and (fact.size or 0) <= _MAX_PROPAGATED else None

    @cached_property
    def recursive(self) -> set[str]:
        """The functions that may call themselves."""
        return InliningCost(self.context.module).recursive

    @cached_property
    def sensitive(self) -> set[Value]:
        """The floats whose relative error an op downstream magnifies."""
        return self.analyses.sensitive
