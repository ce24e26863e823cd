"""Finding the steps after a layer that make up a norm or a scale."""

from typing import NamedTuple

from graphxform import Node
from graphxform.passes.folding.affine import Affine
from graphxform.passes.folding.layers import Layer, Layout
from graphxform.passes.folding.steps import read_step
from graphxform.rewriting.guard import Guard


class Chain(NamedTuple):
    """Steps of which nothing but the last result is seen, and what they do together, as vectors."""

    steps: list[Node]
    affine: Affine
    last_offset: float  # the size of the offset that the last step adds
    layout: Layout  # of the last step's result


def chain_after(node: Node, layer: Layer, guard: Guard) -> Chain | None:
    """The steps after a layer up to the last that scales, and the offset that completes that one. None if none does."""
    chain, steps, affine, layout, needs_offset = None, list[Node](), Affine(), layer.layout, False
    while reader := guard.sole_reader(node):
        if step := read_step(reader, guard, layout.rank):
            if not all(layout.fits(part.shape, layer.channels) for part in step.affine.parts):
                break
            steps.append(reader)
            affine = affine.then(step.affine.reshaped(-1))
            if step.affine.scale is not None or needs_offset:
                chain = len(steps), affine, step.offset_size, layout
            needs_offset = step.affine.offset is None
        elif moved := layout.after(reader, guard):
            layout = moved
        else:
            break
        node = reader
    return Chain(steps[: chain[0]], *chain[1:]) if chain else None
