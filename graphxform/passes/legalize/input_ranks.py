"""Finding the rank of an input that states none, for a format that works by ranks."""

from graphxform import Context, Module, Node, Pass, Shape
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.sources import PLACEHOLDERS
from graphxform.ir.hints import declare_shape

_RANKS = range(7)  # if the graph takes the last too, it is held to take any


class RankInputs(Pass):
    """Gives an input of unknown rank the only one that the graph takes.

    If broadcasting lets it take a few, it gets that of its default, or else is a scalar, or else gets the highest.
    One that may have any rank keeps that, unless `or_scalars` makes it a scalar.
    """

    or_scalars: bool = False

    def run(self, module: Module, context: Context) -> None:
        inputs = module.graph.with_ops(PLACEHOLDERS, in_order=True)
        for node in [node for node in inputs if node.outputs[0].shape is None and node.is_used]:
            ranks = _possible_ranks(module, node)
            default = node.inputs[0].shape if node.inputs else None
            is_bounded = bool(ranks) and _RANKS[-1] not in ranks
            if default is not None and len(default) in ranks:
                rank = len(default)
            elif 0 in ranks and (is_bounded or self.or_scalars):
                rank = 0
            elif is_bounded:
                rank = ranks[-1]
            else:
                continue
            declare_shape(node, Shape([None] * rank))
            context.changed("inputs given a rank")
            if len(ranks) > 1:
                context.note(f"these now take only tensors of rank {rank}; --input-shape gives another", node)


def _possible_ranks(module: Module, node: Node) -> list[int]:
    def contradicted() -> set[Node]:
        return set(Shapes(module, trust_hints=False, fed=module.graph.with_ops(PLACEHOLDERS)).contradictions)

    op, before, ranks = node.op, contradicted(), []
    for rank in _RANKS:
        declare_shape(node, Shape([None] * rank))
        if contradicted() <= before:
            ranks.append(rank)
    node.op = op
    declare_shape(node, None)
    return ranks
