"""Variables that are read although nothing gives them a value."""

from collections.abc import Hashable, Iterable, Sequence

from graphxform.analysis.reach import upstream, upstream_to, with_callees
from graphxform.analysis.resources import state_of
from graphxform.analysis.value_flow import copies
from graphxform.dialect.control_flow import CALL_FORMS, MERGE
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import VARIABLES
from graphxform.dialect.state import ASSIGNMENTS, VARIABLE_QUERIES
from graphxform.dialect.traits import FORWARDING
from graphxform.ir.closure import closure
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value

_NEED_NO_VALUE = VARIABLE_QUERIES | {"DestroyResourceOp"}


def unset_variables(module: Module, fetched: Sequence[str], fed: Iterable[str], setup: Iterable[str]) -> list[Node]:
    """The variables that some fetches read, and that neither they nor the nodes of `setup` assign.

    Updating a variable does not give it a value. An op that is not understood is taken to do so.
    Names that the main graph lacks are passed over.
    """
    graph = module.graph
    variables = [node for body in module.graphs() for node in body.with_ops(VARIABLES)]
    if not variables:
        return []
    loading = _Uses(module, upstream(graph[name] for name in setup if name in graph))
    loaded = loading.states(handle for _, handle in loading.writes)
    if not (variables := [node for node in variables if _state(node) not in loaded]):
        return []
    ends = _tensors(module, fetched)
    targets = [graph[name] for name in fetched if name in graph and not graph[name].outputs]
    serving = _Uses(module, upstream_to([*ends, *targets], set(_tensors(module, fed))))
    read = serving.states([*serving.reads, *(value for value in ends if value.dtype.is_ref)]) - loaded
    if read:
        read -= serving.states(handle for node, handle in serving.writes if not _is_update(node, handle))
    return [node for node in variables if _state(node) in read]


class _Uses:
    """What some nodes, and the functions that they call, do with handles and refs."""

    def __init__(self, module: Module, nodes: set[Node]) -> None:
        self.reads: list[Value] = []
        self.writes: list[tuple[Node, Value]] = []
        self._sources: dict[Value, list[Value]] = {}  # the handles that each one may be a copy of
        called = with_callees(module, (name for node in nodes for name in node.callees)) & module.functions.keys()
        for node in (*nodes, *(node for name in called for node in module.functions[name].graph)):
            if node.op in CALL_FORMS or node.op in module.functions:
                self._visit_call(node)
            elif handles := [value for value in node.inputs if value.dtype.is_variable]:
                self._visit(node, handles)

    def states(self, handles: Iterable[Value]) -> set[Hashable]:
        """The variables that some handles may stand for."""
        reached = closure(handles, lambda handle: self._sources.get(handle, ()))
        return {_state(value.node) for value in reached if value.node.op in VARIABLES}

    def _visit_call(self, call: Node) -> None:
        self.reads += [value for value in call.inputs if value.dtype.is_ref]
        for source, target in copies(call):
            if source.dtype == DType.resource:
                self._copy(target, [source])

    def _visit(self, node: Node, handles: list[Value]) -> None:
        for output in node.outputs:
            self._copy(output, node.inputs[output.port : output.port + 1] if node.op == "IdentityN" else handles)
        if node.op in ASSIGNMENTS:
            self.writes.append((node, handles[0]))
            self.reads += handles[1:]
        elif node.signature is None or node.callees:
            self.writes += [(node, handle) for handle in handles]
        elif node.op in FORWARDING or node.op in MERGE:
            if not any(output.dtype.is_ref for output in node.outputs):
                self.reads += [handle for handle in handles if handle.dtype.is_ref]
        elif node.op not in _NEED_NO_VALUE:
            self.reads += handles

    def _copy(self, value: Value, sources: Iterable[Value]) -> None:
        if value.dtype.is_variable:
            self._sources.setdefault(value, []).extend(sources)


def _is_update(writer: Node, handle: Value) -> bool:
    """Whether an assignment computes the new value from the old one."""
    if writer.op not in ASSIGNMENTS:
        return False
    computing = upstream(value.node for value in writer.inputs[1:])
    return any(use.node in computing and use.node.op not in _NEED_NO_VALUE for use in handle.uses)


def _tensors(module: Module, names: Iterable[str]) -> list[Value]:
    found = ((module.graph.get(name), name.partition(":")[2]) for name in names)
    return [value for node, port in found if node for value in node.outputs if str(value.port) == (port or "0")]


def _state(variable: Node) -> Hashable:
    return state_of(variable) or variable
