"""Which write each reader of a frozen variable sees."""

from dataclasses import dataclass, replace

from graphxform import Node, Value
from graphxform.analysis.ancestry import ancestry
from graphxform.analysis.frames import FrameAnalysis
from graphxform.dialect.control_flow import BRANCHING, MERGE, V1_CONTROL_FLOW
from graphxform.dialect.state import ASSIGNMENTS
from graphxform.ir.order import is_back_edge
from graphxform.ir.value import Use
from graphxform.rewriting.variables import READS, WRITES


@dataclass(frozen=True)
class _State:
    """What a value will hold of a variable. Writes are numbered in execution order."""

    variable: Value
    last: int = -1
    includes: int = 0  # a mask of writes


class Ordering:
    """A variable orders its reads and writes by control edges. A value has to be handed from one to the next."""

    def __init__(self, order: list[Node], lowered: set[Node], variables: set[Value], flow: FrameAnalysis) -> None:
        self.sources: dict[Use, Node] = {}  # the write whose value a use must read instead
        self.stale: dict[Node, None] = {}  # the readers that wait for a write whose value cannot reach them
        self._flow = flow
        self._writes = [node for node in order if node in lowered and node.op in WRITES]
        self._index = {write: index for index, write in enumerate(self._writes)}
        self._states = {value: _State(value) for value in variables}
        self._written: dict[Node, _State] = {}
        self._writes_to = self._group(order, lowered, variables)
        self._behind = ancestry(order, self._writes, lambda node: node.producers)
        # Along these paths a node is in the write's frame, and runs only if the write has.
        self._beside = ancestry(
            order, self._writes, lambda n: () if n.op in V1_CONTROL_FLOW - BRANCHING else n.producers
        )
        self._certain = sum(1 << index for write, index in self._index.items() if not flow.is_confined(write))
        if self._writes:
            for node in order:
                self._visit(node, node in lowered)

    def _group(self, order: list[Node], lowered: set[Node], variables: set[Value]) -> dict[Value, int]:
        variable_of = {value: value for value in variables}
        masks = dict.fromkeys(variables, 0)
        for node in order:
            if node in lowered and node.op not in READS:
                variable = next((variable_of[value] for value in node.inputs if value in variable_of), None)
                if variable is not None:
                    variable_of |= dict.fromkeys(_aliases(node), variable)
                    masks[variable] |= 1 << self._index[node] if node in self._index else 0
        return masks

    def _visit(self, node: Node, is_lowered: bool) -> None:
        given = {
            slot: self._read(Use(node, slot), self._states[v])
            for slot, v in enumerate(node.inputs)
            if v in self._states
        }
        if not given:
            return
        forwards = is_lowered and node.op not in WRITES and node.op not in READS
        state = next(iter(given.values()))
        awaited = self._behind[node] & self._writes_to[state.variable]
        if is_lowered and node.op in ASSIGNMENTS:
            del given[min(given)]
            state = replace(state, includes=awaited)
        if forwards and node.op in MERGE:  # it brings what each branch, or the last iteration, has made
            is_loop = any(is_back_edge(value.node, node) for value in node.inputs)
            if is_loop or len(given) > 1:
                state = replace(state, includes=awaited)
        if not forwards and any(self._behind[node] & self._writes_to[s.variable] & ~s.includes for s in given.values()):
            self.stale[node] = None
        if node in self._index:
            index = self._index[node]
            state = self._written[node] = _State(state.variable, index, state.includes | 1 << index)
        if is_lowered and node.op not in READS:
            self._states |= dict.fromkeys(_aliases(node), state)

    def _read(self, use: Use, state: _State) -> _State:
        reader = use.node
        in_reach = self._beside[reader]
        if not any(map(self._flow.in_loop, reader.producers)) and reader.op not in MERGE:
            in_reach |= self._behind[reader] & self._certain
        last = (in_reach & self._writes_to[state.variable]).bit_length() - 1
        if last <= state.last or self._writes[last] not in self._written:
            return state
        self.sources[use] = self._writes[last]
        return self._written[self._writes[last]]


def _aliases(node: Node) -> tuple[Value, ...]:
    return node.outputs[:1] if node.op in MERGE else node.outputs
