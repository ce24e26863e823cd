"""The state of one round of constant folding: the known values, and which nodes may be folded."""

from collections.abc import Collection

from graphxform import Graph, Node, Tensor, TensorType, Value
from graphxform.dialect.dtypes import FLOATS, HALVES, KEEPS_PRECISION, LEAST_WEIGHTS, NARROW
from graphxform.dialect.operation import Fact
from graphxform.dialect.traits import SHAPE_QUERIES
from graphxform.rewriting.editor import Editor


class Facts:
    """What inference found before the round, and the constants made since."""

    def __init__(self, editor: Editor, wanted: Collection[Node], excluded: Collection[Node], trust_hints: bool) -> None:
        self.editor, self.context = editor, editor.context
        self.shapes = editor.analyses.infer(trust_hints=trust_hints, wanted=wanted)
        self.held: dict[Value, Tensor] = {}  # folded values that wait for nothing, and have no Const yet
        self.declined: dict[Node, str] = {}
        self.has_news = False  # whether a folded value would tell inference more than it knew
        self._widened: set[Node] = set()
        self._excluded, self._wanted = excluded, set(wanted)

    def open_to_folding(self, graph: Graph) -> list[Node]:
        """The nodes of a graph that may turn out to be constant, in execution order."""
        order = graph.topological_order()
        nodes = order if graph.function else filter(self._wanted.__contains__, order)
        return [node for node in nodes if node.outputs and node.outputs[0] in self.shapes]

    def __getitem__(self, value: Value) -> Fact:
        tensor = self.held.get(value) or self.editor.analyses.constant(value)
        return self.shapes[value] if tensor is None else Fact(TensorType(tensor.dtype, tensor.shape), tensor)

    def may_fold(self, node: Node) -> bool:
        """Whether a node may be replaced by what it is known to give."""
        if KEEPS_PRECISION in node.attrs:
            if self[node.inputs[0]].is_constant:
                self.declined[node] = "convert-precision stored its input in half precision"
            return False
        if self.context.keeps_narrow_weights and self._follows_narrow_weights(node):
            return False
        return node not in self._excluded and self.editor.guard.may_replace(node)

    def _follows_narrow_weights(self, node: Node) -> bool:
        """Whether a node makes floats of a constant of at most two bytes an element, or computes with such floats."""
        if node.op in ("Cast", "Dequantize") and node.outputs[0].dtype in FLOATS - HALVES:
            source = node.inputs[0]
            if source.dtype.storage in NARROW and (self[source].size or 0) >= LEAST_WEIGHTS:
                self._widened.add(node)
        if node.op not in SHAPE_QUERIES and not self._widened.isdisjoint(value.node for value in node.inputs):
            self._widened.add(node)
        return node in self._widened
