"""Naming new functions after their contents.

Two graphs can only be imported into one if their functions of the same name are equal. So the checksum in a name
covers all that decides the function: its nodes as they will be written, and its interface.
"""

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence

from graphxform.ir.derived import settings_key, written_attrs
from graphxform.ir.function import Function
from graphxform.ir.node import Node
from graphxform.mapping import streamed


def namer(nodes: Sequence[Node]) -> Callable[[Function], str]:
    """A function that names the island of these nodes. They are read now, which is quicker than once they move."""
    if function := nodes[0].graph.function:
        return lambda _: f"{function.name}_island"
    running = zlib.crc32("\n".join(_contents(nodes)).encode())
    return lambda island: f"island_{_with_interface(island, running):08x}"


def checksum_of(function: Function) -> int:
    """A checksum of all of a function but its name."""
    return _with_interface(function, zlib.crc32("\n".join(_contents(list(function.graph))).encode()))


def _with_interface(function: Function, running: int) -> int:
    signature = function._op_def()
    signature.ClearField("name")
    return zlib.crc32(signature.SerializeToString(deterministic=True) + "\n".join(_wiring(function)).encode(), running)


def _contents(nodes: Sequence[Node]) -> Iterator[str]:
    settings: dict[Hashable, str] = {}  # which most nodes share with others
    for node in nodes:
        if (text := settings.get(key := settings_key(node))) is None:
            text = settings[key] = _settings(node)
        yield " ".join((node._name, text, *(node._spelling or _spelling(node))))


def _spelling(node: Node) -> list[str]:
    return [*(v.name.removesuffix(":0") for v in node.inputs), *(f"^{c.name}" for c in node.control_inputs)]


def _settings(node: Node) -> str:
    running = zlib.crc32(node._extra)
    for name, attr in sorted(written_attrs(node).items()):
        for chunk in streamed((name.encode(), *attr.chunks)):
            running = zlib.crc32(chunk, running)
    return f"{node.op} {node.device} {running}"


def _wiring(island: Function) -> Iterator[str]:
    for argument in island.arguments:
        yield " ".join(sorted(f"{use.node.name}:{use.slot}" for use in argument.value.uses))
    for end in (*island.results, *island.control_results):
        yield " ".join(_spelling(end))
