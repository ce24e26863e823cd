"""The proof that each read of a tensor array depends, through its flow, on every write that it can see.

A list holds only the writes that it comes from. An array holds all that have run, and a control edge or an index can
put a read after a write that its flow lacks. Since an element is written at most once, and never after it is read,
nothing else about the order matters. Sets of writes are bit masks.
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from heapq import heapify, heappop, heappush
from operator import or_

from graphxform import Graph, Node, Value
from graphxform.analysis.effects import is_call
from graphxform.analysis.reach import bodies_of
from graphxform.dialect.containers import ARRAY_READS, ARRAY_WRITES
from graphxform.dialect.control_flow import BRANCHING, ENTER, EXIT, MERGE, NEXT_ITERATION, V1_CONTROL_FLOW, WHILES
from graphxform.errors import Declined
from graphxform.ir.order import is_back_edge
from graphxform.passes.tensor_arrays.survey import Array
from graphxform.rewriting.editor import Editor

_MISSED = "a read may follow a write that its flow does not carry"
_REPEATS = 8  # the most writes that are repeated, for each access of an array

_Frame = tuple[str, ...]  # the names of the TensorFlow 1 loops around a node


class _Layout:
    """The order and the frames of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.order = graph.execution_order()
        self.position = {node: index for index, node in enumerate(self.order)}
        self.frame: dict[Node, _Frame] = {}
        self.exits: dict[_Frame, list[Node]] = {}
        for node in self.order:
            frame = max((self.frame.get(producer, ()) for producer in node.producers), key=len, default=())
            if node.op in EXIT:
                self.exits.setdefault(frame, []).append(node)
                frame = frame[:-1]
            self.frame[node] = (*frame, node.attrs.get("frame_name")) if node.op in ENTER else frame


class _Part:
    """What one array does in one graph. A call counts as a read or a write if its functions have one."""

    def __init__(self, array: Array, layout: _Layout) -> None:
        self.array, self.layout = array, layout
        self.values: list[Value] = []
        self.reads: list[Node] = []
        self.writes: list[Node] = []
        self.carried: dict[Value, int] = {}  # the writes that each flow comes from
        self.in_loop: dict[_Frame, int] = {}  # the writes inside each TensorFlow 1 loop
        self.offset = 0  # of its bits among those of all the arrays in the graph

    @property
    def all_writes(self) -> int:
        return (1 << len(self.writes)) - 1

    def each(self, mask: int) -> Iterator[Node]:
        """Some writes, last first."""
        while mask:
            yield self.writes[bit := mask.bit_length() - 1]
            mask ^= 1 << bit

    def given_to(self, node: Node) -> int:
        """The writes that every flow into a node carries."""
        inputs = node.inputs if is_call(node) else node.inputs[-1:]
        masks = [self.carried[value] for value in inputs if value in self.carried]
        return reduce(int.__and__, masks) if masks else 0


class Order:
    """Judges the arrays of a module that is not edited meanwhile: `add` each, then `settle` them all."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._layouts: dict[Graph, _Layout] = {}
        self._doubtful: dict[Graph, list[_Part]] = {}  # with a read whose flow lacks some write

    def add(self, array: Array) -> None:
        """Work out what each flow of an array carries. Raises Declined if a loop or a branch loses a write."""
        graphs = [*reversed(array.sites), array.node.graph]
        self._layouts.update({graph: _Layout(graph) for graph in graphs if graph not in self._layouts})
        parts = {graph: _Part(array, self._layouts[graph]) for graph in graphs}
        for value in array.flows.sources:
            parts[value.node.graph].values.append(value)
        for node in array.accesses:
            if node.op in ARRAY_READS:
                parts[node.graph].reads.append(node)
            if node.op in ARRAY_WRITES:
                parts[node.graph].writes.append(node)
        for graph, part in parts.items():
            part.writes = sorted(set(part.writes), key=part.layout.position.__getitem__)
            self._carry(part, parts)
            if site := array.sites.get(graph):
                if part.writes and graph.function not in bodies_of(site):
                    raise Declined("the condition of a loop writes to it")
                if part.reads:
                    parts[site.graph].reads.append(site)
                if part.writes:
                    parts[site.graph].writes.append(site)
        for graph, part in parts.items():
            if any(part.given_to(read) != part.all_writes for read in part.reads):
                self._doubtful.setdefault(graph, []).append(part)

    def _carry(self, part: _Part, parts: dict[Graph, _Part]) -> None:
        frames, carried = part.layout.frame, part.carried
        index = {write: bit for bit, write in enumerate(part.writes)}
        for write, bit in index.items():
            for loop in (frames[write][: depth + 1] for depth in range(len(frames[write]))):
                part.in_loop[loop] = part.in_loop.get(loop, 0) | 1 << bit
        for value in sorted(part.values, key=lambda value: part.layout.position[value.node]):
            node, sources = value.node, part.array.flows.sources[value]
            if is_call(node):
                inner = [(parts[b.graph], b.results[value.port].inputs[0]) for b in bodies_of(node)]
                is_whole = all(body.carried.get(result) == body.all_writes for body, result in inner)
                if node.op in WHILES and not is_whole:
                    raise Declined(_MISSED)
                carried[value] = part.given_to(node) | (1 << index[node] if node in index and is_whole else 0)
            elif node.op in MERGE:
                carried[value] = self._merged(part, [each for each in sources if not is_back_edge(each.node, node)])
            else:
                carried[value] = carried.get(sources[0], 0) if sources else 0
                carried[value] |= 1 << index[node] if node in index else 0
                carried[value] |= part.in_loop.get(frames[sources[0].node], 0) if node.op in EXIT else 0
        for value in part.values:
            self._check_loop(part, value)

    def _merged(self, part: _Part, inputs: list[Value]) -> int:
        """What comes out of a Merge. Each input may lack only the writes of the other branches."""
        union = reduce(or_, (part.carried[value] for value in inputs), 0)
        for value in inputs:
            flow = self._editor.analyses.flow(value.node)
            if not all(flow.are_exclusive(value, w.outputs[0]) for w in part.each(union & ~part.carried[value])):
                raise Declined(_MISSED)
        return union

    @staticmethod
    def _check_loop(part: _Part, value: Value) -> None:
        """In a loop that writes, each flow must be a variable that takes every write to the next iteration."""
        node = value.node
        inside = part.in_loop.get(part.layout.frame[node], 0)
        if inside and node.op in ENTER and node.attrs["is_constant"]:
            raise Declined(_MISSED)
        if node.op in MERGE and not value.port:
            for source in node.inputs:
                if source.node.op in NEXT_ITERATION and (inside | part.carried[value]) & ~part.carried[source]:
                    raise Declined(_MISSED)

    def settle(self) -> dict[Node, str]:
        """Note the repairs that the reads need. Return the arrays that cannot be repaired, each with the reason."""
        refused = {}
        for graph, parts in self._doubtful.items():
            ancestry = _Ancestry(self._editor, self._layouts[graph], parts)
            for part in parts:
                try:
                    _plan_repairs(part, ancestry)
                except Declined as error:
                    refused[part.array.node] = str(error)
        return refused


class _Ancestry:
    """The writes that come before each node of a graph, for several arrays at once."""

    def __init__(self, editor: Editor, layout: _Layout, parts: list[_Part]) -> None:
        self._editor, self._layout = editor, layout
        self._own: dict[Node, int] = {}
        self._in_loop: dict[_Frame, int] = {}
        offset = 0
        for part in parts:
            part.offset, offset = offset, offset + len(part.writes)
            for bit, write in enumerate(part.writes, part.offset):
                self._own[write] = self._own.get(write, 0) | 1 << bit
            for loop, mask in part.in_loop.items():
                self._in_loop[loop] = self._in_loop.get(loop, 0) | mask << part.offset

    @cached_property
    def possible(self) -> dict[Node, int]:
        """Those that may come before a node, other than in earlier iterations of a loop that both are in."""
        layout = self._layout
        before = {node: mask for loop, mask in self._in_loop.items() for node in layout.exits.get(loop, ())}
        waiting = {*before, *self._own}
        heapify(pending := [layout.position[node] for node in waiting])
        while pending:
            waiting.remove(node := layout.order[heappop(pending)])
            mask = _union(before.get(node, 0), self._own.get(node, 0))
            if node.op in NEXT_ITERATION:
                mask &= ~self._in_loop.get(layout.frame[node], 0)
            for user in node.consumers:
                if (wider := _union(before.get(user, 0), mask)) != before.get(user, 0):
                    before[user] = wider
                    if user not in waiting:
                        waiting.add(user)
                        heappush(pending, layout.position[user])
        return before

    @cached_property
    def certain(self) -> dict[Node, int]:
        """Those that have run, in the same frame, whenever a node does."""
        after: dict[Node, int] = {}
        for node in self._layout.order:
            is_plain = (node.op in BRANCHING or node.op not in V1_CONTROL_FLOW) and not is_call(node)
            if is_plain and not self._editor.context.is_input(node):
                after[node] = reduce(_union, (after.get(each, 0) for each in node.producers), self._own.get(node, 0))
        return after


def _union(a: int, b: int) -> int:
    """The union, which shares its memory with one of the two if the other is empty."""
    return a | b if a and b else a or b


def _plan_repairs(part: _Part, ancestry: _Ancestry) -> None:
    budget = _REPEATS * len(part.array.accesses)
    for read in part.reads:
        held = part.given_to(read)
        missing = ancestry.possible.get(read, 0) >> part.offset & part.all_writes & ~held
        if not missing:
            continue
        if missing & ~(ancestry.certain.get(read, 0) >> part.offset):
            raise Declined(_MISSED)
        start, latest = read.inputs[-1], next(part.each(missing)).outputs[0]
        if not held & ~part.carried[latest]:
            start, missing = latest, missing & ~part.carried[latest]
        budget -= missing.bit_count()
        if budget < 0:
            raise Declined("its flow forks too often")
        repeated = [*part.each(missing)][::-1]
        if any(write.op == "TensorArraySplitV3" for write in repeated):  # which would drop the other elements
            raise Declined(_MISSED)
        part.array.repairs[read] = start, repeated
