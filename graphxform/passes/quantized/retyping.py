"""Which nodes may give up their quantized types, and which cannot."""

from collections.abc import Collection, Hashable, Iterator

from graphxform import Module, Node, TensorType, Value
from graphxform.analysis.effects import is_call
from graphxform.dialect.containers import ARRAY, ARRAY_READS, ARRAY_WRITES, LIST_CONCATS, LIST_OPS
from graphxform.dialect.control_flow import V1_CONTROL_FLOW
from graphxform.dialect.dtypes import QUANTIZED
from graphxform.dialect.sources import PLACEHOLDERS, SOURCES
from graphxform.dialect.state import ASSIGNMENTS
from graphxform.dialect.traits import CHECKS, EQUALITIES, MOVES_DATA, RETURNS_INPUT, SELECTS, SHAPE_QUERIES
from graphxform.ir.boundary import Boundary, Port
from graphxform.ir.order import is_back_edge

# Ops that only move, store or compare elements, and that have a CPU kernel for each plain integer
# wherever they have one for its quantized twin. Any other op is bridged, which is always safe.
_WITHOUT_EVERY_KERNEL = frozenset(
    "SpaceToBatchND BatchToSpaceND ReverseSequence Roll MatrixBandPart ResizeNearestNeighbor".split()
)
BITWISE_OPS = frozenset().union(
    MOVES_DATA - _WITHOUT_EVERY_KERNEL,
    RETURNS_INPUT - CHECKS - {"Print", "DeepCopy"},
    LIST_OPS.keys() - {"TensorListResize", "TensorListLength"},
    ARRAY_WRITES | ARRAY_READS - {"TensorArraySizeV3"} | {ARRAY},
    V1_CONTROL_FLOW | SOURCES | SHAPE_QUERIES | SELECTS | EQUALITIES | ASSIGNMENTS | LIST_CONCATS,
    """Bitcast Fill ZerosLike DynamicStitch ParallelDynamicStitch _Arg _Retval HostConst IsVariableInitialized
    ReadVariableOp ResourceGather TensorListConcatLists TensorListPushBackBatch TensorListSplit StackV2 StackPushV2
    StackPopV2 StridedSliceAssign ResourceStridedSliceAssign TensorStridedSliceUpdate""".split(),
)


def is_quantized(type: TensorType) -> bool:
    """Whether a type is quantized, or holds one that is."""
    return type.dtype in QUANTIZED or (bool(type.subtypes) and any(map(is_quantized, type.subtypes)))


def has_quantized_type(vertex: Node) -> bool:
    """Whether a node, argument or result has a quantized output, attribute or signature."""
    for value in vertex.outputs:
        if is_quantized(value.type):
            return True
    if isinstance(vertex, Port) and (vertex.dtype in QUANTIZED or any(map(is_quantized, vertex.handle_data))):
        return True
    return any(not QUANTIZED.isdisjoint(attr.dtypes) for attr in vertex.attrs.raw.values())


def is_anything_quantized(module: Module) -> bool:
    """Whether any vertex has a quantized type. Nodes share few types and attributes, so each is judged once."""
    types = (type for graph in module.graphs() for type in graph.distinct_types())
    attrs = (attr for graph in module.graphs() for attr in graph.distinct_attrs())
    ports = (port for function in module.functions.values() for port in (*function.arguments, *function.results))
    return (
        any(map(is_quantized, types))
        or any(not QUANTIZED.isdisjoint(attr.dtypes) for attr in attrs)
        or any(map(has_quantized_type, ports))
    )


def vertices(module: Module) -> Iterator[Node]:
    """Every node, argument and result."""
    yield from module.nodes()
    for function in module.functions.values():
        yield from function.arguments
        yield from function.results


def must_stay_quantized(module: Module, fixed: Collection[Node]) -> set[Node]:
    """The vertices whose types cannot change, given that those in `fixed` cannot.

    A Bitcast can convert a tensor, but not the contents of a variable, a list or a queue. So all
    that share a handle or a ref change together or not at all, as do a function's arguments, its
    results and its callers.
    """
    from networkx.utils import UnionFind  # slow to import, and most graphs have nothing quantized

    groups: UnionFind[Hashable] = UnionFind()
    blocked: list[Hashable] = [*fixed]
    for vertex in vertices(module):
        groups.union(vertex, *_partners(vertex))
        if _needs_its_types(vertex):
            blocked.append(vertex)
    for function in module.functions.values():
        if function.gradient:
            groups.union(("function", function.name), ("function", function.gradient))
        if function.is_generic:
            blocked += [("function", function.name), *function.graph]
    roots = {groups[item] for item in blocked}
    return {vertex for vertex in vertices(module) if groups[vertex] in roots}


def _partners(vertex: Node) -> Iterator[Hashable]:
    """What must be retyped together with a vertex."""
    wanted = vertex.binding.inputs
    for slot, value in enumerate(vertex.inputs):
        taken = wanted[slot] if wanted and slot < len(wanted) else value.dtype
        if value.dtype.is_handle or taken.is_handle or taken.is_ref or is_back_edge(value.node, vertex):
            yield value.node
        elif value.dtype.is_ref and value.dtype.is_quantized and _waits_for_other_inputs(vertex, value):
            yield value.node  # a Bitcast would read the variable too early
    if isinstance(vertex, Port) and vertex.graph.function:
        yield "function", vertex.graph.function.name
    for name in vertex.callees:
        yield "function", name
    if "shared_name" in vertex.attrs and (shared := vertex.attrs.raw["shared_name"].value):
        yield "resource", shared


def _waits_for_other_inputs(vertex: Node, value: Value) -> bool:
    return any(other is not value and other.node.producers for other in vertex.inputs)


def _needs_its_types(vertex: Node) -> bool:
    if isinstance(vertex, Boundary):
        return False
    if is_call(vertex):
        return any(name not in vertex.graph.module.functions for name in vertex.callees)
    if vertex.op in PLACEHOLDERS or vertex.op in ("Const", "_Arg"):
        return any(value.dtype.is_handle for value in vertex.outputs)  # whose contents were typed elsewhere
    if vertex.op in BITWISE_OPS:
        return False
    wanted = vertex.binding.inputs or ()
    return (
        vertex.signature is None
        or bool(vertex.callees)
        or not QUANTIZED.isdisjoint(wanted)
        or any(value.dtype in QUANTIZED for value in vertex.outputs)
        or any(not QUANTIZED.isdisjoint(attr.dtypes) for attr in vertex.attrs.raw.values())
    )
