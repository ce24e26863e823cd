"""The attributes of a node that its op has a default for."""

from collections.abc import Iterator

from graphxform import Node
from graphxform.dialect.attributes import Attr
from graphxform.ir.derived import is_derived


def defaults_of(node: Node) -> Iterator[tuple[str, Attr]]:
    """Each with its default. A Placeholder's `shape` is left out: what its absence means has changed over time."""
    if node.signature:
        for name, spec in node.signature.attrs.items():
            if spec.default and not is_derived(node, name) and (node.op, name) != ("Placeholder", "shape"):
                yield name, spec.default


def is_default(attr: Attr, default: Attr) -> bool:
    """Whether two attributes have one value, however each is encoded."""
    if "tensor" in attr.kind or "func" in attr.kind:
        return bool(attr.to_proto() == default.to_proto())
    return bool(attr.value == default.value) and (attr.kind == default.kind or attr.is_a(default.kind))
