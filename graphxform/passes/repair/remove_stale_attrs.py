"""remove-stale-attrs: no more hints or colocations that the graph has outlived."""

from graphxform import Argument, Context, Module, Node, Pass, Shape, register_pass
from graphxform.analysis.reach import downstream, upstream
from graphxform.analysis.shapes import Shapes
from graphxform.dialect.types import merge_shapes
from graphxform.ir.colocation import colocated_names
from graphxform.ir.derived import OUTPUT_SHAPES, written_attrs
from graphxform.ir.hints import drop_hint
from graphxform.rewriting.hints import absorb_hints

_Hint = tuple[Shape | None, ...]  # a shape for each output


@register_pass
class RemoveStaleAttrs(Pass, keeps_arithmetic=True):
    """Remove the shape hints that are wrong, and the colocations with nodes that are gone.

    A hint is wrong if it is malformed, contradicts an inferred shape or another hint, or fixes a dimension that an
    input leaves free. Connected hints go too, unless they are proved or belong to unknown ops.
    `infer-shapes(annotate=true)` writes fresh ones.
    """

    def run(self, module: Module, context: Context) -> None:
        for graph in module.graphs():
            for name in {name for node in graph for name in colocated_names(node.attrs.raw) if name not in graph}:
                context.changed("colocations removed", len(graph.colocated_with(name)))
                graph.drop_colocations(name)
        hinted = {
            vertex: attr.value if attr.kind in ("list(shape)", "list") else None
            for graph in module.graphs()
            if not (graph.function and graph.function.is_generic)
            for vertex in (*graph, *(graph.function.arguments if graph.function else ()))
            if (attr := written_attrs(vertex).get(OUTPUT_SHAPES)) and (vertex.signature or isinstance(vertex, Argument))
        }
        if hinted:
            _remove_wrong_hints(module, hinted, context)


def _remove_wrong_hints(module: Module, hinted: dict[Node, _Hint | None], context: Context) -> None:
    proved = context.analyses.proved
    inputs = (value for node in module.graph if context.is_input(node) for value in node.outputs)
    free = {dim for value in inputs for dim in proved[value].type.shape or () if isinstance(dim, str)}
    wrong = [node for node, hint in hinted.items() if hint is None or _is_wrong(node, hint, proved, free)]
    absorb_hints(module, context)
    believed = context.analyses.infer(trust_hints=True)
    wrong += [node for node in believed.contradictions if node not in proved.contradictions]
    suspects = upstream(wrong) | downstream(wrong)
    for node, hint in hinted.items():
        if node in suspects and not (hint is not None and _is_proved(node, hint, proved)):
            drop_hint(node)
            context.changed("hints removed")


def _is_wrong(node: Node, hint: _Hint, proved: Shapes, free: set[str]) -> bool:
    if len(hint) != len(node.outputs):
        return True
    for claimed, shape in zip(hint, (proved[value].type.shape for value in node.outputs), strict=True):
        if claimed is None or shape is None:
            continue
        fixed = [dim for size, dim in zip(claimed, shape, strict=False) if isinstance(size, int)]
        if merge_shapes(claimed, shape) is None or not free.isdisjoint(fixed):
            return True
    return False


def _is_proved(node: Node, hint: _Hint, proved: Shapes) -> bool:
    shapes = [proved[value].type.shape for value in node.outputs]
    return len(hint) == len(shapes) and all(
        claimed is None or (shape is not None and merge_shapes(shape, claimed) == shape)
        for claimed, shape in zip(hint, shapes, strict=True)
    )
