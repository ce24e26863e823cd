"""What a body takes and what it gives. The main graph becomes a function too."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphxform.dialect.sources import REQUIRED_FEEDS
from graphxform.errors import NotFoundError
from graphxform.ir.function import Function
from graphxform.ir.graph import Graph
from graphxform.ir.module import Module
from graphxform.ir.names import split_port
from graphxform.ir.node import Node
from graphxform.ir.value import Value


@dataclass(frozen=True)
class Ends:
    """The arguments and results of a body, and the nodes that it must run besides."""

    arguments: list[Value]
    results: list[Value]
    controls: list[Node]


def function_ends(function: Function) -> Ends:
    """The ends of a function's body."""
    return Ends(
        [argument.value for argument in function.arguments],
        [value for result in function.results for value in result.inputs],
        [node for result in function.control_results for node in result.control_inputs],
    )


def main_ends(module: Module, default_outputs: Sequence[str] | None) -> Ends:
    """The declared inputs and the placeholders; the declared outputs, the default ones, or all that is unconsumed."""
    graph = module.graph
    declared = [value for name in module.inputs for value in _find(graph, name)[1][:1]]
    placeholders = [value for node in graph if node.op in REQUIRED_FEEDS for value in node.outputs]
    if default_outputs is None:
        default_outputs = [node.name for node in graph if not node.is_used and node.op not in REQUIRED_FEEDS]
    outputs = [_find(graph, name) for name in module.outputs or default_outputs]
    return Ends(
        list(dict.fromkeys([*declared, *placeholders])),
        [value for _, values in outputs for value in values],
        [node for node, values in outputs if not values],
    )


def _find(graph: Graph, name: str) -> tuple[Node, tuple[Value, ...]]:
    """A node, and the outputs that a name stands for. `Graph.value` would give an unknown op one that it lacks."""
    node = graph[name]
    if name == node.name:
        return node, node.outputs
    port = split_port(name)[1]
    values = node.outputs[port : port + 1]
    if not values and port and node.binding.outputs is not None:
        raise NotFoundError(f"node {node.name!r} ({node.op!r}) has no output {port}")
    return node, values


def tensor_name(value: Value) -> str:
    """A name for `tf.entry_function`."""
    return value.name if len(value.node.outputs) > 1 else value.node.name
