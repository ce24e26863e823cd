"""What is known of the values of a graph that is being folded, and what must go on waiting for them."""

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.effects import Effects, is_call
from graphxform.analysis.reach import downstream, with_callees
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.control_flow import DATAFLOW
from graphxform.dialect.operation import Array, Fact
from graphxform.dialect.sources import REF_VARIABLES
from graphxform.dialect.tensors import Tensor
from graphxform.dialect.types import TensorType
from graphxform.errors import TensorError
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value
from graphxform.pipeline.context import Context
from graphxform.rewriting.rewrites import anchor

_WRITING_NOTHING = DATAFLOW | {*REF_VARIABLES, "RefIdentity", "IsVariableInitialized"}  # though they handle refs
_COPIED_CONTROLS = 4  # a constant with more is waited for instead, or a long chain would be quadratic


def called_after_effects(module: Module, effects: Effects) -> set[str]:
    """The functions whose arguments may have effects behind them."""
    late = downstream(effects.among(list(module.nodes()))) if module.functions else ()
    return with_callees(module, (name for node in late for name in node.callees))


class Knowledge:
    """The analyses of one graph as it was before a round of folding, and the constants made since."""

    def __init__(
        self,
        graph: Graph,
        shapes: Shapes,
        effects: Effects,
        dying: set[str],
        late: set[str],
        off_limits: set[Node],
        context: Context,
    ) -> None:
        self.context = context
        self.flow = Dataflow(graph, dying)
        self.held: dict[Value, Tensor] = {}  # folded values that wait for nothing, and have no Const yet
        self._shapes = shapes
        self._effects = effects
        self._anchors: dict[Value, Node] = {}
        self._off_limits = off_limits
        self._original = set(graph._vertices)
        # Once a function is inlined, what is behind an argument runs only if the body needs that argument.
        self.late_arguments = graph.function.arguments if graph.function and graph.function.name in late else ()
        self._after_effects = downstream([*effects.among(list(graph)), *self.late_arguments])

    def may_replace(self, node: Node) -> bool:
        """Whether another node may take this one's place."""
        return not (node in self._off_limits or self.context.is_input(node) or self.context.is_pinned(node))

    def is_analysed(self, node: Node) -> bool:
        """Whether inference has been at a node. It passes over those that it could not compute."""
        return bool(node._outputs) and node._outputs[0] in self._shapes

    def must_run(self, node: Node) -> bool:
        """Whether it matters that a node runs even when nothing uses its outputs."""
        return node.op not in _WRITING_NOTHING and self._effects.is_observable(node)

    def is_literal(self, node: Node) -> bool:
        """Whether a node is a Const that nobody feeds."""
        return node.op == "Const" and node not in self._off_limits and not self.context.is_input(node)

    def fact(self, value: Value) -> Fact:
        """The type of a value, and its elements as far as they are known."""
        tensor = value.node.attrs.raw["value"].value if self.is_literal(value.node) else self.held.get(value)
        return self._shapes[value] if tensor is None else Fact(TensorType(tensor.dtype, tensor.shape), tensor)

    def scalar(self, value: Value) -> Array | None:
        """The value of a constant with one element."""
        fact = self.fact(value)
        try:
            return fact.array() if fact.is_constant and fact.size == 1 else None
        except TensorError:
            return None

    def waits_behind(self, value: Value) -> list[Node]:
        """What a node must wait for once it no longer reads a value: its effects, its frame and its branch."""
        producer = value.node
        if self.is_literal(producer):
            controls = producer.control_inputs
            return list(controls) if len(controls) <= _COPIED_CONTROLS else [producer]
        return [] if self.is_free(value) else [self._anchor(value)]

    def is_free(self, value: Value) -> bool:
        """Whether a value always comes, once, with no effect behind it."""
        producer = value.node
        return producer in self._original and producer not in self._after_effects and not self.flow.is_confined(value)

    def _anchor(self, value: Value) -> Node:
        """Waiting for a node itself would run it even when it is fed, and all of a call rather than one output."""
        producer, graph = value.node, value.node.graph
        if not (self.context.is_input(producer) or is_call(producer)):
            return anchor(value)
        if self._anchors.get(value) not in graph:
            self._anchors[value] = graph.add("Identity", [value], name=graph.unique_name(f"{producer.name}/anchor"))
        return self._anchors[value]
