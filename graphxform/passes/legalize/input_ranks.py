"""Finding the rank of an input that states none, for a format that needs it."""

from graphxform import Context, Module, Node, Pass, Shape
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.sources import PLACEHOLDERS

_RANKS = range(7)  # if the graph takes the last too, it is held to take any


class RankInputs(Pass):
    """Gives an input of unknown rank the only one that the graph takes.

    If broadcasting lets it take a few, it gets that of its default, or else is a scalar, or else gets the highest.
    """

    def run(self, module: Module, context: Context) -> None:
        inputs = module.graph.with_ops(PLACEHOLDERS, in_order=True)
        for node in [node for node in inputs if node.outputs[0].shape is None and node.is_used]:
            ranks = _possible_ranks(module, node)
            default = node.inputs[0].shape if node.inputs else None
            if default is not None and len(default) in ranks:
                rank = len(default)
            elif ranks and _RANKS[-1] not in ranks:
                rank = 0 if 0 in ranks else ranks[-1]
            else:
                continue
            node.attrs["shape"] = Shape([None] * rank)
            context.changed("inputs given a rank")
            if len(ranks) > 1:
                context.note(f"these now take only tensors of rank {rank}; --input-shape gives another", node)


def _possible_ranks(module: Module, node: Node) -> list[int]:
    def contradicted() -> set[Node]:
        return set(Shapes(module, trust_hints=False, fed=module.graph.with_ops(PLACEHOLDERS)).contradictions)

    stated, before, ranks = node.attrs.get("shape"), contradicted(), []
    for rank in _RANKS:
        node.attrs["shape"] = Shape([None] * rank)
        if contradicted() <= before:
            ranks.append(rank)
    node.attrs["shape"] = stated
    return ranks
