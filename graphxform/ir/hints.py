"""Forgetting shapes that an edit may have made false. TensorFlow refuses a graph whose hints contradict it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphxform.dialect.attributes import Attr
from graphxform.dialect.control_flow import CALL_FORMS
from graphxform.dialect.dtypes import INDEX_DTYPES, DType
from graphxform.dialect.sources import SOURCES
from graphxform.dialect.types import Shape, TensorType
from graphxform.ir.closure import closure
from graphxform.ir.derived import INPUT_SHAPES, OUTPUT_SHAPES, RESULT_SHAPES, SHAPE_HINTS, derive, written_attrs

if TYPE_CHECKING:
    from graphxform.ir.module import Module
    from graphxform.ir.node import Node
    from graphxform.ir.value import Value

_SHAPE_NEUTRAL_ATTRS = frozenset({RESULT_SHAPES, "container", "shared_name"})


def hinted(value: Value, type: TensorType) -> TensorType:
    """A type of a value, completed by the hint on its node unless that contradicts it."""
    hint = value.node._attrs.get(OUTPUT_SHAPES)
    shapes = hint.items("shape")[value.port : value.port + 1] if hint else ()
    return (type.merge(type.with_shape(shapes[0])) if shapes else None) or type


def may_change_shapes(node: Node, old: Mapping[str, Attr], new: Mapping[str, Attr]) -> bool:
    """Whether an edit of a node's attributes can change a shape, its own or one downstream."""
    signature = node.signature
    if signature:
        for name in old.keys() | new.keys():
            spec = signature.attrs.get(name) if signature else None
            if spec is None or name in _SHAPE_NEUTRAL_ATTRS or spec.kind in ("type", "list(type)"):
                continue
            before, after = old.get(name, spec.default), new.get(name, spec.default)
            if before is None or after is None or before.value == after.value:
                continue
            if before.kind != "tensor" or after.kind != "tensor" or before.value.shape != after.value.shape:
                return True
            if before.value.dtype in INDEX_DTYPES:  # which may be a shape, an axis or a size
                return True
    return False


def forget_own_shapes(node: Node) -> None:
    """Leave a vertex with only the shapes that it declares, and have its hints written from those."""
    declared = node.declared_types() if node._op in SOURCES else None
    for value in node._outputs:
        value._type = declared[value.port] if declared else _shapeless(value._type)
    if hint := node._attrs.get(OUTPUT_SHAPES):
        if hint.kind == "list(shape)" and len(hint.value) != len(node._outputs) and node.signature is None:
            # Of an unknown op's outputs we see only those in use, and TensorFlow wants a hint for each.
            node._attrs = {**node._attrs, OUTPUT_SHAPES: Attr.of([None] * len(hint.value), "list(shape)")}
        else:
            derive(node, OUTPUT_SHAPES)
    if node._op in CALL_FORMS and RESULT_SHAPES in node._attrs and node._attrs[RESULT_SHAPES].value:
        derive(node, RESULT_SHAPES)


@contextmanager
def keeping_later_shapes(module: Module) -> Iterator[None]:
    """For edits that together leave the shapes downstream true, though each alone would put them in doubt."""
    doubted = module._reshaped.copy()
    yield
    module._reshaped = doubted


def declare_shape(placeholder: Node, shape: Shape | None) -> None:
    """Give a placeholder a shape. In an old graph a scalar takes another op, since it would stand for any."""
    placeholder.attrs["shape"] = shape
    if shape == () and placeholder.op == "Placeholder" and placeholder.outputs[0].shape is None:
        placeholder.op = "PlaceholderV2"


def check_shapes_on_saving(module: Module) -> None:
    """Have the module refused on saving if its shapes contradict each other. Later edits may yet make them agree."""
    module._has_new_input_shapes = True


def drop_hint(node: Node) -> None:
    """Leave a vertex with only the shapes that it declares, and without `_output_shapes`. Its attributes stay."""
    attrs = {name: attr for name, attr in written_attrs(node).items() if name != OUTPUT_SHAPES}
    forget_own_shapes(node)
    node._attrs, node._derived = attrs, node._derived.difference(SHAPE_HINTS, attrs)


def _shapeless(type: TensorType) -> TensorType:
    """A type without its shape. What a variant holds is computed too, whereas a resource declares it."""
    return TensorType(
        type.dtype, None, map(_shapeless, type.subtypes) if type.dtype == DType.variant else type.subtypes
    )


def forget_shapes_after(module: Module, nodes: Iterable[Node]) -> set[Node]:
    """Forget the shapes of all that is computed from some nodes, through calls too, and return those vertices."""
    callers = module.callers()

    def readers(vertex: Node) -> Iterator[Node]:
        yield from (use.node for _, use in vertex.output_uses())
        for name in vertex.callees:
            if name in module.functions:
                yield from module.functions[name].arguments
        function = vertex.graph.function
        if function and function._results.get(vertex.name) is vertex:
            yield from callers.get(function.name, ())

    reached = closure((reader for node in nodes for reader in readers(node)), readers)
    for vertex in reached:
        forget_own_shapes(vertex)
        function = vertex.graph.function
        if function and INPUT_SHAPES in function._attrs and vertex in function._arguments:
            derive(function, INPUT_SHAPES)
    return reached


@contextmanager
def assuming_shapes(module: Module, shapes: Mapping[Node, Shape]) -> Iterator[None]:
    """Give placeholders other shapes for a while."""
    saved = {node: (node.attrs.raw.get("shape"), node.outputs[0].type) for node in shapes}
    with keeping_later_shapes(module):
        try:
            for node, shape in shapes.items():
                node.attrs["shape"] = Attr.of(shape, "shape")
            yield
        finally:
            for node, (attr, type) in saved.items():
                if attr is None:
                    del node.attrs["shape"]
                else:
                    node.attrs["shape"] = attr
                node.outputs[0].type = type
