"""What each body prints as, and the MLIR value that stands for each output and control edge."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

from graphxform.dialect.containers import EMPTY_LISTS
from graphxform.dialect.control_flow import NEXT_ITERATION, V1_CONTROL_FLOW
from graphxform.dialect.dtypes import DType
from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.dialect.types import TensorType
from graphxform.formats.mlir.entry import Ends, function_ends
from graphxform.ir.boundary import ControlResult, Port, Result
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.islands import PROXY, is_island, island_of
from graphxform.ir.module import Module
from graphxform.ir.node import Node
from graphxform.ir.value import Value


class Operand(NamedTuple):
    """An MLIR value."""

    name: str
    type: TensorType


def inline_islands(module: Module) -> dict[Node, Function]:
    """The islands that can print in the place of their call. Any other stays a function, so nothing prints twice."""
    gradients = module.gradient_functions() | {entry.function_name for entry in module._rest.library.gradient}
    islands = {}
    for name, (call, *others) in module.callers().items():
        if others or name in gradients or is_island(call.graph.function):
            continue
        island = island_of(call)
        if island and island.name == name and _fits(call, island):
            islands[call] = island
    cyclic = {graph for graph in {call.graph for call in islands} if graph.has_cycle}
    return {call: island for call, island in islands.items() if call.graph not in cyclic}


def _fits(call: Node, island: Function) -> bool:
    counts = len(call.inputs) == len(island.arguments) and len(call.outputs) == len(island.results)
    return counts and all(result.value for result in island.results)


class Layout:
    """One `func.func`, with the islands that it holds.

    Names and types are settled before anything prints, because a loop reads a value before its definition.
    """

    def __init__(self, graph: Graph, ends: Ends, islands: Mapping[Node, Function]) -> None:
        self.graph = graph
        self.ends = ends
        self.islands = islands
        self.operations: dict[Graph, list[Node]] = {}  # the nodes that print, in order
        self.numbers: dict[Node, int] = {}
        self.results: dict[Node, list[Operand]] = {}  # what each of those defines
        self.operands: dict[Value, Operand] = {}  # what the users of a value read
        self.tokens: dict[Node, str] = {}  # what the control users of a node wait for
        self._counter = count()
        self._read_as: dict[Value, DType] = {}
        self._note_expected_dtypes(graph)
        for index, value in enumerate(self.ends.arguments):
            self.operands[value] = Operand(f"%arg{index}", self._type_of(value))
        self._add_body(graph)

    def new_number(self) -> int:
        """A number for the results of an operation that is no node."""
        return next(self._counter)

    def needs_executor(self, graph: Graph) -> bool:
        """Whether a body has more structure than a list of ops can show."""
        return any(node.op in V1_CONTROL_FLOW or node in self.islands for node in self.operations[graph])

    def read(self, values: Iterable[Value]) -> list[Operand]:
        """The operands for these values."""
        return [self.operands[value] for value in values]

    def awaited(self, node: Node) -> list[str]:
        """The tokens of a node's control inputs. An argument has none: it is there from the start."""
        return list(dict.fromkeys(self.tokens[other] for other in node.control_inputs if other in self.tokens))

    def fetched_tokens(self, ends: Ends) -> list[str]:
        """The tokens of what must run, unless a result comes from the same operation."""
        implied = {self.tokens.get(v.node) for v in ends.results if not self.operands[v].name.startswith("%arg")}
        tokens = dict.fromkeys(self.tokens[node] for node in ends.controls if node in self.tokens)
        return [token for token in tokens if token not in implied]

    def _add_body(self, graph: Graph) -> None:
        self.operations[graph] = []
        for node in graph.execution_order():
            if isinstance(node, Port | ControlResult) or self._is_outside(node):
                continue
            if self._is_outer_proxy(node):
                self.tokens[node] = self.tokens[node.producers[0]]
                self._bind(node, self.read(node.inputs))
                continue
            number = self.numbers[node] = self.new_number()
            self.results[node] = numbered(number, self._result_types(node))
            self.tokens[node] = f"%ctl{number}"
            self._bind(node, self.results[node])
            self.operations[graph].append(node)

    def _bind(self, node: Node, operands: list[Operand]) -> None:
        for value, operand in zip(node.outputs, operands, strict=True):
            self.operands.setdefault(value, operand)  # a tensor that is fed is an argument already

    def _is_outside(self, node: Node) -> bool:
        """Whether a node stands for something beyond its body: a feed, or what an inline island waits for."""
        if node.op in REQUIRED_FEEDS:
            return node.graph.function is None
        is_inline = node.graph is not self.graph
        return is_inline and node.op == "NoOp" and PROXY in node._attrs and not node.producers

    def _is_outer_proxy(self, node: Node) -> bool:
        if PROXY not in node._attrs or node.op not in ("Identity", "IdentityN", "NoOp"):
            return False
        producers = node.producers
        return len(producers) == 1 and producers[0] in self.islands and len(node.inputs) == len(node.outputs)

    def _result_types(self, node: Node) -> list[TensorType]:
        """An island has the very types that it yields, and a NextIteration that of its input."""
        if island := self.islands.get(node):
            ends = function_ends(island)
            self.operands.update(zip(ends.arguments, self.read(node.inputs), strict=True))
            self._note_expected_dtypes(island.graph)
            self._add_body(island.graph)
            return [operand.type for operand in self.read(ends.results)]
        if node.op in NEXT_ITERATION and len(node.inputs) == len(node.outputs):
            return [self.operands[v].type if v in self.operands else self._type_of(v) for v in node.inputs]
        return [self._type_of(value) for value in node.outputs]

    def _note_expected_dtypes(self, graph: Graph) -> None:
        """The output of an unknown op takes the dtype that its users expect, or no op would accept it."""
        for node in graph.vertices:
            inputs = node.inputs
            if not all(value.dtype for value in inputs):
                expected = (node.dtype,) if isinstance(node, Result) else node.binding.inputs or ()
                for value, dtype in zip(inputs, expected, strict=False):
                    if dtype and (dtype.is_ref or value not in self._read_as):
                        self._read_as[value] = dtype

    def _type_of(self, value: Value) -> TensorType:
        type, node = value.type, value.node
        if node.op in EMPTY_LISTS and not type.subtypes and (element := node._attrs.get("element_dtype")):
            return TensorType(type.dtype, type.shape, map(TensorType, element.items("type")))
        return type if type.dtype else type.with_dtype(self._read_as.get(value, DType.opaque))


def numbered(number: int, types: list[TensorType]) -> list[Operand]:
    """The results of one operation."""
    if len(types) == 1:
        return [Operand(f"%{number}", types[0])]
    return [Operand(f"%{number}#{port}", type) for port, type in enumerate(types)]
