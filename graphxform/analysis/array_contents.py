"""The shapes of what tensor arrays hold, for shape inference.

An array is shared state, and a read may see a write that its flow does not come from. So what is known of the elements
is what holds of every write through the handle, wherever and whenever it runs.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache

from graphxform.analysis.dataflow import Dataflow
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.tensor_arrays import Tracer, accesses_of
from graphxform.dialect.containers import ARRAY, ARRAY_READS, ARRAY_WRITES
from graphxform.dialect.dims import either
from graphxform.dialect.operation import Fact
from graphxform.dialect.types import Shape, TensorType, element_count, merge_shapes
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node
from graphxform.ir.value import Value


class ArrayContents:
    """What has been seen to be written to each array whose handle can be followed to all its uses."""

    def __init__(
        self,
        graphs: Iterable[Graph],
        calls: CallGraph,
        faulty: Collection[Node],
        fed: set[Node],
        flow_of: Callable[[Node], Dataflow] | None,
    ) -> None:
        self.writes: dict[Node, Node] = {}  # each with its array
        self.reads: dict[Node, Node] = {}
        self._readers: dict[Node, list[Node]] = {}
        self._held: dict[Node, Shape | None] = {}  # absent until a write is reached
        flows = cache(Dataflow)
        self._flow_of = flow_of or (lambda node: flows(node.graph))
        tracer = Tracer(faulty)
        for array in (node for graph in graphs for node in graph.with_ops({ARRAY}) if node not in faulty):
            sites: dict[Graph, Node] = {}
            handles = tracer.follow(array.outputs[0], sites)
            accesses = accesses_of(handles) or []
            functions = [graph.function for graph in sites if graph.function]
            is_shared = any(len(set(calls.sites(f.name))) > 1 or f.graph.module.is_exported(f) for f in functions)
            is_fed = any(value.node in fed for value in handles.sources)
            if not (is_shared or is_fed or any(f.is_generic for f in functions) or any(n in faulty for n in accesses)):
                self._add(array, accesses)

    def _add(self, array: Node, accesses: list[Node]) -> None:
        writes = [node for node in accesses if node.op in ARRAY_WRITES]
        if not writes or element_count(stated := _stated(array, "element_shape")) is not None:
            return
        readers = [node for node in accesses if node.op in ARRAY_READS and node.op != "TensorArraySizeV3"]
        # A gather adds its own element_shape to the array's. Once that is whole, unwritten elements read as zeros.
        for asked in (_stated(node, "element_shape") for node in readers if node.op == "TensorArrayGatherV3"):
            if asked is not None and (stated := asked if stated is None else merge_shapes(stated, asked)) is None:
                return
        if element_count(stated) is not None:
            self._held[array] = stated
        self._readers[array] = readers
        self.writes.update(dict.fromkeys(writes, array))
        self.reads.update(dict.fromkeys(readers, array))

    def record(self, write: Node, facts: Mapping[Value, Fact]) -> list[Node]:
        """Take account of what a write stores. Return the reads of which less is known for it."""
        array, fact = self.writes[write], facts.get(write.inputs[1 if write.op == "TensorArraySplitV3" else 2])
        if fact is None:
            return []
        is_once = write.graph is array.graph and not self._flow_of(write).in_loop(write)
        shape = (fact.type if is_once else fact.type.anonymous()).shape  # a name holds for one iteration or call
        if write.op != "TensorArrayWriteV3":
            shape = Shape([None] * (write.op == "TensorArraySplitV3") + [*shape[1:]]) if shape else None
        if array in self._held and (shape := either(self._held[array], shape)) == self._held[array]:
            return []
        self._held[array] = shape
        return self._readers[array]

    def handle_for(self, read: Node, handle: Fact) -> Fact | None:
        """What is known of the handle that a read takes, or None if no write is reached yet."""
        array = self.reads[read]
        if array not in self._held:
            return None
        return Fact(TensorType(handle.type.dtype, handle.type.shape, [self.element(array)]))

    def element(self, array: Node) -> TensorType:
        """What holds of every element that can be read from an array."""
        stated = TensorType(array.attrs["dtype"], _stated(array, "element_shape"))
        return stated.merge(stated.with_shape(self._held.get(array))) or stated


def _stated(node: Node, name: str) -> Shape | None:
    shape = node.attrs[name]
    return None if shape is None else Shape(dim if isinstance(dim, int) else None for dim in shape)
