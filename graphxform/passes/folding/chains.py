"""Finding runs of steps that add up to one scale and one offset."""

from dataclasses import dataclass, field

import numpy as np

from graphxform.dialect.dtypes import HALVES
from graphxform.ir.node import Node
from graphxform.passes.folding.layers import Layer, Layout
from graphxform.passes.folding.steps import NORMS, Affine, Step, is_per_channel, read_step
from graphxform.rewriting.constants import Scope


@dataclass
class Chain:
    """Steps of which nothing but the last result is seen, and what they do together."""

    steps: list[Step] = field(default_factory=list)
    affine: Affine = field(default_factory=Affine)

    def append(self, step: Step, affine: Affine) -> None:
        """Add a step, given its map in the shape that the chain uses."""
        self.steps.append(step)
        self.affine = self.affine.then(affine)

    @property
    def waits(self) -> list[Node]:
        """What the steps' constants wait for."""
        return [control for step in self.steps for control in step.waits]


def chain_after(layer: Layer, scope: Scope) -> tuple[Chain, Layout]:
    """The steps after a layer, with their map as vectors, and the layout of the last one's result."""
    chain, node = Chain(), layer.node
    layout = final = layer.layout
    while reader := scope.sole_reader(node):
        if step := read_step(reader, scope, layout.rank):
            if not all(layout.fits(np.shape(part), layer.channels) for part in step.affine.parts):
                break
            chain.append(step, step.affine.reshaped(-1))
            final = layout
        elif moved := layout.after(reader, scope):
            layout = moved
        else:
            break
        node = reader
    return chain, final


def chain_from(first: Node, scope: Scope) -> Chain:
    """The steps that begin with a node. They broadcast as they did, so the shape of their input does not matter."""
    chain, shape = Chain(), tuple[int, ...]()
    node: Node | None = first
    while node and (step := read_step(node, scope)):
        if node.op in NORMS and node.outputs[0].dtype in HALVES:  # it computes in single precision
            break
        try:
            shape = np.broadcast_shapes(shape, *map(np.shape, step.affine.parts))
        except (ValueError, RuntimeError):
            break
        if not is_per_channel(shape):
            break
        chain.append(step, step.affine)
        node = scope.sole_reader(node)
    return chain
