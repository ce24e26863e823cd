"""Finding runs of steps that add up to one scale and one offset, as far as the float type can hold those."""

from dataclasses import dataclass, field

import numpy as np

from graphxform import Node
from graphxform.dialect.dtypes import HALVES
from graphxform.dialect.operation import Array
from graphxform.passes.folding.affine import Affine, Precision
from graphxform.passes.folding.layers import Layer, Layout
from graphxform.passes.folding.steps import NORMS, is_per_channel, read_step
from graphxform.rewriting.guard import Guard


@dataclass
class Chain:
    """Steps of which nothing but the last result is seen, and what they do together."""

    precision: Precision
    steps: list[Node] = field(default_factory=list)
    affine: Affine = field(default_factory=Affine)
    is_cut_short: bool = False  # by a step that the type could not hold

    def extend(self, node: Node, affine: Affine, detail: Array) -> bool:
        """Add a step, unless that would absorb a constant, overflow or underflow. Return whether it was added."""
        whole, earlier = self.affine.then(affine), self.affine.scale
        is_scaled = earlier is None or affine.scale is None or self.precision.scales(earlier, affine.scale) is not None
        self.is_cut_short = not (is_scaled and self.precision.holds(whole, detail))
        if not self.is_cut_short:
            self.steps.append(node)
            self.affine = whole
        return not self.is_cut_short


def chain_after(node: Node, layer: Layer, guard: Guard) -> tuple[Chain, Layout]:
    """The steps after a layer, with their map as vectors, and the layout of the last one's result."""
    chain = Chain(Precision(node.outputs[0].dtype))
    layout = final = layer.layout
    while reader := guard.sole_reader(node):
        if step := read_step(reader, guard, layout.rank):
            fits = all(layout.fits(np.shape(part), layer.channels) for part in step.affine.parts)
            if not (
                fits
                and chain.extend(reader, step.affine.reshaped(-1), chain.precision.relaxed(step.detail).reshape(-1))
            ):
                break
            final = layout
        elif moved := layout.after(reader, guard):
            layout = moved
        else:
            break
        node = reader
    return chain, final


def chain_from(first: Node, guard: Guard) -> Chain:
    """The steps that begin with a node. They broadcast as they did, so the shape of their input does not matter."""
    chain, shape = Chain(Precision(first.outputs[0].dtype)), tuple[int, ...]()
    node: Node | None = first
    while node and (step := read_step(node, guard)):
        if node.op in NORMS and node.outputs[0].dtype in HALVES:  # it computes in single precision
            break
        try:
            shape = np.broadcast_shapes(shape, *map(np.shape, step.affine.parts))
        except (ValueError, RuntimeError):
            break
        if not (is_per_channel(shape) and chain.extend(node, step.affine, step.detail)):
            break
        node = guard.sole_reader(node)
    return chain
