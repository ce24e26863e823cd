"""Relabelling one vertex: each quantized type becomes the plain integer with the same bits."""

from graphxform import DType, Node, Tensor, TensorType
from graphxform.dialect.attributes import Attr
from graphxform.ir.boundary import Port


def relabel(vertex: Node) -> bool:
    """Change a vertex's attributes and types together, and say whether there was anything to change."""
    types = [value.type for value in vertex.outputs]
    attrs = _attrs_with_defaults(vertex)
    changes = {name: new for name, attr in attrs.items() if (new := attr.map(_plain_item)) is not attr}
    if changes:
        vertex.attrs.update(changes)
    changed = bool(changes)
    if isinstance(vertex, Port):
        if vertex.dtype.is_quantized:
            vertex.dtype, changed = vertex.dtype.storage, True
        if (subtypes := tuple(map(plain_type, vertex.handle_data))) != vertex.handle_data:
            vertex.handle_data, changed = subtypes, True
    for value, old in zip(vertex.outputs, types, strict=True):
        value.type = plain_type(old)
        changed |= value.type != old
    return changed


def plain_type(type: TensorType) -> TensorType:
    """A type without quantized parts."""
    return TensorType(type.dtype.storage, type.shape, map(plain_type, type.subtypes))


def _attrs_with_defaults(vertex: Node) -> dict[str, Attr]:
    """A default such as `out_type = quint8` has to be overridden like any other value."""
    specs = vertex.signature.attrs if vertex.signature else {}
    return {name: spec.default for name, spec in specs.items() if spec.default} | dict(vertex.attrs.raw)


def _plain_item(item: object) -> object:
    if isinstance(item, Tensor) and item.dtype.is_quantized:
        return item.relabelled(item.dtype.storage)
    return item.storage if isinstance(item, DType) else item
