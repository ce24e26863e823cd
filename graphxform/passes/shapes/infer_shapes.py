"""infer-shapes: a shape on every edge that can have one."""

from graphxform import Context, Module, Pass, PassError, option, register_pass
from graphxform.analysis.shapes import Shapes
from graphxform.ir.derived import OUTPUT_SHAPES, derive, is_derived
from graphxform.pipeline.context import label
from graphxform.rewriting.hints import absorb_hints


@register_pass
class InferShapes(Pass, keeps_arithmetic=True):
    """Work out the shape of every value, and put it in the edge types.

        before   x: [?,8,8,3]   y = Conv2D(x, w): unknown   z = Reshape(y, [-1, 256]): unknown
        after    x: [?,8,8,3]   y: [?,8,8,4]                z: [?,256], and all three `?` are one dimension

    Inference follows calls, conditionals, loops and tensor lists, and never guesses. An op without a rule has unknown
    outputs. Two dimensions are equal only if they come from one, or if `set-input-shape` gave them one name. A
    contradiction is reported with the node and both shapes. Hints that the graph already had are updated.
    """

    annotate: bool = option(default=False, help="Write `_output_shapes` on every node.")
    trust_hints: bool = option(default=True, help="Believe the hints, as TensorFlow does. If false, replace them.")
    strict: bool = option(default=False, help="Fail on a contradiction.")

    def run(self, module: Module, context: Context) -> None:
        shapes = refine_types(module, context, trust_hints=self.trust_hints)
        if self.strict:
            for node, message in shapes.contradictions.items():
                raise PassError(f"contradiction at {label(node)!r} ({node.op}): {message}")
        if self.annotate:
            for node in module.nodes():
                typed = node.binding.outputs is not None and all(value in shapes for value in node.outputs)
                if typed and not is_derived(node, OUTPUT_SHAPES):
                    derive(node, OUTPUT_SHAPES)
                    context.changed("nodes annotated")


def refine_types(module: Module, context: Context, *, trust_hints: bool) -> Shapes:
    """Infer shapes, put them in the edge types, and report the contradictions."""
    absorb_hints(module, context)
    shapes = context.analyses.infer(trust_hints=trust_hints)
    for value in (value for graph in module.graphs() for vertex in graph.vertices for value in vertex.outputs):
        if value.dtype and value in shapes and (type := shapes[value].type) != value.type:
            context.changed("shapes refined", type.anonymous() != value.type.anonymous())
            value.type = type
    for node, message in shapes.contradictions.items():
        context.note(f"contradiction in {node.op}: {message}", node)
    return shapes
