"""Bodies as lines: a list of `tf` ops, or a `tf_executor.graph`."""

from collections.abc import Iterable, Iterator, Sequence

from graphxform.dialect.control_flow import NEXT_ITERATION
from graphxform.dialect.mlir.literals import dictionary, quote
from graphxform.formats.mlir.entry import Ends, function_ends
from graphxform.formats.mlir.layout import Layout, Operand, numbered
from graphxform.formats.mlir.operations import EXECUTOR_OPS, node_attributes, tf_name
from graphxform.ir.graph import Graph
from graphxform.ir.node import Node

_CONTROL, _LOOP_TOKEN = "!tf_executor.control", "!tf_executor.token"

_Typed = tuple[str, object]  # the name and the type of a tensor or a token


def indented(lines: Iterable[str]) -> Iterator[str]:
    """The lines, one level deeper."""
    return (f"  {line}" for line in lines)


def location(name: str) -> str:
    """A node's name, as MLIR keeps it."""
    return f"loc({quote(name)})"


class BodyPrinter:
    """Prints the bodies of one layout."""

    def __init__(self, layout: Layout, *, elide: bool) -> None:
        self._layout = layout
        self._elide = elide

    def block(self, graph: Graph, ends: Ends, terminator: str) -> Iterator[str]:
        """A body that ends by handing on its results. In a list of ops, the order stands for the control edges."""
        layout = self._layout
        results = layout.read(ends.results)
        if layout.needs_executor(graph):
            fetched = [*results, *_controls(layout.fetched_tokens(ends))]
            results = numbered(layout.new_number(), [operand.type for operand in results])
            yield f"{_definition(results)}tf_executor.graph {{"
            yield from indented(self._executor_ops(graph))
            yield f"  {_terminator('tf_executor.fetch', fetched)}"
            yield "}"
        else:
            for node in layout.operations[graph]:
                yield _definition(layout.results[node]) + self._tf_op(node)
        yield _terminator(terminator, results)

    def _executor_ops(self, graph: Graph) -> Iterator[str]:
        layout = self._layout
        # The back edge of a loop is cut in two: a source before everything, and a sink where the node stands.
        for node in layout.operations[graph]:
            if node.op in NEXT_ITERATION:
                yield self._loop_source(node)
        for node in layout.operations[graph]:
            if node.op in NEXT_ITERATION:
                operands = [self._loop_token(node), *self._executor_operands(node)]
                yield self._generic(node, "tf_executor.NextIteration.Sink", operands, [])
            elif node.op in EXECUTOR_OPS:
                yield self._executor_op(node, EXECUTOR_OPS[node.op], self._executor_operands(node))
            else:
                yield from self._island(node)

    def _executor_operands(self, node: Node) -> list[_Typed]:
        return [*self._layout.read(node.inputs), *_controls(self._layout.awaited(node))]

    def _loop_token(self, node: Node) -> _Typed:
        return f"%next{self._layout.numbers[node]}", _LOOP_TOKEN

    def _loop_source(self, node: Node) -> str:
        return self._executor_op(node, "NextIteration.Source", [], self._loop_token(node))

    def _executor_op(self, node: Node, name: str, operands: Sequence[_Typed], *tokens: _Typed) -> str:
        results = self._layout.results[node]
        tokens = (*tokens, (self._layout.tokens[node], _CONTROL))
        operation = self._generic(node, f"tf_executor.{name}", operands, [*results, *tokens])
        return _definition(results, *[token for token, _ in tokens]) + operation

    def _island(self, node: Node) -> Iterator[str]:
        layout = self._layout
        awaited = ", ".join(layout.awaited(node))
        head = _definition(layout.results[node], layout.tokens[node]) + "tf_executor.island"
        if awaited:
            head += f"({awaited})"
        if (island := layout.islands.get(node)) is None:
            yield f"{head} wraps {self._tf_op(node)}"
            return
        yield f"{head} {{"
        yield from indented(self.block(island.graph, function_ends(island), "tf_executor.yield"))
        device = f"{dictionary({'device': quote(node.device)})} " if node.device else ""
        yield f"}} {device}{location(node.name)}"

    def _tf_op(self, node: Node) -> str:
        operands, results = self._layout.read(node.inputs), self._layout.results[node]
        typed = all(operand.type.dtype for operand in (*operands, *results))
        return self._generic(node, tf_name(node, typed=typed), operands, results)

    def _generic(self, node: Node, name: str, operands: Sequence[_Typed], results: Sequence[_Typed]) -> str:
        attributes = node_attributes(node, elide=self._elide)
        words = [f"{quote(name)}({_names(operands)})", *([dictionary(attributes)] if attributes else [])]
        return " ".join([*words, f": ({_types(operands)}) ->", result_types(results), location(node.name)])


def result_types(results: Sequence[_Typed]) -> str:
    """What follows the arrow of a function type."""
    return _types(results) if len(results) == 1 else f"({_types(results)})"


def _controls(tokens: Iterable[str]) -> list[_Typed]:
    return [(token, _CONTROL) for token in tokens]


def _names(operands: Sequence[_Typed]) -> str:
    return ", ".join([name for name, _ in operands])


def _types(operands: Sequence[_Typed]) -> str:
    return ", ".join([str(type) for _, type in operands])


def _definition(results: Sequence[Operand], *tokens: str) -> str:
    """The left side of an operation, with its equals sign."""
    groups = [first.name.replace("#0", f":{len(results)}") for first in results[:1]]
    return f"{', '.join([*groups, *tokens])} = " if groups or tokens else ""


def _terminator(name: str, operands: Sequence[_Typed]) -> str:
    return f"{name} {_names(operands)} : {_types(operands)}" if operands else name
