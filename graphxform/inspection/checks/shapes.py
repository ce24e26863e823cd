"""The checks of shapes and shape hints."""

from collections.abc import Iterator

from graphxform.analysis.shapes import Shapes
from graphxform.dialect.attributes import Attr
from graphxform.dialect.sources import PLACEHOLDERS, SOURCES
from graphxform.dialect.types import Shape, merge_shapes, show_shape
from graphxform.inspection.checks.findings import REPAIR, Finding
from graphxform.ir.derived import OUTPUT_SHAPES
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.passes.attributes.consolidate_attrs import ConsolidateAttrs
from graphxform.pipeline.context import Context


def check_shapes(module: Module) -> Iterator[Finding]:
    """The shapes that cannot be. This moves the module's hints into its types."""
    negative: dict[Attr, bool] = {}  # equal attributes are shared, and few
    for node in module.graph:
        names = (OUTPUT_SHAPES, "shape") if node.op in SOURCES else (OUTPUT_SHAPES,)
        for name in names:
            if attr := node.attrs.raw.get(name):
                if attr not in negative:
                    negative[attr] = _has_negative_size(attr)
                if negative[attr]:
                    remedy = "consolidate-attrs" if name == OUTPUT_SHAPES else None
                    yield Finding(node, "attr-value", f"its attribute {name!r} has a size below -1", remedy=remedy)
        yield from _check_hint(node)
    ConsolidateAttrs().run(module, Context(module))
    shapes = Shapes(module, trust_hints=True, fed={node for node in module.graph if node.op in PLACEHOLDERS})
    for node, message in shapes.contradictions.items():
        yield Finding(node, "shape", message, remedy=REPAIR)
    for node in module.graph.find("PlaceholderWithDefault"):
        for default, value in zip(node.inputs, node.outputs, strict=False):
            if _clash(given := shapes[default].type.anonymous().shape, value.shape):
                cause = f"it has the shape {show_shape(value.shape)}, but its default is {show_shape(given)}"
                yield Finding(node, "shape", cause)


def _has_negative_size(attr: Attr) -> bool:
    proto = attr.to_proto()
    return any(dim.size < -1 for shape in (proto.shape, *proto.list.shape) for dim in shape.dim)


def _check_hint(node: Node) -> Iterator[Finding]:
    hint = node.attrs.raw.get(OUTPUT_SHAPES)
    if hint is None or hint.kind not in ("list(shape)", "list") or node.binding.outputs is None:
        return
    if len(hint.value) != len(node.outputs):
        cause = f"it has {len(node.outputs)} outputs, but {OUTPUT_SHAPES} lists {len(hint.value)}"
        yield Finding(node, "shape-hint", cause, "load" if len(hint.value) < len(node.outputs) else None, REPAIR)
    for value, shape in zip(node.outputs, hint.value, strict=False):
        if _clash(value.shape, shape):
            cause = f"output {value.port} has the shape {show_shape(value.shape)}, but its hint says"
            yield Finding(node, "shape", f"{cause} {show_shape(shape)}", remedy=REPAIR)


def _clash(first: Shape | None, second: Shape | None) -> bool:
    return first is not None and second is not None and merge_shapes(first, second) is None
