"""The state of one round of constant folding: the known values, and which nodes may be folded."""

from collections.abc import Collection, Sequence

from graphxform import Graph, Node, Value
from graphxform.analysis.computable import needing_inference
from graphxform.dialect.dtypes import KEEPS_PRECISION
from graphxform.dialect.operation import Fact
from graphxform.passes.folding.narrow_weights import expanding
from graphxform.rewriting.editor import Editor


class Facts:
    """What inference found before the round, and the constants made since."""

    def __init__(self, editor: Editor, wanted: list[Node], excluded: Collection[Node], trust_hints: bool) -> None:
        self.editor, self.context = editor, editor.context
        inferred = needing_inference(wanted)
        self.shapes = editor.analyses.infer(trust_hints=trust_hints, wanted=inferred)
        self._plain = set(wanted).difference(inferred)
        self.held: dict[Value, Fact] = {}  # folded values that wait for nothing, and have no Const yet
        self.declined: dict[Node, str] = {}
        self.has_news = False  # whether a folded value would tell inference more than it knew
        self._excluded, self._wanted = set(excluded), wanted

    def open_to_folding(self, graph: Graph) -> list[Node]:
        """The nodes of a graph that may turn out to be constant, in execution order."""
        nodes = graph.topological_order() if graph.function else self._wanted
        return [node for node in nodes if node.outputs and (node in self._plain or node.outputs[0] in self.shapes)]

    def keep_weights_small(self, nodes: Sequence[Node]) -> None:
        """Exclude those of some nodes, in execution order, whose results would be weights in a larger form."""
        fact = self.editor.analyses.fact
        self._excluded |= expanding(nodes, lambda value: fact(value).size or 0, is_export=self.context.is_export)

    def __getitem__(self, value: Value) -> Fact:
        if fact := self.held.get(value):
            return fact
        tensor = self.editor.analyses.constant(value)
        return self.shapes[value] if tensor is None else Fact(tensor.type, tensor)

    def may_fold(self, node: Node) -> bool:
        """Whether a node may be replaced by what it is known to give."""
        if KEEPS_PRECISION in node.attrs:
            if self[node.inputs[0]].is_constant:
                self.declined[node] = "convert-precision stored its input in half precision"
            return False
        return node not in self._excluded and self.editor.guard.may_replace(node)
