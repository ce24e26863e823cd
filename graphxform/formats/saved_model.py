"""The SavedModel message: one MetaGraph for each set of tags."""

from collections.abc import Collection
from dataclasses import dataclass, field

from graphxform import wire
from graphxform.errors import LoadError, NotFoundError
from graphxform.formats.meta_graph import read_meta_graph, read_tags, write_meta_graph
from graphxform.ir.module import Module

_META_GRAPH_TAG = wire.tag(2)
_SERVING = {"serve"}


@dataclass
class SavedModel:
    """A serialized SavedModel. A MetaGraph that is never opened is written back as it is."""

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

    def select(self, tags: Collection[str] | None) -> int:
        """The MetaGraph with exactly these tags. Without any: the only one, or else the one for serving."""
        tag_sets = [read_tags(self.data, span) for span in self.spans]
        if tags is None and len(tag_sets) == 1:
            return 0
        for index, tag_set in enumerate(tag_sets):
            if set(tag_set) == set(_SERVING if tags is None else tags):
                return index
        choices = " or ".join(repr(",".join(tag_set)) for tag_set in tag_sets)
        problem = "there are several MetaGraphs" if tags is None else f"no MetaGraph has the tags {','.join(tags)!r}"
        raise NotFoundError(f"{problem}; give the tags {choices}")

    def open(self, index: int) -> Module:
        """Read one MetaGraph."""
        self.opened[index] = read_meta_graph(self.data, self.spans[index])
        return self.opened[index]

    def write(self) -> list[wire.Buffer]:
        """The serialized SavedModel, in chunks."""
        chunks: list[wire.Buffer] = [self.rest]
        for index, (start, end) in enumerate(self.spans):
            module = self.opened.get(index)
            chunks += wire.nest(
                _META_GRAPH_TAG, write_meta_graph(module) if module else [memoryview(self.data)[start:end]]
            )
        return chunks
