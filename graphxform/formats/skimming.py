"""Recognizing a binary model by the tags and lengths of its fields, even from its first bytes alone.

Almost any message parses as a GraphDef, so parsing proves nothing. What does is a node with an op, or
a function with a signature, and the depth at which it lies tells the three containers apart.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from graphxform import wire
from graphxform.formats.form import Container

_FIRST, _SECOND, _THIRD, _FOURTH = map(wire.tag, range(1, 5))
_SCHEMA_VERSION = _PRODUCER = 1 << 3
_OLD_VERSION = 3 << 3
_MESSAGE_TAGS = frozenset(map(wire.tag, range(1, 8)))
_GRAPH_TAGS = frozenset({_FIRST, _SECOND, _OLD_VERSION, _FOURTH, wire.tag(5)})
_VERSIONS_TAGS = frozenset({_PRODUCER, 2 << 3, 3 << 3, _THIRD})
TOP_TAGS = _MESSAGE_TAGS | {_SCHEMA_VERSION, _OLD_VERSION}

_OP = re.compile(rb"[A-Z_][\w>./-]*")
_WORDS = re.compile(rb"[^\x00-\x1f]+")


class Part(NamedTuple):
    """A field and its payload. `end` is what the field declares, and may lie beyond the data."""

    data: bytes
    tag: int
    start: int
    end: int

    @classmethod
    def whole(cls, data: bytes) -> "Part":
        """The outermost message."""
        return cls(data, 0, 0, wire.MAX_MESSAGE_BYTES)

    @property
    def is_cut(self) -> bool:
        """Whether the data ends inside this field."""
        return self.end > len(self.data)

    def parts(self) -> Iterator["Part"]:
        """The fields of the payload, as far as the data goes. One with the tag 0 stands for a malformed rest."""
        position = self.start
        while position < min(self.end, len(self.data)):
            try:
                tag, body, position = wire.field_at(self.data, position)
            except DecodeError:
                if position + wire.MAX_HEADER_BYTES <= len(self.data) or not self.is_cut:
                    yield Part(self.data, 0, position, position)
                return
            if position > self.end:
                yield Part(self.data, 0, body, body)
                return
            yield Part(self.data, tag, body, position)

    def each(self, tag: int) -> Iterator["Part"]:
        """The fields with one tag."""
        return (part for part in self.parts() if part.tag == tag)

    def tags(self) -> set[int]:
        """The tags of all fields."""
        return {part.tag for part in self.parts()}

    def spells(self, tag: int, pattern: re.Pattern[bytes] = _WORDS) -> bool:
        """Whether some field with this tag is such a string."""
        return any(pattern.fullmatch(self.data, part.start, part.end) for part in self.each(tag))


def find_container(data: bytes) -> Container | None:
    """The container that some bytes evidently are, or begin."""
    return next((container for container in Container if holds(data, container)), None)


def holds(data: bytes, container: Container, *, any_op: bool = False) -> bool:
    """Whether there is a graph where this container has one. With `any_op`, ops need not look like TensorFlow's."""
    message, op = Part.whole(data), _WORDS if any_op else _OP
    if container is Container.GRAPH:
        return _is_graph(message, op)
    if container is Container.META_GRAPH:
        return _is_meta_graph(message, op)
    versioned = data.startswith(b"\x08\x01\x12")
    return any(_is_meta_graph(meta, op) or (versioned and _begins_meta_graph(meta)) for meta in message.each(_SECOND))


def may_go_on(head: bytes) -> bool:
    """Whether first bytes that show no graph could still be those of a model."""
    parts = list(Part.whole(head).parts())
    return all(part.tag in TOP_TAGS for part in parts) and all(0 not in part.tags() for part in parts if part.is_cut)


def _is_graph(graph: Part, op: re.Pattern[bytes]) -> bool:
    has_nodes = has_ops = has_producer = has_strangers = False
    for part in graph.parts():
        if part.tag == _FIRST:
            if _is_node(part, op):
                return True
            has_nodes, has_ops = True, has_ops or _is_node(part, _WORDS)
        elif part.tag == _SECOND and any(_is_function(function, op) for function in part.each(_FIRST)):
            return True
        elif part.tag == _FOURTH:
            has_producer = _PRODUCER in part.tags() and part.tags() <= _VERSIONS_TAGS and not part.is_cut
        elif part.tag not in _GRAPH_TAGS or (part.tag == _SECOND and part.end > part.start):
            has_strangers = True
    return has_producer and (has_ops if has_nodes else not has_strangers)


def _is_node(node: Part, op: re.Pattern[bytes]) -> bool:
    return node.spells(_SECOND, op) and _FIRST in node.tags()


def _is_function(function: Part, op: re.Pattern[bytes]) -> bool:
    if _SECOND in function.tags():  # which a FunctionDef does not use, and a node does
        return False
    named = any(signature.spells(_FIRST) and 0 not in signature.tags() for signature in function.each(_FIRST))
    return named or any(_is_node(node, op) for node in function.each(_THIRD))


def _is_meta_graph(meta: Part, op: re.Pattern[bytes]) -> bool:
    if any(_is_graph(graph, op) for graph in meta.each(_SECOND)):
        return True
    graphs = list(meta.each(_SECOND))
    is_blank = bool(graphs) and all(graph.start == graph.end for graph in graphs)
    return any(_lists_ops(info) or (is_blank and info.spells(_FOURTH)) for info in meta.each(_FIRST))


def _lists_ops(info: Part) -> bool:
    """Whether a MetaInfoDef has its list of ops, which can fill the first bytes of a file."""
    op_defs = (op_def for listed in info.each(_SECOND) for op_def in listed.each(_FIRST))
    is_there_more = info.is_cut or info.spells(_FOURTH) or info.spells(wire.tag(5))  # tags, or TensorFlow's version
    return is_there_more and any(op_def.spells(_FIRST, _OP) for op_def in op_defs)


def _begins_meta_graph(meta: Part) -> bool:
    """Whether what follows a SavedModel's schema version is cut short, or at least has tags."""
    tags = meta.tags()
    return tags <= _MESSAGE_TAGS and (meta.is_cut or any(info.spells(_FOURTH) for info in meta.each(_FIRST)))
