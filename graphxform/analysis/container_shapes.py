"""The shapes of the elements of tensor arrays and tensor lists, proved from all that is ever written into them.

Shape inference records each write here, and asks what a read gives. Both only ever widen.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

from graphxform.analysis.effects import is_call
from graphxform.analysis.frames import FrameAnalysis
from graphxform.analysis.reach import CallGraph
from graphxform.analysis.tensor_arrays import ArrayTracer, accesses_of
from graphxform.analysis.value_flow import alias_classes, copies
from graphxform.dialect.containers import ARRAY, ARRAY_READS, ARRAY_WRITES, LIST_OPS
from graphxform.dialect.control_flow import MERGE
from graphxform.dialect.dims import either
from graphxform.dialect.dtypes import DType
from graphxform.dialect.operation import MAX_RANK, Fact
from graphxform.dialect.traits import FORWARDING
from graphxform.dialect.types import Shape, TensorType, element_count, merge_shapes
from graphxform.ir.boundary import Port
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

ANY_SIZE = -1  # in the element shape of a list op


class ArrayContents:
    """The elements of each tensor array whose handle can be followed to all its uses.

    An array is shared state, and a read may see a write that its flow does not come from. So what is known of the
    elements is what holds of every write through the handle, wherever and whenever it runs.
    """

    def __init__(
        self,
        graphs: Iterable[Graph],
        calls: CallGraph,
        faulty: Collection[Node],
        fed: set[Node],
        flow_of: Callable[[Node], FrameAnalysis] | None,
    ) -> None:
        self.writes: dict[Node, Node] = {}  # each with its array
        self.reads: dict[Node, Node] = {}
        self._readers: dict[Node, list[Node]] = {}
        self._writers: dict[Node, list[Node]] = {}
        self._held: dict[Node, Shape | None] = {}  # absent until a write is reached
        flows = cache(FrameAnalysis)
        self._flow_of = flow_of or (lambda node: flows(node.graph))
        tracer = ArrayTracer(faulty)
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
        self._readers[array], self._writers[array] = readers, writes
        self.writes.update(dict.fromkeys(writes, array))
        self.reads.update(dict.fromkeys(readers, array))

    def needs(self, vertex: Node) -> Iterable[Node]:
        """The vertices whose facts decide those of one: its producers, and for a read the writes that it may see."""
        return [*vertex._pred, *self._writers[self.reads[vertex]]] if vertex in self.reads else vertex._pred

    def record(self, write: Node, facts: Mapping[Value, Fact]) -> list[Node]:
        """Join a write's shape into its array's element shape. Return the reads to revisit if that changed."""
        array, fact = self.writes[write], facts.get(write.inputs[1 if write.op == "TensorArraySplitV3" else 2])
        if fact is None:
            return []
        is_once = write.graph is array.graph and not self._flow_of(write).in_loop(write)
        shape = (fact.type if is_once else fact.type.anonymous()).shape  # a name holds for one iteration or call
        if write.op != "TensorArrayWriteV3":
            leading = [None] if write.op == "TensorArraySplitV3" else []  # a scatter drops the first axis
            shape = Shape([*leading, *shape[1:]]) if shape else None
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


@dataclass(eq=False)
class ListFamily:
    """Tensor lists that can reach one another, and what is known so far of their elements."""

    readers: list[Node] = field(default_factory=list)
    sizes: list[int | None] | None = None  # ANY_SIZE until something gives one, and None once two differ
    is_written: bool = False
    is_lost: bool = False  # not even the rank is the same throughout

    def meet(self, sizes: Sequence[int | None] | None) -> None:
        """Take account of one more element shape."""
        if sizes is None or (self.sizes is not None and len(sizes) != len(self.sizes)):
            self.is_lost = True
        else:
            pairs = zip(sizes if self.sizes is None else self.sizes, sizes, strict=True)
            self.sizes = [new if old in (ANY_SIZE, new) else old if new == ANY_SIZE else None for old, new in pairs]


class ListContents:
    """The elements of the tensor lists that never reach a caller, or a vertex that is not `followed`.

    A dimension is proved if every write in a family has it, and no op of the family states another. An element that was
    never written, and the stack of an empty list, take their shape from what the ops state or from the other elements,
    so they have that dimension too, unless TensorFlow fails on them.
    """

    def __init__(self, module: Module, followed: Callable[[Node], bool], fetched: Callable[[Node], bool]) -> None:
        makers = [node for graph in module.graphs() for node in graph.producing(_is_list)]
        readers = (use.node for node in makers for value, use in node.output_uses() if _is_list(value.dtype))
        pairs: list[tuple[Value, Value]] = []
        escaping: list[Value] = []
        accesses: dict[Node, Value] = {}
        for node in {*makers, *readers}:
            taken, given = _lists(node.inputs), _lists(node.outputs)
            if not followed(node) or not _only_carries_lists(node) or (given and fetched(node)):
                escaping += [*taken, *given]
            elif node.op in LIST_OPS:
                pairs += product(taken, given)
            else:
                pairs += [pair for pair in copies(node) if len(_lists(pair)) == 2]
            if node.op in LIST_OPS:
                accesses[node] = [*taken, *given][0]
        classes = alias_classes(pairs, [*escaping, *accesses.values()])
        lost, families = {classes[value] for value in escaping}, dict[frozenset[Value], ListFamily]()
        self.families: dict[Node, ListFamily] = {}  # by list op
        for node, value in accesses.items():
            if classes[value] not in lost:
                family = self.families[node] = families.setdefault(classes[value], ListFamily())
                if LIST_OPS[node.op].gives is not None:
                    family.readers.append(node)

    def record(self, node: Node, fact_of: Callable[[Value], Fact]) -> list[Node]:
        """Take account of what a list op states and stores. Return the reads of which less is known for it."""
        family, operands = self.families[node], LIST_OPS[node.op]
        before = family.sizes, family.is_written, family.is_lost
        if operands.stated is not None and (stated := fact_of(node.inputs[operands.stated])).type.rank != 0:
            family.meet(stated_sizes(stated))
        for slot, skipped in ((operands.item, 0), (operands.rows, 1)):
            if slot is not None:
                shape = fact_of(node.inputs[slot]).type.shape
                family.meet(None if shape is None else [d if isinstance(d, int) else None for d in shape[skipped:]])
                family.is_written = True
        return family.readers if before != (family.sizes, family.is_written, family.is_lost) else []

    def refined(self, node: Node, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        """The facts of a list op's outputs with its family's element shape, or None until a write is reached."""
        family, operands = self.families[node], LIST_OPS[node.op]
        if operands.gives is None or family.is_lost:
            return facts
        if not family.is_written and (family.sizes is None or ANY_SIZE in family.sizes):
            return None
        type, leading = facts[operands.gives].type, [None] if operands.stacks else []
        type = type.merge(type.with_shape([*leading, *(family.sizes or ())])) or type
        return [Fact(type) if port == operands.gives else fact for port, fact in enumerate(facts)]

    def element_shape(self, node: Node) -> list[int | None] | None:
        """The sizes that are proved for the elements of a list op's list, or None if not even their number is."""
        family = self.families.get(node)
        if family is None or family.is_lost or not family.is_written or family.sizes is None:
            return None
        return [None if size == ANY_SIZE else size for size in family.sizes]


def stated_sizes(fact: Fact) -> list[int | None] | None:
    """The elements of a shape vector, with None for each that is not known."""
    if fact.type.rank != 1 or fact.size is None or fact.size > MAX_RANK:
        return None
    array = fact.array()
    return [None] * fact.size if array is None else [n if isinstance(n, int) else None for n in array.tolist()]


def _is_list(dtype: DType) -> bool:
    return dtype.base == DType.variant


def _lists(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if _is_list(value.dtype)]


def _only_carries_lists(node: Node) -> bool:
    """Whether a vertex does nothing with a list but pass it on, or work on it as one of the known list ops."""
    if node.op in LIST_OPS:
        return bool(node.attrs.get("element_dtype") != DType.variant)
    return isinstance(node, Port) or is_call(node) or node.op in FORWARDING or node.op in MERGE
