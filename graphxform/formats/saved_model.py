"""The SavedModel message: one MetaGraph for each set of tags."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate

from google.protobuf.message import DecodeError

from graphxform import wire
from graphxform.errors import LoadError, NotFoundError
from graphxform.formats.messages import message_class
from graphxform.formats.meta_graph import read_meta_graph, read_tags, write_meta_graph
from graphxform.ir.module import Module

_META_GRAPH_TAG = wire.tag(2)
_SERVING = {"serve"}


@dataclass
class SavedModel:
    """A serialized SavedModel. A MetaGraph that is never opened, or never changed, is written back as it is."""

    data: bytes
    spans: list[wire.Span]
    rest: bytes
    opened: dict[int, Module] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: bytes) -> "SavedModel":
        """Find the MetaGraphs, without reading their graphs."""
        (spans,), rest = wire.split(data, [(0, len(data))], _META_GRAPH_TAG)
        if not spans:
            raise LoadError("this SavedModel has no MetaGraph")
        return cls(data, spans, rest)

    def tag_sets(self) -> list[tuple[str, ...]]:
        """The tags of each MetaGraph."""
        return [read_tags(self.data, span) for span in self.spans]

    def select(self, tags: Collection[str] | None) -> int:
        """The MetaGraph with exactly these tags. Without any: the only one, or else the one for serving."""
        tag_sets = self.tag_sets()
        if tags is None and len(tag_sets) == 1:
            return 0
        for index, tag_set in enumerate(tag_sets):
            if set(tag_set) == set(_SERVING if tags is None else tags):
                return index
        choices = " or ".join(repr(",".join(tag_set)) for tag_set in tag_sets)
        problem = "there are several MetaGraphs" if tags is None else f"no MetaGraph has the tags {','.join(tags)!r}"
        raise NotFoundError(f"{problem}; give the tags {choices}")

    def open(self, index: int, *, only_called: bool = False) -> Module:
        """Read one MetaGraph."""
        self.opened[index] = read_meta_graph(self.data, self.spans[index], only_called=only_called)
        return self.opened[index]

    def write(self) -> list[wire.Buffer]:
        """The serialized SavedModel, in chunks."""
        chunks: list[wire.Buffer] = [self.rest]
        for index, (start, end) in enumerate(self.spans):
            written: list[wire.Buffer] = [memoryview(self.data)[start:end]]
            if index in self.opened:
                fresh = write_meta_graph(self.opened[index])
                written = written if self._says_the_same(fresh, start, end) else fresh
            chunks += wire.nest(_META_GRAPH_TAG, written)
        return chunks

    def _says_the_same(self, chunks: list[wire.Buffer], start: int, end: int) -> bool:
        """Whether a MetaGraph differs at most in the order of its fields. A fingerprint holds for the old order."""
        if sum(map(len, chunks)) != end - start:
            return False
        offsets = accumulate(map(len, chunks), initial=start)
        if all(map(self.data.startswith, chunks, offsets)):
            return True
        try:
            return _canonical(b"".join(chunks)) == _canonical(self.data[start:end])
        except DecodeError:
            return False


def _canonical(meta_graph: bytes) -> bytes:
    return bytes(message_class("MetaGraphDef").FromString(meta_graph).SerializeToString(deterministic=True))
