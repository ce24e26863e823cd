"""Running shape inference for a pass."""

from graphxform.analysis.shapes import Shapes
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.passes.attributes.consolidate_attrs import absorb_hints
from graphxform.pipeline.context import Context


def analyse_shapes(module: Module, context: Context, *, trust_hints: bool, wanted: list[Node] | None = None) -> Shapes:
    """Infer shapes and constants, knowing that callers may feed the inputs."""
    return Shapes(module, trust_hints=trust_hints, fed=set(filter(context.is_input, module.graph)), wanted=wanted)


def refine_types(module: Module, context: Context, *, trust_hints: bool) -> Shapes:
    """Infer shapes, put them in the edge types, and report the contradictions."""
    absorb_hints(module, context)
    shapes = analyse_shapes(module, context, trust_hints=trust_hints)
    for graph in module.graphs():
        for value in (value for vertex in graph._vertices for value in vertex.outputs):
            if value.dtype and value in shapes and (type := shapes[value].type) != value.type:
                context.changed("shapes refined", type.anonymous() != value.type.anonymous())
                value.type = type
    for node, message in shapes.contradictions.items():
        context.note(f"contradiction in {node.op}: {message}", node)
    return shapes
