"""Naming the islands of a main graph after their contents.

Two graphs can only be imported into one if their functions of the same name are equal. So the checksum in a name
covers all that decides the function: its nodes as they will be written, and its interface.
"""

import zlib
from collections.abc import Collection, Hashable, Iterator, Sequence

from graphxform.ir.derived import written_attrs
from graphxform.ir.node import Node


def island_names(islands: Sequence[Sequence[Node]], fetched: Collection[Node], anchored: Collection[Node]) -> list[str]:
    """A name for each planned island. `fetched` and `anchored` are the nodes that will have a proxy."""
    texts = ("\n".join([*_contents(nodes), *_interface(nodes, fetched, anchored)]) for nodes in islands)
    return [f"island_{zlib.crc32(text.encode()):08x}" for text in texts]


def _contents(nodes: Sequence[Node]) -> Iterator[str]:
    settings: dict[Hashable, str] = {}  # which most nodes share with others
    for node in nodes:
        shapes = [value._type.shape for value in node._outputs]
        key = node._op, node._device, node._extra, node._derived, *node._attrs, *node._attrs.values(), *shapes
        if key not in settings:
            settings[key] = _settings(node)
        inputs = node._spelling or _spelling(node)
        yield " ".join((node._name, settings[key], *inputs))


def _spelling(node: Node) -> list[str]:
    return [*(v.name.removesuffix(":0") for v in node.inputs), *(f"^{c.name}" for c in node.control_inputs)]


def _settings(node: Node) -> str:
    running = zlib.crc32(node._extra)
    for name, attr in sorted(written_attrs(node).items()):
        for chunk in (name.encode(), *attr.chunks):
            running = zlib.crc32(chunk, running)
    return f"{node.op} {node.device} {running}"


def _interface(nodes: Sequence[Node], fetched: Collection[Node], anchored: Collection[Node]) -> Iterator[str]:
    members, store = set(nodes), nodes[0].graph._store
    for node in nodes:
        if not members.issuperset(store.pred[node]):
            yield from (repr(value) for value in node.inputs if value.node not in members)
        if node in fetched or node in anchored or not members.issuperset(store.succ[node]):
            yield f"{node.name} {node in fetched} {node in anchored} {node.outputs}"
            yield from (f"{value.port}>{use.node.name}" for value, use in node.output_uses() if use.node not in members)
            yield from (f">{user.name}" for user in node.control_users if user not in members)
