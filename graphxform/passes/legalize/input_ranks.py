"""Finding the rank of an input that states none, for a format that works by ranks."""

from graphxform import Context, Module, Node, Pass, Shape
from graphxform.analysis.assumptions import AssumedShapes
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
        if not (unranked := [node for node in inputs if node.outputs[0].shape is None and node.is_used]):
            return
        shapes, chosen = AssumedShapes(module), {}
        for node in unranked:
            ranks = _possible_ranks(node, shapes)
            default = node.inputs[0].shape if node.inputs else None
            is_bounded = bool(ranks) and _RANKS[-1] not in ranks
            if default is not None and len(default) in ranks:
                rank = len(default)
            elif 0 in ranks and (is_bounded or self.or_scalars):
                rank = 0
            elif is_bounded:
                rank = ranks[-1]
            else:
                shapes.assume(node, None)
                continue
            chosen[node] = Shape([None] * rank)
            shapes.assume(node, chosen[node])
            if len(ranks) > 1:
                context.note(f"these now take only tensors of rank {rank}; --input-shape gives another", node)
        for node, shape in chosen.items():
            declare_shape(node, shape)
        context.changed("inputs given a rank", len(chosen))


def _possible_ranks(node: Node, shapes: AssumedShapes) -> list[int]:
    before, ranks = set(shapes.contradictions), []
    for rank in _RANKS:
        shapes.assume(node, Shape([None] * rank))
        if shapes.contradictions.keys() <= before:
            ranks.append(rank)
    return ranks
